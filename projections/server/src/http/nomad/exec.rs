//! `nomad alloc exec`: a WebSocket at one end, and `orch exec`'s own messages at the other.

use std::time::Duration;

use axum::{
    extract::{
        FromRequestParts,
        ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code},
    },
    response::Response,
};
use futures_util::{SinkExt, StreamExt};
use orch_api::{FromExec, MAX_EXEC_MESSAGE_BYTES, ToExec};
use orch_client::frames;
use orch_core::{
    Blob,
    protocol::query::{Exec, ExecInput, ExecOutput, TerminalSize},
};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::DuplexStream, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{call::Call, files::entered};
use crate::{
    http::{
        Origin,
        auth::Validity,
        extract::{Answer, invalid},
        native::exec::Command,
    },
    runtime::refusals::stopping,
};

const PIPE_BYTES: usize = 64 * 1024;
/// What a WebSocket's last frame has room for.
const MAX_REASON_BYTES: usize = 123;
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

/// With neither, it is a heartbeat.
#[derive(Deserialize)]
struct Input {
    stdin: Option<Stdin>,
    tty_size: Option<Size>,
}

#[derive(Deserialize)]
struct Stdin {
    data: Option<Blob>,
    #[serde(default)]
    close: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    height: u16,
    width: u16,
}

pub(super) async fn open(mut call: Call) -> Answer<Response> {
    let target = entered(&call).await?;
    let name = call.param("task").ok_or_else(|| invalid("must provide task name"))?;
    let (task, actor) = (target.task(name)?, call.identity.actor());
    let command: Option<Vec<String>> =
        call.param("command").and_then(|it| serde_json::from_str(it).ok());
    let command = command.filter(|it| !it.is_empty());
    let command = command.ok_or_else(|| invalid("`command` is a list of texts, in JSON"))?;
    let terminal = call.flag("tty")?.then_some(TerminalSize { rows: 24, columns: 80 });
    let (job, host) = (&target.job, &target.own.host);
    tracing::info!("{} runs a command in task {name} of {job} on {host}", actor.as_str());

    let upgrade = WebSocketUpgrade::from_request_parts(&mut call.parts, &()).await;
    let upgrade = upgrade.map_err(|why| invalid(why.body_text()))?;
    let extensions = &call.parts.extensions;
    let validity = extensions.get::<Validity>().cloned().ok_or_else(stopping)?;
    let close = extensions.get::<CancellationToken>().cloned().ok_or_else(stopping)?;
    let origin = extensions.get::<Origin>().cloned();
    let runner = Command::new(call.node, target.own.host, target.own.attempt, task);
    Ok(upgrade.max_message_size(MAX_EXEC_MESSAGE_BYTES).on_upgrade(async move |socket| {
        let _still_counts_as_a_connection = origin;
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let cut_off = close.run_until_cancelled(validity.ended());
        let serving = runner.serve(far, async { cut_off.await.unwrap_or_else(stopping) });
        tokio::join!(serving, translate(socket, near, Exec { command, terminal }));
    }))
}

/// Until the command has ended or the client has gone.
async fn translate(socket: WebSocket, pipe: DuplexStream, exec: Exec) {
    let ((mut to_client, mut from_client), (mut reader, mut writer)) =
        (socket.split(), tokio::io::split(pipe));
    let input = async {
        frames::write(&mut writer, &ToExec::Start(exec)).await.ok()?;
        loop {
            let data = match from_client.next().await?.ok()? {
                Message::Close(_) => return None::<()>,
                Message::Ping(_) | Message::Pong(_) => continue,
                message => message.into_data(),
            };
            for message in messages(serde_json::from_slice(&data).ok()?) {
                frames::write(&mut writer, &message).await.ok()?;
            }
        }
    };
    let output = async {
        loop {
            let (shown, is_last) = match frames::read(&mut reader, usize::MAX).await.ok()? {
                FromExec::Output(ExecOutput::Bytes(stream, bytes)) => {
                    (json!({stream.as_str(): {"data": Blob(bytes)}}), false)
                }
                FromExec::Output(ExecOutput::Exited { code }) => {
                    (json!({"exited": true, "result": {"exit_code": code}}), true)
                }
                FromExec::Quiet => continue,
                FromExec::Failed(refusal) => return Some((close_code::ERROR, refusal.message)),
            };
            to_client.send(Message::text(shown.to_string())).await.ok()?;
            if is_last {
                return Some((close_code::NORMAL, String::new()));
            }
        }
    };
    let last_words = tokio::select! {
        _ = input => None,
        last_words = output => last_words,
    };
    drop((reader, writer));
    let Some((code, why)) = last_words else { return };
    let reason = why[..why.floor_char_boundary(MAX_REASON_BYTES)].into();
    // Closing with input unread would reset the connection, and lose the last output.
    let closing = async {
        to_client.send(Message::Close(Some(CloseFrame { code, reason }))).await.ok()?;
        while from_client.next().await?.is_ok() {}
        Some(())
    };
    let _ = timeout(CLOSE_PATIENCE, closing).await;
}

fn messages(Input { stdin, tty_size }: Input) -> Vec<ToExec> {
    let (data, closes) = stdin.map_or((None, false), |it| (it.data, it.close));
    let size = tty_size.map(|it| TerminalSize { rows: it.height, columns: it.width });
    let inputs =
        size.map(ExecInput::Resize).into_iter().chain(data.map(|it| ExecInput::Bytes(it.0)));
    inputs.map(ToExec::Input).chain(closes.then_some(ToExec::EndOfInput)).collect()
}
