//! Which hosts a job may use, and what happens when that changes.

use orch_core::{
    Fact, Obstacle, Report,
    spec::{Constraint, JobSpec, Operator},
};

use crate::cluster::{Cluster, host_info, job, name, spec};

#[test]
fn each_operator_selects_its_hosts() {
    let mut cluster = Cluster::labelled(&[
        "a n=9 v=1.2.0 has=x,y os=linux",
        "b n=10 v=1.10.0 has=y,z os=bsd",
        "c",
    ]);
    let cases = [
        ("os = linux", "a"),
        ("os != linux", "b c"),
        ("os is_set", "a b"),
        ("os is_not_set", "c"),
        ("n < 10", "a"),
        ("n <= 10", "a b"),
        ("n > 9.5", "b"),
        ("os >= c", "a"),
        ("os in bsd,plan9", "b"),
        ("os not_in bsd,plan9", "a c"),
        ("os regexp inu", "a"),
        ("v version >= 1.3, < 2", "b"),
        ("v semver < 1.10.0", "a"),
        ("has set_contains x,y", "a"),
        ("has set_contains_any x,z", "a b"),
    ];
    for (number, (constraint, hosts)) in cases.iter().enumerate() {
        let fields = "count: 3, distinct_hosts: true";
        cluster.submit(&format!("name: j{number}, {fields}, constraints: ['{constraint}']"));
        assert_eq!(cluster.hosts_of(&format!("j{number}")), *hosts, "{constraint}");
    }
}

#[test]
fn a_fixed_host_is_the_only_one_asked() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.submit("name: web, host: b");
    cluster.expect(
        "job_submitted web v1
         job_offered web to b×1
         job_bid web by b for 1
         job_offer_closed web
         job_scheduled web/0 on b
         job_state_updated web/0 running
         job_phase_changed web running",
    );
}

#[test]
fn a_label_set_takes_any_value_of_every_key() {
    let mut cluster =
        Cluster::labelled(&["a in=eu disk=ssd", "b in=us disk=ssd", "c in=us", "d in=jp disk=ssd"]);
    cluster.submit("name: web, kind: system, labels: {in: [eu, us], disk: ssd}");
    assert_eq!(cluster.hosts_of("web"), "a b");
}

#[test]
fn distinct_hosts_holds_across_groups_when_the_job_asks() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster
        .submit("name: db, distinct_hosts: true, groups: {x: {command: [x]}, y: {command: [x]}}");
    cluster.expect_decisions(
        "job_scheduled db/x/0 on a
         job_blocked db: 0 of 1 host fits: 1 has one of its instances already",
    );
}

#[test]
fn distinct_property_limits_each_value_and_follows_the_labels() {
    let mut cluster = Cluster::labelled(&["a rack=1", "b rack=1", "c"]);
    cluster.submit("name: db, count: 2, distinct_property: [rack]");
    cluster.label("a", "rack", "2");
    cluster.label("a", "rack", "1");
    cluster.expect_decisions(
        "job_scheduled db/0 on a
         job_blocked db: 0 of 3 hosts fit: 2 are at the limit of 1 for each rack, 1 lacks label rack
         host_marked a
         job_scheduled db/1 on b
         host_marked a
         job_move_changed db
         job_blocked db: 0 of 3 hosts fit: 2 are at the limit of 1 for each rack, 1 lacks label rack",
    );
    cluster.label("c", "rack", "3");
    cluster.pass_seconds(2);
    assert_eq!(cluster.hosts_of("db"), "a c");
}

#[test]
fn work_moves_when_its_label_changes() {
    let mut cluster = Cluster::labelled(&["a disk=ssd", "b disk=ssd"]);
    cluster.submit("name: db, constraints: [disk = ssd]");
    cluster.label("a", "disk", "hdd");
    cluster.pass_seconds(2);
    cluster.expect_decisions(
        "job_scheduled db/0 on a
         host_marked a
         job_move_changed db
         job_scheduled db/0 on b
         job_evicted db/0 from a: disqualified",
    );
}

#[test]
fn a_no_schedule_taint_keeps_out_only_new_work_that_does_not_tolerate_it() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.submit("name: old");
    cluster.taint("a", "team=ml:NoSchedule");
    cluster.submit("name: ml, tolerations: [team=ml]");
    cluster.submit("name: web, tolerations: [team=web]");
    cluster.untaint("a", "team");
    cluster.expect_decisions(
        "job_scheduled old/0 on a
         host_marked a
         job_scheduled ml/0 on a
         job_blocked web: 0 of 1 host fits: 1 has the taint team=ml:NoSchedule
         host_marked a
         job_scheduled web/0 on a",
    );
}

#[test]
fn a_no_execute_taint_moves_what_does_not_tolerate_it() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.submit("name: web");
    cluster.submit("name: probe, tolerations: ['*']");
    cluster.skip();
    cluster.taint("a", "retiring:NoExecute");
    cluster.expect_decisions(
        "host_marked a\n job_evicted web/0 from a: disqualified\n job_scheduled web/0 on b",
    );
}

#[test]
fn a_host_that_prefers_no_work_is_used_last() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.taint("a", "slow:PreferNoSchedule");
    ["one", "two"].into_iter().for_each(|job| cluster.run(job, 8, ""));
    cluster.expect_decisions("host_marked a\n job_scheduled one/0 on b\n job_scheduled two/0 on a");
}

#[test]
fn a_cordoned_host_keeps_its_work_and_takes_no_more() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.submit("name: old");
    cluster.cordon("a", true);
    cluster.submit("name: new");
    cluster.cordon("a", false);
    cluster.expect_decisions(
        "job_scheduled old/0 on a
         host_cordoned a
         job_blocked new: 0 of 1 host fits: 1 is cordoned
         host_cordoned a
         job_scheduled new/0 on a",
    );
}

#[test]
fn disk_runs_out() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.submit("name: db, count: 2, resources: {disk: 60GiB}");
    cluster.expect_decisions(
        "job_scheduled db/0 on a
         job_blocked db: 0 of 1 host fits: 1 has under 60 GiB of disk free (at most 40 GiB)",
    );
}

#[test]
fn each_device_goes_to_one_task_and_is_given_again_when_that_ends() {
    let (mut cluster, mut info) = (Cluster::of(&[]), host_info(8, &[]));
    info.devices.insert(name("gpu"), ["g0", "g1", "g2", "g3", "g4"].map(name).into());
    cluster.join("a", info);
    let task = "{command: [x], resources: {gpu: 1}}";
    cluster.submit(&format!("name: ml, kind: batch, count: 3, tasks: {{p: {task}, q: {task}}}"));
    let devices = |cluster: &Cluster, index| {
        let attempt = cluster.attempt("ml", index);
        attempt.devices.iter().map(|it| format!("{}:{}", it.task, it.id)).collect::<Vec<_>>()
    };
    assert_eq!([devices(&cluster, 0), devices(&cluster, 1)], [["0:g0", "1:g1"], ["0:g2", "1:g3"]]);
    assert_eq!(cluster.live("ml"), 2);
    cluster.exit("ml", 1, 0);
    assert_eq!(devices(&cluster, 2), ["0:g2", "1:g3"]);
}

#[test]
fn of_two_jobs_that_race_for_a_port_one_wins_and_the_other_says_why() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: one, ports: {http: 80}");
    cluster.submit("name: two, ports: {http: 80}");
    cluster.let_hosts_answer();
    cluster.stop("one");
    cluster.expect_decisions(
        "job_scheduled one/0 on a http=80
         job_blocked two: 0 of 1 host fits: 1 has port 80 assigned
         job_stop_requested one
         job_evicted one/0 from a: job_ending
         job_stopped one
         job_scheduled two/0 on a http=80",
    );
}

#[test]
fn a_job_does_not_race_itself_for_a_port() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.submit("name: web, count: 5, ports: {http: 80}");
    assert_eq!(cluster.log.iter().filter(|it| matches!(it.fact, Fact::JobOffered(_))).count(), 1);
    assert!(!cluster.state().job(&job("web")).unwrap().blocked.is_empty());
}

#[test]
fn a_dynamic_port_is_one_that_the_host_found_free() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: web, ports: {http: dynamic}");
    let (offer, group) = (cluster.open_offer("web"), name("web"));
    cluster.report("a", Report::Bid { offer, group, count: 1, ports: vec![20007], penalty: 0 });
    cluster.expect_decisions("job_scheduled web/0 on a http=20007");
}

#[test]
fn the_next_best_host_wins_when_the_best_declines() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: web, ports: {http: 80}");
    let (offer, obstacle) = (cluster.open_offer("web"), Obstacle::PortInUse(80));
    cluster.report("a", Report::Decline { offer, group: name("web"), obstacle });
    cluster.expect_decisions(
        "job_declined web by a: port 80 is in use outside orch\n job_scheduled web/0 on b http=80",
    );
}

#[test]
fn a_plan_that_the_host_no_longer_meets_is_made_again() {
    let mut cluster = Cluster::labelled(&["a disk=ssd", "b disk=hdd"]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: db, constraints: [disk = ssd]");
    cluster.label("a", "disk", "hdd");
    cluster.label("b", "disk", "ssd");
    cluster.let_hosts_answer();
    cluster.expect_decisions("host_marked a\n host_marked b\n job_scheduled db/0 on b");
}

#[test]
fn regular_expressions_count_against_one_budget_for_the_job() {
    let with = |patterns: usize| {
        let mut spec = JobSpec::clone(&spec("name: j"));
        let rule = |operator, value| Constraint { attribute: "rack".into(), operator, value };
        let rules = &mut spec.groups.values_mut().next().unwrap().rules.constraints;
        rules.push(rule(Operator::Equal, "a".repeat(120_000)));
        rules.extend((0..patterns).map(|it| rule(Operator::Regexp, format!("a{{4000}}b{it}|a$"))));
        spec.problems().iter().map(ToString::to_string).collect::<String>()
    };
    assert_eq!(with(2), "");
    assert!(with(63).contains("too large together"));
}
