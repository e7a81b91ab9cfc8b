//! The cluster's CA and a server's certificates. Nothing here is stored: every server derives the
//! same CA from the cluster key, and makes its own certificate when it needs one.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use orch_api::{Authority, Pin};
use orch_client::tls::{self, CA_NAME, SERVER_NAME};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PKCS_ED25519,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::CryptoProvider,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
        server::{ClientHello, ResolvesServerCert},
        sign::CertifiedKey,
    },
};

use crate::ClusterKey;

/// What PKCS #8 puts before the seed of an Ed25519 key (RFC 8410).
const ED25519_PKCS8: [u8; 16] = [0x30, 46, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 34, 4, 32];
pub(crate) const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// The user's own certificate chain and its key, both PEM.
#[derive(Clone, Debug)]
pub struct OwnCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

pub(crate) fn key_pair(seed: [u8; 32]) -> KeyPair {
    let pkcs8 = [&ED25519_PKCS8[..], &seed].concat();
    let key = KeyPair::from_pkcs8_der_and_sign_algo(&pkcs8.into(), &PKCS_ED25519);
    key.expect("any 32 bytes are an Ed25519 key")
}

pub(crate) fn ca(key: &ClusterKey) -> CertifiedIssuer<'static, KeyPair> {
    let key = key_pair(key.derive("orch cluster CA, version 1"));
    CertifiedIssuer::self_signed(ca_params(), key).expect("the CA's fields are fixed")
}

fn ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = common_name(CA_NAME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// The CA's key as each of the last CAs certifies it, for the clients that still pin one of those.
fn endorsements(key: &ClusterKey) -> Vec<CertificateDer<'static>> {
    let current = ca(key);
    let endorse = |former| ca_params().signed_by(current.key(), &ca(&former));
    key.recent().map(|former| endorse(former).expect("the CA's fields are fixed").into()).collect()
}

pub(crate) fn authority(key: &ClusterKey) -> Authority {
    let ca = ca(key);
    let public_key = ca.key().public_key_raw().try_into().expect("an Ed25519 key has 32 bytes");
    Authority { pin: Pin::new(public_key), pem: ca.pem() }
}

pub(crate) fn common_name(text: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, text);
    name
}

pub(crate) struct Certificates {
    names: BTreeSet<String>,
    own: Option<Arc<CertifiedKey>>,
    provider: Arc<CryptoProvider>,
}

impl Certificates {
    /// Those of `names` that cannot stand in a certificate are left out.
    pub(crate) fn new(names: &[&str], own: Option<&OwnCertificate>) -> Result<Self, String> {
        let provider = tls::provider();
        let names = names.iter().chain(&LOOPBACK_NAMES).chain(&[SERVER_NAME]);
        let names = names.filter(|name| ServerName::try_from(**name).is_ok());
        Ok(Certificates {
            names: names.map(|name| name.to_string()).collect(),
            own: own.map(|own| own.load(&provider)).transpose()?.map(Arc::new),
            provider,
        })
    }

    /// For connections to one of this machine's addresses, which the certificate names too. It
    /// never expires: its key dies with the process, and no client's clock has to be right.
    pub(crate) fn acceptor(&self, cluster_key: &ClusterKey, address: IpAddr) -> TlsAcceptor {
        let mut names = self.names.clone();
        names.insert(address.to_canonical().to_string());
        let mut params = CertificateParams::new(Vec::from_iter(names)).expect("names are checked");
        params.distinguished_name = common_name("orch server");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().expect("Linux has had getrandom since 3.17");
        let certificate = params.signed_by(&key, &ca(cluster_key)).expect("the fields are checked");
        let made = CertifiedKey::from_der(vec![certificate.into()], key.into(), &self.provider);
        let made = made.expect("the key is its own");
        let mut pinned = made.clone();
        pinned.cert.extend(endorsements(cluster_key));
        let other = self.own.clone().unwrap_or_else(|| Arc::new(made));
        let choice = Choice { pinned: Arc::new(pinned), other };
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .expect("ring has every version")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(choice));
        config.send_tls13_tickets = 0;
        Arc::new(config).into()
    }
}

impl OwnCertificate {
    fn load(&self, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
        let unreadable = |what: &str, path: &Path, cause: &dyn std::fmt::Display| {
            format!("cannot read a PEM {what} from {}: {cause}", path.display())
        };
        let chain = CertificateDer::pem_file_iter(&self.chain)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|cause| unreadable("certificate", &self.chain, &cause))?;
        if chain.is_empty() {
            return Err(unreadable("certificate", &self.chain, &"it holds none"));
        }
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|cause| unreadable("private key", &self.key, &cause))?;
        CertifiedKey::from_der(chain, key, provider).map_err(|cause| {
            format!(
                "cannot use {} as the key of {}: {cause}",
                self.key.display(),
                self.chain.display()
            )
        })
    }
}

/// A client with a pin asks for [`SERVER_NAME`], so it keeps working beside the user's certificate.
#[derive(Debug)]
struct Choice {
    pinned: Arc<CertifiedKey>,
    other: Arc<CertifiedKey>,
}

impl ResolvesServerCert for Choice {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let has_pin = hello.server_name() == Some(SERVER_NAME);
        Some(if has_pin { &self.pinned } else { &self.other }.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_one_ca_and_another_key_another() {
        let key = ClusterKey::generate();
        let (first, again) = (authority(&key), authority(&key));
        assert_eq!((first.pin, &first.pem), (again.pin, &again.pem));
        assert_ne!(first.pin, authority(&ClusterKey::generate()).pin);
    }
}
