//! A sweep with a limit, a job that follows it, a gang that fails together, and retries.

use std::sync::Arc;

use orch_core::{
    Blob, Command, Hash, JobKey, JobOrder, Millis, Name,
    spec::{ItemPage, Items, JobCondition, JobKind, JobSpec, Retry, Signal, Warning},
};

use super::BATCH_PROGRAM;
use crate::{names::name, timeline::Timeline};

const JOBS: [&str; 3] = ["sweep", "follower", "ranks"];
const ROWS: u32 = 6;

pub(crate) fn commands(time: &mut Timeline) -> Vec<Command> {
    let which = time.pick(&JOBS);
    let job = JobKey { namespace: Name::DEFAULT, name: name(which) };
    if time.rng.u32(..3) == 0 {
        let retry =
            Retry { memory_bytes: time.pick(&[None, Some(256 << 20)]), time_limit_ms: None };
        return vec![Command::OrderJob { job, order: JobOrder::Retry(retry), unprivileged: false }];
    }
    let mut spec = JobSpec::of_one_task(name("main"), JobKind::Batch, vec![BATCH_PROGRAM.into()]);
    spec.name = job.name.clone();
    let (mut commands, group) = (Vec::new(), spec.groups.get_mut("main").expect("it has one"));
    group.count = time.pick(&[2, 4, ROWS]);
    group.warning = Some(Warning { signal: Signal::Usr1, before_ms: Millis(500) });
    group.time_limit_ms = time.pick(&[None, Some(Millis(3000))]);
    match which {
        "sweep" => {
            let values = Blob("item\0".repeat(ROWS as usize).into());
            let list = Hash::of(&values.0);
            let page = ItemPage { list, first: 0, width: 1, values };
            commands.push(Command::StoreItems { job, page });
            group.items =
                Some(Box::new(Items { list, rows: ROWS, columns: Vec::new(), tabs: false }));
            spec.scheduling.max_parallel = time.pick(&[1, 2]);
        }
        "follower" => {
            let until =
                time.pick(&[JobCondition::SameIndex, JobCondition::SameIndex, JobCondition::Ended]);
            spec.life.depend_on(vec![(name("sweep"), until)]);
        }
        _ => {
            (group.count, group.min_available) = (2, 2);
            spec.life.fails_together = true;
        }
    }
    commands.push(Command::submit(Arc::new(spec), time.rng.bool()));
    commands
}
