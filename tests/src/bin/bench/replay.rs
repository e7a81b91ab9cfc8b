//! Replay rate: `orch replay --from 0` with no server, from its start to its exit.

use std::{
    hint::black_box,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use orch_log::RocksLog;
use orch_tests::harness::Sandbox;
use serde_json::Value;

use crate::{
    Options,
    figure::{Figure, per_second},
    realistic_log,
};

const PAGE_BYTES: usize = 4 << 20;

pub(crate) fn measure(options: &Options) -> Result<Vec<Figure>> {
    let sandbox = Sandbox::under(&options.folder);
    let cli = sandbox.cli("data");
    let state = realistic_log::write(cli.data_dir(), options.size(1_000_000, 20_000).into())?;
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
    Ok(vec![Figure {
        what: format!("Replay events/s, {events} events"),
        orch: per_second(events, took),
        floor: per_second(events, floor),
        floor_is: "the same records read, hashed and decoded",
    }])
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
