//! Named volumes.

use std::sync::Arc;

use axum::Json;
use orch_api::{
    Accepted, DetachVolume, JobQuery, NamedVolumeList, NamedVolumeSummary, RemoveVolume, SetVolume,
};
use orch_core::{
    Command, Request,
    model::{
        named_volume::{MAX_VOLUME_BYTES, Storage, VolumeSecrets, secrets_namespace},
        volume::VolumeOrder,
    },
    protocol::subscription::Plaintext,
    spec::credentials,
};

use crate::http::{
    Shared,
    extract::{Answer, Body, Caller, Named, Params, invalid},
    paging::Paging,
};

pub(crate) async fn list(
    node: Shared,
    paging: Paging,
    Params(JobQuery { namespace }): Params<JobQuery>,
) -> Json<NamedVolumeList> {
    let fold = node.committed();
    let page =
        paging.page(fold.state.volumes().named_in(&namespace), |it| NamedVolumeSummary::of(it));
    Json(NamedVolumeList { volumes: page.items, total: page.total })
}

/// The secrets are stored as a job's credentials are, and so go once no volume names them.
pub(crate) async fn set(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(SetVolume { mut spec, hidden, constraints }): Body<SetVolume>,
) -> Answer<Json<Accepted>> {
    let value = serde_json::to_string(&hidden).map_err(|error| invalid(error.to_string()))?;
    let secret = (hidden != VolumeSecrets::default()).then(|| {
        let (key, text) = (node.key(), format!("{namespace}\n{name}\n{value}"));
        let context = "orch names of volumes' secrets, version 1";
        // The same secrets keep their name through a rotation of the key.
        let mut names = key.derive_each(context).map(|key| credentials::name_for(&key, &text));
        let stored = names.find(|it| node.committed().state.secret(&namespace, it).is_some());
        stored.unwrap_or_else(|| credentials::name_for(&key.derive(context), &text))
    });
    match &mut spec.storage {
        _ if value.len() > MAX_VOLUME_BYTES => {
            return Err(invalid("a volume's secrets can take 16 KiB"));
        }
        Storage::Csi(csi) => csi.secret.clone_from(&secret),
        _ if secret.is_some() => return Err(invalid("only a CSI volume has secrets")),
        _ => {}
    }
    spec.check().map_err(invalid)?;
    let order = VolumeOrder::Set { name, spec: Arc::new(spec), constraints };
    let request = caller.request(Command::OrderVolume { namespace, order })?;
    if let Some(secret) = &secret {
        let set = |new| Ok(Request::new(request.actor.clone(), Command::SetSecret(new)));
        super::secrets::store(&node, (&secrets_namespace(), secret), &Plaintext(value.into()), set)
            .await?;
    }
    Ok(Json(Accepted { seq: node.command(request).await?.seq, job: None }))
}

pub(crate) async fn remove(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(RemoveVolume { keep_data }): Body<RemoveVolume>,
) -> Answer<Json<Accepted>> {
    let order = VolumeOrder::Remove { name, keep_data };
    let request = caller.request(Command::OrderVolume { namespace, order })?;
    let outcome = super::jobs::even_on_a_full_disk(&node, request).await?;
    Ok(Json(Accepted { seq: outcome.seq, job: None }))
}

pub(crate) async fn detach(
    node: Shared,
    caller: Caller,
    Named(name): Named,
    Params(JobQuery { namespace }): Params<JobQuery>,
    Body(DetachVolume { host }): Body<DetachVolume>,
) -> Answer<Json<Accepted>> {
    let order = VolumeOrder::Detach { name, host };
    caller.give(&node, Command::OrderVolume { namespace, order }).await
}
