//! The `[X-Fleet]` section.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Name,
    spec::{Constraint, HOST_NAME, Operator, Scheduling},
};

use super::{
    name::UnitName,
    syntax::{self, Directive, FLEET, UnitFile},
};
use crate::problem::{Fault, Faults, Position, quoted};

const MACHINE_ID: &str = "host.machine_id";
const OPTIONS: [&str; 6] =
    ["MachineID", "MachineOf", "MachineMetadata", "Conflicts", "Replaces", "Global"];
const BOOT_ID: &str = "X-ConditionMachineBootID";
const EXCLUSIVE: [(&str, &str); 7] = [
    ("MachineID", "MachineOf"),
    ("MachineID", "Conflicts"),
    ("MachineID", "Global"),
    ("MachineID", "Replaces"),
    ("Global", "MachineOf"),
    ("Global", "Replaces"),
    ("Conflicts", "Replaces"),
];

#[derive(Default)]
pub(super) struct Placement {
    pub(super) scheduling: Scheduling,
    pub(super) global: bool,
    /// Each with its rank: today's spelling goes before the older ones.
    machines: Vec<(u8, String, Position)>,
    metadata: BTreeMap<String, BTreeSet<String>>,
    comparisons: Vec<Constraint>,
    /// Where each option is first used.
    pub(super) places: BTreeMap<&'static str, Position>,
}

/// Today's name of an option.
fn option(key: &str) -> Option<&'static str> {
    let current = match key {
        BOOT_ID => "MachineID",
        "X-Conflicts" => "Conflicts",
        _ => key.strip_prefix("X-Condition").filter(|it| it.starts_with("Machine")).unwrap_or(key),
    };
    OPTIONS.into_iter().find(|known| *known == current)
}

impl Placement {
    pub(super) fn read(
        file: &UnitFile,
        name: &UnitName,
        faults: &mut Faults,
        warnings: &mut Vec<Fault>,
    ) -> Self {
        let mut placement = Placement::default();
        for directive in file.section(FLEET) {
            if let Err(fault) = placement.add(directive, name, warnings) {
                faults.add(fault);
            }
        }
        if !placement.global {
            placement.places.remove("Global");
        }
        for (one, other) in EXCLUSIVE {
            if let Some((first, second)) =
                placement.places.get(one).zip(placement.places.get(other))
            {
                let message = format!("`{one}` cannot be used with `{other}`");
                faults.add(Fault::new(*first.max(second), message).suggest("leave one out"));
            }
        }
        placement.machines.sort_by_key(|(rank, ..)| *rank);
        for (.., at) in placement.machines.iter().skip(1) {
            warnings.push(Fault::new(*at, "only the first `MachineID` counts"));
        }
        placement
    }

    fn add(
        &mut self,
        directive: &Directive,
        name: &UnitName,
        warnings: &mut Vec<Fault>,
    ) -> Result<(), Fault> {
        let Directive { key, value, at, .. } = directive;
        let fault = |message: String| Fault::new(*at, message);
        let unknown =
            || fault(format!("unknown option {}", quoted(key))).suggest_among(key, &OPTIONS);
        let option = option(key).ok_or_else(unknown)?;
        let words = syntax::words(value).map_err(|why| fault(why.into()))?;
        if words.is_empty() {
            warnings.push(fault(format!("`{key}` is empty, and has no effect")));
        }
        for word in words {
            self.places.entry(option).or_insert(*at);
            // What a template says of its instance is checked with a stand-in.
            let word = if name.is_bare_template() { word.replace("%i", "0") } else { word };
            let word = name.expand(&word, |_| None).map_err(|letter| {
                fault(format!("`%{letter}` is not known before a host is chosen"))
                    .suggest("use %n, %N, %p or %i")
            })?;
            let Scheduling { run_with, conflicts, replaces, .. } = &mut self.scheduling;
            match option {
                "MachineID" => self.machines.push((
                    u8::from(key != option) + u8::from(key == BOOT_ID),
                    word,
                    *at,
                )),
                "MachineOf" => {
                    add_once(run_with, Name::new(&word).map_err(|why| fault(why.to_string()))?)
                }
                "Conflicts" => {
                    word.split_whitespace().for_each(|it| add_once(conflicts, it.into()))
                }
                "Replaces" => add_once(replaces, word),
                "Global" => {
                    let wanted =
                        || fault(format!("expected true or false, found {}", quoted(&word)));
                    // To systemd `y` is true, and to fleet it is false.
                    let flag = syntax::flag(&word).filter(|_| !word.eq_ignore_ascii_case("y"));
                    self.global = flag.ok_or_else(wanted)?;
                }
                _ if word.contains(',') => {
                    let comma = fault(format!("{} holds a comma", quoted(&word)));
                    return Err(comma.suggest("write pairs apart, as in \"disk=ssd\" \"rack=r1\""));
                }
                _ if self.add_metadata(&word).is_none() => {
                    warnings.push(fault(format!(
                        "{} is not `key=value`, and has no effect",
                        quoted(&word)
                    )));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_metadata(&mut self, pair: &str) -> Option<()> {
        let is_sign = |c: char| "=<>!".contains(c);
        let (key, rest) = pair.split_at(pair.find(is_sign)?);
        let value = rest.trim_start_matches(is_sign);
        let operator = Operator::from_any_spelling(&rest[..rest.len() - value.len()])?;
        if key.is_empty() || value.is_empty() || value.contains('=') {
            return None;
        }
        let (attribute, value) = (format!("label.{key}"), value.to_owned());
        match operator {
            Operator::Equal => drop(self.metadata.entry(attribute).or_default().insert(value)),
            _ => self.comparisons.push(Constraint { attribute, operator, value }),
        }
        Some(())
    }

    pub(super) fn constraints(&self) -> Vec<Constraint> {
        let machine = self.machines.first().map(|(_, id, _)| {
            let is_hex = id.chars().all(|c| c.is_ascii_hexdigit());
            let (attribute, operator, value) = match id.len() {
                32 if is_hex => (MACHINE_ID, Operator::Equal, id.to_lowercase()),
                8 if is_hex => (MACHINE_ID, Operator::Regexp, format!("^{}", id.to_lowercase())),
                _ => (HOST_NAME, Operator::Equal, id.clone()),
            };
            Constraint { attribute: attribute.into(), operator, value }
        });
        let labels = self.metadata.iter().map(|(attribute, values)| Constraint {
            attribute: attribute.clone(),
            operator: if values.len() == 1 { Operator::Equal } else { Operator::In },
            value: Vec::from_iter(values.iter().cloned()).join(","),
        });
        machine.into_iter().chain(labels).chain(self.comparisons.iter().cloned()).collect()
    }
}

/// Stops at a length that validation refuses, which keeps a huge list cheap.
fn add_once<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if list.len() <= orch_core::model::limits::MAX_RULES && !list.contains(&item) {
        list.push(item);
    }
}
