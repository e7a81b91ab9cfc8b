//! A task's user, folder and limits.

use super::{Findings, refuse_secrets};
use crate::{format_bytes, format_cores, model::limits::*, spec::TaskSpec};

/// Linux's `PID_MAX_LIMIT`, above which a cgroup refuses a limit.
const MAX_PIDS: u32 = 1 << 22;
/// Linux takes no quota under a hundredth of its period.
const MIN_CPU_QUOTA_MILLIS: u64 = 10;

pub(super) fn check(found: &mut Findings, task: &TaskSpec) {
    if let Some((user, group)) = task.user_and_group() {
        let is_bad = |part: &str| {
            part.is_empty()
                || part.len() > MAX_NAME_BYTES
                || part.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
        };
        if is_bad(user) || group.is_some_and(is_bad) {
            found.add(&["user"], "a user is a name or a number, with :GROUP after it if need be");
        }
    }
    let is_bad = |path: &str| path.is_empty() || path.len() > 4095 || path.contains('\0');
    if task.workdir.as_deref().is_some_and(is_bad) {
        found.add(&["workdir"], "workdir is the path of a folder");
    }
    task.workdir.iter().for_each(|path| refuse_secrets(found, &["workdir"], path));
    check_limits(found, task);
}

fn check_limits(found: &mut Findings, task: &TaskSpec) {
    let TaskSpec { limits, resources, .. } = task;
    // A limit that only repeats `memory` is reported there.
    let memory = limits.memory_bytes.filter(|limit| *limit != resources.memory_bytes);
    if memory.is_some_and(|limit| !(resources.memory_bytes..=MAX_SIZE_BYTES).contains(&limit)) {
        let [least, most] = [resources.memory_bytes, MAX_SIZE_BYTES].map(format_bytes);
        let message = format!("memory_max goes from the task's memory, {least}, to {most}");
        found.add(&["resources", "memory_max"], message);
    }
    let disk = limits.disk_bytes.filter(|limit| *limit != resources.disk_bytes);
    if disk.is_some_and(|limit| !(resources.disk_bytes..=MAX_SIZE_BYTES).contains(&limit)) {
        let [least, most] = [resources.disk_bytes, MAX_SIZE_BYTES].map(format_bytes);
        let message = format!("disk_max goes from the task's disk, {least}, to {most}");
        found.add(&["resources", "disk_max"], message);
    }
    let quotas = MIN_CPU_QUOTA_MILLIS..=MAX_CPU_MILLIS;
    if limits.cpu_millis.is_some_and(|limit| !quotas.contains(&limit)) {
        let [least, most] = [*quotas.start(), *quotas.end()].map(format_cores);
        let message = format!("cpu_max is in cores, from {least} to {most}");
        found.add(&["resources", "cpu_max"], message);
    }
    if limits.pins_cores && !resources.cpu_millis.is_multiple_of(1000) {
        found.add(
            &["resources", "pin_cores"],
            "only whole cores can be pinned; give `cpu` a whole number",
        );
    }
    if limits.pids.is_some_and(|limit| !(1..=MAX_PIDS).contains(&limit)) {
        found.add(&["resources", "pids"], format!("pids goes from 1 to {MAX_PIDS}"));
    }
}
