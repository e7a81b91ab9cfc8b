//! A supervisor's side of the commands that run beside its task.
//!
//! A supervisor listens on nothing, so a run without such commands pays nothing for them. The agent
//! signals it with the number of a socket, and it calls back. One [`Request`] comes with the
//! command's three streams, and [`Reply`]s go back. If the agent hangs up, the command is killed.

use std::{
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags,
        SocketAddrUnix, SocketFlags, SocketType, connect, recvmsg, send, socket_with,
        sockopt::socket_peercred,
    },
    process::{Pid, Signal, geteuid, kill_process_group},
};
use serde::{Deserialize, Serialize};

use super::run_file::frame;

pub(super) const MAX_REQUEST_BYTES: usize = 128 * 1024;
pub(super) const STREAMS_SPACE: usize = rustix::cmsg_space!(ScmRights(3));
const MAX_EXEC_SESSIONS: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub command: Vec<String>,
    /// Its streams are a terminal, which becomes its controlling one.
    pub has_terminal: bool,
    /// The process whose user, environment and files it gets, if not the task's.
    pub like: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reply {
    Started,
    Refused(String),
    Exited(i32),
}

#[derive(Default)]
pub(super) struct ExecSessions(Vec<ExecSession>);

struct ExecSession {
    agent: OwnedFd,
    /// From its start until it has been reaped.
    pid: Option<Pid>,
}

pub(super) fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

pub(super) fn address(number: i32) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("orch-exec-{number}").as_bytes())?)
}

impl ExecSessions {
    pub(super) fn call_back(&mut self, number: i32) -> io::Result<()> {
        let agent = socket()?;
        connect(&agent, &address(number)?)?;
        if socket_peercred(&agent)?.uid != geteuid() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.0.push(ExecSession { agent, pid: None });
        Ok(())
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|exec_session| exec_session.agent.as_fd())
    }

    /// `ready` is in the order of [`Guests::sockets`].
    pub(super) fn serve(
        &mut self,
        ready: &[bool],
        start: impl Fn(Request, [OwnedFd; 3]) -> Result<Pid, String>,
    ) {
        let has_room = self.0.len() <= MAX_EXEC_SESSIONS;
        let mut ready = ready.iter();
        self.0.retain_mut(|exec_session| {
            if ready.next() != Some(&true) {
                return true;
            }
            if let Some(pid) = exec_session.pid {
                let _ = kill_process_group(pid, Signal::KILL);
                return false;
            }
            let started = match exec_session.receive() {
                Some((request, streams)) if has_room => start(request, streams),
                Some(_) => Err(format!("{MAX_EXEC_SESSIONS} commands run beside the task already")),
                None => return false,
            };
            exec_session.pid = started.as_ref().ok().copied();
            exec_session.reply(&started.map_or_else(Reply::Refused, |_| Reply::Started));
            exec_session.pid.is_some()
        });
    }

    pub(super) fn any_runs(&self) -> bool {
        self.0.iter().any(|exec_session| exec_session.pid.is_some())
    }

    /// Says whether it was a command whose caller still waits for it.
    pub(super) fn exited(&mut self, pid: Pid, code: i32) -> bool {
        let position = self.0.iter().position(|exec_session| exec_session.pid == Some(pid));
        position.inspect(|at| self.0.swap_remove(*at).reply(&Reply::Exited(code))).is_some()
    }
}

impl ExecSession {
    fn receive(&self) -> Option<(Request, [OwnedFd; 3])> {
        let mut bytes = vec![0; MAX_REQUEST_BYTES];
        let mut space = [MaybeUninit::uninit(); STREAMS_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let body = &mut [IoSliceMut::new(&mut bytes)];
        let length = recvmsg(&self.agent, body, &mut control, RecvFlags::CMSG_CLOEXEC).ok()?.bytes;
        let RecvAncillaryMessage::ScmRights(streams) = control.drain().next()? else { return None };
        let streams = streams.collect::<Vec<_>>().try_into().ok()?;
        Some((frame::take(&mut &bytes[..length])?, streams))
    }

    /// The agent may be gone.
    fn reply(&self, reply: &Reply) {
        let _ = frame::encode(reply).map(|bytes| send(&self.agent, &bytes, SendFlags::NOSIGNAL));
    }
}
