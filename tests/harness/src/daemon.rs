use std::{ops::Deref, path::PathBuf, process::Command};

use rustix::process::Signal;

use super::{Cli, Process, Sandbox, wait_for};

/// An agent's flags for room for any test's jobs, whatever the real machine has.
pub(super) const ROOM: [&str; 4] = ["--cpu", "16", "--memory", "64GiB"];

type Preparation = Box<dyn Fn(&mut Command) + Send + Sync>;

/// A command that runs until it is ended, and can be started again. All its runs share one log.
pub struct Daemon {
    cli: Cli,
    args: Vec<String>,
    log: PathBuf,
    process: Option<Process>,
    prepare: Option<Preparation>,
}

impl Daemon {
    /// Starts nothing yet.
    pub fn new(cli: &Cli, args: &[&str]) -> Self {
        let args = args.iter().map(|&arg| arg.to_owned()).collect();
        Daemon { cli: cli.clone(), args, log: cli.new_file("daemon"), process: None, prepare: None }
    }

    /// Names its log, and has `prepare` change the command before each start.
    pub fn prepared(
        self,
        name: &str,
        prepare: impl Fn(&mut Command) + Send + Sync + 'static,
    ) -> Self {
        let log = self.log.with_file_name(format!("{name}.daemon"));
        Daemon { log, prepare: Some(Box::new(prepare)), ..self }
    }

    /// Does not wait for it to be ready.
    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "the daemon runs already");
        let mut command = self.cli.command(&[]);
        command.args(&self.args);
        self.prepare.iter().for_each(|prepare| prepare(&mut command));
        self.process = Some(Process::start(command, self.log.clone(), self.log.clone()));
    }

    /// Starts a server, and waits until it answers with at least this many hosts ready.
    #[track_caller]
    pub fn start(&mut self, hosts: usize) {
        self.spawn();
        wait_for("the daemon to be ready", || {
            if let Some(output) = self.process.as_mut().and_then(Process::output) {
                panic!("the daemon exited with code {}", output.code);
            }
            let status = self.cli.run(&["status", "--json"]);
            let ready = status.code == 0 && {
                let known = status.json()["hosts"].as_array().unwrap().clone();
                known.iter().filter(|host| host["state"] == "ready").count() >= hosts
            };
            ready.then_some(()).ok_or(status)
        });
    }

    /// `kill -9`. It must not have ended by itself.
    #[track_caller]
    pub fn kill(&mut self) {
        assert_eq!(self.end(Signal::KILL), 128 + Signal::KILL.as_raw(), "the daemon's exit code");
    }

    /// SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn terminate(&mut self) {
        assert_eq!(self.end(Signal::TERM), 0, "the daemon's exit code");
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.as_mut().expect("the daemon was started").signal(signal);
    }

    pub fn args(&self) -> &[String] {
        &self.args
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    fn end(&mut self, signal: Signal) -> i32 {
        let mut process = self.process.take().expect("the daemon was started");
        process.signal(signal);
        process.finish().code
    }
}

/// `orch up` in a sandbox of its own, and its CLI.
pub struct Machine {
    // Dropped first, so that it starts nothing while the sandbox is cleared.
    pub daemon: Daemon,
    pub sandbox: Sandbox,
}

impl Machine {
    /// With room for any test's jobs.
    #[track_caller]
    pub fn up() -> Self {
        Machine::up_in(Sandbox::default(), &ROOM)
    }

    /// The data folder is the sandbox's `data`.
    #[track_caller]
    pub fn up_in(sandbox: Sandbox, flags: &[&str]) -> Self {
        let daemon = Daemon::new(&sandbox.cli("data"), &[&["up"], flags].concat());
        let mut machine = Machine { daemon, sandbox };
        machine.start();
        machine
    }

    #[track_caller]
    pub fn start(&mut self) {
        self.daemon.start(1);
    }

    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.daemon.kill();
        self.start();
    }
}

impl Deref for Machine {
    type Target = Cli;

    fn deref(&self) -> &Cli {
        &self.daemon.cli
    }
}
