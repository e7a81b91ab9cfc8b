//! The job state machine: what each action does in each phase. Commands and policies both come here.
//!
//! The rest of the machine is in `phase`: a job in a phase that ends in -ing moves on once nothing of
//! it runs.

use orch_core::{
    Actor, JobPartRestarted, JobPhase, JobPhaseChanged, JobStopRequested, Name, Refusal,
    RefusalKind, Seq, spec::Action, state::Job,
};

use crate::{commands::reruns::restart_part, engine::context::Context};

enum Cell {
    To(JobPhase),
    /// Part of it restarts, and it stays in its phase.
    Partly,
    /// It is on its way there already.
    Done,
    No(&'static str),
}

#[rustfmt::skip]
fn cell(phase: JobPhase, action: Action) -> Cell {
    use {Action::*, Cell::*, JobPhase::*};
    match (phase, action) {
        (Pending | Running,      RestartJob)                     => To(Restarting),
        (Pending | Running,      RestartGroup | RestartInstance) => Partly,
        (Pending | Running,      Suspend)                        => To(Suspending),
        (Pending | Running,      Resume)                         => No("only a suspended job can be resumed"),

        (Restarting,             RestartJob | RestartGroup | RestartInstance) => Done,
        (Restarting,             Suspend)                        => To(Suspending),
        (Restarting,             Resume)                         => No("only a suspended job can be resumed"),

        (Suspending | Suspended, RestartJob | RestartGroup | RestartInstance) => No("resume it first"),
        (Suspending | Suspended, Suspend)                        => Done,
        (Suspending | Suspended, Resume)                         => To(Pending),

        (Pending | Running | Restarting | Suspending | Suspended, Complete) => To(Completing),
        (Pending | Running | Restarting | Suspending | Suspended, Fail)     => To(Stopping),
        (Pending | Running | Restarting | Suspending | Suspended | Completing, Stop) => To(Stopping),

        (Completing | Completed, Complete)                       => Done,
        (Stopping | Completed | Stopped | Failed, Stop)          => Done,
        (Completing | Stopping,  _)                              => No("it is about to finish"),
        (Completed | Stopped | Failed, _)                        => No("it has finished; `orch job start` runs it anew"),
    }
}

pub(crate) struct Order<'a> {
    pub action: Action,
    /// What a partial restart is about.
    pub group: Option<&'a Name>,
    pub index: Option<u32>,
    /// A restart counts against `max_retry`. One that a user or a lost host asks for does not.
    pub spends_retry: bool,
    pub message: Option<String>,
}

pub(crate) fn act(
    context: &mut Context,
    actor: &Actor,
    cause: Option<Seq>,
    job: &Job,
    order: Order,
) -> Result<(), Refusal> {
    let Order { mut action, group, index, spends_retry, mut message } = order;
    let is_restart =
        matches!(action, Action::RestartJob | Action::RestartGroup | Action::RestartInstance);
    let retries = job.life.retries + u32::from(is_restart && spends_retry);
    let max_retry = job.spec().life.max_retry;
    if retries > job.life.retries && retries >= max_retry {
        action = Action::Fail;
        message = message.map(|why| format!("{why}, and max_retry of {max_retry} is reached"));
    }
    let key = job.key.clone();
    match (cell(job.phase, action), group) {
        (Cell::No(why), _) => {
            let verb = if is_restart { "restart" } else { action.as_str() };
            return Err(Refusal::new(
                RefusalKind::Conflict,
                format!("cannot {verb} {key}, which is {}: {why}", job.phase),
            ));
        }
        (Cell::Done, _) => return Ok(()),
        (Cell::To(JobPhase::Stopping), _) if action == Action::Stop => {
            context.emit(actor, cause, JobStopRequested { job: key, purge: false, message })
        }
        (Cell::Partly, Some(group)) => {
            let index = index.filter(|_| action == Action::RestartInstance);
            let part = JobPartRestarted {
                job: key,
                group: group.clone(),
                index,
                in_turns: false,
                retries,
                message,
            };
            restart_part(context, actor, cause, job, part)
        }
        (cell, _) => {
            let phase = if let Cell::To(phase) = cell { phase } else { JobPhase::Restarting };
            let retries = (retries != job.life.retries).then_some(retries);
            context.emit(
                actor,
                cause,
                JobPhaseChanged {
                    retries,
                    failing: action == Action::Fail,
                    message,
                    ..job.entering(phase)
                },
            )
        }
    };
    Ok(())
}
