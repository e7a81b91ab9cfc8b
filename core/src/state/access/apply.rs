use std::sync::Arc;

use crate::{
    Hash, HostAdmitted, HostRevoked, Name, Timestamp, TokenCreated, TokenRevoked,
    state::{
        Access, Holder, HostCredential, Token,
        apply::{Applied, require},
    },
};

impl Access {
    pub(crate) fn token_created(&mut self, fact: &TokenCreated, time: Timestamp) -> Applied {
        let token = Arc::new(Token {
            name: fact.token.clone(),
            secret_hash: fact.secret_hash,
            grant: fact.grant.clone(),
            created: time,
            expires: fact.expires,
            lapsed: false,
        });
        self.add_holder(fact.secret_hash, Holder::Token(token.clone()))?;
        require(self.tokens.insert(fact.token.clone(), token).is_none(), "the name is in use")
    }

    pub(crate) fn token_revoked(&mut self, fact: &TokenRevoked) -> Applied {
        let token = self.tokens.remove(&fact.token).ok_or("there is no such token")?;
        self.remove_holder(&token.secret_hash);
        Ok(())
    }

    pub(crate) fn token_expired(&mut self, name: &Name) -> Applied {
        let token = self.tokens.get(name).ok_or("there is no such token")?;
        self.replace_token(Token { lapsed: true, ..Token::clone(token) });
        Ok(())
    }

    pub(crate) fn replace_token(&mut self, token: Token) {
        let token = Arc::new(token);
        self.holders.insert(token.secret_hash, Holder::Token(token.clone()));
        self.tokens.insert(token.name.clone(), token);
    }

    pub(crate) fn host_admitted(&mut self, fact: &HostAdmitted, time: Timestamp) -> Applied {
        self.add_holder(fact.secret_hash, Holder::Host(fact.host.clone()))?;
        let credential = HostCredential { secret_hash: fact.secret_hash, created: time };
        let earlier = self.hosts.insert(fact.host.clone(), Some(credential)).flatten();
        require(earlier.is_none(), "the host has a credential")
    }

    pub(crate) fn host_revoked(&mut self, fact: &HostRevoked) -> Applied {
        if let Some(credential) = self.hosts.insert(fact.host.clone(), None).flatten() {
            self.remove_holder(&credential.secret_hash);
        }
        Ok(())
    }

    /// Only a server's own agent joins without a credential, and the name is then its own.
    pub(crate) fn host_joined(&mut self, host: &Name) {
        if self.is_freed(host) {
            self.hosts.remove(host);
        }
    }

    pub(crate) fn note_exchange_key(&mut self, server: &Name, key: Option<Hash>) {
        match key {
            Some(key) => self.exchange_keys.insert(server.clone(), key),
            None => self.exchange_keys.remove(server),
        };
    }

    fn add_holder(&mut self, secret_hash: Hash, holder: Holder) -> Applied {
        require(self.holders.insert(secret_hash, holder).is_none(), "the secret is in use")
    }

    fn remove_holder(&mut self, secret_hash: &Hash) {
        self.holders.remove(secret_hash);
        self.revocations += 1;
    }
}
