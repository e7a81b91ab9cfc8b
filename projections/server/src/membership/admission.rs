//! Letting a server in, and taking one out. The leader decides both from the log; what only a
//! running server can know is checked here.

use std::time::Duration;

use orch_api::{JoinCluster, JoinedCluster, LogHome, Roster};
use orch_client::Address;
use orch_core::{ClusterMember, Command, Name, Refusal, RefusalKind, Request, Seq};
use tokio::{
    task::block_in_place,
    time::{sleep, timeout},
};

use super::{LOOK_EVERY, Next, replicas, seat::Seat};
use crate::{
    nats,
    runtime::{
        node::Node,
        refusals::{invalid, unavailable},
    },
};

/// For NATS to take a removed server's node out, before the removal is confirmed all the same.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(10);

/// Makes a command the caller's, or refuses it.
pub(crate) trait AsCaller: Fn(Command) -> Result<Request, Refusal> {}
impl<F: Fn(Command) -> Result<Request, Refusal>> AsCaller for F {}

fn conflict(message: String) -> Refusal {
    Refusal::new(RefusalKind::Conflict, message)
}

pub(crate) async fn admit(
    node: &Node,
    JoinCluster { member, reached, has_agent }: JoinCluster,
    as_caller: impl AsCaller,
) -> Result<JoinedCluster, Refusal> {
    let name = &member.name;
    check_addresses(&member)?;
    let founder = match (&node.cluster, &node.membership.home) {
        (None, _) => Some(block_in_place(|| founder(node, reached))?),
        (Some(_), Some(_)) => None,
        (Some(_), None) => {
            return Err(conflict(
                "this cluster keeps its log in a NATS that orch does not run; start the new \
                 server with --nats and --cluster-key in place of --join"
                    .into(),
            ));
        }
    };
    if !node.catch_up_for_read().await {
        return Err(unavailable("the cluster has no leader just now"));
    }
    let state = &node.committed().state;
    if has_agent && state.access().credential(name).is_some() {
        return Err(conflict(format!(
            "an agent has joined as {name}. If it ran on this machine, stop it and run `orch token \
             revoke --host {name}`; if not, give this server another --name"
        )));
    }
    let namesake = state.members().find(|it| it.name == *name && !it.is(&member));
    let is_replaced = |it: &ClusterMember| it.address() == member.address();
    if namesake.is_some_and(is_replaced) && super::status::is_heard(node, name) {
        return Err(unavailable(format!("a server named {name} is still running")));
    }
    let (member, first) = (Box::new(member), founder.clone().map(Box::new));
    node.command(as_caller(Command::AdmitServer { member, founder: first })?).await?;
    if let Some(own) = founder {
        block_in_place(|| found(node, own)).map_err(|error| {
            Refusal::new(RefusalKind::Storage, format!("cannot save the roster: {error}"))
        })?;
    }
    let roster = node.membership.roster_at(&node.committed().state).expect("it has a seat");
    Ok(JoinedCluster { key: node.key().to_string(), roster })
}

/// They go into the settings of NATS.
fn check_addresses(member: &ClusterMember) -> Result<(), Refusal> {
    let address: Address = member.address().parse().map_err(invalid)?;
    let ports = [member.port, member.nats_port, member.route_port];
    match address.host == member.host && !ports.contains(&0) {
        true => Ok(()),
        false => Err(invalid("a server needs a host and three ports")),
    }
}

/// This server, as the first member.
fn founder(node: &Node, reached: String) -> Result<ClusterMember, Refusal> {
    let unfit = |why: String| conflict(format!("server {} cannot be joined: {why}", node.name));
    let site = node.membership.site();
    site.port.ok_or_else(|| unfit("it has no --listen".into()))?;
    nats::process::check_program().map_err(unfit)?;
    if let Some(seat) = &*node.membership.seat() {
        return Ok(seat.own.clone());
    }
    let own = node.membership.own(&node.name).map_err(|error| unfit(error.to_string()))?;
    let own = ClusterMember { host: site.host.unwrap_or(reached), ..own };
    check_addresses(&own).map(|()| own)
}

/// Until this server has started again, it adds to its own log, of which NATS then gets the end.
fn found(node: &Node, own: ClusterMember) -> std::io::Result<()> {
    let (fold, mut seat) = (node.committed(), node.membership.seat());
    if seat.is_none() {
        let (keeper, records) = (own.name.clone(), fold.head.records);
        let home = LogHome { number: 0, keeper, is_replicated: false, records };
        let members = fold.state.members().cloned().collect();
        let roster = Roster { home, members, next_seq: fold.head.next_seq };
        let new = Seat { own, roster, joined_with: None };
        new.save(&node.membership.data_dir)?;
        *seat = Some(new);
        tracing::info!("a second server has joined; the log moves to NATS on this machine");
        node.membership.end(Next::Restart);
    }
    Ok(())
}

pub(crate) async fn remove(
    node: &Node,
    server: Name,
    as_caller: impl AsCaller,
) -> Result<Option<Seq>, Refusal> {
    if !node.catch_up_for_read().await {
        return Err(unavailable(
            "the cluster has no leader just now; if most of its servers are gone for good, run \
             `orch cluster recover`",
        ));
    }
    let roster = node.membership.roster_at(&node.committed().state);
    let live = match &roster {
        None if node.cluster.is_none() && server == node.name => {
            return Err(conflict(format!("{server} is the cluster's only server")));
        }
        None if super::status::is_heard(node, &server) => {
            return Err(conflict(format!("server {server} is running; stop it first")));
        }
        None => Vec::new(),
        Some(Roster { home, members, .. }) if !home.is_replicated => {
            if home.keeper == server && members.len() > 1 {
                return Err(conflict(format!(
                    "{server} alone keeps the log, so the cluster would lose its majority without \
                     it; join a third server first"
                )));
            }
            // No other server has a say.
            members.iter().map(|member| member.name.clone()).collect()
        }
        Some(Roster { members, .. }) => {
            let groups = replicas::look(node).await;
            let groups = groups.ok_or_else(|| unavailable("NATS is choosing its leaders"))?;
            let is_live = |it: &&ClusterMember| {
                it.name != server && super::status::is_heard(node, &it.name) && groups.can_use(it)
            };
            members.iter().filter(is_live).map(|member| member.name.clone()).collect()
        }
    };
    let command = Command::RemoveServer { server: server.clone(), live };
    let seq = node.command(as_caller(command)?).await?.seq;
    let members =
        roster.filter(|it| it.home.is_replicated).map(|it| it.members).unwrap_or_default();
    if let Some(member) = members.iter().find(|it| it.name == server).filter(|_| members.len() > 2)
    {
        let taken_out = async {
            while replicas::look(node).await.is_none_or(|groups| groups.has(member)) {
                sleep(LOOK_EVERY).await;
            }
        };
        drop(timeout(REMOVAL_PATIENCE, taken_out).await);
    }
    Ok(seq)
}
