//! One command in another rank's task, as `rsh` would run it: the caller's side, and that rank's.

use std::{
    future::pending,
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
};

use anyhow::{Context, Result, bail};
use orch_core::protocol::session::OutputStream;
use tokio::{
    io::{AsyncRead, AsyncWriteExt},
    net::{TcpStream, tcp::OwnedWriteHalf},
    process::Command,
    sync::{Mutex, mpsc},
};

use super::wire::{Message, Ranks, chunk, receive, send};
use crate::{
    exit::Exit,
    render::{Stream, keyboard},
};

pub(super) fn exit_of(status: ExitStatus) -> Exit {
    Exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

pub(super) async fn call(ranks: &Ranks, rank: usize, command: String) -> Result<Exit> {
    let mut stream = ranks.connect(rank).await?;
    ranks.ask(&mut stream, rank, Some(command)).await?;
    let (mut reader, mut writer) = stream.split();
    let (sender, mut typed) = mpsc::channel(1);
    keyboard::read_into(sender);
    let feed = async {
        while let Some(Ok(bytes)) = typed.recv().await {
            let _the_reading_side_knows_more =
                send(&mut writer, &Message::Input(bytes.into())).await;
        }
        let _ = send(&mut writer, &Message::Input(Default::default())).await;
        pending().await
    };
    let show = async {
        loop {
            match receive(&mut reader).await.context("the connection broke")? {
                Message::Output(OutputStream::Stdout, bytes) => Stream::Stdout.write(&bytes)?,
                Message::Output(OutputStream::Stderr, bytes) => Stream::Stderr.write(&bytes)?,
                Message::Exited(code) => return Ok(Exit(code)),
                _ => bail!("it answered out of turn"),
            }
        }
    };
    tokio::select! {
        exit = show => exit,
        exit = feed => exit,
    }
}

/// The command's shell is killed if its caller goes.
pub(super) async fn serve(stream: TcpStream, command: &str) -> Result<()> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).kill_on_drop(true);
    let mut child =
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (mut stdin, stdout, stderr) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (stdout, stderr) = stdout.zip(stderr).context("the command has no pipes")?;
    let (mut reader, writer) = stream.into_split();
    let writer = Mutex::new(writer);
    let feed = async {
        while let Message::Input(bytes) = receive(&mut reader).await? {
            if let Some(open) = &mut stdin
                && (bytes.is_empty() || open.write_all(&bytes).await.is_err())
            {
                stdin = None;
            }
        }
        anyhow::Ok(())
    };
    let run = async {
        let (out, err) = (OutputStream::Stdout, OutputStream::Stderr);
        tokio::try_join!(pass(stdout, out, &writer), pass(stderr, err, &writer))?;
        let Exit(code) = exit_of(child.wait().await?);
        send(&mut *writer.lock().await, &Message::Exited(code)).await?;
        // To close with input unread would reset the connection, and lose the last output.
        pending().await
    };
    tokio::select! {
        ended = feed => ended,
        ended = run => ended,
    }
}

async fn pass(
    mut pipe: impl AsyncRead + Unpin,
    stream: OutputStream,
    to: &Mutex<OwnedWriteHalf>,
) -> Result<()> {
    loop {
        let bytes = chunk(&mut pipe).await;
        if bytes.is_empty() {
            return Ok(());
        }
        send(&mut *to.lock().await, &Message::Output(stream, bytes)).await?;
    }
}
