//! What the workloads share: a daemon on fresh state, and an open connection to it.

use anyhow::{Context, Result, ensure};
use orch_client::{
    Client,
    api::{StatusQuery, SubmitJob},
};
use orch_core::{
    JobPhase, Resources,
    spec::{JobKind, JobSpec},
};
use orch_tests::harness::{Machine, Sandbox};
use tokio::runtime::{Builder, Runtime};

use crate::Options;

/// What each task asks for. A host's slots are set by its cores.
pub(crate) const TASK: Resources =
    Resources { cpu_millis: 100, memory_bytes: 32 << 20, disk_bytes: 0 };

pub(crate) struct Rig {
    client: Client,
    runtime: Runtime,
    pub(crate) machine: Machine,
}

impl Rig {
    /// `orch up`, with room for this many tasks at once.
    pub(crate) fn up(options: &Options, slots: u32) -> Result<Self> {
        let room = TASK * slots;
        let cpu = orch_core::format_cores(room.cpu_millis);
        let memory = format!("{}MiB", room.memory_bytes >> 20);
        let flags = ["--cpu", &cpu, "--memory", &memory];
        let machine = Machine::up_in(Sandbox::under(&options.folder), &flags);
        let (client, runtime) = (Client::local(machine.data_dir()), runtime()?);
        let rig = Rig { client, runtime, machine };
        rig.connect()?;
        Ok(rig)
    }

    pub(crate) fn submit(&self, job: &SubmitJob) -> Result<()> {
        self.runtime.block_on(self.client.submit(job))?;
        Ok(())
    }

    /// Submits a job, and returns once the server reports it complete.
    pub(crate) fn complete(&self, job: &SubmitJob) -> Result<()> {
        self.runtime.block_on(async {
            self.client.submit(job).await?;
            let mut changes = self.client.watch_job(&job.spec.key()).await?;
            loop {
                let now = changes.next().await?.context("the job is gone")?;
                if now.phase.is_finished() {
                    let succeeded = u64::from(now.counts.succeeded) == job.spec.instances();
                    ensure!(now.phase == JobPhase::Completed && succeeded, "it failed: {now:?}");
                    return Ok(());
                }
            }
        })
    }

    /// A finished watch may take its connection with it; this leaves one open.
    pub(crate) fn connect(&self) -> Result<()> {
        self.runtime.block_on(self.client.status(&StatusQuery::default()))?;
        Ok(())
    }
}

/// One thread, so that the load takes little from what it measures.
pub(crate) fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub(crate) fn batch_job(name: &str, count: u32, command: &[&str]) -> Result<SubmitJob> {
    let command = command.iter().map(|&word| word.to_owned()).collect();
    let mut spec = JobSpec::of_one_task(name.parse()?, JobKind::Batch, command);
    for group in spec.groups.values_mut() {
        group.count = count;
        group.tasks.values_mut().for_each(|task| {
            task.resources = TASK;
            // As a job file that names its memory has.
            task.limits.memory_bytes = Some(TASK.memory_bytes);
        });
    }
    Ok(SubmitJob { spec: spec.into(), again: false, if_version: None })
}
