//! What users ask for. There are few names, ports and cores, so that commands and jobs collide.

use std::sync::Arc;

use orch_core::{
    Command, Hash, HostMarks, JobKey, Millis, Name, NewToken, Resources, State,
    spec::{GroupSpec, JobKind, JobSpec, Port, RestartPolicy, TaskSpec, WhenCutOff},
    state::{Grant, TokenRole},
};

use super::timeline::Timeline;

/// The last is also a dynamic port.
pub(super) const STATIC_PORTS: [u16; 3] = [80, 443, 20_000];
/// The one command that cannot be started.
pub(super) const MISSING_PROGRAM: &str = "missing";
/// The one that runs to an end by itself.
pub(super) const BATCH_PROGRAM: &str = "work";

pub(super) fn name(text: &str) -> Name {
    Name::new(text).expect("the simulator's names are valid")
}

pub(super) fn command(state: &State, time: &mut Timeline) -> Command {
    let job =
        JobKey { namespace: Name::DEFAULT, name: name(time.pick(&["p", "q", "r", "s", "t"])) };
    let current = state.job(&job).map(|job| JobSpec::clone(job.spec()));
    let spec = match (time.rng.u32(..10), current) {
        (0 | 1, Some(_)) => return Command::StopJob { job, purge: time.rng.bool() },
        (0, None) => return Command::PurgeRetiredJob { job },
        (2, Some(unchanged)) => unchanged,
        (3..=7, Some(current)) => updated(current, time),
        _ => {
            let kind =
                time.pick(&[JobKind::Service, JobKind::Batch, JobKind::Batch, JobKind::System]);
            let names = &["main", "side"][..time.pick(&[1, 1, 2])];
            let groups = names.iter().map(|text| (name(text), group(kind, time))).collect();
            JobSpec {
                namespace: job.namespace,
                name: job.name,
                kind,
                scheduling: Default::default(),
                groups,
                unprivileged: false,
            }
        }
    };
    Command::SubmitJob { spec: Arc::new(spec), again: time.rng.bool(), if_version: None }
}

/// Tokens and credentials gate nothing here. They are for the fold, the digest and snapshots.
pub(super) fn access_command(time: &mut Timeline) -> Command {
    let who = name(time.pick(&["x", "y"]));
    let secret_hash = Hash::of(&time.fresh_id().to_le_bytes());
    let grant = Grant { role: TokenRole::Read, namespace: None, privileged: false };
    let ttl_ms = time.pick(&[None, Some(Millis::seconds(5))]);
    match time.rng.u32(..4) {
        0 => Command::CreateToken(NewToken { name: Some(who), secret_hash, grant, ttl_ms }),
        1 => Command::RevokeToken { token: who },
        2 => Command::AdmitHost { host: who, secret_hash },
        _ => Command::RevokeHost { host: who },
    }
}

/// What an operator does to queues and hosts.
pub(super) fn operator_command(hosts: usize, time: &mut Timeline) -> Command {
    let (queue, host) = (name("night"), name(&format!("h{}", time.rng.usize(..hosts))));
    let labels = [("rack".into(), time.pick(&["1", "2"]).into())].into();
    let add = HostMarks { labels, ..HostMarks::default() };
    match time.rng.u32(..5) {
        0 => Command::SetQueue { queue, spec: Arc::default() },
        1 => Command::DeleteQueue { queue },
        2 => Command::MarkHost { host, add, remove_labels: Vec::new(), remove_taints: Vec::new() },
        _ => Command::CordonHost { host, cordoned: time.rng.bool() },
    }
}

/// Three of these fill a record.
pub(super) fn burst(state: &State, time: &mut Timeline) -> Vec<Command> {
    let mut commands: Vec<_> = (0..8).map(|_| command(state, time)).collect();
    for command in &mut commands {
        if let Command::SubmitJob { spec, .. } = command
            && let Some(group) = Arc::make_mut(spec).groups.get_mut("main")
            && let Some(task) = group.tasks.get_mut("first")
        {
            task.env.insert("BALLAST".into(), "x".repeat(time.rng.usize(90_000..100_000)));
        }
    }
    commands
}

fn updated(mut spec: JobSpec, time: &mut Timeline) -> JobSpec {
    let (kind, which) = (spec.kind, name(time.pick(&["main", "side"])));
    match (time.rng.u32(..4), spec.groups.get_mut(&which)) {
        (0 | 1, Some(group)) => group.count = count(kind, time),
        (2, Some(_)) if &*which == "side" => drop(spec.groups.remove(&which)),
        _ => drop(spec.groups.insert(which, group(kind, time))),
    }
    spec
}

fn count(kind: JobKind, time: &mut Timeline) -> u32 {
    if kind == JobKind::System { 1 } else { time.pick(&[0, 1, 1, 2, 3, 6]) }
}

fn group(kind: JobKind, time: &mut Timeline) -> GroupSpec {
    let names = &["first", "second"][..time.pick(&[1, 1, 2])];
    let fixed = Port::Static(time.pick(&STATIC_PORTS));
    let ports =
        time.pick(&[&[][..], &[], &[Port::Dynamic], &[fixed], &[fixed, Port::Dynamic]]).to_vec();
    let limited = RestartPolicy { attempts: 1, unlimited: false, ..RestartPolicy::native(kind) };
    GroupSpec {
        count: count(kind, time),
        tasks: names.iter().map(|text| (name(text), task(kind, time))).collect(),
        ports: ["http", "admin"].map(name).into_iter().zip(ports).collect(),
        restart: time.pick(&[RestartPolicy::native(kind), limited]),
        when_cut_off: time.pick(&[WhenCutOff::KeepRunning, WhenCutOff::Stop]),
        ..GroupSpec::default()
    }
}

fn task(kind: JobKind, time: &mut Timeline) -> TaskSpec {
    // A service that cannot start is replaced for ever, so it would never converge.
    let program = match kind {
        JobKind::Batch if time.rng.u32(..15) == 0 => MISSING_PROGRAM,
        JobKind::Batch => BATCH_PROGRAM,
        JobKind::Service | JobKind::System => "serve",
    };
    TaskSpec {
        resources: Resources {
            cpu_millis: time.pick(&[100, 250, 500, 1000]),
            memory_bytes: time.pick(&[64, 256, 1024]) << 20,
            disk_bytes: time.pick(&[0, 0, 1 << 30]),
        },
        kill_timeout_ms: Millis(time.pick(&[10, 5000])),
        ..TaskSpec::native(vec![program.into()])
    }
}
