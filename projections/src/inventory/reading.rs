//! From what the source says to what enters the log.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    MachinesChanged, Name, Timestamp,
    inventory::{InventoryConfig, MAX_PART_BYTES, Machine},
    state::Inventory,
};

/// More than a serial's encoding adds to it.
const SERIAL_OVERHEAD_BYTES: usize = 4;

/// The machines that pass the filters. None at all is taken for a fault of the source.
pub fn admitted(
    config: &InventoryConfig,
    machines: Vec<Machine>,
    now: Timestamp,
) -> Result<Vec<Arc<Machine>>, String> {
    let read = machines.len();
    let kept = machines.into_iter().filter(|machine| config.admits(machine, now));
    match kept.map(Arc::new).collect::<Vec<_>>() {
        _ if read == 0 => Err("the inventory is empty".into()),
        kept if kept.is_empty() => {
            Err(format!("the inventory is empty: the filters leave none of its {read} machines"))
        }
        kept => Ok(kept),
    }
}

/// The parts that bring the known machines up to these; none if there is no news. The caller sets
/// the `follows` of each part but the first.
pub fn difference(inventory: &Inventory, machines: &[Arc<Machine>]) -> Vec<MachinesChanged> {
    let mut parts = Parts::after(inventory);
    for machine in machines {
        let known = inventory.machine(&machine.serial);
        // A state's duration grows with every reading, which is no change.
        let since =
            known.and_then(|it| it.retired_since).filter(|_| machine.retired_since.is_some());
        let machine = match since {
            Some(_) => Arc::new(Machine { retired_since: since, ..Machine::clone(machine) }),
            None => machine.clone(),
        };
        if known != Some(&machine) {
            parts.with_room_for(machine.stored_bytes()).changed.push(machine);
        }
    }
    let present: BTreeSet<&Name> = machines.iter().map(|machine| &machine.serial).collect();
    for gone in inventory.machines().filter(|known| !present.contains(&known.serial)) {
        let bytes = gone.serial.len() + SERIAL_OVERHEAD_BYTES;
        parts.with_room_for(bytes).removed.push(gone.serial.clone());
    }
    let Parts { mut full, open, bytes } = parts;
    if bytes > 0 || !inventory.is_read() {
        full.push(open);
    }
    full
}

struct Parts {
    full: Vec<MachinesChanged>,
    open: MachinesChanged,
    bytes: usize,
}

impl Parts {
    fn after(inventory: &Inventory) -> Self {
        let (configured, follows) = (inventory.configured_seq, inventory.read_seq);
        let (changed, removed) = Default::default();
        let open = MachinesChanged { configured, follows, changed, removed, more: false };
        Parts { full: Vec::new(), open, bytes: 0 }
    }

    fn with_room_for(&mut self, bytes: usize) -> &mut MachinesChanged {
        if self.bytes + bytes > MAX_PART_BYTES {
            let changed = std::mem::take(&mut self.open.changed);
            let removed = std::mem::take(&mut self.open.removed);
            self.full.push(MachinesChanged { changed, removed, more: true, ..self.open });
            self.bytes = 0;
        }
        self.bytes += bytes;
        &mut self.open
    }
}
