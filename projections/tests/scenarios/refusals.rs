//! Rules that could never be met are refused with their cause.

use std::sync::Arc;

use orch_core::{
    Command, QueueSpec,
    spec::{Constraint, JobSpec, Operator},
};

use crate::cluster::{Cluster, name, spec};

/// A file with such a fault is not read at all, so this comes as from a client of the API.
#[track_caller]
fn assert_refused(spoil: impl Fn(&mut JobSpec), cause: &str) {
    let (mut cluster, mut spec) = (Cluster::of(&[]), spec("name: web, count: 2"));
    spoil(Arc::make_mut(&mut spec));
    let refusal = cluster.request(None, Command::submit(spec, false));
    let message = refusal.unwrap_err().message;
    assert!(message.contains(cause), "{message}");
    cluster.expect("");
}

fn constrain(spec: &mut JobSpec, operator: Operator, value: &str) {
    let constraint = Constraint { attribute: "rack".into(), operator, value: value.into() };
    spec.groups.get_mut("web").unwrap().rules.constraints.push(constraint);
}

#[test]
fn impossible_rules_are_refused() {
    assert_refused(|it| constrain(it, Operator::Regexp, "(r1"), "regular expression");
    assert_refused(|it| it.scheduling.min_available = 3, "a gang of 3 is larger than its job");
    assert_refused(|it| it.scheduling.queue = name("nigth"), "there is no queue named nigth");
    assert_refused(|it| it.scheduling.conflicts = vec!["[a".into()], "is not a glob");
    assert_refused(|it| it.scheduling.priority = 0, "priority goes from 1 to 100");
}

#[test]
fn contradictory_rules_are_refused() {
    let two_racks = |it: &mut JobSpec| {
        constrain(it, Operator::Equal, "1");
        constrain(it, Operator::Equal, "2");
    };
    assert_refused(two_racks, "no host can have both `rack = 1` and `rack = 2`");
    let with_and_without = |it: &mut JobSpec| {
        (it.scheduling.run_with, it.scheduling.conflicts) = (vec![name("db")], vec!["d*".into()]);
    };
    assert_refused(with_and_without, "cannot both run with db and keep it off");
}

#[test]
fn a_circle_of_followers_is_refused() {
    let mut cluster = Cluster::of(&[]);
    cluster.submit("name: a, run_with: [b]");
    cluster.submit("name: b, run_with: [c]");
    let refusal = cluster.try_submit("name: c, run_with: [a]").unwrap_err();
    assert!(refusal.message.ends_with("c → a → b → c"), "{refusal}");
}

#[test]
fn a_closed_queue_takes_updates_and_no_new_jobs() {
    let mut cluster = Cluster::of(&[]);
    cluster.submit("name: old");
    cluster.queue("default", QueueSpec { closed: true, ..QueueSpec::default() });
    cluster.submit("name: old, count: 2");
    let refusal = cluster.try_submit("name: new").unwrap_err();
    assert_eq!(refusal.message, "queue default is closed to new jobs");
}
