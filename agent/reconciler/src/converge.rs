//! Brings each attempt that something has happened to one move closer to what the slice wants.

use orch_core::{
    AttemptId, AttemptStatus, InstanceState, Millis, Report, Timestamp,
    protocol::feed::Assignment,
    spec::{GroupSpec, Volume},
};

use super::{
    Action, Host, Link, REPEAT_AFTER, Reconciler,
    attempt::{Attempt, Saving, Sent, returned, without_record},
    claim::StopOrder,
    launch::launch,
};
use crate::run::Launch;

/// After so many reports, an attempt that keeps changing is reported at most this often.
const QUICK_REPORTS: u32 = 32;
const REPORT_EVERY: Millis = Millis(500);

impl Reconciler {
    pub(super) fn converge(&mut self, now: Timestamp, host: &impl Host) {
        // Claimed attempts go first, so that new ones find the room that they leave.
        let (claimed, mut unclaimed): (Vec<_>, Vec<_>) = std::mem::take(&mut self.dirty)
            .into_iter()
            .partition(|id| self.attempts.contains_key(id));
        let mut vacated = false;
        for id in claimed {
            vacated |= self.advance(id, now);
            self.follow_preflight(id);
            self.order_probes(id, now, host);
            self.act(id, now, host);
        }
        if vacated {
            unclaimed.splice(..0, std::mem::take(&mut self.crowded_out));
        }
        // Without a session the slice may be stale: the attempt could be another host's by now.
        if self.link == Link::Current {
            unclaimed.into_iter().for_each(|id| self.take_up(id, now, host));
        }
    }

    fn take_up(&mut self, id: AttemptId, now: Timestamp, host: &impl Host) {
        self.crowded_out.remove(&id);
        let assignment = self.slice.assignments.get(&id);
        let Some(assignment) = assignment.filter(|_| !self.attempts.contains_key(&id)) else {
            return;
        };
        let attempt = if let Some(verdict) = self.reason_not_to_start(assignment, host) {
            self.effects.actions.push(Action::Ended(id));
            Attempt::unstarted(assignment, self.settings.boot, verdict)
        } else if self.room.fits(assignment) && !self.unclaimed.is_stopping_any() {
            let mut attempt = Attempt::claimed(assignment, self.settings.boot, now);
            attempt.claim.progress.has_own_user = !self.shares_volumes_with_nobody(assignment);
            attempt.claim.progress.format = self.slice.format;
            attempt.claim.progress.cores = self.room.cores_for(assignment, host);
            self.room.occupy(&attempt.claim);
            attempt.holds_room = true;
            self.lease.attempts.extend(attempt.claim.is_leased().then_some(id));
            attempt
        } else {
            self.crowded_out.insert(id);
            return;
        };
        self.attempts.insert(id, attempt);
        self.saves.changed.insert(id);
    }

    /// A volume can change its owner only while no task that runs as `nobody` has it.
    fn shares_volumes_with_nobody(&self, new: &Assignment) -> bool {
        let is_shared = |group: &GroupSpec| group.volumes.values().any(|it| *it == Volume::Job);
        let mut others = self.attempts.values().filter(|it| !it.has_ended()).map(|it| &it.claim);
        is_shared(new.group())
            && others.any(|it| {
                let is_nobodys = it.spec.unprivileged && !it.progress.has_own_user;
                is_nobodys && it.spec.key() == new.spec.key() && is_shared(it.group())
            })
    }

    fn reason_not_to_start(
        &self,
        assignment: &Assignment,
        host: &impl Host,
    ) -> Option<AttemptStatus> {
        let placement = &assignment.placement;
        if assignment.status.state != InstanceState::Pending
            || host.has_traces_of(placement.attempt)
        {
            Some(without_record())
        } else if assignment.evicted {
            Some(AttemptStatus { state: InstanceState::Stopped, ..Default::default() })
        } else {
            self.obstacle_to(placement.ports.values().copied(), host).map(returned)
        }
    }

    /// Updates the claim. Says whether that freed the attempt's room.
    fn advance(&mut self, id: AttemptId, now: Timestamp) -> bool {
        let Some(attempt) = self.attempts.get_mut(&id) else { return false };
        if self.slice.cursor.is_some() && !attempt.has_ended() {
            match self.slice.assignments.get(&id) {
                None => attempt.order_stop(StopOrder::Orphaned),
                Some(assignment) if assignment.evicted => attempt.evict(now, assignment.warned),
                Some(assignment) => {
                    attempt.lose_vanished(&assignment.status, now);
                    attempt.set_time_limit(assignment.time_limit);
                }
            }
        }
        self.timers.extend(attempt.advance(now).map(|due_at| (due_at, id)));
        let vacates = attempt.holds_room && attempt.has_ended();
        if vacates {
            attempt.holds_room = false;
            self.room.vacate(&attempt.claim);
            self.lease.attempts.remove(&id);
            self.effects.actions.push(Action::Ended(id));
        }
        vacates
    }

    /// Does what the claim calls for, once the journal has answered for it.
    fn act(&mut self, id: AttemptId, now: Timestamp, host: &impl Host) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let assigned = self.slice.assignments.contains_key(&id);
        // While a hello is out, the leader may yet take this end in place of `lost`.
        if attempt.has_ended() && !assigned && self.link == Link::Current {
            self.effects.released.push(attempt.recollection(self.slice.format));
            self.attempts.remove(&id);
            self.saves.released.push(id);
            self.effects.actions.push(Action::Released(id));
            return;
        }
        for (at, tasks) in attempt.take_deadlines() {
            self.effects.actions.push(Action::SetDeadline { attempt: id, tasks, at });
        }
        match attempt.saving {
            Saving::Changed => {
                self.saves.changed.insert(id);
                return;
            }
            Saving::Writing => return,
            // A full disk must not keep a task from being stopped, or its end from being known.
            Saving::Failed => {}
            Saving::Saved
                if attempt.claim.is_leased() && !(assigned && self.lease.allows_launch(now)) => {}
            Saving::Saved => {
                // A first run found unlaunched after a restart may have been handed back.
                let is_ours = assigned || attempt.claim.progress.started_at.is_some();
                let due: Vec<_> =
                    attempt.unlaunched().filter(|run| run.run > 0 || is_ours).collect();
                for run in due {
                    attempt.launched(run);
                    let task_dir = host.task_dir(id, run.task);
                    let launch = launch(run, &attempt.claim, &self.settings, &task_dir);
                    let time_limit = attempt.time_left(run.task, now);
                    self.effects.actions.push(Action::Launch(Launch { time_limit, ..launch }));
                }
            }
        }
        let warnings = attempt.take_warnings().into_iter();
        self.effects.actions.extend(warnings.map(|(run, signal)| Action::Warn(run, signal)));
        let pre_stops = attempt.take_pre_stops();
        self.effects.actions.extend(attempt.take_stops().into_iter().map(Action::Stop));
        pre_stops.into_iter().for_each(|run| self.order_pre_stop(run, host));
        if self.link == Link::Current {
            self.report(id, now);
        }
    }

    fn report(&mut self, id: AttemptId, now: Timestamp) {
        let attempt = self.attempts.get_mut(&id).filter(|attempt| !attempt.is_in_flux());
        let (Some(attempt), Some(logged)) = (attempt, self.slice.assignments.get(&id)) else {
            return;
        };
        let status = attempt.status().in_format(self.slice.format);
        if status == logged.status {
            return;
        }
        let is_restless = logged.revision > QUICK_REPORTS && !status.state.has_ended();
        let due = attempt.sent.as_ref().filter(|_| is_restless).map(|sent| sent.at + REPORT_EVERY);
        if let Some(due) = due.filter(|due| now < *due) {
            self.timers.insert((due, id));
            return;
        }
        let revision = match attempt.sent.as_ref().filter(|sent| sent.revision > logged.revision) {
            Some(sent) if sent.status == status && now < sent.repeat_at => return,
            Some(sent) if sent.status == status => sent.revision,
            Some(sent) => sent.revision.saturating_add(1),
            None => logged.revision.saturating_add(1),
        };
        let repeat_at = now + REPEAT_AFTER;
        self.timers.insert((repeat_at, id));
        attempt.sent = Some(Sent { revision, status: status.clone(), at: now, repeat_at });
        self.effects.reports.push(Report::Status { attempt: id, revision, status });
    }
}
