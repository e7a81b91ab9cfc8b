//! Names each way in which a unit would be treated otherwise than by fleet, at the line that it
//! touches.

use orch_core::spec::{JobKind, JobSpec};

use super::{
    process::REQUIREMENTS,
    syntax::{Directive, FLEET, UnitFile},
};
use crate::problem::{Fault, Position};

pub(super) fn of(file: &UnitFile, job: &JobSpec) -> Vec<Fault> {
    let Some(group) = job.groups.values().next() else { return Vec::new() };
    let mut found = Vec::new();
    let start = file.sections.first().map_or(Position::START, |(_, at)| *at);
    found.push(Fault::new(
        start,
        "the unit has 0.1 cores and 128 MiB set aside, and waits for room",
    ));
    if group.hold {
        found.push(Fault::new(start, "starting a loaded unit places it again, perhaps elsewhere"));
    }
    let mut name = |directive: Option<&Directive>, message: &str| {
        found.extend(directive.map(|it| Fault::new(it.at, message)));
    };
    if job.kind == JobKind::Batch {
        let message = "the unit leaves its host when it ends, so no `MachineOf` can name it; \
                       `RemainAfterExit=yes` keeps it there";
        name(file.all("Service", "Type").pop(), message);
    }
    if group.restart.attempts > 0 {
        let message = "once systemd has reached the limit on starts, orch tries as often again";
        name(file.all("Service", "Restart").pop(), message);
    }
    if job.kind != JobKind::Batch {
        let mut requirements = REQUIREMENTS.iter().flat_map(|key| file.all("Unit", key));
        let message = "if it fails, or stops with the unit that it requires, it is placed again; \
                       give both to `orch stop`";
        name(requirements.find(|it| super::names_another_job(it)), message);
    }
    for option in file.section(FLEET) {
        let is_split = option.value.starts_with('"') && option.value.ends_with('"');
        let takes_several = ["MachineMetadata", "MachineOf", "Replaces"];
        let has_several = takes_several.iter().any(|it| option.key.ends_with(it))
            && option.value.contains(char::is_whitespace);
        if has_several && !is_split {
            name(Some(option), "each of these counts, where fleet needs each in double quotes");
        }
        if option.key.ends_with("MachineMetadata") && option.value.contains(['<', '>', '!']) {
            name(Some(option), "this is a comparison, where fleet knows only `key=value`");
        }
    }
    found
}
