//! Carries a user's command to a task's host, and its input and output both ways.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper_util::rt::TokioIo;
use orch_api::{EXEC_PROTOCOL, ExecQuery, FromExec, MAX_EXEC_MESSAGE_BYTES, ToExec};
use orch_client::frames;
use orch_core::{
    AttemptId, Hash, JobKey, Name, Refusal, RefusalKind,
    protocol::query::{ExecOutput, ExecStep, LONGEST_WAIT, Question, Reply},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::lookup;
use crate::{
    http::{
        Origin, Shared,
        access::Identity,
        auth::Validity,
        extract::{Answer, Named, Params, invalid},
    },
    runtime::{
        node::Node,
        refusals::{stopping, unavailable},
        sessions::not_connected,
    },
    security::random,
};

/// For the first message, and for the last.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
/// How long a host may be out of reach. It spans a move of its session to another server.
const HOST_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) async fn open(
    node: Shared,
    identity: Identity,
    Named(name): Named,
    Params(query): Params<ExecQuery>,
    Extension(validity): Extension<Validity>,
    Extension(close): Extension<CancellationToken>,
    mut request: Request,
) -> Answer<Response> {
    let (key, attempt) = (JobKey { namespace: query.namespace, name }, query.attempt);
    let (host, task) = lookup::locate(&node, &key, attempt, &query.task)?;
    if !identity.may_run_privileged() && !is_unprivileged(&node, attempt) {
        return Err(identity.may_not(&format!("run commands in {key}, a privileged job")).into());
    }
    if request.headers().get(header::UPGRADE).is_none_or(|protocol| protocol != EXEC_PROTOCOL) {
        return Err(invalid(format!("a command needs the header `Upgrade: {EXEC_PROTOCOL}`")));
    }
    let actor = identity.actor();
    tracing::info!("{} runs a command in task {} of {key} on {host}", actor.as_str(), query.task);
    let command = Command::new(node.0, host, attempt, task);
    let origin = request.extensions().get::<Origin>().cloned();
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let _still_counts_as_a_connection = origin;
        let cut_off = close.run_until_cancelled(validity.ended());
        let Ok(stream) = upgrade.await else { return };
        command.serve(TokioIo::new(stream), async { cut_off.await.unwrap_or_else(stopping) }).await;
    });
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, EXEC_PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

fn is_unprivileged(node: &Node, id: AttemptId) -> bool {
    let state = &node.committed().state;
    let version = state.attempt(id).and_then(|it| state.job(&it.job)?.version(it.version));
    version.is_some_and(|version| version.spec.unprivileged)
}

pub(crate) struct Command {
    node: Arc<Node>,
    host: Name,
    attempt: AttemptId,
    task: u32,
    id: Hash,
}

impl Command {
    pub(crate) fn new(node: Arc<Node>, host: Name, attempt: AttemptId, task: u32) -> Self {
        Command { node, host, attempt, task, id: Hash(random::bytes()) }
    }

    pub(crate) async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        cut_off: impl Future<Output = Refusal>,
    ) {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut is_mid_message = false;
        let ended = tokio::select! {
            biased;
            refusal = cut_off => Err(refusal),
            ended = self.carry(&mut reader, &mut writer, &mut is_mid_message) => ended,
        };
        let last_words = async {
            if let (Err(refusal), false) = (ended, is_mid_message) {
                frames::write(&mut writer, &FromExec::Failed(refusal)).await?;
            }
            writer.shutdown().await?;
            // Closing with input unread would reset the connection, and lose the last output.
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
        };
        let end = self.node.ask_host(&self.host, Question::Exec(self.id, ExecStep::End));
        let _ = tokio::join!(end, timeout(CLIENT_PATIENCE, last_words));
    }

    async fn carry(
        &self,
        reader: &mut (impl AsyncRead + Unpin),
        writer: &mut (impl AsyncWrite + Unpin),
        is_mid_message: &mut bool,
    ) -> Result<(), Refusal> {
        let first = timeout(CLIENT_PATIENCE, receive(reader)).await;
        let exec = match first.map_err(|_| out_of_order())?? {
            ToExec::Start(exec) if !exec.command.is_empty() => exec,
            _ => return Err(out_of_order()),
        };
        self.ask(ExecStep::Start { attempt: self.attempt, task: self.task, exec }).await?;
        tokio::select! {
            ended = self.pass_output(writer, is_mid_message) => ended,
            Err(refusal) = self.pass_input(reader) => Err(refusal),
            Err(refusal) = self.keep() => Err(refusal),
        }
    }

    async fn pass_output(
        &self,
        writer: &mut (impl AsyncWrite + Unpin),
        is_mid_message: &mut bool,
    ) -> Result<(), Refusal> {
        let mut number = 0;
        loop {
            let messages = match self.ask(ExecStep::Read { number }).await? {
                Reply::Output(batch) => {
                    number += 1;
                    batch.into_iter().map(FromExec::Output).collect()
                }
                _ => vec![FromExec::Quiet],
            };
            for message in messages {
                *is_mid_message = true;
                frames::write(writer, &message).await.map_err(|it| unavailable(it.to_string()))?;
                *is_mid_message = false;
                if matches!(message, FromExec::Output(ExecOutput::Exited { .. })) {
                    return Ok(());
                }
            }
        }
    }

    async fn pass_input(
        &self,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Result<Infallible, Refusal> {
        let mut number = 0;
        loop {
            let input = match receive(reader).await? {
                ToExec::Input(input) => Some(input),
                ToExec::EndOfInput => None,
                ToExec::Start(_) => return Err(out_of_order()),
            };
            let write = ExecStep::Write { number, input };
            while self.ask(write.clone()).await? == Reply::NotYet {}
            number += 1;
        }
    }

    /// A user who has paused the output has not left.
    async fn keep(&self) -> Result<Infallible, Refusal> {
        loop {
            sleep(LONGEST_WAIT.into()).await;
            self.ask(ExecStep::Keep).await?;
        }
    }

    async fn ask(&self, step: ExecStep) -> Result<Reply, Refusal> {
        let mut failing_since = None;
        loop {
            match self.node.ask_host(&self.host, Question::Exec(self.id, step.clone())).await {
                Err(refusal) if refusal.kind == RefusalKind::Unavailable => {
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > HOST_PATIENCE {
                        return Err(not_connected(&self.host));
                    }
                    sleep(RETRY_AFTER).await;
                }
                settled => return settled,
            }
        }
    }
}

async fn receive(reader: &mut (impl AsyncRead + Unpin)) -> Result<ToExec, Refusal> {
    let read = frames::read(reader, MAX_EXEC_MESSAGE_BYTES).await;
    read.map_err(|error| Refusal::new(RefusalKind::Invalid, error.to_string()))
}

fn out_of_order() -> Refusal {
    Refusal::new(RefusalKind::Invalid, "the first message, and no other, must start a command")
}
