//! `orch store repair`: what a server needs of a repaired log, beyond what can be proved.

use std::path::{Path, PathBuf};

use orch_core::{Event, Gap, Hash, Name, Seq, State, Timestamp};
use orch_log::{Retention, RocksLog};
use orch_projections::{CarriedOver, Withdrawals};
use orch_record::{Fold, LogError, Record};

use super::{
    StoreError, carry_over, election_after, identity::Identity, random_generation, upkeep::Upkeep,
};
use crate::{runtime::clock::now, security::secrets, store::retired_jobs::History};

#[derive(Clone, Debug, serde::Serialize)]
pub struct Repair {
    /// What was found.
    pub damage: Vec<String>,
    /// The last event that could be proved, and the state after it.
    pub seq: Option<Seq>,
    pub time: Timestamp,
    pub digest: Hash,
    /// Whether the log had gone further than that, or may have.
    pub lost_end: bool,
    /// Whether it is a cluster's copy, which gets what it lacks from the others.
    pub copy: bool,
    /// All that the log has, those of earlier repairs too.
    pub gaps: Vec<Gap>,
    /// What was revoked or stopped past a lost end, and could still be read.
    pub carried_over: CarriedOver,
    /// Those whose values went with the lost end, as `NAMESPACE/NAME`.
    pub lost_secrets: Vec<String>,
    /// Where the damaged files are.
    pub aside: PathBuf,
}

/// None if the log is sound, and so was left as it is.
pub fn repair(data_dir: &Path) -> Result<Option<Repair>, StoreError> {
    let mut carried_over = CarriedOver::default();
    let repaired = RocksLog::repair(data_dir, now(), &derive, &mut |store, fold, beyond| {
        carried_over = go_on(data_dir, store, fold.clone(), beyond)?;
        Ok(())
    })?;
    let Some((damage, repaired)) = repaired else { return Ok(None) };
    let (store, state) = (RocksLog::open_read_only(data_dir)?, &repaired.fold.state);
    // A cluster's server fetches what it lacks.
    let mut lost_secrets =
        if store.is_copy() { Vec::new() } else { secrets::missing(data_dir, state) };
    lost_secrets.retain(|name| !carried_over.changed_secrets.contains(name));
    Ok(Some(Repair {
        damage: damage.iter().map(finding).collect(),
        seq: state.last_seq(),
        time: state.time(),
        digest: state.digest(),
        lost_end: repaired.has_lost_its_end,
        copy: store.is_copy(),
        gaps: store.gaps()?,
        carried_over,
        lost_secrets,
        aside: repaired.aside,
    }))
}

/// Makes a log that has lost its end go on as a restored one does. `beyond` is past the break.
fn go_on(
    data_dir: &Path,
    store: &RocksLog,
    mut fold: Fold,
    beyond: &mut dyn Iterator<Item = Result<Record, LogError>>,
) -> Result<CarriedOver, LogError> {
    let identity = Identity::read(data_dir);
    if fold.head.records == 0 {
        // A new generation needs one before it, or hosts would not be asked what they run.
        let origin = identity.as_ref().map_or_else(random_generation, |it| it.origin);
        let first = election_after(&fold.head, Name::new("repair").expect("it is plain"), origin);
        store.append_blocking(&first)?;
        fold.push(&first)?;
    }
    store.mark_as_restored()?;
    let mut withdrawals = Withdrawals::default();
    for record in beyond {
        // All of it is newer than the state, whatever the clock said.
        record?.events.iter().for_each(|event| withdrawals.note(Timestamp(u64::MAX), event));
    }
    for hash in identity.iter().flat_map(|it| &it.revoked) {
        withdrawals.note_revoked(&fold.state, hash);
    }
    let upkeep = Upkeep::new(store.clone(), Retention::default());
    carry_over::append(store, &upkeep, &mut fold, withdrawals)
}

pub(crate) fn derive(store: &RocksLog, before: &State, events: &[Event]) -> Result<(), LogError> {
    let history = History::new(store.clone());
    history.note(before, events);
    history.is_complete().then_some(()).ok_or_else(|| store.cannot("keep the retired jobs"))
}

/// An error's text without its advice.
fn finding(error: &LogError) -> String {
    let text = error.to_string();
    text.rsplit_once("; ").map_or(&*text, |(finding, _)| finding).to_owned()
}
