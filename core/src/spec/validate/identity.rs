//! Identities and Vault logins that could not work.

use super::{Findings, files::check_on_change};
use crate::{
    Millis,
    spec::{GroupSpec, Identity, Vault},
};

const MIN_TTL: Millis = Millis::seconds(2);
const MAX_AUDIENCES: usize = 16;
const MAX_CLAIM_BYTES: usize = 512;

pub(super) fn check_vault(found: &mut Findings, group: &GroupSpec, vault: &Vault) {
    vault.role.iter().for_each(|role| check_claim(found, "role", role));
    vault.namespace.iter().for_each(|namespace| check_claim(found, "namespace", namespace));
    check_audience(found, &vault.audience);
    check_on_change(found, "on_change", group, &vault.on_change);
}

pub(super) fn check_identity(found: &mut Findings, group: &GroupSpec, identity: &Identity) {
    check_audience(found, &identity.audience);
    if identity.env.is_none() && identity.file.is_none() {
        found.add(&[], "an identity needs `env` or `file`, to reach the task");
    }
    if identity.env.as_ref().is_some_and(|name| name.is_empty() || name.contains(['=', '\0'])) {
        found.add(&["env"], "a variable's name cannot be empty or hold = or a NUL byte");
    }
    if (1..MIN_TTL.0).contains(&identity.ttl_ms.0) {
        found.add(&["ttl"], format!("a ttl is at least {MIN_TTL}, or 0 for no end"));
    }
    found.duration(&["ttl"], identity.ttl_ms);
    check_on_change(found, "on_change", group, &identity.on_change);
}

fn check_audience(found: &mut Findings, audience: &[String]) {
    found.at_most(&["audience"], "audiences", audience.len(), MAX_AUDIENCES);
    audience.iter().for_each(|one| check_claim(found, "audience", one));
}

fn check_claim(found: &mut Findings, field: &str, text: &str) {
    if text.is_empty() || text.len() > MAX_CLAIM_BYTES || text.contains(char::is_control) {
        found.add(&[field], format!("`{field}` is one line of 1 to {MAX_CLAIM_BYTES} bytes"));
    }
}
