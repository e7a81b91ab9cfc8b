//! Replies to a server's questions, each in a task of its own.

mod exec;
mod usage;

use futures_util::{FutureExt, future::BoxFuture};
use orch_core::{
    Refusal, RefusalKind,
    protocol::{
        query::{ExecStep, OutputStart, Question, Reply},
        session::FromAgent,
    },
};
use orch_reconciler::Reconciler;
use tokio::{sync::mpsc, task::JoinSet};

use crate::{drivers::Drivers, supervisor::Processes};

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
        reconciler: &Reconciler,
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
            Question::OutputStart(start) => {
                output_start(start, drivers.processes().clone()).boxed()
            }
            Question::Exec(id, ExecStep::Start { attempt, task, exec }) => {
                let run = reconciler.running(attempt).into_iter().find(|run| run.task == task);
                self.commands.start(id, run, exec, drivers)
            }
            Question::Exec(id, step) => self.commands.go_on(id, step),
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

async fn output_start(start: OutputStart, processes: Processes) -> Result<Reply, Refusal> {
    let attempt = start.attempt;
    let found =
        async { tokio::task::spawn_blocking(move || processes.output_start(&start)).await? };
    found.await.map(Reply::Offset).map_err(|error| {
        let message = format!("cannot read the output of attempt {attempt}: {error}");
        Refusal::new(RefusalKind::Storage, message)
    })
}
