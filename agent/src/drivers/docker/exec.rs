//! Commands that run in a task's container.

use std::{io, pin::pin, time::Duration};

use bytes::BytesMut;
use orch_core::protocol::{
    query::{Exec, ExecInput, ExecOutput, TerminalSize},
    session::OutputStream,
};
use rustix::process::{Signal, pidfd_send_signal};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{
    engine::{Engine, next_frame},
    shim::process_in,
};
use crate::supervisor::Execution;

const ASK_EVERY: Duration = Duration::from_millis(50);
const ASK_FOR_END_EVERY: Duration = Duration::from_millis(250);
const END_PATIENCE: Duration = Duration::from_secs(5);
/// The engine holds about a megabyte, and sends it in pieces of up to 32 KiB.
const MAX_PIECES_AFTER_END: usize = 512;
const START_PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn start(engine: Engine, container: &str, exec: Exec) -> io::Result<Execution> {
    let has_terminal = exec.terminal.is_some();
    let request = json!({
        "Cmd": exec.command,
        "Tty": has_terminal,
        "AttachStdin": true,
        "AttachStdout": true,
        "AttachStderr": true,
    });
    let made = engine.post(&format!("/containers/{container}/exec"), &request).await?;
    let path = format!("/exec/{}", made["Id"].as_str().unwrap_or_default());
    // Engines before API 1.42 ignore the size here, and get it just after the start.
    let size = exec.terminal.map(|size| [size.rows, size.columns]);
    let how = json!({"Tty": has_terminal, "ConsoleSize": size});
    let (execution, input, output) = Execution::new();
    let command = Command { engine, path };
    let (refuse, refusal) = oneshot::channel();
    // The start is in the task too, so that a caller who gives up meanwhile leaves nothing running.
    tokio::spawn(async move {
        let stream = match command.engine.hijack(&format!("{}/start", command.path), &how).await {
            Ok(stream) => stream,
            Err(error) => return drop(refuse.send(error)),
        };
        drop(refuse);
        let (reader, writer) = tokio::io::split(stream);
        let feed = async {
            command.feed(exec.terminal, input, writer).await;
            output.closed().await;
        };
        tokio::select! {
            () = command.relay(has_terminal, reader, &output) => {}
            () = output.closed() => command.kill().await,
            () = feed => command.kill().await,
        }
    });
    refusal.await.map_or(Ok(execution), |error| Err(error.into()))
}

struct Command {
    engine: Engine,
    path: String,
}

impl Command {
    async fn feed(
        &self,
        terminal: Option<TerminalSize>,
        mut input: mpsc::Receiver<ExecInput>,
        mut to: impl AsyncWrite + Unpin,
    ) {
        let mut first = terminal.map(ExecInput::Resize);
        loop {
            let next = if first.is_some() { first.take() } else { input.recv().await };
            match next {
                Some(ExecInput::Bytes(bytes)) if to.write_all(&bytes).await.is_err() => return,
                Some(ExecInput::Bytes(_)) => {}
                Some(ExecInput::Resize(TerminalSize { rows, columns })) => {
                    let path = format!("{}/resize?h={rows}&w={columns}", self.path);
                    let _ = self.engine.post(&path, &Value::Null).await;
                }
                // The engine would take a closed input for the end of a terminal's output too.
                None if terminal.is_some() => return drop(to.write_all(b"\x04").await),
                None => return drop(to.shutdown().await),
            }
        }
    }

    /// Without an exit code, the caller knows that the output is not whole.
    async fn relay(
        &self,
        has_terminal: bool,
        from: impl AsyncRead + Unpin,
        to: &mpsc::Sender<ExecOutput>,
    ) {
        let (ahead, mut waiting) = mpsc::channel(MAX_PIECES_AFTER_END + 1);
        let pass_on = async move {
            while let Some(piece) = waiting.recv().await
                && to.send(piece).await.is_ok()
            {}
        };
        let read = async move {
            match self.read(has_terminal, from, &ahead).await {
                Some(code) => drop(ahead.send(ExecOutput::Exited { code }).await),
                None => self.kill().await,
            }
        };
        tokio::join!(read, pass_on);
    }

    /// Gives the exit code. Once a command has ended, the engine waits only briefly for its output
    /// to be taken, and attends to nothing else of the container. So the rest is read ahead.
    async fn read(
        &self,
        has_terminal: bool,
        mut from: impl AsyncRead + Unpin,
        ahead: &mpsc::Sender<ExecOutput>,
    ) -> Option<i32> {
        let (mut spare, mut end) =
            (ahead.try_reserve_many(MAX_PIECES_AFTER_END).ok(), pin!(self.seeming_end()));
        loop {
            let place = tokio::select! {
                biased;
                place = ahead.reserve() => place.ok()?,
                () = &mut end, if spare.is_some() => {
                    spare = None;
                    continue;
                }
            };
            let next = if has_terminal {
                let mut bytes = BytesMut::with_capacity(8192);
                let read = from.read_buf(&mut bytes).await.is_ok_and(|count| count > 0);
                read.then(|| (OutputStream::Stdout, bytes.freeze()))
            } else {
                next_frame(&mut from).await.ok()?
            };
            let Some((stream, bytes)) = next else { break };
            place.send(ExecOutput::Bytes(stream, bytes));
        }
        // The engine ends the output after the command, so any other end is a cut.
        let state = timeout(END_PATIENCE, self.state_once(has_ended)).await.ok()??;
        state["ExitCode"].as_i64().map(|code| code as i32)
    }

    /// An engine may be too busy with the end to tell of it.
    async fn seeming_end(&self) {
        let path = format!("{}/json", self.path);
        loop {
            sleep(ASK_FOR_END_EVERY).await;
            let state = timeout(ASK_FOR_END_EVERY, self.engine.get(&path)).await;
            if !matches!(state, Ok(Ok(state)) if !has_ended(&state)) {
                return;
            }
        }
    }

    /// None if the engine fails first.
    async fn state_once(&self, is_awaited: impl Fn(&Value) -> bool) -> Option<Value> {
        loop {
            let state = self.engine.get(&format!("{}/json", self.path)).await.ok()?;
            if is_awaited(&state) {
                return Some(state);
            }
            sleep(ASK_EVERY).await;
        }
    }

    /// The engine has no call for this, so it takes the right to signal the process.
    async fn kill(&self) {
        // The engine hands over the streams before it starts the process, and names that later still.
        let started = self.state_once(|state| state["Pid"].as_u64() > Some(0) || has_ended(state));
        let state = timeout(START_PATIENCE, started).await.ok().flatten();
        let Some(state) = state.filter(|state| !has_ended(state)) else { return };
        let found = state["ContainerID"].as_str().zip(state["Pid"].as_u64());
        if let Some(process) = found.and_then(|(container, pid)| process_in(container, pid as u32))
        {
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
    }
}

fn has_ended(state: &Value) -> bool {
    state["Running"] == false && state["ExitCode"].is_i64()
}
