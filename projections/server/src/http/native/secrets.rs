//! No route of orch's own API gives a secret's value back.

use std::{collections::BTreeSet, sync::Arc};

use axum::Json;
use orch_api::{Accepted, DeleteSecretQuery, SecretList, SecretQuery, SecretSummary, SecretValue};
use orch_core::{
    Command, Fact, Hash, Name, Refusal, RefusalKind, Request, SecretSet, Seq, State, format_bytes,
    protocol::subscription::Plaintext,
    spec::{JobSpec, credentials},
    state::Job,
};

use crate::{
    http::{
        Shared,
        extract::{Answer, Body, Caller, Named, Params, invalid},
        off_thread,
        paging::Paging,
    },
    runtime::node::Node,
    security::random,
    store,
};

/// When others set the same secret at the same time.
const MAX_TRIES: u32 = 16;

pub(crate) async fn list(
    node: Shared,
    paging: Paging,
    Params(query): Params<SecretQuery>,
) -> Json<SecretList> {
    let fold = node.committed();
    let secrets = fold.state.secrets_of(&query.namespace);
    let page = paging.page(secrets, SecretSummary::of);
    Json(SecretList { secrets: page.items, total: page.total })
}

pub(crate) async fn set(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(SecretQuery { namespace }): Params<SecretQuery>,
    Body(body): Body<SecretValue>,
) -> Answer<Json<Accepted>> {
    let value = body.decode().ok_or_else(|| invalid("value_base64 is not base64"))?;
    if value.0.len() > Plaintext::MAX_BYTES {
        let most = format_bytes(Plaintext::MAX_BYTES as u64);
        return Err(invalid(format!("a secret can have at most {most}")));
    }
    if credentials::is_extracted(&name) {
        return Err(invalid("names like this are for the credentials that orch takes out of jobs"));
    }
    let set = |new| caller.request(Command::SetSecret(new));
    let seq = store(&node, (&namespace, &name), &value, set).await?;
    Ok(Json(Accepted { seq, job: None }))
}

/// Gives the event, unless the secret had this value already.
pub(crate) async fn store(
    node: &Node,
    (namespace, name): (&Name, &Name),
    value: &Plaintext,
    request_for: impl Fn(SecretSet) -> Result<Request, Refusal>,
) -> Result<Option<Seq>, Refusal> {
    let mut tries = 1;
    loop {
        node.catch_up_for_read().await;
        let state = &node.committed().state;
        let new = SecretSet {
            version: state.next_secret_version(namespace, name),
            namespace: namespace.clone(),
            secret: name.clone(),
            stored_as: Hash(random::bytes()),
        };
        let request = request_for(new.clone())?;
        // The command differs on each try, so a retry is recognised here and not by the leader.
        if let Some(earlier) = request.stamp().and_then(|stamp| state.request(&stamp.key)) {
            if !is_retry_of(node, earlier.seq, &new, value).await {
                let why = "this idempotency key was already used for a different request";
                return Err(Refusal::new(RefusalKind::Conflict, why));
            }
            return Ok(Some(earlier.seq));
        }
        let old = state.secret(namespace, name).map(|secret| &secret.current);
        if let Some(old) = old
            && node.secrets.get(old).await.is_ok_and(|old| old == *value)
        {
            return Ok(None);
        }
        node.secrets.put(&new, value).await?;
        match node.command(request).await {
            Ok(outcome) => {
                if let Some(old) = old {
                    node.secrets.remove(old.stored_as).await;
                }
                return Ok(outcome.seq);
            }
            Err(refusal) if refusal.kind == RefusalKind::Conflict && tries < MAX_TRIES => {
                node.secrets.remove(new.stored_as).await;
                tries += 1;
            }
            Err(refusal) => {
                // After any other refusal the event may yet turn out to be in the log.
                if matches!(refusal.kind, RefusalKind::Conflict | RefusalKind::Invalid) {
                    node.secrets.remove(new.stored_as).await;
                }
                return Err(refusal);
            }
        }
    }
}

/// What is gone by now, the event or its value, is taken to be the same.
async fn is_retry_of(node: &Node, seq: Seq, new: &SecretSet, value: &Plaintext) -> bool {
    let log = node.store.clone();
    match tokio::task::spawn_blocking(move || store::fact_at(&log, seq)).await.ok().flatten() {
        Some(Fact::SecretSet(old)) => {
            (&old.namespace, &old.secret) == (&new.namespace, &new.secret)
                && node.secrets.get(&old).await.ok().is_none_or(|old| old == *value)
        }
        other => other.is_none(),
    }
}

pub(crate) async fn delete(
    node: Shared,
    caller: Caller,
    Named(secret): Named,
    Params(DeleteSecretQuery { namespace, force }): Params<DeleteSecretQuery>,
) -> Answer<Json<Accepted>> {
    remove(&node, &caller, (namespace, secret), force, None).await
}

pub(crate) async fn remove(
    node: &Arc<Node>,
    caller: &Caller,
    (namespace, secret): (Name, Name),
    force: bool,
    if_version: Option<u32>,
) -> Answer<Json<Accepted>> {
    if !force {
        let (node, namespace, secret) = (node.clone(), namespace.clone(), secret.clone());
        node.catch_up_for_read().await;
        off_thread(move || check_unused(&node.committed().state, &namespace, &secret)).await?;
    }
    let stored_as = || Some(node.committed().state.secret(&namespace, &secret)?.current.stored_as);
    let before = stored_as();
    let command =
        Command::DeleteSecret { namespace: namespace.clone(), secret: secret.clone(), if_version };
    let accepted = caller.give(node, command).await?;
    // A late retry must leave alone what has been set since.
    if let Some(old) = before.filter(|old| stored_as() != Some(*old)) {
        node.secrets.remove(old).await;
    }
    Ok(accepted)
}

fn check_unused(state: &State, namespace: &Name, secret: &Name) -> Result<(), Refusal> {
    let reads =
        |spec: &JobSpec| spec.groups.values().any(|group| group.readable_secrets().needs(secret));
    let is_user = |job: &&Arc<Job>| {
        let running = state.attempts_of_job(job).filter(|it| it.is_live()).map(|it| it.version);
        let versions = BTreeSet::from_iter(running.chain([job.current().number]));
        versions.into_iter().filter_map(|number| job.version(number)).any(|it| reads(&it.spec))
    };
    let jobs =
        state.jobs().filter(|job| job.key.namespace == *namespace && !job.phase.is_finished());
    let mut users = jobs.filter(|_| state.secret(namespace, secret).is_some()).filter(is_user);
    let Some(first) = users.next() else { return Ok(()) };
    let more = if users.next().is_some() { " and others" } else { "" };
    let message = format!(
        "the secret {secret} is used by {}{more}, which could not start again without it; to \
         delete it all the same, add --force",
        first.key.name
    );
    Err(Refusal::new(RefusalKind::Conflict, message))
}
