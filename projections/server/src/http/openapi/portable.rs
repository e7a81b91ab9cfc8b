//! Rewrites schemas into forms that mean the same, and that generators of clients can read.

use schemars::{
    Schema,
    transform::{RecursiveTransform, ReplaceBoolSchemas, Transform},
};
use serde_json::{Map, Value, json};

/// Generators take `{}` for "anything", and not `true`.
pub(super) fn without_booleans(mut schema: Schema) -> Schema {
    let mut replace = ReplaceBoolSchemas::default();
    replace.skip_additional_properties = true;
    replace.transform(&mut schema);
    schema
}

pub(super) fn components(schemas: Map<String, Value>) -> Map<String, Value> {
    let mut portable = Map::new();
    for (name, schema) in schemas {
        let mut schema = without_booleans(schema.try_into().expect("it is a schema"));
        RecursiveTransform(name_words).transform(&mut schema);
        name_variants_fields(&name, &mut schema, &mut portable);
        portable.insert(name, schema.to_value());
    }
    portable.sort_keys();
    portable
}

/// Words such as `z` and `Z` would become one constant.
fn name_words(schema: &mut Schema) {
    let words = schema.get("enum").and_then(Value::as_array).into_iter().flatten();
    let words = Vec::from_iter(words.map(|word| word.to_string().to_lowercase()));
    if words.iter().enumerate().any(|(at, word)| words[..at].contains(word)) {
        let names = Vec::from_iter((0..words.len()).map(|at| format!("VALUE_{at}")));
        schema.insert("x-enum-varnames".into(), json!(names));
    }
}

/// openapi-python-client drops an enum with a nameless object in a variant, and all that uses it.
fn name_variants_fields(name: &str, schema: &mut Schema, named: &mut Map<String, Value>) {
    let variants = schema.get_mut("oneOf").and_then(Value::as_array_mut).into_iter().flatten();
    let tagged = variants.filter_map(|it| it.get_mut("properties")?.as_object_mut()).flatten();
    for (tag, fields) in tagged.filter(|(_, fields)| fields["type"] == "object") {
        let words = tag.split('_').filter_map(|word| word.split_at_checked(1));
        let tag = String::from_iter(words.map(|(first, rest)| first.to_uppercase() + rest));
        let name = format!("{name}{tag}Fields");
        let reference = json!({"$ref": format!("#/components/schemas/{name}")});
        named.insert(name, std::mem::replace(fields, reference));
    }
}
