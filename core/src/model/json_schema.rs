//! JSON schemas of the types whose serialized form is not that of their fields.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{Actor, AttemptId, Blob, Dimension, Hash, Millis, Name, Timestamp};

macro_rules! schemas {
    ($($name:ident: $schema:tt)+) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

schemas! {
    Actor: {"type": "string", "description": "Who caused an event, as in `host:a` or `token:ci`."}
    AttemptId: {"type": "string", "description": "One placement of an instance on a host."}
    Blob: {"type": "string", "contentEncoding": "base64"}
    Dimension: {"type": "string", "description": "`cpu`, `memory`, `disk` or a kind of device."}
    Hash: {"type": "string", "pattern": "^[0-9a-f]{64}$"}
    Millis: {"type": "integer", "minimum": 0, "description": "A duration in milliseconds."}
    Name: {"type": "string", "minLength": 1}
    Timestamp: {"type": "string", "format": "date-time"}
}

pub(crate) fn one_of_words(words: &[&str]) -> Schema {
    json_schema!({"type": "string", "enum": words})
}
