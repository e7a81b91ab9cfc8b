//! An agent's drivers, without the agent.

use std::{fs, io, path::PathBuf, time::Duration};

use orch_agent::{
    drivers::{Driver, Drivers},
    supervisor::Execution,
};
use orch_core::{
    Millis, Name,
    protocol::{query::Exec, session::OutputStream},
    spec::{GroupSpec, JobKind, JobSpec},
};
use orch_reconciler::run::{Launch, RunEnd, RunEvent, RunId};
use tempfile::TempDir;
use tokio::{runtime::Runtime, sync::mpsc::UnboundedReceiver};

use super::Fixture;
use crate::fixture::{RUN, wait_until};

const PATIENCE: Duration = Duration::from_secs(90);
/// Shell code that waits until [`Host::release`], or until the test's folder is gone.
pub(super) const AWAIT_RELEASE: &str =
    "while [ -e $DIR/held ] && [ ! -e $DIR/go ]; do sleep 0.05; done";

pub(super) struct Host<F> {
    agent: Option<Agent>,
    group: GroupSpec,
    fixture: F,
    root: PathBuf,
    _folder: TempDir,
}

struct Agent {
    drivers: Drivers,
    events: UnboundedReceiver<RunEvent>,
    runtime: Runtime,
}

impl<F: Fixture> Host<F> {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let fixture = F::new(&root);
        let mut job = JobSpec::of_one_task(Name::DEFAULT, JobKind::Batch, Vec::new());
        let mut group = job.groups.pop_first().unwrap().1;
        group.tasks.values_mut().for_each(|task| fixture.adapt_spec(task));
        let mut host = Host { agent: None, group, fixture, root, _folder: folder };
        host.start_agent();
        fs::create_dir_all(host.folder()).unwrap();
        fs::write(host.folder().join("held"), "").unwrap();
        host
    }

    /// It knows only the folder, and that the attempt was claimed.
    pub(super) fn start_agent(&mut self) {
        let (runtime, settings) = (Runtime::new().unwrap(), self.fixture.settings());
        let open = async { Drivers::open(&self.root, &settings, [(RUN.attempt, &self.group)]) };
        let (drivers, events) = runtime.block_on(open).unwrap();
        self.agent = Some(Agent { drivers, events, runtime });
    }

    pub(super) fn end_agent(&mut self) {
        self.agent = None;
    }

    pub(super) fn drivers(&self) -> &Drivers {
        &self.agent.as_ref().unwrap().drivers
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.root.join(RUN.attempt.to_string()).join(RUN.task.to_string())
    }

    pub(super) fn command(&self, id: RunId, command: &[&str]) -> Launch {
        let mut launch = Launch::new(id, command.iter().map(|word| word.to_string()).collect());
        launch.kill_timeout = Millis::seconds(3600);
        launch.env.insert("PATH".into(), "/usr/bin:/bin".into());
        launch.env.insert("DIR".into(), self.folder().to_str().unwrap().into());
        self.fixture.adapt_launch(&mut launch, self.group.tasks.values().next().unwrap());
        launch
    }

    pub(super) fn shell(&self, script: &str) -> Launch {
        self.command(RUN, &["/bin/sh", "-c", script])
    }

    /// Of a task that goes on running.
    pub(super) fn start(&mut self, launch: Launch) -> u32 {
        self.drivers().launch(launch);
        self.started()
    }

    pub(super) fn run(&mut self, launch: Launch) -> RunEnd {
        self.drivers().launch(launch);
        self.ended()
    }

    pub(super) fn started(&mut self) -> u32 {
        self.next(|event| match event {
            RunEvent::Started { pid, .. } => Some(pid),
            RunEvent::Ended { end, .. } => panic!("expected a start, got {end:?}"),
            _ => None,
        })
    }

    pub(super) fn ended(&mut self) -> RunEnd {
        self.next(|event| if let RunEvent::Ended { end, .. } = event { Some(end) } else { None })
    }

    fn next<T>(&mut self, pick: impl Fn(RunEvent) -> Option<T>) -> T {
        let Agent { events, runtime, .. } = self.agent.as_mut().unwrap();
        std::iter::repeat_with(|| in_time(runtime, events.recv()).unwrap()).find_map(pick).unwrap()
    }

    /// Calls a driver inside its runtime, and waits for the answer.
    pub(super) fn ask<T>(&self, call: impl AsyncFnOnce(&Drivers) -> T) -> T {
        in_time(&self.agent.as_ref().unwrap().runtime, call(self.drivers()))
    }

    pub(super) fn exec(&self, exec: Exec) -> io::Result<Execution> {
        self.ask(async |drivers| drivers.exec(RUN, exec).await)
    }

    pub(super) fn release(&self) {
        fs::write(self.folder().join("go"), "").unwrap();
    }

    /// Where what is kept begins, and all of it.
    pub(super) fn output(&self, stream: OutputStream) -> (u64, String) {
        let processes = self.drivers().processes();
        let read = |offset| processes.read_output(RUN.attempt, RUN.task, stream, offset).unwrap();
        let (start, mut text) = (read(0).0, String::new());
        loop {
            let (_, bytes) = read(start + text.len() as u64);
            if bytes.is_empty() {
                return (start, text);
            }
            text += &String::from_utf8_lossy(&bytes);
        }
    }

    pub(super) fn stdout(&self) -> String {
        self.output(OutputStream::Stdout).1
    }

    pub(super) fn await_stdout(&self, text: &str) {
        wait_until(text, || self.stdout().contains(text));
    }
}

fn in_time<T>(runtime: &Runtime, work: impl Future<Output = T>) -> T {
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("it is in time")
}
