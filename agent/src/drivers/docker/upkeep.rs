//! What goes on beside the runs: the watch on the engine, and the removal of what is left over.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use hyper::Method;
use orch_core::AttemptId;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    AGENT_LABEL, ATTEMPT_LABEL, RETRY_AFTER, Shared,
    engine::{EngineError, Reply, with_query},
    pause_container::NETWORK_LABEL,
};
use crate::lock;

const PING_EVERY: Duration = Duration::from_secs(15);
const PING_PATIENCE: Duration = Duration::from_secs(30);

/// Returns when nobody listens to the driver any more.
pub(super) async fn run(shared: Arc<Shared>) {
    let watch = async {
        // A host without Docker needs no warning.
        let mut is_news = shared.engine.socket.exists();
        loop {
            let Err(error) = shared.watch_engine().await;
            if shared.is_up.swap(false, Ordering::Relaxed) | std::mem::take(&mut is_news) {
                tracing::warn!("this host takes no containers for now: {error}");
            }
            sleep(RETRY_AFTER).await;
        }
    };
    let sweep = async {
        loop {
            shared.sweep_wanted.notified().await;
            let mut delay = RETRY_AFTER;
            while let Err(error) = shared.sweep().await {
                tracing::debug!("cannot remove old containers yet: {error}");
                sleep(delay).await;
                delay = (delay * 2).min(RETRY_AFTER * 30);
            }
        }
    };
    tokio::select! { () = watch => {}, () = sweep => {}, () = shared.events.closed() => {} }
}

impl Shared {
    /// The engine is up for as long as its stream of events is open, and it answers.
    async fn watch_engine(&self) -> Reply<Infallible> {
        let path = with_query("/events", &[("filters", r#"{"type":["image"]}"#)]);
        let mut events = self.engine.lines(Method::GET, &path, &[], Bytes::new()).await?;
        self.sweep_wanted.notify_one();
        loop {
            let images = timeout(PING_PATIENCE, self.engine.get("/images/json")).await;
            *lock(&self.images) =
                names(&images.map_err(|_| EngineError::Down("it hangs".into()))??);
            if !self.is_up.swap(true, Ordering::Relaxed) {
                tracing::info!("the Docker engine answers, so this host takes containers");
            }
            if let Ok(event) = timeout(PING_EVERY, events.next()).await {
                event?.ok_or_else(|| EngineError::Down("it has shut down".into()))?;
            }
        }
    }

    async fn list_own(&self, path: &str) -> Reply<Value> {
        let filters = json!({"label": [format!("{AGENT_LABEL}={}", self.identity)]}).to_string();
        self.engine.get(&with_query(path, &[("all", "true"), ("filters", &filters)])).await
    }

    async fn sweep(&self) -> Reply<()> {
        let mut outcome = Ok(());
        for container in items(&self.list_own("/containers/json").await?) {
            let attempt = container["Labels"][ATTEMPT_LABEL].as_str();
            let attempt = attempt.and_then(|id| id.parse::<AttemptId>().ok());
            // An image that someone has made from a container passes its labels on.
            let is_named_for = |id: AttemptId| {
                let own = format!("/{}", self.pause_container_name(id));
                let mut names = items(&container["Names"]).filter_map(Value::as_str);
                names.any(|name| name.split('.').next() == Some(&own))
            };
            if attempt.is_some_and(|id| is_named_for(id) && !lock(&self.attempts).contains_key(&id))
            {
                if container["Labels"][super::overlay::OVERLAY_LABEL].is_string() {
                    self.leave_overlay(id_of(container)).await;
                }
                outcome = outcome.and(self.engine.remove_container(id_of(container)).await);
            }
        }
        let _alone = self.sweeping.write().await;
        let left = self.list_own("/containers/json").await?;
        let used: BTreeSet<_> =
            items(&left).filter_map(|it| it["Labels"][NETWORK_LABEL].as_str()).collect();
        for network in items(&self.list_own("/networks").await?) {
            if network["Name"].as_str().is_some_and(|name| !used.contains(name)) {
                outcome =
                    outcome.and(self.engine.delete(&format!("/networks/{}", id_of(network))).await);
            }
        }
        let image = self.pause_container_image();
        if used.is_empty() && names(&self.list_own("/images/json").await?).contains(&image) {
            outcome = outcome.and(self.engine.delete(&format!("/images/{image}")).await);
        }
        outcome
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn names(images: &Value) -> BTreeSet<String> {
    let names =
        items(images).flat_map(|it| items(&it["RepoTags"]).chain(items(&it["RepoDigests"])));
    // Podman lists them with their registry.
    names.filter_map(Value::as_str).map(super::images::listed_name).collect()
}

fn id_of(item: &Value) -> &str {
    item["Id"].as_str().unwrap_or("unnamed")
}
