//! Who a task runs as, and what it is held to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TaskSpec;
use crate::is_default;

/// What a task cannot pass. Its `resources` only say what is set aside for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// With more than this in its folders, it is killed.
    #[serde(skip_serializing_if = "is_default")]
    pub disk_bytes: Option<u64>,
    /// It runs on as many cores as it asks for and on no others, near its GPUs if it has any.
    #[serde(skip_serializing_if = "is_default")]
    pub pins_cores: bool,
}

/// Files that take a process's output in orch's place. The task opens them, with its own rights.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Redirects {
    #[serde(skip_serializing_if = "is_default")]
    pub stdout: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub stderr: Option<String>,
}

impl TaskSpec {
    /// The user that an unprivileged task asks for, in place of its namespace's own. To write
    /// `nobody` is to ask for no one in particular.
    pub fn chosen_user(&self) -> Option<&str> {
        self.user.as_deref().filter(|user| *user != "nobody")
    }

    /// The user and the group in `user`, each a name or a number.
    pub fn user_and_group(&self) -> Option<(&str, Option<&str>)> {
        let text = self.user.as_deref()?;
        Some(text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group))))
    }
}
