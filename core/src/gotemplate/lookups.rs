//! The functions that read secrets, services and the time.

use serde_json::{Map, Value, json};

use super::{
    Halt, Sources,
    value::{AS_TEXT, text, whole},
};
use crate::{Hash, Name};

/// Their first argument names a secret.
pub(super) const READERS_OF_SECRETS: [&str; 6] =
    ["secret", "key", "keyExists", "keyOrDefault", "nomadVar", "nomadVarExists"];

fn name(written: &str) -> Result<Name, Halt> {
    Name::new(written).map_err(|_| "that is not a valid name".into())
}

pub(super) fn key_if_set(key: &Value, sources: &mut dyn Sources) -> Result<Option<String>, Halt> {
    let bytes = sources.secret(&name(&text(key))?)?;
    bytes.map(String::from_utf8).transpose().map_err(|_| "the secret is not UTF-8 text".into())
}

pub(super) fn key(key: &Value, sources: &mut dyn Sources) -> Result<String, Halt> {
    key_if_set(key, sources)?.ok_or(Halt::missing_secret(&name(&text(key))?))
}

/// A JSON object's fields; any other secret has the one field `value`.
pub(super) fn fields_of(secret: &str) -> Map<String, Value> {
    serde_json::from_str(secret)
        .unwrap_or_else(|_| Map::from_iter([("value".to_owned(), secret.into())]))
}

/// Prints as its text, and has its fields where both versions of Vault's KV store put them.
pub(super) fn secret(arguments: &[Value], sources: &mut dyn Sources) -> Result<Value, Halt> {
    let secret = key(&arguments[0], sources)?;
    let mut data = fields_of(&secret);
    let nested = Value::Object(data.clone());
    data.entry("data").or_insert(nested);
    Ok(json!({AS_TEXT: secret, "Data": data}))
}

/// `NAME` or `TAG.NAME`. Consul's `|STATES` may follow, if healthy instances are among those.
pub(super) fn service(query: &Value, sources: &mut dyn Sources) -> Result<Vec<Value>, Halt> {
    let query = text(query);
    let (query, states) = query.split_once('|').unwrap_or((&query, "passing"));
    if !states.split(',').any(|state| ["passing", "any"].contains(&state.trim())) {
        return Err("only healthy instances are listed; ask for `passing` or `any`".into());
    }
    if query.contains(['@', '~']) {
        return Err("a service is looked up in the whole cluster; leave out `@` and `~`".into());
    }
    let (tag, service) = query.rsplit_once('.').map_or((None, query), |(a, b)| (Some(a), b));
    let instances = sources.service(&name(service)?)?.into_iter();
    let tagged = instances.filter(|it| tag.is_none_or(|tag| it.tags.iter().any(|own| own == tag)));
    let described = tagged.map(|it| {
        json!({
            "ID": format!("{}-{service}-{}", it.attempt, it.port), "AllocID": it.attempt.to_string(),
            "Name": service, "Address": it.address, "Port": it.port, "Tags": it.tags,
            "Node": it.host, "NodeAddress": it.address, "Status": "passing",
        })
    });
    Ok(described.collect())
}

/// With a count and a key before the name, it picks that many by rendezvous hashing, so that a
/// key keeps its choice while other instances come and go.
pub(super) fn nomad_service(arguments: &[Value], sources: &mut dyn Sources) -> Result<Value, Halt> {
    match arguments {
        [query] => Ok(service(query, sources)?.into()),
        [count, key, query] => {
            let mut found = service(query, sources)?;
            found.sort_by_cached_key(|it| Hash::of(format!("{key}{}", it["ID"]).as_bytes()));
            found.truncate(whole(count)?.try_into().unwrap_or(0));
            Ok(found.into())
        }
        _ => Err("it takes a name, or a count, a key and a name".into()),
    }
}

pub(super) fn services(_: &[Value], sources: &mut dyn Sources) -> Result<Value, Halt> {
    let all = sources.services()?.into_iter();
    Ok(all.map(|(name, tags)| json!({"Name": name, "Tags": tags})).collect())
}

/// In UTC: RFC 3339, `unix`, or one of Go's layouts.
pub(super) fn timestamp(arguments: &[Value], sources: &mut dyn Sources) -> Result<Value, Halt> {
    const PARTS: [(&str, &str); 13] = [
        ("%", "%%"),
        ("2006", "%Y"),
        ("Z07:00", "Z"),
        ("January", "%B"),
        ("Jan", "%b"),
        ("Monday", "%A"),
        ("Mon", "%a"),
        ("MST", "UTC"),
        ("01", "%m"),
        ("02", "%d"),
        ("15", "%H"),
        ("04", "%M"),
        ("05", "%S"),
    ];
    let format = match arguments.first().map(text) {
        None => "%Y-%m-%dT%H:%M:%SZ".into(),
        Some(layout) if layout == "unix" => "%s".into(),
        Some(layout) => PARTS.iter().fold(layout, |layout, (go, own)| layout.replace(go, own)),
    };
    let now = jiff::Timestamp::from_millisecond(sources.now().0 as i64);
    let written = now.and_then(|now| jiff::fmt::strtime::format(&format, now));
    written.map(Value::from).map_err(|_| "the layout cannot be used".into())
}
