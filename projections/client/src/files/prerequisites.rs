//! What job files declare beside their jobs, which must be in place before those are submitted.

use orch_api::ChangeQueue;
use orch_core::Name;
use orch_jobfile::{Contents, SshKeyPair};

use super::{Destination, FileError, failed_to, key_pair::SshKey};

/// Doing it again changes nothing, so a run that failed half-way can be repeated. `changed` is
/// told of each change, such as "the queue night".
pub async fn store(
    client: &impl Destination,
    contents: &Contents,
    changed: &impl Fn(String),
) -> Result<(), FileError> {
    for (name, queue) in &contents.queues {
        let change = ChangeQueue {
            create: true,
            weight: Some(queue.weight),
            cap: Some(queue.cap.clone()),
            guarantee: Some(queue.guarantee.clone()),
            reclaimable: Some(queue.reclaimable),
            closed: queue.closed.then_some(true),
            ..ChangeQueue::default()
        };
        let accepted = client.change_queue(name, &change).await;
        if accepted.map_err(failed_to(format!("set the queue {name}")))?.seq.is_some() {
            changed(format!("the queue {name}"));
        }
    }
    for secret in &contents.secrets {
        set_secret(client, &secret.namespace, &secret.name, &secret.value.0, changed).await?;
    }
    for pair in &contents.ssh_keys {
        ensure_key_pair(client, pair, changed).await?;
    }
    Ok(())
}

/// Says what [`store`] would do.
pub fn describe(contents: &Contents) -> impl Iterator<Item = String> {
    let queues = contents.queues.iter().map(|(name, _)| format!("sets the queue {name}"));
    let secrets = contents.secrets.iter().map(|it| format!("stores the secret {}", it.name));
    let keys = contents.ssh_keys.iter();
    let keys = keys.map(|it| format!("makes the ssh key {}, unless it is there", it.private));
    queues.chain(secrets).chain(keys)
}

/// A pair that is there is kept, since running instances trust it.
async fn ensure_key_pair(
    client: &impl Destination,
    pair: &SshKeyPair,
    changed: &impl Fn(String),
) -> Result<(), FileError> {
    let stored =
        client.secret_names(&pair.namespace).await.map_err(failed_to("list the secrets"))?;
    let is_stored = |name: &Name| stored.contains(name);
    let SshKeyPair { namespace, private, public, .. } = pair;
    if is_stored(private) {
        return is_stored(public).then_some(()).ok_or_else(|| FileError::KeyPair(format!(
            "the secret {private} is set, and {public} is not; set that too, or delete the first"
        )));
    }
    // In this order, a run that fails half-way leaves nothing that is worth keeping.
    let key = SshKey::generate()
        .map_err(|why| FileError::KeyPair(format!("cannot make an ssh key: {why}")))?;
    set_secret(client, namespace, public, key.public.as_bytes(), changed).await?;
    set_secret(client, namespace, private, key.private.as_bytes(), changed).await
}

async fn set_secret(
    client: &impl Destination,
    namespace: &Name,
    name: &Name,
    value: &[u8],
    changed: &impl Fn(String),
) -> Result<(), FileError> {
    let accepted = client.set_secret(namespace, name, value).await;
    if accepted.map_err(failed_to(format!("store the secret {name}")))?.seq.is_some() {
        changed(format!("the secret {name}"));
    }
    Ok(())
}
