//! How the servers are doing, how many machines can be lost, and what to do about it.

use orch_api::{ClusterServer, ClusterStatus, LogHolding, Roster, ServerSummary};
use orch_core::{ClusterMember, Name};

use super::replicas::{self, Groups};
use crate::{http::native::status::servers, runtime::node::Node};

const HOW_TO_JOIN: &str = "run `orch token create --role server` here, and `orch up --listen ADDR \
    --join ADDR --token TOKEN` on each new machine";

pub(super) fn is_heard(node: &Node, name: &Name) -> bool {
    node.cluster.iter().flat_map(|it| it.peers.all()).any(|peer| peer.pulse.name == *name)
}

pub(super) fn has_leader(node: &Node) -> bool {
    node.cluster.as_ref().is_none_or(|it| it.peers.all().iter().any(|it| it.pulse.leads.is_some()))
}

pub(crate) async fn of(node: &Node) -> ClusterStatus {
    let (available, summaries) = (has_leader(node), servers(node));
    let groups = if available { replicas::look(node).await } else { None };
    let mut status = match node.membership.roster_at(&node.committed().state) {
        Some(roster) => of_members(node, &roster, summaries, groups),
        None if node.cluster.is_some() => with_own_nats(summaries, groups),
        None => ClusterStatus {
            servers: unlisted(summaries, LogHolding::Sole),
            tolerates: 0,
            available,
            advice: Some(match node.membership.site().port {
                Some(_) => format!("Join two more servers: {HOW_TO_JOIN}."),
                None => {
                    format!("Start this server with --listen, and join two more: {HOW_TO_JOIN}.")
                }
            }),
        },
    };
    if !available {
        let problem = node.membership.lasting.nats.problem().or(node.problem.borrow().clone());
        let way_out = match node.membership.home {
            Some(_) => {
                "If a server has just joined or left, the log is moving, so ask again shortly. \
                 Otherwise bring back the servers that are down. If most are gone for good, run \
                 `orch cluster recover` on one that is left."
            }
            None => "Bring back NATS and the servers that are down.",
        };
        let cause = problem.map(|it| format!(" ({it})")).unwrap_or_default();
        let advice = Some(format!("There is no leader, so nothing is written{cause}. {way_out}"));
        status = ClusterStatus { tolerates: 0, available, advice, ..status };
    }
    status
}

fn unlisted(summaries: Vec<ServerSummary>, log: LogHolding) -> Vec<ClusterServer> {
    let shown = |summary: ServerSummary| {
        let log = if summary.role.is_some() { log } else { LogHolding::Unknown };
        ClusterServer { summary, address: None, log }
    };
    summaries.into_iter().map(shown).collect()
}

fn with_own_nats(summaries: Vec<ServerSummary>, groups: Option<Groups>) -> ClusterStatus {
    let others = summaries.iter().filter(|it| it.role.is_some()).count().saturating_sub(1);
    let nodes = groups.map_or(0, |groups| groups.tolerate(None));
    let advice = match (nodes, others) {
        (0, _) => Some("Run three NATS nodes, and bring back any that is down.".into()),
        (_, 0) => Some("Start a second server, with the same --nats and --cluster-key.".into()),
        _ => None,
    };
    let servers = unlisted(summaries, LogHolding::Copy);
    ClusterStatus { servers, tolerates: nodes.min(others), available: true, advice }
}

fn of_members(
    node: &Node,
    Roster { home, members, next_seq }: &Roster,
    summaries: Vec<ServerSummary>,
    groups: Option<Groups>,
) -> ClusterStatus {
    let peers = Vec::from_iter(node.cluster.iter().flat_map(|cluster| cluster.peers.all()));
    // The stream has no records from before its move, nor those that are archived.
    let changed = node.store.record_at_seq(next_seq.saturating_sub(1)).map_or(0, |it| it + 1);
    let has_copy = |member: &ClusterMember| {
        let mut pulses = peers.iter().map(|peer| &peer.pulse);
        pulses.any(|it| it.name == member.name && it.records >= home.records.max(changed))
    };
    let show = |member: &ClusterMember| {
        let name = member.name.clone();
        let summary = summaries.iter().find(|it| it.name == name).cloned();
        let summary =
            summary.unwrap_or(ServerSummary { name, role: None, version: None, format: 0 });
        let log = match &groups {
            _ if summary.role.is_none() => LogHolding::Unknown,
            _ if !home.is_replicated && home.keeper == member.name => LogHolding::Sole,
            _ if !has_copy(member) && has_leader(node) => LogHolding::CatchingUp,
            Some(groups) if home.is_replicated && groups.replicates(member) => LogHolding::Replica,
            Some(groups) if home.is_replicated && !groups.can_use(member) => LogHolding::CatchingUp,
            _ => LogHolding::Copy,
        };
        ClusterServer { summary, address: Some(member.address()), log }
    };
    let servers = Vec::from_iter(members.iter().map(show));
    let live = Vec::from_iter(members.iter().filter(|member| has_copy(member)));
    let tolerates = groups.filter(|_| home.is_replicated).map_or(0, |it| it.tolerate(Some(&live)));
    let mut down = servers.iter().filter(|it| it.log == LogHolding::Unknown);
    let advice = match (down.next().map(|it| &it.summary.name), servers.len()) {
        (Some(name), _) => Some(format!(
            "Bring back {name}. If it is gone for good, run `orch cluster remove {name}`, and join \
             another server."
        )),
        (None, 1) => Some(format!("Join two more servers: {HOW_TO_JOIN}.")),
        (None, 2) => Some(format!("Join a third server: {HOW_TO_JOIN}.")),
        (None, _) if tolerates > 0 => None,
        (None, _) => Some(
            "Wait for the log to be copied. If that does not end, check that the servers reach each \
             other's ports, and read nats/nats.log in their data folders."
                .into(),
        ),
    };
    ClusterStatus { servers, tolerates, available: true, advice }
}
