//! The claims journal: an append-only file from which a restarted agent learns what it has started.
//!
//! Each record holds a whole claim, so damage costs only the records that it touches. The file is
//! written anew when it is opened, when it has grown large, and after any failed write, since what
//! a failed sync left on disk cannot be known.

mod frames;
mod kept;
mod past;
pub(crate) mod receipts;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub(crate) use kept::{Kept, KeptList};
use orch_core::{AttemptId, Hash, spec::JobSpec};
use orch_reconciler::{Batch, Claim, Progress};
pub(crate) use past::Past;
use serde::{Deserialize, Serialize};
pub(crate) use writer::Writer;

use crate::AgentError;

const VERSION: u32 = 1;
const FILE_NAME: &str = "claims";
/// The file is compacted once it is past this size, and twice as large as when last compacted.
const COMPACT_PAST_BYTES: usize = 4 << 20;
/// A child that a killed agent had just forked shares the lock until it has run `exec`.
const LOCK_TRIES: u32 = 25;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "records are encoded or decoded one at a time")]
enum Record {
    Version(u32),
    Spec(Hash, Arc<JobSpec>),
    Saved(Progress),
    Released(AttemptId),
}

pub(crate) struct Journal {
    dir: PathBuf,
    /// Every batch so far, whether or not it could be written.
    claims: BTreeMap<AttemptId, Claim>,
    /// None when the file must be written anew.
    file: Option<File>,
    specs_in_file: BTreeSet<Hash>,
    bytes: usize,
    compact_at: usize,
    _lock: File,
}

impl Journal {
    pub(crate) fn open(dir: &Path) -> Result<Journal, AgentError> {
        let failed = AgentError::folder(dir);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(&failed)?;
        let lock = lock(dir)?;
        let path = dir.join(FILE_NAME);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(&failed)?,
        };
        let mut journal = Journal {
            dir: dir.into(),
            claims: fold(&bytes, &path)?,
            file: None,
            specs_in_file: BTreeSet::new(),
            bytes: 0,
            compact_at: 0,
            _lock: lock,
        };
        // On a full disk the agent still starts: it has tasks to adopt and to stop.
        if let Err(error) = journal.rewrite() {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
        Ok(journal)
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.values()
    }

    /// Drops claims that only an older copy of the file has brought back.
    pub(crate) fn release(&mut self, released: Vec<AttemptId>) {
        if !released.is_empty() {
            let _the_next_write_makes_up_for_it =
                self.write(Batch { released, ..Batch::default() });
        }
    }

    fn write(&mut self, batch: Batch) -> io::Result<()> {
        let mut bytes = Vec::new();
        for claim in batch.saved {
            push_claim(&mut bytes, &claim, &mut self.specs_in_file);
            self.claims.insert(claim.id(), claim);
        }
        for id in batch.released {
            push(&mut bytes, &Record::Released(id));
            self.claims.remove(&id);
        }
        self.bytes += bytes.len();
        let Some(mut file) = self.file.take().filter(|_| self.bytes <= self.compact_at) else {
            return self.rewrite();
        };
        file.write_all(&bytes)?;
        self.file = Some(file);
        if batch.sync { self.sync() } else { Ok(()) }
    }

    fn sync(&mut self) -> io::Result<()> {
        let synced = self.file.as_ref().map_or(Ok(()), File::sync_data);
        synced.inspect_err(|_| self.file = None)
    }

    fn rewrite(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        push(&mut bytes, &Record::Version(VERSION));
        self.specs_in_file.clear();
        for claim in self.claims.values() {
            push_claim(&mut bytes, claim, &mut self.specs_in_file);
        }
        let fresh = self.dir.join(FILE_NAME).with_extension("new");
        let mut file = private_file().truncate(true).open(&fresh)?;
        file.write_all(&bytes)?;
        file.sync_data()?;
        fs::rename(&fresh, self.dir.join(FILE_NAME))?;
        File::open(&self.dir)?.sync_all()?;
        (self.file, self.bytes) = (Some(file), bytes.len());
        self.compact_at = COMPACT_PAST_BYTES.max(2 * bytes.len());
        Ok(())
    }
}

fn private_file() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}

fn lock(dir: &Path) -> Result<File, AgentError> {
    let file = private_file().open(dir.join("lock")).map_err(AgentError::folder(dir))?;
    for _ in 0..LOCK_TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(error)) => return Err(AgentError::folder(dir)(error)),
        }
    }
    Err(AgentError::FolderInUse(dir.into()))
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).expect("a record always encodes")
}

fn push(out: &mut Vec<u8>, record: &impl Serialize) {
    frames::push(out, &encode(record));
}

fn push_claim(out: &mut Vec<u8>, claim: &Claim, specs_in_file: &mut BTreeSet<Hash>) {
    let hash = claim.progress.placement.spec_hash;
    if specs_in_file.insert(hash) {
        push(out, &Record::Spec(hash, claim.spec.clone()));
    }
    push(out, &Record::Saved(claim.progress.clone()));
}

fn fold(bytes: &[u8], path: &Path) -> Result<BTreeMap<AttemptId, Claim>, AgentError> {
    let (payloads, mut skipped) = frames::read(bytes);
    let (mut claims, mut specs) = (BTreeMap::new(), BTreeMap::new());
    for payload in payloads {
        match rmp_serde::from_slice(payload) {
            Ok(Record::Version(VERSION)) => {}
            Ok(Record::Spec(hash, spec)) => drop(specs.insert(hash, spec)),
            Ok(Record::Saved(progress)) => match specs.get(&progress.placement.spec_hash) {
                Some(spec) => {
                    let claim = Claim { spec: Arc::clone(spec), progress };
                    claims.insert(claim.id(), claim);
                }
                None => skipped += payload.len(),
            },
            Ok(Record::Released(id)) => drop(claims.remove(&id)),
            // Its checksum holds, so this is not damage, and dropping it would abandon tasks.
            Ok(Record::Version(_)) | Err(_) => return Err(AgentError::NewerJournal(path.into())),
        }
    }
    if skipped > 0 {
        let aside = path.with_extension("damaged");
        let _ = fs::remove_file(&aside);
        let _ = fs::hard_link(path, &aside);
        tracing::warn!(
            "passed over {skipped} torn or damaged bytes of {}, which is kept as {}; what they \
             held is found again on the host and in the log",
            path.display(),
            aside.display()
        );
    }
    Ok(claims)
}
