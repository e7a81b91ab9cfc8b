//! Tokens, and the credentials that hosts get for them.

use orch_core::{
    Actor, Hash, HostAdmitted, HostRevoked, Millis, Name, NewToken, Refusal, RefusalKind,
    TokenCreated, TokenRevoked,
    limits::{MAX_CREDENTIALS, MAX_DURATION_MS},
    state::{Grant, TokenRole},
};

use super::{conflict, invalid};
use crate::draft::Draft;

pub(super) fn create_token(
    draft: &mut Draft,
    actor: &Actor,
    new: &NewToken,
) -> Result<(), Refusal> {
    let grant = completed(&new.grant)?;
    if new.ttl_ms.is_some_and(|Millis(ttl)| !(1..=MAX_DURATION_MS).contains(&ttl)) {
        return Err(invalid("a token's lifetime must be above zero and at most ten years"));
    }
    let name = new.name();
    let namesake = draft.state().access().token(&name);
    if namesake.is_some_and(|token| !token.has_expired(draft.now())) {
        return Err(conflict(format!(
            "there is a token named {name}; revoke it, or choose another name"
        )));
    }
    let expired = namesake.map(|token| token.name.clone());
    make_room(draft, actor, &new.secret_hash, expired)?;
    let expires = new.ttl_ms.map(|ttl| draft.now() + ttl);
    let created = TokenCreated { token: name, secret_hash: new.secret_hash, grant, expires };
    draft.emit(actor, None, created);
    Ok(())
}

fn completed(grant: &Grant) -> Result<Grant, Refusal> {
    let role = grant.role;
    if grant.privileged && role != TokenRole::Deploy {
        return Err(invalid("only a deploy token can be made privileged"));
    }
    let namespace = match (role, &grant.namespace) {
        (TokenRole::Admin | TokenRole::Agent, Some(_)) => {
            return Err(invalid(format!(
                "an {role} token cannot be held to a namespace; a deploy or read token can"
            )));
        }
        (TokenRole::Deploy, None) => Some(Name::DEFAULT),
        (_, namespace) => namespace.clone(),
    };
    Ok(Grant { namespace, ..grant.clone() })
}

/// For one more secret. An expired token stays until its name or its room is needed.
fn make_room(
    draft: &mut Draft,
    actor: &Actor,
    secret_hash: &Hash,
    mut expired: Option<Name>,
) -> Result<(), Refusal> {
    let access = draft.state().access();
    if access.holder(secret_hash).is_some() {
        return Err(conflict("this secret is in use"));
    }
    if expired.is_none() && access.total_credentials() >= MAX_CREDENTIALS {
        let full = || {
            conflict(format!(
                "a cluster can have {MAX_CREDENTIALS} tokens and hosts' credentials; revoke some"
            ))
        };
        // After a leap, a token may only seem to have expired.
        let is_over = |end| draft.leap().defer(end) <= draft.now();
        let token = access.tokens().find(|token| token.expires.is_some_and(is_over));
        expired = Some(token.ok_or_else(full)?.name.clone());
    }
    if let Some(token) = expired {
        draft.emit(actor, None, TokenRevoked { token });
    }
    Ok(())
}

pub(super) fn revoke_token(draft: &mut Draft, actor: &Actor, name: &Name) -> Result<(), Refusal> {
    let access = draft.state().access();
    if access.token(name).is_none() {
        let hint =
            access.credential(name).map_or("", |_| "; for that host's credential, add --host");
        let message = format!("there is no token named {name}{hint}");
        return Err(Refusal::new(RefusalKind::NotFound, message));
    }
    draft.emit(actor, None, TokenRevoked { token: name.clone() });
    Ok(())
}

pub(super) fn admit_host(
    draft: &mut Draft,
    actor: &Actor,
    host: &Name,
    secret_hash: Hash,
) -> Result<(), Refusal> {
    let (state, access) = (draft.state(), draft.state().access());
    let owner = match access.credential(host) {
        Some(credential) if credential.secret_hash == secret_hash => return Ok(()),
        Some(_) => Some("another agent"),
        None if state.host(host).is_some() && !access.is_freed(host) => {
            Some("a server's own agent")
        }
        None => None,
    };
    if let Some(owner) = owner {
        return Err(Refusal::host_name_taken(host, owner));
    }
    make_room(draft, actor, &secret_hash, None)?;
    draft.emit(actor, None, HostAdmitted { host: host.clone(), secret_hash });
    Ok(())
}

pub(super) fn revoke_host(draft: &mut Draft, actor: &Actor, host: &Name) -> Result<(), Refusal> {
    let (state, access) = (draft.state(), draft.state().access());
    if access.is_freed(host) {
        return Ok(());
    }
    if access.credential(host).is_none() && state.host(host).is_none() {
        return Err(Refusal::new(RefusalKind::NotFound, format!("there is no host named {host}")));
    }
    draft.emit(actor, None, HostRevoked { host: host.clone() });
    Ok(())
}
