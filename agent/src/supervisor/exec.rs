//! The agent's side of a command that runs beside a task. The other is in [`exec_sessions`].

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
    time::Duration,
};

use bytes::Bytes;
use orch_core::protocol::{
    query::{Exec, ExecInput, ExecOutput, TerminalSize},
    session::OutputStream,
};
use rustix::{
    fs::{Mode, OFlags},
    io::ioctl_fionbio,
    net::{
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, accept_with, bind,
        listen, sendmsg, sockopt::socket_peercred,
    },
    pipe::{PipeFlags, pipe_with},
    termios::{Winsize, tcsetwinsize},
};
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe::{Receiver, Sender},
    sync::mpsc,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    exec_sessions::{self, MAX_REQUEST_BYTES, Reply, Request, STREAMS_SPACE},
    monitor,
    procfs::Identity,
    run_file::frame,
    syscalls::checked,
};

const START_PATIENCE: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 16 * 1024;
/// A process that the command left behind may write for ever. This much holds a full pipe.
const MAX_CHUNKS_AFTER_EXIT: usize = 64;
const END_OF_FILE_KEY: u8 = 4;

/// A command that runs beside a task. Dropping `output` before its end kills the command.
pub struct Execution {
    /// Dropping this closes standard input.
    pub input: mpsc::Sender<ExecInput>,
    /// Ends with `Exited`, unless the command's fate is unknown.
    pub output: mpsc::Receiver<ExecOutput>,
}

impl Execution {
    const MAX_QUEUED_CHUNKS: usize = 16;

    /// Also gives the driver's ends.
    pub(crate) fn new() -> (Self, mpsc::Receiver<ExecInput>, mpsc::Sender<ExecOutput>) {
        let (input, from_caller) = mpsc::channel(Self::MAX_QUEUED_CHUNKS);
        let (to_caller, output) = mpsc::channel(Self::MAX_QUEUED_CHUNKS);
        (Execution { input, output }, from_caller, to_caller)
    }

    /// Closes its input and waits for its exit code. Keeps the first `max_bytes` of both streams.
    pub async fn finish(self, max_bytes: usize) -> io::Result<(i32, Vec<u8>)> {
        let Execution { input, mut output } = self;
        drop(input);
        let mut kept = Vec::new();
        while let Some(next) = output.recv().await {
            match next {
                ExecOutput::Bytes(_, bytes) => {
                    kept.extend(bytes.iter().take(max_bytes - kept.len()))
                }
                ExecOutput::Exited { code } => return Ok((code, kept)),
            }
        }
        Err(io::Error::other("the command ended without an exit code"))
    }
}

pub(super) async fn start(
    supervisor: Identity,
    exec: Exec,
    like: Option<u32>,
) -> io::Result<Execution> {
    let has_terminal = exec.terminal.is_some();
    let request = frame::encode(&Request { command: exec.command, has_terminal, like })?;
    if request.len() > MAX_REQUEST_BYTES {
        return Err(io::Error::other(format!("a command has at most {MAX_REQUEST_BYTES} bytes")));
    }
    let (ours, theirs) = exec.terminal.map_or_else(Streams::of_pipes, Streams::of_terminal)?;
    let started = timeout(START_PATIENCE, async {
        let mut socket = summon(supervisor).await?;
        send(&socket, &request, theirs)?;
        match next_reply(&mut socket).await {
            Some(Reply::Started) => Ok(socket),
            Some(Reply::Refused(message)) => Err(io::Error::other(message)),
            _ => Err(io::Error::other("the task has ended")),
        }
    });
    let socket =
        started.await.map_err(|_| io::Error::other("its supervisor does not answer"))??;
    let (execution, from_caller, to_caller) = Execution::new();
    tokio::spawn(async move {
        let input = tokio::spawn(copy_input(from_caller, ours.input, has_terminal));
        let _input = AbortOnDropHandle::new(input);
        tokio::select! {
            _ = copy_output(ours.output, socket, &to_caller) => {}
            () = to_caller.closed() => {}
        }
    });
    Ok(execution)
}

/// The agent's ends.
struct Streams {
    input: Sender,
    output: [Option<Receiver>; 2],
}

impl Streams {
    fn of_pipes() -> io::Result<(Streams, [OwnedFd; 3])> {
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let ((stdin, input), (output, stdout), (errors, stderr)) = (pipe()?, pipe()?, pipe()?);
        let output = [Some(readable(output)?), Some(readable(errors)?)];
        Ok((Streams { input: Sender::from_owned_fd(input)?, output }, [stdin, stdout, stderr]))
    }

    fn of_terminal(size: TerminalSize) -> io::Result<(Streams, [OwnedFd; 3])> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let ours = rustix::fs::open(c"/dev/ptmx", flags, Mode::empty())?;
        // SAFETY: the descriptor is open, and the new one has no other owner.
        let theirs = unsafe {
            checked(libc::unlockpt(ours.as_raw_fd()).into())?;
            let peer = libc::ioctl(ours.as_raw_fd(), libc::TIOCGPTPEER, flags.bits());
            OwnedFd::from_raw_fd(checked(peer.into())? as i32)
        };
        resize(&ours, size)?;
        let output = [Some(readable(ours.try_clone()?)?), None];
        let streams = Streams { input: Sender::from_owned_fd_unchecked(ours)?, output };
        Ok((streams, [theirs.try_clone()?, theirs.try_clone()?, theirs]))
    }
}

/// Tokio's pipe serves for whatever can be polled and read.
fn readable(file: OwnedFd) -> io::Result<Receiver> {
    ioctl_fionbio(&file, true)?;
    Receiver::from_owned_fd_unchecked(file)
}

fn resize(terminal: impl AsFd, size: TerminalSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(tcsetwinsize(terminal, size)?)
}

/// Has the supervisor connect. Anyone else who does is hung up on.
async fn summon(supervisor: Identity) -> io::Result<Receiver> {
    let (listener, number) = (exec_sessions::socket()?, crate::host::fingerprint::random() as i32);
    bind(&listener, &exec_sessions::address(number)?)?;
    listen(&listener, 8)?;
    let listener = readable(listener)?;
    supervisor.signal_with(monitor::call_back_signal(), number)?;
    loop {
        listener.readable().await?;
        let socket = match listener.try_io(|| Ok(accept_with(&listener, SocketFlags::CLOEXEC)?)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            other => other?,
        };
        if Some(socket_peercred(&socket)?.pid) == supervisor.pid() {
            return readable(socket);
        }
    }
}

fn send(socket: &Receiver, request: &[u8], streams: [OwnedFd; 3]) -> io::Result<()> {
    let streams = streams.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); STREAMS_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&streams));
    sendmsg(socket, &[IoSlice::new(request)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

async fn next_reply(socket: &mut Receiver) -> Option<Reply> {
    let mut bytes = vec![0; CHUNK_BYTES];
    loop {
        // `read` takes a short message to mean that no other is waiting.
        socket.readable().await.ok()?;
        match socket.try_read(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            length => return frame::take(&mut &bytes[..length.ok()?]),
        }
    }
}

async fn copy_input(mut caller: mpsc::Receiver<ExecInput>, mut input: Sender, is_terminal: bool) {
    while let Some(next) = caller.recv().await {
        // The command need not read its input, nor have a terminal.
        let _ = match next {
            ExecInput::Bytes(bytes) => input.write_all(&bytes).await,
            ExecInput::Resize(size) => resize(&input, size),
        };
    }
    if is_terminal {
        let _ = input.write_all(&[END_OF_FILE_KEY]).await;
    }
}

async fn copy_output(
    [mut stdout, mut stderr]: [Option<Receiver>; 2],
    mut socket: Receiver,
    caller: &mpsc::Sender<ExecOutput>,
) -> Option<()> {
    let last = loop {
        let output = tokio::select! {
            bytes = next_chunk(&mut stdout) => ExecOutput::Bytes(OutputStream::Stdout, bytes),
            bytes = next_chunk(&mut stderr) => ExecOutput::Bytes(OutputStream::Stderr, bytes),
            reply = next_reply(&mut socket) => break reply,
        };
        caller.send(output).await.ok()?;
    };
    let mut bytes = vec![0; CHUNK_BYTES];
    for (stream, pipe) in [(OutputStream::Stdout, stdout), (OutputStream::Stderr, stderr)] {
        let Some(pipe) = pipe else { continue };
        for _ in 0..MAX_CHUNKS_AFTER_EXIT {
            let Ok(length @ 1..) = rustix::io::read(&pipe, &mut bytes[..]) else { break };
            let chunk = Bytes::copy_from_slice(&bytes[..length]);
            caller.send(ExecOutput::Bytes(stream, chunk)).await.ok()?;
        }
    }
    let Reply::Exited(code) = last? else { return None };
    caller.send(ExecOutput::Exited { code }).await.ok()
}

/// Never returns once the stream has ended.
async fn next_chunk(stream: &mut Option<Receiver>) -> Bytes {
    if let Some(pipe) = stream {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        while pipe.readable().await.is_ok() {
            match pipe.try_read_buf(&mut bytes) {
                Ok(1..) => return bytes.into(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        *stream = None;
    }
    std::future::pending().await
}
