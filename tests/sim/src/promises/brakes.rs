//! What orch does by itself backs off, goes in turns, and does not undo what it has just done.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Actor, Event, EvictionReason, Fact, InstanceState, JobKey, JobScheduled, Millis, MoveStage,
    Seq, State, Timestamp,
    spec::Reschedule,
    state::{Attempt, Job},
};

use crate::{Checked, ensure, names::name};

const AT_ONCE: Millis = Millis(1000);

#[derive(Default)]
pub(super) struct Brakes {
    /// The last event that may have given the scheduler a reason to change its mind.
    news: Seq,
    /// The last offer of each job for which room has been cleared, by evictions or a reservation.
    offered: BTreeMap<JobKey, Seq>,
    /// Those that have yet to get that offer, with nothing unforeseen since.
    cleared_for: BTreeSet<JobKey>,
    /// Those that have lost such room at once, since then. A job with a better right may come once.
    undone: BTreeMap<JobKey, Seq>,
}

impl Brakes {
    pub(super) fn judge(&mut self, state: &State, now: Timestamp, event: &Event) -> Checked {
        let is_news = match &event.fact {
            Fact::JobBid(_) => false,
            // A job that runs with this one has had no host until now.
            Fact::JobScheduled(it) => {
                state.jobs().any(|other| other.spec().scheduling.run_with.contains(&it.job.name))
            }
            Fact::JobStateUpdated(it) => it.status.state.has_ended(),
            _ => event.actor != Actor::SCHEDULER,
        };
        self.news = if is_news { state.next_seq() } else { self.news };
        let is_a_surprise = match &event.fact {
            Fact::JobStateUpdated(it) => {
                matches!(it.status.state, InstanceState::Lost | InstanceState::Failed)
            }
            fact => event.request.is_some() || fact.job().is_none(),
        };
        if is_a_surprise {
            self.cleared_for.clear();
            self.undone.clear();
        }
        let Some(job) = event.fact.job().and_then(|key| state.job(key)) else { return Ok(()) };
        match &event.fact {
            Fact::JobBlocked(it) if it.message.contains("room is being reserved") => {
                self.cleared_for.insert(job.key.clone());
            }
            Fact::JobOffered(_) if self.cleared_for.remove(&job.key) => {
                self.offered.insert(job.key.clone(), state.next_seq());
            }
            Fact::JobOffered(_) => drop(self.offered.remove(&job.key)),
            Fact::JobScheduled(placed) => backs_off(state, now, job, placed)?,
            Fact::JobEvicted(evicted) => match (state.attempt(evicted.attempt), evicted.reason) {
                (Some(it), EvictionReason::Restarted) => has_its_turn(state, job, it)?,
                (Some(it), EvictionReason::Preempted | EvictionReason::Reclaimed) => {
                    let mut said = evicted.message.iter();
                    let newcomer = said.find_map(|it| it.strip_prefix("to make room for "));
                    self.cleared_for.extend(newcomer.map(|it| job.key.sibling(&name(it))));
                    self.keeps_its_room(now, it)?
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn keeps_its_room(&mut self, now: Timestamp, attempt: &Attempt) -> Checked {
        let offered = self.offered.get(&attempt.job).copied();
        let undone = offered.filter(|offer| {
            (self.news..attempt.seq).contains(offer) && now < attempt.placed_time + AT_ONCE
        });
        let earlier = undone.and_then(|offer| self.undone.insert(attempt.job.clone(), offer));
        ensure(earlier.is_none() || earlier == undone, || {
            "room is cleared for it again, and again it is evicted at once".into()
        })
    }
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
