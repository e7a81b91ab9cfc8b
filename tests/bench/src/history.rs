//! Whether a long log costs more than a short one with the same live state.

use std::{fs, num::NonZeroU64, path::Path, process::Command, thread, time::Duration};

use anyhow::{Result, ensure};
use orch_harness::{Sandbox, files_under};
use serde_json::{Map, Value};

use crate::{
    Setting, figure::percentile_ms, memory::pss_mib, realistic_log::Writer, rig::timed_start,
};

/// How often a server archives.
pub(crate) const ARCHIVE_EVENTS: u64 = 200_000;
const RESTARTS: usize = 3;
const SETTLE: Duration = Duration::from_secs(1);
const MIB: f64 = (1 << 20) as f64;

#[derive(clap::Args)]
pub(crate) struct Sizes {
    /// In the long log. The short one has a tenth.
    #[arg(long, default_value = "10000000")]
    events: NonZeroU64,
    #[arg(long, default_value = "32")]
    retain_mib: u64,
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let sandbox = setting.sandbox();
    let cli = sandbox.cli("data");
    let (mut writer, mut written, mut figures) = (Writer::new(false)?, 0, Map::new());
    for (log, events) in [("short", sizes.events.get().div_ceil(10)), ("long", sizes.events.get())]
    {
        while written < events {
            written = events.min(written + ARCHIVE_EVENTS);
            let state = writer.extend(cli.data_dir(), written)?;
            figures.insert(format!("{log}_attempts"), state.attempts().len().into());
            cli.ok(&["store", "compact"]);
        }
        for (what, value) in costs(&sandbox, cli.data_dir(), sizes.retain_mib)? {
            figures.insert(format!("{log}_{what}"), value.into());
        }
    }
    Ok(figures.into())
}

/// Measured on a copy, since a server adds to the log that it starts on.
fn costs(sandbox: &Sandbox, original: &Path, retain_mib: u64) -> Result<[(&'static str, f64); 5]> {
    let cli = sandbox.cli("copy");
    let copied = Command::new("cp").arg("-a").args([original, cli.data_dir()]).status()?;
    ensure!(copied.success(), "cannot copy the data folder");
    // Or else the server's first sync waits for the copy.
    rustix::fs::syncfs(fs::File::open(cli.data_dir())?)?;
    let (mut restarts, mut memory_mib) = (Vec::new(), 0.0_f64);
    for _ in 0..RESTARTS {
        let (mut server, took) = timed_start(&cli, "server")?;
        restarts.push(took);
        thread::sleep(SETTLE);
        memory_mib = memory_mib.max(pss_mib(|_| true));
        server.kill();
    }
    let whole = size_mib(cli.data_dir());
    let kept = cli.json(&["store", "compact", "--retain-size", &format!("{retain_mib}MiB")]);
    let archives = kept["archive_bytes"].as_f64().unwrap_or(f64::NAN) / MIB;
    let retained = size_mib(cli.data_dir());
    fs::remove_dir_all(cli.data_dir())?;
    Ok([
        ("restart_ms", percentile_ms(&mut restarts, 50)),
        ("memory_mib", memory_mib),
        ("disk_mib", whole),
        ("retained_disk_mib", retained),
        ("retained_archives_mib", archives),
    ])
}

pub(crate) fn size_mib(folder: &Path) -> f64 {
    let files = files_under(folder).into_iter().filter_map(|path| path.metadata().ok());
    files.filter(fs::Metadata::is_file).map(|file| file.len()).sum::<u64>() as f64 / MIB
}
