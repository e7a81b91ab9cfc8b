//! Tokens, and the credentials that hosts get for them.

use std::collections::BTreeSet;

use orch_core::{
    Actor, FormatVersion, Hash, HostAdmitted, HostRevoked, Millis, Name, NewToken, Refusal,
    RefusalKind, State, TokenCreated, TokenRevoked,
    model::limits::{MAX_CREDENTIALS, MAX_DURATION_MS, MAX_RULES, MAX_SUBSCRIBERS},
    state::{Grant, TokenAction, TokenRole},
    user_id_of,
};

use super::{conflict, invalid};
use crate::engine::context::Context;

pub(super) fn create_token(
    context: &mut Context,
    actor: &Actor,
    new: &NewToken,
) -> Result<(), Refusal> {
    let grant = completed(&new.grant)?;
    check_narrowing(context.state(), &grant)?;
    check_user_id(context.state(), &grant)?;
    check_subscriber(context, &grant)?;
    if new.ttl_ms.is_some_and(|Millis(ttl)| !(1..=MAX_DURATION_MS).contains(&ttl)) {
        return Err(invalid("a token's lifetime must be above zero and at most ten years"));
    }
    let name = new.name();
    let namesake = context.state().access().token(&name);
    if namesake.is_some_and(|token| !token.has_expired(context.now())) {
        return Err(conflict(format!(
            "there is a token named {name}; revoke it, or choose another name"
        )));
    }
    let expired = namesake.map(|token| token.name.clone());
    make_room(context, actor, &new.secret_hash, expired)?;
    let expires = new.ttl_ms.map(|ttl| context.now() + ttl);
    let created = TokenCreated { token: name, secret_hash: new.secret_hash, grant, expires };
    context.emit(actor, None, created);
    Ok(())
}

fn completed(grant: &Grant) -> Result<Grant, Refusal> {
    let role = grant.role;
    if grant.privileged && role != TokenRole::Deploy {
        return Err(invalid("only a deploy token can be made privileged"));
    }
    let namespace = match (role, &grant.namespace) {
        (TokenRole::Server, _) if *grant != Grant::of(role) => {
            return Err(invalid("a server token cannot be narrowed; a deploy or read token can"));
        }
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

fn check_narrowing(state: &State, grant: &Grant) -> Result<(), Refusal> {
    let Grant { role, jobs, actions, .. } = grant;
    if *role != TokenRole::Server && !grant.is_narrowed() && !grant.show_env && !grant.show_secrets
    {
        Ok(())
    } else if matches!(role, TokenRole::Admin | TokenRole::Agent) {
        Err(invalid(format!("an {role} token cannot be narrowed; a deploy or read token can")))
    } else if let Some(action) = actions.iter().find(|it| !role.actions().contains(it)) {
        let own: Vec<_> = role.actions().iter().map(|it| it.as_str()).collect();
        Err(invalid(format!("a {role} token has no action {action}; it has {}", own.join(", "))))
    } else if let Some(action) = actions.iter().find(|it| !jobs.is_empty() && is_not_by_job(**it)) {
        Err(invalid(format!("the action {action} cannot be held to some jobs")))
    } else if jobs.len() > MAX_RULES || jobs.iter().any(|it| Name::new(it).is_err()) {
        Err(invalid(format!("a token can be held to {MAX_RULES} jobs, each a name or a glob")))
    } else if state.format() < FormatVersion::SECOND {
        Err(conflict("such a token needs every server and host to be upgraded"))
    } else {
        Ok(())
    }
}

fn check_subscriber(context: &Context, grant: &Grant) -> Result<(), Refusal> {
    let Some(hash) = &grant.nats_password_hash else { return Ok(()) };
    // NATS checks it at each login, so a higher cost would only be a way to keep NATS busy.
    let is_bcrypt = hash.strip_prefix("$2a$04$").is_some_and(|rest| {
        rest.len() == 53 && rest.bytes().all(|it| it.is_ascii_alphanumeric() || b"./".contains(&it))
    });
    let subscribers = context.state().access().tokens().filter(|token| {
        token.grant.nats_password_hash.is_some() && !token.has_expired(context.now())
    });
    if !matches!(grant.role, TokenRole::Read | TokenRole::Deploy) || !grant.sees_jobs() {
        Err(invalid("only a read or deploy token that sees jobs can have an account in NATS"))
    } else if !is_bcrypt {
        Err(invalid("nats_password_hash must be a bcrypt hash that starts with $2a$04$"))
    } else if context.state().format() < FormatVersion::SECOND {
        Err(conflict("such a token needs every server and host to be upgraded"))
    } else if subscribers.count() >= MAX_SUBSCRIBERS {
        Err(conflict(format!("{MAX_SUBSCRIBERS} tokens can have accounts in NATS; revoke one")))
    } else {
        Ok(())
    }
}

fn is_not_by_job(action: TokenAction) -> bool {
    matches!(action, TokenAction::Metrics | TokenAction::Discovery)
}

/// Two names in 268 million have the same user ID.
fn check_user_id(state: &State, grant: &Grant) -> Result<(), Refusal> {
    let Some(own) = grant.namespace.as_ref().filter(|_| grant.role == TokenRole::Deploy) else {
        return Ok(());
    };
    let others = BTreeSet::from_iter(state.access().tokens().flat_map(|it| &it.grant.namespace));
    let id = user_id_of(own);
    match others.iter().find(|other| user_id_of(other) == id).filter(|_| !others.contains(own)) {
        Some(other) => Err(conflict(format!(
            "the namespace {own} would have the user ID of {other}; choose another name"
        ))),
        None => Ok(()),
    }
}

/// For one more secret. An expired token stays until its name or its room is needed.
fn make_room(
    context: &mut Context,
    actor: &Actor,
    secret_hash: &Hash,
    mut expired: Option<Name>,
) -> Result<(), Refusal> {
    let access = context.state().access();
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
        let is_over = |end| context.leap().defer(end) <= context.now();
        let token = access.tokens().find(|token| token.expires.is_some_and(is_over));
        expired = Some(token.ok_or_else(full)?.name.clone());
    }
    if let Some(token) = expired {
        context.emit(actor, None, TokenRevoked { token });
    }
    Ok(())
}

pub(super) fn revoke_token(
    context: &mut Context,
    actor: &Actor,
    name: &Name,
) -> Result<(), Refusal> {
    let access = context.state().access();
    if access.token(name).is_none() {
        let hint =
            access.credential(name).map_or("", |_| "; for that host's credential, add --host");
        let message = format!("there is no token named {name}{hint}");
        return Err(Refusal::new(RefusalKind::NotFound, message));
    }
    context.emit(actor, None, TokenRevoked { token: name.clone() });
    Ok(())
}

pub(super) fn admit_host(
    context: &mut Context,
    actor: &Actor,
    host: &Name,
    secret_hash: Hash,
) -> Result<(), Refusal> {
    let (state, access) = (context.state(), context.state().access());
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
    make_room(context, actor, &secret_hash, None)?;
    context.emit(actor, None, HostAdmitted { host: host.clone(), secret_hash });
    Ok(())
}

pub(super) fn revoke_host(
    context: &mut Context,
    actor: &Actor,
    host: &Name,
) -> Result<(), Refusal> {
    let (state, access) = (context.state(), context.state().access());
    if access.is_freed(host) {
        return Ok(());
    }
    if access.credential(host).is_none() && state.host(host).is_none() {
        return Err(Refusal::no_such_host(host));
    }
    context.emit(actor, None, HostRevoked { host: host.clone() });
    Ok(())
}
