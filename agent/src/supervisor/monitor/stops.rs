//! Why and how a supervisor stops its task.

use std::time::Duration;

use orch_core::spec::shell_script;
use orch_reconciler::run::RunEnd;
use rustix::process::{Signal, getpid, kill_process_group, test_kill_process_group};

use super::Supervisor;
use crate::supervisor::{
    lease,
    procfs::Identity,
    shell::{ShellStop, stop_sparing_readers},
    signals::os_signal,
};

impl Supervisor<'_> {
    /// The end of a run whose first process has exited with `code`.
    pub(super) fn explained(&self, code: i32) -> RunEnd {
        if self.memory.as_ref().is_some_and(|memory| memory.has_killed()) {
            return self.out_of_memory();
        }
        let of_programs = self.shell.as_ref().and_then(|(stop, _)| stop.exit_code());
        RunEnd::Exited { code: of_programs.unwrap_or(code) }
    }

    fn out_of_memory(&self) -> RunEnd {
        let limit = self.orders.launch.limits.memory_bytes.unwrap_or(0);
        let peak = self.memory.as_ref().and_then(|memory| memory.cgroup.peak());
        RunEnd::OutOfMemory { limit, peak: peak.unwrap_or(limit) }
    }

    /// What is left of a task that has lost a process must not go on as if it were whole.
    pub(super) fn check_memory(&mut self) {
        let has_exec_sessions = self.exec_sessions.any_runs();
        if self.memory.as_mut().is_some_and(|memory| memory.look(has_exec_sessions)) {
            self.cut_short_as(self.out_of_memory());
            self.stop();
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.main.is_none() || self.kill_at.is_some()
    }

    pub(super) fn cut_short_as(&mut self, end: RunEnd) {
        if !self.is_stopping() {
            self.cut_short = Some(end);
        }
    }

    pub(super) fn stop(&mut self) {
        let Some(main) = self.main.filter(|_| !self.is_stopping()) else { return };
        let signal = self.orders.launch.stop_signal;
        let first = Identity::of(main);
        let was_a_shell = first.filter(|_| shell_script(&self.orders.launch.command).is_some());
        if let Some(stop) = first.and_then(|it| ShellStop::begin(it, getpid(), signal)) {
            self.shell = Some((stop, lease::now()));
        } else if let Some(due) =
            was_a_shell.and_then(|it| stop_sparing_readers(it, getpid(), signal))
        {
            due.into_iter().for_each(|(process, signal)| drop(process.signal(signal)));
        } else {
            let _ = kill_process_group(main, os_signal(signal));
        }
        self.start_grace();
    }

    pub(super) fn yield_to_shutdown(&mut self) {
        self.cut_short_as(RunEnd::HostRestarted);
        self.outliving = self.main.filter(|_| shell_script(&self.orders.launch.command).is_some());
        // Some programs take a second SIGTERM as an order to skip their clean-up.
        if os_signal(self.orders.launch.stop_signal) != Signal::TERM {
            self.stop();
        }
        self.start_grace();
    }

    /// The kill follows whether or not any signal arrives.
    fn start_grace(&mut self) {
        let timeout = Duration::from_millis(self.orders.launch.kill_timeout.0);
        self.kill_at.get_or_insert(lease::now().saturating_add(timeout));
    }

    pub(super) fn is_kill_due(&mut self) -> bool {
        self.outliving.take_if(|group| test_kill_process_group(*group).is_err());
        (self.end.is_some() && self.outliving.is_none())
            || self.kill_at.is_some_and(|time| time <= lease::now())
    }

    pub(super) fn tend_shell(&mut self) {
        let Some((stop, step_at)) = &mut self.shell else { return };
        if *step_at <= lease::now() {
            let (due, pause) = stop.step();
            due.into_iter().for_each(|(process, signal)| drop(process.signal(signal)));
            *step_at = lease::now() + pause;
        }
    }
}
