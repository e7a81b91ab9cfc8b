//! What jobs, groups and tasks ask of Nomad's companions.

use super::section::Section;

pub(super) const INSTEAD_OF_VAULT: &str = "store the values with `orch secret set`; a template reads them with `secret`, `key` or `nomadVar`";

pub(super) fn no_consul(owner: &mut Section) {
    if let Some(mut consul) = owner.section("consul") {
        consul.text("cluster");
        consul.without_effect(&["namespace", "partition"], "services are in the job's namespace");
    }
}
