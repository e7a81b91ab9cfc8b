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
    rustls::{
        self, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme,
        WantsVerifier,
        client::{
            Resumption,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        },
        crypto::CryptoProvider,
        pki_types::{CertificateDer, ServerName, UnixTime},
    },
};

pub(crate) static VERIFYING: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    finish(builder().with_root_certificates(roots).with_no_client_auth())
});

static TRUSTING: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let verifier = Arc::new(AnyCertificate);
    finish(builder().dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
});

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

#[allow(deprecated, reason = "ring has no post-quantum algorithms, but all of orch uses it")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()));
    builder.with_safe_default_protocol_versions().expect("ring has the default versions")
}

/// A resumed session would hide a certificate that has gone bad.
fn finish(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
