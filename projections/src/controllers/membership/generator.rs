//! One pass: the first operation that applies, after which the minimums are filled.

use std::collections::BTreeMap;

use orch_core::{
    MemberChange, MembershipChanged, MembershipOperation as Operation, Millis, Name, Seat, State,
    Timestamp,
    model::inventory::{InventoryConfig, Machine, MachineState},
    state::Inventory,
};

use super::{
    brake::{Pace, is_leaving, missing_members},
    roster::Roster,
};
use crate::clock::Leap;

/// So that a decision fits a record. The passes that follow do the rest.
const MAX_CHANGES: usize = 2000;
const MAX_NAMED_MACHINES: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    pub decision: Option<MembershipChanged>,
    /// Why the constraints are not met.
    pub problem: Option<String>,
    /// When a retired worker's wait ends, or more missing ones may leave.
    pub again_at: Option<Timestamp>,
}

/// The reason, if the operation applies. It then has changed the roster.
type Applied = Result<Option<String>, String>;
type Step<G> = fn(&mut G) -> Applied;

/// None while the source is unread.
pub fn pass(state: &State, now: Timestamp) -> Option<Pass> {
    pass_at(state, now, Pace::of(state), Leap::default())
}

pub(super) fn pass_at(
    state: &State,
    now: Timestamp,
    pace: Option<Pace>,
    leap: Leap,
) -> Option<Pass> {
    let inventory = state.inventory();
    let config = inventory.config().filter(|_| inventory.is_read())?;
    let next = Roster::of(state, config, now);
    let mut generator = Generator { inventory, config, now, pace, leap, paced: 0, next };
    let (decision, problem) = match generator.update() {
        Ok(Some(decision)) => (Some(decision), None),
        Ok(None) => (generator.taint().or_else(|| generator.regenerate()), generator.shortfall()),
        // Work is kept off failed machines even when none can take their place.
        Err(problem) => (generator.taint(), Some(problem)),
    };
    let waits = inventory.members().filter_map(|member| generator.wait_ends(&member.machine));
    let batch = pace.filter(|_| missing_members(inventory).next().is_some());
    let waits = waits.chain(batch.map(|pace| pace.next));
    Some(Pass { decision, problem, again_at: waits.filter(|end| *end > now).min() })
}

struct Generator<'a> {
    inventory: &'a Inventory,
    config: &'a InventoryConfig,
    now: Timestamp,
    pace: Option<Pace>,
    leap: Leap,
    /// The removals that count against the pace.
    paced: u32,
    next: Roster<'a>,
}

impl Generator<'_> {
    fn update(&mut self) -> Result<Option<MembershipChanged>, String> {
        let operations: [(Operation, Step<Self>); 7] = [
            (Operation::Generate, Self::generate),
            (Operation::RemoveMissing, Self::remove_missing),
            (Operation::AddControlPlane, Self::add_control_plane),
            (Operation::DemoteControlPlane, Self::demote_control_plane),
            (Operation::ReplaceControlPlane, Self::replace_control_plane),
            (Operation::AddWorker, Self::add_worker),
            (Operation::RemoveRetired, Self::remove_retired),
        ];
        for (operation, apply) in operations {
            if let Some(reason) = apply(self)? {
                self.next.fill().map_err(|why| format!("{reason}, but {why}"))?;
                let revision = self.inventory.revision();
                let (changes, paced) = (self.changes(), self.paced);
                return Ok(Some(MembershipChanged { operation, reason, revision, changes, paced }));
            }
        }
        Ok(None)
    }

    fn generate(&mut self) -> Applied {
        Ok((self.inventory.members().len() == 0).then(|| "there are no members yet".into()))
    }

    fn remove_missing(&mut self) -> Applied {
        let inventory = self.inventory;
        let is_missing = |machine: &mut &Machine| inventory.machine(&machine.serial).is_none();
        let mut missing: Vec<_> = self.next.control_planes.extract_if(.., is_missing).collect();
        let (lost, left) = (missing.len(), self.next.control_planes.len());
        if left <= lost {
            return Err(format!(
                "the control plane would lose its majority: {} missing from the inventory",
                are(missing.iter().map(|machine| &machine.serial))
            ));
        }
        // None leaves unless all can.
        let mut all_gone = self.next.clone();
        let all: Vec<_> = all_gone.workers.extract_if(.., is_missing).collect();
        let tell = |machines: &[&Machine]| {
            format!("{} missing from the inventory", are(machines.iter().map(|it| &it.serial)))
        };
        if lost + all.len() > 0 {
            all_gone
                .fill()
                .map_err(|why| format!("{}, but {why}", tell(&[&missing[..], &all].concat())))?;
        }
        // A reading that is held may list them again.
        let is_due = |pace: Pace| pace.next <= self.now && inventory.hold.is_none();
        let batch = |pace: Pace| if is_due(pace) { pace.batch } else { 0 };
        let mut turns = self.pace.map_or(usize::MAX, batch).saturating_sub(lost);
        missing.extend(self.next.workers.extract_if(.., |machine| {
            let goes = is_missing(machine) && (is_leaving(machine) || turns > 0);
            turns -= usize::from(goes && !is_leaving(machine));
            goes
        }));
        let paced = missing.iter().filter(|machine| self.pace.is_some() && !is_leaving(machine));
        self.paced = paced.count() as u32;
        Ok((!missing.is_empty()).then(|| tell(&missing)))
    }

    fn add_control_plane(&mut self) -> Applied {
        let (has, count) = self.control_plane_size();
        Ok((has < count).then(|| format!("the control plane has {has} of {count} members")))
    }

    fn demote_control_plane(&mut self) -> Applied {
        let (has, count) = self.control_plane_size();
        for _ in count..has {
            if let Some(machine) = self.next.take_worst_control_plane() {
                self.next.seat_as_worker(machine);
            }
        }
        Ok((has > count).then(|| format!("the control plane has {has} members and needs {count}")))
    }

    fn replace_control_plane(&mut self) -> Applied {
        use MachineState::{Healthy, Uninitialized, Updating};
        let fault = |machine: &Machine| match machine.state {
            Healthy | Updating | Uninitialized => {
                self.next.foreign_taint(machine).map(|taint| format!("has the taint {taint}"))
            }
            state => Some(format!("is {state}")),
        };
        let mut seated = self.next.control_planes.iter().enumerate();
        let faulty = seated.find_map(|(at, machine)| Some((at, fault(machine)?)));
        let Some((at, fault)) = faulty.filter(|_| self.next.control_planes.len() >= 2) else {
            return Ok(None);
        };
        let machine = self.next.control_planes.remove(at);
        if !self.next.has_room_for_worker() {
            self.next.promote();
        }
        self.next.seat_as_worker(machine);
        Ok(Some(format!("control plane {} {fault}", machine.serial)))
    }

    fn add_worker(&mut self) -> Applied {
        let (healthy, least) = self.healthy_workers();
        let added = self.next.add_workers(least.saturating_sub(healthy));
        let applies = added > 0 || self.next.workers.len() < least;
        Ok(applies.then(|| format!("{healthy} of the {least} workers needed are healthy")))
    }

    fn remove_retired(&mut self) -> Applied {
        let is_due = |it: &&Machine| self.wait_ends(it).is_some_and(|end| end <= self.now);
        let Some(at) = self.next.workers.iter().position(is_due) else { return Ok(None) };
        let mut without = self.next.clone();
        let serial = &without.workers.remove(at).serial;
        if without.fill().is_err() {
            return Ok(None);
        }
        self.next = without;
        Ok(Some(format!("{serial} has been retired for over {}", self.config.retired_wait)))
    }

    fn taint(&self) -> Option<MembershipChanged> {
        let stale = self.inventory.members().filter(|member| {
            member.taint != taint_for(&member.machine)
                && self.inventory.machine(&member.machine.serial).is_some()
        });
        let changes = stale.map(|it| seated(&it.machine, seat(it.control_plane))).take(MAX_CHANGES);
        let changes: Vec<_> = changes.collect();
        let serials = changes.iter().map(|change| &change.serial);
        (!changes.is_empty()).then(|| format!("{} in a new state", are(serials))).map(|reason| {
            let revision = self.inventory.applied_revision();
            MembershipChanged { operation: Operation::Taint, reason, revision, changes, paced: 0 }
        })
    }

    fn regenerate(&self) -> Option<MembershipChanged> {
        let revision = self.inventory.revision();
        (revision != self.inventory.applied_revision()).then(|| MembershipChanged {
            operation: Operation::Regenerate,
            reason: "the template has changed".into(),
            revision,
            changes: Vec::new(),
            paced: 0,
        })
    }

    /// What is amiss although no operation applies.
    fn shortfall(&self) -> Option<String> {
        let (healthy, least) = self.healthy_workers();
        let (workers, most) = (self.next.workers.len(), self.config.constraints.maximum_workers);
        if healthy < least {
            let cause = match self.next.has_room_for_worker() {
                true => "no healthy machine of the template's roles is free",
                false => "maximum_workers allows no more",
            };
            Some(format!("{healthy} of the {least} workers needed are healthy, and {cause}"))
        } else {
            (most != 0 && workers > most as usize).then(|| {
                format!("there are {workers} workers and maximum_workers is {most}; retire some")
            })
        }
    }

    /// The control plane's changes come first and are never cut off; then removals, then the rest.
    fn changes(&self) -> Vec<MemberChange> {
        let control_planes = self.next.control_planes.iter().map(|it| (it, Seat::ControlPlane));
        let all = control_planes.chain(self.next.workers.iter().map(|it| (it, Seat::Worker)));
        let next: BTreeMap<_, _> = all.map(|(it, seat)| (&it.serial, seated(it, seat))).collect();
        let former = |serial: &Name| self.inventory.member(serial);
        let left = self.inventory.members().map(|member| &member.machine.serial);
        let mut changes: Vec<_> = left
            .filter(|serial| !next.contains_key(serial))
            .map(|serial| MemberChange { serial: serial.clone(), seat: Seat::Removed, taint: None })
            .collect();
        // One that is missing stays as it is until its turn.
        let present = next.into_values().filter(|it| self.inventory.machine(&it.serial).is_some());
        changes.extend(present.filter(|change| {
            former(&change.serial).is_none_or(|was| {
                (seat(was.control_plane), was.taint) != (change.seat, change.taint)
            })
        }));
        changes.sort_by_cached_key(|change| {
            change.seat != Seat::ControlPlane
                && former(&change.serial).is_none_or(|was| !was.control_plane)
        });
        changes.truncate(MAX_CHANGES);
        changes
    }

    fn control_plane_size(&self) -> (usize, usize) {
        (self.next.control_planes.len(), self.config.constraints.control_plane_count as usize)
    }

    /// How many there are, and how many there must be.
    fn healthy_workers(&self) -> (usize, usize) {
        let healthy = self.next.workers.iter().filter(|it| it.state == MachineState::Healthy);
        (healthy.count(), self.config.constraints.minimum_workers as usize)
    }

    fn wait_ends(&self, machine: &Machine) -> Option<Timestamp> {
        machine
            .retired_since
            .map(|since| self.leap.defer(since + self.config.retired_wait + Millis(1)))
    }
}

fn seat(control_plane: bool) -> Seat {
    if control_plane { Seat::ControlPlane } else { Seat::Worker }
}

fn seated(machine: &Machine, seat: Seat) -> MemberChange {
    MemberChange { serial: machine.serial.clone(), seat, taint: taint_for(machine) }
}

fn taint_for(machine: &Machine) -> Option<MachineState> {
    use MachineState::{Retired, Retiring, Unreachable};
    Some(machine.state).filter(|state| matches!(state, Unreachable | Retiring | Retired))
}

/// As in `a is`, `a, b are` or `a, b, c, d, e and 7 more are`.
pub(super) fn are<'a>(serials: impl ExactSizeIterator<Item = &'a Name>) -> String {
    let count = serials.len();
    let named: Vec<_> = serials.take(MAX_NAMED_MACHINES).map(Name::as_str).collect();
    match count - named.len() {
        0 => format!("{} {}", named.join(", "), if count == 1 { "is" } else { "are" }),
        more => format!("{} and {more} more are", named.join(", ")),
    }
}
