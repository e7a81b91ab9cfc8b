//! Removes the folders whose time is up, and makes room on a disk that is short. All of it blocks.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use orch_core::{AttemptId, Timestamp, format_bytes};
use tokio_util::sync::CancellationToken;

use super::{
    folders_of,
    room::{self, Holding, Piece, Size, Stream},
};
use crate::{
    host::disk::{Disk, mounts_in, share_a_disk, walk},
    journal::{Kept, KeptList, Past},
    prepare::claimed_volumes,
    supervisor::{Processes, surplus},
};

/// Even on a full disk a folder stays this long, for whoever waits for its output.
const MIN_AGE: Duration = Duration::from_secs(60);
/// Measuring folders is followed by a rest this many times as long, unless it made room.
const REST_FACTOR: u32 = 10;

pub(super) struct Round {
    pub new: Vec<Kept>,
    /// The log does not want them here, and the agent has no record of them but perhaps its past.
    pub strays: Vec<AttemptId>,
    /// Only with a short disk.
    pub claimed: Vec<Kept>,
    pub being_read: HashSet<AttemptId>,
    pub short_disk: Option<Disk>,
}

pub(in crate::daemon) struct Retention {
    dir: PathBuf,
    processes: Processes,
    past: Past,
    list: KeptList,
    /// Oldest first.
    kept: VecDeque<Kept>,
    max_age: Duration,
    /// Of kept folders, which are measured only once the disk is short.
    sizes: HashMap<AttemptId, Size>,
    rests_until: Instant,
    /// Those whose folders have gone since the last round.
    removed: Vec<AttemptId>,
    has_swept: bool,
    closing: CancellationToken,
}

impl Retention {
    pub(super) fn new(
        dir: &Path,
        processes: Processes,
        (list, kept): (KeptList, VecDeque<Kept>),
        max_age: Duration,
        closing: CancellationToken,
    ) -> Self {
        let (past, sizes, rests_until) = (Past::in_folder(dir), HashMap::new(), Instant::now());
        Retention {
            dir: dir.into(),
            removed: Vec::new(),
            has_swept: false,
            processes,
            past,
            list,
            kept,
            max_age,
            sizes,
            rests_until,
            closing,
        }
    }

    /// Before a task is killed for want of room: acts as if `bytes` more of the disk were taken.
    pub(in crate::daemon) fn give_way(&mut self, claimed: &[Kept], bytes: u64) {
        let removed =
            self.make_room(claimed, bytes, self.list.time(crate::host::fingerprint::now()));
        self.removed.extend(removed);
    }

    /// Gives the attempts whose folders it has removed.
    pub(super) fn run(&mut self, round: Round, since_boot: Timestamp) -> Vec<AttemptId> {
        let (now, before) = (self.list.time(since_boot), self.kept.len());
        let new = self.identified(round.strays).into_iter().chain(round.new);
        self.kept.extend(new.map(|folder| Kept { since: now, ..folder }));
        self.list.save(&self.kept, self.kept.len() - before, now);

        let old = self.kept.iter().take_while(|it| age(it, now) > self.max_age).map(|it| it.id);
        let old = old.filter(|id| !round.being_read.contains(id)).collect();
        let mut removed = [std::mem::take(&mut self.removed), self.remove(old, now)].concat();
        if round.short_disk.is_some() && Instant::now() >= self.rests_until {
            removed.extend(self.make_room(&round.claimed, 0, now));
        }
        if !std::mem::replace(&mut self.has_swept, true) {
            self.processes.sweep_output_tree(&self.closing);
        }
        removed
    }

    fn identified(&self, mut strays: Vec<AttemptId>) -> Vec<Kept> {
        if strays.is_empty() {
            return Vec::new();
        }
        strays.sort_unstable();
        let past = self.past.read();
        let mut known: HashMap<_, _> =
            past.iter().flat_map(folders_of).map(|it| (it.id, it)).collect();
        let unknown = |id| Kept { id, namespace: None, is_uncounted: false, since: Timestamp(0) };
        strays.into_iter().map(|id| known.remove(&id).unwrap_or_else(|| unknown(id))).collect()
    }

    /// One that is in use, or cannot be removed, starts its time again.
    fn remove(&mut self, ids: Vec<AttemptId>, now: Timestamp) -> Vec<AttemptId> {
        if ids.is_empty() {
            return ids;
        }
        let mounted = with_mounts(self.processes.root());
        let remove = |id| {
            if mounted.contains(&id) {
                return Err(io::Error::other("something is mounted in it"));
            }
            match self.processes.is_supervised(id)? {
                true => Err(io::Error::other("one of its tasks still runs")),
                false => self.processes.remove_attempt(id),
            }
        };
        let mut is_gone = HashMap::new();
        for id in ids.into_iter().take_while(|_| !self.closing.is_cancelled()) {
            let removed = remove(id)
                .inspect_err(|error| tracing::warn!("the folder of attempt {id} stays: {error}"));
            is_gone.insert(id, removed.is_ok());
            self.sizes.remove(&id);
        }
        let stay = self.kept.iter().filter(|it| is_gone.get(&it.id) == Some(&false));
        let stay: Vec<_> = stay.map(|it| Kept { since: now, ..it.clone() }).collect();
        self.kept.retain(|it| !is_gone.contains_key(&it.id));
        self.kept.extend(stay);
        is_gone.into_iter().filter_map(|(id, is_gone)| is_gone.then_some(id)).collect()
    }

    fn make_room(&mut self, claimed: &[Kept], taken: u64, now: Timestamp) -> Vec<AttemptId> {
        let measure = |id| measure(&self.processes.attempt_dir(id), &self.closing);
        for folder in &self.kept {
            self.sizes.entry(folder.id).or_insert_with(|| measure(folder.id));
        }
        let began = Instant::now();
        let running: Vec<_> = claimed.iter().map(|it| (it, measure(it.id))).collect();
        let kept = self.kept.iter().map(|it| (it, &self.sizes[&it.id], age(it, now) >= MIN_AGE));
        let holdings = kept.chain(running.iter().map(|(it, size)| (*it, size, false)));
        let holdings = holdings.map(|(folder, size, may_go)| Holding { folder, size, may_go });
        let volumes = claimed_volumes(&self.dir)
            .into_iter()
            .filter(|(path, _)| share_a_disk(path, &self.dir))
            .map(|(path, marking)| {
                (marking.job().map(|job| job.namespace.clone()), size_of(&path, &self.closing))
            });
        let volumes: Vec<_> = volumes.collect();
        // Measuring may have taken a while, and was cut short if the agent is closing.
        let disk = Disk::of(self.processes.root()).filter(|_| !self.closing.is_cancelled());
        let Some(mut disk) = disk else { return Vec::new() };
        disk.free_bytes = disk.free_bytes.saturating_sub(taken);
        let mut folders = Vec::new();
        let pieces = room::plan(holdings, &volumes, disk);
        if pieces.is_empty() {
            self.rests_until = Instant::now() + began.elapsed() * REST_FACTOR;
        }
        for piece in pieces {
            match piece {
                Piece::Folder(id) => {
                    tracing::warn!("the disk is full, so the folder of attempt {id} goes early");
                    folders.push(id);
                }
                Piece::Oldest { id, stream, bytes } => {
                    let size = format_bytes(bytes);
                    tracing::warn!("the disk is short, so attempt {id} loses {size} of its output");
                    let _ = surplus::trim(&stream, 0, bytes);
                    self.sizes.remove(&id);
                }
            }
        }
        self.remove(folders, now)
    }
}

fn age(folder: &Kept, now: Timestamp) -> Duration {
    now.since(folder.since).into()
}

fn size_of(folder: &Path, closing: &CancellationToken) -> Size {
    let (mut size, mut linked) = (Size::default(), HashSet::new());
    walk(folder, |file| {
        if file.is_dir() || file.nlink() == 1 || linked.insert(file.ino()) {
            (size.bytes, size.files) = (size.bytes + file.blocks() * 512, size.files + 1);
        }
        !closing.is_cancelled()
    });
    size
}

fn measure(folder: &Path, closing: &CancellationToken) -> Size {
    let mut size = size_of(folder, closing);
    for path in surplus::rotated_streams(folder).unwrap_or_default() {
        size.streams.extend(surplus::sizes(&path).map(|rotated| Stream { path, rotated }));
    }
    size
}

/// The attempts in whose folders a task has left a mount, which holds data that is not orch's.
fn with_mounts(root: &Path) -> HashSet<AttemptId> {
    let attempt = |point: &PathBuf| point.iter().next()?.to_str()?.parse().ok();
    mounts_in(root).iter().filter_map(attempt).collect()
}
