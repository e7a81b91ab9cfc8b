//! What a route gives when it succeeds.

use orch_api::{
    ENDED_HEADER, ErrorBody, FlatEvent, IN_DOUBT_HEADER, LOST_HEADER, OFFSET_HEADER, SEQ_HEADER,
    TOTAL_HEADER,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::http::native::streams::LINES;

const JSON: &str = "application/json";

type SchemaOf = fn(&mut SchemaGenerator) -> Schema;
/// A name, a JSON type and a description.
type Header = (&'static str, &'static str, &'static str);

const TOTAL: Header = (TOTAL_HEADER, "integer", "How many entries there are on all pages.");
const SEQ: Header = (SEQ_HEADER, "integer", "The last committed event when the stream began.");

#[derive(Clone, Copy)]
pub(crate) struct Output {
    status: u16,
    description: &'static str,
    content: Option<(&'static str, SchemaOf)>,
    headers: &'static [Header],
}

pub(crate) const NOTHING: Output =
    Output { status: 200, description: "An empty body.", content: None, headers: &[] };
pub(crate) const TEXT: Output = Output::of("text/plain", "Text.", String::json_schema);
pub(crate) const BYTES: Output =
    Output::of("application/octet-stream", "Bytes.", |_| json_schema!({}));
pub(crate) const RECORDS: Output = Output {
    description: "Stored records, each after its length as 4 big-endian bytes.",
    headers: &[SEQ],
    ..BYTES
};
pub(crate) const TASK_OUTPUT: Output = Output {
    headers: &[
        (OFFSET_HEADER, "integer", "The offset of the first byte."),
        (ENDED_HEADER, "boolean", "Whether no output will follow."),
        (
            LOST_HEADER,
            "boolean",
            "Whether a gap before the first byte is a loss, and not rotation.",
        ),
        (
            IN_DOUBT_HEADER,
            "boolean",
            "At the end: whether the task may have written more than the offsets show.",
        ),
    ],
    ..BYTES
};
pub(crate) const EVENTS: Output = Output {
    headers: &[SEQ],
    ..Output::of(LINES, "One event a line. A stream that fails ends with a refusal.", event_line)
};
pub(crate) const UPGRADE: Output = Output {
    status: 101,
    description: "Named MessagePack both ways, each message after its length as 4 big-endian bytes.",
    ..NOTHING
};

pub(crate) fn json<T: JsonSchema>() -> Output {
    Output::of(JSON, "Done.", SchemaGenerator::subschema_for::<T>)
}

pub(crate) fn page<T: JsonSchema>() -> Output {
    Output { description: "A page of the list.", headers: &[TOTAL], ..json::<Vec<T>>() }
}

pub(crate) fn lines<T: JsonSchema>() -> Output {
    Output::of(LINES, "A stream, with one of these a line.", SchemaGenerator::subschema_for::<T>)
}

/// Nomad's clients expect a stream of objects to have the type of one.
pub(crate) const NOMAD_EVENTS: Output = Output::of(
    JSON,
    "A stream, with one of these a line; `{}` is a heartbeat.",
    |_| {
        let events = json!({"type": "array", "items": {"type": "object"}});
        json_schema!({"type": "object", "properties": {"Index": {"type": "integer"}, "Events": events}})
    },
);

pub(crate) fn refusal() -> Output {
    Output { description: "A refusal.", ..json::<ErrorBody>() }
}

impl Output {
    const fn of(media_type: &'static str, description: &'static str, schema: SchemaOf) -> Output {
        Output { status: 200, description, content: Some((media_type, schema)), headers: &[] }
    }

    pub(crate) fn status(&self) -> String {
        self.status.to_string()
    }

    pub(crate) fn response(&self, generator: &mut SchemaGenerator) -> Value {
        let mut response = json!({"description": self.description});
        if let Some((media_type, schema)) = self.content {
            let schema = super::portable::without_booleans(schema(generator));
            response["content"] = json!({media_type: {"schema": schema}});
            // A generated client that knows no such lines would have no way to the answer.
            if media_type == LINES {
                response["content"]["application/octet-stream"] =
                    json!({"schema": {"type": "string", "format": "binary"}});
            }
        }
        for (name, kind, description) in self.headers {
            response["headers"][name] =
                json!({"description": description, "schema": {"type": kind}});
        }
        response
    }
}

fn event_line(generator: &mut SchemaGenerator) -> Schema {
    let event = generator.subschema_for::<FlatEvent>();
    json_schema!({"oneOf": [event, generator.subschema_for::<ErrorBody>()]})
}
