//! What a client says that it acts on.

use orch_core::{Command, FormatVersion, Premise, Refusal, Request, State};

use super::{admission, conflict, invalid};

/// Refuses a request whose cause is no event, or whose job is not at the version that it expects.
pub fn check(state: &State, Request { command, premise, .. }: &Request) -> Result<(), Refusal> {
    if *premise == Premise::default() {
        return Ok(());
    }
    if state.format() < FormatVersion::SECOND {
        return Err(conflict(
            "a command can name a cause or a version once the log is at format 2",
        ));
    }
    if let Some(cause) = premise.cause.filter(|cause| *cause >= state.next_seq()) {
        return Err(invalid(format!("the log has no event {cause} to be the command's cause")));
    }
    let job = match command {
        _ if premise.if_version.is_none() => return Ok(()),
        Command::SubmitJob { spec, .. } | Command::RetryRetiredJob { spec } => &spec.key(),
        Command::StopJob { job, .. }
        | Command::PurgeRetiredJob { job }
        | Command::DispatchJob { job, .. }
        | Command::OrderJob { job, .. } => job,
        _ => return Err(invalid("only a command about one job can name the version it expects")),
    };
    admission::check_version(state, job, premise.if_version)
}
