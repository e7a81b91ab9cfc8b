use orch_core::{
    Actor, ClusterMember, FormatVersion, Hash, MAX_CLUSTER_MEMBERS, Name, Refusal, RefusalKind,
    ServerAdmitted, ServerJoined, ServerRemoved, ServerRetired, State,
};

use super::conflict;
use crate::engine::context::Context;

pub(super) fn join(
    context: &mut Context,
    actor: &Actor,
    server: &Name,
    understands: FormatVersion,
    exchange_key: Option<Hash>,
) -> Result<(), Refusal> {
    check_understands(context.state(), &format!("server {server}"), understands)?;
    let state = context.state();
    // A server that has been removed may still be running.
    let is_outside = state.members().len() > 0 && !state.counts_as_server(server);
    let exchange_key =
        exchange_key.filter(|_| state.format() >= FormatVersion::SECOND && !is_outside);
    let known_key = state.access().exchange_keys().find(|(name, _)| *name == server);
    if !state.servers().any(|known| known == (server, understands))
        || known_key.map(|(_, key)| key) != exchange_key
    {
        context.emit(
            actor,
            None,
            ServerJoined { server: server.clone(), understands, exchange_key },
        );
    }
    Ok(())
}

pub(super) fn admit(
    context: &mut Context,
    actor: &Actor,
    member: &ClusterMember,
    founder: Option<&ClusterMember>,
) -> Result<(), Refusal> {
    let state = context.state();
    if state.format() < FormatVersion::SECOND {
        return Err(conflict("a server can join once every server and host is upgraded"));
    }
    let founder = founder.filter(|founder| !state.members().any(|it| it.is(founder)));
    let members = founder.map_or_else(|| state.members().collect(), |founder| vec![founder]);
    if members.contains(&member) {
        return Ok(());
    }
    check_room(&members, member)?;
    if let Some(founder) = founder {
        let known = state.servers().map(|(name, _)| name).chain(state.members().map(|it| &it.name));
        for server in std::collections::BTreeSet::from_iter(known.cloned()) {
            context.emit(actor, None, ServerRemoved { server });
        }
        context.emit(actor, None, ServerAdmitted { member: founder.clone() });
    }
    context.emit(actor, None, ServerAdmitted { member: member.clone() });
    Ok(())
}

fn check_room(members: &[&ClusterMember], new: &ClusterMember) -> Result<(), Refusal> {
    for other in members.iter().filter(|other| !other.is(new)) {
        let (name, address) = (&other.name, other.address());
        if (*name == new.name) != (address == new.address()) {
            return Err(conflict(format!(
                "the cluster has a server named {name} at {address}. Give this one another \
                 --name and --listen, or if that one is gone, run `orch cluster remove {name}`"
            )));
        }
    }
    if members.iter().filter(|other| other.name != new.name).count() >= MAX_CLUSTER_MEMBERS {
        return Err(conflict(format!(
            "a cluster can have {MAX_CLUSTER_MEMBERS} servers; join more machines with `orch agent`"
        )));
    }
    Ok(())
}

pub(super) fn remove(
    context: &mut Context,
    actor: &Actor,
    server: &Name,
    live: &[Name],
) -> Result<(), Refusal> {
    let (state, server) = (context.state(), server.clone());
    if state.members().all(|it| it.name != server) {
        if state.servers().all(|(name, _)| *name != server) {
            let message = format!("there is no server named {server}; see `orch cluster status`");
            return Err(Refusal::new(RefusalKind::NotFound, message));
        }
        context.emit(actor, None, ServerRetired { server });
        return Ok(());
    }
    let others = state.members().map(|it| it.name.as_str()).filter(|name| *name != &*server);
    let (up, down): (Vec<_>, Vec<_>) =
        others.partition(|name| live.iter().any(|it| **it == **name));
    match down.as_slice() {
        [] if up.is_empty() => Err(conflict(format!("{server} is the cluster's only server"))),
        _ if up.len() <= down.len() => Err(conflict(format!(
            "without {server} the cluster would lose its majority, with {} of {} servers up. \
             First bring back or remove {}",
            up.len(),
            up.len() + down.len(),
            down.join(" and ")
        ))),
        _ => {
            context.emit(actor, None, ServerRemoved { server });
            Ok(())
        }
    }
}

pub(super) fn check_understands(
    state: &State,
    who: &str,
    understands: FormatVersion,
) -> Result<(), Refusal> {
    if understands >= state.format() {
        return Ok(());
    }
    Err(conflict(format!(
        "the orch on {who} is too old: it understands format {understands}, and the cluster uses \
         format {}; upgrade it (see docs/guides/upgrading.md)",
        state.format()
    )))
}
