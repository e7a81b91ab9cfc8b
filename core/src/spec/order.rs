//! When an instance's tasks start, restart and stop.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GroupSpec, JobKind, RestartPolicy, TaskSpec};
use crate::{Millis, is_default, model::string_enum::worded_enum};

/// A task's part in its instance. The default is a main task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskRole {
    #[serde(skip_serializing_if = "is_default")]
    pub hook: Option<Hook>,
    /// A prestart or poststart task that runs for as long as the main tasks do.
    #[serde(skip_serializing_if = "is_default")]
    pub sidecar: bool,
    /// The tasks that start after this sidecar wait until its checks pass.
    #[serde(skip_serializing_if = "is_default")]
    pub wait_for_checks: bool,
    /// A prestart task waits for those with a lower number.
    #[serde(skip_serializing_if = "is_default")]
    pub order: u32,
    /// The main task whose end ends the others, and which is the first to be stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub leader: bool,
}

worded_enum! {
    pub enum Hook {
        Prestart = "prestart",
        Poststart = "poststart",
        Poststop = "poststop",
    }
}

worded_enum! {
    /// Which exits a task is restarted after.
    pub enum RestartOn {
        Always = "always",
        Failure = "failure",
        Never = "never",
    }
}

worded_enum! {
    /// What happens when a task has used up its restarts.
    #[derive(Default)]
    pub enum RestartMode {
        /// The attempt fails.
        #[default]
        Fail = "fail",
        /// The task waits for the next interval.
        Delay = "delay",
    }
}

impl TaskRole {
    pub fn is_main(self) -> bool {
        self.hook.is_none()
    }
}

impl GroupSpec {
    /// The native `shutdown_delay` of a service that has checks.
    pub const SHUTDOWN_DELAY_WITH_CHECKS: Millis = Millis::seconds(1);

    /// How long its poststop tasks may take together.
    pub fn poststop_timeout(&self) -> Millis {
        self.poststop_timeout_ms.unwrap_or(Millis::seconds(60))
    }

    pub fn restart_of(&self, task: &TaskSpec) -> RestartPolicy {
        task.restart.unwrap_or(self.restart)
    }

    /// Which exits this task of the group is restarted after.
    pub fn restart_on(&self, task: &TaskSpec, kind: JobKind) -> RestartOn {
        let stays = task.role.sidecar || (task.role.is_main() && kind != JobKind::Batch);
        match self.restart_of(task).on {
            Some(RestartOn::Never) => RestartOn::Never,
            Some(RestartOn::Failure) if !task.role.sidecar => RestartOn::Failure,
            _ if stays => RestartOn::Always,
            _ => RestartOn::Failure,
        }
    }
}
