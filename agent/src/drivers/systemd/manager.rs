//! A blocking connection to systemd.
//!
//! zbus makes and reads the messages. Its own connections need a thread, which each unit's shim
//! would pay for.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use orch_core::spec::UnitState;
use serde::Serialize;
use serde_json::Value;
use zbus::{
    DynamicType, Message, Structure, Variant,
    message::{PrimaryHeader, Type},
};

const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
/// systemd's own, for a host without a bus. Every unit's signals arrive on it.
const DIRECT: &str = "/run/systemd/private";
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_GREETING_BYTES: usize = 512;
/// The start of a message, which tells its length.
const FIXED_HEADER_BYTES: usize = 16;

const BUS: [&str; 3] = ["org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus"];
const SYSTEMD: &str = "org.freedesktop.systemd1";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const MANAGER: [&str; 3] =
    [SYSTEMD, "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];

pub(super) struct Manager {
    socket: UnixStream,
    is_direct: bool,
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
        let mut manager =
            Manager { socket, is_direct, watched: None, has_news: false, job_results: Vec::new() };
        if !is_direct {
            manager.exchange(BUS, "Hello", &())?;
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
                self.exchange(BUS, "AddMatch", &rule)?;
            }
            self.call("RefUnit", &unit)?;
        }
        self.call("Subscribe", &()).map(drop)
    }

    pub(super) fn call(
        &mut self,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> io::Result<Value> {
        self.exchange(MANAGER, method, arguments)
    }

    /// `whom` is `main` or `all`.
    pub(super) fn kill(&mut self, unit: &str, whom: &str, signal: i32) -> io::Result<()> {
        self.call("KillUnit", &(unit, whom, signal)).map(drop)
    }

    pub(super) fn properties(&mut self, unit: &str) -> io::Result<Properties> {
        let object = [SYSTEMD, &self.path_of(unit)?, PROPERTIES];
        self.exchange(object, "GetAll", &"").map(Properties)
    }

    pub(super) fn is_shutting_down(&mut self) -> io::Result<bool> {
        let [_, path, interface] = MANAGER;
        let state =
            self.exchange([SYSTEMD, path, PROPERTIES], "Get", &(interface, "SystemState"))?;
        Ok(state == "stopping")
    }

    fn path_of(&mut self, unit: &str) -> io::Result<String> {
        Ok(self.call("LoadUnit", &unit)?.as_str().unwrap_or_default().into())
    }

    /// Gives the first value of the answer.
    fn exchange(
        &mut self,
        [destination, path, interface]: [&str; 3],
        member: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> io::Result<Value> {
        let call = Message::method_call(path, member).destination(destination).interface(interface);
        let call = call.build(arguments).map_err(malformed)?;
        self.socket.write_all(call.data())?;
        loop {
            let message = self.receive()?;
            if message.header().reply_serial() == Some(call.primary_header().serial_num()) {
                let first = values_of(&message)?.get_mut(0).map(Value::take).unwrap_or_default();
                let said = || io::Error::other(first.as_str().unwrap_or("systemd refuses"));
                return if message.message_type() == Type::Error { Err(said()) } else { Ok(first) };
            }
        }
    }

    /// Blocks unless the socket is ready.
    pub(super) fn receive(&mut self) -> io::Result<Message> {
        let mut bytes = vec![0; FIXED_HEADER_BYTES];
        self.socket.read_exact(&mut bytes)?;
        bytes.resize(PrimaryHeader::parse_with_len(&bytes).map_err(malformed)?.1, 0);
        self.socket.read_exact(&mut bytes[FIXED_HEADER_BYTES..])?;
        let message = Message::from_parts(bytes, &mut Vec::new()).map_err(malformed)?;
        let is = |name: &str| message.header().member().is_some_and(|it| it.as_str() == name);
        if is("JobRemoved")
            && let job = values_of(&message)?
            && job[2].as_str() == self.watched.as_deref()
        {
            let result = job[3].as_str().map(Into::into);
            self.job_results = self.job_results.pop().into_iter().chain(result).collect();
        }
        // Reading a unit can load it, which has signals of its own.
        self.has_news |= is("JobRemoved") || is("PropertiesChanged");
        Ok(message)
    }
}

fn malformed(error: zbus::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

fn values_of(message: &Message) -> io::Result<Value> {
    let body = message.body();
    if body.is_empty() {
        return Ok(Value::Null);
    }
    Ok(plain(&Variant::Structure(body.deserialize::<Structure>().map_err(malformed)?)))
}

/// In JSON's shapes: a structure is a list, and a variant is what it holds.
fn plain(value: &Variant) -> Value {
    match value {
        Variant::Bool(it) => (*it).into(),
        Variant::I32(it) => (*it).into(),
        Variant::U32(it) => (*it).into(),
        Variant::U64(it) => (*it).into(),
        Variant::Str(it) => it.as_str().into(),
        Variant::ObjectPath(it) => it.as_str().into(),
        Variant::Variant(it) => plain(it),
        Variant::Array(it) => it.inner().iter().map(plain).collect(),
        Variant::Structure(it) => it.fields().iter().map(plain).collect(),
        Variant::Dict(it) => it
            .iter()
            .filter_map(|(key, it)| Some((plain(key).as_str()?.to_owned(), plain(it))))
            .collect(),
        // No property that the driver reads has another type.
        _ => Value::Null,
    }
}

impl AsFd for Manager {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
