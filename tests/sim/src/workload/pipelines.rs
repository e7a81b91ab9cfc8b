//! Jobs that are submitted together, and changes that alter no result.

use std::sync::Arc;

use orch_core::{
    Command, Millis,
    spec::{JobKind, JobSpec},
};

use super::BATCH_PROGRAM;
use crate::{
    names::{JOBS, name},
    timeline::Timeline,
};

/// The first stage, and one that depends on it. They differ little from one time to the next.
pub(crate) fn stages(time: &mut Timeline) -> [Command; 2] {
    let again = time.rng.u32(..4) == 0;
    [0, 1].map(|stage| {
        let is_service = stage == 1 && time.rng.u32(..3) == 0;
        let (kind, program) =
            if is_service { (JobKind::Service, "serve") } else { (JobKind::Batch, BATCH_PROGRAM) };
        let command = vec![program.into(), time.pick(&["1", "1", "1", "2"]).into()];
        let mut spec = JobSpec::of_one_task(name("main"), kind, command);
        spec.name = name(JOBS[stage]);
        spec.life.depends_on = JOBS[..stage].iter().copied().map(name).collect();
        spec.life.ttl_ms = (stage == 0).then_some(Millis::seconds(1));
        let count = time.pick(&[1, 1, 2, 3]);
        for group in spec.groups.values_mut() {
            group.count = count;
            // With the default of ten minutes, a rollout and its revert outlast a run.
            if is_service {
                group.life.update.healthy_deadline_ms = Millis::seconds(20);
                group.life.update.progress_deadline_ms = Millis::seconds(30);
            }
        }
        alter_no_result(&mut spec, time);
        let (after, spec) = (spec.life.depends_on.clone(), Arc::new(spec));
        Command::SubmitJob {
            spec,
            again,
            if_version: None,
            if_finished: false,
            after,
            uncounted: Vec::new(),
            screened: false,
        }
    })
}

pub(crate) fn alter_no_result(spec: &mut JobSpec, time: &mut Timeline) {
    let is_batch = spec.kind == JobKind::Batch;
    for group in spec.groups.values_mut().filter(|_| is_batch) {
        group.time_limit_ms = time.pick(&[None, Some(Millis(3000)), Some(Millis(9000))]);
        for task in group.tasks.values_mut() {
            task.resources.memory_bytes = time.pick(&[64, 256]) << 20;
        }
    }
}
