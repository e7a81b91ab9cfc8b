//! Which TLS servers orch believes, given the certificates that its user trusts.
//!
//! `openssl req -x509` marks a self-signed certificate as an authority, and rustls refuses a server
//! that shows an authority's certificate as its own. OpenSSL and Go take it if that very certificate
//! is trusted, and so does this.

use std::sync::Arc;

use tokio_rustls::rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

/// A client that believes servers whose certificates are among `trusted`, or come from one of them.
pub fn trusting(
    trusted: Vec<CertificateDer<'static>>,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    with(Some(trusted))
}

/// A client that takes any certificate.
pub fn trusting_anything() -> ConfigBuilder<ClientConfig, WantsClientCert> {
    with(None)
}

fn with(
    trusted: Option<Vec<CertificateDer<'static>>>,
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()));
    let builder =
        builder.with_safe_default_protocol_versions().expect("ring has the default versions");
    builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier::new(trusted)))
}

#[allow(deprecated, reason = "ring has no post-quantum algorithms, but all of orch uses it")]
fn provider() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

#[derive(Debug)]
struct Verifier {
    /// None to take any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(trusted: Option<Vec<CertificateDer<'static>>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().flatten().cloned());
        Verifier { trusted, roots, algorithms: provider().signature_verification_algorithms }
    }
}

/// webpki finds this only once it has found the certificate's dates to be right.
fn is_an_authoritys(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, algorithms) = (ParsedCertificate::try_from(own)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            chain,
            now,
            algorithms,
        ) {
            Err(error) if is_an_authoritys(&error) && trusted.contains(own) => {}
            Err(error) if is_an_authoritys(&error) => Err(CertificateError::UnknownIssuer)?,
            other => other?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted {
            Some(_) => crypto::verify_tls12_signature(message, own, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted {
            Some(_) => crypto::verify_tls13_signature(message, own, signed, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// It is valid from 2020 to 2030.
    fn self_signed() -> CertificateDer<'static> {
        let mut params = rcgen::CertificateParams::new(["files.test".to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) =
            (rcgen::date_time_ymd(2020, 1, 1), rcgen::date_time_ymd(2030, 1, 1));
        params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_trusted_self_signed_certificate_holds_for_its_own_name_and_dates() {
        let (trusted, other) = (self_signed(), self_signed());
        let verifier = Verifier::new(Some(vec![trusted.clone()]));
        let takes = |own, name: &'static str, year: u64| {
            let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 31_557_600));
            verifier.verify_server_cert(own, &[], &name.try_into().unwrap(), &[], now).is_ok()
        };
        assert!(takes(&trusted, "files.test", 2025));
        assert!(!takes(&other, "files.test", 2025));
        assert!(!takes(&trusted, "other.test", 2025));
        assert!(!takes(&trusted, "files.test", 2031) && !takes(&trusted, "files.test", 2019));
    }
}
