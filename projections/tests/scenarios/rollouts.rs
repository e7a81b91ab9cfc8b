//! New versions of services, and moving them off hosts.

use orch_core::{AttemptStatus, Command, HostState, InstanceState, JobOrder, Millis, RefusalKind};

use crate::cluster::{Cluster, host_info, job, name, status};

fn serving(fields: &str) -> Cluster {
    let mut cluster = Cluster::of(&[("a", 4)]);
    cluster.submit(&format!("name: web, {fields}"));
    cluster.pass_seconds(2);
    cluster.skip();
    cluster
}

fn healthy(cluster: &Cluster) -> u32 {
    cluster.state().job(&job("web")).unwrap().healthy()
}

fn drain(cluster: &mut Cluster, seconds: u64) {
    cluster.command(Command::DrainHost { host: name("a"), within: Millis::seconds(seconds) });
}

#[test]
fn each_new_instance_proves_healthy_before_the_next_is_replaced() {
    let mut cluster = serving("count: 2");
    cluster.submit("name: web, count: 2, command: [y], update: {min_healthy_time: 10s}");
    cluster.pass_seconds(9);
    cluster.expect_decisions("job_rollout_changed web v2 rolling\n job_evicted web/0 from a: updated\n job_scheduled web/0 on a");
    cluster.fail_over();
    cluster.skip();
    cluster.pass_seconds(11);
    cluster.expect_decisions("job_evicted web/1 from a: updated\n job_scheduled web/1 on a\n job_rollout_changed web v2 succeeded");
}

#[test]
fn a_bad_version_costs_one_replica_of_five_and_is_reverted() {
    let mut cluster = serving("count: 5");
    cluster.submit("name: web, count: 5, command: [sick], update: {healthy_deadline: 30s}");
    for _ in 0..32 {
        assert!(healthy(&cluster) >= 4);
        cluster.pass_seconds(1);
    }
    cluster.expect_decisions(
        "job_rollout_changed web v2 rolling
         job_evicted web/0 from a: updated
         job_scheduled web/0 on a
         job_rollout_changed web v2 failed: web/web/0 was not healthy within 30s
         job_rollout_changed web v3 rolling: web/web/0 was not healthy within 30s
         job_evicted web/0 from a: updated
         job_scheduled web/0 on a
         job_rollout_changed web v3 succeeded: web/web/0 was not healthy within 30s",
    );
    cluster.exit("web", 4, 1);
    cluster.pass_seconds(1);
    assert_eq!((healthy(&cluster), cluster.attempt("web", 4).version), (5, 3));
}

#[test]
fn without_auto_revert_a_failed_rollout_waits_for_a_user() {
    let mut cluster = serving("count: 3");
    cluster.submit(
        "name: web, count: 3, command: [sick], update: {healthy_deadline: 5s, auto_revert: false}",
    );
    cluster.pass_seconds(60);
    assert_eq!(healthy(&cluster), 2);
    cluster.skip();
    cluster.order("web", JobOrder::Revert { version: None }).unwrap();
    cluster.pass_seconds(1);
    cluster.expect_decisions(
        "job_rollout_changed web v3 rolling
         job_evicted web/0 from a: updated
         job_scheduled web/0 on a
         job_rollout_changed web v3 succeeded",
    );
}

#[test]
fn a_version_that_cannot_be_placed_fails_by_its_progress_deadline() {
    let mut cluster = serving("count: 2");
    cluster.submit("name: web, count: 2, resources: {cpu: 8}, update: {progress_deadline: 20s}");
    cluster.pass_seconds(22);
    let web = cluster.state().job(&job("web")).unwrap();
    assert_eq!((web.rollout().unwrap().reverts, healthy(&cluster)), (Some(2), 2));
}

#[test]
fn versions_on_top_of_a_bad_one_stop_no_instance() {
    for bad in ["resources: {cpu: 8}", "host: z"] {
        for pause in [1, 30] {
            let mut cluster = serving("count: 4");
            let update = "update: {progress_deadline: 20s, auto_revert: false}";
            cluster.submit(&format!("name: web, count: 4, {bad}, {update}"));
            // More than the versions that a job keeps.
            for count in 5..20 {
                cluster.pass_seconds(pause);
                cluster.order("web", JobOrder::Scale { group: None, count }).unwrap();
            }
            cluster.submit(&format!("name: web, count: 4, host: y, {update}"));
            assert_eq!(healthy(&cluster), 4, "{bad}");
            cluster.submit("name: web, count: 4, command: [fixed]");
            cluster.pass_seconds(10);
            let web = cluster.state().job(&job("web")).unwrap();
            assert_eq!((web.rollout().unwrap().state.as_str(), web.healthy()), ("succeeded", 4));
        }
    }
}

#[test]
fn scaling_a_version_that_has_crashed_stops_no_further_instance() {
    let mut cluster = serving("count: 3");
    let settings = "update: {auto_revert: false}, reschedule: {delay: 1m}";
    cluster.submit(&format!("name: web, count: 3, command: [y], {settings}"));
    cluster.exit("web", 0, 1);
    cluster.order("web", JobOrder::Scale { group: None, count: 4 }).unwrap();
    cluster.pass_seconds(10);
    assert_eq!(versions(&cluster, [1, 2]), [1, 1]);
}

#[test]
fn canaries_run_beside_the_old_version_until_they_are_promoted() {
    let mut cluster = serving("count: 1");
    cluster.submit("name: web, command: [y], update: {canary: 1}");
    assert_eq!(cluster.order("web", JobOrder::Promote).unwrap_err().kind, RefusalKind::Conflict);
    cluster.pass_seconds(900);
    cluster.expect_decisions(
        "job_rollout_changed web v2 canary
         job_scheduled web/1 on a
         job_rollout_changed web v2 promotable",
    );
    cluster.order("web", JobOrder::Promote).unwrap();
    cluster.pass_seconds(1);
    cluster.expect_decisions(
        "job_rollout_changed web v2 rolling
         job_evicted web/0 from a: updated
         job_scheduled web/0 on a
         job_rollout_changed web v2 succeeded
         job_evicted web/1 from a: scaled_down",
    );
}

#[test]
fn healthy_canaries_promote_themselves_and_sick_ones_touch_nothing() {
    for (command, version) in [("y", 2), ("sick", 1)] {
        let mut cluster = serving("count: 1");
        cluster.submit(&format!("name: web, command: [{command}], update: {{canary: 1, auto_promote: true, healthy_deadline: 5s}}"));
        cluster.pass_seconds(10);
        assert_eq!((cluster.attempt("web", 0).version, healthy(&cluster)), (version, 1));
        assert_eq!(cluster.state().host("a").unwrap().live_attempts(), 1);
    }
}

#[test]
fn scaling_and_new_policies_restart_nothing() {
    let mut cluster = serving("count: 1");
    cluster.order("web", JobOrder::Scale { group: None, count: 2 }).unwrap();
    cluster.submit("name: web, count: 2, priority: 60, update: {max_parallel: 2}, policies: {on: evicted, action: stop}");
    cluster.pass_seconds(5);
    cluster.expect_decisions("job_scheduled web/1 on a");
}

#[test]
fn a_drain_starts_the_replacement_first_and_is_done_when_all_has_ended() {
    let mut cluster = serving("count: 1");
    cluster.submit("name: logs, kind: system");
    cluster.join("b", host_info(4, &[]));
    cluster.skip();
    drain(&mut cluster, 3600);
    cluster
        .expect_decisions("host_drain_started a\n job_move_changed web\n job_scheduled web/0 on b");
    cluster.fail_over();
    cluster.skip();
    cluster.pass_seconds(1);
    cluster.expect_decisions(
        "job_evicted web/0 from a: drained\n job_evicted logs/0 from a: drained\n host_drained a",
    );
    assert_eq!(cluster.state().host("a").unwrap().state, HostState::Cordoned);
}

#[test]
fn a_drain_stops_an_at_most_one_service_first_and_one_instance_at_a_time() {
    let mut cluster = serving("count: 2, when_cut_off: stop");
    cluster.join("b", host_info(4, &[]));
    cluster.skip();
    drain(&mut cluster, 3600);
    cluster.expect_decisions(
        "host_drain_started a\n job_evicted web/0 from a: drained\n job_scheduled web/0 on b",
    );
    cluster.pass_seconds(1);
    cluster.expect_decisions(
        "job_evicted web/1 from a: drained\n host_drained a\n job_scheduled web/1 on b",
    );
}

#[test]
fn what_cannot_move_or_has_not_finished_stays_until_the_deadline() {
    let mut cluster = serving("count: 1");
    cluster.submit("name: sum, kind: batch");
    drain(&mut cluster, 60);
    cluster.pass_seconds(59);
    assert_eq!((healthy(&cluster), cluster.state().host("a").unwrap().live_attempts()), (1, 2));
    cluster.pass_seconds(1);
    let host = cluster.state().host("a").unwrap();
    assert_eq!((host.live_attempts(), host.state), (0, HostState::Cordoned));
}

#[test]
fn uncordoning_calls_a_drain_off() {
    let mut cluster = serving("count: 1");
    drain(&mut cluster, 60);
    cluster.skip();
    cluster.command(Command::CordonHost { host: name("a"), cordoned: false });
    cluster.pass_seconds(120);
    cluster.expect("host_cordoned a\n job_move_changed web\n job_unblocked web");
}

#[test]
fn chosen_instances_move_within_the_disruption_budget() {
    let mut cluster = serving("count: 3");
    ["b", "c"].iter().for_each(|host| cluster.join(host, host_info(4, &[])));
    cluster.skip();
    let attempts = [1, 2].map(|index| cluster.attempt("web", index).id).into();
    cluster.command(Command::MoveAttempts { attempts });
    for _ in 0..3 {
        assert!((3..=4).contains(&healthy(&cluster)));
        cluster.pass_seconds(1);
    }
    let hosts = [0, 1, 2].map(|index| cluster.attempt("web", index).host.to_string());
    assert_eq!((hosts, healthy(&cluster)), (["a", "b", "c"].map(String::from), 3));
}

#[test]
fn a_revert_passes_over_the_version_that_has_just_failed() {
    let mut cluster = serving("count: 1");
    cluster.submit("name: web, command: [y]");
    cluster.pass_seconds(2);
    cluster.submit("name: web, command: [sick], update: {healthy_deadline: 5s}");
    cluster.pass_seconds(10);
    cluster.order("web", JobOrder::Revert { version: None }).unwrap();
    let web = cluster.state().job(&job("web")).unwrap();
    assert_eq!((web.current().number, web.current().spec_hash), (5, web.versions[0].spec_hash));
}

#[test]
fn a_revert_passes_over_a_bad_version_that_came_before_a_good_one() {
    let sick = "name: web, command: [sick], update: {healthy_deadline: 5s, auto_revert: false}";
    for (story, seconds) in [("taken over", 1), ("failed", 10), ("failed, and run anew", 10)] {
        let mut cluster = serving("count: 1");
        cluster.submit(sick);
        cluster.pass_seconds(seconds);
        if story.ends_with("anew") {
            cluster.stop("web");
            cluster.submit(sick);
        }
        cluster.submit("name: web, command: [y]");
        cluster.pass_seconds(3);
        cluster.order("web", JobOrder::Revert { version: None }).unwrap();
        let web = cluster.state().job(&job("web")).unwrap();
        assert_eq!(web.current().spec_hash, web.versions[0].spec_hash, "{story}");
    }
}

#[test]
fn a_canary_that_falls_sick_can_no_longer_be_promoted() {
    let mut cluster = serving("count: 1");
    cluster.submit("name: web, command: [y], update: {canary: 1}");
    cluster.pass_seconds(900);
    cluster.skip();
    let sick = AttemptStatus { unhealthy: true, ..status(InstanceState::Running, None) };
    cluster.set_status("web", 1, sick);
    cluster.expect_decisions("job_rollout_changed web v2 canary");
    let refusal = cluster.order("web", JobOrder::Promote).unwrap_err();
    assert_eq!(refusal.message, "cannot promote web: 1 of its canaries are not healthy yet");
}

fn versions<const N: usize>(cluster: &Cluster, indexes: [u32; N]) -> [u32; N] {
    indexes.map(|index| cluster.attempt("web", index).version)
}

#[test]
fn before_a_promotion_an_old_instance_comes_back_on_its_own_version_and_size() {
    let mut cluster = serving("count: 2");
    cluster.submit("name: web, count: 2, command: [y], resources: {cpu: 2}, update: {canary: 1}");
    cluster.join("b", host_info(3, &[]));
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(30);
    assert_eq!(
        (cluster.hosts_of("web"), versions(&cluster, [0, 1, 2])),
        ("b b b".into(), [1, 1, 2])
    );
    cluster.join("c", host_info(8, &[]));
    cluster.order("web", JobOrder::Promote).unwrap();
    cluster.pass_seconds(5);
    assert_eq!((versions(&cluster, [0, 1]), healthy(&cluster)), ([2, 2], 2));
}

#[test]
fn an_old_instance_that_fails_beside_a_canary_backs_off_and_does_not_fail_the_rollout() {
    let mut cluster = serving("count: 1, reschedule: {delay: 5s, growth: constant}");
    cluster.submit(
        "name: web, command: [y], update: {canary: 1}, reschedule: {delay: 5s, growth: constant}",
    );
    for _ in 0..2 {
        cluster.exit("web", 0, 1);
        cluster.pass_seconds(4);
        assert_eq!(healthy(&cluster), 1);
        cluster.pass_seconds(2);
        assert_eq!((versions(&cluster, [0, 1]), healthy(&cluster)), ([1, 2], 2));
    }
    cluster.order("web", JobOrder::Promote).unwrap();
}

#[test]
fn a_canary_that_fits_nowhere_does_not_keep_old_instances_from_coming_back() {
    let mut cluster = serving("count: 1");
    cluster.submit("name: web, resources: {cpu: 64}, update: {canary: 1}");
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(30);
    cluster.join("b", host_info(1, &[]));
    assert_eq!((cluster.hosts_of("web"), versions(&cluster, [0])), ("b".into(), [1]));
}

#[test]
fn after_a_failed_rollout_a_drain_moves_old_instances_on_the_last_healthy_version() {
    let sick = "name: web, count: 3, command: [sick], update: {healthy_deadline: 5s, auto_revert: false, max_parallel: 1}";
    let mut cluster = serving("count: 3");
    cluster.submit(sick);
    cluster.pass_seconds(10);
    cluster.join("b", host_info(4, &[]));
    drain(&mut cluster, 20);
    cluster.pass_seconds(25);
    assert_eq!(cluster.hosts_of("web"), "b b b");
    assert_eq!((versions(&cluster, [0, 1, 2]), healthy(&cluster)), ([2, 1, 1], 2));

    cluster.stop("web");
    cluster.submit(sick);
    assert_eq!(
        (cluster.live("web"), healthy(&cluster)),
        (3, 0),
        "a fresh start runs what is asked"
    );
}

#[test]
fn a_move_that_need_not_happen_is_given_up_if_its_replacement_stays_unhealthy() {
    for is_drain in [false, true] {
        let mut cluster = serving("count: 1, update: {healthy_deadline: 30s}");
        cluster.join("b", host_info(4, &[]));
        let old = cluster.attempt("web", 0).id;
        if is_drain {
            drain(&mut cluster, 3600);
        } else {
            cluster.command(Command::MoveAttempts { attempts: [old].into() });
        }
        let sick = AttemptStatus { unhealthy: true, ..status(InstanceState::Running, None) };
        cluster.set_status("web", 0, sick);
        cluster.pass_seconds(if is_drain { 60 } else { 29 });
        assert_eq!(cluster.hosts_of("web"), "a b");
        cluster.fail_over();
        cluster.cordon("a", false);
        cluster.pass_seconds(2);
        assert_eq!((cluster.hosts_of("web"), cluster.attempt("web", 0).id), ("a".into(), old));
        cluster.skip();
        cluster.pass_seconds(120);
        cluster.expect("");
        cluster.exit("web", 0, 1);
        cluster.pass_seconds(2);
        assert_eq!(healthy(&cluster), 1, "it is looked after as before");
    }
}
