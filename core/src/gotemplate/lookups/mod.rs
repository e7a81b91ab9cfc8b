//! The functions that read the environment, secrets, Vault, services and hosts.

mod devices;
mod secrets;
mod services;
pub(super) mod sockaddr;
mod vault;

pub(super) use secrets::spellings;
pub use sockaddr::Interface;
pub use vault::VaultQuery;

use super::{
    Halt,
    functions::{Function, Kind::*, MANY, of_kind},
    value::{Value, text},
};
use crate::Name;

pub(super) static FUNCTIONS: &[Function] = &[
    of_kind(Outside, "env", 1..=1, |a, it| {
        Ok(it.sources.env(&text(&a[0])).unwrap_or_default().into())
    }),
    of_kind(Outside, "mustEnv", 1..=1, |a, it| {
        let value = it.sources.env(&text(&a[0])).filter(|value| !value.is_empty());
        Ok(value.ok_or("the variable is empty, or not set")?.into())
    }),
    of_kind(Outside, "envOrDefault", 2..=2, |a, it| {
        Ok(it.sources.env(&text(&a[0])).map_or_else(|| a[1].clone(), Value::from))
    }),
    of_kind(VaultSecret, "secret", 1..=MANY, vault::secret),
    of_kind(VaultSecret, "pkiCert", 1..=MANY, vault::certificate),
    of_kind(VaultPrefix, "secrets", 1..=1, vault::list),
    of_kind(Secret, "key", 1..=1, secrets::key),
    of_kind(Secret, "keyExists", 1..=1, |a, it| {
        Ok(secrets::key_if_set(&a[0], it)?.is_some().into())
    }),
    of_kind(Secret, "keyOrDefault", 2..=2, |a, it| {
        let value = secrets::key_if_set(&a[0], it)?.filter(|value| !value.is_empty());
        Ok(value.map_or_else(|| a[1].clone(), Value::from))
    }),
    of_kind(Prefix, "ls", 1..=1, |a, it| secrets::pairs(&a[0], it, false)),
    of_kind(Prefix, "tree", 1..=1, |a, it| secrets::pairs(&a[0], it, true)),
    of_kind(Prefix, "safeLs", 1..=1, |a, it| {
        secrets::not_empty(secrets::pairs(&a[0], it, false)?, a)
    }),
    of_kind(Prefix, "safeTree", 1..=1, |a, it| {
        secrets::not_empty(secrets::pairs(&a[0], it, true)?, a)
    }),
    of_kind(Secret, "nomadVar", 1..=1, secrets::variable),
    of_kind(Secret, "nomadVarExists", 1..=1, secrets::variable_exists),
    of_kind(Prefix, "nomadVarList", 0..=1, secrets::variables),
    of_kind(Prefix, "nomadVarListSafe", 0..=1, |a, it| {
        secrets::not_empty(secrets::variables(a, it)?, a)
    }),
    of_kind(Outside, "service", 1..=MANY, services::service),
    of_kind(Outside, "services", 0..=1, services::services),
    of_kind(Outside, "nomadService", 1..=3, services::nomad_service),
    of_kind(Outside, "nomadServices", 0..=1, services::nomad_services),
    of_kind(Outside, "node", 0..=1, services::node),
    of_kind(Outside, "nodes", 0..=1, services::nodes),
    of_kind(Outside, "datacenters", 0..=1, services::datacenters),
    of_kind(Outside, "jobDevices", 1..=1, devices::of_job),
    of_kind(Outside, "sockaddr", 1..=MANY, |a, it| {
        let written: Vec<String> = a.iter().map(text).collect();
        Ok(sockaddr::evaluate(&written.join(" "), &it.sources.interfaces())?.into())
    }),
];

fn name(written: &str) -> Result<Name, Halt> {
    Name::new(written).map_err(|_| "that is not a valid name".into())
}

fn misunderstood() -> Halt {
    "the server has answered another question".into()
}
