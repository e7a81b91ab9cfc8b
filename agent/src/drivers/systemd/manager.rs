//! A blocking connection to systemd.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use orch_core::spec::UnitState;
use serde_json::Value;

use super::wire::{Call, FIXED_HEADER_BYTES, Message};

const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
/// systemd's own, for a host without a bus. Every unit's signals arrive on it.
const DIRECT: &str = "/run/systemd/private";
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_GREETING_BYTES: usize = 512;

const BUS: [&str; 3] = ["org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus"];
const SYSTEMD: &str = "org.freedesktop.systemd1";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const MANAGER: [&str; 3] =
    [SYSTEMD, "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];

pub(super) struct Manager {
    socket: UnixStream,
    is_direct: bool,
    serial: u32,
    /// The unit whose signals matter.
    watched: Option<String>,
    /// A signal has come since this was last taken.
    pub has_news: bool,
    /// Of the watched unit's last two jobs, such as `done` or `dependency`.
    pub job_results: Vec<String>,
}

/// All of a unit's properties, read at one moment.
pub(super) struct Properties(pub Value);

impl Properties {
    pub(super) fn text(&self, name: &str) -> &str {
        self.0[name].as_str().unwrap_or_default()
    }

    /// systemd gives the largest number for none.
    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.0[name].as_u64().filter(|number| *number != u64::MAX)
    }

    pub(super) fn main_pid(&self) -> u32 {
        self.number("MainPID").unwrap_or(0) as u32
    }

    pub(super) fn state(&self) -> UnitState {
        let [load, active, sub] =
            ["LoadState", "ActiveState", "SubState"].map(|name| self.text(name).to_owned());
        UnitState { load, active, sub }
    }

    /// It does not run, and nothing is about to change that.
    pub(super) fn is_at_rest(&self) -> bool {
        matches!(self.text("ActiveState"), "inactive" | "failed") && self.0["Job"][0] == 0
    }
}

/// Whether systemd answered with this error, so that the connection is sound.
pub(super) fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::Other
}

impl Manager {
    pub(super) fn connect() -> io::Result<Self> {
        Self::at(SYSTEM_BUS).or_else(|_| Self::at(DIRECT)).map_err(|error| {
            io::Error::new(io::ErrorKind::NotConnected, format!("cannot reach systemd: {error}"))
        })
    }

    fn at(path: &str) -> io::Result<Self> {
        let mut socket = UnixStream::connect(path)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let user = rustix::process::geteuid().as_raw().to_string();
        let user: String = user.bytes().map(|digit| format!("{digit:02x}")).collect();
        socket.write_all(format!("\0AUTH EXTERNAL {user}\r\nBEGIN\r\n").as_bytes())?;
        // Byte by byte, since a message may follow at once.
        let (mut greeting, mut byte) = (Vec::new(), [0]);
        while !greeting.ends_with(b"\r\n") && greeting.len() < MAX_GREETING_BYTES {
            socket.read_exact(&mut byte)?;
            greeting.extend(byte);
        }
        if !greeting.starts_with(b"OK ") {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let is_direct = path == DIRECT;
        let mut manager = Manager {
            socket,
            is_direct,
            serial: 0,
            watched: None,
            has_news: false,
            job_results: Vec::new(),
        };
        if !is_direct {
            manager.exchange(BUS, "Hello", &[], None)?;
        }
        Ok(manager)
    }

    /// Asks for a unit's signals, and keeps its result from being dropped when it ends.
    pub(super) fn watch(&mut self, unit: &str) -> io::Result<()> {
        self.watched = Some(unit.into());
        if !self.is_direct {
            let path = self.path_of(unit)?;
            for rule in [format!("path='{path}'"), format!("member='JobRemoved',arg2='{unit}'")] {
                let rule = format!("type='signal',sender='{SYSTEMD}',{rule}");
                self.exchange(BUS, "AddMatch", &[&rule], None)?;
            }
            self.call("RefUnit", &[unit])?;
        }
        self.call("Subscribe", &[]).map(drop)
    }

    pub(super) fn call(&mut self, method: &str, texts: &[&str]) -> io::Result<Value> {
        self.exchange(MANAGER, method, texts, None)
    }

    /// `whom` is `main` or `all`.
    pub(super) fn kill(&mut self, unit: &str, whom: &str, signal: i32) -> io::Result<()> {
        self.exchange(MANAGER, "KillUnit", &[unit, whom], Some(signal)).map(drop)
    }

    pub(super) fn properties(&mut self, unit: &str) -> io::Result<Properties> {
        let object = [SYSTEMD, &self.path_of(unit)?, PROPERTIES];
        self.exchange(object, "GetAll", &[""], None).map(Properties)
    }

    pub(super) fn is_shutting_down(&mut self) -> io::Result<bool> {
        let [_, path, interface] = MANAGER;
        let state =
            self.exchange([SYSTEMD, path, PROPERTIES], "Get", &[interface, "SystemState"], None)?;
        Ok(state == "stopping")
    }

    fn path_of(&mut self, unit: &str) -> io::Result<String> {
        Ok(self.call("LoadUnit", &[unit])?.as_str().unwrap_or_default().into())
    }

    /// Gives the first value of the answer.
    fn exchange(
        &mut self,
        [destination, path, interface]: [&str; 3],
        member: &str,
        texts: &[&str],
        number: Option<i32>,
    ) -> io::Result<Value> {
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        let call = Call { destination, path, interface, member, texts, number };
        self.socket.write_all(&call.encode(self.serial))?;
        loop {
            let mut message = self.receive()?;
            if message.answers == Some(self.serial.into()) {
                let first = message.body.get_mut(0).map(Value::take).unwrap_or_default();
                let said = || io::Error::other(first.as_str().unwrap_or("systemd refuses"));
                return if message.is_error { Err(said()) } else { Ok(first) };
            }
        }
    }

    /// Blocks unless the socket is ready.
    pub(super) fn receive(&mut self) -> io::Result<Message> {
        let mut bytes = vec![0; FIXED_HEADER_BYTES];
        self.socket.read_exact(&mut bytes)?;
        bytes.resize(Message::length(&bytes).ok_or(io::ErrorKind::InvalidData)?, 0);
        self.socket.read_exact(&mut bytes[FIXED_HEADER_BYTES..])?;
        let message = Message::decode(&bytes).ok_or(io::ErrorKind::InvalidData)?;
        if message.member == "JobRemoved" && message.body[2].as_str() == self.watched.as_deref() {
            let result = message.body[3].as_str().map(Into::into);
            self.job_results = self.job_results.pop().into_iter().chain(result).collect();
        }
        // Reading a unit can load it, which has signals of its own.
        self.has_news |= message.member == "JobRemoved" || message.member == "PropertiesChanged";
        Ok(message)
    }
}

impl AsFd for Manager {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
