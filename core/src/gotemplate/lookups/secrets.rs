//! orch's secrets, read as Consul's keys and as Nomad's variables.

use super::{misunderstood, name};
use crate::{
    Name,
    gotemplate::{
        Dialect, Halt,
        functions::Context,
        value::{Entries, MapKind, Value, is_true, text},
    },
    protocol::subscription::{Found, Input},
};

/// The names that a secret or a prefix may have, if a template writes it so.
pub(in crate::gotemplate) fn spellings(written: &str) -> [String; 3] {
    let bare = written.split(['@', '?']).next().unwrap_or_default().trim().trim_start_matches('/');
    [written, bare, bare.trim_end_matches('/')].map(String::from)
}

pub(super) fn value_of(name: &Name, context: &mut Context) -> Result<Option<String>, Halt> {
    let Found::Secret(value) = context.sources.read(Input::Secret(name.clone()))? else {
        return Err(misunderstood());
    };
    let value = value.map(|value| String::from_utf8(value.0.to_vec()));
    value.transpose().map_err(|_| "the secret is not UTF-8 text".into())
}

pub(super) fn required(name: &Name, context: &mut Context) -> Result<String, Halt> {
    value_of(name, context)?.ok_or_else(|| Halt::missing_secret(name))
}

pub(super) fn names_under(prefix: &str, context: &mut Context) -> Result<Vec<Name>, Halt> {
    match context.sources.read(Input::SecretNames(prefix.into()))? {
        Found::Names(names) => Ok(names),
        _ => Err(misunderstood()),
    }
}

/// Consul's keys may start with a slash, and end in `@DATACENTER`. A cluster has one store.
fn consuls(written: &Value, context: &Context) -> Result<String, Halt> {
    let written = text(written);
    if context.dialect == Dialect::Native {
        return Ok(written);
    } else if written.contains('?') {
        return Err("a key is read from the job's own namespace; leave out `?`".into());
    }
    Ok(written.split('@').next().unwrap_or_default().trim_start_matches('/').into())
}

pub(super) fn key_if_set(key: &Value, context: &mut Context) -> Result<Option<String>, Halt> {
    match consuls(key, context)?.as_str() {
        "" => Ok(None),
        key => value_of(&name(key)?, context),
    }
}

pub(super) fn key(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    match consuls(&arguments[0], context)?.as_str() {
        "" if context.dialect == Dialect::Nomad => Ok("".into()),
        key => Ok(required(&name(key)?, context)?.into()),
    }
}

/// The keys right under the prefix, or with `descends` all below it.
pub(super) fn pairs(prefix: &Value, context: &mut Context, descends: bool) -> Result<Value, Halt> {
    let (prefix, mut pairs) = (consuls(prefix, context)?, Vec::new());
    if prefix.is_empty() {
        return Ok(Value::List([].into()));
    }
    // All are asked for before it waits for any.
    for path in names_under(&prefix, context)? {
        let key = path.strip_prefix(prefix.as_str()).unwrap_or_default().trim_start_matches('/');
        if !key.is_empty() && !key.ends_with('/') && (descends || !key.contains('/')) {
            let pair = |value: String| {
                let path = ("Path", path.as_str().into());
                Value::record([path, ("Key", key.into()), ("Value", value.into())])
            };
            pairs.extend(value_of(&path, context).transpose().map(|value| value.map(pair)));
        }
    }
    pairs.into_iter().collect()
}

pub(super) fn not_empty(found: Value, arguments: &[Value]) -> Result<Value, Halt> {
    let prefix = arguments.first().map(text).unwrap_or_default();
    is_true(&found).then_some(found).ok_or(Halt::Waiting(format!("a secret under {prefix:?}")))
}

/// Nomad's paths may end in `@NAMESPACE` or `@NAMESPACE.REGION`.
fn nomads(written: &str, context: &Context) -> Result<String, Halt> {
    let own = context.sources.namespace().as_str();
    let is_own = |it: &str| it == own || it == "*" || it.split('.').next() == Some(own);
    let path = match written.split_once('@') {
        Some((path, namespace)) if is_own(namespace) => path,
        _ if context.dialect == Dialect::Native => return Ok(written.into()),
        Some(_) => return Err("a job reads only the variables of its own namespace".into()),
        None => written,
    };
    Ok(path.trim().trim_start_matches('/').into())
}

fn variable_name(written: &Value, context: &Context) -> Result<Name, Halt> {
    let path = nomads(&text(written), context)?;
    name(if context.dialect == Dialect::Nomad { path.trim_end_matches('/') } else { &path })
}

/// A JSON object's fields; any other secret has the one field `value`.
pub(super) fn fields_of(secret: &str) -> Entries {
    match serde_json::from_str::<serde_json::Map<_, _>>(secret) {
        Ok(map) => map.iter().map(|(key, it)| (key.clone(), Value::of_json(it, false))).collect(),
        Err(_) => [("value".to_owned(), secret.into())].into(),
    }
}

fn metadata(path: &Name, context: &Context) -> Value {
    let namespace = context.sources.namespace().as_str();
    Value::named(path, [("Namespace", namespace.into()), ("Path", path.as_str().into())])
}

pub(super) fn variable(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let path = variable_name(&arguments[0], context)?;
    let (fields, metadata) = (fields_of(&required(&path, context)?), metadata(&path, context));
    let is_nomads = context.dialect == Dialect::Nomad;
    // An item is a struct, and so true even if it is empty. A native file can test it.
    let item = |key: &str, value: Value| match &value {
        Value::Text(plain) if is_nomads || !plain.is_empty() => {
            let own = [("Key", key.into()), ("Value", value.clone())];
            let of_variable = [("Metadata", metadata.clone()), ("Parent", metadata.clone())];
            Value::named(plain, [own, of_variable].concat())
        }
        _ => value,
    };
    let missing = if is_nomads { item("", "".into()) } else { Value::Nil };
    let items: Entries =
        fields.into_iter().map(|(key, it)| (key.clone(), item(&key, it))).collect();
    Ok(Value::map(items, MapKind::Variable { metadata, missing }))
}

pub(super) fn variable_exists(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    Ok(value_of(&variable_name(&arguments[0], context)?, context)?.is_some().into())
}

pub(super) fn variables(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let prefix = nomads(&arguments.first().map(text).unwrap_or_default(), context)?;
    Ok(names_under(&prefix, context)?.iter().map(|path| metadata(path, context)).collect())
}
