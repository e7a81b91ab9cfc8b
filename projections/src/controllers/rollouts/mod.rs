//! Judges the replacing of a service's instances with those of its new version: it goes on only
//! while the new ones prove healthy. The `replacements` controller gives them their turns.

mod canaries;
mod progress;

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, Fact, JobKey, JobRolloutChanged, Name, Refusal, RefusalKind, Rollout, RolloutState, Seq,
    State, Timestamp,
    spec::JobKind,
    state::{Job, RuleChange},
};
pub(crate) use progress::{CRASHES, Progress, free_turns, is_old, proven_at};

use crate::{
    Controller, Observed, Projection, Start,
    commands::{
        versions::{add_version, with_present_counts},
        volume_guard,
    },
    controllers::lifecycle::{
        Lifecycle,
        dependencies::{self, Readiness},
    },
    engine::{context::Context, timers::Timers},
    scheduler::demand::Demand,
};

#[derive(Default)]
pub(crate) struct Rollouts {
    dirty: BTreeSet<JobKey>,
    timers: Timers<JobKey>,
    /// Rollouts of system jobs and of new rules. Hosts decide what is left of them to do.
    bound_to_hosts: BTreeSet<JobKey>,
    /// The jobs whose rollouts wait for each job, until there is news of it.
    dependents: BTreeMap<JobKey, BTreeSet<JobKey>>,
}

fn is_under_way(job: &Job) -> bool {
    job.rollout().is_some_and(|rollout| rollout.state.is_under_way())
}

impl Projection for Rollouts {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        let dirty =
            state.jobs().filter(|job| is_under_way(job)).map(|job| job.key.clone()).collect();
        Rollouts { dirty, ..Rollouts::default() }
    }

    fn observe(&mut self, &Observed { state, fact, .. }: &Observed) {
        self.dirty
            .extend(fact.job().and_then(|key| self.dependents.remove(key)).unwrap_or_default());
        if fact.job().is_none() && fact.host().is_some() {
            self.dirty.append(&mut self.bound_to_hosts);
        }
        if !matches!(fact, Fact::JobBid(_) | Fact::JobOffered(_))
            && let Some(job) =
                fact.job().and_then(|key| state.job(key)).filter(|job| is_under_way(job))
        {
            self.dirty.insert(job.key.clone());
        }
    }
}

impl Controller for Rollouts {
    fn name() -> &'static str {
        "rollouts"
    }

    fn needs() -> Option<&'static str> {
        Some(Lifecycle::name())
    }

    fn step(&mut self, context: &mut Context, demand: &mut Demand) -> bool {
        let Some(key) = self.dirty.pop_first().or_else(|| self.timers.pop_due(context.now()))
        else {
            return false;
        };
        self.timers.cancel(&key);
        self.bound_to_hosts.remove(&key);
        let Some(job) = context.state().job(&key).filter(|job| is_under_way(job)).cloned() else {
            return true;
        };
        let has_new_rules = |group| RuleChange::in_rollout(&job, group).is_some();
        if job.spec().kind == JobKind::System || job.spec().groups.keys().any(has_new_rules) {
            self.bound_to_hosts.insert(key.clone());
        }
        for awaited in job.rollout().iter().flat_map(|rollout| &rollout.awaits) {
            let behind = dependencies::behind(context.state(), &job, awaited);
            for other in behind.into_iter().chain([key.sibling(awaited)]) {
                self.dependents.entry(other).or_default().insert(key.clone());
            }
        }
        if let Some(due) = review(context, demand, &job) {
            self.timers.set(key, due);
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.timers.next()
    }
}

/// Starts a rollout for the version just submitted, if there is something to replace.
/// `before` is the job as it was, and `reverts` the rollout whose failure this undoes.
pub(crate) fn begin(context: &mut Context, actor: &Actor, before: &Job, reverts: Option<&Rollout>) {
    let Some(job) =
        context.state().job(&before.key).filter(|job| job.spec().kind != JobKind::Batch).cloned()
    else {
        return;
    };
    let unfinished = before.rollout().filter(|rollout| rollout.state != RolloutState::Succeeded);
    let fallback = match unfinished {
        _ if reverts.is_some() => None,
        Some(rollout) if rollout.reverts.is_none() => rollout.fallback,
        _ => Some(before.current().number)
            .filter(|it| before.healthy() > 0 && *it < job.current().number),
    };
    let changed = groups_to_replace(context.state(), &job, fallback);
    if changed.is_empty() && !is_under_way(before) && reverts.is_none() {
        return;
    }
    // A change of count alone does not take back a promotion.
    let is_promoted = |group: &Name| {
        unfinished.is_some_and(|it| {
            it.state == RolloutState::Rolling
                && !job.differs_from(it.version, group)
                && RuleChange::since(&job, group, Some(it.version)).is_none()
        })
    };
    let groups = job
        .spec()
        .groups
        .iter()
        .filter(|(name, _)| changed.contains(name) && !is_promoted(name) && reverts.is_none());
    let canaries: BTreeMap<Name, u32> = groups
        .map(|(name, group)| (name.clone(), canaries::count(context.state(), &job, name, group)))
        .filter(|(_, count)| *count > 0)
        .collect();
    // A version that takes over from a rollout that waits has to wait too.
    let inherited = unfinished.iter().flat_map(|rollout| &rollout.awaits);
    let mut awaits = job.spec().life.depends_on.clone();
    awaits.retain(|name| {
        reverts.is_none()
            && job.life.after.iter().chain(inherited.clone()).any(|it| it == name)
            && dependencies::readiness(context.state(), &job, std::slice::from_ref(name))
                != Readiness::Ready
    });
    let rollout = Rollout {
        awaits,
        version: job.current().number,
        state: if canaries.is_empty() { RolloutState::Rolling } else { RolloutState::Canary },
        canary_indexes: canaries::first_choice(context.state(), &job, before, &canaries),
        canaries,
        fallback,
        reverts: reverts.map(|failed| failed.version),
        message: reverts.and_then(|failed| failed.message.clone()),
    };
    context.emit(
        actor,
        Some(job.current().seq),
        JobRolloutChanged { job: job.key.clone(), rollout },
    );
}

/// Starts a rollout for attempts of an old version that have turned up since the last one. False if
/// there is nothing for it to do.
pub(crate) fn resume(context: &mut Context, job: &Job) -> bool {
    let before = context.state().next_seq();
    if job.phase.is_active() && !job.is_paced() && !context.is_nearly_at_limit() {
        begin(context, &Actor::LIFECYCLE, job, None);
    }
    context.state().next_seq() > before
}

fn groups_to_replace<'a>(state: &State, job: &'a Job, fallback: Option<u32>) -> BTreeSet<&'a Name> {
    let has_old = |group: &&Name| {
        let change = RuleChange::since(job, group, fallback);
        let attempts = state.attempts_of_group_from(job, group, 0);
        let mut staying = attempts.filter(|it| it.is_staying() && !job.is_surplus(it));
        staying.any(|attempt| is_old(state, job, change.as_ref(), attempt))
    };
    job.spec().groups.keys().filter(has_old).collect()
}

pub(crate) fn promote(context: &mut Context, actor: &Actor, job: &Job) -> Result<(), Refusal> {
    let refuse = |why: String| {
        Err(Refusal::new(RefusalKind::Conflict, format!("cannot promote {}: {why}", job.key)))
    };
    let Some(rollout) = job.rollout().filter(|rollout| rollout.state.is_unpromoted()) else {
        return refuse("it has no canaries that wait for that".into());
    };
    if let Some(awaited) = rollout.awaits.first() {
        return refuse(format!("its rollout waits for {awaited}"));
    }
    match unproven_canaries(context.state(), job, rollout, context.now()) {
        0 => change(
            context,
            actor,
            None,
            job,
            Rollout { state: RolloutState::Rolling, ..rollout.clone() },
        ),
        unproven => return refuse(format!("{unproven} of its canaries are not healthy yet")),
    };
    Ok(())
}

fn unproven_canaries(state: &State, job: &Job, rollout: &Rollout, now: Timestamp) -> usize {
    let groups =
        rollout.canaries.keys().filter_map(|name| Some((name, job.spec().groups.get(name)?)));
    let canaries = groups.flat_map(|(name, group)| {
        let in_place = job.canaries_in_place(name).iter().copied();
        (group.count..job.count_of(name)).chain(in_place).map(move |index| (name, group, index))
    });
    let is_unproven = |(name, group, index): &(&Name, &orch_core::spec::GroupSpec, u32)| {
        let latest = state
            .attempts_of_instance(job, name, *index)
            .last()
            .filter(|attempt| !job.is_outdated(attempt));
        latest.and_then(|attempt| proven_at(attempt, &group.life.update)).is_none_or(|at| at > now)
    };
    canaries.filter(is_unproven).count()
}

fn change(
    context: &mut Context,
    actor: &Actor,
    cause: Option<Seq>,
    job: &Job,
    rollout: Rollout,
) -> Seq {
    context.emit(actor, cause, JobRolloutChanged { job: job.key.clone(), rollout })
}

/// Returns when to look again, unless an event has been emitted that brings that about.
fn review(context: &mut Context, demand: &Demand, job: &Job) -> Option<Timestamp> {
    let (record, now, actor) = (job.life.rollout.as_ref()?, context.now(), &Actor::LIFECYCLE);
    let (rollout, groups) = (&record.rollout, &job.spec().groups);
    let enter = |context: &mut Context, state, cause| {
        let next = Rollout { state, awaits: Vec::new(), ..rollout.clone() };
        change(context, actor, Some(cause), job, next);
        None
    };
    if !job.phase.is_active() {
        return enter(context, RolloutState::Cancelled, job.phase_seq);
    }
    if !rollout.awaits.is_empty() {
        match dependencies::readiness(context.state(), job, &rollout.awaits) {
            Readiness::Ready => return enter(context, rollout.state, record.seq),
            Readiness::Waiting(_) => {}
            Readiness::Never(why) => {
                let reverts = groups.values().any(|group| group.life.update.auto_revert);
                fail(context, job, rollout, reverts, record.seq, why);
            }
        }
        return None;
    }
    if let Some(canary_indexes) = canaries::new_choice(context.state(), demand, job, rollout) {
        let next = Rollout { canary_indexes, ..rollout.clone() };
        change(context, actor, Some(job.changed_seq), job, next);
        return None;
    }
    let progress: Vec<_> = groups
        .iter()
        .map(|(name, group)| (name, &group.life.update, Progress::of(context, demand, job, name)))
        .collect();
    let mut next_due = None;
    for (name, strategy, progress) in &progress {
        let deadline = progress.deadline(job, record, name, strategy);
        let stalled = deadline.filter(|deadline| *deadline <= now).map(|_| {
            let why = job
                .blocked
                .get(*name)
                .or(progress.awaited.as_ref())
                .map_or(String::new(), |why| format!(": {why}"));
            let within = strategy.progress_deadline_ms;
            (record.seq, format!("{}/{name} made no progress for {within}{why}", job.key.name))
        });
        if let Some((cause, message)) = progress.failure.clone().or(stalled) {
            fail(context, job, rollout, strategy.auto_revert, cause, crate::bounded(message));
            return None;
        }
        next_due = [next_due, deadline, progress.next_due].into_iter().flatten().min();
    }

    if rollout.state.is_unpromoted() {
        let is_automatic = rollout
            .canaries
            .keys()
            .all(|name| groups.get(name).is_some_and(|group| group.life.update.auto_promote));
        let state = match unproven_canaries(context.state(), job, rollout, now) {
            0 if is_automatic => RolloutState::Rolling,
            0 => RolloutState::Promotable,
            _ => RolloutState::Canary,
        };
        if state != rollout.state {
            return enter(context, state, job.changed_seq);
        }
    } else if progress.iter().all(|(.., it)| it.is_through()) {
        return enter(context, RolloutState::Succeeded, job.changed_seq);
    }
    next_due
}

fn fail(
    context: &mut Context,
    job: &Job,
    rollout: &Rollout,
    auto_revert: bool,
    cause: Seq,
    message: String,
) {
    let actor = &Actor::LIFECYCLE;
    let (state, message) = (RolloutState::Failed, Some(message));
    let failed = Rollout { state, message, awaits: Vec::new(), ..rollout.clone() };
    let seq = change(context, actor, Some(cause), job, failed.clone());
    // A version that gives the job more rights than its last submitter had is not brought back unasked.
    let fallback =
        rollout.fallback.filter(|_| auto_revert).and_then(|version| job.version(version));
    let fallback = fallback.map(|it| with_present_counts(job, &it.spec));
    let fallback = fallback.filter(|it| volume_guard::check_spec(context.state(), it).is_ok());
    if let Some(fallback) = fallback.filter(|spec| spec.unprivileged || !job.spec().unprivileged) {
        add_version(context, actor, Some(seq), job, &fallback);
        begin(context, actor, job, Some(&failed));
    }
}
