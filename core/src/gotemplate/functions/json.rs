//! JSON, as Go reads and writes it.

use serde_json::Value as Json;

use crate::gotemplate::{
    Halt,
    value::{Entries, Value},
};

/// Whole floats below this are written without a fraction.
const MAX_EXACT: f64 = 9e15;

pub(super) fn parse(text: &str, floats: bool) -> Result<Value, Halt> {
    if text.is_empty() {
        return Ok(Entries::new().into());
    }
    let json: Json = serde_json::from_str(text).map_err(|_| "that is not JSON")?;
    Ok(Value::of_json(&json, floats))
}

pub(super) fn of(value: &Value) -> Json {
    match value.plain() {
        Value::Nil => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Int(whole) => whole.into(),
        Value::Float(it) if it.fract() == 0.0 && it.abs() < MAX_EXACT => (it as i64).into(),
        Value::Float(number) => number.into(),
        Value::Text(text) => Json::from(&*text),
        Value::List(items) => items.iter().map(of).collect(),
        Value::Map(map) => map.entries.iter().map(|(key, it)| (key.clone(), of(it))).collect(),
        Value::Struct(it) => it.fields.iter().map(|(name, it)| (*name, of(it))).collect(),
    }
}

pub(super) fn write(value: &Value, is_pretty: bool, escapes_html: bool) -> Result<Value, Halt> {
    let json = of(value);
    let written = if is_pretty { format!("{json:#}") } else { json.to_string() };
    let escaped = |c: char| match c {
        '<' | '>' | '&' if escapes_html => format!("\\u{:04x}", c as u32),
        '\u{2028}' | '\u{2029}' => format!("\\u{:04x}", c as u32),
        _ => c.into(),
    };
    super::join(written.chars().map(escaped), "")
}
