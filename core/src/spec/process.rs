//! Who a task runs as, and what it is held to.

use serde::{Deserialize, Serialize};

use super::{TaskSpec, validate::Findings};
use crate::{format_bytes, format_cores, is_default, limits::*};

/// Linux's `PID_MAX_LIMIT`, above which a cgroup refuses a limit.
const MAX_PIDS: u32 = 1 << 22;
/// Linux takes no quota under a hundredth of its period.
const MIN_CPU_QUOTA_MILLIS: u64 = 10;

/// What a task cannot pass. Its `resources` only say what is set aside for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Above this it is killed.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_bytes: Option<u64>,
    /// At this it is throttled, even on an idle host.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_millis: Option<u64>,
    /// Processes and threads together.
    #[serde(skip_serializing_if = "is_default")]
    pub pids: Option<u32>,
}

impl TaskSpec {
    /// The user and the group in `user`, each a name or a number.
    pub fn user_and_group(&self) -> Option<(&str, Option<&str>)> {
        let text = self.user.as_deref()?;
        Some(text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group))))
    }
}

pub(super) fn check(found: &mut Findings, task: &TaskSpec, unprivileged: bool) {
    if let Some((user, group)) = task.user_and_group() {
        let is_bad = |part: &str| {
            part.is_empty()
                || part.len() > MAX_NAME_BYTES
                || part.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
        };
        if is_bad(user) || group.is_some_and(is_bad) {
            found.add(&["user"], "a user is a name or a number, with :GROUP after it if need be");
        } else if unprivileged && task.user.as_deref() != Some("nobody") {
            found.add(&["user"], "a deploy token's processes run as nobody, and as no one else");
        }
    }
    let is_bad = |path: &str| path.is_empty() || path.len() > 4095 || path.contains('\0');
    if task.workdir.as_deref().is_some_and(is_bad) {
        found.add(&["workdir"], "workdir is the path of a folder");
    }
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
    let quotas = MIN_CPU_QUOTA_MILLIS..=MAX_CPU_MILLIS;
    if limits.cpu_millis.is_some_and(|limit| !quotas.contains(&limit)) {
        let [least, most] = [*quotas.start(), *quotas.end()].map(format_cores);
        let message = format!("cpu_max is in cores, from {least} to {most}");
        found.add(&["resources", "cpu_max"], message);
    }
    if limits.pids.is_some_and(|limit| !(1..=MAX_PIDS).contains(&limit)) {
        found.add(&["resources", "pids"], format!("pids goes from 1 to {MAX_PIDS}"));
    }
}
