//! Which of an attempt's tasks may start, and which must stop.
//!
//! Both follow from the claim and from what is known to run, so a restarted agent picks up where the
//! last one was. A task waits until its turn, and is then claimed like any other run.

use orch_core::{
    EndReason, InstanceState, Millis, Timestamp,
    spec::{Hook, TaskRole},
};

use super::{Attempt, Process, ended, host_restarted};
use crate::claim::{Phase, StopOrder};

pub(super) fn is_poststop(role: TaskRole) -> bool {
    role.hook == Some(Hook::Poststop)
}

/// The tasks that sidecars are there for.
pub(super) fn is_work(role: TaskRole) -> bool {
    !role.sidecar && !is_poststop(role)
}

impl Attempt {
    pub(super) fn role(&self, position: usize) -> TaskRole {
        self.claim.task(position).role
    }

    pub(super) fn phase(&self, position: usize) -> Phase {
        self.claim.progress.tasks[position].phase
    }

    pub(super) fn those(&self, wanted: impl Fn(TaskRole) -> bool) -> impl Iterator<Item = usize> {
        let tasks = self.claim.group().tasks.values().zip(0..self.runs.len());
        tasks.filter(move |(task, _)| wanted(task.role)).map(|(_, position)| position)
    }

    pub(super) fn have_ended(&self, wanted: impl Fn(TaskRole) -> bool) -> bool {
        self.those(wanted).all(|position| matches!(self.phase(position), Phase::Ended(_)))
    }

    pub(super) fn is_running(&self, position: usize) -> bool {
        matches!(self.runs[position].process, Process::Running(_))
    }

    pub(super) fn leader(&self) -> Option<usize> {
        self.those(|role| role.leader).next()
    }

    /// The work has to end, whether or not it is done.
    pub(super) fn is_ending(&self) -> bool {
        self.is_stopping() || (self.leader().is_some() && self.have_ended(|role| role.leader))
    }

    /// An eviction waits out the shutdown delay, for as long as there is something to serve.
    pub(crate) fn evict(&mut self, now: Timestamp, is_warned: bool) {
        let notice = self.claim.group().warning.filter(|_| is_warned).map(|it| it.before_ms);
        let delay = self.claim.group().shutdown_delay_ms.max(notice.unwrap_or_default());
        if delay == Millis(0) {
            self.order_stop(StopOrder::Evicted);
        } else if self.claim.progress.stop_at.is_none() {
            self.change().stop_at = Some(now + delay);
            self.change().is_warned_of_eviction = notice.is_some();
        }
    }

    /// Moves the tasks on. Gives the next time at which something comes due.
    pub(crate) fn advance(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.has_ended() {
            return None;
        }
        self.note_start(now);
        self.keep_deadlines(now);
        // One task's move can make way for another's.
        while (0..self.runs.len()).any(|position| self.move_on(position, now)) {}
        let (renewal, warning) = (self.renew(now), self.warn(now));
        let progress = &self.claim.progress;
        let restarts = progress.tasks.iter().filter_map(|task| match task.phase {
            Phase::BackingOff { until, .. } => Some(until),
            _ => None,
        });
        let deadlines =
            [progress.stop_at, self.work_deadline(), progress.poststop_until, renewal, warning];
        let times = restarts.chain(deadlines.into_iter().flatten());
        times.filter(|at| *at > now && !self.has_ended()).min()
    }

    pub(super) fn work_deadline(&self) -> Option<Timestamp> {
        Some(self.claim.progress.started_at? + self.claim.time_limit()?)
    }

    fn keep_deadlines(&mut self, now: Timestamp) {
        let is_due = |deadline: Option<Timestamp>| deadline.is_some_and(|at| at <= now);
        let progress = &self.claim.progress;
        let serves =
            self.those(TaskRole::is_main).any(|main| self.runs[main].process != Process::Absent);
        if progress.stop_at.is_some() && (is_due(progress.stop_at) || !serves) {
            self.order_stop(StopOrder::Evicted);
        }
        // A run that is still being adopted may have ended in time.
        if self.rebooted || self.adopting().next().is_some() {
            return;
        }
        if is_due(self.work_deadline()) && !self.is_ending() && !self.have_ended(is_work) {
            self.work_timed_out();
        }
        if is_due(self.claim.progress.poststop_until) && !self.claim.progress.poststop_is_over {
            self.poststop_timed_out();
        }
    }

    /// A supervisor has stopped this task at its deadline.
    pub(super) fn task_timed_out(&mut self, position: usize) {
        match is_poststop(self.role(position)) {
            true => self.poststop_timed_out(),
            false if self.is_ending() || self.have_ended(is_work) => {}
            false => self.work_timed_out(),
        }
    }

    fn work_timed_out(&mut self) {
        let limit = self.claim.time_limit().unwrap_or_default();
        let message = format!("timed out after {limit}");
        self.decide(ended(InstanceState::Failed, Some(EndReason::TimedOut), message));
    }

    fn poststop_timed_out(&mut self) {
        self.change().poststop_is_over = true;
        if self.rests_on_poststop() {
            let limit = self.claim.group().poststop_timeout();
            let message = format!("its poststop tasks timed out after {limit}");
            self.decide(ended(InstanceState::Failed, Some(EndReason::TimedOut), message));
        }
    }

    /// How long its supervisor gives a run that is launched now.
    pub(crate) fn time_left(&self, task: u32, now: Timestamp) -> Option<Millis> {
        let (limit, deadline) = match is_poststop(self.role(task as usize)) {
            true => (None, self.claim.progress.poststop_until),
            false => (self.claim.time_limit(), self.work_deadline()),
        };
        let left = deadline.map(|at| at.since(now)).or(limit)?;
        Some(Millis(left.0.saturating_add(self.pre_stop_time(task as usize).0)))
    }

    /// Notes the start of the first task, if anything depends on it.
    fn note_start(&mut self, now: Timestamp) {
        let has_hooks = self.those(|role| !role.is_main()).next().is_some();
        let has_limit =
            self.claim.time_limit().is_some() || self.claim.progress.time_limit.is_some();
        let matters = has_hooks || has_limit;
        if !matters || self.claim.progress.started_at.is_some() {
            return;
        }
        if let Some(first) = (0..self.runs.len()).find(|position| self.has_started(*position)) {
            // An adopted run may have started at any time since its claim.
            let claimed_at = self.claim.progress.tasks[first].interval_start;
            self.change().started_at = Some(if self.has_launched { now } else { claimed_at });
        }
    }

    pub(super) fn has_started(&self, position: usize) -> bool {
        self.is_running(position) || self.claim.progress.tasks[position].exit_code.is_some()
    }

    /// Ends or claims a task that has no process. Says whether it did.
    fn move_on(&mut self, position: usize, now: Timestamp) -> bool {
        let phase = self.phase(position);
        if self.runs[position].process != Process::Absent || matches!(phase, Phase::Ended(_)) {
            return false;
        }
        if self.rebooted && !self.is_stopping() && !self.is_needless(position) {
            self.decide(host_restarted());
        }
        match phase {
            _ if self.is_needless(position) => {
                self.change().tasks[position].phase = Phase::Ended(InstanceState::Stopped);
            }
            Phase::BackingOff { until, .. } if until <= now => {
                let task = &mut self.change().tasks[position];
                (task.run, task.phase) = (task.run + 1, Phase::Claimed { at: now });
                (task.failed_check, task.failed_pre_stop) = (None, None);
            }
            Phase::Waiting if self.has_its_turn(position) => {
                if is_poststop(self.role(position)) {
                    let until = now + self.claim.group().poststop_timeout();
                    self.change().poststop_until.get_or_insert(until);
                }
                let task = &mut self.change().tasks[position];
                (task.phase, task.interval_start) = (Phase::Claimed { at: now }, now);
            }
            _ => return false,
        }
        true
    }

    /// Whether a task that has no process should never get one.
    fn is_needless(&self, position: usize) -> bool {
        let (role, progress) = (self.role(position), &self.claim.progress);
        if !is_poststop(role) {
            return self.is_ending() || self.have_ended(is_work);
        }
        let none_started = progress.started_at.is_none() || self.claim.group().hold;
        let nothing_ran = none_started && self.have_ended(|it| !is_poststop(it));
        let retries = matches!(self.phase(position), Phase::BackingOff { .. });
        nothing_ran || self.bars_poststop() || (self.is_stopping() && (retries || self.rebooted))
    }

    /// Their time is up, or they would run beside a replacement that was promised to be alone.
    fn bars_poststop(&self) -> bool {
        let progress = &self.claim.progress;
        let cut_off =
            progress.verdict.as_ref().and_then(|it| it.reason) == Some(EndReason::HostLost);
        progress.poststop_is_over || (self.claim.is_leased() && (cut_off || self.is_orphan()))
    }

    fn has_its_turn(&self, position: usize) -> bool {
        let role = self.role(position);
        match role.hook {
            // Its driver loads a held unit, and does not start it.
            _ if self.claim.group().hold => {
                self.claim.task(position).unit.is_some() && !is_poststop(role)
            }
            None | Some(Hook::Prestart) => self.awaited_prestart(position).is_none(),
            Some(Hook::Poststart) => {
                self.those(TaskRole::is_main).all(|main| self.has_started(main))
            }
            Some(Hook::Poststop) => self.have_ended(|other| !is_poststop(other)),
        }
    }

    /// The first prestart task that this one has yet to wait for.
    pub(super) fn awaited_prestart(&self, position: usize) -> Option<usize> {
        let role = self.role(position);
        let goes_first = move |other: TaskRole| {
            other.hook == Some(Hook::Prestart) && (role.is_main() || other.order < role.order)
        };
        let is_ready = |other: usize| {
            self.phase(other) == Phase::Ended(InstanceState::Succeeded)
                || (self.role(other).sidecar
                    && self.is_running(other)
                    && (!self.role(other).wait_for_checks || self.passes_its_checks(other)))
        };
        let awaited = self.those(goes_first).filter(|other| !is_ready(*other));
        awaited.min_by_key(|other| self.role(*other).order)
    }

    /// The leader stops first, then the rest of the work, and the sidecars last.
    pub(super) fn must_stop(&self, position: usize) -> bool {
        let role = self.role(position);
        if self.claim.progress.tasks[position].failed_check.is_some()
            || self.is_being_renewed(position)
        {
            true
        } else if is_poststop(role) {
            self.bars_poststop()
        } else if role.sidecar {
            self.have_ended(is_work)
        } else {
            self.is_ending() && (role.leader || self.have_ended(|other| other.leader))
        }
    }

    /// Whether an exit now may come of the end of another task, and so says nothing of its own.
    pub(super) fn is_being_left(&self, position: usize) -> bool {
        let role = self.role(position);
        match role.sidecar {
            true => self.is_ending() || self.have_ended(is_work),
            false => is_work(role) && !role.leader && self.leader().is_some() && self.is_ending(),
        }
    }

    pub(super) fn bears_on_result(&self, position: usize) -> bool {
        !is_poststop(self.role(position)) || self.rests_on_poststop()
    }

    /// A poststop task cannot change the result of work that a stop has cut short.
    fn rests_on_poststop(&self) -> bool {
        let succeeded = |position| self.phase(position) == Phase::Ended(InstanceState::Succeeded);
        let is_done = self.leader().map_or(self.those(is_work).all(succeeded), succeeded);
        is_done || !self.is_stopping()
    }
}
