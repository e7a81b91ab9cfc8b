use orch_core::{
    Actor, Name, Refusal, RefusalKind, SecretDeleted, SecretSet,
    model::limits::{MAX_SECRETS, has_room},
};

use super::{conflict, invalid};
use crate::engine::context::Context;

/// The ciphertext is bound to its version, so one that was overtaken has to be made again.
pub(super) fn set(context: &mut Context, actor: &Actor, set: &SecretSet) -> Result<(), Refusal> {
    let (state, SecretSet { namespace, secret, .. }) = (context.state(), set);
    if set.version != state.next_secret_version(namespace, secret) {
        return Err(conflict(format!("secret {secret} was changed at the same time; try again")));
    }
    let (total, own) = (state.secrets().len() as u64, state.secrets_of(namespace).map(|_| 1));
    if !has_room(total, MAX_SECRETS as u64, own) && state.secret(namespace, secret).is_none() {
        return Err(invalid(format!("there can be at most {MAX_SECRETS} secrets")));
    }
    context.emit(actor, None, set.clone());
    Ok(())
}

pub(super) fn delete(
    context: &mut Context,
    actor: &Actor,
    namespace: &Name,
    secret: &Name,
    if_version: Option<u32>,
) -> Result<(), Refusal> {
    let Some(found) = context.state().secret(namespace, secret) else {
        let message = format!("there is no secret named {secret} in the namespace {namespace}");
        return Err(Refusal::new(RefusalKind::NotFound, message));
    };
    if if_version.is_some_and(|version| version != found.current.version) {
        return Err(conflict(format!("secret {secret} has been changed since")));
    }
    context.emit(
        actor,
        None,
        SecretDeleted { namespace: namespace.clone(), secret: secret.clone() },
    );
    Ok(())
}
