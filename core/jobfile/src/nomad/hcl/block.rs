//! A job's blocks once their values are known.

use serde_json::Value;

use super::value;
use crate::problem::Position;

pub(in crate::nomad) struct Block {
    pub(in crate::nomad) at: Position,
    pub(in crate::nomad) kind: String,
    pub(in crate::nomad) labels: Vec<String>,
    pub(in crate::nomad) fields: Vec<Field>,
    pub(in crate::nomad) blocks: Vec<Block>,
}

pub(in crate::nomad) struct Field {
    pub(in crate::nomad) at: Position,
    pub(in crate::nomad) name: String,
    /// None if it could not be computed, which has been reported.
    pub(in crate::nomad) value: Option<Value>,
}

impl Block {
    pub(in crate::nomad) fn new(at: Position, kind: &str, labels: Vec<String>) -> Self {
        Block { at, kind: kind.into(), labels, fields: Vec::new(), blocks: Vec::new() }
    }

    /// `config = {...}` means the same as `config {...}`.
    pub(in crate::nomad) fn of_value(
        at: Position,
        kind: &str,
        value: Value,
    ) -> Result<Vec<Block>, String> {
        let one = |value| match value {
            Value::Object(fields) => {
                let set = fields.into_iter().filter(|(_, value)| !value.is_null());
                let fields = set.map(|(name, value)| Field { at, name, value: Some(value) });
                Ok(Block { fields: fields.collect(), ..Block::new(at, kind, Vec::new()) })
            }
            other => Err(value::expected("a block", &other)),
        };
        match value {
            Value::Array(items) => items.into_iter().map(one).collect(),
            other => Ok(vec![one(other)?]),
        }
    }
}
