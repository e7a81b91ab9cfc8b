//! A source's machines, completed and checked by what is known of them.

use std::collections::BTreeSet;

use orch_core::{Name, OpenRow, model::inventory::Machine};

use super::machines::Field;

#[derive(Debug, Default)]
pub struct Listing {
    /// One with an empty state is uninitialized, and so is not chosen.
    pub machines: Vec<Machine>,
    /// Empty cells, by the machine's position.
    pub(super) blanks: Vec<(usize, Field)>,
    /// The last machine's row has no line break after it.
    pub(super) is_open: bool,
}

impl Listing {
    /// An empty rack, state or address says nothing, so the known one stays. Also tells whether the
    /// last row may have been cut off.
    pub fn completed<'a>(
        self,
        known: impl Fn(&Name) -> Option<&'a Machine>,
    ) -> (Vec<Machine>, Option<OpenRow>) {
        let Listing { mut machines, blanks, is_open } = self;
        let mut taken = None;
        for (at, field) in blanks {
            let Some(known) = known(&machines[at].serial) else { continue };
            if field == Field::Addresses {
                let all = || machines.iter().flat_map(|it| it.addresses.clone()).collect();
                let taken: &BTreeSet<_> = taken.get_or_insert_with(all);
                if known.addresses.iter().any(|address| taken.contains(address)) {
                    continue;
                }
            }
            let it = &mut machines[at];
            match field {
                Field::Rack => (it.rack, it.rack_unknown) = (known.rack, known.rack_unknown),
                Field::State => (it.state, it.retired_since) = (known.state, known.retired_since),
                _ => it.addresses.clone_from(&known.addresses),
            }
        }
        let last = machines.last().filter(|_| is_open);
        let open_row = last.and_then(|last| match known(&last.serial) {
            Some(known) => says_less(last, known).then(|| OpenRow::Shorter(last.serial.clone())),
            None => Some(OpenRow::New(last.serial.clone())),
        });
        (machines, open_row)
    }
}

/// Whether some field is only the beginning of what it was.
fn says_less(new: &Machine, old: &Machine) -> bool {
    let begins = |new: &str, old: &str| new != old && old.starts_with(new);
    let texts = |it: &Machine| {
        let index = Some(it.index_in_rack).filter(|index| *index > 0);
        let addresses: Vec<_> = it.addresses.iter().map(ToString::to_string).collect();
        let index = index.map(|index| index.to_string()).unwrap_or_default();
        [it.role.to_lowercase(), it.rack.to_string(), index, addresses.join(" ")]
    };
    let label = |key| new.labels.get(key).map_or("", String::as_str);
    texts(new).iter().zip(&texts(old)).any(|(new, old)| begins(new, old))
        || old.labels.iter().any(|(key, old)| begins(label(key), old))
        || new.register_date < old.register_date
        || new.retire_date < old.retire_date
}
