//! Commands about jobs of which only a record is left.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Actor, Fact, FormatVersion, GroupRecord, JobPhase, JobRecord, JobRemembered, JobSubmitted,
    Name, Refusal, RefusalKind, RetiredResults, Seq, State, spec::JobSpec,
};

use super::{conflict, reruns};
use crate::{controllers::lifecycle::dependencies, engine::context::Context};

/// What a submission comes to if the job is not live: as little as it would if the job were.
/// `afresh` runs all of it.
pub(super) fn resubmit(
    state: &State,
    spec: &JobSpec,
    afresh: JobSubmitted,
) -> Result<Option<Fact>, Refusal> {
    let is_stale = |names: &[Name]| dependencies::stale_for(state, spec, names).is_some();
    let Some(record) = state.retired().get(&afresh.job).filter(|_| !is_stale(&afresh.after)) else {
        return Ok(Some(afresh.into()));
    };
    let is_completed = record.phase == JobPhase::Completed;
    if record.spec_hash == afresh.spec_hash {
        return Ok((!is_completed).then(|| afresh.into()));
    } else if record.work_hash.is_none() || record.work_hash != spec.work_hash() {
        return Ok(Some(afresh.into()));
    } else if is_completed && reruns::stays_completed(record, spec) {
        let groups = record.groups.iter().zip(spec.groups.values()).map(|(old, new)| GroupRecord {
            count: new.count,
            succeeded: if new.count == old.count {
                old.succeeded
            } else {
                old.succeeded_of(new.count)
            },
            ..old.clone()
        });
        let record = JobRecord {
            version: afresh.version,
            spec_hash: afresh.spec_hash,
            enough: spec.enough_successes(),
            groups: groups.collect(),
            ..JobRecord::clone(record)
        };
        return Ok(Some(JobRemembered { job: afresh.job, record: Arc::new(record) }.into()));
    } else if is_stale(&spec.life.depends_on) {
        return Ok(Some(afresh.into()));
    }
    keeping_results(record, spec, afresh).map(|submitted| Some(submitted.into()))
}

/// `spec` yields alike.
pub(super) fn keeping_results(
    record: &JobRecord,
    spec: &JobSpec,
    afresh: JobSubmitted,
) -> Result<JobSubmitted, Refusal> {
    if record.groups.iter().any(|it| it.succeeded_of(it.count) < it.succeeded) {
        return Err(conflict(format!(
            "{} has retired, and its successes were too scattered to be kept; --again runs all of it",
            afresh.job
        )));
    }
    Ok(JobSubmitted { retired_results: results(record, spec), ..afresh })
}

/// Those that stand under `spec`, which yields alike.
fn results(record: &JobRecord, spec: &JobSpec) -> Option<Arc<RetiredResults>> {
    let old: BTreeMap<&Name, &GroupRecord> = spec.groups.keys().zip(&record.groups).collect();
    let has_more_to_do = |name: &Name| {
        let (old, count) = (old[name], spec.groups[name].count);
        old.succeeded_of(count) < count
    };
    let stale = reruns::with_those_built_on(spec, BTreeSet::new(), has_more_to_do);
    let kept = old.iter().filter(|(name, it)| !stale.contains(**name) && !it.indexes.is_empty());
    let groups: BTreeMap<_, _> =
        kept.map(|(name, it)| (Name::clone(name), it.indexes.clone())).collect();
    let begun_seq = record.begun_seq.unwrap_or(record.phase_seq);
    (!groups.is_empty()).then(|| Arc::new(RetiredResults { begun_seq, groups }))
}

/// A job that the state knows is passed over.
pub(super) fn remember(
    context: &mut Context,
    actor: &Actor,
    jobs: &[JobRemembered],
    as_of: Seq,
) -> Result<(), Refusal> {
    let not_now = |why: &str| Err(Refusal::new(RefusalKind::Unavailable, why));
    if context.state().format() < FormatVersion::SECOND {
        return not_now("retired jobs get their records once every server and host is upgraded");
    } else if context.state().retired().last_purge >= as_of {
        return not_now("a job was purged while a retired one was looked up; try again");
    }
    for remembered in jobs {
        if !context.state().knows(&remembered.job) && !context.is_nearly_at_limit() {
            context.emit(actor, Some(remembered.record.phase_seq), remembered.clone());
        }
    }
    Ok(())
}
