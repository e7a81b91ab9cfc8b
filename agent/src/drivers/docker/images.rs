//! Images' names, registry logins and pulls.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    time::{Duration, Instant},
};

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use bytes::Bytes;
use hyper::Method;
use orch_core::{
    format_bytes,
    spec::{Container, PullPolicy},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::engine::{Engine, EngineError, Reply, if_found, with_query};

const DEFAULT_REGISTRY: &str = "docker.io";
/// Each report is an event in the log.
const REPORT_PROGRESS_EVERY: Duration = Duration::from_secs(15);
const STALLED_AFTER: Duration = Duration::from_secs(300);
const PULL_TRIES: u32 = 3;
/// What registries say when asking again is no use.
const FINAL_ANSWERS: [&str; 6] =
    ["not found", "unknown", "denied", "unauthorized", "no basic auth", "invalid reference"];

fn registry_of(image: &str) -> &str {
    let first = image.split_once('/').map(|(first, _)| first);
    first.filter(|it| it.contains(['.', ':']) || *it == "localhost").unwrap_or(DEFAULT_REGISTRY)
}

/// As the engine lists it: `docker.io/library/nginx` gives `nginx:latest`. A pull without a tag
/// would fetch every tag.
pub(super) fn listed_name(image: &str) -> String {
    let mut name = image.strip_prefix("docker.io/").unwrap_or(image);
    name = name.strip_prefix("library/").filter(|rest| !rest.contains('/')).unwrap_or(name);
    let (name, digest) = name.split_once('@').map_or((name, None), |(name, it)| (name, Some(it)));
    let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    match (digest, tagged) {
        (Some(digest), _) => format!("{}@{digest}", tagged.map_or(name, |(name, _)| name)),
        (None, Some(_)) => name.to_owned(),
        (None, None) => format!("{name}:latest"),
    }
}

/// The job's login, or else the one that `docker login` stored for the image's registry.
fn credentials(container: &Container, config_file: Option<&Path>) -> Option<Value> {
    let registry = registry_of(&container.image);
    if let Some(login) = &container.login {
        return Some(json!({"username": login.username, "password": login.password}));
    }
    let config: Value = serde_json::from_slice(&fs::read(config_file?).ok()?).ok()?;
    let (_, entry) = config["auths"].as_object()?.iter().find(|(address, _)| {
        let host = address.rsplit("://").next().and_then(|rest| rest.split('/').next());
        host == Some(registry) || (registry == DEFAULT_REGISTRY && host == Some("index.docker.io"))
    })?;
    let pair = String::from_utf8(STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?;
    let (username, password) = pair.split_once(':')?;
    let token = entry["identitytoken"].as_str().unwrap_or_default();
    Some(json!({"username": username, "password": password, "identitytoken": token}))
}

pub(super) struct Pull<'a> {
    pub engine: &'a Engine,
    pub container: &'a Container,
    pub config_file: Option<&'a Path>,
    pub report: &'a (dyn Fn(String) + Sync),
}

impl Pull<'_> {
    /// Leaves the image on the host, as its policy says.
    pub(super) async fn if_needed(&self, is_first_run: bool) -> Reply<()> {
        let Container { image, pull, pull_timeout_ms, .. } = self.container;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._/:@[]".contains(c);
        if !image.chars().all(is_plain) || image.contains("..") {
            return Err(EngineError::refused(format!("{image:?} is not an image's name")));
        }
        let is_here = if_found(self.engine.get(&format!("/images/{image}/json")).await)?.is_some();
        if is_here && !(*pull == PullPolicy::Always && is_first_run) {
            return Ok(());
        }
        if *pull == PullPolicy::Never {
            let message = format!("image {image} is not on this host, and `pull` is never");
            return Err(EngineError::refused(message));
        }
        (self.report)(format!("pulling {image}"));
        let limit = pull_timeout_ms.map_or(Duration::MAX, Duration::from);
        let pulled = timeout(limit, self.with_retries()).await;
        match pulled.unwrap_or_else(|_| Err(EngineError::refused("its pull_timeout has passed"))) {
            Err(EngineError::Refused { message, .. }) => {
                Err(EngineError::refused(format!("cannot pull {image}: {message}")))
            }
            other => other,
        }
    }

    async fn with_retries(&self) -> Reply<()> {
        for tried in 1..PULL_TRIES {
            match self.once().await {
                Err(EngineError::Refused { message, .. })
                    if !FINAL_ANSWERS.iter().any(|it| message.to_lowercase().contains(it)) =>
                {
                    (self.report)(format!("pulling {} again: {message}", self.container.image));
                    sleep(Duration::from_secs(2) * tried).await;
                }
                other => return other,
            }
        }
        self.once().await
    }

    async fn once(&self) -> Reply<()> {
        let image = &self.container.image;
        let path = with_query("/images/create", &[("fromImage", &listed_name(image))]);
        let login = credentials(self.container, self.config_file).unwrap_or_else(|| json!({}));
        let login = URL_SAFE.encode(login.to_string());
        let headers = [("x-registry-auth", login.as_str())];
        let mut lines = self.engine.lines(Method::POST, &path, &headers, Bytes::new()).await?;
        let (mut layers, mut reported) = (BTreeMap::new(), Instant::now());
        let stalled = |_| EngineError::refused("the registry has stopped sending");
        while let Some(line) = timeout(STALLED_AFTER, lines.next()).await.map_err(stalled)?? {
            if line["status"] == "Downloading" {
                let bytes = line["progressDetail"]["current"].as_u64().unwrap_or(0);
                layers.insert(line["id"].to_string(), bytes);
            }
            if reported.elapsed() >= REPORT_PROGRESS_EVERY {
                reported = Instant::now();
                let bytes = format_bytes(layers.values().sum());
                (self.report)(format!("pulling {image}: {bytes} so far"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_named_as_the_engine_lists_it() {
        for (written, listed, registry) in [
            ("nginx", "nginx:latest", "docker.io"),
            ("docker.io/library/nginx:1", "nginx:1", "docker.io"),
            ("team/app", "team/app:latest", "docker.io"),
            ("localhost:5000/app", "localhost:5000/app:latest", "localhost:5000"),
            ("r.example/app:2@sha256:ab", "r.example/app@sha256:ab", "r.example"),
        ] {
            assert_eq!((listed_name(written).as_str(), registry_of(written)), (listed, registry));
        }
    }
}
