//! Agents on other machines: how one joins, and how its session is carried.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use orch_api::{Accepted, Join};
use orch_client::frames::{self, MAX_FROM_AGENT_BYTES, PROTOCOL};
use orch_core::{Command, Name, state::Holder};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{
    http::{
        Origin, Shared,
        access::Identity,
        auth::Validity,
        extract::{Answer, Body, Caller, invalid},
    },
    runtime::{node::Node, session},
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn join(
    node: Shared,
    caller: Caller,
    Body(Join { host, secret_hash }): Body<Join>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::AdmitHost { host, secret_hash }).await
}

pub(crate) async fn session(
    node: Shared,
    identity: Identity,
    Extension(validity): Extension<Validity>,
    Extension(origin): Extension<Origin>,
    Extension(close): Extension<CancellationToken>,
    mut request: Request,
) -> Answer<Response> {
    let Identity::Bearer(Holder::Host(host)) = identity.clone() else {
        return Err(identity.may_not("open a session").into());
    };
    if request.headers().get(header::UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
        return Err(invalid(format!("a session needs the header `Upgrade: {PROTOCOL}`")));
    }
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let _still_counts_as_a_connection = origin;
        tokio::select! {
            biased;
            () = close.cancelled() => {}
            _ = validity.ended() => {}
            ended = carry(node.0, host.clone(), upgrade, &close) => {
                if let Some(error) = ended.err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
                    tracing::warn!("cannot understand host {host}: {error}");
                }
            }
        }
    });
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

async fn carry(
    node: Arc<Node>,
    host: Name,
    upgrade: OnUpgrade,
    close: &CancellationToken,
) -> io::Result<()> {
    let mut stream = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    let hello = timeout(HELLO_TIMEOUT, frames::read(&mut stream, MAX_FROM_AGENT_BYTES)).await??;
    let (to_server, from_server) = session::open(node, session::Agent::Of(host), close);
    let _ = to_server.send(hello).await;
    frames::pump(stream, MAX_FROM_AGENT_BYTES, to_server, from_server).await
}
