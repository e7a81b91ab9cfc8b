//! W2, task throughput: one batch job of `/bin/true`, from the submit until all are complete.

use std::{
    io::Write,
    num::NonZeroU32,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Setting, Subject,
    figure::per_second,
    rig::{Rig, batch_job},
};

#[derive(clap::Args)]
pub(crate) struct Sizes {
    #[arg(long, default_value = "1000")]
    tasks: NonZeroU32,
    /// The most that run at once.
    #[arg(long, default_value = "2")]
    slots: NonZeroU32,
}

pub(crate) fn measure(setting: &Setting, sizes: &Sizes) -> Result<Value> {
    let tasks = sizes.tasks.get();
    let took = match setting.on {
        Subject::Bare => through_xargs(tasks, sizes.slots.get())?,
        _ => through_orch(setting, tasks, sizes.slots)?,
    };
    Ok(json!({"per_s": per_second(tasks.into(), took)}))
}

fn through_orch(setting: &Setting, tasks: u32, slots: NonZeroU32) -> Result<Duration> {
    let rig = Rig::with_host(setting, slots)?;
    rig.complete(&batch_job("warm-up", 1, &["/bin/true"])?)?;
    let job = batch_job("throughput", tasks, &["/bin/true"])?;
    let start = Instant::now();
    rig.complete(&job)?;
    Ok(start.elapsed())
}

fn through_xargs(tasks: u32, slots: u32) -> Result<Duration> {
    let mut command = Command::new("xargs");
    command.args(["-n", "1", "-P", &slots.to_string(), "/bin/true"]).stdin(Stdio::piped());
    let start = Instant::now();
    let mut xargs = command.spawn()?;
    xargs.stdin.take().context("no pipe")?.write_all(&b"x\n".repeat(tasks as usize))?;
    ensure!(xargs.wait()?.success(), "xargs failed");
    Ok(start.elapsed())
}
