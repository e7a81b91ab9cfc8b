//! What only the real programs can make: an agent's folder, and a secret's ciphertext.
//!
//! The log of this run describes the machine, so it is not kept. To the frozen log, the agent's work
//! is what a host did after a backup, and the agent tells of it after a restore.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use orch_core::Fact;
use orch_harness::{ListeningServer, Sandbox, is_running, parent_of, wait_until};
use orch_log::RocksLog;
use rustix::process::{Pid, Signal, kill_process};

use super::{HOST, SECRET, copy_files, records_in};

/// Writes `agent/`, `server/secrets/` and the key into `made`, and returns the run's facts.
pub(super) fn record(source: &Path, made: &Path) -> Result<Vec<Fact>> {
    let sandbox = Sandbox::default();
    for data_dir in [sandbox.root().join("server"), made.join("server")] {
        fs::create_dir_all(&data_dir)?;
        fs::write(data_dir.join("cluster.key"), format!("orchkey_{}\n", "0".repeat(64)))?;
    }
    // As a first start leaves it just before its first record.
    drop(RocksLog::open(&sandbox.root().join("server"))?);
    let mut server = ListeningServer::start_in(sandbox, &["server"]);
    server.set_secret("word", SECRET);
    let mut agent = server.join(HOST);
    server.submit(&fs::read_to_string(source.join("agent-jobs.yaml"))?);
    server.wait_for_phase("finished", "completed");
    let task = server.wait_for_pids("unreported", 1)[0];
    let supervisor = parent_of(task).context("the task has ended")?;
    let folder = server.sandbox.root().join(HOST).join("agent");
    wait_until("the task's trap", || server.ok(&["logs", "unreported"]).contains("started"));
    wait_until("the finished attempt to be put aside", || folder.join("past").exists());
    agent.terminate();
    kill_process(Pid::from_raw(task.try_into()?).context("it has no PID")?, Signal::USR1)?;
    wait_until("the task's end to be written", || !is_running(supervisor));
    server.daemon.terminate();

    copy_files(&folder, &made.join("agent"))?;
    copy_files(&server.data_dir().join("secrets"), &made.join("server/secrets"))?;
    let mut facts = Vec::new();
    for record in records_in(server.data_dir())? {
        facts.extend(record.decode()?.events.into_iter().map(|event| event.fact));
    }
    Ok(facts)
}
