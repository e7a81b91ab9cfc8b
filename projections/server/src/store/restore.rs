//! Rebuilds a data folder's log from a backup.
//!
//! The new log is built and checked beside the old one, which is then moved aside and never deleted.
//! What the old one has revoked and stopped since the backup is carried over.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use orch_core::{Gap, Hash, Seq, Timestamp};
use orch_log::{BackupReader, JetStreamLog, NatsConfig, Retention, RocksLog};
use orch_projections::CarriedOver;
use orch_record::{Fold, Log, LogError};
use tokio_util::sync::CancellationToken;

use super::{
    StoreError,
    carry_over::{self, Comparison},
    identity::{self, Identity},
    upkeep::Upkeep,
};
use crate::{ClusterKey, runtime::clock, security::secrets};

const STAGING: &str = "restoring";
/// In that folder, once all is there.
const WHOLE: &str = "WHOLE";
/// What a restore replaces. The log comes last, so a folder that has it has the rest.
const PARTS: [&str; 4] = [ClusterKey::FILE, identity::FILE, secrets::FOLDER, "log"];

/// A backup that may be restored into a folder.
pub struct Restore {
    backup: BackupReader,
    data_dir: PathBuf,
    key: ClusterKey,
    key_file: PathBuf,
    overwrite: bool,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Restored {
    /// The last event, and its time.
    pub seq: Option<Seq>,
    pub time: Timestamp,
    pub digest: Hash,
    pub secrets: usize,
    pub gaps: Vec<Gap>,
    /// Where the folder's former log is now, if it had one.
    pub replaced: Option<PathBuf>,
    pub carried_over: CarriedOver,
    /// False if a part of the former log after the backup could not be read.
    pub carried_over_all: bool,
    /// Those that were changed or deleted since the backup, as `NAMESPACE/NAME`.
    pub older_secrets: Vec<String>,
}

impl Restore {
    /// Changes nothing.
    pub fn prepare(
        backup: &Path,
        data_dir: &Path,
        key_file: &Path,
        overwrite: bool,
    ) -> Result<Self, StoreError> {
        let (backup, key) =
            (BackupReader::open(backup)?, ClusterKey::read_latest(key_file, data_dir)?);
        if backup.header().cluster != key.id() {
            return Err(StoreError::OtherCluster(key_file.into()));
        }
        if RocksLog::is_in_use(data_dir) {
            return Err(LogError::Locked { path: data_dir.into() }.into());
        }
        ["log", secrets::FOLDER]
            .iter()
            .try_for_each(|it| RocksLog::check_movable(&data_dir.join(it)))?;
        let holds_none = || match RocksLog::open_read_only(data_dir) {
            Ok(log) => log.last().records == 0,
            Err(error) => matches!(error, LogError::NotFound { .. }),
        };
        if !overwrite && !holds_none() {
            return Err(StoreError::Occupied(data_dir.display().to_string()));
        }
        Ok(Restore { backup, data_dir: data_dir.into(), key, key_file: key_file.into(), overwrite })
    }

    pub fn key(&self) -> &ClusterKey {
        &self.key
    }

    /// The cluster's stream, if it is empty or may be overwritten.
    pub async fn check_stream(&self, nats: &NatsConfig) -> Result<JetStreamLog, StoreError> {
        let stream = JetStreamLog::open(nats.connect().await?, self.key.id()).await?;
        if !self.overwrite && stream.head().await?.records > 0 {
            return Err(StoreError::Occupied("the stream in NATS".into()));
        }
        Ok(stream)
    }

    /// It blocks, also on the runtime if there is a stream to replace.
    pub fn into_folder(
        mut self,
        stream: Option<&JetStreamLog>,
        stop: &CancellationToken,
    ) -> Result<Restored, StoreError> {
        let staging = self.data_dir.join(STAGING);
        let failed = |cause| StoreError::Io { path: staging.clone(), cause };
        finish_swap(&staging, &self.data_dir).map_err(failed)?;
        drop(fs::remove_dir_all(&staging));
        DirBuilder::new().recursive(true).mode(0o700).create(&staging).map_err(failed)?;
        let staged = self.stage(&staging, stream, stop);
        let restored = staged.inspect_err(|_| drop(fs::remove_dir_all(&staging)))?;
        Ok(Restored { replaced: swap_in(&staging, &self.data_dir).map_err(failed)?, ..restored })
    }

    fn stage(
        &mut self,
        staging: &Path,
        stream: Option<&JetStreamLog>,
        stop: &CancellationToken,
    ) -> Result<Restored, StoreError> {
        let backed_up = self.build(staging, stop)?;
        self.key.check_is_current(&backed_up.state, &self.key_file)?;
        let store = RocksLog::open(staging)?;
        let mut newer = Comparison::with(&store, &backed_up);
        newer.read_folder(&self.data_dir);
        stream.map(|stream| newer.read_stream(stream)).transpose()?;
        newer.read_identity(&self.data_dir);
        let (upkeep, mut fold) =
            (Upkeep::new(store.clone(), Retention::default()), backed_up.clone());
        let carried_over_all = !newer.has_holes;
        let older_secrets = newer.withdrawals.leave_secrets(&backed_up.state);
        let carried_over = carry_over::append(&store, &upkeep, &mut fold, newer.withdrawals)?;

        let failed = |cause| StoreError::Io { path: staging.into(), cause };
        secrets::write_sealed(staging, &self.backup.header().secrets).map_err(failed)?;
        self.key.save(staging).map_err(failed)?;
        let revoked = identity::revoked_in(&self.data_dir);
        let identity = Identity { revoked, ..Identity::of(staging, &self.key, &fold) };
        identity.save(staging).map_err(failed)?;
        if RocksLog::is_in_use(&self.data_dir) {
            return Err(LogError::Locked { path: self.data_dir.clone() }.into());
        }
        let Fold { state, .. } = backed_up;
        let (seq, time, digest) = (state.last_seq(), state.time(), state.digest());
        let (secrets, gaps) = (state.secrets().count(), store.gaps()?);
        Ok(Restored {
            seq,
            time,
            digest,
            secrets,
            gaps,
            replaced: None,
            carried_over,
            carried_over_all,
            older_secrets,
        })
    }

    fn build(&mut self, folder: &Path, stop: &CancellationToken) -> Result<Fold, StoreError> {
        let (store, mut fold) = (RocksLog::open(folder)?, self.backup.base()?);
        if fold.head.records > 0 {
            store.skip_to(&fold)?;
        }
        let upkeep = Upkeep::new(store.clone(), Retention::default());
        while let Some(piece) = self.backup.next(&fold)? {
            upkeep.take(&mut fold, &piece)?;
            if stop.is_cancelled() {
                return Err(StoreError::Interrupted);
            }
        }
        // This syncs the records too.
        store.save_snapshot(&fold)?;
        store.mark_as_restored()?;
        Ok(fold)
    }
}

/// A restore that was cut short after it moved the old log out has what is to be carried over.
fn finish_swap(staging: &Path, data_dir: &Path) -> io::Result<()> {
    if staging.join(WHOLE).exists() && !data_dir.join("log").exists() {
        fs::rename(staging.join("log"), data_dir.join("log"))?;
    }
    Ok(())
}

fn swap_in(staging: &Path, data_dir: &Path) -> io::Result<Option<PathBuf>> {
    File::create(staging.join(WHOLE))?;
    File::open(staging)?.sync_all()?;
    let aside = data_dir.join(format!("replaced-{}", clock::now().0));
    let has_same_key =
        fs::read(staging.join(PARTS[0])).ok() == fs::read(data_dir.join(PARTS[0])).ok();
    for part in PARTS[usize::from(has_same_key)..].iter().rev() {
        if data_dir.join(part).exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(&aside)?;
            fs::rename(data_dir.join(part), aside.join(part))?;
        }
    }
    File::open(data_dir)?.sync_all()?;
    for part in PARTS.iter().filter(|part| staging.join(part).exists()) {
        fs::rename(staging.join(part), data_dir.join(part))?;
    }
    fs::remove_dir_all(staging)?;
    File::open(data_dir)?.sync_all()?;
    Ok(aside.exists().then_some(aside))
}
