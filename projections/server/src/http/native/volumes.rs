//! Claimed volumes. The name in a path is an ID, or a name that stands for all that have it.

use axum::Json;
use orch_api::{
    Accepted, CreateVolume, JobQuery, RenameVolume, VolumeList, VolumeQuery, VolumeSummary,
};
use orch_core::{Command, model::volume::VolumeOrder};

use crate::http::{
    Shared,
    extract::{Answer, Body, Caller, Named, Params},
    off_thread,
    paging::Paging,
};

pub(crate) async fn list(
    node: Shared,
    paging: Paging,
    Params(query): Params<VolumeQuery>,
) -> Answer<Json<VolumeList>> {
    off_thread(move || {
        let page = paging.page(VolumeSummary::all(&node.committed().state, &query), |it| it);
        Ok(Json(VolumeList { volumes: page.items, total: page.total }))
    })
    .await
}

pub(crate) async fn create(
    node: Shared,
    caller: Caller,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(CreateVolume { name }): Body<CreateVolume>,
) -> Answer<Json<Accepted>> {
    let order = VolumeOrder::Create { name };
    caller.give(&node, Command::OrderVolume { namespace, order }).await
}

pub(crate) async fn rename(
    node: Shared,
    caller: Caller,
    Named(volume): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(RenameVolume { to, index }): Body<RenameVolume>,
) -> Answer<Json<Accepted>> {
    let order = VolumeOrder::Rename { volume: volume.to_string(), to, index };
    caller.give(&node, Command::OrderVolume { namespace, order }).await
}

pub(crate) async fn delete(
    node: Shared,
    caller: Caller,
    Named(volume): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
) -> Answer<Json<Accepted>> {
    let order = VolumeOrder::Delete { volume: volume.to_string() };
    let request = caller.request(Command::OrderVolume { namespace, order })?;
    let outcome = super::jobs::even_on_a_full_disk(&node, request).await?;
    Ok(Json(Accepted { seq: outcome.seq, job: None }))
}
