//! From what the source says to what enters the log.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    MachinesChanged, Name, OpenRow, Seq, Timestamp,
    model::inventory::{InventoryConfig, MAX_PART_BYTES, Machine},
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
    let held = held_parts(inventory).flat_map(|part| &part.changed);
    let held: BTreeMap<_, _> = held.map(|machine| (&machine.serial, machine)).collect();
    for machine in machines {
        let known = inventory.machine(&machine.serial);
        let earlier = known.into_iter().chain(held.get(&machine.serial).copied());
        // A state's duration grows with every reading, which is no change.
        let since = earlier
            .filter_map(|it| it.retired_since)
            .min()
            .filter(|_| machine.retired_since.is_some());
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
    if bytes > 0 || !inventory.is_read() || inventory.hold.is_some() {
        full.push(open);
    }
    full
}

fn held_parts(inventory: &Inventory) -> impl Iterator<Item = &MachinesChanged> {
    inventory.staged().filter(|_| inventory.held().is_some()).map(|(_, part)| &**part)
}

/// The earlier parts of this part's reading.
pub(crate) fn staged_before<'a>(
    inventory: &'a Inventory,
    part: &'a MachinesChanged,
) -> impl Iterator<Item = &'a MachinesChanged> {
    inventory.staged().filter(|_| part.follows != inventory.read_seq).map(|(_, part)| &**part)
}

/// The `seq` of the held reading, if these parts only repeat it.
pub fn repeats_held(
    inventory: &Inventory,
    parts: &[MachinesChanged],
    last_row: Option<&OpenRow>,
) -> Option<Seq> {
    let hold = inventory.held().filter(|hold| hold.why.last_row.as_ref() == last_row)?;
    let held = held_parts(inventory).map(|part| (&part.changed, &part.removed));
    held.eq(parts.iter().map(|part| (&part.changed, &part.removed))).then_some(hold.reading)
}

/// The machines as last read, even if that reading is held.
pub fn last_read(inventory: &Inventory) -> Vec<Arc<Machine>> {
    let mut machines: BTreeMap<_, _> = inventory.machines().map(|it| (&it.serial, it)).collect();
    for part in held_parts(inventory) {
        for serial in &part.removed {
            machines.remove(serial);
        }
        machines.extend(part.changed.iter().map(|it| (&it.serial, it)));
    }
    machines.into_values().cloned().collect()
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
