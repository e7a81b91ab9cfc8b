//! Whether a data folder's parts are there, and belong together. A server makes a log or a key only
//! in a folder that shows no past: what is missing may be on a disk that is not mounted.

use std::{
    fs,
    path::{Path, PathBuf},
};

use orch_core::State;
use orch_log::RocksLog;
use orch_record::{Fold, LogError};

use super::identity::{self, Identity};
use crate::{ClusterKey, ClusterKeyError, security::secrets};

const KEY_WAYS: &str = "Put back the right key, or name it with --cluster-key FILE; `orch store \
    restore` needs it too, as no backup holds it. If it is lost for good, `orch store reset key` \
    goes on with a new one, under which no token, host's credential or secret works";

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Key(#[from] ClusterKeyError),
    #[error(
        "the log in {} is missing or empty, but the folder has been used: {sign}. Nothing was \
         changed, and tasks are left alone. Put `log` back, mount its disk, or restore a backup \
         with `orch store restore FILE`; a cluster's server needs --nats. To begin a new history \
         on purpose, run `orch store reset log`",
        data_dir.display()
    )]
    NoLog { data_dir: PathBuf, sign: String },
    #[error(
        "the log in {} is another cluster's, and not the one that this folder has had. Put the \
         right `log` back, or restore a backup with `orch store restore FILE --overwrite`. To go \
         on with this log on purpose, give the folder its key and remove the file `{}`",
        .0.display(),
        identity::FILE
    )]
    OtherLog(PathBuf),
    #[error(
        "the log in {} has gone back: it lacks events that this folder has had. Put the newer `log` \
         back, or restore a newer backup with `orch store restore FILE --overwrite`. A server that \
         starts on it goes on as after a restore",
        .0.display()
    )]
    GoneBack(PathBuf),
    #[error("the cluster key {} is missing, and the log was made with one. {KEY_WAYS}", .0.display())]
    NoKey(PathBuf),
    #[error("the cluster key {} is empty or damaged. {KEY_WAYS}", .0.display())]
    DamagedKey(PathBuf),
    #[error(
        "the cluster key {} is damaged or another cluster's: this folder's log was made with a \
         different one. {KEY_WAYS}",
        .0.display()
    )]
    OtherKey(PathBuf),
    #[error(
        "{0}; put back a copy of the folder `secrets`, restore a backup, or give it a value \
         again with `orch secret set`"
    )]
    Secret(String),
}

/// A data folder, and what its server was told.
#[derive(Clone, Copy)]
pub struct Folder<'a> {
    pub data_dir: &'a Path,
    /// Without it, the key is the folder's own.
    pub key_file: Option<&'a Path>,
}

/// What [`Folder::verify`] could check.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Checked {
    pub secrets: usize,
    /// False if the key is kept elsewhere, and was not given or cannot be told from another.
    pub key_checked: bool,
}

impl Folder<'_> {
    pub fn key_path(&self) -> PathBuf {
        self.key_file.map_or_else(|| ClusterKey::path_in(self.data_dir), Path::to_owned)
    }

    /// What shows that a log here has had events.
    pub(crate) fn sign_of_use(&self, agent_has_past: bool) -> Option<String> {
        let names = |folder: &str| {
            let entries = fs::read_dir(self.data_dir.join(folder)).into_iter().flatten().flatten();
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
        };
        let is_left_by_a_log = |name: &String| {
            [identity::FILE, "restoring", "repairing"].contains(&name.as_str())
                || ["replaced-", "damaged-"].iter().any(|start| name.starts_with(start))
        };
        let mut filled = [secrets::FOLDER, "log/snapshots", "log/archives"].into_iter();
        let found = names("").find(is_left_by_a_log);
        let found = found.or_else(|| filled.find(|it| names(it).next().is_some()).map(Into::into));
        let found = found.map(|name| format!("it holds `{name}`"));
        found.or(agent_has_past.then(|| "its agent has had work".into()))
    }

    /// The log of a server without others. A first start makes the empty log, then the key, and then
    /// the first record, so a crash in between leaves nothing that is refused here.
    pub(crate) fn open_log(&self, agent_has_past: bool) -> Result<RocksLog, FolderError> {
        let log = match RocksLog::open_existing(self.data_dir) {
            Ok(log) if log.last().records > 0 => return Ok(log),
            Err(LogError::NotFound { .. }) => None,
            empty => Some(empty?),
        };
        let made_a_key =
            log.is_none() && self.key_file.is_none() && self.key_path().symlink_metadata().is_ok();
        let key = made_a_key.then(|| format!("it holds `{}`", ClusterKey::FILE));
        match self.sign_of_use(agent_has_past).or(key) {
            Some(sign) => Err(FolderError::NoLog { data_dir: self.data_dir.into(), sign }),
            None => Ok(log.map_or_else(|| RocksLog::open(self.data_dir), Ok)?),
        }
    }

    /// It is made only for an empty log. The caller holds the log's lock.
    pub(crate) fn open_key(&self, log: &RocksLog) -> Result<ClusterKey, FolderError> {
        match self.key_file {
            _ if log.last().records > 0 => self.read_key(),
            Some(path) => Ok(ClusterKey::read_latest(path, self.data_dir)?),
            None => Ok(ClusterKey::load_or_create(self.data_dir)?),
        }
    }

    /// The key of a folder that has been used.
    pub fn read_key(&self) -> Result<ClusterKey, FolderError> {
        ClusterKey::read_latest(&self.key_path(), self.data_dir).map_err(|error| match error {
            ClusterKeyError::Malformed(path) => FolderError::DamagedKey(path),
            ClusterKeyError::Io { path, cause, .. }
                if cause.kind() == std::io::ErrorKind::NotFound =>
            {
                FolderError::NoKey(path)
            }
            other => other.into(),
        })
    }

    /// Where no identity names the key, its secrets do.
    pub fn check_key(&self, key: &ClusterKey, state: &State) -> Result<(), FolderError> {
        key.check_is_current(state, &self.key_path())?;
        let fits = match Identity::read(self.data_dir) {
            Some(identity) => identity.cluster == key.id(),
            None => !secrets::are_under_another_key(self.data_dir, key, state),
        };
        if fits { Ok(()) } else { Err(FolderError::OtherKey(self.key_path())) }
    }

    /// Holds the log of a server without others against the folder's identity. True if the log has
    /// gone back to an older copy, and does not know.
    pub(crate) fn check_log(&self, log: &RocksLog, fold: &Fold) -> Result<bool, FolderError> {
        let (Some(identity), state) = (Identity::read(self.data_dir), &fold.state) else {
            return Ok(false);
        };
        if log.is_just_restored() {
            return Ok(false);
        }
        if identity.origin != state.origin() {
            return Err(FolderError::OtherLog(self.data_dir.into()));
        }
        let seen = identity.head;
        let lacks_it = seen.records > log.last().records
            || log.head_at(seen.records).is_ok_and(|head| head != seen);
        let knows = state.generation() != identity.generation
            && state.has_had_generation(identity.generation);
        Ok(lacks_it && !knows)
    }

    /// None if the folder is known to have its key elsewhere, and none was given.
    pub fn key_if_at_hand(&self) -> Result<Option<ClusterKey>, FolderError> {
        let is_elsewhere = || match Identity::read(self.data_dir) {
            Some(identity) => !identity.has_key,
            None => {
                !self.key_path().exists()
                    && RocksLog::open_read_only(self.data_dir).is_ok_and(|log| log.is_copy())
            }
        };
        (self.key_file.is_some() || !is_elsewhere()).then(|| self.read_key()).transpose()
    }

    /// Checks what a start would, and that each secret is there and decrypts. No server runs.
    pub fn verify(&self, log: &RocksLog, fold: &Fold) -> Result<Checked, FolderError> {
        if fold.head.records == 0 {
            return match self.sign_of_use(false) {
                Some(sign) => Err(FolderError::NoLog { data_dir: self.data_dir.into(), sign }),
                None => Ok(Checked { secrets: 0, key_checked: false }),
            };
        }
        if !log.is_copy() && self.check_log(log, fold)? {
            return Err(FolderError::GoneBack(self.data_dir.into()));
        }
        let key = self.key_if_at_hand()?;
        key.iter().try_for_each(|key| self.check_key(key, &fold.state))?;
        let sealed = secrets::sealed_secrets(self.data_dir, key.as_ref(), &fold.state);
        let secrets = sealed.map_err(|refusal| FolderError::Secret(refusal.message))?.len();
        // A folder of format 1 names no key, so one from elsewhere may have nothing to prove it.
        let is_own =
            |key| ClusterKey::read(&ClusterKey::path_in(self.data_dir)).is_ok_and(|it| it == key);
        let is_proved = secrets > 0 || Identity::read(self.data_dir).is_some();
        Ok(Checked { secrets, key_checked: key.is_some_and(|key| is_proved || is_own(key)) })
    }
}
