//! W5, durable submits: closed-loop connections register distinct jobs on a server with no hosts,
//! which evaluates and blocks them meanwhile.

use std::{
    fs::File,
    io::Write,
    num::{NonZeroU32, NonZeroUsize},
    time::Instant,
};

use anyhow::{Result, ensure};
use orch_api::SOCKET_FILE;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use crate::{
    Setting, Subject,
    figure::per_second,
    load,
    rig::{Rig, batch_job},
};

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, default_value = "2000")]
    submits: NonZeroU32,
    #[arg(long, default_value = "16")]
    clients: NonZeroUsize,
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let count = sizes.submits.get();
    if setting.on == Subject::Bare {
        return synced_appends(setting, count);
    }
    let body = |number| {
        Ok(serde_json::to_string(&batch_job(&format!("job-{number}"), 1, &["/bin/true"])?)?)
    };
    let bodies = (0..count).map(body).collect::<Result<Vec<_>>>()?;
    let rig = Rig::without_hosts(setting)?;
    let connect = async || Ok(UnixStream::connect(rig.cli.data_dir().join(SOCKET_FILE)).await?);
    let figures = rig.run(load::post_jobs(connect, sizes.clients, bodies.iter()))?;
    let kept = rig.cli.json(&["replay", "--from", "0"])["jobs"].as_array().map_or(0, Vec::len);
    ensure!(kept == bodies.len(), "{count} jobs were acknowledged, and the log holds {kept}");
    Ok(figures)
}

/// One for each submit, which shows what a sync costs on this disk.
fn synced_appends(setting: &Setting, count: u32) -> Result<Value> {
    let sandbox = setting.sandbox();
    let (mut file, start) = (File::create(sandbox.root().join("appended"))?, Instant::now());
    for _ in 0..count {
        file.write_all(&[1; 4096])?;
        file.sync_data()?;
    }
    Ok(json!({"per_s": per_second(count.into(), start.elapsed())}))
}
