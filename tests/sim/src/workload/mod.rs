//! What users ask for. There are few names, ports and cores, so that commands and jobs collide.

pub(crate) mod clients;
mod gangs;
pub(crate) mod inventory;
pub(crate) mod lifecycle;
pub(crate) mod members;
pub(crate) mod named_volumes;
mod overlays;
pub(crate) mod pipelines;
pub(crate) mod scaling;
pub(crate) mod sweeps;
pub(crate) mod triggers;
pub(crate) mod volumes;
mod wide;

use std::sync::Arc;

use orch_core::{
    Command, Dimension, GrantChange, Hash, HostMarks, JobKey, Millis, Name, NewToken, QueueSpec,
    Resources, SecretSet, State,
    spec::{
        Artifact, Check, CheckRestart, Constraint, Distinct, GroupSpec, HOST_NAME, Hook, HostRules,
        JobKind, JobSpec, Operator, Port, Probe, RestartPolicy, Scheduling, Spread, Taint,
        TaintEffect, TaskRole, TaskSpec, Toleration, UpdateOrder, WhenCutOff,
    },
    state::{Grant, TokenRole},
};

use super::{
    names::{JOBS, name},
    timeline::Timeline,
};

/// The check that never passes.
const SICK_PROBE: &str = "sick";
/// The last is also a dynamic port.
pub(crate) const STATIC_PORTS: [u16; 3] = [80, 443, 20_000];
/// The one command that cannot be started.
pub(crate) const MISSING_PROGRAM: &str = "missing";
/// The one that runs to an end by itself.
pub(crate) const BATCH_PROGRAM: &str = "work";
/// Ends within a second.
pub(crate) const HOOK_PROGRAM: &str = "hook";

pub(crate) fn is_sick(group: &GroupSpec) -> bool {
    group.checks.iter().any(|check| is_sick_probe(&check.probe))
}

pub(crate) fn is_sick_probe(probe: &Probe) -> bool {
    matches!(probe, Probe::Command(command) if command == &[SICK_PROBE])
}

pub(crate) fn command(state: &State, time: &mut Timeline) -> Command {
    let job = JobKey { namespace: Name::DEFAULT, name: name(time.pick(&JOBS)) };
    let current = state.job(&job).map(|job| JobSpec::clone(job.spec()));
    let mut spec = match (time.rng.u32(..10), current) {
        (0 | 1, Some(_)) => return Command::StopJob { job, purge: time.rng.bool() },
        (0, None) => return Command::PurgeRetiredJob { job },
        (2, Some(unchanged)) => unchanged,
        (3, Some(mut current)) => {
            pipelines::alter_no_result(&mut current, time);
            let every_host = current.scheduling.every_host;
            JobSpec {
                scheduling: Scheduling { every_host, ..scheduling(state, &job, time) },
                ..current
            }
        }
        (4..=7, Some(current)) => updated(current, time),
        _ => {
            let kind =
                time.pick(&[JobKind::Service, JobKind::Batch, JobKind::Batch, JobKind::System]);
            let names = &["main", "side"][..time.pick(&[1, 1, 2])];
            let groups = names.iter().map(|text| (name(text), group(text, kind, time))).collect();
            let every_host = kind == JobKind::Batch && time.rng.u32(..6) == 0;
            JobSpec {
                scheduling: Scheduling { every_host, ..scheduling(state, &job, time) },
                life: lifecycle::of_job(&job.name, kind, time),
                namespace: job.namespace,
                name: job.name,
                kind,
                labels: Default::default(),
                groups,
                unprivileged: false,
                schedule: None,
                parameters: None,
                origin: None,
                source: None,
            }
        }
    };
    let is_per_host = spec.is_per_host();
    for (name, group) in &mut spec.groups {
        if spec.scheduling.every_host {
            (group.count, group.life.depends_on, spec.life.min_success) = (1, None, None);
        }
        let may_be_gang = !is_per_host && &**name == "main";
        group.min_available = group.min_available.min(if may_be_gang { group.count } else { 0 });
    }
    spec.life.min_success = spec.life.min_success.filter(|it| u64::from(*it) <= spec.instances());
    overlays::connect(&mut spec);
    Command::submit(Arc::new(spec), time.rng.bool())
}

/// A new version of a small service, which at times never gets healthy.
pub(crate) fn release(time: &mut Timeline) -> Command {
    let mut spec = JobSpec::of_one_task(name("main"), JobKind::Service, vec!["serve".into()]);
    for group in spec.groups.values_mut() {
        let version = time.fresh_id().to_string();
        group.tasks.values_mut().for_each(|task| task.command.push(version.clone()));
        let probe = time.pick(&["probe", "probe", SICK_PROBE]);
        let check = Check::native(Probe::Command(vec![probe.into()]));
        group.checks.push(Check { task: Some(name("main")), failures: 1, ..check });
        group.count = time.pick(&[2, 3, 3, 3]);
        if time.rng.u32(..3) == 0 {
            group.min_available = group.count;
            group.tasks.values_mut().for_each(|task| task.resources.cpu_millis = 1000);
        }
        group.life = lifecycle::of_group("main", JobKind::Service, time);
        group.when_cut_off =
            time.pick(&[WhenCutOff::KeepRunning, WhenCutOff::KeepRunning, WhenCutOff::Stop]);
        let artifact = Artifact { url: "https://example.com/site".into(), ..Artifact::default() };
        let artifacts = Vec::from_iter(time.rng.bool().then_some(artifact));
        group.tasks.values_mut().for_each(|task| task.files.artifacts = artifacts.clone());
        choose_order(group, JobKind::Service, time);
    }
    let spec = Arc::new(JobSpec { name: name(time.pick(&JOBS[2..])), ..spec });
    Command::submit(spec, false)
}

/// A job follows `p`, conflicts with `q` and replaces `t`, if at all, so that no spec contradicts
/// another.
fn scheduling(state: &State, job: &JobKey, time: &mut Timeline) -> Scheduling {
    let is_night = state.queue(&name("night")).is_some() && time.rng.bool();
    let mut at_times = |other| (&*job.name != other && time.rng.u32(..6) == 0).then_some(other);
    Scheduling {
        run_with: at_times("p").map(name).into_iter().collect(),
        conflicts: at_times("q").map(String::from).into_iter().collect(),
        replaces: at_times("t")
            .filter(|_| &*job.name == "s")
            .map(String::from)
            .into_iter()
            .collect(),
        queue: if is_night { name("night") } else { Name::DEFAULT },
        priority: time.pick(&[20, 50, 50, 80]),
        ..Scheduling::default()
    }
}

fn rules(time: &mut Timeline) -> HostRules {
    let (mut rules, attribute) = (HostRules::default(), String::from("rack"));
    match time.rng.u32(..8) {
        0 => rules.constraints.push(Constraint {
            attribute,
            operator: Operator::Equal,
            value: "1".into(),
        }),
        1 => rules.distinct.push(Distinct {
            attribute: HOST_NAME.into(),
            limit: 1,
            whole_job: false,
        }),
        2 => rules.spreads.push(Spread { attribute, weight: 50, targets: Default::default() }),
        3 | 4 => rules.tolerations.push(Toleration::default()),
        _ => {}
    }
    rules
}

/// A version that is not the next one is refused, as when two users set a secret at once.
pub(crate) fn secret_command(state: &State, time: &mut Timeline) -> Command {
    let (namespace, secret) = (Name::DEFAULT, name(time.pick(&["x", "y"])));
    let version = state.next_secret_version(&namespace, &secret);
    let stored_as = Hash::of(&time.fresh_id().to_le_bytes());
    match time.rng.u32(..3) {
        0 => Command::DeleteSecret { namespace, secret, if_version: None },
        _ => Command::SetSecret(SecretSet { namespace, secret, version, stored_as }),
    }
}

/// Tokens, grants and credentials gate nothing here. They are for the fold, the digest and snapshots.
pub(crate) fn access_command(time: &mut Timeline) -> Command {
    let who = name(time.pick(&["x", "y"]));
    let secret_hash = Hash::of(&time.fresh_id().to_le_bytes());
    let grant = Grant::of(TokenRole::Read);
    let ttl_ms = time.pick(&[None, Some(Millis::seconds(5))]);
    match time.rng.u32(..4) {
        0 => {
            Command::CreateToken(Box::new(NewToken { name: Some(who), secret_hash, grant, ttl_ms }))
        }
        1 if ttl_ms.is_some() => Command::RevokeToken { token: who },
        1 => {
            let change = GrantChange { queues: [name("night")].into(), ..GrantChange::default() };
            Command::GrantNamespace { namespace: who, change: change.into() }
        }
        2 if ttl_ms.is_some() && who.as_str() == "x" => {
            let (cluster, former, envelopes) = Default::default();
            let rotated = orch_core::KeyRotated {
                cluster,
                number: 1,
                fingerprint: secret_hash,
                former,
                envelopes,
            };
            Command::RotateKey { rotated, after: None }
        }
        2 => Command::AdmitHost { host: who, secret_hash },
        _ => Command::RevokeHost { host: who },
    }
}

/// What an operator does to queues and hosts.
pub(crate) fn operator_command(hosts: usize, time: &mut Timeline) -> Command {
    let host = name(&format!("h{}", time.rng.usize(..hosts)));
    let (mut add, mut remove_taints) = (HostMarks::default(), Vec::new());
    match time.rng.u32(..12) {
        0..=2 => {
            let cap = time.pick(&[None, Some((Dimension::Cpu, 1500))]).into_iter().collect();
            let (min_runtime_ms, half_life_ms) =
                (Millis(time.pick(&[0, 5000])), Millis(time.pick(&[0, 20_000])));
            let spec = QueueSpec {
                weight: time.pick(&[1, 3]),
                cap,
                min_runtime_ms,
                half_life_ms,
                ..QueueSpec::default()
            };
            let queue = name(time.pick(&["night", "night", "spare"]));
            return Command::SetQueue { queue, spec: Arc::new(spec) };
        }
        // No job uses it: one that lost the race with this would be invalid.
        3 => return Command::DeleteQueue { queue: name("spare") },
        4 | 5 => return Command::CordonHost { host, cordoned: time.rng.bool() },
        6 => {
            let effect = time.pick(&[TaintEffect::NoSchedule, TaintEffect::NoExecute]);
            add.taints.insert(Taint { key: name("odd"), value: String::new(), effect });
        }
        7 | 8 => remove_taints.push(name("odd")),
        _ => drop(add.labels.insert("rack".into(), time.pick(&["1", "1", "2"]).into())),
    }
    Command::MarkHost { host, add, remove_labels: Vec::new(), remove_taints }
}

/// Commands among which are eight large submissions. Three of those fill a record.
pub(crate) fn burst(state: &State, time: &mut Timeline) -> Vec<Command> {
    let (mut commands, mut large) = (Vec::new(), 0);
    while large < 8 {
        let mut command = command(state, time);
        if let Command::SubmitJob { spec, .. } = &mut command
            && let Some(group) = Arc::make_mut(spec).groups.get_mut("main")
            && let Some(task) = group.tasks.values_mut().next()
        {
            task.env.insert("BALLAST".into(), "x".repeat(time.rng.usize(90_000..100_000)));
            large += 1;
        }
        commands.push(command);
    }
    commands
}

fn updated(mut spec: JobSpec, time: &mut Timeline) -> JobSpec {
    let (kind, which) = (spec.kind, name(time.pick(&["main", "side"])));
    match (time.rng.u32(..4), spec.groups.get_mut(&which)) {
        (0 | 1, Some(group)) => group.count = count(kind, time),
        (2, Some(_)) if &*which == "side" => drop(spec.groups.remove(&which)),
        (_, old) => match (old, group(&which, kind, time)) {
            // At times the rules alone change.
            (Some(old), new) if old.count == new.count => old.rules = new.rules,
            (_, new) => drop(spec.groups.insert(which, new)),
        },
    }
    spec
}

fn count(kind: JobKind, time: &mut Timeline) -> u32 {
    if kind == JobKind::System { 1 } else { time.pick(&[0, 1, 1, 2, 3, 6]) }
}

fn group(which: &str, kind: JobKind, time: &mut Timeline) -> GroupSpec {
    let names = &["first", "second"][..time.pick(&[1, 1, 2])];
    let fixed = Port::Static(time.pick(&STATIC_PORTS));
    let ports =
        time.pick(&[&[][..], &[], &[Port::Dynamic], &[fixed], &[fixed, Port::Dynamic]]).to_vec();
    let limited = RestartPolicy { attempts: 1, unlimited: false, ..RestartPolicy::native(kind) };
    let mut group = GroupSpec {
        count: count(kind, time),
        tasks: names.iter().map(|text| (name(text), task(kind, time))).collect(),
        ports: ["http", "admin"].map(name).into_iter().zip(ports).collect(),
        restart: time.pick(&[RestartPolicy::native(kind), limited]),
        min_available: time.pick(&[0, 0, 0, 2, 3]),
        rules: rules(time),
        life: lifecycle::of_group(which, kind, time),
        launch_deadline_ms: time.pick(&[None, None, Some(Millis::seconds(3))]),
        when_cut_off: time.pick(&[WhenCutOff::KeepRunning, WhenCutOff::Stop]),
        ..GroupSpec::default()
    };
    add_hooks_and_limits(&mut group, kind, time);
    choose_order(&mut group, kind, time);
    group
}

fn choose_order(group: &mut GroupSpec, kind: JobKind, time: &mut Timeline) {
    if kind == JobKind::Service && !group.is_exclusive() && time.rng.bool() {
        group.life.update.order = UpdateOrder::StartFirst;
    }
}

fn add_hooks_and_limits(group: &mut GroupSpec, kind: JobKind, time: &mut Timeline) {
    let hooks = [
        ("prestart", Hook::Prestart, false),
        ("sidecar", Hook::Prestart, true),
        ("poststart", Hook::Poststart, false),
        ("poststop", Hook::Poststop, false),
    ];
    for (text, hook, sidecar) in hooks.into_iter().filter(|_| time.rng.u32(..8) == 0) {
        let mut task = TaskSpec::native(vec![if sidecar { "serve" } else { HOOK_PROGRAM }.into()]);
        task.role = TaskRole { hook: Some(hook), sidecar, ..TaskRole::default() };
        group.tasks.insert(name(text), task);
    }
    group.reserves_peak = group.has_stages();
    if kind == JobKind::Batch {
        group.time_limit_ms = time.pick(&[None, None, Some(Millis(3000))]);
    } else if time.rng.u32(..3) == 0 {
        let restart = time.pick(&[None, Some(CheckRestart { after: 2, grace_ms: Millis(0) })]);
        // One that is sick and restarts would never converge.
        let is_sick = restart.is_none() && time.rng.bool();
        let probe = if is_sick { SICK_PROBE } else { "probe" };
        let check = Check::native(Probe::Command(vec![probe.into()]));
        group.checks.push(Check { task: Some(name("first")), failures: 1, restart, ..check });
        group.shutdown_delay_ms = GroupSpec::SHUTDOWN_DELAY_WITH_CHECKS;
    }
}

fn task(kind: JobKind, time: &mut Timeline) -> TaskSpec {
    // A service that cannot start is replaced for ever, so it would never converge.
    let program = match kind {
        JobKind::Batch if time.rng.u32(..15) == 0 => MISSING_PROGRAM,
        JobKind::Batch => BATCH_PROGRAM,
        JobKind::Service | JobKind::System => "serve",
    };
    let (gpus, share_millis) = match time.rng.u32(..16) {
        0 => (1, None),
        1..=4 => (1, Some(time.pick(&[250, 300, 500, 700]))),
        _ => (0, None),
    };
    TaskSpec {
        resources: Resources {
            cpu_millis: time.pick(&[100, 250, 500, 1000]),
            memory_bytes: time.pick(&[64, 256, 1024]) << 20,
            disk_bytes: time.pick(&[0, 0, 1 << 30]),
        },
        devices: (gpus > 0).then_some((Name::GPU, gpus)).into_iter().collect(),
        gpu: orch_core::spec::GpuRequest { share_millis, ..Default::default() },
        kill_timeout_ms: Millis(time.pick(&[10, 5000])),
        ..TaskSpec::native(vec![program.into()])
    }
}
