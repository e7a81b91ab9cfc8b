//! Goes on without a log or a key that is lost for good. Neither replaces one that is sound.

use std::{fs, path::PathBuf};

use orch_core::{Name, State};
use orch_log::{Retention, RocksLog};
use orch_projections::{Leader, Settings};
use orch_record::{Fold, Head, StoredRecord};

use super::{
    Folder, FolderError, StoreError, identity::Identity, random_generation, upkeep::Upkeep,
};
use crate::{ClusterKey, runtime::clock};

impl Folder<'_> {
    /// Begins a new history. To the hosts it is a restore, so what they run is taken in.
    pub fn reset_log(&self) -> Result<(), StoreError> {
        let store = RocksLog::open(self.data_dir)?;
        if store.last().records > 0 {
            return Err(StoreError::NotLost(self.data_dir.join("log")));
        }
        let key = self.open_key(&store)?;
        let (name, now) = (Name::new("reset").expect("it is plain"), clock::now());
        let mut leader =
            Leader::new(State::default(), name, random_generation(), &Settings::default(), now);
        let batch = leader.seal().expect("a term begins with an event");
        let record =
            StoredRecord::seal(&Head::default(), batch.state.epoch(), batch.time, &batch.events)?;
        self.name_as_own(
            &key,
            &Fold { head: record.head(), state: batch.state, counters: batch.counted.into() },
        )?;
        store.append_blocking(&record)?;
        Ok(store.mark_as_restored()?)
    }

    /// Takes the key that is given or there, or else makes one. Tells where a damaged one went.
    pub fn reset_key(&self) -> Result<Option<PathBuf>, StoreError> {
        let store = RocksLog::open_existing(self.data_dir)?;
        let fold = Upkeep::new(store.clone(), Retention::default()).recover()?.0;
        let (path, mut aside) = (self.key_path(), None);
        let key = match self.read_key() {
            Ok(key) if self.check_key(&key, &fold.state).is_ok() => {
                return Err(StoreError::NotLost(path));
            }
            Ok(key) => key.check_is_current(&fold.state, &path).map(|()| key)?,
            Err(FolderError::NoKey(_)) if self.key_file.is_none() => {
                ClusterKey::load_or_create(self.data_dir)?
            }
            Err(FolderError::DamagedKey(_)) if self.key_file.is_none() => {
                let moved = path.with_extension(format!("key.damaged-{}", clock::now().0));
                fs::rename(&path, aside.insert(moved))
                    .map_err(|cause| StoreError::Io { path, cause })?;
                ClusterKey::load_or_create(self.data_dir)?
            }
            Err(error) => return Err(error.into()),
        };
        self.name_as_own(&key, &fold).map(|()| aside)
    }

    fn name_as_own(&self, key: &ClusterKey, fold: &Fold) -> Result<(), StoreError> {
        let saved = Identity::of(self.data_dir, key, fold).save(self.data_dir);
        saved.map_err(|cause| StoreError::Io { path: self.data_dir.into(), cause })
    }
}
