//! How long the everyday questions take with many jobs, of which a third have a host.

use std::{
    num::NonZeroU32,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use orch_api::SubmitJob;
use orch_client::{Client, Token};
use orch_core::spec::JobSpec;
use serde_json::{Map, Value};
use tokio::{task::JoinSet, time::sleep};

use crate::{Setting, figure::percentile_ms, placement::named_job, rig::Rig, stand_in::StandIn};

/// A stand-in host has room for 320.
const JOBS_FOR_EACH_HOST: u32 = 1000;
const SUBMITS_AT_ONCE: usize = 64;
const QUIET: Duration = Duration::from_secs(1);
const SAMPLES: usize = 9;

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, default_value = "50000")]
    jobs: NonZeroU32,
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let (rig, jobs, models) = (Rig::without_hosts(setting)?, sizes.jobs.get(), models()?);
    let token: Token = rig.cli.token("agent", &[]).parse()?;
    let address = rig.url.as_ref().context("no address")?.parse().map_err(|it| anyhow!("{it}"))?;
    rig.run(async {
        let (joiner, mut hosts) = (Client::remote(&[address], &token), JoinSet::new());
        for number in 0..jobs.div_ceil(JOBS_FOR_EACH_HOST) {
            hosts.spawn(StandIn::join(&joiner, &token, number).await?.serve(|| ()));
        }
        let submits = stream::iter(0..jobs).map(|number| submit(&rig.client, &models, number));
        submits.buffer_unordered(SUBMITS_AT_ONCE).try_collect::<()>().await?;
        ask(&rig.client, &models, jobs).await
    })
}

/// Half are services, which makes as many series as there can be.
fn models() -> Result<[JobSpec; 2]> {
    let model =
        |kind| named_job("job", &format!("kind: {kind}, resources: {{cpu: 0.1, memory: 32MiB}}"));
    Ok([model("service")?, model("batch")?])
}

async fn submit(client: &Client, models: &[JobSpec; 2], number: u32) -> Result<()> {
    let spec =
        JobSpec { name: format!("job-{number}").parse()?, ..models[number as usize % 2].clone() };
    Ok(client.submit(&SubmitJob::new(spec, false)).await.map(drop)?)
}

/// Gives the last event's `seq`, once the scheduler has come to rest.
async fn rest(client: &Client) -> Result<u64> {
    let mut seen = None;
    loop {
        sleep(QUIET).await;
        let seq = client.log_status().await?.seq;
        if std::mem::replace(&mut seen, seq) == seq {
            return seq.context("the log is empty");
        }
    }
}

async fn ask(client: &Client, models: &[JobSpec; 2], jobs: u32) -> Result<Value> {
    let recent =
        format!("/v1/events?from={}&kind=host_lost", rest(client).await?.saturating_sub(2000));
    let waiting = format!("/v1/jobs/job-{}/why", jobs - 1);
    let first_view = ["/v1/status?limit=0", "/v1/overview", "/v1/overview/jobs?limit=50", &recent];
    let questions: [(&str, &[&str]); 5] = [
        ("why", &[&waiting]),
        ("why_placed", &["/v1/jobs/job-0/why"]),
        ("queue_list", &["/v1/queues"]),
        ("metrics", &["/metrics"]),
        ("first_view", &first_view),
    ];
    let (mut figures, mut numbers) = (Map::new(), jobs..);
    for (name, paths) in questions {
        let mut samples = Vec::new();
        for number in numbers.by_ref().take(SAMPLES) {
            // So that no answer can be one that was kept.
            submit(client, models, number).await?;
            let start = Instant::now();
            for path in paths {
                let mut reply = client.read_raw(path).await?;
                while reply.chunk().await?.is_some() {}
            }
            samples.push(start.elapsed());
        }
        figures.insert(format!("{name}_p50_ms"), percentile_ms(&mut samples, 50).into());
        figures.insert(format!("{name}_most_ms"), percentile_ms(&mut samples, 100).into());
    }
    Ok(figures.into())
}
