//! The SQL tables: how soon `usage` answers over a long log, and what keeping them costs.

use std::{
    num::{NonZeroU32, NonZeroU64},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use orch_api::{SqlQuery, SqlValue, UsageQuery};
use orch_client::Client;
use orch_core::Timestamp;
use serde_json::{Map, Value, json};

use crate::{
    Setting,
    figure::{per_second, percentile_ms},
    history::{ARCHIVE_EVENTS, size_mib},
    realistic_log::Writer,
    rig::{Rig, batch_job, runtime, timed_start},
};

const SAMPLES: usize = 5;
/// The log takes about 2 ms of its own time for each event, and must end before now.
const MS_PER_EVENT: u64 = 10;

#[derive(clap::Args)]
pub(crate) struct UsageSizes {
    #[arg(long, default_value = "10000000")]
    events: NonZeroU64,
}

#[derive(clap::Args)]
pub(crate) struct CostSizes {
    #[arg(long, default_value = "3000")]
    tasks: NonZeroU32,
    /// The most that run at once.
    #[arg(long, default_value = "200")]
    slots: NonZeroU32,
    /// How often each side runs. They take turns.
    #[arg(long, default_value = "5")]
    rounds: NonZeroU32,
}

async fn ask(client: &Client, query: &str) -> Result<SqlValue> {
    let timeout_ms = Some(SqlQuery::MAX_TIMEOUT);
    let query = SqlQuery { query: query.into(), namespace: None, timeout_ms };
    Ok(client.sql(&query, |_| {}).await?.rows.remove(0).remove(0))
}

pub(crate) fn measure_usage(setting: &Setting, sizes: &UsageSizes) -> Result<Value> {
    let (sandbox, events) = (setting.sandbox(), sizes.events.get());
    let cli = sandbox.cli("data");
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
    let began = Timestamp(now - events * MS_PER_EVENT - 60_000);
    let (mut writer, mut written, mut ended) = (Writer::measuring_from(began)?, 0, began);
    while written < events {
        written = events.min(written + 5 * ARCHIVE_EVENTS);
        ended = writer.extend(cli.data_dir(), written)?.time();
        cli.ok(&["store", "compact"]);
    }
    let log_mib = size_mib(cli.data_dir());
    let (_server, client) = (timed_start(&cli, "server")?, Client::local(cli.data_dir()));
    runtime()?.block_on(async {
        let (mut figures, start) = (Map::new(), Instant::now());
        ask(&client, "SELECT 1").await?;
        figures.insert("build_s".into(), start.elapsed().as_secs_f64().into());
        let ran = ask(&client, "SELECT count(started) FROM attempts").await?;
        let middle = Timestamp(began.0.midpoint(ended.0));
        for (name, by, since) in [
            ("all", "user,queue", None),
            ("half", "user,queue", Some(middle)),
            ("by_job", "job", None),
        ] {
            let query = UsageQuery { since, by: Some(by.into()), ..UsageQuery::default() };
            let mut samples = Vec::new();
            for _ in 0..SAMPLES {
                let start = Instant::now();
                let report = client.usage(&query, |_| {}).await?;
                samples.push(start.elapsed());
                let counted: u64 = report.rows.iter().map(|row| row.attempts).sum();
                let is_whole = SqlValue::Integer(counted as i64) == ran;
                ensure!(is_whole == since.is_none(), "{name} has {counted} of {ran} attempts");
            }
            figures.insert(format!("usage_{name}_ms"), percentile_ms(&mut samples, 50).into());
        }
        figures.insert("attempts".into(), json!(ran));
        figures.insert("log_mib".into(), log_mib.into());
        figures.insert("tables_mib".into(), size_mib(&cli.data_dir().join("tables")).into());
        Ok(figures.into())
    })
}

/// W2 on a server that has never been asked a query, and on one that keeps its tables. The second
/// has finished only once they hold every task.
pub(crate) fn measure_cost(setting: &Setting, sizes: &CostSizes) -> Result<Value> {
    let tasks = sizes.tasks.get();
    let run = |keeps_tables: bool| -> Result<Duration> {
        let rig = Rig::with_host(setting, sizes.slots)?;
        let count =
            "SELECT count(*) FROM attempts WHERE job = 'throughput' AND state = 'succeeded'";
        let holds = |expected: u32| {
            let found = rig.run(ask(&rig.client, count))?;
            ensure!(found == SqlValue::Integer(expected.into()), "the tables have {found} tasks");
            Ok(())
        };
        rig.complete(&batch_job("warm-up", 1, &["/bin/true"])?)?;
        keeps_tables.then(|| holds(0)).transpose()?;
        let (job, start) = (batch_job("throughput", tasks, &["/bin/true"])?, Instant::now());
        rig.complete(&job)?;
        keeps_tables.then(|| holds(tasks)).transpose()?;
        Ok(start.elapsed())
    };
    let (mut without, mut with) = (Vec::new(), Vec::new());
    for _ in 0..sizes.rounds.get() {
        without.push(run(false)?);
        with.push(run(true)?);
    }
    let [without, with] = [without, with].map(|mut samples| {
        samples.sort_unstable();
        per_second(tasks.into(), samples[samples.len() / 2])
    });
    Ok(json!({"without_per_s": without, "with_per_s": with, "cost": 1.0 - with / without}))
}
