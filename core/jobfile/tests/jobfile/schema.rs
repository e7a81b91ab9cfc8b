use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::problems;

/// The schema itself, or those that it stands for.
fn forms<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    match (schema["$ref"].as_str(), schema["anyOf"].as_array()) {
        (Some(path), _) => vec![root.pointer(&path[1..]).unwrap()],
        (_, Some(choices)) => choices.iter().flat_map(|it| forms(root, it)).collect(),
        _ => vec![schema],
    }
}

/// Whether the value fits, for the keywords that the schema uses.
pub(crate) fn fits(root: &Value, schema: &Value, value: &Value) -> bool {
    forms(root, schema).into_iter().any(|form| {
        let is = |kind: &str| {
            form["type"] == kind
                || form["type"].as_array().is_some_and(|it| it.contains(&json!(kind)))
        };
        let field =
            |name: &String| form["properties"].get(name).unwrap_or(&form["additionalProperties"]);
        match value {
            _ if form["enum"].is_array() => form["enum"].as_array().unwrap().contains(value),
            Value::Object(fields) => {
                is("object") && fields.iter().all(|(name, it)| fits(root, field(name), it))
            }
            Value::Array(items) => {
                is("array") && items.iter().all(|it| fits(root, &form["items"], it))
            }
            Value::Number(number) => is("number") || (is("integer") && !number.is_f64()),
            Value::String(_) => is("string"),
            Value::Bool(_) => is("boolean"),
            Value::Null => false,
        }
    })
}

/// The fields that the reader offers in place of an unknown one, if it takes fields at that path.
fn offered(path: &[&str]) -> Option<BTreeSet<String>> {
    let mut inner = json!({"zzzzzzzzzzzz": 1});
    if path.last() == Some(&"checks") {
        inner["https"] = json!("/");
    }
    let file = path.iter().rev().fold(inner, |inner, step| json!({*step: inner}));
    let found = problems(file.to_string());
    let offer =
        found.iter().find_map(|it| it.split_once("unknown field `zzzzzzzzzzzz`; expected one of "));
    offer.map(|(_, names)| names.split(", ").map(String::from).collect())
}

fn compare(root: &Value, schema: &Value, path: &[&str]) -> usize {
    let forms = forms(root, schema);
    let fields = forms.iter().find_map(|it| it["properties"].as_object());
    assert_eq!(fields.map(|it| it.keys().cloned().collect()), offered(path), "at {path:?}");
    let named =
        forms.iter().map(|it| ("a", &it["additionalProperties"])).filter(|it| it.1.is_object());
    let below = fields.into_iter().flatten().map(|(name, it)| (name.as_str(), it)).chain(named);
    1 + below.map(|(step, it)| compare(root, it, &[path, &[step]].concat())).sum::<usize>()
}

#[test]
fn the_schema_has_exactly_the_fields_that_the_reader_takes() {
    let schema = orch_jobfile::schema();
    assert!(compare(&schema, &schema, &[]) > 400);
    assert!(fits(&schema, &schema, &json!({"name": "web", "ports": {"http": "dynamic"}})));
    assert!(!fits(&schema, &schema, &json!({"name": "web", "count": "many"})));
}
