//! What supervisors do: start, stop and end runs, and tell the agent if there is one.

use orch_reconciler::run::{Launch, RunEnd, RunEvent, RunId};

use super::Host;
use crate::{
    Checked,
    messages::{Happening, HostInput},
    timeline::Timeline,
    workload::{BATCH_PROGRAM, HOOK_PROGRAM, MISSING_PROGRAM},
};

impl Host {
    pub(super) fn launch(&mut self, launch: &Launch, time: &mut Timeline) -> Checked {
        let (id, pid, program) = (launch.id, time.fresh_id() as u32, &launch.command[0]);
        if launch.leased && self.machine.lease_end <= time.now() {
            self.machine.refuse(id);
            let event = RunEvent::Ended { id, end: RunEnd::LeaseEnded };
            self.agent.iter_mut().for_each(|agent| agent.tell(self.id, event.clone(), time));
            return Ok(());
        }
        time.note(|| format!("{} starts {}", self.name, describe(id)));
        self.machine.start(launch, self.needs[&id.attempt][id.task as usize], pid)?;
        let Some(agent) = &mut self.agent else { return Ok(()) };
        agent.watched.insert(id);
        if program == MISSING_PROGRAM {
            self.end_run(id, RunEnd::StartFailed { code: 127, message: "not found".into() }, time);
            return Ok(());
        }
        agent.tell(self.id, RunEvent::Started { id, pid }, time);
        if let Some(limit) = launch.time_limit {
            // The agent's stop may come first, or the supervisor's.
            let after = limit.0 + time.rng.u64(..100);
            time.after(after, Happening::Host(self.id, HostInput::Exit(id, RunEnd::TimedOut)));
        }
        if agent.doomed.remove(&id) {
            self.stop(id, time);
        } else if program == HOOK_PROGRAM {
            let code = i32::from(time.mishap("failed hook", 50));
            time.within(
                1000,
                Happening::Host(self.id, HostInput::Exit(id, RunEnd::Exited { code })),
            );
        } else if program == BATCH_PROGRAM {
            let code = i32::from(time.mishap("failed batch task", 50));
            let lasts = time.pick(&[1, 2000, 20_000]);
            time.within(
                lasts,
                Happening::Host(self.id, HostInput::Exit(id, RunEnd::Exited { code })),
            );
        }
        Ok(())
    }

    pub(super) fn stop(&mut self, run: RunId, time: &mut Timeline) {
        if let Some(process) = self.machine.process(run) {
            let exit = HostInput::Exit(run, RunEnd::Exited { code: 143 });
            time.within(process.kill_timeout_ms, Happening::Host(self.id, exit));
            self.machine.stopped.insert(run);
        } else if let Some(agent) = &mut self.agent {
            agent.doomed.insert(run);
        }
    }

    pub(super) fn end_run(&mut self, id: RunId, end: RunEnd, time: &mut Timeline) {
        let deadline = self.machine.deadlines.get(&(id.attempt, id.task));
        if let Some(later) = deadline.filter(|at| end == RunEnd::TimedOut && **at > time.now()) {
            return time.at(*later, Happening::Host(self.id, HostInput::Exit(id, end)));
        }
        if !self.machine.end(id, &end) {
            return;
        }
        time.note(|| format!("{} ends {}: {end:?}", self.name, describe(id)));
        if let Some(agent) = self.agent.as_mut().filter(|agent| agent.watched.contains(&id)) {
            agent.tell(self.id, RunEvent::Ended { id, end }, time);
        }
    }
}

fn describe(run: RunId) -> String {
    format!("attempt {} task {} run {}", run.attempt.seq, run.task, run.run)
}
