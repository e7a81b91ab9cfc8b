//! A job's scaling policies, put into words.

use orch_api::{GroupScaling, JobDetail};
use orch_core::Timestamp;

use super::{age, line};

/// The lines under a job's heading.
pub(super) fn standing(job: &JobDetail, now: Timestamp) -> String {
    let policies = job.groups.iter().filter_map(|(name, it)| Some((name, it.scaling.as_ref()?)));
    let lines = policies.flat_map(|(group, scaling)| {
        let GroupScaling { min, max, follows_load, last_step, message, .. } = scaling;
        let how = if *follows_load { "by its load" } else { "not by its load now" };
        let last = last_step.as_ref().map(|it| {
            format!("  {} ago, from {} to {}: {}", age(it.time, now), it.from, it.to, it.message)
        });
        let held = message.as_ref().map(|why| format!("  held: {why}"));
        [Some(format!("Scaling of {group}: {min} to {max}, {how}")), last, held]
    });
    lines.flatten().map(line).collect()
}
