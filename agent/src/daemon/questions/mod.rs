//! Replies to a server's questions, each in a task of its own.

mod exec;
mod usage;

use futures_util::{
    FutureExt,
    future::{BoxFuture, ready, try_join_all},
};
use orch_core::{
    Refusal, RefusalKind, Timestamp,
    protocol::{
        query::{ExecStep, OutputStart, Question, Reply},
        session::FromAgent,
    },
};
use orch_reconciler::{Reconciler, run::RunId};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    drivers::{Driver, Drivers},
    prepare::browse,
    supervisor::{Processes, Reload},
};

const MAX_OPEN_QUESTIONS: usize = 1024;

type Replying = BoxFuture<'static, Result<Reply, Refusal>>;

#[derive(Default)]
pub(super) struct Questions {
    open: JoinSet<()>,
    commands: exec::Commands,
    meter: usage::Meter,
}

impl Questions {
    pub(super) fn serve(
        &mut self,
        (request, question): (u64, Question),
        (reconciler, now): (&mut Reconciler, Timestamp),
        drivers: &Drivers,
        to_server: &mpsc::Sender<FromAgent>,
    ) {
        while self.open.try_join_next().is_some() {}
        if self.open.len() >= MAX_OPEN_QUESTIONS {
            let busy = format!("the host already serves {MAX_OPEN_QUESTIONS} requests");
            let reply = Err(Refusal::new(RefusalKind::Unavailable, busy));
            return drop(to_server.try_send(FromAgent::Reply { request, reply }));
        }
        let replying = match question {
            Question::Usage(attempts) => {
                let runs = attempts.into_iter().flat_map(|id| reconciler.running(id));
                self.meter.read(runs.collect(), drivers)
            }
            Question::Disk(holder, _) if !reconciler.running(holder.attempt).is_empty() => {
                ready(Ok(Reply::NotYet)).boxed()
            }
            Question::Disk(holder, offset) => {
                let read = crate::prepare::read_disk(drivers.processes().clone(), holder, offset);
                read.map(|it| it.map_err(|why| Refusal::new(RefusalKind::Storage, why))).boxed()
            }
            Question::OutputStart(start) => {
                output_start(start, drivers.processes().clone()).boxed()
            }
            Question::Exec(id, ExecStep::Start { attempt, task, exec }) => {
                let run = reconciler.running(attempt).into_iter().find(|run| run.task == task);
                self.commands.start(id, run, exec, drivers)
            }
            Question::Exec(id, step) => self.commands.go_on(id, step),
            Question::Signal { attempt, tasks, signal } => {
                let runs = reconciler.running(attempt).into_iter();
                // The user has chosen the signal, so it may end a program.
                let reload = Reload { signal, is_batch: false };
                let runs = runs.filter(|run| tasks.contains(&run.task));
                all_sent(runs.map(|run| drivers.signal(run, reload)).collect()).boxed()
            }
            Question::Restart { attempt, tasks, by } => {
                let is_meant = |run: &RunId| {
                    tasks.iter().any(|(task, restarts)| *task == run.task && run.run <= *restarts)
                };
                for run in reconciler.running(attempt).into_iter().filter(is_meant) {
                    reconciler.restart(run, by.clone(), now);
                }
                ready(Ok(Reply::Done)).boxed()
            }
            Question::File(asked) => {
                let folder = drivers.processes().task_dir(asked.attempt, asked.task.unwrap_or(0));
                let found = tokio::task::spawn_blocking(move || browse(&folder, &asked));
                let failed = |_| Refusal::new(RefusalKind::Unavailable, "the agent is stopping");
                found.map(move |found| found.map_err(failed)?).boxed()
            }
        };
        let to_server = to_server.clone();
        self.open.spawn(async move {
            let _ = to_server.send(FromAgent::Reply { request, reply: replying.await }).await;
        });
    }

    pub(super) fn tidy(&mut self) {
        self.commands.end_abandoned();
        self.meter.forget_stale();
    }
}

async fn all_sent(signals: Vec<BoxFuture<'static, std::io::Result<()>>>) -> Result<Reply, Refusal> {
    let message = match try_join_all(signals).await {
        Ok(sent) if !sent.is_empty() => return Ok(Reply::Done),
        Ok(_) => "the task does not run just now".into(),
        Err(error) => format!("cannot send the signal: {error}"),
    };
    Err(Refusal::new(RefusalKind::Conflict, message))
}

async fn output_start(start: OutputStart, processes: Processes) -> Result<Reply, Refusal> {
    let attempt = start.attempt;
    let found =
        async { tokio::task::spawn_blocking(move || processes.output_start(&start)).await? };
    found.await.map(Reply::Offset).map_err(|error| {
        let message = format!("cannot read the output of attempt {attempt}: {error}");
        Refusal::new(RefusalKind::Storage, message)
    })
}
