//! TLS to a task, trusting this host's authorities or, if the check says so, anything.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use orch_core::spec::ProbeTls;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{ClientConfig, client::Resumption, pki_types::ServerName},
};

pub(crate) static VERIFYING: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    finish(
        orch_trust::trusting(rustls_native_certs::load_native_certs().certs).with_no_client_auth(),
    )
});

pub(crate) static TRUSTING: LazyLock<Arc<ClientConfig>> =
    LazyLock::new(|| finish(orch_trust::trusting_anything().with_no_client_auth()));

pub(crate) async fn connect(
    stream: TcpStream,
    address: IpAddr,
    settings: &ProbeTls,
) -> Result<TlsStream<TcpStream>, String> {
    connect_for(stream, address, settings, None).await
}

/// Offers a protocol, as HTTP/2 over TLS requires.
pub(super) async fn connect_for(
    stream: TcpStream,
    address: IpAddr,
    settings: &ProbeTls,
    protocol: Option<&str>,
) -> Result<TlsStream<TcpStream>, String> {
    let name = match settings.server_name.clone() {
        Some(name) => name.try_into().map_err(|error| format!("bad server_name: {error}"))?,
        None => ServerName::from(address),
    };
    let mut config = Arc::clone(if settings.skip_verify { &TRUSTING } else { &VERIFYING });
    if let Some(protocol) = protocol {
        Arc::make_mut(&mut config).alpn_protocols = vec![protocol.into()];
    }
    let connected = TlsConnector::from(config).connect(name, stream).await;
    connected.map_err(|error| format!("TLS failed: {error}"))
}

/// A resumed session would hide a certificate that has gone bad.
fn finish(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.resumption = Resumption::disabled();
    Arc::new(config)
}
