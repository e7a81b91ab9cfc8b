//! Puts a task's artifacts in place, each once for an attempt.

use std::{fs, io, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use orch_core::{
    Name,
    spec::{Artifact, Checksum, Place, Unpack},
};
use orch_reconciler::Variables;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::{
    blocking,
    download::{Failure, download},
    layout::Layout,
    unpack::{Download, format_of, unpack},
};
use crate::daemon::fair_share::Turns;

static DOWNLOADS: Turns = Turns::new(8);
const PAUSES_BETWEEN_TRIES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(8)];

pub(super) async fn fetch(
    (position, artifact): (usize, &Artifact),
    (namespace, layout): (&Name, &Arc<Layout>),
    variables: &Variables,
    say: impl Fn(String),
) -> Result<(), String> {
    let (done, file) = (layout.own(&format!("fetched.{position}")), layout.own("download"));
    if done.exists() {
        return Ok(());
    }
    let url = Url::parse(&variables.expand(&artifact.url))
        .map_err(|error| format!("an artifact's URL cannot be used: {error}"))?;
    // A query may be a signature.
    let shown = format!("artifact {}", &url[Position::BeforeHost..Position::AfterPath]);
    let headers = artifact.headers.iter().map(|(name, to)| (name.clone(), variables.expand(to)));
    let headers = login_in(&url).into_iter().chain(headers).collect();
    let checksum = artifact.checksum.as_deref().map(Checksum::parse).transpose()?;
    say(format!("fetching {shown}"));
    let mut pauses = PAUSES_BETWEEN_TRIES.into_iter();
    let fetched = loop {
        let turn = DOWNLOADS.take(namespace).await;
        let tried = download(&url, &headers, checksum.as_ref(), &file).await;
        drop(turn);
        match (tried, pauses.next()) {
            (Ok(()), _) => break Ok(()),
            (Err(Failure::Passing(why)), Some(pause)) => {
                say(format!("{shown}: {why}; trying again"));
                tokio::time::sleep(pause).await;
            }
            (Err(Failure::Passing(why) | Failure::Lasting(why)), _) => break Err(why),
        }
    };
    let (layout, artifact) = (layout.clone(), artifact.clone());
    let placed = blocking(move || {
        let placed = fetched.and_then(|()| {
            let placed = place(&artifact, &url, &layout).and_then(|()| fs::write(done, ""));
            placed.map_err(|error| format!("cannot unpack it: {error}"))
        });
        let _ = fs::remove_file(file);
        placed
    });
    placed.await.map_err(|why| format!("{shown}: {why}"))
}

fn login_in(url: &Url) -> Option<(String, String)> {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
    (login != ":").then(|| ("Authorization".into(), format!("Basic {encoded}")))
}

fn place(artifact: &Artifact, url: &Url, layout: &Layout) -> io::Result<()> {
    let (file, ended) = (fs::File::open(layout.own("download"))?, layout.ended.clone());
    let file = Download { file, is_whole: artifact.checksum.is_some(), ended };
    let place = Place::parse(&artifact.destination).map_err(io::Error::other)?;
    let top = layout.open(place.folder)?;
    let (format, name) = format_of(artifact.unpack, url.path().rsplit('/').next().unwrap_or(""));
    match format {
        _ if !artifact.as_file => {
            let name = if name.is_empty() { "artifact" } else { name };
            unpack(file, format, &top.folder(&place.path)?, name)
        }
        Unpack::None | Unpack::Gz => unpack(file, format, &top, &place.path),
        _ if artifact.unpack == Unpack::Auto => unpack(file, Unpack::None, &top, &place.path),
        _ => Err(io::Error::other("an archive unpacks to a folder, and not `as_file`")),
    }
}
