//! W5, durable submits: closed-loop connections register distinct jobs on a server with no hosts,
//! which evaluates and blocks them meanwhile.

use std::{
    fs::File,
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use orch_client::{
    Client,
    api::{StatusQuery, SubmitJob},
};
use orch_tests::harness::{Daemon, Sandbox};

use crate::{
    Options,
    figure::{Figure, per_second},
    rig::{batch_job, runtime},
};

const CONNECTIONS: usize = 16;
const FLOOR: &str = "one 4 KiB append and fdatasync each";

pub(crate) fn measure(options: &Options) -> Result<Vec<Figure>> {
    let count = options.size(2000, 160);
    let jobs = (0..count).map(|number| batch_job(&format!("job-{number}"), 1, &["/bin/true"]));
    let jobs = jobs.collect::<Result<Vec<_>>>()?;
    let sandbox = Sandbox::under(&options.folder);
    let cli = sandbox.cli("data");
    let mut server = Daemon::new(&cli, &["server"]);
    server.start(0);
    let (took, orch) = runtime()?.block_on(submit_all(cli.data_dir(), &jobs))?;
    server.kill();
    let kept = cli.json(&["replay", "--from", "0"])["jobs"].as_array().map_or(0, Vec::len);
    ensure!(kept == jobs.len(), "{count} jobs were acknowledged, and the log holds {kept}");

    let floor = synced_appends(&sandbox.root().join("floor"), count)?;
    let mut figures = vec![Figure {
        what: format!("W5 durable submits/s, {CONNECTIONS} connections"),
        orch: per_second(count.into(), took),
        floor: per_second(count.into(), floor.iter().sum()),
        floor_is: FLOOR,
    }];
    figures.extend(Figure::latencies("W5 submit latency", orch, floor, FLOOR));
    Ok(figures)
}

/// The time for all, and for each.
async fn submit_all(data_dir: &Path, jobs: &[SubmitJob]) -> Result<(Duration, Vec<Duration>)> {
    let clients = [(); CONNECTIONS].map(|()| Client::local(data_dir));
    for client in &clients {
        client.status(&StatusQuery::default()).await?;
    }
    let submit_share = async |(client, share): (&Client, &[SubmitJob])| {
        let mut latencies = Vec::with_capacity(share.len());
        for job in share {
            let start = Instant::now();
            client.submit(job).await?;
            latencies.push(start.elapsed());
        }
        anyhow::Ok(latencies)
    };
    let shares = clients.iter().zip(jobs.chunks(jobs.len().div_ceil(CONNECTIONS)));
    let start = Instant::now();
    let latencies = try_join_all(shares.map(submit_share)).await?;
    Ok((start.elapsed(), latencies.concat()))
}

fn synced_appends(path: &Path, count: u32) -> Result<Vec<Duration>> {
    let mut file = File::create(path)?;
    let append = |_| {
        let start = Instant::now();
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
        Ok(start.elapsed())
    };
    (0..count).map(append).collect()
}
