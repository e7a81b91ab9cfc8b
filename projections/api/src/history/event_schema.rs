//! The JSON Schema of events as programs read them. It flattens the facts' types in the way that
//! `Event::to_json` flattens their values.

use std::borrow::Cow;

use orch_core::{Actor, Fact, HostState, InstanceState, JobPhase, Name, Seq, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Map, Value, json};

/// Stands for an event's flat JSON form in a schema.
pub struct FlatEvent;

/// What `orch schema events` prints.
pub fn event_schema() -> Value {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut schema = generator.into_root_schema_for::<FlatEvent>().to_value();
    schema["$defs"].as_object_mut().into_iter().for_each(Map::sort_keys);
    without_links(schema)
}

/// Descriptions are the types' doc comments, whose links lead nowhere outside rustdoc.
pub fn without_links(schema: Value) -> Value {
    let text = schema.to_string().replace("[`", "`").replace("`]", "`");
    serde_json::from_str(&text).expect("only the insides of strings have changed")
}

impl JsonSchema for FlatEvent {
    fn schema_name() -> Cow<'static, str> {
        "Event".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let facts = Fact::json_schema(generator).to_value();
        let mut kinds = Vec::new();
        for (kind, variant) in Fact::KINDS.iter().zip(items(&facts["oneOf"])) {
            let reference = &variant["properties"][*kind];
            let fact = generator.definitions_mut().remove(name_in(reference));
            let event = flatten(generator, kind, &fact.expect("each fact is a named struct"));
            kinds.push(define(generator, &format!("{}Event", name_in(reference)), event));
        }
        let mut truncated = Object::of_every_event(generator, json!({"enum": Fact::KINDS}));
        truncated.set("truncated", json!({"type": "boolean", "const": true}), true);
        let about = "An event that is too large for NATS, without its kind's own fields.";
        kinds.push(define(generator, "TruncatedEvent", truncated.described(about.into())));
        json_schema!({"description": "One event of orch's log.", "oneOf": kinds})
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn name_in(reference: &Value) -> &str {
    reference["$ref"].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

/// Gives the reference.
fn define(generator: &mut SchemaGenerator, name: &str, schema: Value) -> Value {
    generator.definitions_mut().insert(name.into(), schema);
    let folder = generator.settings().definitions_path.trim_matches(['#', '/']);
    json!({"$ref": format!("#/{folder}/{name}")})
}

fn field<T: JsonSchema>(generator: &mut SchemaGenerator, about: &str) -> Value {
    let mut schema = generator.subschema_for::<T>().to_value();
    schema["description"] = about.into();
    schema
}

fn flatten(generator: &mut SchemaGenerator, kind: &str, fact: &Value) -> Value {
    let mut event = Object::of_every_event(generator, json!({"const": kind}));
    for (name, schema, is_required) in fields_of(fact) {
        match name {
            "job" => {
                event.set("namespace", generator.subschema_for::<Name>().to_value(), true);
                event.set("job", generator.subschema_for::<Name>().to_value(), true);
            }
            "status" | "rollout" => {
                for (name, schema, is_required) in
                    fields_of(&generator.definitions()[name_in(schema)])
                {
                    event.set(name, schema.clone(), is_required);
                }
            }
            _ => event.set(name, schema.clone(), is_required),
        }
    }
    let (of_job, of_host) = ("The job's phase from here on.", "The host's state from here on.");
    match kind {
        "job_submitted" | "job_stop_requested" | "job_stopped" => {
            event.set("phase", field::<JobPhase>(generator, of_job), kind != "job_submitted");
        }
        "job_scheduled" => {
            event.set("state", field::<InstanceState>(generator, "The attempt's state."), true);
        }
        "host_joined" | "host_lost" | "host_cordoned" | "host_drain_started" | "host_drained" => {
            event.set("state", field::<HostState>(generator, of_host), kind == "host_lost");
        }
        _ => {}
    }
    event.described(fact["description"].clone())
}

/// Each with whether it is required.
fn fields_of(object: &Value) -> impl Iterator<Item = (&str, &Value, bool)> {
    object["properties"].as_object().into_iter().flatten().map(move |(name, schema)| {
        (name.as_str(), schema, items(&object["required"]).any(|it| it == name))
    })
}

#[derive(Default)]
struct Object {
    properties: Map<String, Value>,
    required: Vec<String>,
}

impl Object {
    fn of_every_event(generator: &mut SchemaGenerator, mut kind: Value) -> Self {
        kind["type"] = "string".into();
        let name = generator.subschema_for::<Option<Name>>().to_value();
        let mut event = Object::default();
        for (name, schema) in [
            ("seq", field::<Seq>(generator, "Its position in the log, from 0.")),
            ("time", generator.subschema_for::<Timestamp>().to_value()),
            ("kind", kind),
            ("cause", field::<Option<Seq>>(generator, "The event that led to it.")),
            ("actor", generator.subschema_for::<Actor>().to_value()),
            ("namespace", name.clone()),
            ("job", name.clone()),
            ("host", name),
        ] {
            event.set(name, schema, true);
        }
        event
    }

    fn set(&mut self, name: &str, schema: Value, is_required: bool) {
        if self.properties.insert(name.into(), schema).is_none() && is_required {
            self.required.push(name.into());
        }
    }

    fn described(self, description: Value) -> Value {
        json!({
            "description": description,
            "type": "object",
            "properties": self.properties,
            "required": self.required,
            "additionalProperties": false,
        })
    }
}
