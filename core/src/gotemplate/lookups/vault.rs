//! Vault's secrets. A task that has no Vault reads orch's own in the same shape.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{name, secrets};
use crate::gotemplate::{
    Dialect, Halt,
    functions::Context,
    value::{MapKind, Value, text},
};

/// A path has no slash at either end. That of a read may have a query, as in `?version=2`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VaultQuery {
    Read(String),
    Write(String, BTreeMap<String, String>),
    List(String),
}

impl VaultQuery {
    pub fn path(&self) -> &str {
        let (VaultQuery::Read(path) | VaultQuery::Write(path, _) | VaultQuery::List(path)) = self;
        path
    }
}

/// Without what is written, which may be a secret.
impl fmt::Display for VaultQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from Vault", self.path())
    }
}

fn path(written: &Value) -> Result<String, Halt> {
    match text(written).trim().trim_matches('/') {
        "" => Err("the path is empty".into()),
        path => Ok(path.into()),
    }
}

fn write(arguments: &[Value]) -> Result<VaultQuery, Halt> {
    let pairs = arguments[1..].iter().map(text).filter(|pair| !pair.is_empty()).map(|pair| {
        let (key, value) = pair.split_once('=').ok_or("write KEY=VALUE after the path")?;
        Ok((key.trim().to_owned(), value.trim().to_owned()))
    });
    Ok(VaultQuery::Write(path(&arguments[0])?, pairs.collect::<Result<_, Halt>>()?))
}

/// Some of the answer's fields, under their names in Go.
fn renamed(answer: &Json, names: &[(&'static str, &str)]) -> Vec<(&'static str, Value)> {
    names.iter().map(|(own, vaults)| (*own, Value::of_json(&answer[*vaults], false))).collect()
}

pub(super) fn secret(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    const LEASE: [(&str, &str); 2] =
        [("LeaseDuration", "lease_duration"), ("Renewable", "renewable")];
    const ANSWER: [(&str, &str); 4] = [
        ("RequestID", "request_id"),
        ("LeaseID", "lease_id"),
        ("Data", "data"),
        ("Warnings", "warnings"),
    ];
    const AUTH: [(&str, &str); 4] = [
        ("ClientToken", "client_token"),
        ("Accessor", "accessor"),
        ("Policies", "policies"),
        ("Metadata", "metadata"),
    ];
    let query = match arguments {
        [one] => VaultQuery::Read(path(one)?),
        _ => write(arguments)?,
    };
    let bare = query.path().to_owned();
    let Some(answer) = context.sources.vault(query)? else {
        let written = if context.dialect == Dialect::Nomad { bare } else { text(&arguments[0]) };
        let own = secrets::required(&name(&written)?, context)?;
        let data = Value::map(secrets::fields_of(&own), MapKind::SecretData);
        return Ok(Value::named(&own, [("Data", data)]));
    };
    let auth = Some(&answer["auth"]).filter(|auth| auth.is_object());
    let auth =
        auth.map(|auth| Value::record([renamed(auth, &AUTH), renamed(auth, &LEASE)].concat()));
    let auth = vec![("Auth", auth.unwrap_or_default())];
    Ok(Value::record([renamed(&answer, &ANSWER), renamed(&answer, &LEASE), auth].concat()))
}

pub(super) fn certificate(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let answer = context.sources.vault(write(arguments)?)?.ok_or("the task has no Vault")?;
    let pem = |it: &Json| {
        Value::from(it.as_str().map(|pem| format!("{}\n", pem.trim())).unwrap_or_default())
    };
    let data = &answer["data"];
    let chain = data["ca_chain"]
        .as_array()
        .map_or(std::slice::from_ref(&data["issuing_ca"]), Vec::as_slice);
    let mut fields = vec![
        ("Cert", pem(&data["certificate"])),
        ("Key", pem(&data["private_key"])),
        ("CA", pem(&data["issuing_ca"])),
        ("CAChain", chain.iter().map(pem).collect()),
    ];
    fields.push(("Data", Value::record(fields.clone())));
    Ok(Value::record(fields))
}

/// What is right below the path. A folder's name ends in a slash.
pub(super) fn list(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let path = path(&arguments[0])?;
    let names: BTreeSet<String> = match context.sources.vault(VaultQuery::List(path.clone()))? {
        Some(answer) => {
            let keys = answer["data"]["keys"].as_array().into_iter().flatten();
            keys.filter_map(Json::as_str).map(String::from).collect()
        }
        None => {
            let all = secrets::names_under(&format!("{path}/"), context)?;
            let below =
                all.iter().filter_map(|it| it.get(path.len() + 1..)?.split_inclusive('/').next());
            below.map(String::from).collect()
        }
    };
    Ok(names.into_iter().collect())
}
