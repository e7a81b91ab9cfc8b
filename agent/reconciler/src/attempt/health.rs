//! When to probe, and what the results add up to.
//!
//! Each check's standing is in the claim, so a restarted agent goes on from it and reports nothing
//! new. Only the counts towards the next change are lost.

use orch_core::{
    Millis, Timestamp,
    spec::{CheckRole, TaskRole},
};

use super::{Attempt, cut};
use crate::{
    ProbeId,
    claim::{Phase, Standing},
    run::RunId,
};

/// The shortest wait between probes of a task that has just started.
const QUICKEST: Millis = Millis(25);
/// Until its first success a check waits this part of its age, so a pass is seen that much late.
const PARTS_OF_AGE: u64 = 10;
/// Each change of the reason for one failure is an event, and the reason may hold a counter.
const MAX_REWORDINGS: u32 = 3;

/// One check of tasks that run.
#[derive(Clone, Default)]
pub(super) struct Probing {
    since: Timestamp,
    next_at: Timestamp,
    in_flight: Option<u64>,
    has_succeeded: bool,
    successes: u32,
    failures: u32,
    rewordings: u32,
    /// Failures towards a restart, and when the next one may count.
    strikes: u32,
    next_strike_at: Timestamp,
}

impl Attempt {
    /// The tasks that a check is about, without those that have ended for good.
    fn subjects(&self, check: usize) -> Vec<usize> {
        let group = self.claim.group();
        let mut subjects: Vec<usize> = match &group.checks[check].task {
            Some(name) => group.tasks.keys().position(|own| own == name).into_iter().collect(),
            None => self.those(TaskRole::is_main).collect(),
        };
        let tasks = &self.claim.progress.tasks;
        subjects.retain(|at| tasks.get(*at).is_some_and(|it| !matches!(it.phase, Phase::Ended(_))));
        subjects
    }

    /// The run in which the check's command would run, if it is to be probed at all.
    fn probed_run(&self, check: usize) -> Option<RunId> {
        let (subjects, tasks) = (self.subjects(check), &self.claim.progress.tasks);
        let is_up = |at: &usize| self.is_running(*at) && tasks[*at].failed_check.is_none();
        let first =
            *subjects.first().filter(|_| subjects.iter().all(is_up) && !self.is_ending())?;
        Some(RunId { attempt: self.claim.id(), task: first as u32, run: tasks[first].run })
    }

    /// A startup check has its turn until it passes, and the others of its tasks from then on.
    fn has_turn(&self, check: usize) -> bool {
        let checks = &self.claim.group().checks;
        let is_starting = |at: usize| {
            checks[at].role == CheckRole::Startup
                && self.claim.progress.checks[at] != Standing::Passing
        };
        let shares_a_task =
            |at: usize| self.subjects(at).iter().any(|it| self.subjects(check).contains(it));
        match checks[check].role {
            CheckRole::Startup => is_starting(check),
            _ => !(0..checks.len()).any(|at| is_starting(at) && shares_a_task(at)),
        }
    }

    pub(crate) fn take_probes(&mut self, now: Timestamp) -> Vec<(ProbeId, RunId)> {
        let mut due = Vec::new();
        for check in 0..self.probing.len() {
            let Some(run) = self.probed_run(check).filter(|_| self.has_turn(check)) else {
                self.probing[check] = None;
                continue;
            };
            let grace = self.claim.group().checks[check].restart.map(|it| it.grace_ms);
            let has_succeeded = self.claim.progress.checks[check] == Standing::Passing;
            let delay = self.claim.group().checks[check].delay_ms;
            let probing = self.probing[check].get_or_insert(Probing {
                since: now,
                next_at: if has_succeeded { now } else { now + delay },
                next_strike_at: now + grace.unwrap_or_default(),
                has_succeeded,
                ..Probing::default()
            });
            if probing.in_flight.is_none() && probing.next_at <= now {
                self.probes_sent += 1;
                probing.in_flight = Some(self.probes_sent);
                due.push((ProbeId { attempt: run.attempt, check, serial: self.probes_sent }, run));
            }
        }
        due
    }

    pub(crate) fn next_probe(&self) -> Option<Timestamp> {
        let waiting = self.probing.iter().flatten().filter(|it| it.in_flight.is_none());
        waiting.map(|probing| probing.next_at).min()
    }

    pub(crate) fn probed(&mut self, id: ProbeId, result: Result<(), String>, now: Timestamp) {
        let probing = self.probing.get_mut(id.check).and_then(Option::as_mut);
        let Some(probing) = probing.filter(|it| it.in_flight == Some(id.serial)) else { return };
        let (check, old) =
            (&self.claim.group().checks[id.check], &self.claim.progress.checks[id.check]);
        let age = now.since(probing.since);
        let mut new = None;
        match result {
            Ok(()) => {
                (probing.failures, probing.strikes, probing.has_succeeded) = (0, 0, true);
                probing.successes = probing.successes.saturating_add(1);
                if probing.successes >= check.successes {
                    (new, probing.rewordings) = (Some(Standing::Passing), 0);
                }
            }
            Err(why) => {
                let why = cut(why);
                (probing.successes, probing.failures) = (0, probing.failures.saturating_add(1));
                // Quick probes do not count for more than probes at the interval would.
                if probing.next_strike_at <= now {
                    probing.strikes = probing.strikes.saturating_add(1);
                    probing.next_strike_at = now + check.interval_ms;
                }
                let is_news = match old {
                    Standing::Unknown => age >= check.interval_ms,
                    Standing::Passing => true,
                    Standing::Failing(known) => {
                        *known != why && probing.rewordings < MAX_REWORDINGS
                    }
                };
                if is_news && probing.failures >= check.failures {
                    probing.rewordings += 1;
                    new = Some(Standing::Failing(why));
                }
            }
        }
        let quick = Millis(age.0 / PARTS_OF_AGE).max(QUICKEST).min(check.interval_ms);
        probing.next_at = now + if probing.has_succeeded { check.interval_ms } else { quick };
        probing.in_flight = None;
        let restarts = check.restart.is_some_and(|restart| probing.strikes >= restart.after);
        if let Some(new) = new.filter(|new| new != old) {
            self.change().checks[id.check] = new;
        }
        if restarts && self.probed_run(id.check).is_some() {
            for position in self.subjects(id.check) {
                self.change().tasks[position].failed_check = Some(id.check as u32);
            }
        }
    }

    /// What the checks said of a task's last run does not hold for its next.
    pub(super) fn forget_checks_of(&mut self, position: usize) {
        for check in 0..self.probing.len() {
            if self.subjects(check).contains(&position) {
                self.probing[check] = None;
                self.change().checks[check] = Standing::Unknown;
            }
        }
    }

    pub(super) fn passes_its_checks(&self, position: usize) -> bool {
        self.worst_check(|subjects| subjects.contains(&position)).is_none()
    }

    /// Why the attempt should get no traffic, though it has not ended.
    pub(super) fn why_unhealthy(&self) -> Option<String> {
        if self.have_ended(TaskRole::is_main) {
            return Some("its main tasks have ended".into());
        }
        let tasks = &self.claim.progress.tasks;
        if let Some(position) = tasks.iter().position(|it| it.failed_check.is_some()) {
            return Some(self.how_it_ended(position, 0));
        }
        self.worst_check(|subjects| !subjects.is_empty())
    }

    /// What is wrong with the checks that are about such tasks. None if they all pass.
    pub(super) fn worst_check(&self, counts: impl Fn(&[usize]) -> bool) -> Option<String> {
        let standings = self.claim.group().checks.iter().zip(&self.claim.progress.checks);
        let in_force = standings.enumerate().filter(|(at, (check, _))| {
            check.role != CheckRole::Liveness && counts(&self.subjects(*at))
        });
        let (_, (check, standing)) = in_force.max_by_key(|(_, (_, standing))| *standing)?;
        match standing {
            Standing::Passing => None,
            Standing::Unknown => Some(format!("{check} has yet to pass")),
            Standing::Failing(why) => Some(format!("{check} fails: {why}")),
        }
    }
}
