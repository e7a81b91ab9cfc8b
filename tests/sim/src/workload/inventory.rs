//! An inventory of the hosts and a few spare machines, whose source is at fault now and then.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use orch_core::{
    Command, EnrolmentStage, InventoryCommand, MachinesChanged, MemberProvisioned, Name, State,
    model::inventory::{Machine, MachineState},
};
use orch_projections::controllers::membership::{admitted, difference, due_call, repeats_held};

use crate::{Checked, World, ensure, messages::Happening, names::name, timeline::Timeline};

const SPARES: usize = 4;
const POLL_EVERY_MS: u64 = 1500;

#[derive(Default)]
pub(crate) struct Source {
    /// Those that are not healthy. None for one that is not listed.
    upsets: BTreeMap<Name, Option<MachineState>>,
}

fn serials(hosts: usize) -> impl Iterator<Item = Name> {
    (0..hosts)
        .map(|id| name(&format!("h{id}")))
        .chain((0..SPARES).map(|id| name(&format!("m{id}"))))
}

fn configure(workers: usize) -> InventoryCommand {
    let file = format!(
        "source: {{file: m, not_having: {{}}}}\n\
         template: {{nodes: [{{control_plane: true}}, {{}}]}}\n\
         constraints: {{control_plane_count: 1, minimum_workers: {workers}}}\n\
         removal_grace: 5s\ndrain_deadline: 10s\nhook: {{command: [provision]}}"
    );
    let config = orch_jobfile::read_inventory("", file.as_bytes(), Path::new(""), |_| Ok(vec![]));
    InventoryCommand::Configure(Arc::new(config.expect("the simulator's file is valid")))
}

impl Source {
    fn upset(&mut self, hosts: usize, time: &mut Timeline) -> Option<InventoryCommand> {
        use MachineState::*;
        let serial = time.pick(&Vec::from_iter(serials(hosts)));
        match time.rng.u32(..12) {
            0 => return Some(configure(time.rng.usize(1..hosts + SPARES))),
            1 => return Some(InventoryCommand::Enable(time.rng.u32(..3) > 0)),
            2 => return Some(InventoryCommand::Accept { missing: None }),
            3 => self.upsets.extend(serials(hosts).skip(1).map(|it| (it, None))),
            4 | 5 => self.upsets.clear(),
            6..=8 => drop(
                self.upsets.insert(serial, time.pick(&[None, Some(Unreachable), Some(Retiring)])),
            ),
            _ => {}
        }
        None
    }

    fn read(&self, state: &State, hosts: usize) -> Option<InventoryCommand> {
        let inventory = state.inventory();
        let listed = serials(hosts).filter_map(|serial| {
            let state = *self.upsets.get(&serial).unwrap_or(&Some(MachineState::Healthy));
            Some(Machine { state: state?, ..Machine::new(serial, name("cs"), 0) })
        });
        let machines = admitted(inventory.config()?, listed.collect(), state.time()).ok()?;
        let mut parts = difference(inventory, &machines);
        if let Some(held) = repeats_held(inventory, &parts, None) {
            return Some(InventoryCommand::Confirm(held));
        }
        Some(InventoryCommand::Observe(MachinesChanged {
            follows: inventory.read_seq,
            ..parts.pop()?
        }))
    }
}

impl World {
    /// In the calm every machine is healthy and wanted, and the operator accepts what waits.
    pub(crate) fn poll_inventory(&mut self) {
        let (state, hosts, time) = (self.servers.store.state(), self.hosts.len(), &mut self.time);
        let (inventory, source) = (state.inventory(), self.source.get_or_insert_default());
        time.after(POLL_EVERY_MS, Happening::Inventory);
        let mut commands = Vec::new();
        let everyone = configure(hosts + SPARES - 1);
        if time.is_stormy() && inventory.config().is_some() {
            commands.extend(source.upset(hosts, time));
        } else if inventory.config().map(|it| InventoryCommand::Configure(it.clone())).as_ref()
            != Some(&everyone)
        {
            commands.push(everyone);
        } else {
            source.upsets.clear();
            commands.extend(inventory.disabled.then_some(InventoryCommand::Enable(true)));
            commands.extend(inventory.held().map(|_| InventoryCommand::Accept { missing: None }));
        }
        if time.mishap("unreadable inventory", 50) {
            let (configured, problem) = (inventory.configured_seq, "it timed out".into());
            commands.push(InventoryCommand::ReportFailure { configured, problem });
        } else {
            commands.extend(source.read(state, hosts));
        }
        let calls = serials(hosts).filter_map(|serial| due_call(state, &serial));
        let calls = calls.filter_map(|(call, waits_for)| waits_for.is_none().then_some(call));
        commands.extend(calls.map(|call| {
            let failure = time.mishap("failed provisioning", 100).then(|| "exit code 1".into());
            InventoryCommand::ReportHook(MemberProvisioned {
                call: Arc::new(call),
                failure,
                forget: false,
            })
        }));
        commands.into_iter().for_each(|it| self.clients.send(Command::Inventory(it), time));
    }

    pub(crate) fn check_membership(&self) -> Checked {
        let inventory = self.servers.store.state().inventory();
        let mut all = serials(self.hosts.len()).filter(|_| self.source.is_some());
        all.try_for_each(|serial| {
            ensure(inventory.member(&serial).is_some(), || format!("{serial} is no member"))?;
            let serves =
                inventory.enrolment(&serial).is_some_and(|it| it.stage == EnrolmentStage::Serving);
            ensure(serves || serial.starts_with('m'), || format!("{serial} does not serve"))
        })
    }
}
