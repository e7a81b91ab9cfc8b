//! What jobs, groups and tasks ask of Nomad's companions.

use super::section::Section;

pub(super) const INSTEAD_OF_SECRET: &str = "read it in a template with `env = true`";

pub(super) fn no_consul(owner: &mut Section) {
    if let Some(mut consul) = owner.section("consul") {
        consul.text("cluster");
        consul.without_effect(&["namespace", "partition"], "services are in the job's namespace");
    }
}
