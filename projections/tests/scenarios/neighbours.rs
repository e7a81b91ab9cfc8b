//! Rules between jobs, and jobs that run everywhere.

use crate::cluster::{Cluster, host_info, name};

#[test]
fn a_follower_waits_for_its_target_and_moves_with_it() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.submit("name: proxy, run_with: [web], tolerations: ['*']");
    cluster.submit("name: web");
    cluster.taint("a", "retiring:NoExecute");
    cluster.expect_decisions(
        "job_blocked proxy: 0 of 2 hosts fit: 2 do not run web
         job_scheduled web/0 on a
         job_scheduled proxy/0 on a
         host_marked a
         job_evicted web/0 from a: disqualified
         job_move_changed proxy
         job_blocked proxy: 0 of 2 hosts fit: 2 do not run web
         job_scheduled web/0 on b
         job_scheduled proxy/0 on b",
    );
}

#[test]
fn a_follower_needs_all_its_targets_on_one_host() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.submit("name: web, kind: system");
    cluster.submit("name: db, host: b");
    cluster.submit("name: proxy, run_with: [web, db]");
    assert_eq!(cluster.hosts_of("proxy"), "b");
}

#[test]
fn a_conflict_holds_whichever_job_comes_first() {
    let (picky, plain) = ("name: db, conflicts: ['web*']", "name: web1");
    for jobs in [[picky, plain], [plain, picky]] {
        let mut cluster = Cluster::labelled(&["a", "b"]);
        for job in jobs {
            cluster.submit(job);
        }
        assert_ne!(cluster.hosts_of("db"), cluster.hosts_of("web1"));
        assert_eq!(cluster.live("db") + cluster.live("web1"), 2);
    }
}

#[test]
fn a_job_never_conflicts_with_itself_or_another_namespace() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.submit("name: web, namespace: other");
    cluster.submit("name: db, count: 2, conflicts: ['*']");
    assert_eq!(cluster.hosts_of("db"), "a a");
}

#[test]
fn a_resident_that_declares_a_conflict_moves_away() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.submit("name: web");
    cluster.submit("name: db");
    cluster.skip();
    cluster.submit("name: db, conflicts: [web]");
    cluster.pass_seconds(2);
    cluster.expect_decisions(
        "job_move_changed db\n job_scheduled db/0 on b\n job_evicted db/0 from a: disqualified",
    );
}

#[test]
fn a_job_that_is_named_in_a_conflict_does_not_hold_up_others_of_its_size() {
    let mut cluster = Cluster::of(&[("a", 2)]);
    for job in ["db", "filler", "web", "cache"] {
        cluster.run(job, 1, "");
    }
    cluster.run("db", 1, "conflicts: [web]");
    cluster.stop("filler");
    assert_eq!([cluster.live("web"), cluster.live("cache")], [0, 1]);
}

#[test]
fn a_replacement_takes_the_host_and_the_old_job_moves() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.submit("name: old, affinities: [host.name = b]");
    cluster.submit("name: new, replaces: ['ol?']");
    cluster.expect_decisions(
        "job_scheduled old/0 on b
         job_scheduled new/0 on b
         job_evicted old/0 from b: replaced
         job_scheduled old/0 on a",
    );
}

#[test]
fn a_replacement_gets_the_room_of_a_job_that_outranks_it() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.run("old", 1, "priority: 90");
    cluster.run("new", 1, "replaces: [old]");
    assert_eq!([cluster.live("old"), cluster.live("new")], [0, 1]);
    assert_eq!(cluster.evictions(), 1);
}

#[test]
fn jobs_that_replace_each_other_both_stay() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.submit("name: one, replaces: [two]");
    cluster.submit("name: two, replaces: [one]");
    cluster.expect_decisions("job_scheduled one/0 on a\n job_scheduled two/0 on a");
}

#[test]
fn a_ring_of_replacements_comes_to_rest() {
    let mut cluster = Cluster::labelled(&["a"]);
    for (job, other) in [("rock", "scissors"), ("paper", "rock"), ("scissors", "paper")] {
        cluster.submit(&format!("name: {job}, replaces: [{other}]"));
    }
    assert_eq!((cluster.live("scissors"), cluster.evictions()), (1, 2));
}

#[test]
fn a_global_job_appears_on_new_hosts_that_its_rules_allow() {
    let mut cluster = Cluster::labelled(&["a role=web"]);
    cluster.submit("name: logs, kind: system, constraints: [role = web]");
    cluster.join("b", host_info(8, &[]));
    cluster.join("c", host_info(8, &[("role", "web")]));
    cluster.label("b", "role", "web");
    cluster.label("a", "role", "db");
    cluster.expect_decisions(
        "job_scheduled logs/0 on a
         host_joined b
         host_joined c
         job_scheduled logs/2 on c
         host_marked b
         job_scheduled logs/1 on b
         host_marked a
         job_evicted logs/0 from a: disqualified",
    );
}

#[test]
fn a_global_job_skips_a_host_for_as_long_as_a_conflict_lasts() {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.submit("name: db");
    cluster.submit("name: scan, kind: system, conflicts: [db]");
    assert_eq!(cluster.hosts_of("scan"), "b");
    cluster.stop("db");
    assert_eq!(cluster.hosts_of("scan"), "a b");
}

#[test]
fn a_follower_is_placed_when_its_target_comes_back_with_its_host() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.submit("name: web");
    let web = cluster.attempt("web", 0);
    cluster.silent.insert(name("a"));
    cluster.pass_seconds(16);
    cluster.submit("name: proxy, run_with: [web]");
    cluster.rejoin("a", host_info(8, &[]), vec![(web.id, web.status.clone())]);
    assert_eq!((cluster.attempt("web", 0).id, cluster.live("proxy")), (web.id, 1));
}
