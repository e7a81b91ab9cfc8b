//! Services that could not be listed.

use std::collections::BTreeSet;

use super::{Findings, check_text};
use crate::{
    Name,
    spec::{Check, GroupSpec, JobSpec, variables},
};

const MAX_SERVICES_PER_GROUP: usize = 64;

pub(super) fn check(found: &mut Findings, job: &JobSpec, group_name: &Name, group: &GroupSpec) {
    let count = group.services.len();
    found.at_most(&["services"], "services in a group", count, MAX_SERVICES_PER_GROUP);
    for (position, check) in group.checks.iter().enumerate() {
        let Some(address) = &check.address else { continue };
        let at = ["checks", &position.to_string(), "address"];
        check_address(found, &at, group, address);
        if check.probe.port().is_none() {
            found.add(&at, "a command has no `address`");
        } else if job.unprivileged && address != Check::INSIDE {
            found.add(&at, "an unprivileged job's checks go to its own instances alone");
        }
    }
    let mut seen = BTreeSet::new();
    for (position, service) in group.services.iter().enumerate() {
        found.inside(&["services", &position.to_string()], |found| {
            let mut used = variables::used_in(&service.name).into_iter();
            if let Some(name) = used.find(|name| job.group_variable(group_name, name).is_none()) {
                let known = "job.name, job.namespace and group.name";
                found.add(&["name"], format!("a service's name can use {known}, not ${{{name}}}"));
            }
            match service.name_in(job, group_name) {
                Ok(name) if !seen.insert((name.clone(), &service.port, &service.address)) => {
                    found.add(&["name"], format!("service {name} is there twice with one port"));
                }
                Ok(_) => {}
                Err(error) => found.add(&["name"], error.to_string()),
            }
            service.address.iter().for_each(|it| check_address(found, &["address"], group, it));
            let is_unknown =
                |it: &&Name| !group.ports.contains_key(*it) && group.literal_port(it).is_none();
            if let Some(label) = service.port.as_ref().filter(is_unknown) {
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
            for (key, value) in &service.canary_meta {
                check_listed_text(found, &["canary_meta", key], group, value);
            }
        });
    }
}

fn check_address(found: &mut Findings, at: &[&str], group: &GroupSpec, address: &str) {
    check_listed_text(found, at, group, address);
    let plain = variables::expand(address, |_| Some("x".into()));
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte);
    if !(1..=253).contains(&plain.len()) || !plain.bytes().all(fits) {
        found.add(at, "an address is an IP address or a host name");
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
