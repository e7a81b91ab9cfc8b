//! W2, task throughput: one batch job of `/bin/true`, from the submit until all are complete.

use std::{
    io::Write,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    Options,
    figure::{Figure, per_second},
    rig::{Rig, batch_job},
};

pub(crate) fn measure(options: &Options) -> Result<Vec<Figure>> {
    let tasks = options.size(1000, 200);
    let with_slots = |slots| {
        Ok(Figure {
            what: format!("W2 tasks/s, {tasks} tasks in {slots} slots"),
            orch: per_second(tasks.into(), through_orch(options, tasks, slots)?),
            floor: per_second(tasks.into(), through_xargs(tasks, slots)?),
            floor_is: "xargs -P",
        })
    };
    [2, 200].into_iter().map(with_slots).collect()
}

fn through_orch(options: &Options, tasks: u32, slots: u32) -> Result<Duration> {
    let rig = Rig::up(options, slots)?;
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
