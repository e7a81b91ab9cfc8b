//! Keeps a half-written source from removing machines.
//!
//! A reading that lacks machines is logged and put aside, whole, until its reader confirms that it
//! has stayed so. The members that it lacks then leave a few at a time.

use std::collections::BTreeSet;

use orch_core::{
    FormatVersion, Hash, InventoryHeld, MachinesChanged, Millis, Name, OpenRow, State, Timestamp,
    model::inventory::{Machine, MachineState},
    state::Inventory,
};

use super::generator::are;

/// For the loss of a few, in case that is only the beginning.
pub const SHORT_WAIT: Millis = Millis::seconds(10);
/// One in this many members may leave at a time, and so many times in a grace period.
const SHARE: usize = 20;
const BATCHES_PER_GRACE: u64 = 5;
/// More than this are many in a cluster of any size.
const MAX_FEW: usize = 5;
/// Removals within this many grace periods add up.
const REMEMBERED_GRACES: u64 = 12;

/// It was on its way out, so it is no surprise if it goes.
pub(super) fn is_leaving(machine: &Machine) -> bool {
    matches!(machine.state, MachineState::Retiring | MachineState::Retired)
}

fn share_of(count: usize) -> usize {
    (count / SHARE).max(1)
}

/// Why the reading that these parts make up must wait, if it must.
pub(crate) fn hold<'a>(
    inventory: &Inventory,
    parts: impl Iterator<Item = &'a MachinesChanged>,
    last_row: Option<&OpenRow>,
    now: Timestamp,
) -> Option<InventoryHeld> {
    let grace = inventory.config().map(|config| config.grace()).filter(|grace| grace.0 > 0)?;
    let lacked: BTreeSet<&Name> = parts.flat_map(|part| &part.removed).collect();
    let is_loss = |serial: &&Name| inventory.machine(serial).is_some_and(|it| !is_leaving(it));
    let lost: Vec<&Name> = lacked.iter().copied().filter(is_loss).collect();
    let members: Vec<&Name> =
        lost.iter().copied().filter(|serial| inventory.member(serial).is_some()).collect();

    let is_recent = |at: Timestamp| now.since(at).0 < grace.0 * REMEMBERED_GRACES;
    let recent = inventory.removals.iter().filter(|(at, _)| is_recent(*at));
    let earlier = recent.map(|(_, count)| *count as usize).sum::<usize>()
        + missing_members(inventory).count();
    let few = share_of(inventory.members().len()).min(MAX_FEW);
    let lacks_many = lost.len() > share_of(inventory.machines().len());
    let short = SHORT_WAIT.min(grace);
    let missing = || format!("{} missing from the source", are(lost.iter().copied()));
    let open = |serial| format!("the row of {serial} may be cut off: no line break follows it");
    let (reason, wait) = match last_row {
        _ if !members.is_empty() && (lacks_many || members.len() + earlier > few) => {
            (missing(), grace)
        }
        Some(OpenRow::Shorter(serial)) => (open(serial), grace),
        _ if !members.is_empty() || lacks_many => (missing(), short),
        Some(OpenRow::New(serial)) if inventory.machines().len() > 0 => (open(serial), short),
        _ => return None,
    };
    let serials: Vec<&str> = lacked.iter().map(|serial| serial.as_str()).collect();
    let (lacks, last_row) = (Hash::of(serials.join("\n").as_bytes()), last_row.cloned());
    let continues = (inventory.hold.iter())
        .any(|earlier| (earlier.why.lacks, &earlier.why.last_row) == (lacks, &last_row));
    Some(InventoryHeld { reason, wait, lacks, missing: lost.len() as u32, last_row, continues })
}

/// Those that the last whole reading lacks, and that were not on their way out.
pub(super) fn missing_members(inventory: &Inventory) -> impl Iterator<Item = &Name> {
    let machines = inventory.members().map(|member| &*member.machine);
    let missing = machines.filter(|it| inventory.machine(&it.serial).is_none() && !is_leaving(it));
    missing.map(|machine| &machine.serial)
}

/// How fast missing members leave.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub batch: usize,
    /// No batch leaves before this.
    pub next: Timestamp,
    pub every: Millis,
}

impl Pace {
    /// None if there is no limit.
    pub(super) fn of(state: &State) -> Option<Pace> {
        let inventory = state.inventory();
        let every = Millis(inventory.config()?.grace().0 / BATCHES_PER_GRACE);
        let next = inventory.removals.last().map(|(at, _)| *at + every).unwrap_or_default();
        let is_limited =
            every.0 > 0 && !inventory.is_accepted() && state.format() >= FormatVersion::SECOND;
        is_limited.then(|| Pace { batch: share_of(inventory.members().len()), next, every })
    }
}

/// What `orch inventory accept` would let go ahead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub reason: String,
    /// How many machines are missing.
    pub missing: u32,
    pub until: Timestamp,
}

pub fn waiting(state: &State) -> Option<Waiting> {
    let inventory = state.inventory();
    if let Some(hold) = &inventory.hold {
        let (reason, missing) = (hold.why.reason.clone(), hold.why.missing);
        return Some(Waiting { reason, missing, until: hold.until() });
    }
    let missing: Vec<_> = missing_members(inventory).collect();
    let Pace { batch, next, every } = Pace::of(state)?;
    (!missing.is_empty() && inventory.problem().is_none()).then(|| Waiting {
        reason: format!(
            "{} yet to be removed, {batch} every {every}",
            are(missing.iter().copied())
        ),
        missing: missing.len() as u32,
        until: next.max(state.time()),
    })
}
