//! The OpenAPI document, made from the table of routes and the types that their handlers use.

mod inputs;
pub(crate) mod outputs;
mod portable;

use axum::http::Method;
pub(crate) use inputs::{Input, Inputs};
use outputs::Output;
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::access::{Callers, Needs};

const ABOUT: &str = "A cluster orchestrator on an event log. The socket in a server's data folder \
    needs no token. A command is answered once it is in the log.";

/// All of a route but its handler.
pub(crate) struct Operation {
    pub method: Method,
    pub path: &'static str,
    pub callers: Callers,
    pub needs: Needs,
    pub summary: &'static str,
    pub takes: fn(&mut Inputs),
    pub gives: Output,
}

pub(crate) fn document(routes: impl Iterator<Item = Operation>) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut taken = settings.clone().for_deserialize().into_generator();
    let mut given = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for route in routes {
        let method = route.method.as_str().to_lowercase();
        paths[route.path][&method] = operation(&route, &mut taken, &mut given);
    }
    let refusal = outputs::refusal().response(&mut given);
    // A type that goes both ways is described as it is taken, which also admits all that is given.
    let mut schemas = given.take_definitions(true);
    schemas.extend(taken.take_definitions(true));
    let schemas = portable::components(schemas);
    json!({
        "openapi": "3.1.0",
        "info": {"title": "orch", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refusal": refusal},
            "schemas": schemas,
        },
    })
}

fn operation(route: &Operation, taken: &mut SchemaGenerator, given: &mut SchemaGenerator) -> Value {
    let mut inputs = Inputs { generator: taken, parameters: Vec::new(), body: None, file: None };
    (route.takes)(&mut inputs);
    let path = route.path.trim_start_matches("/v1").replace(['{', '}'], "");
    let action = route.needs.action.map(|it| format!(" A narrowed token needs the action `{it}`."));
    let mut operation = json!({
        "operationId": format!("{}{path}", route.method).replace(['/', '.'], "_").to_lowercase(),
        "summary": route.summary,
        "description": format!("For {}.{}", who(route.callers), action.unwrap_or_default()),
        "parameters": inputs.parameters,
        "responses": {
            route.gives.status(): route.gives.response(given),
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    });
    if let Some(schema) = inputs.body {
        operation["requestBody"] =
            json!({"required": true, "content": {"application/json": {"schema": schema}}});
    }
    if let Some(description) = inputs.file {
        operation["requestBody"]["content"]["application/octet-stream"] =
            json!({"schema": {"type": "string", "format": "binary", "description": description}});
    }
    operation
}

fn who(callers: Callers) -> &'static str {
    match callers {
        Callers::Everyone => "any token or host's credential",
        Callers::Readers => "admin, deploy and read tokens",
        Callers::NamespaceReaders => "admin, deploy and read tokens, within the token's namespace",
        Callers::LogReaders => "admin tokens, and read tokens that are held to no namespace",
        Callers::Deployers => "admin and deploy tokens, within the token's namespace",
        Callers::Admins => "admin tokens",
        Callers::NewServers => "admin and server tokens",
        Callers::Joiners => "admin and agent tokens",
        Callers::Hosts => "a host's own credential",
    }
}
