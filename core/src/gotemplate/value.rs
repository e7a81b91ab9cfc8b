//! What Go does with values, on JSON's.

use serde_json::Value;

use super::Halt;

/// A map with this key stands for that key's value wherever text is wanted.
pub(super) const AS_TEXT: &str = "";
/// What a missing field prints as.
pub(super) const NO_VALUE: &str = "<no value>";

pub(super) fn text(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(" ");
    match value {
        Value::Null => NO_VALUE.into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(text).collect())),
        Value::Object(map) => map.get(AS_TEXT).map(text).unwrap_or_else(|| {
            let pairs = sorted(map).map(|(key, value)| format!("{key}:{}", text(value)));
            format!("map[{}]", joined(pairs.collect()))
        }),
        plain => plain.to_string(),
    }
}

pub(super) fn sorted(
    map: &serde_json::Map<String, Value>,
) -> impl Iterator<Item = (&String, &Value)> {
    map.iter().collect::<std::collections::BTreeMap<_, _>>().into_iter()
}

pub(super) fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

pub(super) fn whole(value: &Value) -> Result<i64, Halt> {
    value.as_i64().ok_or("it needs a whole number".into())
}

pub(super) fn list(value: &Value) -> Result<&[Value], Halt> {
    value.as_array().map(Vec::as_slice).ok_or("it needs a list".into())
}

/// `.Value`, `.Keys` and `.Tuples` are the methods of Nomad's variables.
pub(super) fn field(mut value: Value, name: &str) -> Result<Value, Halt> {
    Ok(match (&mut value, name) {
        (Value::Object(map), _) if map.contains_key(name) => map[name].take(),
        (Value::Object(map), "Keys") => sorted(map).map(|(key, _)| key.as_str()).collect(),
        (Value::Object(map), "Tuples") => {
            sorted(map).map(|(key, value)| serde_json::json!({"K": key, "V": value})).collect()
        }
        (Value::Object(_) | Value::Null, _) => Value::Null,
        (_, "Value") => value,
        _ => return Err(Halt::Failed(format!("only a map has a field such as {name}"))),
    })
}

/// About the bytes that it takes. None if it nests too deep to walk safely.
pub(super) fn weight(value: &Value, depth_left: u32) -> Option<usize> {
    let inner = |value| weight(value, depth_left.checked_sub(1)?);
    let own: usize = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(inner).sum::<Option<_>>()?,
        Value::Object(map) => {
            map.iter().map(|(key, value)| Some(key.len() + inner(value)?)).sum::<Option<_>>()?
        }
        _ => 0,
    };
    Some(own + size_of::<Value>())
}
