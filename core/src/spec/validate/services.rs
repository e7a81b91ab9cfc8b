//! Services that could not be listed.

use std::collections::BTreeSet;

use super::{Findings, check_text};
use crate::{
    Name,
    spec::{GroupSpec, JobSpec, variables},
};

const MAX_SERVICES_PER_GROUP: usize = 64;

pub(super) fn check(found: &mut Findings, job: &JobSpec, group_name: &Name, group: &GroupSpec) {
    let count = group.services.len();
    found.at_most(&["services"], "services in a group", count, MAX_SERVICES_PER_GROUP);
    let mut seen = BTreeSet::new();
    for (position, service) in group.services.iter().enumerate() {
        found.inside(&["services", &position.to_string()], |found| {
            let mut used = variables::used_in(&service.name).into_iter();
            if let Some(name) = used.find(|name| job.group_variable(group_name, name).is_none()) {
                let known = "job.name, job.namespace and group.name";
                found.add(&["name"], format!("a service's name can use {known}, not ${{{name}}}"));
            }
            match service.name_in(job, group_name) {
                Ok(name) if !seen.insert((name.clone(), &service.port)) => {
                    found.add(&["name"], format!("service {name} is there twice with one port"));
                }
                Ok(_) => {}
                Err(error) => found.add(&["name"], error.to_string()),
            }
            if let Some(label) = service.port.as_ref().filter(|it| !group.ports.contains_key(*it)) {
                let fix = format!("add `ports: {{{label}: dynamic}}`");
                found.add(&["port"], format!("the group has no port {label}; {fix}"));
            }
            for (position, tag) in service.tags.iter().enumerate() {
                check_listed_text(found, &["tags", &position.to_string()], group, tag);
            }
            for (position, tag) in service.canary_tags.iter().enumerate() {
                check_listed_text(found, &["canary_tags", &position.to_string()], group, tag);
            }
            for (key, value) in &service.meta {
                check_listed_text(found, &["meta", key], group, value);
            }
        });
    }
}

fn check_listed_text(found: &mut Findings, at: &[&str], group: &GroupSpec, text: &str) {
    let is_private = |name: &String| {
        name == "instance.dir"
            || ["secret.", "task.", "meta.", "env."].iter().any(|it| name.starts_with(it))
    };
    match variables::used_in(text).into_iter().find(is_private) {
        Some(name) => found.add(at, format!("${{{name}}} is for tasks, and not for a service")),
        None => check_text(found, at, group, text, 0),
    }
}
