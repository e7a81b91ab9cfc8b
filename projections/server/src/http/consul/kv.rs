//! `/v1/kv`: the secrets of one namespace, as keys. These are what a template's `key` reads.

use std::sync::Arc;

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use orch_core::{Name, SecretSet, State, format_bytes, spec::credentials, state::TokenAction};
use serde_json::{Value, json};

use super::query::{Query, Unanswerable};
use crate::{
    http::{
        Shared,
        access::{Needs, Scope},
        extract::{Answer, invalid},
    },
    runtime::node::Node,
};

/// The values of one answer together.
const MAX_BYTES: usize = 32 << 20;

pub(super) async fn read(node: Shared, query: Query) -> Answer<Response> {
    let (lists_keys, recurses) = (query.has("keys"), query.has("recurse"));
    let refusal = check_rights(&query, lists_keys).err();
    // As in Consul. Fabio watches a prefix, and has no other use for a right to secrets.
    let is_hidden = refusal.is_some() && recurses && !lists_keys;
    if let Some(refusal) = refusal.filter(|_| !is_hidden) {
        return Err(refusal);
    } else if query.name.is_empty() && !lists_keys && !recurses {
        return Err(invalid("Missing key name"));
    }
    let view = move |query: &Query, state: &State| {
        drop(query.selection.hosts(state).ok_or(Unanswerable::NoDatacenter)?);
        Ok(if is_hidden { Vec::new() } else { matching(query, state, lists_keys || recurses) })
    };
    let query = Arc::new(query);
    let (headers, found) = match query.read(&node, view).await {
        Ok(read) => read,
        Err(refusal) => return Ok(*refusal),
    };
    let body = match &found[..] {
        // Only the list of all keys is there while it is empty.
        [] if !(lists_keys && query.name.is_empty()) => StatusCode::NOT_FOUND.into_response(),
        _ if lists_keys => Json(keys(&query, &found)).into_response(),
        [secret] if query.has("raw") && !recurses => {
            let inert = [
                (header::CONTENT_TYPE, "text/plain"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::CONTENT_SECURITY_POLICY, "sandbox"),
            ];
            (inert, node.secrets.get(secret).await?.0).into_response()
        }
        _ => Json(entries(&node, &found).await?).into_response(),
    };
    let filtered = is_hidden.then_some([("x-consul-results-filtered-by-acls", "true")]);
    Ok((headers, filtered, [(header::CACHE_CONTROL, "no-store")], body).into_response())
}

fn check_rights(Query { identity, .. }: &Query, lists_keys: bool) -> Answer<()> {
    let needs = Needs { action: Some(TokenAction::Secrets), scope: Scope::AllJobs };
    identity.check_needs(needs, None)?;
    match lists_keys || identity.may_read_secrets() {
        true => Ok(()),
        false => Err(identity.may_not("read secrets' values without --show-secrets").into()),
    }
}

/// Without what a server has taken out of jobs, which nobody has put there as a key.
fn matching(query: &Query, state: &State, is_prefix: bool) -> Vec<SecretSet> {
    let namespace = query.selection.namespace.clone().unwrap_or(Name::DEFAULT);
    let secrets: Vec<_> = match is_prefix {
        true => state.secrets_of(&namespace).collect(),
        false => {
            Name::new(&query.name).iter().flat_map(|it| state.secret(&namespace, it)).collect()
        }
    };
    let is_wanted = |name: &str| name.starts_with(&query.name) && !credentials::is_extracted(name);
    secrets.into_iter().map(|it| &it.current).filter(|it| is_wanted(&it.secret)).cloned().collect()
}

/// Each up to the first separator after the prefix.
fn keys<'a>(query: &Query, found: &'a [SecretSet]) -> Vec<&'a str> {
    let (separator, prefix) = (query.text("separator"), query.name.len());
    let cut = |key: &'a str| {
        let end = separator.and_then(|it| Some(prefix + key[prefix..].find(it)? + it.len()));
        &key[..end.unwrap_or(key.len())]
    };
    let mut keys: Vec<_> = found.iter().map(|it| cut(it.secret.as_str())).collect();
    keys.dedup();
    keys
}

async fn entries(node: &Node, found: &[SecretSet]) -> Answer<Vec<Value>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for secret in found {
        let value = node.secrets.get(secret).await?.0;
        bytes += value.len();
        if bytes > MAX_BYTES {
            let most = format_bytes(MAX_BYTES as u64);
            return Err(invalid(format!("these keys hold over {most}; give a longer prefix")));
        }
        entries.push(json!({
            "LockIndex": 0,
            "Key": secret.secret,
            "Flags": 0,
            "Value": (!value.is_empty()).then(|| STANDARD.encode(&value)),
            "CreateIndex": 1,
            "ModifyIndex": secret.version,
        }));
    }
    Ok(entries)
}
