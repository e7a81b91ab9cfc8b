//! When a job moves on by itself. `transitions` has what actions do to it.

use orch_core::{
    Actor, InstanceState, JobHeld, JobPhase, JobPhaseChanged, JobPurged, JobReleased, JobStopped,
    Seq, State,
    spec::JobKind,
    state::{Attempt, Job},
};

use super::{instance::describe_failure, order, same_index};
use crate::{
    controllers::lifecycle::dependencies::{self, Readiness},
    engine::context::Context,
};

/// What the lifecycle knows of a job beside the state.
#[derive(Clone, Copy)]
pub(super) struct Outlook {
    /// Some instance waits to be placed.
    pub has_demand: bool,
    /// Some instance waits out a back-off.
    pub has_back_off: bool,
}

type Next = Option<(JobPhase, Option<String>)>;

pub(super) fn review(context: &mut Context, job: &Job, outlook: Outlook, cause: Option<Seq>) {
    let (actor, cause) = (&Actor::LIFECYCLE, cause.or(Some(job.phase_seq)));
    let next = if !job.phase.is_active() {
        once_idle(job)
    } else if order::awaits_jobs(job) {
        // Dependencies hold back a job's start. One that an update adds later stops nothing.
        let awaited = if job.has_begun() { &[][..] } else { &job.spec().life.depends_on };
        match dependencies::readiness(context.state(), job, awaited) {
            Readiness::Ready => {
                context.emit(actor, cause, JobReleased { job: job.key.clone() });
                return;
            }
            Readiness::Waiting(why) => Some((JobPhase::Pending, Some(why))),
            Readiness::Never(why) => Some((JobPhase::Failed, Some(why))),
        }
    } else if order::may_be_held_again(context.state(), job)
        && dependencies::is_being_renewed(context.state(), job)
    {
        context.emit(actor, cause, JobHeld { job: job.key.clone() });
        return;
    } else {
        while_active(context.state(), job, outlook)
    };
    match next.filter(|(phase, message)| (*phase, message) != (job.phase, &job.message)) {
        None => {}
        Some((JobPhase::Stopped, _)) => {
            let stopped = context.emit(actor, cause, JobStopped { job: job.key.clone() });
            if job.purge {
                context.emit(actor, Some(stopped), JobPurged { job: job.key.clone() });
            }
        }
        Some((phase, message)) => {
            let afresh = job.phase == JobPhase::Restarting;
            context.emit(actor, cause, JobPhaseChanged { message, afresh, ..job.entering(phase) });
        }
    }
}

fn is_idle(job: &Job) -> bool {
    job.tally.live() == 0 && job.offers.is_empty()
}

fn once_idle(job: &Job) -> Next {
    use JobPhase::*;
    let phase = match job.phase {
        _ if !is_idle(job) => return None,
        Restarting => return Some((Pending, None)),
        Suspending => Suspended,
        Completing => Completed,
        Stopping if job.life.failing => Failed,
        Stopping => Stopped,
        _ => return None,
    };
    Some((phase, job.message.clone()))
}

fn while_active(state: &State, job: &Job, outlook: Outlook) -> Next {
    use JobPhase::*;
    let spec = job.spec();
    let is_at_rest =
        is_idle(job) && !outlook.has_demand && !outlook.has_back_off && job.life.delayed.is_empty();
    let awaited = is_at_rest.then(|| same_index::awaited(state, job)).flatten();
    let is_over = is_at_rest && awaited.is_none();
    let has_enough = |least: u32| {
        job.tally.of(InstanceState::Succeeded) + job.retired_successes() >= least
            && Results::of(state, job).succeeded >= least.into()
    };
    match spec.kind {
        _ if spec.is_template() || (spec.kind == JobKind::Service && spec.instances() == 0) => {
            Some((Running, None))
        }
        _ if spec.is_per_host() && is_over && lacks_hosts(state, job) => {
            Some((Pending, Some("no ready host meets its rules".into())))
        }
        JobKind::Batch | JobKind::Service if is_over => Some(Results::of(state, job).verdict(job)),
        JobKind::Batch if spec.life.min_success.is_some_and(has_enough) => {
            Some((Completing, Some("min_success is reached".into())))
        }
        _ if job.phase == Pending && has_started(job, outlook) => Some((Running, None)),
        JobKind::Batch if job.phase == Pending => {
            awaited.map(|other| (Pending, Some(format!("it waits for the instances of {other}"))))
        }
        JobKind::Service | JobKind::System
            if job.phase == Running && is_idle(job) && !job.blocked.is_empty() =>
        {
            Some((Pending, None))
        }
        _ => None,
    }
}

/// Of a job on every host that has nothing to run and nothing to place.
fn lacks_hosts(state: &State, job: &Job) -> bool {
    match job.spec().kind {
        JobKind::Batch => !state.attempts_of_job(job).any(|attempt| job.counts(attempt)),
        _ => job.tally.total() == 0,
    }
}

/// A service counts as running once all of it that can run does, so that `wait --for running`
/// means that it is up.
fn has_started(job: &Job, outlook: Outlook) -> bool {
    let count = |state| job.tally.of(state);
    if job.spec().kind == JobKind::Batch {
        return count(InstanceState::Running) + count(InstanceState::Succeeded) > 0;
    }
    let more_is_coming = count(InstanceState::Pending) > 0
        || !job.offers.is_empty()
        || (outlook.has_demand && job.blocked.is_empty());
    count(InstanceState::Running) > 0 && !more_is_coming
}

/// How the job's present instances have ended.
struct Results<'a> {
    /// Of a job on every host, those that were ever placed.
    all: u64,
    succeeded: u64,
    failed: Vec<&'a Attempt>,
    groups_reach_their_minimum: bool,
}

impl<'a> Results<'a> {
    fn of(state: &'a State, job: &Job) -> Self {
        let attempts = state.attempts_of_job(job).map(AsRef::as_ref);
        let present = attempts.filter(|attempt| job.counts(attempt));
        let (succeeded, others): (Vec<&Attempt>, _) =
            present.partition(|attempt| attempt.status.state == InstanceState::Succeeded);
        let mut groups = job.spec().groups.iter().filter(|(_, group)| group.min_available > 0);
        let placed = || succeeded.iter().chain(&others).map(|it| (&it.group, it.index));
        Results {
            all: match job.spec().is_per_host() {
                true => std::collections::BTreeSet::from_iter(placed()).len() as u64,
                false => job.spec().instances(),
            },
            groups_reach_their_minimum: groups.all(|(name, group)| {
                let own = succeeded.iter().filter(|attempt| attempt.group == *name).count() as u32;
                own + job.retired_successes_of(name) >= group.min_available
            }),
            succeeded: succeeded.len() as u64 + u64::from(job.retired_successes()),
            failed: others.into_iter().filter(|attempt| attempt.has_failed()).collect(),
        }
    }

    /// Unless it says otherwise by `min_success` or by being a gang, all of a job must succeed.
    fn verdict(&self, job: &Job) -> (JobPhase, Option<String>) {
        let (spec, all) = (job.spec(), self.all);
        let is_enough = match (spec.life.min_success, spec.gang_size()) {
            (Some(least), _) => self.succeeded >= least.into(),
            (None, 0) => self.succeeded >= all,
            (None, gang) => self.succeeded >= gang.into() && self.groups_reach_their_minimum,
        };
        let message = match self.failed.first() {
            Some(only) if all == 1 => Some(describe_failure(only)),
            Some(first) => {
                let (failed, name, how) =
                    (self.failed.len(), &job.key.name, describe_failure(first));
                Some(format!(
                    "{failed} of {all} instances failed; {name}/{}/{}: {how}",
                    first.group, first.index
                ))
            }
            None => (!is_enough).then(|| {
                let followed = spec.life.followed().next();
                let why = followed
                    .map(|it| format!("; the rest follow instances of {it} that did not succeed"));
                format!(
                    "only {} of {all} instances could run{}",
                    self.succeeded,
                    why.unwrap_or_default()
                )
            }),
        };
        (if is_enough { JobPhase::Completed } else { JobPhase::Failed }, message)
    }
}
