//! The membership that follows a machine inventory.

mod brake;
mod effects;
mod operations;
mod properties;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use orch_core::{model::inventory::*, *};
use orch_projections::controllers::membership::{admitted, difference, repeats_held};

use crate::cluster::{Cluster, host_info, name};

const ANY_ROLE: &str = "{nodes: [{control_plane: true}, {}]}";

/// A cluster, and what its source would say.
struct Site {
    cluster: Cluster,
    machines: BTreeMap<Name, Machine>,
    template: &'static str,
    /// Further lines of the inventory file.
    settings: &'static str,
    seen: usize,
}

impl Site {
    /// A machine's name is its rack's letter and a number, and then `:role` unless that is `cs`.
    fn of(machines: &str) -> Self {
        let machine = |word: &str| {
            let (serial, role) = word.split_once(':').unwrap_or((word, "cs"));
            let rack = u32::from(serial.as_bytes()[0] - b'a');
            (name(serial), Machine::new(name(serial), name(role), rack))
        };
        let machines = machines.split_whitespace().map(machine).collect();
        Site { cluster: Cluster::of(&[]), machines, template: ANY_ROLE, settings: "", seen: 0 }
    }

    /// With its first members chosen.
    fn settled(machines: &str, constraints: [u32; 3]) -> Self {
        let mut site = Site::of(machines);
        site.apply(constraints);
        site.decisions();
        site
    }

    fn tell(&mut self, command: InventoryCommand) -> Outcome {
        self.cluster.command(Command::Inventory(command))
    }

    fn inventory(&self) -> &state::Inventory {
        self.cluster.state().inventory()
    }

    /// The control plane's count, and the least and most workers.
    fn configure(&mut self, [count, least, most]: [u32; 3]) {
        let file = format!(
            "source: {{file: m, not_having: {{}}}}\ntemplate: {}\n{}\nconstraints: {{\
             control_plane_count: {count}, minimum_workers: {least}, maximum_workers: {most}}}",
            self.template, self.settings
        );
        let read = orch_jobfile::read_inventory("", file.as_bytes(), Path::new(""), |_| Ok(vec![]));
        self.tell(InventoryCommand::Configure(Arc::new(read.unwrap())));
    }

    fn apply(&mut self, constraints: [u32; 3]) {
        self.configure(constraints);
        self.poll();
    }

    fn parts(&self) -> Vec<MachinesChanged> {
        let (config, all) = (self.inventory().config().unwrap(), self.machines.values().cloned());
        difference(self.inventory(), &admitted(config, all.collect(), self.cluster.now).unwrap())
    }

    fn read(&mut self) {
        let mut follows = self.inventory().read_seq;
        let parts = self.parts();
        if let Some(held) = repeats_held(self.inventory(), &parts, None) {
            self.tell(InventoryCommand::Confirm(held));
            return;
        }
        for part in parts {
            follows = self.observe(part, follows);
        }
    }

    fn observe(&mut self, part: MachinesChanged, follows: Seq) -> Seq {
        self.tell(InventoryCommand::Observe(MachinesChanged { follows, ..part })).seq.unwrap()
    }

    fn poll(&mut self) {
        self.read();
        self.cluster.pass_seconds(1);
    }

    fn set(&mut self, serial: &str, state: MachineState) {
        let machine = self.machines.get_mut(serial).unwrap();
        machine.state = state;
        machine.retired_since = (state == MachineState::Retired).then_some(self.cluster.now);
        self.poll();
    }

    /// As an operator who means it.
    fn lose(&mut self, serials: &str) {
        self.omit(serials);
        self.tell(InventoryCommand::Accept { missing: None });
        self.cluster.pass_seconds(1);
    }

    fn omit(&mut self, serials: &str) {
        serials.split(' ').for_each(|serial| drop(self.machines.remove(serial)));
        self.poll();
    }

    /// An agent with a credential, named after its machine.
    fn start_agent(&mut self, serial: &str) {
        let secret_hash = Hash::of(serial.as_bytes());
        self.cluster.command(Command::AdmitHost { host: name(serial), secret_hash });
        self.cluster.join(serial, host_info(4, &[]));
    }

    /// Since the last call, one a line.
    fn decisions(&mut self) -> String {
        let unseen = &self.cluster.log[std::mem::replace(&mut self.seen, self.cluster.log.len())..];
        let change = |change: &MemberChange| {
            let taint = change.taint.map(|state| format!("({state})")).unwrap_or_default();
            format!(" {}={}{taint}", change.serial, change.seat)
        };
        let lines = unseen.iter().filter_map(|event| match &event.fact {
            Fact::MembershipChanged(it) => Some(format!(
                "{}:{}",
                it.operation,
                it.changes.iter().map(change).collect::<String>()
            )),
            _ => None,
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    fn expect_problem(&self, words: &str) {
        let problem = self.inventory().problem().unwrap_or("none");
        assert!(problem.contains(words), "{problem}");
    }
}
