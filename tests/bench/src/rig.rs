//! What the workloads share: daemons on fresh state, and an open connection to them.

use std::{
    any::Any,
    num::NonZeroU32,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use orch_api::{StatusQuery, SubmitJob};
use orch_client::Client;
use orch_core::{
    JobPhase, Resources,
    spec::{JobKind, JobSpec},
};
use orch_harness::{Cli, Cluster, Daemon, ListeningServer, Loopback, Machine, is_interrupted};
use tokio::runtime::{Builder, Runtime};

use crate::{Setting, Subject};

/// What each task asks for. A host's slots are set by its cores.
pub(crate) const TASK: Resources =
    Resources { cpu_millis: 100, memory_bytes: 32 << 20, disk_bytes: 0 };
/// orch's default.
const HOST_TIMEOUT: &str = "15s";
const START_PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Rig {
    /// On the leader's socket.
    pub(crate) client: Client,
    pub(crate) cli: Cli,
    /// The leader's, if it listens.
    pub(crate) url: Option<String>,
    pub(crate) root: PathBuf,
    runtime: Runtime,
    _daemons: Box<dyn Any>,
}

impl Rig {
    /// With one host that has room for this many tasks at once.
    pub(crate) fn with_host(setting: &Setting, slots: NonZeroU32) -> Result<Self> {
        let room = TASK * slots.get();
        let cpu = orch_core::format_cores(room.cpu_millis);
        let memory = format!("{}MiB", room.memory_bytes >> 20);
        let flags = ["--cpu", &cpu, "--memory", &memory];
        if setting.on == Subject::Rocksdb {
            let machine = Machine::up_in(setting.sandbox(), &flags);
            return Rig::new((*machine).clone(), None, Box::new(machine));
        }
        let cluster = cluster(setting);
        let leader = &cluster.servers[cluster.leader()];
        let (cli, url) = (leader.cli.clone(), leader.url());
        let host = cluster.sandbox.cli("host").remote(&url, &cluster.token("agent"));
        let mut agent = Daemon::new(&host, &[&["agent", "--name", "host"], &flags[..]].concat());
        agent.spawn();
        cluster.wait_for_host("host", "ready");
        Rig::new(cli, Some(url), Box::new((agent, cluster)))
    }

    pub(crate) fn without_hosts(setting: &Setting) -> Result<Self> {
        match setting.on {
            Subject::Rocksdb => {
                let sandbox = setting.sandbox();
                let server = ListeningServer::start_in(sandbox, &["server"]);
                Rig::new((*server).clone(), Some(server.url()), Box::new(server))
            }
            Subject::Jetstream => {
                let cluster = cluster(setting);
                let leader = &cluster.servers[cluster.leader()];
                Rig::new(leader.cli.clone(), Some(leader.url()), Box::new(cluster))
            }
            Subject::Bare => bail!("this workload needs a server"),
        }
    }

    fn new(cli: Cli, url: Option<String>, _daemons: Box<dyn Any>) -> Result<Self> {
        let root = cli.data_dir().parent().context("no sandbox")?.to_owned();
        let client = Client::local(cli.data_dir());
        let rig = Rig { client, cli, url, root, runtime: runtime()?, _daemons };
        rig.connect()?;
        Ok(rig)
    }

    /// Gives up when the program is told to stop.
    pub(crate) fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let interruption = async {
            while !is_interrupted() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                done = work => done,
                () = interruption => bail!("interrupted"),
            }
        })
    }

    /// Submits a job, and returns once the server reports it complete.
    pub(crate) fn complete(&self, job: &SubmitJob) -> Result<()> {
        self.run(async {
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
        self.run(async { Ok(self.client.status(&StatusQuery::default()).await.map(drop)?) })
    }
}

fn cluster(setting: &Setting) -> Cluster {
    Cluster::start(setting.sandbox(), Arc::new(Loopback), 3, HOST_TIMEOUT)
}

/// Starts `orch up` or `orch server`, and gives the time until it has accepted a job.
pub(crate) fn timed_start(cli: &Cli, command: &str) -> Result<(Daemon, Duration)> {
    let (runtime, mut daemon) = (runtime()?, Daemon::new(cli, &[command]));
    let job = SubmitJob { again: true, ..batch_job("first", 1, &["/bin/true"])? };
    let start = Instant::now();
    daemon.spawn();
    while let Err(error) = runtime.block_on(Client::local(cli.data_dir()).submit(&job)) {
        let may_go_on = start.elapsed() < START_PATIENCE && !is_interrupted();
        ensure!(may_go_on, "it does not start: {error}\n{}", daemon.log());
        thread::sleep(Duration::from_millis(1));
    }
    Ok((daemon, start.elapsed()))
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
    Ok(SubmitJob::new(spec, false))
}
