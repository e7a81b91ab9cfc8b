//! Work that waits says why once, costs nothing, and starts as soon as it can.

use crate::{
    cluster::{Cluster, host_info},
    operator::submission,
};

#[test]
fn a_waiting_job_names_what_blocks_it_and_starts_when_that_is_freed() {
    let mut cluster = Cluster::labelled(&["a", "b", "c gpu=yes"]);
    cluster.submit("name: hog, kind: batch, host: c, resources: {memory: 6GiB}");
    cluster.skip();
    cluster.submit("name: ml, constraints: [gpu = yes], resources: {memory: 4GiB}");
    cluster.exit("hog", 0, 0);
    cluster.expect_decisions(
        "job_blocked ml: 0 of 3 hosts fit: 2 lack label gpu, \
           1 has under 4 GiB of memory free (at most 2 GiB)
         job_state_updated hog/0 succeeded
         job_phase_changed hog completed
         job_scheduled ml/0 on c",
    );
}

#[test]
fn changes_that_cannot_help_a_waiting_job_only_bring_its_reason_up_to_date() {
    let mut cluster = Cluster::labelled(&["a"]);
    cluster.run("big", 16, "");
    cluster.skip();
    cluster.join("b", host_info(8, &[]));
    cluster.label("a", "rack", "1");
    cluster.fail_over();
    cluster.pass_seconds(60);
    cluster.expect(
        "host_joined b
         host_marked a
         leader_elected
         job_blocked big: 0 of 2 hosts fit: 2 have under 16 cores of cpu free (at most 8 cores)",
    );
    cluster.join("c", host_info(16, &[]));
    cluster.expect_decisions("host_joined c\n job_scheduled big/0 on c");
}

#[test]
fn freed_room_wakes_as_many_jobs_as_it_can_take() {
    let mut cluster = Cluster::of(&[("a", 3)]);
    cluster.run("hog", 3, "");
    let jobs = ["one", "two", "three", "four"];
    jobs.into_iter().for_each(|job| cluster.run(job, 1, ""));
    cluster.stop("hog");
    assert_eq!(jobs.map(|job| cluster.live(job)), [1, 1, 1, 0]);
}

/// The steps and events of a round of crashes and a new service.
fn cost_beside_a_backlog(backlog: u32) -> (u64, usize) {
    let mut cluster = Cluster::labelled(&["a", "b"]);
    cluster.submit("name: hog, count: 2, resources: {cpu: 4}, conflicts: [rival]");
    cluster.submit("name: crash, count: 20");
    let reasons = ["resources: {cpu: 6}", "resources: {cpu: 64}", "constraints: [gpu = yes]"];
    let waiting = (0..backlog).zip(reasons.iter().cycle());
    cluster
        .at_once(waiting.map(|(number, reason)| submission(&format!("name: j{number}, {reason}"))));
    // For the reasons to be looked at again, a few hundred a second, after the hosts have joined.
    cluster.pass_seconds(15);
    let (steps, events) = (cluster.steps, cluster.log.len());
    (0..20).for_each(|index| cluster.exit("crash", index, 1));
    cluster.submit("name: web");
    assert_eq!(cluster.live("web"), 1);
    cluster.pass_seconds(10);
    (cluster.steps - steps, cluster.log.len() - events)
}

#[test]
fn a_backlog_adds_no_work_to_crashes_or_to_a_new_service() {
    let [(steps, events), (few_steps, few_events)] = [3000, 3].map(cost_beside_a_backlog);
    // Only a short line can do without the five reviews of those ten seconds.
    assert!((few_steps..=few_steps + 5).contains(&steps), "{steps} steps against {few_steps}");
    assert_eq!(events, few_events);
}
