pub(crate) mod apply;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{JobKey, JobRunRequested, Name, Seq, Timestamp, spec::Schedule};

/// Templates, their waiting runs and their children.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runs {
    pub(crate) templates: OrdMap<JobKey, Arc<Template>>,
    /// An index: each child's template and `id`.
    pub(crate) children: OrdMap<JobKey, (Name, Seq)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// The schedule in force. None while it is disabled or the job is not active.
    pub schedule: Option<Box<Schedule>>,
    /// No tick up to this time is left to run or skip.
    pub ticked_until: Timestamp,
    /// By the `seq` of their requests.
    pub waiting: OrdMap<Seq, Arc<JobRunRequested>>,
    /// An index of its children in the state, with their `id`s.
    pub live: OrdSet<(Seq, Name)>,
    pub finished: OrdSet<(Seq, Name)>,
    /// When the schedule came in force, and when a run last completed. No decision rests on these,
    /// and the digest leaves them out.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub scheduled_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub last_success: Option<Timestamp>,
}

impl Runs {
    /// Also of a job that is a template no longer, while it has runs.
    pub fn of(&self, template: &JobKey) -> Option<&Arc<Template>> {
        self.templates.get(template)
    }

    pub fn templates(&self) -> impl Iterator<Item = (&JobKey, &Arc<Template>)> {
        self.templates.iter()
    }

    pub fn template_of(&self, child: &JobKey) -> Option<JobKey> {
        let (name, _) = self.children.get(child)?;
        Some(JobKey { namespace: child.namespace.clone(), name: name.clone() })
    }
}
