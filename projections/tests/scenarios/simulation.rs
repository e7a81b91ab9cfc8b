//! Traces and past work, played on a simulated clock.

use std::sync::Arc;

use orch_core::*;
use orch_projections::{
    Figures, Past, Placement, Policy, Scenario, Simulation, Supposition, TracedRun, Workload,
};

use crate::{
    cluster::{Cluster, host_info, name, spec},
    operator::cores,
};

/// Hosts by their cores, and jobs by their arrival, run time and fields.
fn trace(hosts: &[u64], jobs: &[(u64, u64, &str)]) -> Workload {
    let hosts = hosts.iter().enumerate();
    let hosts =
        hosts.map(|(at, cores)| (name(&format!("h{at}")), Arc::new(host_info(*cores, &[]))));
    let jobs = jobs.iter().enumerate().map(|(at, (arrival, run, fields))| {
        let submitted = Timestamp(arrival * 1000);
        let spec = spec(&format!("name: j{at}, kind: batch, {fields}"));
        (
            Arc::unwrap_or_clone(spec),
            TracedRun { submitted, waited: None, ran: Millis::seconds(*run) },
        )
    });
    Workload::of_trace(hosts.collect(), jobs).unwrap()
}

/// The cluster's log from this event on.
fn past(cluster: &Cluster, from: usize) -> Workload {
    let (mut state, mut events) = (State::default(), cluster.times.iter().zip(&cluster.log));
    events.by_ref().take(from).for_each(|(time, event)| state.apply(*time, event).unwrap());
    let mut past = Past::begin(state, cluster.times[from], Default::default());
    events.for_each(|(time, event)| past.observe(*time, event).unwrap());
    past.into_workload()
}

fn play(workload: &Workload, scenario: Scenario) -> Simulation {
    Simulation::of(workload, &scenario, |_, _| {}).unwrap()
}

fn under(workload: &Workload, policy: Policy) -> Figures {
    play(workload, Scenario { policy, ..Scenario::default() }).simulated.all
}

fn supposing(workload: &Workload, supposition: Supposition) -> Simulation {
    play(workload, Scenario { supposition, ..Scenario::default() })
}

#[test]
fn a_trace_gives_the_figures_that_a_hand_does() {
    let workload =
        trace(&[2], &[(0, 100, "count: 4, resources: {cpu: 1}"), (0, 9, "resources: {cpu: 3}")]);
    let played = play(&workload, Scenario::default());
    let it = &played.simulated.all;
    assert_eq!((it.tasks, it.unstarted, it.evictions), (4, 1, 0));
    let figures = [it.wait_mean_s, it.wait_p95_s, it.makespan_s, it.utilisation, it.slowdown_mean];
    assert_eq!(figures, [50.0, 100.0, 200.0, 1.0, 1.5]);
    assert_eq!(played.actual, None);

    let add = vec![(name("more"), Arc::new(host_info(3, &[])))];
    let it = supposing(&workload, Supposition { add, ..Supposition::default() }).simulated.all;
    assert_eq!((it.tasks, it.unstarted), (5, 0));
}

#[test]
fn backfill_can_be_turned_off() {
    let short = (100, 50, "resources: {cpu: 1}, time_limit: 1m");
    let long = (0, 1000, "resources: {cpu: 1}, time_limit: 1000s");
    let workload = trace(&[2], &[long, (1, 10, "resources: {cpu: 2}"), short]);
    assert_eq!(under(&workload, Policy::default()).wait_mean_s, 333.0);
    assert_eq!(
        under(&workload, Policy { backfill: false, ..Policy::default() }).makespan_s,
        1060.0
    );
}

#[test]
fn preemption_can_be_turned_off_and_its_victim_starts_again() {
    let urgent = (10, 20, "resources: {cpu: 1}, priority: 90");
    let workload = trace(&[1], &[(0, 100, "resources: {cpu: 1}"), urgent]);
    let it = under(&workload, Policy::default());
    assert_eq!((it.evictions, it.wait_max_s, it.makespan_s), (1, 20.0, 130.0));
    let it = under(&workload, Policy { preemption: false, ..Policy::default() });
    assert_eq!((it.evictions, it.wait_max_s, it.makespan_s), (0, 90.0, 120.0));
}

#[test]
fn spreading_leaves_no_host_whole() {
    let small = (0, 100, "resources: {cpu: 1}");
    let workload = trace(&[2, 2], &[small, small, (10, 10, "resources: {cpu: 2}")]);
    assert_eq!(under(&workload, Policy::default()).wait_max_s, 0.0);
    let spread = Policy { placement: Placement::Spread, ..Policy::default() };
    assert_eq!(under(&workload, spread).wait_max_s, 90.0);
}

#[test]
fn weights_and_caps_decide_which_queue_waits() {
    let [a, b] = ["a", "b"].map(|it| format!("queue: {it}, count: 12, resources: {{cpu: 1}}"));
    let workload = trace(&[4], &[(0, 10, &a), (0, 10, &b)]);
    let waits = |it: Simulation| ["a", "b"].map(|queue| it.simulated.queues[queue].wait_max_s);
    assert_eq!(waits(play(&workload, Scenario::default())), [50.0, 50.0]);
    let queues = vec![(name("a"), QueueSpec { weight: 3, ..QueueSpec::default() })];
    assert_eq!(
        waits(supposing(&workload, Supposition { queues, ..Supposition::default() })),
        [30.0, 50.0]
    );
    let caps = [(name("a"), cores(1))].into();
    assert_eq!(waits(play(&workload, Scenario { caps, ..Scenario::default() })), [110.0, 30.0]);
}

/// A service, a failure, a dependency, a job that runs twice, and one that is stopped.
fn a_morning() -> (Cluster, usize) {
    let mut cluster = Cluster::of(&[("a", 2), ("b", 2)]);
    cluster.run("web", 1, "");
    cluster.run("sweep", 1, "kind: batch, count: 4");
    cluster.run("report", 2, "kind: batch, depends_on: [sweep]");
    cluster.pass_seconds(10);
    let midway = cluster.log.len();
    cluster.exit("sweep", 0, 0);
    cluster.pass_seconds(10);
    (1..4).for_each(|index| cluster.exit("sweep", index, 0));
    cluster.pass_seconds(5);
    cluster.exit("report", 0, 0);
    for code in [3, 0] {
        cluster.run("again", 2, "kind: batch");
        cluster.pass_seconds(4);
        cluster.exit("again", 0, code);
    }
    cluster.stop("web");
    (cluster, midway)
}

#[test]
fn with_nothing_changed_the_past_comes_out_as_it_was_from_any_point() {
    let (cluster, midway) = a_morning();
    for (from, tasks) in [(0, 8), (midway, 4)] {
        let played = play(&past(&cluster, from), Scenario::default());
        assert_eq!(played.simulated.all.tasks, tasks);
        assert_eq!(Some(played.simulated), played.actual);
    }
}

#[test]
fn with_a_host_fewer_the_same_work_takes_longer() {
    let lose = vec![name("b")];
    let played =
        supposing(&past(&a_morning().0, 0), Supposition { lose, ..Supposition::default() });
    let (was, is) = (played.actual.unwrap().all, played.simulated.all);
    assert_eq!((was.makespan_s, was.tasks, is.tasks), (33.0, 8, 8));
    assert!(is.makespan_s > 50.0 && is.wait_mean_s > 2.0 * was.wait_mean_s, "{is:?}");
    assert!(played.assumptions.iter().any(|it| it.contains("waits for its earlier run")));
}

#[test]
fn work_that_never_ended_is_assumed_to_be_like_its_group() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.run("sweep", 1, "kind: batch, count: 3");
    cluster.pass_seconds(10);
    cluster.exit("sweep", 0, 0);
    let played = play(&past(&cluster, 0), Scenario::default());
    let (was, is) = (played.actual.unwrap().all, played.simulated.all);
    assert_eq!([(was.tasks, was.unstarted), (is.tasks, is.unstarted)], [(2, 1), (3, 0)]);
    assert_eq!([was.wait_mean_s, is.wait_mean_s], [5.0, 5.0]);
    for case in ["never ended", "never ran", "still waited"] {
        assert!(
            played.assumptions.iter().any(|it| it.contains(case) && it.ends_with("(1).")),
            "{case}"
        );
    }
}
