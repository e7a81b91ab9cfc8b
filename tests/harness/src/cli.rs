use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::{AtomicU64, Ordering},
};

use serde_json::Value;

use super::{Output, Process, sandbox::OUTPUT_FOLDER, wait_for};

/// Runs `orch` on one data folder, from the root of its sandbox.
#[derive(Clone)]
pub struct Cli {
    binary: PathBuf,
    root: PathBuf,
    data_dir: PathBuf,
    variables: Vec<(&'static str, String)>,
}

impl Cli {
    pub(super) fn new(root: &Path, data_folder: &str) -> Self {
        Cli {
            binary: binary(),
            root: root.to_owned(),
            data_dir: root.join(data_folder),
            variables: Vec::new(),
        }
    }

    /// The same, with a copy of the binary installed at this path.
    pub fn installed_at(&self, path: &Path) -> Self {
        // Written by another process: a file that this one's children inherit open cannot be run.
        assert!(Command::new("install").args([&self.binary, path]).status().unwrap().success());
        Cli { binary: path.to_owned(), ..self.clone() }
    }

    /// The same, for another program.
    pub fn of_program(&self, path: PathBuf) -> Self {
        Cli { binary: path, ..self.clone() }
    }

    /// The same, for these servers and with this token.
    pub fn remote(&self, servers: &str, token: &str) -> Self {
        let variables = vec![("ORCH_SERVER", servers.into()), ("ORCH_TOKEN", token.into())];
        Cli { variables, ..self.clone() }
    }

    /// The same, with `nats-server` on its `PATH`.
    pub fn with_nats(&self) -> Self {
        let folder = crate::nats::cached("nats/nats-server").with_file_name("");
        let path = ("PATH", format!("{}:{}", folder.display(), env::var("PATH").unwrap()));
        Cli { variables: [&self.variables[..], &[path]].concat(), ..self.clone() }
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// With a bare environment, so that the user's own settings never point a test at their cluster.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).current_dir(&self.root).stdin(Stdio::null()).env_clear();
        command
            .envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"));
        command.env("HOME", &self.root).env("ORCH_DATA_DIR", &self.data_dir);
        command.envs(self.variables.clone());
        command
    }

    /// A path that no other command has.
    pub(crate) fn new_file(&self, extension: &str) -> PathBuf {
        static FILES: AtomicU64 = AtomicU64::new(0);
        let number = FILES.fetch_add(1, Ordering::Relaxed);
        self.root.join(OUTPUT_FOLDER).join(format!("{number}.{extension}"))
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::start(self.command(args), self.new_file("stdout"), self.new_file("stderr"))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.spawn(args).finish()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).exits(0).stdout
    }

    /// Adds `--json`.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[args, &["--json"]].concat()).exits(0).json()
    }

    /// Submits a job file without following it. `@SANDBOX@` stands for the sandbox's folder.
    #[track_caller]
    pub fn submit(&self, yaml: &str) {
        let file = self.new_file("yaml");
        fs::write(&file, yaml.replace("@SANDBOX@", self.root.to_str().unwrap())).unwrap();
        self.ok(&["run", "--detach", file.to_str().unwrap()]);
    }

    /// The server's own view, or what it printed instead.
    pub fn status(&self) -> Result<Value, String> {
        let output = self.run(&["status", "--json"]);
        if output.code == 0 { Ok(output.json()) } else { Err(output.to_string()) }
    }

    #[track_caller]
    pub fn job(&self, name: &str) -> Value {
        self.json(&["status", name, "--no-usage"])
    }

    /// The job's status, once `holds` is true of it. The job need not be there yet, as after a
    /// restore, when a host has still to tell of it.
    #[track_caller]
    pub fn wait_for_job(&self, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("job {name}: {what}"), || {
            let status = self.run(&["status", name, "--no-usage", "--json"]);
            let job = (status.code == 0).then(|| status.json());
            job.filter(&holds).ok_or(status)
        })
    }

    #[track_caller]
    pub fn wait_for_phase(&self, name: &str, phase: &str) -> Value {
        self.wait_for_job(name, phase, |job| job["phase"] == phase)
    }

    /// The PIDs of the job's tasks, once `count` of them run.
    #[track_caller]
    pub fn wait_for_pids(&self, name: &str, count: usize) -> Vec<u32> {
        let pids = |job: &Value| -> Vec<u32> {
            let instances = job["instances"].as_array().unwrap().iter();
            let tasks = instances.flat_map(|instance| instance["tasks"].as_array().unwrap());
            tasks.filter_map(|task| task["pid"].as_u64()?.try_into().ok()).collect()
        };
        pids(&self.wait_for_job(name, &format!("{count} PIDs"), |job| pids(job).len() == count))
    }

    /// The job's status, once it has completed or failed.
    #[track_caller]
    pub fn wait_for_end(&self, name: &str) -> Value {
        self.wait_for_job(name, "its end", |job| {
            job["phase"] == "completed" || job["phase"] == "failed"
        })
    }

    /// The standard output of a command that must succeed, once it holds `text`.
    #[track_caller]
    pub fn wait_for_text(&self, args: &[&str], text: &str) -> String {
        wait_for(&format!("{args:?} to say {text:?}"), || {
            let said = self.ok(args);
            if said.contains(text) { Ok(said) } else { Err(said) }
        })
    }

    #[track_caller]
    pub fn wait_for_host(&self, name: &str, state: &str) {
        wait_for(&format!("{name} to be {state}"), || {
            let hosts = self.status()?["hosts"].take();
            let is_so = |host: &Value| host["name"] == name && host["state"] == state;
            hosts.as_array().unwrap().iter().any(is_so).then_some(()).ok_or(hosts.to_string())
        });
    }

    /// `flags` follow `--role ROLE`.
    #[track_caller]
    pub fn token(&self, role: &str, flags: &[&str]) -> String {
        self.ok(&[&["token", "create", "--role", role], flags].concat()).trim().to_owned()
    }

    /// The value goes through a pipe, so that no file of the sandbox holds it.
    #[track_caller]
    pub fn set_secret(&self, name: &str, value: &str) -> Value {
        self.try_to_set_secret(name, value).exits(0).json()
    }

    pub fn try_to_set_secret(&self, name: &str, value: &str) -> Output {
        let (input, mut pipe) = io::pipe().unwrap();
        let mut command = self.command(&["secret", "set", name, "--json"]);
        command.stdin(input);
        let process = Process::start(command, self.new_file("stdout"), self.new_file("stderr"));
        let written = pipe.write_all(value.as_bytes());
        drop(pipe);
        let output = process.finish();
        assert!(written.is_ok() || output.code != 0, "its input was not read");
        output
    }

    /// Returns once nothing of the job runs.
    #[track_caller]
    pub fn stop_job(&self, name: &str) -> Value {
        self.ok(&["stop", name]);
        self.wait_for_phase(name, "stopped")
    }

    /// The events so far that pass `filters`, which are flags of `orch tail events`.
    #[track_caller]
    pub fn events(&self, filters: &[&str]) -> Vec<Value> {
        let tail = ["tail", "events", "--from", "0", "--no-follow", "--json"];
        let lines = self.ok(&[&tail, filters].concat());
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Of the last event.
    #[track_caller]
    pub fn seq(&self) -> u64 {
        self.json(&["status"])["seq"].as_u64().unwrap()
    }
}

/// The one that `ORCH` names, or else the one that was built with this program. Cargo puts tests
/// one folder below the binaries, and the benchmark beside them.
pub fn binary() -> PathBuf {
    if let Some(named) = env::var_os("ORCH") {
        return Path::new(&named).canonicalize().expect("ORCH names no file");
    }
    let own = env::current_exe().unwrap();
    let mut candidates = own.ancestors().skip(1).take(2).map(|folder| folder.join("orch"));
    candidates.find(|path| path.is_file()).expect("orch is not built; ops/test builds it first")
}
