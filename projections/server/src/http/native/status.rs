use axum::{
    Extension, Json,
    response::{IntoResponse, Response},
};
use orch_api::{HostSummary, JobSummary, PausedController, Status, StatusQuery};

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
        let jobs = state
            .jobs()
            .filter(|job| query.namespace.as_ref().is_none_or(|only| job.key.namespace == *only));
        let reaches = identity.job_filter();
        let jobs =
            paging.page(jobs.filter(|job| reaches(&job.key.name)), |job| JobSummary::of(job));
        let hosts = paging.page(state.hosts(), |host| HostSummary::of(host));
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
            jobs: jobs.items,
            hosts: hosts.items,
            total_jobs: jobs.total,
            total_hosts: hosts.total,
        };
        Ok(Json(status).into_response())
    })
    .await
}
