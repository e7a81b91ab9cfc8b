//! What users ask for after placement: policies, dependencies, rollouts, orders, drains and moves.

use orch_core::{
    Command, JobKey, JobOrder, Millis, Name, State,
    spec::{
        Action, GroupDependency, GroupLife, Growth, JobKind, JobLife, Policy, Reschedule, Trigger,
        Until, UpdateOrder, UpdateStrategy,
    },
};

use crate::{
    names::{JOBS, name},
    timeline::Timeline,
};

const ACTIONS: [Action; 7] = [
    Action::RestartJob,
    Action::RestartGroup,
    Action::RestartInstance,
    Action::Suspend,
    Action::Stop,
    Action::Complete,
    Action::Fail,
];

/// A job depends only on one that is earlier in the alphabet, so there is no cycle.
pub(crate) fn of_job(job: &Name, kind: JobKind, time: &mut Timeline) -> JobLife {
    let other = name(time.pick(&JOBS));
    JobLife {
        policies: policies(time),
        max_retry: time.pick(&[1, 3]),
        min_success: (kind == JobKind::Batch && time.rng.u32(..6) == 0).then_some(2),
        ttl_ms: (time.rng.u32(..8) == 0).then_some(Millis::seconds(4)),
        depends_on: (other < *job && time.rng.u32(..3) == 0).then_some(other).into_iter().collect(),
        ..JobLife::default()
    }
}

pub(crate) fn of_group(group: &str, kind: JobKind, time: &mut Timeline) -> GroupLife {
    let is_batch = kind == JobKind::Batch;
    let until = if is_batch && time.rng.bool() { Until::Succeeded } else { Until::Healthy };
    let on_main = GroupDependency { groups: vec![name("main")], any: false, until };
    let once =
        Reschedule { attempts: Some(1), growth: Growth::Constant, ..Reschedule::native(kind) };
    GroupLife {
        policies: policies(time),
        reschedule: (is_batch && time.rng.u32(..4) == 0).then_some(once),
        update: if is_batch { UpdateStrategy::default() } else { strategy(kind, time) },
        depends_on: (group == "side" && time.rng.u32(..3) == 0).then_some(on_main),
        ..GroupLife::default()
    }
}

pub(crate) fn strategy(kind: JobKind, time: &mut Timeline) -> UpdateStrategy {
    UpdateStrategy {
        max_parallel: time.pick(&[0, 1, 1, 2]),
        min_healthy_ms: Millis(time.pick(&[0, 1000])),
        healthy_deadline_ms: Millis::seconds(time.pick(&[6, 20])),
        progress_deadline_ms: Millis::seconds(30),
        canary: if kind == JobKind::Batch { 0 } else { time.pick(&[0, 0, 1, 2]) },
        canary_percent: 0,
        auto_promote: time.rng.bool(),
        auto_revert: time.rng.u32(..4) > 0,
        order: UpdateOrder::StopFirst,
        hides_canaries: time.rng.bool(),
    }
}

fn policies(time: &mut Timeline) -> Vec<Policy> {
    if time.rng.u32(..6) > 0 {
        return Vec::new();
    }
    use Trigger::*;
    let on = time.pick(&[TaskFailed, Evicted, Pending, GroupCompleted, GroupFailed, Any]);
    let timeout_ms = (on == Pending || time.rng.bool()).then_some(Millis::seconds(3));
    let exit_codes = if time.rng.u32(..4) == 0 { vec![1] } else { Vec::new() };
    vec![Policy { on: vec![on], exit_codes, action: time.pick(&ACTIONS), timeout_ms }]
}

pub(crate) fn command(state: &State, hosts: usize, time: &mut Timeline) -> Command {
    let jobs: Vec<JobKey> = state.jobs().map(|job| job.key.clone()).collect();
    let absent = || JobKey { namespace: Name::DEFAULT, name: name("p") };
    let (job, group) = (time.rng.choice(jobs).unwrap_or_else(absent), Some(name("main")));
    let order = match time.rng.u32(..17) {
        0 | 1 => {
            let host = name(&format!("h{}", time.rng.usize(..hosts)));
            return Command::DrainHost { host, within: Millis::seconds(time.pick(&[3, 20, 3600])) };
        }
        2 | 3 => {
            let ids = state.attempts().map(|attempt| attempt.id);
            return Command::MoveAttempts { attempts: ids.filter(|_| time.rng.bool()).collect() };
        }
        4..=7 => JobOrder::Act { action: time.pick(&ACTIONS), group, index: Some(0) },
        8 | 9 => JobOrder::Act { action: Action::Resume, group: None, index: None },
        10 => JobOrder::Scale { group, count: time.pick(&[1, 3, 4]) },
        11 => JobOrder::Revert { version: None },
        12 | 13 => JobOrder::Restart { group: None, index: None },
        14 => JobOrder::Start,
        _ => JobOrder::Promote,
    };
    Command::OrderJob { job, order, unprivileged: false }
}
