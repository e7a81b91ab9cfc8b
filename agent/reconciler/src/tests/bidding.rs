use orch_core::{Obstacle, protocol::feed::Invite};

use super::*;

fn offered(offer: Seq, count: u32, static_ports: &[u16], dynamic_ports: u32) -> FeedEvent {
    let (group, resources, static_ports) = (name("web"), Resources::default(), static_ports.into());
    let images = BTreeSet::new();
    let invite = Invite { offer, group, count, resources, static_ports, dynamic_ports, images };
    FeedEvent::Offered(invite)
}

fn bid(offer: Seq, count: u32, ports: &[u16]) -> Report {
    Report::Bid { offer, group: name("web"), count, ports: ports.into(), penalty: 0 }
}

fn decline(offer: Seq, obstacle: Obstacle) -> Report {
    Report::Decline { offer, group: name("web"), obstacle }
}

#[test]
fn bids_share_no_port_and_skip_those_assigned_or_bound() {
    let mut bench = Bench::new();
    bench.host.busy_ports.insert(20_001);
    bench.assign(1, with_port(job(JobKind::Service), 20_002));
    bench.event(offered(5, 2, &[], 1));
    bench.event(offered(6, 1, &[20_004], 1));
    assert_eq!(bench.reports, [bid(5, 2, &[20_000, 20_003]), bid(6, 1, &[20_005])]);
}

#[test]
fn a_bid_shrinks_to_the_free_ports_and_then_becomes_a_decline() {
    let mut bench = Bench::new();
    bench.host.busy_ports.extend(DYNAMIC_PORTS.skip(3));
    bench.event(offered(5, 4, &[], 2));
    bench.event(offered(6, 1, &[], 4));
    assert_eq!(bench.reports, [bid(5, 1, &[20_000, 20_001]), decline(6, Obstacle::NoDynamicPorts)]);
}

#[test]
fn a_busy_port_is_declined_and_reported_once_it_clears() {
    let (mut bench, obstacle) = (Bench::new(), Obstacle::PortInUse(80));
    bench.host.busy_ports.insert(80);
    bench.event(offered(5, 1, &[80], 0));
    bench.event(FeedEvent::OfferClosed { offer: 5 });
    bench.event(FeedEvent::ObstacleRaised(obstacle.clone()));
    bench.wait(5000);
    bench.host.busy_ports.clear();
    bench.wait(500);
    bench.event(FeedEvent::ObstacleCleared(obstacle.clone()));
    assert_eq!(bench.reports, [decline(5, obstacle.clone()), Report::ObstacleCleared { obstacle }]);
    assert_eq!(bench.reconciler.next_wake(), None);
}

#[test]
fn a_full_disk_is_declined() {
    let mut bench = Bench::new();
    bench.host.disk_full = true;
    bench.event(offered(5, 1, &[], 0));
    assert_eq!(bench.reports, [decline(5, Obstacle::DiskFull)]);
}

#[test]
fn a_bid_is_repeated_until_the_slice_shows_it() {
    let mut bench = Bench::new();
    bench.event(offered(5, 1, &[], 0));
    bench.wait(REPEAT_AFTER.0);
    bench.event(FeedEvent::Answered { offer: 5, group: name("web") });
    bench.wait(60_000);
    assert_eq!(bench.reports, [bid(5, 1, &[]), bid(5, 1, &[])]);
}

#[test]
fn work_whose_port_was_taken_since_the_bid_is_handed_back() {
    let mut bench = Bench::new();
    bench.host.busy_ports.insert(80);
    bench.assign(1, with_port(job(JobKind::Service), 80));
    assert_eq!(bench.states(), [(1, InstanceState::Returned)]);
    assert_eq!(bench.last_status().obstacle, Some(Obstacle::PortInUse(80)));
    assert_eq!(bench.launched(), []);
}

#[test]
fn work_that_cannot_be_claimed_is_handed_back_until_the_journal_works() {
    let mut bench = Bench::new();
    bench.journal_fails = true;
    bench.assign(1, job(JobKind::Batch));
    assert_eq!(bench.last_status().obstacle, Some(Obstacle::DiskFull));
    bench.log_last_status();
    bench.event(FeedEvent::ObstacleRaised(Obstacle::DiskFull));
    bench.wait(5000);
    assert_eq!(bench.reports.len(), 1);
    bench.journal_fails = false;
    bench.wait(1000);
    assert_eq!(
        bench.reports.last(),
        Some(&Report::ObstacleCleared { obstacle: Obstacle::DiskFull })
    );
    assert_eq!(bench.launched(), []);
}

#[test]
fn a_host_that_would_have_to_pull_bids_with_a_penalty() {
    for (image, penalty) in [("absent", 20), ("present", 0)] {
        let mut bench = Bench::new();
        let FeedEvent::Offered(invite) = offered(5, 1, &[], 0) else { unreachable!() };
        bench.event(FeedEvent::Offered(Invite { images: [image.into()].into(), ..invite }));
        let (group, ports) = (name("web"), Vec::new());
        assert_eq!(bench.reports, [Report::Bid { offer: 5, group, count: 1, ports, penalty }]);
    }
}

#[test]
fn a_host_that_is_really_short_of_memory_bids_with_a_penalty() {
    for (available, penalty) in [(99, 500), (100, 0)] {
        let (mut bench, mut event) = (Bench::new(), offered(5, 1, &[], 0));
        bench.host.available_memory_bytes = Some(available);
        if let FeedEvent::Offered(invite) = &mut event {
            invite.resources.memory_bytes = 100;
        }
        bench.event(event);
        let (group, ports) = (name("web"), vec![]);
        assert_eq!(bench.reports, [Report::Bid { offer: 5, group, count: 1, ports, penalty }]);
    }
}

#[test]
fn new_work_waits_for_the_device_of_an_orphan() {
    let with_gpu = |seq| {
        let mut update = assignment_of(seq, job(JobKind::Service));
        if let FeedEvent::Scheduled(placement) = &mut update.events[0] {
            let grant = orch_core::DeviceGrant::whole(0, name("gpu"), name("0"));
            placement.devices.push(grant);
        }
        update
    };
    let mut bench = Bench::new();
    bench.update(with_gpu(1));
    bench.started(run(1, 0, 0));
    bench.connect(with_gpu(2));
    assert_eq!(bench.launched(), [run(1, 0, 0)]);
    bench.exited(run(1, 0, 0), 143);
    assert_eq!(bench.launched(), [run(1, 0, 0), run(2, 0, 0)]);
}
