//! TLS to a server, trusting the CA that a token pins and nothing else.

use std::{io, sync::Arc, time::Duration};

use orch_api::Pin;
use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self, ClientConfig, RootCertStore,
        client::Resumption,
        crypto::CryptoProvider,
        pki_types::{ServerName, TrustAnchor},
    },
};

use crate::{Address, ClientError};

/// Every server's own certificate has this name, so a client may reach it at any address. It is
/// never looked up.
pub const SERVER_NAME: &str = "server.orch.invalid";
/// The CA's common name, which is all of its subject.
pub const CA_NAME: &str = "orch cluster CA";

const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;

/// Sends small writes at once, and lets the kernel notice a peer that has vanished.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    Ok(sockopt::set_tcp_keepcnt(stream, KEEPALIVE_PROBES)?)
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum algorithms, but the NATS client uses it too"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn config(pin: Pin) -> Arc<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
        .with_root_certificates(RootCertStore { roots: vec![trust_anchor(pin)] })
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

/// Both fields are DER without their outer SEQUENCE (RFC 5280 and RFC 8410).
fn trust_anchor(pin: Pin) -> TrustAnchor<'static> {
    const ED25519_KEY: [u8; 10] = [0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 3, 33, 0];
    const LENGTH: u8 = CA_NAME.len() as u8;
    const COMMON_NAME: [u8; 11] =
        [0x31, LENGTH + 9, 0x30, LENGTH + 7, 6, 3, 0x55, 4, 3, 12, LENGTH];
    TrustAnchor {
        subject: [&COMMON_NAME, CA_NAME.as_bytes()].concat().into(),
        subject_public_key_info: [&ED25519_KEY[..], pin.public_key()].concat().into(),
        name_constraints: None,
    }
}

pub(crate) async fn connect(
    to: &Address,
    config: Arc<ClientConfig>,
) -> Result<TlsStream<TcpStream>, ClientError> {
    let connect = async {
        let stream = TcpStream::connect((to.host.as_str(), to.port)).await?;
        tune(&stream)?;
        let name = ServerName::try_from(SERVER_NAME).expect("it is a valid name");
        TlsConnector::from(config).connect(name, stream).await
    };
    connect.await.map_err(|cause| {
        let address = to.to_string();
        match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => ClientError::Untrusted { address },
            _ => ClientError::Unreachable { address, cause },
        }
    })
}
