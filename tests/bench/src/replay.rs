//! Replay rate: `orch replay --from 0` with no server, from its start to its exit.

use std::{
    hint::black_box,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use orch_log::RocksLog;
use serde_json::{Value, json};

use crate::{Setting, figure::per_second, realistic_log::Writer};

const PAGE_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, default_value = "1000000")]
    events: u64,
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let sandbox = setting.sandbox();
    let cli = sandbox.cli("data");
    let state = Writer::new(true)?.extend(cli.data_dir(), sizes.events)?;
    let events = state.next_seq();

    // The first pass warms the page cache for both sides.
    read_hash_and_decode(cli.data_dir(), events)?;
    let floor = read_hash_and_decode(cli.data_dir(), events)?;
    let start = Instant::now();
    let output = cli.command(&["replay", "--from", "0", "--json"]).output()?;
    let took = start.elapsed();

    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let replayed: Value = serde_json::from_slice(&output.stdout)?;
    ensure!(replayed["digest"] == state.digest().to_string(), "replay reached another state");
    Ok(json!({"per_s": per_second(events, took), "bare_per_s": per_second(events, floor)}))
}

fn read_hash_and_decode(data_dir: &Path, events: u64) -> Result<Duration> {
    let log = RocksLog::open_read_only(data_dir)?;
    let (mut next, mut decoded) = (0, 0);
    let start = Instant::now();
    while next < log.last().records {
        for record in log.read_blocking(next, PAGE_BYTES)? {
            decoded += black_box(record.decode()?).events.len() as u64;
            next += 1;
        }
    }
    ensure!(decoded == events, "{decoded} of {events} events were read");
    Ok(start.elapsed())
}
