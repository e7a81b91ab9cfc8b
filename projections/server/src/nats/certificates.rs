//! A NATS node's certificate. The same key and names give the same bytes, so nothing is reloaded
//! without a cause.

use std::collections::BTreeSet;

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyUsagePurpose};
use tokio_rustls::rustls::pki_types::ServerName;

use crate::{ClusterKey, security::tls};

/// As PEM.
pub(super) struct Certificates {
    pub ca: String,
    pub certificate: String,
    pub key: String,
    made_for: (ClusterKey, [String; 2]),
}

impl Certificates {
    pub(super) fn are_for(&self, key: &ClusterKey, names: &[String; 2]) -> bool {
        self.made_for.0 == *key && self.made_for.1 == *names
    }
}

/// A node shows it to clients and to other nodes, which accept no certificate of the API's.
pub(super) fn make(key: &ClusterKey, names: [String; 2]) -> Certificates {
    let made_for = (key.clone(), names.clone());
    let own = tls::key_pair(key.derive("orch NATS node, version 1"));
    let names = names.into_iter().chain(tls::LOOPBACK_NAMES.map(String::from));
    let names = BTreeSet::from_iter(names.filter(|it| ServerName::try_from(it.as_str()).is_ok()));
    let mut params = CertificateParams::new(Vec::from_iter(names)).expect("names are checked");
    params.distinguished_name = tls::common_name("orch NATS node");
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    let ca = tls::ca(key);
    let certificate = params.signed_by(&own, &ca).expect("the fields are checked").pem();
    Certificates { ca: ca.pem(), certificate, key: own.serialize_pem(), made_for }
}
