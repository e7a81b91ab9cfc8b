//! Images' names and pulls.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use base64::{Engine as _, engine::general_purpose::URL_SAFE};
use bytes::Bytes;
use hyper::Method;
use orch_core::{
    format_bytes,
    spec::{Container, PullPolicy},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    engine::{Engine, EngineError, Reply, if_found, with_query},
    logins,
};

pub(super) const DEFAULT_REGISTRY: &str = "docker.io";
/// Each report is an event in the log.
const REPORT_PROGRESS_EVERY: Duration = Duration::from_secs(15);
const STALLED_AFTER: Duration = Duration::from_secs(300);
const PULL_TRIES: u32 = 3;
/// What registries say when asking again is no use.
const FINAL_ANSWERS: [&str; 9] = [
    "not found",
    "manifest unknown",
    "name unknown",
    "no matching manifest",
    "denied",
    "forbidden",
    "unauthorized",
    "no basic auth",
    "invalid reference",
];

/// The engine's status and its first words do not tell: with containerd's image store, any failure
/// of a registry is "unknown".
fn is_final(message: &str) -> bool {
    let message = message.to_lowercase();
    // An image's name may hold any of the words.
    let words = Vec::from_iter(message.split(' ').filter(|word| !word.contains('/'))).join(" ");
    FINAL_ANSWERS.iter().any(|it| words.contains(it))
}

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

pub(super) struct Pull<'a> {
    pub engine: &'a Engine,
    pub container: &'a Container,
    pub config_file: Option<&'a Path>,
    /// Where an archive to load is. None while the task has no folder.
    pub archive: Option<Reply<PathBuf>>,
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
        if let Some(archive) = &self.container.engine.load {
            return self.load(archive).await;
        }
        if *pull == PullPolicy::Never {
            let message = format!("image {image} is not on this host, and `pull` is never");
            return Err(EngineError::refused(message));
        }
        (self.report)(format!("pulling {image}"));
        let limit = pull_timeout_ms.map_or(Duration::MAX, Duration::from);
        let login = logins::of(self.container, registry_of(image), self.config_file).await;
        let without = login.as_ref().err().map(|why| format!(" (it had no login, as {why})"));
        let login = login.ok().flatten().unwrap_or_else(|| json!({}));
        let pulled = timeout(limit, self.with_retries(&login)).await;
        match pulled.unwrap_or_else(|_| Err(EngineError::refused("its pull_timeout has passed"))) {
            Err(EngineError::Refused { message, .. }) => Err(EngineError::refused(format!(
                "cannot pull {image}: {message}{}",
                without.unwrap_or_default()
            ))),
            other => other,
        }
    }

    async fn load(&self, name: &str) -> Reply<()> {
        let (Some(archive), image) = (&self.archive, &self.container.image) else { return Ok(()) };
        let path = archive.as_ref().map_err(EngineError::refused)?;
        let refused = |why| EngineError::refused(format!("cannot load {name}: {why}"));
        (self.report)(format!("loading {image}"));
        let file = tokio::fs::File::open(path).await.map_err(|error| refused(error.to_string()))?;
        let load = async {
            let mut lines = self.engine.upload("/images/load?quiet=true", file).await?;
            while lines.next().await?.is_some() {}
            if_found(self.engine.get(&format!("/images/{image}/json")).await)
        };
        match load.await {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(refused(format!("it has no image {image}"))),
            Err(EngineError::Refused { message, .. }) => Err(refused(message)),
            Err(down) => Err(down),
        }
    }

    async fn with_retries(&self, login: &Value) -> Reply<()> {
        for tried in 1..PULL_TRIES {
            match self.once(login).await {
                Err(EngineError::Refused { message, .. }) if !is_final(&message) => {
                    (self.report)(format!("pulling {} again: {message}", self.container.image));
                    sleep(Duration::from_secs(2) * tried).await;
                }
                other => return other,
            }
        }
        self.once(login).await
    }

    async fn once(&self, login: &Value) -> Reply<()> {
        let image = &self.container.image;
        let platform = self.container.engine.platform.as_deref().unwrap_or_default();
        let query = [("fromImage", &*listed_name(image)), ("platform", platform)];
        let path = with_query("/images/create", &query);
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
    fn only_an_answer_that_would_be_the_same_is_final() {
        let resolve = "failed to resolve reference \"r.test/denied:1\"";
        let status = "unexpected status from HEAD request to https://r.test/v2/denied/manifests/1";
        for passing in ["500 Internal Server Error", "429 Too Many Requests"] {
            assert!(!is_final(&format!("unknown: {resolve}: {status}: {passing}")));
        }
        assert!(is_final(&format!("unknown: {resolve}: {status}: 403 Forbidden")));
        assert!(is_final(&format!("{resolve}: r.test/denied:1: not found")));
    }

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
