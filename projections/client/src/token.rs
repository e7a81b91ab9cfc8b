//! A token as its holder has it: a secret, and the key by which to know the cluster's servers.

use std::{fmt, str::FromStr};

use orch_api::Pin;
use orch_core::Hash;
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "orch_";

/// Written `orch_<pin>_<secret>`. Whoever will hold it makes it and registers only its hash, so a
/// lost reply loses nothing.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Token {
    pin: Pin,
    secret: Hash,
}

/// It does not quote the text, which may be most of a secret.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "the token is malformed or cut short; give the whole line that `orch token create` printed"
)]
pub struct MalformedToken;

impl Token {
    pub fn generate(pin: Pin) -> Self {
        Token { pin, secret: random() }
    }

    pub fn pin(&self) -> Pin {
        self.pin
    }

    /// The same token, for the CA that a rotation of the cluster key has brought.
    pub fn with_pin(&self, pin: Pin) -> Self {
        Token { pin, secret: self.secret }
    }

    /// For its account in NATS. It does not give the token away.
    pub fn nats_password(&self) -> String {
        // NATS's clients write it into a URL, so it has only letters and digits.
        Hash(blake3::derive_key("orch NATS password of a token, version 1", &self.secret.0))
            .to_string()
    }

    /// The password has 256 random bits, so the least cost is enough.
    pub fn nats_password_hash(&self) -> String {
        let salt = *random().0.first_chunk().expect("a hash is longer");
        let hashed = bcrypt::hash_with_salt(self.nats_password(), 4, salt).expect("4 is a cost");
        hashed.format_for_version(bcrypt::Version::TwoA)
    }

    /// What the log holds. The secret has 256 random bits, so a fast hash is enough.
    pub fn secret_hash(&self) -> Hash {
        Hash::of(&self.secret.0)
    }
}

/// The name under which the token with this hash logs in to NATS.
pub fn nats_user(secret_hash: Hash) -> String {
    format!("t{secret_hash:.24}")
}

pub(crate) fn random() -> Hash {
    let mut bits = Hash::default();
    rustix::io::retry_on_intr(|| getrandom(&mut bits.0[..], GetRandomFlags::empty()))
        .expect("Linux has had getrandom since 3.17");
    bits
}

impl FromStr for Token {
    type Err = MalformedToken;

    fn from_str(text: &str) -> Result<Self, MalformedToken> {
        let bits = |hex: &str| blake3::Hash::from_hex(hex).ok().map(|bits| Hash(bits.into()));
        let parse = || {
            let (pin, secret) = text.trim().strip_prefix(PREFIX)?.split_once('_')?;
            Some(Token { pin: Pin::new(bits(pin)?.0), secret: bits(secret)? })
        };
        parse().ok_or(MalformedToken)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}_{}", Hash(*self.pin.public_key()), self.secret)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token(hash {:?})", self.secret_hash())
    }
}

impl TryFrom<String> for Token {
    type Error = MalformedToken;

    fn try_from(text: String) -> Result<Self, MalformedToken> {
        text.parse()
    }
}

impl From<Token> for String {
    fn from(token: Token) -> String {
        token.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_its_text_and_a_part_of_one_is_refused() {
        let token = Token::generate(Pin::new([7; 32]));
        let text = token.to_string();
        assert_eq!(format!("{text}\n").parse::<Token>().unwrap(), token);
        assert!((0..text.len()).all(|end| text[..end].parse::<Token>().is_err()));
        assert!(!format!("{token:?}").contains(&format!("{:.12}", token.secret)));
    }
}
