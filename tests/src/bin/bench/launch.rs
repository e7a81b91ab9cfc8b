//! W1, launch latency: from just before the submit until the task reads the clock.

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};

use crate::{
    Options,
    figure::Figure,
    rig::{Rig, batch_job},
};

pub(crate) fn measure(options: &Options) -> Result<Vec<Figure>> {
    let samples = options.size(30, 3);
    let rig = Rig::up(options, 2)?;
    let file = rig.machine.sandbox.root().join("started");
    let orch = latencies(&file, samples, |number, command| {
        let job = batch_job(&format!("launch-{number}"), 1, command)?;
        rig.connect()?;
        let submitted = SystemTime::now();
        rig.complete(&job)?;
        Ok(submitted)
    })?;
    let floor = latencies(&file, samples, |_, command| {
        let submitted = SystemTime::now();
        ensure!(Command::new(command[0]).args(&command[1..]).status()?.success(), "bash failed");
        Ok(submitted)
    })?;
    Ok(Figure::latencies("W1 launch latency", orch, floor, "a bare spawn").into())
}

/// `run` takes a command to its end, and returns when it began.
fn latencies(
    file: &Path,
    samples: u32,
    run: impl Fn(u32, &[&str]) -> Result<SystemTime>,
) -> Result<Vec<Duration>> {
    let command = ["bash", "-c", r#"echo $EPOCHREALTIME > "$0""#, &file.to_string_lossy()];
    let mut random = fastrand::Rng::with_seed(1);
    run(0, &command)?;
    let sample = |number| {
        thread::sleep(Duration::from_millis(random.u64(200..=400)));
        let submitted = run(number, &command)?;
        // The decimal separator is the locale's.
        let micros = fs::read_to_string(file)?.trim().replace(['.', ','], "").parse()?;
        Ok((UNIX_EPOCH + Duration::from_micros(micros)).duration_since(submitted)?)
    };
    (1..=samples).map(sample).collect()
}
