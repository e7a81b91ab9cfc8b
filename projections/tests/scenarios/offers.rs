//! Auctions that do not go to plan.

use orch_core::{AttemptStatus, InstanceState, Obstacle, Report};

use crate::cluster::{Cluster, name, status};

fn bid(cluster: &mut Cluster, host: &str, offer: u64, job: &str, ports: &[u16]) {
    cluster.report(
        host,
        Report::Bid { offer, group: name(job), count: 1, ports: ports.to_vec(), penalty: 0 },
    );
}

#[test]
fn a_stop_closes_the_offer_and_a_late_bid_is_ignored() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: web");
    let offer = cluster.open_offer("web");
    cluster.stop("web");
    bid(&mut cluster, "a", offer, "web", &[]);
    cluster.expect(
        "job_submitted web v1
         job_offered web to a×1
         job_stop_requested web
         job_offer_closed web
         job_stopped web",
    );
}

#[test]
fn a_spare_wins_when_the_first_choice_is_silent() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: web");
    cluster.pass_seconds(2);
    cluster.expect(
        "job_submitted web v1
         job_offered web to a×1 (b)
         job_bid web by b for 1
         job_offer_closed web, a silent
         job_scheduled web/0 on b
         job_state_updated web/0 running
         job_phase_changed web running",
    );
}

#[test]
fn a_declined_job_waits_in_silence_until_the_obstacle_clears() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: web, ports: {http: 80}");
    let obstacle = Obstacle::PortInUse(80);
    let decline = Report::Decline {
        offer: cluster.open_offer("web"),
        group: name("web"),
        obstacle: obstacle.clone(),
    };
    cluster.report("a", decline);
    cluster.manual.clear();
    cluster.pass_seconds(600);
    cluster.report("a", Report::ObstacleCleared { obstacle });
    cluster.expect_decisions(
        "job_declined web by a: port 80 is in use outside orch
         job_blocked web: 0 of 1 host fits: 1 declined because port 80 is in use outside orch
         host_obstacle_cleared a
         job_scheduled web/0 on a http=80",
    );
}

#[test]
fn work_that_is_handed_back_goes_elsewhere() {
    let mut cluster = Cluster::of(&[("a", 1), ("b", 1)]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: sum, kind: batch");
    let offer = cluster.open_offer("sum");
    bid(&mut cluster, "a", offer, "sum", &[]);
    let returned = AttemptStatus {
        obstacle: Some(Obstacle::DiskFull),
        ..status(InstanceState::Returned, None)
    };
    cluster.set_status("sum", 0, returned);
    cluster.expect_decisions(
        "job_scheduled sum/0 on a\n job_state_updated sum/0 returned\n job_scheduled sum/0 on b",
    );
}

#[test]
fn two_bids_with_one_port_assign_it_once() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.manual.insert(name("a"));
    for job in ["one", "two"] {
        cluster.submit(&format!("name: {job}, ports: {{http: dynamic}}"));
    }
    for (job, port) in [("one", 25000), ("two", 25000), ("two", 25001)] {
        let offer = cluster.open_offer(job);
        bid(&mut cluster, "a", offer, job, &[port]);
    }
    cluster.expect_decisions(
        "job_scheduled one/0 on a http=25000\n job_scheduled two/0 on a http=25001",
    );
}

#[test]
fn offers_that_keep_ending_in_conflicts_slow_down() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    cluster.manual.insert(name("a"));
    cluster.submit("name: web, ports: {http: dynamic}");
    for _ in 0..3 {
        let offer = cluster.open_offer("web");
        bid(&mut cluster, "a", offer, "web", &[]);
    }
    assert_eq!(cluster.state().offers().len(), 0);
    cluster.skip();
    cluster.pass_seconds(1);
    cluster.expect("job_offered web to a×1");
}

#[test]
fn freed_room_goes_to_the_job_that_has_waited_longest() {
    let mut cluster = Cluster::of(&[("a", 1)]);
    for job in ["first", "second", "another"] {
        cluster.submit(&format!("name: {job}, kind: batch, resources: {{cpu: 1}}"));
    }
    cluster.skip();
    cluster.exit("first", 0, 0);
    cluster.expect_decisions(
        "job_state_updated first/0 succeeded
         job_phase_changed first completed
         job_scheduled second/0 on a",
    );
}

#[test]
fn one_stall_backs_a_host_off_once_however_many_offers_it_missed() {
    let mut cluster = Cluster::of(&[("a", 8)]);
    cluster.manual.insert(name("a"));
    let jobs = ["p", "q", "r", "s", "t", "u", "v", "w"];
    jobs.iter().for_each(|job| cluster.run(job, 1, ""));
    cluster.pass_seconds(2);
    cluster.let_hosts_answer();
    cluster.pass_seconds(2);
    assert_eq!(jobs.map(|job| cluster.live(job)), [1; 8]);
}
