use axum::{
    Extension, Json,
    response::{IntoResponse, Response},
};
use orch_api::{
    HostSummary, JobSummary, PausedController, Role, ServerSummary, Status, StatusQuery,
};

use crate::runtime::node::Node;

use crate::http::{
    Shared,
    access::Identity,
    auth::{IsCurrent, out_of_touch},
    extract::{Answer, Params},
    off_thread,
    paging::Paging,
};

pub(crate) async fn ping(Extension(IsCurrent(is_current)): Extension<IsCurrent>) -> Answer<()> {
    if is_current { Ok(()) } else { Err(out_of_touch().into()) }
}

pub(crate) async fn status(
    node: Shared,
    identity: Identity,
    paging: Paging,
    Params(query): Params<StatusQuery>,
) -> Answer<Response> {
    let (problem, is_admin) = (node.problem.borrow().clone(), identity.is_admin());
    off_thread(move || {
        let fold = node.fold_at(query.at)?;
        let state = &fold.state;
        let (namespace, reaches) = (query.namespace.as_ref(), identity.job_filter());
        let seen = || state.jobs_in(namespace).filter(|job| reaches(&job.key.name));
        let total = match namespace {
            _ if identity.is_held_to_jobs() => seen().count(),
            None => state.jobs().len(),
            Some(_) if query.at.is_some() => seen().count(),
            Some(_) => node.views.jobs(state, None, |index| index.counts(namespace).total()),
        };
        let jobs = paging.page_of(total, seen(), |job| JobSummary::of(job).with_runs(state));
        let hosts = paging.page(state.listed_hosts(), |host| HostSummary::of(host));
        let status = Status {
            seq: state.last_seq(),
            time: node.store.date_of(&fold.head),
            clocks: crate::runtime::clock_skew::clocks(&node),
            // Damage to an archive is reported to those who read it.
            first_seq: node.store.oldest().map_or(0, |oldest| oldest.next_seq),
            role: node.role(),
            leader: state.leader().cloned(),
            digest: query.digest.then(|| state.digest()),
            problem,
            // A problem can quote any namespace's job.
            paused: Vec::from_iter(node.paused().into_iter().map(|it| match is_admin {
                true => it,
                false => PausedController { problem: "an admin can see why".into(), ..it },
            })),
            damage: node.upkeep.scrub.damage.borrow().clone(),
            gaps: node.store.gaps().unwrap_or_default(),
            servers: servers(&node),
            jobs: jobs.items,
            hosts: hosts.items,
            total_jobs: jobs.total,
            total_hosts: hosts.total,
        };
        Ok(Json(status).into_response())
    })
    .await
}

/// This one, those that it hears, and the others that the log knows.
pub(crate) fn servers(node: &Node) -> Vec<ServerSummary> {
    let mut servers = vec![ServerSummary {
        name: node.name.clone(),
        role: Some(node.role()),
        version: Some(env!("CARGO_PKG_VERSION").into()),
        format: node.settings.understands.0,
    }];
    let Some(cluster) = &node.cluster else { return servers };
    let others = cluster.peers.all().into_iter().filter(|peer| peer.id != cluster.peers.id);
    servers.extend(others.map(|peer| ServerSummary {
        name: peer.pulse.name,
        role: Some(if peer.pulse.leads.is_some() { Role::Leader } else { Role::Follower }),
        version: peer.pulse.version,
        format: peer.pulse.understands.0,
    }));
    for (name, understands) in node.committed().state.servers() {
        if servers.iter().all(|server| server.name != *name) {
            let (name, format) = (name.clone(), understands.0);
            servers.push(ServerSummary { name, role: None, version: None, format });
        }
    }
    servers.sort_by(|one, other| one.name.cmp(&other.name));
    servers
}
