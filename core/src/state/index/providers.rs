use serde::{Deserialize, Serialize};

use crate::{Name, state::Job};

/// A namespace, a service, and a job that has it in some version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Provider(pub Name, pub Name, pub Name);

impl Provider {
    pub(crate) fn all_of(job: &Job) -> impl Iterator<Item = Provider> {
        let names = job.versions.iter().flat_map(|version| version.spec.service_names());
        names.map(|name| Provider(job.key.namespace.clone(), name, job.key.name.clone()))
    }
}
