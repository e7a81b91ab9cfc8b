//! The membership while one operation changes it, and the choice of machines for it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use orch_core::{
    Name, State, Timestamp,
    model::inventory::{InventoryConfig, Machine, MachineState, NodeTemplate},
    spec::Taint,
};

/// A machine scores a point for each of these that its days to retirement exceed.
const LIFETIME_STEPS: [i64; 3] = [250, 500, 1000];
/// One more peer in the rack outweighs any difference in lifetime.
const PEER_PENALTY: i64 = 10;
/// A machine whose rack is not known may crowd any, so it is chosen last.
const NO_RACK_PENALTY: i64 = 1 << 40;
/// Kubernetes sets these itself, so CKE takes none of them for an operator's.
const SYSTEM_TAINTS: &str = "node.kubernetes.io/";

/// The best machine has the lowest. Ties go to the lowest rack, place in it, and serial.
type Rank<'a> = (i64, u32, u32, &'a Name);
type Ranked<'a> = Vec<(Rank<'a>, &'a Machine)>;

#[derive(Clone)]
pub(super) struct Roster<'a> {
    state: &'a State,
    config: &'a InventoryConfig,
    now: Timestamp,
    pub control_planes: Vec<&'a Machine>,
    pub workers: Vec<&'a Machine>,
    unused: Vec<&'a Machine>,
}

impl<'a> Roster<'a> {
    pub(super) fn of(state: &'a State, config: &'a InventoryConfig, now: Timestamp) -> Self {
        let inventory = state.inventory();
        let seated = |control_plane: bool| {
            let members = inventory.members().filter(|it| it.control_plane == control_plane);
            members.map(|member| &*member.machine).collect()
        };
        let unused = inventory.unused().map(|machine| &**machine).collect();
        Roster { state, config, now, control_planes: seated(true), workers: seated(false), unused }
    }

    pub(super) fn has_room_for_worker(&self) -> bool {
        let most = self.config.constraints.maximum_workers as usize;
        most == 0 || self.workers.len() < most
    }

    /// A taint on the machine's host that neither the inventory set nor the template tolerates.
    pub(super) fn foreign_taint(&self, machine: &Machine) -> Option<&'a Taint> {
        let inventory = self.state.inventory();
        let host = inventory.host_of(&machine.serial)?;
        let own = &inventory.enrolment(host)?.marks.taints;
        self.state.host(host)?.taints().find(|taint| {
            !own.contains(*taint)
                && !taint.key.starts_with(SYSTEM_TAINTS)
                && !self.config.template.tolerations.contains(&taint.key)
        })
    }

    /// Brings the control plane up to its count, and the workers up to their minimum.
    pub(super) fn fill(&mut self) -> Result<(), String> {
        let count = self.config.constraints.control_plane_count as usize;
        let least = self.config.constraints.minimum_workers as usize;
        while self.control_planes.len() < count {
            if let Some(at) = self.best_control_plane(&self.unused) {
                self.control_planes.push(self.unused.remove(at));
            } else if self.workers.len() <= least || !self.promote() {
                let role = self.config.template.control_plane.role.as_ref();
                return Err(format!(
                    "the control plane needs {count} members and can have {}: no other healthy, \
                     untainted machine{} is free",
                    self.control_planes.len(),
                    role.map(|role| format!(" of role {role}")).unwrap_or_default(),
                ));
            }
        }
        self.add_workers(least.saturating_sub(self.workers.len()));
        match self.workers.len() {
            found if found < least => Err(format!(
                "minimum_workers is {least}, and there are only enough healthy machines of the \
                 template's roles for {found}"
            )),
            _ => Ok(()),
        }
    }

    /// False if no worker is fit for the control plane.
    pub(super) fn promote(&mut self) -> bool {
        let best = self.best_control_plane(&self.workers);
        best.map(|at| self.control_planes.push(self.workers.remove(at))).is_some()
    }

    /// It becomes a worker if there is room for one of its role, and otherwise leaves.
    pub(super) fn seat_as_worker(&mut self, machine: &'a Machine) {
        let node = self.config.template.node_for(&machine.role, false);
        if node.is_some() && self.has_room_for_worker() {
            self.workers.push(machine);
        }
    }

    pub(super) fn take_worst_control_plane(&mut self) -> Option<&'a Machine> {
        let peers = by_rack(self.control_planes.iter().copied());
        let ranked = self.control_planes.iter().enumerate().map(|(at, machine)| {
            (machine.state != MachineState::Healthy, self.rank(machine, &peers), at)
        });
        ranked.max().map(|(.., at)| self.control_planes.remove(at))
    }

    fn best_control_plane(&self, among: &[&'a Machine]) -> Option<usize> {
        let peers = by_rack(self.control_planes.iter().copied());
        let fit = among.iter().enumerate().filter(|(_, machine)| {
            machine.state == MachineState::Healthy
                && self.state.inventory().machine(&machine.serial).is_some()
                && suits(&self.config.template.control_plane, machine)
                && self.foreign_taint(machine).is_none()
        });
        fit.min_by_key(|(_, machine)| self.rank(machine, &peers)).map(|(at, _)| at)
    }

    /// Adds up to `wanted`, each of the role that is furthest below its weight and has a machine
    /// left. Gives how many it added.
    pub(super) fn add_workers(&mut self, wanted: usize) -> usize {
        if wanted == 0 {
            return 0;
        }
        let nodes = self.config.template.workers.iter();
        let mut pools: Vec<Pool> = nodes.map(|node| Pool::of(self, node)).collect();
        let before = self.workers.len();
        while self.workers.len() - before < wanted && self.has_room_for_worker() {
            let open = pools.iter_mut().filter(|pool| !pool.best.is_empty());
            let neediest = open.min_by(|a, b| (a.count * b.weight).cmp(&(b.count * a.weight)));
            let Some(machine) = neediest.and_then(Pool::take) else { break };
            self.workers.push(machine);
        }
        let mut taken: Vec<&Name> = self.workers[before..].iter().map(|it| &it.serial).collect();
        taken.sort_unstable();
        self.unused.retain(|machine| taken.binary_search(&&machine.serial).is_err());
        taken.len()
    }

    fn rank(&self, machine: &'a Machine, peers: &BTreeMap<u32, i64>) -> Rank<'a> {
        let days = machine.days_before_retirement(self.now).unwrap_or(0);
        let steps = LIFETIME_STEPS.iter().filter(|step| days.abs() > **step).count() as i64;
        let rack = rack_of(machine);
        let crowding = PEER_PENALTY * peers.get(&rack).unwrap_or(&0)
            + NO_RACK_PENALTY * i64::from(machine.rack_unknown);
        (crowding - steps * days.signum(), rack, machine.index_in_rack, &machine.serial)
    }
}

fn suits(node: &NodeTemplate, machine: &Machine) -> bool {
    node.role.as_ref().is_none_or(|role| *role == machine.role)
}

fn rack_of(machine: &Machine) -> u32 {
    machine.known_rack().unwrap_or(u32::MAX)
}

fn by_rack<'a>(machines: impl Iterator<Item = &'a Machine>) -> BTreeMap<u32, i64> {
    let mut counts = BTreeMap::new();
    machines.for_each(|machine| *counts.entry(rack_of(machine)).or_default() += 1);
    counts
}

/// One role's unused machines. Taking one changes the scores of its rack alone, and all by the
/// same amount, so a choice costs a logarithm and no search.
struct Pool<'a> {
    count: u64,
    weight: u64,
    /// Each rack's machines, the best last, and how many have been taken from it.
    racks: BTreeMap<u32, (Ranked<'a>, i64)>,
    /// The best of each rack.
    best: BinaryHeap<Reverse<Rank<'a>>>,
}

impl<'a> Pool<'a> {
    fn of(roster: &Roster<'a>, node: &NodeTemplate) -> Self {
        let peers = by_rack(roster.workers.iter().copied().filter(|it| suits(node, it)));
        let mut racks: BTreeMap<u32, (Vec<_>, i64)> = BTreeMap::new();
        for machine in roster.unused.iter().copied().filter(|it| suits(node, it)) {
            racks
                .entry(rack_of(machine))
                .or_default()
                .0
                .push((roster.rank(machine, &peers), machine));
        }
        let mut best = BinaryHeap::new();
        for (machines, _) in racks.values_mut() {
            machines.sort_unstable_by_key(|(rank, _)| Reverse(*rank));
            best.extend(machines.last().map(|(rank, _)| Reverse(*rank)));
        }
        let count = peers.values().sum::<i64>() as u64;
        Pool { count, weight: node.weight_thousandths.into(), racks, best }
    }

    fn take(&mut self) -> Option<&'a Machine> {
        let Reverse((_, rack, ..)) = self.best.pop()?;
        let (machines, taken) = self.racks.get_mut(&rack)?;
        let (_, machine) = machines.pop()?;
        *taken += 1;
        self.count += 1;
        if let Some(((score, _, index, serial), _)) = machines.last() {
            self.best.push(Reverse((score + PEER_PENALTY * *taken, rack, *index, *serial)));
        }
        Some(machine)
    }
}
