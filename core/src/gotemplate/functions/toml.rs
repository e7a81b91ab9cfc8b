//! TOML, laid out as consul-template's is.

use serde_json::{Map, Value as Json};

use super::{json, push};
use crate::gotemplate::{Halt, value::Value};

pub(super) fn write(value: &Value) -> Result<Value, Halt> {
    let Json::Object(top) = json::of(value) else { return Err("it needs a map".into()) };
    let mut written = String::new();
    table(&top, &[], &mut written)?;
    Ok(written.trim().into())
}

fn table(map: &Map<String, Json>, path: &[String], to: &mut String) -> Result<(), Halt> {
    let margin = "  ".repeat(path.len());
    let holds_tables = |it: &Json| match it {
        Json::Array(items) => !items.is_empty() && items.iter().all(Json::is_object),
        _ => it.is_object(),
    };
    for (name, value) in map.iter().filter(|(_, it)| !holds_tables(it) && !it.is_null()) {
        push(to, &format!("{margin}{} = {}\n", key(name), inline(value)?))?;
    }
    for (name, value) in map.iter().filter(|(_, it)| holds_tables(it)) {
        let path = [path, &[key(name)]].concat();
        let (tables, header) = match value {
            Json::Array(items) => (&items[..], format!("\n{margin}[[{}]]\n", path.join("."))),
            _ => {
                let gap = if path.len() == 1 { "\n" } else { "" };
                (std::slice::from_ref(value), format!("{gap}{margin}[{}]\n", path.join(".")))
            }
        };
        for inner in tables.iter().filter_map(Json::as_object) {
            push(to, &header)?;
            table(inner, &path, to)?;
        }
    }
    Ok(())
}

fn key(name: &str) -> String {
    match !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        true => name.into(),
        false => quoted(name),
    }
}

fn quoted(text: &str) -> String {
    Json::from(text).to_string().replace('\x7f', "\\u007f")
}

fn inline(value: &Json) -> Result<String, Halt> {
    let joined = |parts: Result<Vec<String>, Halt>| parts.map(|parts| parts.join(", "));
    Ok(match value {
        Json::Null => return Err("TOML cannot hold a missing value".into()),
        Json::String(text) => quoted(text),
        Json::Array(items) => format!("[{}]", joined(items.iter().map(inline).collect())?),
        Json::Object(map) => {
            let pairs = map.iter().map(|(name, it)| Ok(format!("{} = {}", key(name), inline(it)?)));
            format!("{{{}}}", joined(pairs.collect())?)
        }
        plain => plain.to_string(),
    })
}
