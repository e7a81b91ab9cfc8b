//! What systemd would refuse or ignore in a unit, said before it reaches a host.

use super::{
    name::UnitName,
    syntax::{self, Directive, FLEET, UnitFile},
};
use crate::problem::{Fault, Faults, Position, quoted};

pub(super) const COMMANDS: [&str; 5] =
    ["ExecStartPre", "ExecStart", "ExecStartPost", "ExecStop", "ExecStopPost"];
const TYPES: [&str; 8] =
    ["simple", "exec", "forking", "oneshot", "dbus", "notify", "notify-reload", "idle"];
const RESTARTS: [&str; 7] =
    ["no", "always", "on-success", "on-failure", "on-abnormal", "on-abort", "on-watchdog"];
/// Directives whose near misses are slips. systemd has too many, and adds too many, to list all.
const COMMON: [&str; 14] = [
    "Description",
    "Requires",
    "BindsTo",
    "After",
    "Environment",
    "EnvironmentFile",
    "Restart",
    "RestartSec",
    "RemainAfterExit",
    "WorkingDirectory",
    "TimeoutStartSec",
    "TimeoutStopSec",
    "User",
    "OnCalendar",
];

pub(super) fn check(
    file: &UnitFile,
    name: &UnitName,
    faults: &mut Faults,
    warnings: &mut Vec<Fault>,
) {
    let own = name.kind()[..1].to_uppercase() + &name.kind()[1..];
    let sections = ["Unit", &own, "Install", FLEET];
    for (section, at) in &file.sections {
        let is_private = section.starts_with("X-") && !section.eq_ignore_ascii_case(FLEET);
        if section == "Install" {
            warnings.push(Fault::new(*at, "[Install] has no effect, since orch starts the unit"));
        } else if !is_private && !sections.contains(&section.as_str()) {
            let message = format!("a {} has no section {}", name.kind(), quoted(section));
            faults.add(Fault::new(*at, message).suggest_among(section, &sections));
        }
    }
    for directive in
        file.directives.iter().filter(|it| ["Unit", &own].contains(&it.section.as_str()))
    {
        warnings.extend(slip(directive));
        fault_in(directive).into_iter().for_each(|fault| faults.add(fault));
    }
    let at = file.sections.iter().find(|(it, _)| *it == own).map_or(Position::START, |it| it.1);
    let has = |start: &str| file.section(&own).any(|it| it.key.starts_with(start));
    let starts = file.all("Service", "ExecStart");
    let lacks = match name.kind() {
        "service" if starts.is_empty() && file.setting("ExecStop").is_none() => "ExecStart=",
        "timer" if !has("On") => "OnCalendar= or another On...=",
        "socket" if !has("Listen") => "ListenStream= or another Listen...=",
        "path" if !has("Path") && !has("Directory") => "PathExists= or another path to watch",
        _ => "",
    };
    if !lacks.is_empty() {
        faults.add(Fault::new(at, format!("a {} needs {lacks} under [{own}]", name.kind())));
    }
    if let Some(second) = starts.get(1).filter(|_| file.setting("Type") != Some("oneshot")) {
        let fault =
            Fault::new(second.at, "only a service with Type=oneshot can have a second ExecStart=");
        faults.add(fault.suggest("use ExecStartPre= for what comes first"));
    }
}

fn slip(Directive { key, at, section, .. }: &Directive) -> Option<Fault> {
    let known = || COMMON.iter().chain(&COMMANDS);
    let is_near = |other: &&&str| {
        key.len() <= other.len() + 1
            && strsim::osa_distance(&key.to_lowercase(), &other.to_lowercase()) <= 1
    };
    let ignored = || Fault::new(*at, format!("systemd ignores {} under [{section}]", quoted(key)));
    if key.starts_with("Machine") || key.starts_with("X-Condition") || key == "Global" {
        return Some(ignored().suggest("move it under [X-Fleet]"));
    }
    // systemd still takes the old spelling `BindTo`.
    let meant = known().find(is_near).filter(|meant| key != **meant && key != "BindTo")?;
    Some(ignored().suggest(format!("did you mean `{meant}`?")))
}

fn fault_in(Directive { key, value, at, .. }: &Directive) -> Option<Fault> {
    let among = |words: &[&str]| {
        let fault = Fault::new(*at, format!("{key} cannot be {}", quoted(value)));
        (!value.is_empty() && !words.contains(&value.as_str()))
            .then(|| fault.suggest_among(value, words))
    };
    match key.as_str() {
        "Type" => among(&TYPES),
        "Restart" => among(&RESTARTS),
        _ if COMMANDS.contains(&key.as_str()) || key == "Environment" => {
            syntax::words(value).err().map(|why| Fault::new(*at, why))
        }
        _ => None,
    }
}
