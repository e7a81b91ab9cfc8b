//! fleet's unit files. Each is a job of one task that has the unit's name.

mod checks;
mod differences;
mod name;
mod placement;
mod process;
mod syntax;

use std::io;

pub use name::unit_template;
use orch_core::{
    Millis, Name,
    model::limits::MAX_DURATION_MS,
    spec::{
        Constraint, GroupSpec, HOST_NAME, JobKind, JobSpec, Operator, Reschedule, RestartMode,
        RestartOn, RestartPolicy, TaskSpec, Unit,
    },
};

use self::{
    name::UnitName,
    placement::Placement,
    syntax::{Directive, FLEET, UnitFile},
};
use crate::{
    Contents, Options, UnitGoal,
    import::Remarks,
    problem::{Fault, Faults, Position},
};

/// systemd's default.
const STOP_TIMEOUT: Millis = Millis::seconds(90);
const NO_RESTART: RestartPolicy = RestartPolicy {
    attempts: 0,
    unlimited: false,
    delay_ms: Millis(500),
    max_delay_ms: Millis::seconds(30),
    interval_ms: Millis(0),
    mode: RestartMode::Fail,
    on: Some(RestartOn::Never),
};
/// Units that hosts have of their own, so that waiting for orch to bring them is of no use.
const HOSTS_OWN: [&str; 5] = ["docker", "etcd", "etcd2", "flanneld", "fleet"];

pub(crate) fn recognises(text: &str) -> bool {
    syntax::is_unit(text)
}

pub(crate) fn read(
    path: &str,
    text: &str,
    options: &Options,
    faults: &mut Faults,
    remarks: &mut Remarks,
) -> Result<Contents, Fault> {
    let warnings = &mut remarks.warnings;
    let mut file = UnitFile::parse(text, faults);
    let name = UnitName::of(options.unit_name.as_deref().unwrap_or(path), &file, warnings)?;
    checks::check(&file, &name, faults, warnings);
    let companion = triggered_service(&mut file, &name, options, faults, warnings);
    let mut placement = Placement::read(&file, &name, faults, warnings);
    let peers = &mut placement.scheduling.run_with;
    peers.retain(|peer| companion.as_ref().is_none_or(|(name, _)| name != peer.as_str()));

    let without =
        || (TaskSpec { kill_timeout_ms: STOP_TIMEOUT, ..TaskSpec::native(Vec::new()) }, NO_RESTART);
    let (mut task, restart) = process::stand_in(&file, &name, peers).unwrap_or_else(without);
    let companions = companion.into_iter().collect();
    task.unit = Some(Unit { name: name.0.clone(), text: file.text(), companions });
    let kind = match placement.global {
        true => JobKind::System,
        false if is_oneshot(&file) && !remains(&file) => JobKind::Batch,
        false => JobKind::Service,
    };
    let job_name = Name::new(&name.0).map_err(|error| Fault::new(Position::START, error))?;
    let mut group = GroupSpec {
        count: 1,
        restart,
        launch_deadline_ms: Some(Millis(0)),
        ..GroupSpec::default()
    };
    group.tasks.insert(job_name.clone(), task);
    group.rules.constraints = placement.constraints();
    if kind != JobKind::Batch {
        // fleet neither rolls a unit out nor back, and leaves a failed one where it is.
        (group.life.update.max_parallel, group.life.update.auto_revert) = (0, false);
        let never = Reschedule { attempts: Some(0), ..Reschedule::native(kind) };
        group.life.reschedule = (!needs_another_job(&file)).then_some(never);
    }
    if name.is_bare_template() {
        let fault = Fault::new(Position::START, "a template runs nothing by itself");
        warnings.push(fault.suggest(format!(
            "run an instance, such as {}1.{}",
            name.stem(),
            name.kind()
        )));
    }
    aim_at(options.unit_goal, name.is_bare_template(), kind, &mut group);

    let mut job = JobSpec::of_one_task(job_name.clone(), kind, Vec::new());
    (job.scheduling, job.groups) = (placement.scheduling.clone(), [(job_name, group)].into());
    if faults.is_empty() {
        trace(&job, &placement, faults);
    }
    warnings.extend(differences::of(&file, &job));
    Ok(Contents { jobs: vec![job], ..Contents::default() })
}

fn is_oneshot(file: &UnitFile) -> bool {
    file.setting("Type") == Some("oneshot")
}

fn remains(file: &UnitFile) -> bool {
    file.setting("RemainAfterExit").and_then(syntax::flag) == Some(true)
}

/// Such a unit fails if it reaches its host before the other one, and must then be tried again.
fn needs_another_job(file: &UnitFile) -> bool {
    process::REQUIREMENTS.iter().flat_map(|key| file.all("Unit", key)).any(names_another_job)
}

fn names_another_job(requirement: &Directive) -> bool {
    let mut services =
        requirement.value.split_whitespace().filter_map(|it| it.strip_suffix(".service"));
    services.any(|service| !HOSTS_OWN.contains(&service))
}

fn aim_at(goal: UnitGoal, is_template: bool, kind: JobKind, group: &mut GroupSpec) {
    if is_template || goal == UnitGoal::Submitted {
        group.count = u32::from(kind == JobKind::System);
        // A system job has no count, and a template must not be scaled up: no host fits this.
        if is_template || kind == JobKind::System {
            let (attribute, value) = (HOST_NAME.into(), String::new());
            group.rules.constraints =
                vec![Constraint { attribute, operator: Operator::IsNotSet, value }];
        }
    } else if goal == UnitGoal::Loaded {
        group.hold = true;
        if kind != JobKind::Batch {
            let (update, never) = (&mut group.life.update, Millis(MAX_DURATION_MS));
            (update.healthy_deadline_ms, update.progress_deadline_ms) = (never, never);
        }
    }
}

/// The name and text of the service that a timer, socket or path starts, if its file lies beside
/// this one. It is installed with it, so its placement is added to `file`.
fn triggered_service(
    file: &mut UnitFile,
    name: &UnitName,
    options: &Options,
    faults: &mut Faults,
    warnings: &mut Vec<Fault>,
) -> Option<(String, String)> {
    let (section, key) = match name.kind() {
        "timer" => ("Timer", "Unit"),
        "path" => ("Path", "Unit"),
        "socket" => ("Socket", "Service"),
        _ => return None,
    };
    let named = file.all(section, key).pop();
    let at = named.map_or(Position::START, |it| it.at);
    let accepts = file.all("Socket", "Accept").pop().and_then(|it| syntax::flag(&it.value));
    if accepts == Some(true) {
        warnings.push(Fault::new(
            at,
            format!("with Accept=yes, the host must have {}@.service", name.stem()),
        ));
        return None;
    }
    let named = named.and_then(|it| name.expand(&it.value, |_| None).ok());
    let service = UnitName(named.unwrap_or_else(|| format!("{}.service", name.stem())));
    if service.kind() != "service" || Unit::fault_in_name(&service.0).is_some() {
        return None;
    }
    let include =
        |path: &str| options.include.map_or(Err(io::ErrorKind::NotFound.into()), |read| read(path));
    let found = include(&service.0)
        .or_else(|error| unit_template(&service.0).map_or(Err(error), |it| include(&it)));
    let mut own = Faults::default();
    let text = match found {
        Ok(bytes) => {
            crate::read::text::decode(&bytes).map_err(|fault| own.add(fault)).unwrap_or_default()
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            warnings.push(Fault::new(
                at,
                format!("{} is not beside this file, so the host must have it", service.0),
            ));
            return None;
        }
        Err(error) => {
            faults.add(Fault::new(
                at,
                format!("cannot read the included file `{}`: {error}", service.0),
            ));
            return None;
        }
    };
    let mut parsed = UnitFile::parse(&text, &mut own);
    checks::check(&parsed, &service, &mut own, &mut Vec::new());
    for problem in own.into_problems(&service.0, &text).0 {
        faults
            .add(Fault::new(at, format!("{}:{}: {}", problem.file, problem.line, problem.message)));
    }
    let text = parsed.text();
    for mut option in parsed.directives.drain(..).filter(|it| it.section == FLEET) {
        option.value = service.expand(&option.value, |_| None).unwrap_or(option.value);
        option.at = at;
        if option.value != name.0 {
            file.directives.push(option);
        }
    }
    Some((service.0, text))
}

/// Reports what is wrong with the job, each at the option that it came from.
fn trace(job: &JobSpec, placement: &Placement, faults: &mut Faults) {
    let options = [
        ("run_with", "MachineOf"),
        ("conflicts", "Conflicts"),
        ("replaces", "Replaces"),
        ("constraints", "MachineMetadata"),
    ];
    for problem in job.problems() {
        let option =
            options.iter().find(|(field, _)| problem.path.iter().any(|step| step == field));
        let at = option.and_then(|(_, option)| placement.places.get(option));
        faults.add(Fault::new(*at.unwrap_or(&Position::START), problem.message));
    }
}
