//! Puts a task's artifacts in place, each once for an attempt.
//!
//! Every kind of source gives one file, which is a tar archive if it stands for a repository or for
//! a folder of objects. So all share the cache, and the unpacking with its limits.

mod aws_keys;
mod cache;
mod checksum;
mod download;
mod git;
mod s3;
mod unpack;

use std::{fs, io, path::Path, sync::Arc, time::Duration};

pub(super) use cache::Cache;
use orch_core::{
    Hash,
    spec::{Artifact, Checksum, Place, StickyDisk, TaskSpec, Unpack},
};
use orch_reconciler::{Claim, Variables};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use self::{
    cache::Note,
    download::{Failure, Request},
    unpack::{Download, Wanted},
};
use super::{blocking, cloned, layout::Layout};
use crate::daemon::fair_share::Turns;

static DOWNLOADS: Turns = Turns::new(8);
const PAUSES_BETWEEN_TRIES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(8)];

pub(super) struct Fetch<'a> {
    pub claim: &'a Claim,
    pub task: &'a TaskSpec,
    pub layout: &'a Arc<Layout>,
    pub cache: &'a Arc<Cache>,
    pub is_preflight: bool,
}

/// What a source has given.
enum Fetched {
    /// With the tag by which the server can tell later that it is unchanged.
    File {
        etag: Option<String>,
    },
    Tree,
    Unchanged,
}

pub(super) fn expanded(artifact: &Artifact, variables: &Variables) -> Artifact {
    let mut it = artifact.clone();
    let of_git =
        it.git.iter_mut().flat_map(|it| [&mut it.reference, &mut it.ssh_key, &mut it.known_hosts]);
    let of_s3 = it.s3.iter_mut().flat_map(|it| {
        let keys = [&mut it.access_key, &mut it.secret_key, &mut it.session_token];
        keys.into_iter().chain([&mut it.region, &mut it.version, &mut it.profile])
    });
    let optional =
        [&mut it.checksum, &mut it.name, &mut it.subdir].into_iter().chain(of_git).chain(of_s3);
    let texts = optional.flatten().chain(it.headers.values_mut()).chain([&mut it.url]);
    texts.for_each(|text| *text = variables.expand(text));
    it
}

impl Fetch<'_> {
    pub(super) async fn once(
        &self,
        position: usize,
        artifact: Artifact,
        say: impl Fn(String),
    ) -> Result<(), String> {
        let (done, file) =
            (self.layout.own(&format!("fetched.{position}")), self.layout.own("download"));
        if done.exists() {
            return Ok(());
        }
        let shown = format!("artifact {}", shown(&artifact.url));
        say(format!("fetching {shown}"));
        let mut pauses = PAUSES_BETWEEN_TRIES.into_iter();
        let fetched = loop {
            let turn = DOWNLOADS.take(&self.claim.spec.namespace).await;
            let tried = self.obtain(&artifact, &file).await;
            drop(turn);
            match (tried, pauses.next()) {
                (Ok(is_tree), _) => break Ok(is_tree),
                (Err(Failure::Passing(why)), Some(pause)) => {
                    say(format!("{shown}: {why}; trying again"));
                    tokio::time::sleep(pause).await;
                }
                (Err(Failure::Passing(why) | Failure::Missing(why) | Failure::Lasting(why)), _) => {
                    break Err(why);
                }
            }
        };
        // A lone file may well be the task's program. Nomad makes only that one executable.
        let is_nomads = self.task.files.local_folder;
        let (layout, mode) = (self.layout.clone(), if is_nomads { 0o644 } else { 0o755 });
        let is_carried = self.claim.group().sticky_disk != StickyDisk::No;
        let is_noted = is_carried && artifact.git.is_some() && !artifact.as_file;
        let placed = blocking(move || {
            let placed = fetched.and_then(|is_tree| {
                let placed = place(&artifact, is_tree, mode, &layout).and_then(|made| {
                    if is_noted {
                        cloned::note(&layout.task, &artifact.destination, made)?;
                    }
                    fs::write(done, "")
                });
                placed.map_err(|error| format!("cannot unpack it: {error}"))
            });
            let _ = fs::remove_file(file);
            placed
        });
        placed.await.map_err(|why| format!("{shown}: {why}"))
    }

    /// Leaves it in `file`, from the cache or from its source. Says whether that stands for a tree.
    async fn obtain(&self, artifact: &Artifact, file: &Path) -> Result<bool, Failure> {
        let (spec, placement) = (&self.claim.spec, &self.claim.progress.placement);
        let instance = format!("{}/{}/{}", spec.name, placement.group, placement.index);
        let checksum = checksum::wanted(artifact).await?;
        let is_fixed = checksum.is_some() || artifact.git.as_ref().is_some_and(git::names_a_commit);
        // With all that grants access to it, so that no job gets what its source would refuse it.
        let source = Artifact { destination: String::new(), ..artifact.clone() };
        let key = (&spec.namespace, spec.unprivileged, source, checksum.as_ref().map(|it| &it.hex));
        let key = Hash::of(&rmp_serde::to_vec(&key).map_err(Failure::lasting)?);

        let (cache, to, taker) =
            (self.cache.clone(), file.to_owned(), (!self.is_preflight).then(|| instance.clone()));
        let kept = blocking(move || Ok(cache.take(key, &to, taker.as_deref())))
            .await
            .map_err(Failure::Lasting)?;
        let etag = kept.as_ref().and_then(|(note, _)| note.etag.as_deref());
        let fetched = match (&kept, &artifact.git, &artifact.s3) {
            (Some((_, was_reserved)), ..) if is_fixed || *was_reserved => Fetched::Unchanged,
            (_, Some(source), _) => git::fetch(artifact, source, spec.unprivileged, file).await?,
            (_, _, Some(source)) => {
                s3::fetch(artifact, source, spec.unprivileged, etag, file).await?
            }
            _ => Request::of(&artifact.url, artifact)?.save(etag, file).await?,
        };
        let (cache, file, holder) =
            (self.cache.clone(), file.to_owned(), self.is_preflight.then_some(instance));
        let checked = blocking(move || {
            let (etag, is_tree) = match (fetched, kept) {
                (Fetched::Unchanged, Some((note, _))) => {
                    if holder.is_some() {
                        cache.keep(key, &file, note.clone(), holder);
                    }
                    return Ok(note.is_tree);
                }
                (Fetched::Unchanged, None) => return Err("the server has sent nothing".into()),
                (Fetched::File { etag }, _) => (etag, false),
                (Fetched::Tree, _) if checksum.is_some() => {
                    return Err("a folder has no checksum".into());
                }
                (Fetched::Tree, _) => (None, true),
            };
            checksum.iter().try_for_each(|it: &Checksum| checksum::verify(&file, it))?;
            if is_fixed || etag.is_some() || holder.is_some() {
                let note = Note::of(&file, etag, is_tree);
                note.into_iter().for_each(|note| cache.keep(key, &file, note, holder.clone()));
            }
            Ok(is_tree)
        });
        checked.await.map_err(Failure::Lasting)
    }
}

/// Without a login, and without a query, which may be a signature.
fn shown(url: &str) -> String {
    match Url::parse(url) {
        Ok(url) => url[Position::BeforeHost..Position::AfterPath].into(),
        Err(_) if url.contains("://") => "at a broken URL".into(),
        Err(_) => url.rsplit('@').next().unwrap_or_default().into(),
    }
}

/// The end of a URL's path, as a file is called.
fn name_in(url: &str) -> String {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    let path =
        path.split_once("://").map_or(path, |(_, rest)| rest.split_once('/').map_or("", |it| it.1));
    percent_decode_str(path).decode_utf8_lossy().rsplit('/').next().unwrap_or_default().to_owned()
}

fn place(
    artifact: &Artifact,
    is_tree: bool,
    mode: u32,
    layout: &Layout,
) -> io::Result<Vec<String>> {
    let (file, ended) = (fs::File::open(layout.own("download"))?, layout.ended.clone());
    let file = Download { file, is_whole: artifact.checksum.is_some(), ended };
    let place = Place::parse(&artifact.destination).map_err(io::Error::other)?;
    let (top, name, subdir) =
        (layout.open(place.folder)?, name_in(&artifact.url), artifact.subdir.as_deref());
    let is_left_packed = |it: &Unpack| {
        !it.is_found_by_ending() || (artifact.as_file && it.is_archive() && subdir.is_none())
    };
    let format = match artifact.unpack {
        _ if is_tree => Unpack::Tar,
        Unpack::Auto => {
            Unpack::of_name(&name).filter(|it| !is_left_packed(it)).unwrap_or(Unpack::None)
        }
        asked => asked,
    };
    if subdir.is_some() && !format.is_archive() {
        return Err(io::Error::other(
            "it has a `subdir` and is no archive; say its format in `unpack`",
        ));
    }
    if artifact.as_file {
        return unpack::unpack(
            file,
            format,
            &top,
            Wanted { subdir, file: Some(&place.path), mode },
        );
    }
    let bare = name
        .strip_suffix(&format!(".{format}"))
        .filter(|_| format != Unpack::None)
        .unwrap_or(&name);
    let name = artifact.name.as_deref().unwrap_or(if bare.is_empty() { "artifact" } else { bare });
    let wanted = Wanted { subdir, file: (!format.is_archive()).then_some(name), mode };
    unpack::unpack(file, format, &top.folder(&place.path)?, wanted)
}
