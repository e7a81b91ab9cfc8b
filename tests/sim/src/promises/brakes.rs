//! What orch does by itself backs off, goes in turns, and does not undo what it has just done.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, Event, EvictionReason, Fact, JobEvicted, JobKey, JobScheduled, JobStateUpdated, Millis,
    MoveStage, Name, Seq, State, Timestamp,
    spec::{Reschedule, Until},
    state::{Attempt, Job},
};

use crate::{Checked, ensure, names::name};

const AT_ONCE: Millis = Millis(1000);

#[derive(Default)]
pub(super) struct Brakes {
    /// The last event that may have given the scheduler a reason to change its mind.
    news: Seq,
    /// The last offer of each job.
    offered: BTreeMap<JobKey, Seq>,
    /// Hosts that have left an offer unanswered, and have not been heard of since.
    unheard: BTreeSet<Name>,
}

impl Brakes {
    pub(super) fn judge(&mut self, state: &State, now: Timestamp, event: &Event) -> Checked {
        let is_news = match &event.fact {
            Fact::JobBid(_) => false,
            // A job that runs with this one has had no host until now.
            Fact::JobScheduled(it) => {
                state.jobs().any(|other| other.spec().scheduling.run_with.contains(&it.job.name))
            }
            Fact::JobStateUpdated(it) => {
                it.status.state.has_ended() || lets_a_group_start(state, it)
            }
            _ => event.actor != Actor::SCHEDULER,
        };
        self.news = if is_news { state.next_seq() } else { self.news };
        match &event.fact {
            Fact::JobOfferClosed(it) => self.unheard.extend(it.silent.iter().cloned()),
            Fact::JobBid(it) => drop(self.unheard.remove(&it.host)),
            _ => {}
        }
        let Some(job) = event.fact.job().and_then(|key| state.job(key)) else { return Ok(()) };
        match &event.fact {
            Fact::JobOffered(_) => drop(self.offered.insert(job.key.clone(), state.next_seq())),
            Fact::JobScheduled(placed) => backs_off(state, now, job, placed)?,
            Fact::JobEvicted(evicted) => match (state.attempt(evicted.attempt), evicted.reason) {
                (Some(it), EvictionReason::Restarted) => has_its_turn(state, job, it)?,
                (Some(it), EvictionReason::Preempted | EvictionReason::Reclaimed)
                    if !self.may_have_gained_a_host(state, evicted) =>
                {
                    self.keeps_its_room(now, it)?
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    /// A silent host's return is news that leaves no event. It can lead to evictions on other
    /// hosts only for a gang, or for room under a cap.
    fn may_have_gained_a_host(&self, state: &State, evicted: &JobEvicted) -> bool {
        let newcomer = evicted.message.as_ref().and_then(|it| it.strip_prefix("to make room for "));
        let newcomer = newcomer.and_then(|it| state.job(&evicted.job.sibling(&name(it))));
        !self.unheard.is_empty()
            && newcomer.map(|it| it.spec()).is_some_and(|spec| {
                spec.gang_size() > 1
                    || state.queue(&spec.scheduling.queue).is_some_and(|it| !it.cap.is_empty())
            })
    }

    fn keeps_its_room(&self, now: Timestamp, attempt: &Attempt) -> Checked {
        let offer = self.offered.get(&attempt.job);
        let is_undone = offer.is_some_and(|it| (self.news..attempt.seq).contains(it))
            && now < attempt.placed_time + AT_ONCE;
        ensure(!is_undone, || "it is placed and evicted at once, though nothing has changed".into())
    }
}

/// Whether an attempt turns healthy that another group of its job waits for. That group is new work.
fn lets_a_group_start(state: &State, updated: &JobStateUpdated) -> bool {
    let groups = state.job(&updated.job).into_iter().flat_map(|job| job.spec().groups.values());
    let mut awaited = groups.filter_map(|group| group.life.depends_on.as_ref());
    !updated.status.unhealthy
        && state.attempt(updated.attempt).is_some_and(|it| !it.is_healthy())
        && awaited.any(|it| it.until == Until::Healthy && it.groups.contains(&updated.group))
}

fn backs_off(state: &State, now: Timestamp, job: &Job, placed: &JobScheduled) -> Checked {
    let failed = state.attempts_of_instance(job, &placed.group, placed.index).last().filter(|it| {
        it.has_failed()
            && !it.discarded
            && it.version == job.current().number
            && it.updated_seq > job.life.resumed_seq
    });
    let Some((failed, group)) = failed.zip(job.spec().groups.get(&placed.group)) else {
        return Ok(());
    };
    let policy = group.life.reschedule.unwrap_or(Reschedule::native(job.spec().kind));
    ensure(failed.updated_time + policy.delay_ms <= now, || {
        "a failed instance is placed again before its delay is over".into()
    })
}

/// A restart in turns takes a healthy instance out of service only while few enough are out.
fn has_its_turn(state: &State, job: &Job, attempt: &Attempt) -> Checked {
    let Some(group) = job.spec().groups.get(&attempt.group) else { return Ok(()) };
    let copies = |index| state.attempts_of_instance(job, &attempt.group, index);
    let is_out = |index: &u32| {
        copies(*index).any(|it| it.is_live()) && !copies(*index).any(|it| it.is_healthy())
    };
    let is_replaced = copies(attempt.index).any(|it| it.id != attempt.id && it.is_staying());
    if attempt.moving != Some(MoveStage::Restarting)
        || attempt.discarded
        || !attempt.is_healthy()
        || is_replaced
    {
        return Ok(());
    }
    let (out, allowed) = ((0..group.count).filter(is_out).count(), group.life.update.max_parallel);
    ensure(allowed == 0 || out < allowed as usize, || {
        format!("a restart goes on while {out} instances are out of service")
    })
}
