//! Running work keeps running and keeps its room, and waiting work gets its turn.

use orch_core::{AttemptStatus, Command, InstanceState, JobOrder, Millis, QueueSpec, spec::Action};

use crate::{
    cluster::{Cluster, host_info, job, name, status},
    operator::cores,
};

fn order(cluster: &mut Cluster, of: &str, order: JobOrder) {
    cluster.command(Command::OrderJob { job: job(of), order, unprivileged: false });
}

fn count(cluster: &Cluster) -> u64 {
    cluster.state().job(&job("web")).unwrap().spec().instances()
}

#[test]
fn an_update_on_a_full_host_keeps_its_room_from_queued_work() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.run("web", 1, "count: 2");
    cluster.run("queued", 1, "kind: batch, count: 5");
    cluster.pass_seconds(20);
    cluster.run("web", 1, "count: 2, command: [y]");
    cluster.pass_seconds(20);
    assert_eq!([cluster.live("web"), cluster.live("queued")], [2, 0]);
    assert_eq!([0, 1].map(|index| cluster.attempt("web", index).version), [2, 2]);
}

#[test]
fn an_update_on_a_cordoned_host_replaces_in_place() {
    for kind in ["service", "system"] {
        let mut cluster = Cluster::of(&[("a", 2)]);
        cluster.run("web", 1, &format!("kind: {kind}"));
        cluster.pass_seconds(2);
        cluster.cordon("a", true);
        cluster.run("web", 1, &format!("kind: {kind}, command: [y]"));
        cluster.pass_seconds(5);
        assert_eq!((cluster.live("web"), cluster.attempt("web", 0).version), (1, 2), "{kind}");
    }
}

#[test]
fn a_version_that_fits_nowhere_stops_nothing() {
    for slip in ["labels: {teir: web}", "run_with: [typo]", "resources: {cpu: 64}"] {
        let mut cluster = Cluster::of(&[("a", 4)]);
        cluster.submit("name: web, count: 2");
        cluster.pass_seconds(2);
        cluster.submit(&format!("name: web, count: 2, {slip}"));
        cluster.pass_seconds(30);
        assert_eq!((cluster.live("web"), cluster.evictions()), (2, 0), "{slip}");
    }
}

#[test]
fn a_restart_goes_in_turns() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web, count: 3, update: {min_healthy_time: 5s}");
    cluster.pass_seconds(6);
    order(&mut cluster, "web", JobOrder::Restart { group: None, index: None });
    for evicted in 1..=3 {
        assert_eq!(cluster.evictions(), evicted);
        cluster.pass_seconds(5);
    }
    assert_eq!((cluster.live("web"), cluster.evictions()), (3, 3));
}

#[test]
fn a_stopped_job_starts_from_the_log() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web, count: 2");
    cluster.stop("web");
    assert_eq!(cluster.live("web"), 0);
    order(&mut cluster, "web", JobOrder::Start);
    assert_eq!(cluster.live("web"), 2);
}

#[test]
fn a_revert_skips_a_change_of_count_and_keeps_the_count() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    for command in ["x", "y"] {
        cluster.submit(&format!("name: web, command: [{command}]"));
        cluster.pass_seconds(5);
    }
    order(&mut cluster, "web", JobOrder::Scale { group: None, count: 3 });
    cluster.pass_seconds(5);
    order(&mut cluster, "web", JobOrder::Revert { version: None });
    let wanted = crate::cluster::spec("name: web, command: [x], count: 3");
    assert_eq!(cluster.state().job(&job("web")).unwrap().spec().groups, wanted.groups);
}

#[test]
fn a_file_without_a_count_keeps_a_scaled_one() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web");
    order(&mut cluster, "web", JobOrder::Scale { group: None, count: 3 });
    let mut submission = crate::operator::submission("name: web, command: [y]");
    if let Command::SubmitJob { uncounted, .. } = &mut submission {
        uncounted.push(name("web"));
    }
    let (file, state) = (crate::cluster::spec("name: web, command: [y]"), cluster.state());
    let plan = orch_projections::Preview::of(
        state,
        &Default::default(),
        cluster.now,
        &file,
        submission.clone(),
    );
    assert_eq!(plan.unwrap().fields.len(), 1, "only the command changes");
    cluster.command(submission);
    assert_eq!(count(&cluster), 3);
    cluster.submit("name: web, command: [y], count: 1");
    assert_eq!(count(&cluster), 1);
}

#[test]
fn work_has_its_least_running_time_before_it_is_preempted() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.queue("lab", QueueSpec { min_runtime_ms: Millis::seconds(30), ..QueueSpec::default() });
    cluster.run("low", 1, "kind: batch, queue: lab, priority: 10");
    cluster.run("high", 1, "kind: batch, queue: lab, priority: 90");
    cluster.pass_seconds(29);
    assert_eq!([cluster.live("low"), cluster.live("high")], [1, 0]);
    let why = orch_projections::Explainer::of(cluster.state()).waits(&job("high")).remove(0).reason;
    assert!(why.unwrap().contains("the min_runtime of queue lab protects"));
    cluster.pass_seconds(2);
    assert_eq!([cluster.live("low"), cluster.live("high")], [0, 1]);
}

#[test]
fn a_wide_job_gets_its_turn_under_a_cap() {
    let mut cluster = Cluster::of(&[("a", 16)]);
    cluster.queue("lab", QueueSpec { cap: cores(2), ..QueueSpec::default() });
    cluster.run("small", 1, "kind: batch, queue: lab, count: 2");
    cluster.run("wide", 2, "kind: batch, queue: lab");
    cluster.pass_seconds(120);
    cluster.run("later", 1, "kind: batch, queue: lab, count: 9");
    cluster.exit("small", 0, 0);
    cluster.exit("small", 1, 0);
    assert_eq!([cluster.live("wide"), cluster.live("later")], [1, 0]);
}

#[test]
fn only_work_that_ends_in_time_uses_reserved_room() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    cluster.run("long", 1, "kind: batch, time_limit: 1h");
    cluster.run("gang", 1, "kind: batch, count: 8, min_available: 8");
    cluster.pass_seconds(120);
    cluster.run("endless", 1, "kind: batch");
    cluster.run("longer", 1, "kind: batch, time_limit: 2h");
    cluster.run("short", 1, "kind: batch, time_limit: 1m");
    assert_eq!(["endless", "longer", "short"].map(|it| cluster.live(it)), [0, 0, 1]);
}

#[test]
fn any_work_may_have_the_room_that_a_reserved_job_will_not_need() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    cluster.run("long", 4, "kind: batch, time_limit: 1h");
    cluster.run("wide", 6, "kind: batch");
    cluster.pass_seconds(40);
    cluster.run("endless", 1, "kind: batch, count: 9");
    cluster.pass_seconds(4);
    assert_eq!(cluster.live("endless"), 2);
    cluster.exit("long", 0, 0);
    assert_eq!([cluster.live("wide"), cluster.live("endless")], [1, 2]);
}

#[test]
fn the_shortest_work_backfills_first() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.run("long", 1, "kind: batch, time_limit: 1h");
    cluster.run("early", 1, "kind: batch, time_limit: 10m");
    cluster.run("wide", 2, "kind: batch");
    cluster.pass_seconds(40);
    cluster.run("slow", 1, "kind: batch, time_limit: 30m");
    cluster.run("quick", 1, "kind: batch, time_limit: 1m");
    cluster.exit("early", 0, 0);
    assert_eq!(["slow", "quick"].map(|it| cluster.live(it)), [0, 1]);
}

#[test]
fn a_queue_that_has_had_the_cluster_to_itself_gives_way() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    let remembering = QueueSpec { half_life_ms: Millis::seconds(3600), ..QueueSpec::default() };
    ["busy", "idle"].into_iter().for_each(|queue| cluster.queue(queue, remembering.clone()));
    cluster.run("before", 8, "kind: batch, queue: busy");
    cluster.pass_seconds(1800);
    cluster.cordon("a", true);
    cluster.exit("before", 0, 0);
    cluster.run("again", 1, "kind: batch, count: 20, queue: busy");
    cluster.run("first", 1, "kind: batch, count: 20, queue: idle");
    cluster.cordon("a", false);
    assert!(cluster.live("first") > cluster.live("again"));
}

#[test]
fn a_follower_outlasts_an_update_of_its_target_and_stops_with_it() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit("name: web");
    cluster.submit("name: announcer, run_with: [web]");
    cluster.pass_seconds(2);
    let first = cluster.attempt("announcer", 0).id;
    cluster.submit("name: web, command: [y]");
    cluster.pass_seconds(5);
    assert_eq!(cluster.attempt("announcer", 0).id, first);
    cluster.stop("web");
    assert_eq!(cluster.live("announcer"), 0);
}

#[test]
fn an_older_job_of_many_small_tasks_does_not_keep_the_reservation_from_a_wide_one() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.run("stream", 1, "kind: batch, count: 100");
    cluster.run("wide", 2, "kind: batch");
    for index in 0..6 {
        cluster.pass_seconds(10);
        if cluster.live("wide") == 0 {
            cluster.exit("stream", index, 0);
        }
    }
    assert_eq!([cluster.live("wide"), cluster.live("stream")], [1, 0]);
}

#[test]
fn a_gang_has_the_least_running_time_of_its_youngest_member() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.queue("lab", QueueSpec { min_runtime_ms: Millis::seconds(30), ..QueueSpec::default() });
    cluster.run("low", 1, "queue: lab, priority: 10, count: 2, min_available: 2");
    cluster.pass_seconds(40);
    cluster.exit("low", 1, 1);
    cluster.pass_seconds(2);
    cluster.run("high", 1, "kind: batch, queue: lab, priority: 90");
    cluster.pass_seconds(25);
    assert_eq!([cluster.live("low"), cluster.live("high")], [2, 0]);
    cluster.pass_seconds(10);
    assert_eq!(cluster.live("high"), 1);
}

#[test]
fn a_gang_that_cannot_be_whole_after_an_update_keeps_no_room() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.run("gang", 1, "kind: batch");
    cluster.run("next", 1, "kind: batch");
    cluster.run("gang", 1, "kind: batch, count: 2, min_available: 2, command: [y]");
    cluster.pass_seconds(5);
    assert_eq!([cluster.live("gang"), cluster.live("next")], [0, 1]);
}

#[test]
fn an_update_stops_no_member_of_a_gang_that_is_short() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    let gang = "count: 2, min_available: 2, update: {max_parallel: 2}";
    cluster.run("ring", 1, gang);
    cluster.pass_seconds(2);
    cluster.taint("b", "broken:NoExecute");
    cluster.run("ring", 1, &format!("{gang}, command: [y]"));
    cluster.pass_seconds(5);
    assert_eq!((cluster.hosts_of("ring"), cluster.evictions()), ("a".into(), 1));
}

#[test]
fn an_old_version_that_comes_back_with_its_host_serves_until_the_new_one_has_a_place() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.run("web", 1, "");
    let old = cluster.attempt("web", 0).id;
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(30);
    cluster.run("web", 9, "");
    cluster.rejoin("a", host_info(1, &[]), vec![(old, status(InstanceState::Running, None))]);
    cluster.pass_seconds(5);
    assert!(cluster.state().attempt(old).unwrap().is_healthy());
}

#[test]
fn a_sick_instance_leaves_a_draining_host_although_its_replacement_is_sick_too() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.run("web", 1, "update: {healthy_deadline: 10s}");
    let sick = || AttemptStatus { unhealthy: true, ..status(InstanceState::Running, None) };
    cluster.set_status("web", 0, sick());
    cluster.join("b", host_info(1, &[]));
    cluster.command(Command::DrainHost { host: name("a"), within: Millis::seconds(600) });
    cluster.set_status("web", 0, sick());
    cluster.pass_seconds(15);
    assert_eq!(cluster.hosts_of("web"), "b");
}

#[test]
fn a_queue_takes_all_of_its_share_from_room_that_another_has_reserved() {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.queue("lab", QueueSpec::default());
    cluster.run("long", 1, "kind: batch");
    cluster.run("wide", 4, "kind: batch");
    cluster.pass_seconds(40);
    cluster.manual.insert(name("a"));
    cluster.run("guest", 2, "kind: batch, queue: lab");
    cluster.bid("a", "guest", 0);
    assert_eq!(cluster.live("guest"), 1);
}

#[test]
fn room_on_offer_goes_to_a_job_that_would_evict_it_at_once() {
    for right in ["priority: 90", "queue: other"] {
        let mut cluster = Cluster::of(&[("a", 2)]);
        cluster.queue("other", QueueSpec::default());
        cluster.manual.insert(name("a"));
        cluster.run("first", 1, "kind: batch, count: 2");
        cluster.run("entitled", 1, &format!("kind: batch, {right}"));
        cluster.let_hosts_answer();
        let outcome = (cluster.live("first"), cluster.live("entitled"), cluster.evictions());
        assert_eq!(outcome, (1, 1, 0), "{right}");
    }
}

#[test]
fn a_gang_that_would_be_evicted_at_once_is_not_placed() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.manual.insert(name("a"));
    cluster.run("gang", 1, "kind: batch, count: 2, min_available: 2");
    cluster.run("urgent", 1, "kind: batch, priority: 90");
    cluster.let_hosts_answer();
    assert_eq!((cluster.live("gang"), cluster.live("urgent"), cluster.evictions()), (0, 1, 0));
    cluster.exit("urgent", 0, 0);
    assert_eq!(cluster.live("gang"), 2);
}

#[test]
fn past_use_that_fades_moves_nothing_by_itself() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    let remembering = QueueSpec { half_life_ms: Millis::seconds(20), ..QueueSpec::default() };
    ["busy", "idle"].into_iter().for_each(|queue| cluster.queue(queue, remembering.clone()));
    cluster.run("old", 1, "count: 8, queue: busy");
    cluster.pass_seconds(100);
    cluster.run("new", 1, "count: 8, queue: idle");
    let evicted = cluster.evictions();
    cluster.pass_seconds(200);
    assert_eq!(cluster.evictions(), evicted);
    assert!(cluster.live("new") > 4);
}

#[test]
fn a_restart_at_once_does_not_strand_work_on_a_cordoned_host() {
    let restart = || Command::OrderJob {
        job: job("web"),
        order: JobOrder::Act { action: Action::RestartJob, group: None, index: None },
        unprivileged: false,
    };
    for kind in ["service", "batch"] {
        let mut cluster = Cluster::of(&[("a", 2)]);
        cluster.run("web", 1, &format!("kind: {kind}"));
        cluster.cordon("a", true);
        let refusal = cluster.request(None, restart()).unwrap_err();
        assert!(refusal.message.contains("host a takes no new work"), "{}", refusal.message);
        cluster.join("b", host_info(2, &[]));
        cluster.command(restart());
        cluster.pass_seconds(15);
        assert_eq!(cluster.attempt("web", 0).host, name("b"), "{kind}");
    }
}

#[test]
fn a_job_that_needs_the_room_of_two_offers_gets_both() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.manual.insert(name("a"));
    ["one", "two"].into_iter().for_each(|it| cluster.run(it, 1, "kind: batch"));
    cluster.run("urgent", 2, "kind: batch, priority: 90");
    cluster.let_hosts_answer();
    assert_eq!((cluster.live("urgent"), cluster.evictions()), (1, 0));
}

#[test]
fn room_is_not_given_away_just_before_a_back_off_ends() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.run("urgent", 1, "kind: batch, priority: 90, reschedule: {attempts: 1, delay: 1s}");
    cluster.run("queued", 1, "kind: batch");
    cluster.exit("urgent", 0, 1);
    cluster.pass_seconds(2);
    assert_eq!((cluster.live("urgent"), cluster.live("queued"), cluster.evictions()), (1, 0, 0));
}

#[test]
fn a_ring_of_jobs_that_outrank_and_replace_each_other_comes_to_rest() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    cluster.run("high", 2, "priority: 80");
    cluster.run("middle", 2, "priority: 50");
    cluster.run("low", 2, "priority: 20, replaces: [high]");
    cluster.pass_seconds(30);
    let evicted = cluster.evictions();
    cluster.pass_seconds(130);
    assert_eq!(cluster.evictions(), evicted);
    assert_eq!(["high", "middle", "low"].map(|it| cluster.live(it)), [1, 0, 0]);
}
