//! What a submission does to the run of a job that is there already: how much of it stands.

use std::collections::BTreeSet;

use orch_core::{
    Actor, FormatVersion, InstanceState, JobPartRestarted, JobPhase, JobRecord, Name, Refusal, Seq,
    State,
    spec::{Action, GroupDependency, JobKind, JobSpec, Trigger, Until},
    state::{Eligibility, Job},
};

use super::conflict;
use crate::{
    controllers::lifecycle::dependencies::{self, Readiness},
    engine::context::Context,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// The run goes on, or stays completed.
    Keep,
    /// The run had ended, and goes on with what has not succeeded.
    Reopen,
    /// The groups that have changed are replaced.
    Update,
    /// Nothing of the run stands.
    Afresh,
}

/// None if it changes nothing.
pub(super) fn effect(
    state: &State,
    job: &Job,
    spec: &JobSpec,
    is_unchanged: bool,
    again: bool,
    after: &[Name],
) -> Result<Option<Effect>, Refusal> {
    use {Effect::*, JobPhase::*};
    let (key, was, wanted) = (&job.key, job.spec().kind, spec.kind);
    let is_over = job.phase.is_finished() || matches!(job.phase, Stopping | Completing);
    let is_harmless =
        job.spec().yields_like(spec) && !(is_over && asks_for_other_results(state, job, spec));
    let plain = match job.phase {
        _ if is_over && (again || job.purge) => Some(Afresh),
        Stopping | Stopped | Failed if is_unchanged => Some(Afresh),
        _ if is_unchanged => None,
        Completing | Completed if is_harmless && stays_completed(&state.record_of(job), spec) => {
            Some(Keep)
        }
        // The ranks that are to run need those that had succeeded.
        _ if is_over => {
            Some(if is_harmless && !spec.life.fails_together { Reopen } else { Afresh })
        }
        _ if was != wanted => {
            return Err(conflict(format!(
                "{key} is a {was} job; stop it before you submit it as a {wanted} job"
            )));
        }
        _ if job.spec().is_per_host() != spec.is_per_host() => {
            return Err(conflict(format!("stop {key} before you change its `every_host`")));
        }
        _ => Some(if is_harmless { Keep } else { Update }),
    };
    // Results from before and after a dependency's new run must not make up one run.
    let compared =
        if matches!(plain, Some(Reopen | Update)) { &spec.life.depends_on } else { after };
    let is_overtaken = plain == Some(Update) && wanted == JobKind::Batch && job.has_begun() && {
        dependencies::readiness(state, job, after) != Readiness::Ready
            || is_rolling_out(state, job, after)
    };
    if plain == Some(Afresh)
        || !(is_overtaken || dependencies::stale_for(state, spec, compared).is_some())
    {
        return Ok(plain);
    }
    if job.life.released && !job.phase.is_finished() && state.format() < FormatVersion::SECOND {
        return Err(conflict(format!(
            "{key} has started, and would have to wait again for the jobs that it depends on; \
             stop it first, or upgrade every server and host"
        )));
    }
    Ok(Some(Afresh))
}

fn is_rolling_out(state: &State, job: &Job, names: &[Name]) -> bool {
    let mut others = names.iter().filter_map(|name| state.job(&job.key.sibling(name)));
    others.any(|other| other.rollout().is_some_and(|rollout| rollout.state.is_under_way()))
}

/// Whether a finished job is now to build on another job, or to run elsewhere than it did.
fn asks_for_other_results(state: &State, job: &Job, spec: &JobSpec) -> bool {
    let old = job.spec();
    let mut groups = spec.groups.iter().zip(old.groups.values());
    spec.life.depends_on.iter().any(|name| !old.life.depends_on.contains(name))
        || waiting_for_more(old, spec).next().is_some()
        || groups.any(|((name, new), old)| {
            let rules = Eligibility::new(&new.rules);
            let is_allowed = |host| state.host(host).is_some_and(|it| rules.unmet(it).is_none());
            let attempts = state.attempts_of_group_from(job, name, 0);
            let mut succeeded = attempts.filter(|it| it.status.state == InstanceState::Succeeded);
            new.rules.constraints != old.rules.constraints
                && (job.retired_indexes(name).is_some()
                    || succeeded.any(|it| !is_allowed(&it.host)))
        })
}

/// Whether what has completed the job also completes this spec, which yields alike.
pub(super) fn stays_completed(record: &JobRecord, spec: &JobSpec) -> bool {
    let (mut succeeded, mut falls_short) = (0, false);
    for ((name, group), old) in spec.groups.iter().zip(&record.groups) {
        let own = old.succeeded_of(group.count);
        if own == group.count && own > 0 && completes_its_job(spec, name) {
            return true;
        }
        succeeded += u64::from(own);
        // It has more to do, or a lower count has taken a success away.
        falls_short |= own < group.count && (group.count > old.count || own < old.succeeded);
    }
    succeeded >= spec.life.min_success.map_or(spec.instances(), u64::from)
        || (record.enough == spec.enough_successes() && !falls_short)
}

fn completes_its_job(spec: &JobSpec, group: &Name) -> bool {
    let matches = |on: &Trigger| matches!(on, Trigger::GroupCompleted | Trigger::Any);
    let policy = spec.policies_of(group).find(|policy| policy.on.iter().any(matches));
    policy.is_some_and(|policy| policy.action == Action::Complete)
}

/// The groups of a batch job whose results no longer stand, beyond what their attempts' versions
/// tell. `job` is as it was.
pub(super) fn stale_groups(
    state: &State,
    job: &Job,
    spec: &JobSpec,
    effect: Effect,
) -> BTreeSet<Name> {
    if effect == Effect::Keep && matches!(job.phase, JobPhase::Completing | JobPhase::Completed) {
        return BTreeSet::new();
    }
    let both = |name: &Name| job.spec().groups.get(name).zip(spec.groups.get(name));
    let is_altered = |name: &&Name| {
        !spec.has_results()
            || job.spec().unprivileged != spec.unprivileged
            || both(name).is_none_or(|(old, new)| !old.yields_like(new))
    };
    let has_more_to_do = |name: &Name| {
        let has_failures = || state.attempts_of_group_from(job, name, 0).any(|it| it.has_failed());
        both(name).is_some_and(|(old, new)| old.count < new.count)
            || (effect == Effect::Reopen && has_failures())
    };
    let awaited = dependencies_of(spec).flat_map(|(_, dependency)| &dependency.groups);
    let retired = job.life.retired_results.iter().flat_map(|results| results.groups.keys());
    let altered = awaited.chain(retired).filter(is_altered);
    let stale = altered.chain(waiting_for_more(job.spec(), spec)).cloned().collect();
    with_those_built_on(spec, stale, has_more_to_do)
}

/// The groups that now wait for more than they did, and so may have run too early.
fn waiting_for_more<'a>(old: &'a JobSpec, new: &'a JobSpec) -> impl Iterator<Item = &'a Name> {
    let gained = dependencies_of(new).filter(|(name, new)| {
        let Some(group) = old.groups.get(*name) else { return false };
        group.life.depends_on.as_ref().is_none_or(|old| {
            new.groups.iter().any(|other| !old.groups.contains(other))
                || (old.any && !new.any)
                || (old.until != new.until && new.until == Until::Succeeded)
        })
    });
    gained.map(|(name, _)| name)
}

/// Restarts a group or one of its instances. What was built on a success among them runs again too.
pub(crate) fn restart_part(
    context: &mut Context,
    actor: &Actor,
    cause: Option<Seq>,
    job: &Job,
    part: JobPartRestarted,
) -> Seq {
    let group = part.group.clone();
    let had_succeeded = job.retired_indexes(&group).is_some()
        || context.state().attempts_of_group_from(job, &group, 0).any(|it| {
            part.index.is_none_or(|index| index == it.index)
                && it.status.state == InstanceState::Succeeded
        });
    let seq = context.emit(actor, cause, part);
    if had_succeeded && let Some(job) = context.state().job(&job.key).cloned() {
        let stale = with_those_built_on(job.spec(), BTreeSet::new(), |it| *it == group);
        discard(context, actor, Some(seq), &job, stale.iter());
    }
    seq
}

/// Adds the groups that build on a stale one, or on the results of one that has more to do.
pub(super) fn with_those_built_on(
    spec: &JobSpec,
    mut stale: BTreeSet<Name>,
    has_more_to_do: impl Fn(&Name) -> bool,
) -> BTreeSet<Name> {
    for (name, dependency) in dependencies_of(spec) {
        if dependency.until == Until::Succeeded && dependency.groups.iter().any(&has_more_to_do) {
            stale.insert(name.clone());
        }
    }
    while let Some((name, _)) = dependencies_of(spec).find(|(name, dependency)| {
        !stale.contains(*name) && dependency.groups.iter().any(|other| stale.contains(other))
    }) {
        stale.insert(name.clone());
    }
    stale
}

/// A batch job's groups that wait for others.
fn dependencies_of(spec: &JobSpec) -> impl Iterator<Item = (&Name, &GroupDependency)> {
    let groups = spec.groups.iter().filter(|_| spec.has_results());
    groups.filter_map(|(name, group)| Some((name, group.life.depends_on.as_ref()?)))
}

/// Takes these groups' results out of the count.
pub(super) fn discard<'a>(
    context: &mut Context,
    actor: &Actor,
    cause: Option<Seq>,
    job: &Job,
    groups: impl Iterator<Item = &'a Name>,
) {
    let has_any =
        |it: &&Name| job.group_tally(it).attempts > 0 || job.retired_indexes(it).is_some();
    for group in groups.filter(has_any) {
        let restarted = JobPartRestarted {
            job: job.key.clone(),
            group: group.clone(),
            index: None,
            in_turns: false,
            retries: job.life.retries,
            message: Some("its results, or those that it builds on, are out of date".into()),
        };
        context.emit(actor, cause, restarted);
    }
}
