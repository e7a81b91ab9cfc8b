//! One call of `grpc.health.v1.Health/Check`. Its request is one text, and its reply one number.

use orch_core::spec::GrpcProbe;
use tokio::net::TcpStream;

use super::{
    Outcome,
    http::{authority, named},
    tls,
};
use crate::grpc;

const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;

pub(super) async fn ask(stream: TcpStream, name: Option<&str>, probe: &GrpcProbe) -> Outcome {
    let peer = stream.peer_addr().map_err(|error| format!("the connection broke: {error}"))?;
    let url = |scheme| format!("{scheme}://{}/grpc.health.v1.Health/Check", authority(peer, name));
    let reply = match &probe.tls {
        Some(settings) => {
            let stream =
                tls::connect_for(stream, peer.ip(), &named(settings, name), Some("h2")).await?;
            grpc::call(stream, &url("https"), &probe.service).await
        }
        None => grpc::call(stream, &url("http"), &probe.service).await,
    };
    // The server's own words stay out, since the reason goes into the log.
    match reply.map_err(|status| status.name()) {
        Ok(SERVING) => Ok(()),
        Ok(NOT_SERVING) => Err("status NOT_SERVING".into()),
        Ok(_) => Err("status UNKNOWN".into()),
        Err("NOT_FOUND") => Err("the server does not know the service".into()),
        Err("UNIMPLEMENTED") => Err("the server has no health service".into()),
        Err(other) => Err(format!("the call ended as {other}")),
    }
}
