//! W3, placement throughput: from the first submit until every host has heard of its placements.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use orch_api::SubmitJob;
use orch_client::{Client, Token};
use orch_core::HostState;
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use crate::{
    Setting, Subject,
    figure::{per_second, processor_time},
    memory::pss_mib,
    placement::named_job,
    rig::Rig,
    stand_in::StandIn,
};

const JOINS_AT_ONCE: usize = 64;
const SETTLE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, default_value = "1000")]
    hosts: NonZeroU32,
    #[arg(long, default_value = "100")]
    jobs: NonZeroU32,
    /// Instances in each job.
    #[arg(long, default_value = "100")]
    count: NonZeroU32,
    #[arg(long, default_value = "16")]
    clients: NonZeroUsize,
    #[arg(long, default_value = "binpack", value_parser = ["binpack", "spread"])]
    placement: String,
    /// Instances that share one core and 1 GiB. A host has 32 cores.
    #[arg(long, default_value = "1")]
    per_core: NonZeroU32,
}

impl Sizes {
    fn instances(&self) -> u64 {
        u64::from(self.jobs.get()) * u64::from(self.count.get())
    }

    fn job(&self, number: u32) -> Result<SubmitJob> {
        let (cpu, mib) =
            (orch_core::format_cores((1000 / self.per_core).into()), 1024 / self.per_core);
        let rules = if self.placement == "spread" { "spread: [rack]" } else { "" };
        let count = self.count;
        let fields =
            format!("count: {count}, resources: {{cpu: {cpu}, memory: {mib}MiB}}, {rules}");
        let spec = named_job(&format!("job-{number}"), &fields)?;
        Ok(SubmitJob::new(spec, false))
    }
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let room = u64::from(sizes.hosts.get()) * 32 * u64::from(sizes.per_core.get());
    ensure!(sizes.instances() <= room, "the hosts have room for only {room} instances");
    let jobs = (0..sizes.jobs.get()).map(|number| sizes.job(number)).collect::<Result<Vec<_>>>()?;
    let rig = Rig::without_hosts(setting)?;
    let token: Token = rig.cli.token("agent", &[]).parse()?;
    let address = rig.url.as_ref().context("no address")?.parse().map_err(|it| anyhow!("{it}"))?;
    rig.run(async {
        let placed = Arc::new(watch::Sender::new(0));
        let (client, mut hosts) = (Client::remote(&[address], &token), JoinSet::new());
        let joins = (0..sizes.hosts.get()).map(|number| StandIn::join(&client, &token, number));
        let mut joins = stream::iter(joins).buffer_unordered(JOINS_AT_ONCE);
        while let Some(host) = joins.try_next().await? {
            let placed = placed.clone();
            hosts.spawn(host.serve(move || placed.send_modify(|count| *count += 1)));
        }
        tokio::select! {
            figures = place(&rig.client, setting, sizes, &jobs, placed.subscribe()) => figures,
            Some(ended) = hosts.join_next() => ended?.and(Err(anyhow!("a host has stopped"))),
        }
    })
}

async fn place(
    client: &Client,
    setting: &Setting,
    sizes: &Sizes,
    jobs: &[SubmitJob],
    mut placed: watch::Receiver<u64>,
) -> Result<Value> {
    let instances = sizes.instances();
    sleep(SETTLE).await;
    let idle_mib = pss_mib(|_| true);
    let (start, busy) = (Instant::now(), processor_time());
    let submits = stream::iter(jobs).map(|job| client.submit(job));
    submits.buffer_unordered(sizes.clients.get()).map_ok(drop).try_collect::<()>().await?;
    placed.wait_for(|count| *count >= instances).await?;
    let (took, busy) = (start.elapsed(), processor_time() - busy);
    sleep(SETTLE).await;
    let loaded_mib = pss_mib(|_| true);

    let hosts = client.hosts().await?;
    ensure!(hosts.iter().all(|host| host.state == HostState::Ready), "a host was declared lost");
    let held: u64 = hosts.iter().map(|host| host.instances as u64).sum();
    ensure!(held == instances, "the server has {held} of {instances} instances");
    let mut figures = json!({
        "per_s": per_second(instances, took),
        "each_us": took.as_secs_f64() * 1e6 / instances as f64,
        "hosts_used": hosts.iter().filter(|host| host.instances > 0).count(),
        "load_cores": busy.div_duration_f64(took),
    });
    if setting.on == Subject::Rocksdb {
        figures["idle_mib"] = idle_mib.into();
        figures["loaded_mib"] = loaded_mib.into();
        figures["instance_kib"] = ((loaded_mib - idle_mib) * 1024.0 / instances as f64).into();
    }
    Ok(figures)
}
