//! Variables. Each is the secret that has its path for a name, and its items as a JSON object.

use std::collections::BTreeMap;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use orch_core::{
    Command, Name, Refusal, RefusalKind, SecretSet, State, format_bytes,
    protocol::subscription::Plaintext, spec::credentials, state::Secret,
};
use serde_json::{Map, Value, json};

use super::{
    call::{Call, by, conflict, name, not_found, unsupported},
    form::field,
    routes,
    view::{Viewer, nanos},
};
use crate::http::{
    extract::{Answer, ApiError, Caller, invalid},
    native::secrets,
};

/// The credentials that orch has taken out of jobs are theirs.
pub(super) fn is_variable(secret: &Secret) -> bool {
    !credentials::is_extracted(&secret.current.secret)
}

/// The state has no `seq` for a secret, and its version starts anew after a deletion.
fn modify_index(secret: &Secret) -> u64 {
    secret.updated.0 * 1000 + u64::from(secret.current.version % 1000)
}

fn metadata(secret: &Secret) -> Value {
    json!({
        "Namespace": secret.current.namespace,
        "Path": secret.current.secret,
        "CreateIndex": modify_index(secret),
        "ModifyIndex": modify_index(secret),
        "CreateTime": nanos(secret.updated),
        "ModifyTime": nanos(secret.updated),
    })
}

/// A secret that is no JSON object has the one item `value`, as it does in a template.
async fn whole(call: &Call, secret: &Secret) -> Result<Value, Refusal> {
    let value = call.node.secrets.get(&secret.current).await?;
    let text = str::from_utf8(&value.0).map_err(|_| conflict("its value is not UTF-8 text"))?;
    let fields = serde_json::from_str::<Map<_, _>>(text);
    let fields = fields.unwrap_or_else(|_| Map::from_iter([("value".into(), text.into())]));
    let mut shown = metadata(secret);
    shown["Items"] = fields.into_iter().map(|(key, value)| (key, as_text(&value))).collect();
    Ok(shown)
}

fn as_text(field: &Value) -> String {
    field.as_str().map_or_else(|| field.to_string(), String::from)
}

/// The secret that [`whole`] shows as these items. Jobs read its very bytes, so it keeps as much of
/// the form of the `old` one as it can.
fn secret_of(items: &BTreeMap<String, String>, old: Option<Plaintext>) -> Plaintext {
    let object = |bytes: &[u8]| serde_json::from_slice::<Map<String, Value>>(bytes).ok();
    let before = old.as_ref().and_then(|it| object(&it.0));
    let field = |(key, text): (&String, &String)| {
        let same = before.as_ref().and_then(|it| it.get(key)).filter(|it| as_text(it) == *text);
        (key.clone(), same.cloned().unwrap_or_else(|| text.as_str().into()))
    };
    let fields = Map::from_iter(items.iter().map(field));
    let alone = items.get("value").filter(|it| items.len() == 1 && object(it.as_bytes()).is_none());
    match (old, alone) {
        (Some(old), _) if before.as_ref() == Some(&fields) => old,
        (_, Some(text)) if before.is_none() => Plaintext(text.clone().into()),
        _ => Plaintext(Value::from(fields).to_string().into()),
    }
}

pub(super) fn all<'a>(viewer: &'a Viewer, state: &'a State) -> impl Iterator<Item = &'a Secret> {
    let is_listed = |it: &&Secret| viewer.namespace.iter().all(|own| *own == it.current.namespace);
    state.secrets().filter(is_listed).filter(|it| is_variable(it))
}

pub(super) async fn list(call: Call) -> Answer<Response> {
    let listing = call.listing()?;
    call.read(move |viewer, state| {
        let all = all(viewer, state).filter(|it| it.current.secret.starts_with(&listing.prefix));
        listing.page(all.map(metadata), "Path", by("Path"))
    })
    .await
}

fn path(call: &Call) -> Answer<(Name, Name)> {
    let named = field(&call.body, "Namespace").as_str().filter(|it| !it.is_empty());
    let namespace = routes::namespace(&call.identity, call.param("namespace").or(named))?;
    let namespace =
        namespace.ok_or_else(|| invalid("a variable is in one namespace, not in `*`"))?;
    if call.query.iter().any(|(key, _)| key.starts_with("lock-")) {
        return Err(unsupported("locks on variables", "use a check index"));
    } else if credentials::is_extracted(&call.id) {
        return Err(invalid("names like this are for the credentials that orch takes out of jobs"));
    }
    Ok((namespace, name(&call.id)?))
}

pub(super) async fn read(call: Call) -> Answer<Response> {
    if !call.identity.may_read_secrets() {
        return Err(call
            .identity
            .may_not("read a secret's value; that takes --show-secrets")
            .into());
    }
    let (namespace, path) = path(&call)?;
    let (index, found) =
        call.watch(move |_, state| state.secret(&namespace, &path).cloned()).await?;
    let seen = match found {
        Some(secret) => whole(&call, &secret).await,
        None => Err(not_found("variable")),
    };
    Ok(call.answer(index, seen.map(Into::into)))
}

fn current(call: &Call, (namespace, path): &(Name, Name)) -> Option<Secret> {
    call.node.committed().state.secret(namespace, path).cloned()
}

/// The secret's version, 0 for none, if the call's `cas` is its index.
fn expected_version(call: &Call, found: Option<&Secret>) -> Answer<Option<u32>> {
    match call.number::<u64>("cas")? {
        None => Ok(None),
        Some(index) if index == found.map_or(0, modify_index) => {
            Ok(Some(found.map_or(0, |it| it.current.version)))
        }
        Some(_) => Err(conflict("it has changed").into()),
    }
}

/// Nomad's clients read the variable that is in the way from a 409.
async fn or_conflicting(call: &Call, key: &(Name, Name), refusal: Refusal) -> Answer<Response> {
    let found = current(call, key);
    if refusal.kind != RefusalKind::Conflict {
        return Err(refusal.into());
    } else if expected_version(call, found.as_ref()).is_ok() {
        return Err(invalid(refusal.message));
    }
    let shown = match found {
        Some(secret) if call.identity.may_read_secrets() => whole(call, &secret).await?,
        Some(secret) => metadata(&secret),
        None => json!({"Namespace": key.0, "Path": key.1}),
    };
    Ok((StatusCode::CONFLICT, call.done(shown)?).into_response())
}

pub(super) async fn write(mut call: Call) -> Answer<Response> {
    let (key, items) = (path(&call)?, call.given::<BTreeMap<String, String>>("Items")?);
    let old = match current(&call, &key) {
        // One whose value is lost can still be replaced.
        Some(secret) => call.node.secrets.get(&secret.current).await.ok(),
        None => None,
    };
    let value = secret_of(&items, old);
    if items.is_empty() {
        return Err(invalid("variable missing required Items object"));
    } else if value.0.len() > Plaintext::MAX_BYTES {
        let most = format_bytes(Plaintext::MAX_BYTES as u64);
        return Err(invalid(format!("a variable can have at most {most}")));
    }
    let caller = call.extract::<Caller>().await?;
    let stored = async {
        let expected = expected_version(&call, current(&call, &key).as_ref())?;
        let set = |new: SecretSet| match expected {
            Some(version) if new.version != version.wrapping_add(1) => {
                Err(conflict("it has changed"))
            }
            _ => caller.request(Command::SetSecret(new)),
        };
        Ok(secrets::store(&call.node, (&key.0, &key.1), &value, set).await?)
    };
    if let Err(ApiError(refusal)) = stored.await {
        return or_conflicting(&call, &key, refusal).await;
    }
    let mut shown = current(&call, &key).as_ref().map(metadata).unwrap_or_default();
    shown["Items"] = json!(items);
    call.done(shown)
}

/// As in Nomad, it goes even if a job reads it. That job's tasks keep the value that they have.
pub(super) async fn delete(mut call: Call) -> Answer<Response> {
    let (key, caller) = (path(&call)?, call.extract::<Caller>().await?);
    let removed = async {
        let expected = expected_version(&call, current(&call, &key).as_ref())?;
        secrets::remove(&call.node, &caller, key.clone(), true, expected).await
    };
    match removed.await {
        Err(ApiError(refusal)) if refusal.kind != RefusalKind::NotFound => {
            or_conflicting(&call, &key, refusal).await
        }
        _ => {
            Ok((StatusCode::NO_CONTENT, call.done(Value::Null)?.headers().clone()).into_response())
        }
    }
}
