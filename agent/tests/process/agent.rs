//! An agent in a process of its own, which a test can kill.

use std::{
    env,
    io::{self, BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Child, Command, Stdio},
};

use orch_agent::supervisor::CgroupVersion;
use orch_reconciler::run::Launch;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};

use crate::fixture::*;

const AGENT_FLAG: &str = "--act-as-agent";

/// Plays an agent that launches what it is sent, and says when the first task has started.
pub(crate) fn act_as_agent_if_asked() {
    let arguments: Vec<String> = env::args().collect();
    let [_, flag, root] = &arguments[..] else { return };
    if flag != AGENT_FLAG {
        return;
    }
    setrlimit(Resource::Nofile, Rlimit { current: Some(321), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let mut lines = io::stdin().lines();
    let (cgroups, launches): (Vec<CgroupVersion>, Vec<Launch>) =
        serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
    let mut host = Host::at(Path::new(root), cgroups.leak());
    launches.into_iter().for_each(|launch| host.processes.launch(launch));
    println!("{}", host.started());
    lines.for_each(drop);
    process::exit(0);
}

pub(crate) struct Agent {
    process: Child,
    pub first_task: u32,
}

impl Agent {
    pub(crate) fn launch(host: &Host, launches: &[Launch]) -> Agent {
        let mut process = Command::new(own_binary())
            .arg(AGENT_FLAG)
            .arg(&host.root)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let request = serde_json::to_string(&(host.cgroups, launches)).unwrap() + "\n";
        io::Write::write_all(process.stdin.as_mut().unwrap(), request.as_bytes()).unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Agent { process, first_task: line.trim().parse().unwrap() }
    }

    pub(crate) fn end_with(mut self, signal: Signal) -> u32 {
        kill_process_group(Pid::from_child(&self.process), signal).unwrap();
        // This ends only if no supervisor holds the agent's standard output.
        self.process.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
        self.process.wait().unwrap();
        self.first_task
    }
}
