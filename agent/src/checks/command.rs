//! A command that runs beside its task.

use orch_core::protocol::query::Exec;
use orch_reconciler::run::RunId;

use super::Outcome;
use crate::drivers::{Driver, Drivers};

/// Dropping this kills the command. What it prints is a task's output, which the log never holds.
pub(super) async fn run(drivers: &Drivers, id: RunId, command: &[String]) -> Outcome {
    let exec = Exec { command: command.to_vec(), ..Exec::default() };
    let finished = async { drivers.exec(id, exec).await?.finish(0).await };
    match finished.await {
        Ok((0, _)) => Ok(()),
        Ok((code, _)) => Err(format!("exit code {code}")),
        Err(error) => Err(format!("cannot run it: {error}")),
    }
}
