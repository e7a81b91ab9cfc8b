//! A count that follows its load, and the brakes on that.

use orch_core::{
    Command, Fact, GrantChange, JobOrder, LoadReport, Name,
    spec::{JobSpec, Number},
};

use crate::cluster::{Cluster, job, name, spec};

const BY_CPU: &str = "min: 1, max: 6, cpu: 50, cooldown: 10s";

fn with(policy: &str, more: &str) -> Cluster {
    let mut cluster = Cluster::of(&[("a", 8)]);
    cluster.submit(&format!("name: web, scaling: {{{policy}}}, {more}"));
    cluster
}

fn count(cluster: &Cluster) -> u32 {
    cluster.state().job(&job("web")).unwrap().spec().groups["web"].count
}

fn measured(cluster: &Cluster, metrics: Vec<Result<Vec<Number>, String>>) -> Command {
    let web = cluster.state().job(&job("web")).unwrap();
    let (version, healthy) = (web.current().number, web.healthy());
    let load = LoadReport { job: job("web"), group: name("web"), version, healthy, metrics };
    Command::ReportLoad(Box::new(load))
}

/// One report a second. `load` gives each rule's value for the number of healthy instances.
fn bear(cluster: &mut Cluster, seconds: u64, load: impl Fn(f64) -> Vec<f64>) {
    for _ in 0..seconds {
        let healthy = cluster.state().job(&job("web")).unwrap().healthy();
        let metrics = load(healthy.into()).into_iter().map(|it| Ok(vec![Number(it)])).collect();
        cluster.command(measured(cluster, metrics));
        cluster.pass_seconds(1);
    }
}

/// The total is shared evenly.
fn shared(total: f64) -> impl Fn(f64) -> Vec<f64> {
    move |healthy| vec![total / healthy]
}

fn story(cluster: &Cluster) -> Vec<String> {
    let lines = cluster.log.iter().filter_map(|event| match &event.fact {
        Fact::JobScaled(it) => Some(format!("{} to {}: {}", it.from, it.to, it.message)),
        Fact::JobScalingHeld(it) => {
            Some(it.reason.map_or("free".into(), |reason| format!("{reason}: {}", it.message)))
        }
        _ => None,
    });
    lines.collect()
}

#[test]
fn the_count_follows_the_load_within_its_bounds_and_comes_to_rest() {
    let mut cluster = with(BY_CPU, "count: 2");
    let first = cluster.attempt("web", 0).id;
    for total in [190.0, 900.0, 0.0] {
        bear(&mut cluster, 15, shared(total));
        let events = cluster.log.len();
        bear(&mut cluster, 30, shared(total));
        assert_eq!(cluster.log.len(), events, "a steady load appends nothing");
    }
    assert_eq!(
        story(&cluster),
        [
            "2 to 4: the average processor use is 95%, and the target is 50%",
            "4 to 6: the average processor use is 225%, and the target is 50%; that asks for 18, and max is 6",
            "6 to 1: the average processor use is 0%, and the target is 50%",
        ]
    );
    assert_eq!(cluster.attempt("web", 0).id, first);
}

#[test]
fn a_cool_down_outlasts_the_leader_and_follows_a_users_count_too() {
    let mut cluster = with(BY_CPU, "count: 1");
    bear(&mut cluster, 1, shared(100.0));
    cluster.fail_over();
    bear(&mut cluster, 9, shared(200.0));
    assert_eq!(count(&cluster), 2);
    bear(&mut cluster, 20, shared(200.0));
    assert_eq!(count(&cluster), 4);

    let scale = |count| {
        let order = JobOrder::Scale { group: None, count };
        Command::OrderJob { job: job("web"), order, unprivileged: false }
    };
    let refusal = cluster.request(None, scale(7)).unwrap_err();
    assert!(refusal.message.ends_with("the count is 7, and `scaling` allows 1 to 6"), "{refusal}");
    cluster.command(scale(6));
    bear(&mut cluster, 10, shared(200.0));
    assert_eq!(count(&cluster), 6);
    bear(&mut cluster, 1, shared(200.0));
    assert_eq!(count(&cluster), 4);
}

#[test]
fn a_job_that_has_just_begun_keeps_its_count_for_a_cool_down() {
    let mut cluster = with(BY_CPU, "count: 5");
    bear(&mut cluster, 10, shared(0.0));
    assert_eq!(count(&cluster), 5);
    bear(&mut cluster, 1, shared(0.0));
    assert_eq!(count(&cluster), 1);
}

#[test]
fn the_rule_that_asks_for_most_decides_and_one_without_a_value_holds_all() {
    let rules = "[{metric: cpu, target: 50}, {query: q, per_instance: 10, max_step_up: 2}]";
    let mut cluster = with(&format!("max: 8, cooldown: 1s, rules: {rules}"), "count: 1");
    bear(&mut cluster, 5, |_| vec![5.0, 41.0]);
    assert_eq!(count(&cluster), 5);
    for second in 0..20 {
        let silent = Err(format!("no answer at second {second}"));
        cluster.command(measured(&cluster, vec![Ok(vec![Number(0.0)]), silent]));
        cluster.pass_seconds(1);
    }
    bear(&mut cluster, 5, |_| vec![0.0, f64::NAN]);
    bear(&mut cluster, 5, |_| vec![5.0, 41.0]);
    assert_eq!(
        story(&cluster),
        [
            "1 to 3: the query of rule 2 is 41, and an instance takes 10",
            "3 to 5: the query of rule 2 is 41, and an instance takes 10",
            "unmeasured: the query of rule 2 has no value: no answer at second 2",
            "free",
        ]
    );
}

#[test]
fn only_a_query_takes_the_count_to_zero_and_back() {
    let mut cluster = with("min: 0, max: 3, cpu: 50, cooldown: 1s", "count: 2");
    bear(&mut cluster, 5, |_| vec![0.0]);
    assert_eq!(count(&cluster), 1);
    let mut cluster =
        with("min: 0, max: 3, cooldown: 1s, rules: {query: q, target: 5}", "count: 2");
    bear(&mut cluster, 5, |_| vec![0.0]);
    assert_eq!(count(&cluster), 0);
    bear(&mut cluster, 1, |_| vec![7.0]);
    assert_eq!(count(&cluster), 2);
}

#[test]
fn no_more_are_asked_for_while_some_have_no_place() {
    let mut cluster = with("max: 50, cpu: 50, cooldown: 1s", "count: 2, resources: {cpu: 3}");
    bear(&mut cluster, 20, |_| vec![100.0]);
    bear(&mut cluster, 20, |_| vec![400.0]);
    bear(&mut cluster, 2, |_| vec![10.0]);
    assert_eq!(
        story(&cluster),
        [
            "2 to 4: the average processor use is 100%, and the target is 50%",
            "unready: 2 of 4 are healthy, and the rest have no place",
            "4 to 1: the average processor use is 10%, and the target is 50%",
        ]
    );
}

#[test]
fn instances_that_never_get_healthy_lead_to_no_more_and_are_not_taken_for_a_light_load() {
    let mut cluster = with("max: 50, cpu: 50, cooldown: 1s", "count: 2");
    bear(&mut cluster, 1, |_| vec![100.0]);
    for index in [2, 3] {
        let running = cluster.attempt("web", index).status.clone();
        cluster.set_status("web", index, orch_core::AttemptStatus { unhealthy: true, ..running });
    }
    bear(&mut cluster, 30, |_| vec![100.0]);
    bear(&mut cluster, 30, |_| vec![1.0]);
    assert_eq!(story(&cluster)[1..], ["unready: 2 of 4 are healthy, and the rest are not"]);
}

#[test]
fn steps_that_undo_each_other_come_ever_more_seldom() {
    let steps = "[{from: 80, add: 1}, {below: 50, add: -1}]";
    let policy =
        format!("max: 5, interval: 1s, cooldown: 2s, rules: {{metric: cpu, steps: {steps}}}");
    let mut cluster = with(&policy, "count: 1");
    bear(&mut cluster, 150, shared(90.0));
    let undone = cluster.log.iter().filter_map(|event| match &event.fact {
        Fact::JobScaled(it) if it.to > it.from => Some(it.undone),
        _ => None,
    });
    assert_eq!(Vec::from_iter(undone), [0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(count(&cluster), 2, "it waits on the side that bears the load");
    bear(&mut cluster, 3, shared(170.0));
    assert_eq!(count(&cluster), 3, "and still grows at once");
}

#[test]
fn a_rollout_and_a_report_about_an_earlier_version_are_left_alone() {
    let mut cluster = with(BY_CPU, "count: 2");
    let stale = measured(&cluster, vec![Ok(vec![Number(100.0)])]);
    let canary = "command: [y], count: 2, update: {canary: 1, min_healthy_time: 1s}";
    cluster.submit(&format!("name: web, scaling: {{{BY_CPU}}}, {canary}"));
    bear(&mut cluster, 20, |_| vec![100.0]);
    let order = JobOrder::Promote;
    cluster.command(Command::OrderJob { job: job("web"), order, unprivileged: false });
    cluster.pass_seconds(20);
    cluster.command(stale);
    assert_eq!(story(&cluster), [""; 0]);
    bear(&mut cluster, 1, |_| vec![100.0]);
    assert_eq!(count(&cluster), 4);
}

#[test]
fn a_file_without_a_count_keeps_the_scaled_one_within_its_new_bounds() {
    let mut cluster = with(BY_CPU, "count: 1");
    bear(&mut cluster, 1, shared(250.0));
    for (max, kept) in [(9, 5), (3, 3)] {
        let file = spec(&format!("name: web, scaling: {{max: {max}, cpu: 50}}"));
        let mut submission = Command::submit(file, false);
        if let Command::SubmitJob { uncounted, .. } = &mut submission {
            uncounted.push(name("web"));
        }
        cluster.command(submission);
        assert_eq!(count(&cluster), kept);
    }
}

#[test]
fn a_job_that_has_outlasted_a_grant_does_not_grow() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    let file = spec(&format!("name: web, priority: 80, scaling: {{{BY_CPU}}}"));
    let confined = JobSpec { unprivileged: true, ..JobSpec::clone(&file) };
    cluster.command(Command::submit(confined.into(), false));
    bear(&mut cluster, 5, shared(100.0));
    assert!(matches!(&story(&cluster)[..], [held] if held.contains("--max-priority 80")));
    let change = GrantChange { max_priority: Some(80), ..GrantChange::default() }.into();
    cluster.command(Command::GrantNamespace { namespace: Name::DEFAULT, change });
    bear(&mut cluster, 1, shared(100.0));
    assert_eq!(count(&cluster), 2);
}

#[test]
fn a_policy_waits_for_the_format_that_can_hold_it() {
    let mut cluster = Cluster::at_format_1(&[("a", 8)]);
    let refusal = cluster.try_submit("name: web, update: {order: stop_first}, scaling: {max: 2}");
    assert!(refusal.unwrap_err().message.contains("a scaling policy"));
}
