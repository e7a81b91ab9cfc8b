//! W1, launch latency: from just before the submit until the task reads the clock.

use std::{
    fs,
    num::NonZeroU32,
    path::Path,
    process::Command,
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    Setting, Subject,
    figure::percentile_ms,
    rig::{Rig, batch_job},
};

const SLOTS: NonZeroU32 = NonZeroU32::new(2).unwrap();

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, default_value = "30")]
    samples: NonZeroU32,
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let samples = sizes.samples.get();
    let mut took = if setting.on == Subject::Bare {
        latencies(setting.sandbox().root(), samples, |_, command| {
            let submitted = SystemTime::now();
            ensure!(
                Command::new(command[0]).args(&command[1..]).status()?.success(),
                "bash failed"
            );
            Ok(submitted)
        })?
    } else {
        let rig = Rig::with_host(setting, SLOTS)?;
        latencies(&rig.root, samples, |number, command| {
            let job = batch_job(&format!("launch-{number}"), 1, command)?;
            rig.connect()?;
            let submitted = SystemTime::now();
            rig.complete(&job)?;
            Ok(submitted)
        })?
    };
    Ok(json!({"p50_ms": percentile_ms(&mut took, 50), "p99_ms": percentile_ms(&mut took, 99)}))
}

/// `run` takes a command to its end, and returns when it began.
fn latencies(
    folder: &Path,
    samples: u32,
    run: impl Fn(u32, &[&str]) -> Result<SystemTime>,
) -> Result<Vec<Duration>> {
    let file = &folder.join("started");
    let script = r#"echo $EPOCHREALTIME > "$0""#;
    let command = ["/bin/bash", "--norc", "-c", script, &file.to_string_lossy()];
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
