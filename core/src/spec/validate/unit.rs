//! Units that systemd would not take.

use super::Findings;
use crate::spec::{TaskSpec, Unit};

const MAX_COMPANIONS: usize = 8;

pub(super) fn check(found: &mut Findings, task: &TaskSpec, unprivileged: bool) {
    let Some(unit) = &task.unit else { return };
    if unprivileged {
        found.add(&["unit"], "a deploy token cannot run systemd units, which have root's rights");
    }
    if task.isolated {
        found.add(&["isolated"], "a unit is isolated by its own settings, such as ProtectSystem=");
    }
    check_file(found, [&["unit", "name"], &["unit", "text"]], &unit.name, &unit.text);
    found.at_most(&["unit", "companions"], "companions", unit.companions.len(), MAX_COMPANIONS);
    for (name, text) in &unit.companions {
        let at = ["unit", "companions", name];
        check_file(found, [&at, &at], name, text);
        if *name == unit.name {
            found.add(&at, "a companion cannot have the name of the unit itself");
        }
    }
}

fn check_file(found: &mut Findings, [at_name, at_text]: [&[&str]; 2], name: &str, text: &str) {
    if let Some(fault) = Unit::fault_in_name(name) {
        found.add(at_name, fault);
    }
    if !text.lines().any(|line| line.trim_start().starts_with('[')) || text.contains('\0') {
        found.add(at_text, "a unit needs the text of its file, with a section such as [Service]");
    }
}
