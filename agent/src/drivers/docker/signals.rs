//! Signals for a container. The engine sends them to the first process alone, so behind a shell
//! they go to its programs directly.

use std::{cell::Cell, io};

use orch_core::spec::{Container, Signal};
use orch_reconciler::run::Launch;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    engine::{Engine, EngineError, Reply},
    shim::process_in,
};
use crate::supervisor::{Delivery, Identity, Reload, ShellStop, os_signal, shell_reload};

/// As the C library and the engine count, which keep the kernel's first two for threads.
const REAL_TIME: (i32, i32) = (34, 64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum StopSignal {
    Known(Signal),
    /// One of an image's that no job could name, such as systemd's `SIGRTMIN+3`.
    Other(String),
}

impl StopSignal {
    /// The job's, or else that of the `image` as the engine describes it.
    pub(super) fn of(launch: &Launch, container: &Container, image: &Value) -> Self {
        let is_named = launch.stop_signal != Signal::Term || container.ignores_image_signal;
        let written =
            image["Config"]["StopSignal"].as_str().filter(|it| !is_named && !it.is_empty());
        let Some(written) = written.map(str::to_uppercase) else {
            return StopSignal::Known(launch.stop_signal);
        };
        let mut known = Signal::WORDS.iter().filter_map(|word| word.parse::<Signal>().ok());
        let is_it = |it: &Signal| {
            it.as_str()[3..] == *written.trim_start_matches("SIG")
                || written.parse() == Ok(os_signal(*it).as_raw())
        };
        known.find(is_it).map_or(StopSignal::Other(written), StopSignal::Known)
    }

    pub(super) fn name(&self) -> &str {
        match self {
            StopSignal::Known(signal) => signal.as_str(),
            StopSignal::Other(name) => name,
        }
    }

    pub(super) fn number(&self) -> Option<i32> {
        let after = |start: &str| self.name().trim_start_matches("SIG").strip_prefix(start);
        let offset = |rest: &str| {
            if rest.is_empty() { Some(0) } else { rest.parse::<i8>().ok().map(i32::from) }
        };
        match (self, after("RTMIN"), after("RTMAX")) {
            (StopSignal::Known(signal), ..) => Some(os_signal(*signal).as_raw()),
            (_, Some(rest), _) => Some(REAL_TIME.0 + offset(rest)?),
            (_, _, Some(rest)) => Some(REAL_TIME.1 + offset(rest)?),
            (StopSignal::Other(name), ..) => name.parse().ok(),
        }
    }
}

/// A running container whose processes can be seen from here.
struct Inside<'a> {
    engine: &'a Engine,
    container: &'a str,
    first: Identity,
    /// The first process, or the child of an init that runs the container's command.
    command: Identity,
}

impl<'a> Inside<'a> {
    async fn of(engine: &'a Engine, container: &'a str) -> Reply<Option<Self>> {
        let details = engine.get(&format!("/containers/{container}/json")).await?;
        if details["State"]["Running"] != true {
            return Err(EngineError::refused("the container is not running"));
        }
        let found = || {
            let pid = details["State"]["Pid"].as_u64()?.try_into().ok()?;
            process_in(details["Id"].as_str()?, pid)?;
            let first = Identity::of_number(pid)?;
            let words: Option<Vec<String>> =
                serde_json::from_value(details["Config"]["Cmd"].clone()).ok()?;
            let command = first.or_child_that_runs(&words.unwrap_or_default());
            Some(Inside { engine, container, first, command })
        };
        Ok(found())
    }

    /// Without the right to signal a process, the container's own shell does it.
    async fn send(&self, (process, signal): Delivery) -> Reply<()> {
        let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        if !process.signal(signal).is_err_and(is_denied) {
            return Ok(());
        }
        let (Inside { engine, container, .. }, signal) = (self, signal.as_raw());
        if process == self.first {
            return engine.signal(container, &signal.to_string()).await;
        }
        let Some(pid) = process.innermost_pid() else { return Ok(()) };
        let request = json!({"Cmd": ["/bin/sh", "-c", format!("kill -{signal} {pid}")]});
        let made = engine.post(&format!("/containers/{container}/exec"), &request).await?;
        let id = made["Id"].as_str().unwrap_or_default();
        engine.post(&format!("/exec/{id}/start"), &json!({"Detach": true})).await.map(|_: Value| ())
    }
}

/// Sends a signal that is to leave the container running.
pub(super) async fn reload(engine: &Engine, container: &str, reload: Reload) -> io::Result<()> {
    let inside = Inside::of(engine, container).await?;
    let behind_shell = inside.and_then(|it| Some((shell_reload(it.command, reload)?, it)));
    let Some((deliveries, inside)) = behind_shell else {
        return Ok(engine.signal(container, reload.signal.as_str()).await?);
    };
    for delivery in deliveries? {
        inside.send(delivery).await?;
    }
    Ok(())
}

/// Fails until the container has started. Behind a shell it never returns, and keeps in `code` what
/// stands for the shell's exit code.
pub(super) async fn stop(
    engine: &Engine,
    container: &str,
    signal: &StopSignal,
    code: &Cell<Option<i32>>,
) -> Reply<()> {
    let &StopSignal::Known(signal) = signal else {
        return engine.signal(container, signal.name()).await;
    };
    let inside = Inside::of(engine, container).await?;
    let behind_shell =
        inside.and_then(|it| Some((ShellStop::begin(it.command, it.first.pid()?, signal)?, it)));
    let Some((mut stop, inside)) = behind_shell else {
        return engine.signal(container, signal.as_str()).await;
    };
    loop {
        let (due, pause) = stop.step();
        code.set(stop.exit_code());
        for delivery in due {
            let _the_kill_follows_anyway = inside.send(delivery).await;
        }
        sleep(pause).await;
    }
}
