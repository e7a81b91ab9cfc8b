//! Users' commands that run beside tasks.
//!
//! Output is taken from a command only when it is asked for, so a slow reader holds up the command
//! and never the session.

use std::{collections::HashMap, future::ready, sync::Arc};

use futures_util::FutureExt;
use orch_core::{
    Hash, Refusal, RefusalKind,
    protocol::query::{
        EXEC_ABANDONED_AFTER, Exec, ExecInput, ExecOutput, ExecStep, LONGEST_WAIT, Reply,
    },
};
use orch_reconciler::run::RunId;
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Replying;
use crate::{
    drivers::{Driver, Drivers},
    supervisor::Execution,
};

const MAX_COMMANDS: usize = 128;
/// A reply takes no further output once it has this much.
const BATCH_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Commands(HashMap<Hash, Entry>);

struct Entry {
    command: Arc<Command>,
    asked_at: Instant,
    /// Ends the steps that are under way, which would keep the command alive.
    ends: DropGuard,
}

#[derive(Default)]
struct Command {
    started: Mutex<Option<Result<(), Refusal>>>,
    writing: Mutex<Writing>,
    reading: Mutex<Reading>,
}

#[derive(Default)]
struct Writing {
    input: Option<mpsc::Sender<ExecInput>>,
    next: u64,
}

#[derive(Default)]
struct Reading {
    output: Option<mpsc::Receiver<ExecOutput>>,
    next: u64,
    /// Kept for a reader that did not get it.
    last: Vec<ExecOutput>,
}

impl Commands {
    /// `run` is none unless the task runs.
    pub(super) fn start(
        &mut self,
        id: Hash,
        run: Option<RunId>,
        exec: Exec,
        drivers: &Drivers,
    ) -> Replying {
        let Some(run) = run else {
            return ready(Err(conflict("the task does not run just now"))).boxed();
        };
        if self.0.len() >= MAX_COMMANDS && !self.0.contains_key(&id) {
            let busy = format!("the host already runs {MAX_COMMANDS} commands beside its tasks");
            return ready(Err(conflict(busy))).boxed();
        }
        self.0.entry(id).or_insert_with(|| Entry {
            command: Arc::default(),
            asked_at: Instant::now(),
            ends: CancellationToken::new().drop_guard(),
        });
        let drivers = drivers.clone();
        self.step(id, move |command| async move { command.start(run, exec, drivers).await })
    }

    pub(super) fn go_on(&mut self, id: Hash, step: ExecStep) -> Replying {
        if step == ExecStep::End {
            self.0.remove(&id);
            return ready(Ok(Reply::Done)).boxed();
        }
        self.step(id, |command| async move {
            let taken = async {
                match step {
                    ExecStep::Write { number, input } => Ok(command.write(number, input).await),
                    ExecStep::Read { number } => command.read(number).await,
                    _ => Ok(Reply::Done),
                }
            };
            timeout(LONGEST_WAIT.into(), taken).await.unwrap_or(Ok(Reply::NotYet))
        })
    }

    pub(super) fn end_abandoned(&mut self) {
        self.0.retain(|_, entry| entry.asked_at.elapsed() < EXEC_ABANDONED_AFTER.into());
    }

    fn step<F>(&mut self, id: Hash, take: impl FnOnce(Arc<Command>) -> F) -> Replying
    where
        F: Future<Output = Result<Reply, Refusal>> + Send + 'static,
    {
        let gone = || Err(conflict("the host has lost the command; its agent may have restarted"));
        let Some(entry) = self.0.get_mut(&id) else { return ready(gone()).boxed() };
        entry.asked_at = Instant::now();
        let taken =
            entry.ends.token().clone().run_until_cancelled_owned(take(entry.command.clone()));
        taken.map(move |reply| reply.unwrap_or_else(gone)).boxed()
    }
}

impl Command {
    async fn start(&self, run: RunId, exec: Exec, drivers: Drivers) -> Result<Reply, Refusal> {
        let mut started = self.started.lock().await;
        if let Some(earlier) = started.clone() {
            return earlier.map(|()| Reply::Done);
        }
        let result = match drivers.exec(run, exec).await {
            Ok(Execution { input, output }) => {
                self.writing.lock().await.input = Some(input);
                self.reading.lock().await.output = Some(output);
                Ok(())
            }
            Err(error) => Err(conflict(format!("cannot run the command: {error}"))),
        };
        started.insert(result).clone().map(|()| Reply::Done)
    }

    /// Input for a command that has stopped reading is dropped.
    async fn write(&self, number: u64, input: Option<ExecInput>) -> Reply {
        let mut writing = self.writing.lock().await;
        if number == writing.next {
            match (input, &writing.input) {
                (Some(input), Some(to)) => drop(to.send(input).await),
                _ => writing.input = None,
            }
            writing.next += 1;
        }
        Reply::Done
    }

    async fn read(&self, number: u64) -> Result<Reply, Refusal> {
        let mut reading = self.reading.lock().await;
        if number == reading.next {
            let unknown = || conflict("the command ended without an exit code");
            let output = reading.output.as_mut().ok_or_else(unknown)?;
            let mut batch = vec![output.recv().await.ok_or_else(unknown)?];
            let mut bytes = 0;
            while let Some(ExecOutput::Bytes(_, last)) = batch.last() {
                bytes += last.len().max(1);
                let Some(Ok(more)) = (bytes < BATCH_BYTES).then(|| output.try_recv()) else {
                    break;
                };
                batch.push(more);
            }
            (reading.last, reading.next) = (batch, number + 1);
        }
        Ok(Reply::Output(reading.last.clone()))
    }
}

fn conflict(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Conflict, message)
}

#[cfg(test)]
mod tests {
    use orch_core::protocol::session::OutputStream;

    use super::*;

    #[tokio::test]
    async fn a_repeated_write_is_taken_once_and_a_repeated_read_gives_the_same() {
        let (Execution { input, output }, mut received, printing) = Execution::new();
        let command = Command::default();
        command.writing.lock().await.input = Some(input);
        command.reading.lock().await.output = Some(output);

        let typed = ExecInput::Bytes("a".into());
        for (number, input) in [(0, Some(typed.clone())), (0, Some(typed.clone())), (1, None)] {
            command.write(number, input).await;
        }
        assert_eq!([received.recv().await, received.recv().await], [Some(typed), None]);

        let printed = ExecOutput::Bytes(OutputStream::Stdout, "b".into());
        printing.send(printed.clone()).await.unwrap();
        let first = command.read(0).await;
        assert_eq!(first, Ok(Reply::Output(vec![printed])));
        printing.send(ExecOutput::Exited { code: 3 }).await.unwrap();
        assert_eq!(command.read(0).await, first);
        assert_eq!(command.read(1).await, Ok(Reply::Output(vec![ExecOutput::Exited { code: 3 }])));
    }
}
