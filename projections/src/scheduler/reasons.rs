//! Keeps true what the log says of why jobs wait.
//!
//! A change to hosts, queues or a job's reservation has the reasons worked out again. Work that comes
//! and goes does not, or each task's end would cost an event for each job that waits.

use std::collections::BTreeSet;

use orch_core::{Actor, Fact, JobBlocked, JobKey, Millis, Timestamp};

use super::Scheduler;
use crate::{engine::context::Context, scheduler::demand::Demand};

/// For what the change sets off to settle first.
const DELAY: Millis = Millis::seconds(1);
/// In each such time. With more jobs than this, only a reason's words are compared, not its numbers.
const JOBS_AT_ONCE: usize = 256;

#[derive(Default)]
pub(super) struct Reasons {
    doubted: BTreeSet<JobKey>,
    doubts_all: bool,
    pub due: Option<Timestamp>,
    pub are_wanted: bool,
}

impl Reasons {
    pub(super) fn new(are_wanted: bool) -> Self {
        Reasons { are_wanted, ..Reasons::default() }
    }

    pub(super) fn notice(&mut self, fact: &Fact, now: Timestamp) {
        use Fact::*;
        if matches!(
            fact,
            HostJoined(_)
                | HostLost(_)
                | HostRemoved(_)
                | HostCordoned(_)
                | HostMarked(_)
                | HostDrainStarted(_)
                | HostObstacleCleared(_)
                | QueueSet(_)
        ) {
            self.doubt_all(now);
        }
    }

    pub(super) fn doubt_all(&mut self, now: Timestamp) {
        self.doubts_all = true;
        self.look_soon(now);
    }

    pub(super) fn doubt(&mut self, job: JobKey, now: Timestamp) {
        self.doubted.extend(self.are_wanted.then_some(job));
        self.look_soon(now);
    }

    fn look_soon(&mut self, now: Timestamp) {
        self.due = self.due.or(self.are_wanted.then_some(now + DELAY));
    }
}

impl Scheduler {
    pub(super) fn review_reasons(&mut self, context: &mut Context, demand: &Demand) -> bool {
        if self.reasons.due.take_if(|due| *due <= context.now()).is_none() {
            return false;
        }
        if self.reasons.doubted.len() <= JOBS_AT_ONCE
            && std::mem::take(&mut self.reasons.doubts_all)
        {
            self.reasons.doubted.extend(self.waiting.jobs().chain(&self.short_of_room).cloned());
        }
        let is_exact = self.waiting.jobs().len() <= JOBS_AT_ONCE;
        let gist = |text: &str| {
            String::from_iter(text.chars().filter(|it| is_exact || it.is_alphabetic()))
        };
        for _ in 0..JOBS_AT_ONCE {
            let Some(key) =
                (!context.is_full()).then(|| self.reasons.doubted.pop_first()).flatten()
            else {
                break;
            };
            let Some(job) = context.state().job(&key).filter(|it| !it.blocked.is_empty()).cloned()
            else {
                continue;
            };
            let mut seen = BTreeSet::new();
            for wait in self.waits(context.state(), demand, &job) {
                if let Some((logged, message)) =
                    job.blocked.get(&wait.group).zip(wait.reason.map(crate::bounded))
                    && seen.insert(wait.group.clone())
                    && gist(logged) != gist(&message)
                {
                    context.emit(
                        &Actor::SCHEDULER,
                        None,
                        JobBlocked { job: key.clone(), group: wait.group, message },
                    );
                }
            }
        }
        let has_more = self.reasons.doubts_all || !self.reasons.doubted.is_empty();
        self.reasons.due = has_more.then(|| context.now() + DELAY);
        true
    }
}
