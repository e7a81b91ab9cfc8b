//! The kinds of value that fields have.

use serde_json::{Map, Value, json};

/// Each one's name, schema and description.
pub(super) type Fields = Vec<(&'static str, Value, &'static str)>;

pub(super) fn object(fields: Fields) -> Value {
    let described = fields.into_iter().map(|(name, mut schema, description)| {
        schema["description"] = description.into();
        (name.to_owned(), schema)
    });
    json!({"type": "object", "properties": Map::from_iter(described), "additionalProperties": false})
}

/// The reader takes any scalar as the text that was written.
pub(super) fn text() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

pub(super) fn whole() -> Value {
    json!({"type": "integer", "minimum": 0})
}

pub(super) fn flag() -> Value {
    json!({"type": "boolean"})
}

pub(super) fn amount(examples: &[&str]) -> Value {
    json!({"type": ["string", "number"], "examples": examples})
}

pub(super) fn duration() -> Value {
    amount(&["30s", "1h30m"])
}

pub(super) fn size() -> Value {
    amount(&["64MiB", "1.5GiB"])
}

pub(super) fn word(words: &[&str]) -> Value {
    json!({"enum": words})
}

pub(super) fn either(one: Value, other: Value) -> Value {
    json!({"anyOf": [one, other]})
}

/// Or one item that stands for a list of it.
pub(super) fn list(item: Value) -> Value {
    either(json!({"type": "array", "items": item}), item)
}

pub(super) fn texts() -> Value {
    list(text())
}

pub(super) fn map(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": value})
}

pub(super) fn text_or(fields: Fields) -> Value {
    either(text(), object(fields))
}
