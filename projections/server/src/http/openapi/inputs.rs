//! What a route takes, read from the types of its handler's arguments.

use axum::{
    Extension,
    extract::{Request, State},
};
use orch_api::{CAUSE_HEADER, IDEMPOTENCY_HEADER, IF_VERSION_HEADER};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::http::{
    access::Identity,
    extract::{Body, Caller, Named, Params},
    paging::Paging,
};

pub(crate) struct Inputs<'a> {
    pub(crate) generator: &'a mut SchemaGenerator,
    pub(crate) parameters: Vec<Value>,
    pub(crate) body: Option<Value>,
    /// Describes a file that can be sent in place of the body.
    pub(crate) file: Option<&'static str>,
}

/// An argument of a handler, or all of them. Those that a caller does not give describe nothing.
pub(crate) trait Input {
    fn describe(_: &mut Inputs) {}
}

impl Inputs<'_> {
    /// A parameter for each of the type's fields.
    pub(crate) fn query<T: JsonSchema>(&mut self) {
        let fields = T::json_schema(self.generator).to_value();
        let required = fields["required"].as_array().cloned().unwrap_or_default();
        for (name, field) in fields["properties"].as_object().into_iter().flatten() {
            let required = required.contains(&json!(name));
            let mut parameter =
                json!({"name": name, "in": "query", "required": required, "schema": given(field)});
            if let Some(description) = field.get("description") {
                parameter["description"] = description.clone();
            }
            self.parameters.push(parameter);
        }
    }

    /// A parameter of text that is given once or more.
    pub(crate) fn repeated(&mut self, name: &str, description: &str) {
        self.parameters.push(json!({
            "name": name,
            "in": "query",
            "required": true,
            "description": description,
            "schema": {"type": "array", "items": {"type": "string"}},
        }));
    }
}

/// A query has no null: what is optional is left out.
fn given(field: &Value) -> Value {
    let mut schema = field.clone();
    if field["anyOf"][1]["type"] == "null" {
        schema = field["anyOf"][0].clone();
    } else if field["type"][1] == "null" {
        schema["type"] = field["type"][0].clone();
    }
    if let Some(keywords) = schema.as_object_mut() {
        keywords.retain(|keyword, value| keyword != "description" && !value.is_null());
    }
    schema
}

impl<T> Input for State<T> {}
impl<T> Input for Extension<T> {}
impl Input for Identity {}
impl Input for Request {}

impl Input for Named {
    fn describe(inputs: &mut Inputs) {
        let schema = inputs.generator.subschema_for::<orch_core::Name>();
        let name = json!({"name": "name", "in": "path", "required": true, "schema": schema});
        inputs.parameters.push(name);
    }
}

impl Input for Caller {
    fn describe(inputs: &mut Inputs) {
        for (name, kind, description) in [
            (IDEMPOTENCY_HEADER, "string", "A retry with the same key takes effect once."),
            (CAUSE_HEADER, "integer", "The event that made the client give the command."),
            (IF_VERSION_HEADER, "integer", "For a command about a job: the version it must have."),
        ] {
            let schema = json!({"type": kind});
            inputs.parameters.push(
                json!({"name": name, "in": "header", "description": description, "schema": schema}),
            );
        }
    }
}

impl Input for Paging {
    fn describe(inputs: &mut Inputs) {
        inputs.query::<Paging>();
    }
}

impl<T: JsonSchema> Input for Params<T> {
    fn describe(inputs: &mut Inputs) {
        inputs.query::<T>();
    }
}

impl<T: JsonSchema> Input for Body<T> {
    fn describe(inputs: &mut Inputs) {
        inputs.body = Some(inputs.generator.subschema_for::<T>().to_value());
    }
}

/// axum names a handler's arguments as a tuple, after a marker of its own.
macro_rules! arguments {
    () => {
        impl<Marker> Input for (Marker,) {}
    };
    ($first:ident $($rest:ident)*) => {
        impl<Marker, $first: Input, $($rest: Input),*> Input for (Marker, $first, $($rest),*) {
            fn describe(inputs: &mut Inputs) {
                $first::describe(inputs);
                $($rest::describe(inputs);)*
            }
        }
        arguments!($($rest)*);
    };
}

arguments!(A B C D E F G H);
