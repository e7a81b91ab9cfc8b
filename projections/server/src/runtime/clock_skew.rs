//! How this server's clock compares with those of the others, and with the log.

use orch_api::{Clocks, ServerClock};
use orch_core::{Millis, Name, Timestamp, metrics::Exposition};
use orch_projections::clock::{Ballot, Verdict, vote};

use crate::runtime::{clock, node::Node};

/// This server's first. One of an older release shows no clock.
fn ballots(node: &Node) -> Vec<(Name, Ballot)> {
    let is_able = node.problem.borrow().is_none();
    let own = Ballot { clock: clock::own(), leads: node.tenure.leads(), is_able };
    let others = node.cluster.iter().flat_map(|cluster| {
        cluster.peers.all().into_iter().filter(|peer| peer.id != cluster.peers.id)
    });
    let others = others.filter_map(|peer| {
        let (leads, is_able) = (peer.pulse.leads.is_some(), !peer.pulse.has_problem);
        Some((peer.pulse.name.clone(), Ballot { clock: peer.clock()?, leads, is_able }))
    });
    std::iter::once((node.name.clone(), own)).chain(others).collect()
}

fn count(node: &Node, ballots: &[(Name, Ballot)]) -> Verdict {
    let ballots: Vec<_> = ballots.iter().map(|(_, ballot)| *ballot).collect();
    vote(&ballots, node.committed().head.time).expect("this server has a clock")
}

/// Takes over the others' time while they outvote this server. True if one of them should then lead.
pub(crate) fn compare(node: &Node) -> bool {
    let ballots = ballots(node);
    let lost = Some(count(node, &ballots)).filter(|verdict| verdict.rejects(ballots[0].1.clock));
    clock::borrow(lost.map(|verdict| verdict.time));
    lost.is_some_and(|verdict| verdict.has_candidate)
}

pub(crate) fn clocks(node: &Node) -> Clocks {
    let ballots = ballots(node);
    let (verdict, state) = (count(node, &ballots), &node.committed().state);
    let skew = |clock: Timestamp| clock.0 as i64 - verdict.time.0 as i64;
    let servers = ballots.into_iter().map(|(server, Ballot { clock, .. })| ServerClock {
        server,
        skew_ms: skew(clock),
        is_outvoted: verdict.rejects(clock),
    });
    Clocks {
        servers: servers.collect(),
        log_ahead_ms: state.time().since(verdict.time),
        set_backs: state.set_backs().clone(),
    }
}

pub(crate) fn write_metrics(page: &mut Exposition, node: &Node) {
    let Clocks { servers, log_ahead_ms: Millis(log_ahead), .. } = clocks(node);
    page.gauge("server_clock_skew_seconds", "How far its clock is from the cluster's, either way.")
        .is_thousandths(servers[0].skew_ms.unsigned_abs());
    page.gauge("log_ahead_of_clock_seconds", "How far the last event is dated in the future.")
        .is_thousandths(log_ahead);
}
