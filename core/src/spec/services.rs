//! The services that a group's instances offer.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{JobSpec, variables};
use crate::{Name, NameError, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// It may use the variables that are the same for the whole group.
    pub name: String,
    /// A label, or a number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<Name>,
    /// In place of the host's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    /// What a canary has in place of `tags`, unless it is empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary_tags: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: BTreeMap<String, String>,
    /// What a canary has in place of `meta`, unless it is empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary_meta: BTreeMap<String, String>,
}

impl Service {
    /// Its name with the variables replaced.
    pub(crate) fn name_in(&self, job: &JobSpec, group: &Name) -> Result<Name, NameError> {
        Name::new(&variables::expand(&self.name, |name| job.group_variable(group, name)))
    }
}

impl JobSpec {
    /// The template that it is a run of, or nothing.
    pub fn parent(&self) -> &str {
        self.origin.as_ref().map_or("", |origin| &origin.template)
    }

    pub(crate) fn group_variable(&self, group: &Name, variable: &str) -> Option<String> {
        match variable {
            "job.name" => Some(self.name.to_string()),
            "job.namespace" => Some(self.namespace.to_string()),
            "job.parent" => Some(self.parent().into()),
            "group.name" => Some(group.to_string()),
            _ => None,
        }
    }

    pub(crate) fn service_names(&self) -> impl Iterator<Item = Name> {
        self.groups.iter().flat_map(move |(name, group)| {
            group.services.iter().filter_map(move |service| service.name_in(self, name).ok())
        })
    }
}
