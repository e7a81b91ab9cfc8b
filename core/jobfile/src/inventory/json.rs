//! sabakan's JSON: a GraphQL reply, what `sabactl machines get` prints, or what `create` takes.

use serde_json::{Map, Value};

use super::machines::{Field, Row};
use crate::problem::quoted;

pub(super) fn rows(text: &str) -> Result<Vec<Row>, String> {
    let whole: Value =
        serde_json::from_str(text).map_err(|why| format!("it is malformed JSON: {why}"))?;
    // Beside errors, the data may be partial.
    if let Some(first) = whole["errors"].get(0) {
        let message = first["message"].as_str().map_or_else(|| first.to_string(), Into::into);
        return Err(format!("it holds the GraphQL error {message:.300?}"));
    }
    let list = whole.as_array().or(whole["data"]["searchMachines"].as_array());
    let list = list.ok_or("it is neither a list of machines nor has `data.searchMachines`")?;
    let row = |(at, machine): (usize, &Value)| {
        let place = format!("machine {}", at + 1);
        let mut row = Row { place: place.clone(), ..Row::default() };
        fill(&mut row, machine, whole.is_object()).map_err(|why| format!("{place}: {why}"))?;
        Ok(row)
    };
    list.iter().enumerate().map(row).collect()
}

fn fill(row: &mut Row, machine: &Value, is_reply: bool) -> Result<(), String> {
    let own = machine.as_object().ok_or("it is not an object")?;
    let parts = ["spec", "status"].map(|part| machine[part].as_object());
    for (key, value) in parts.into_iter().flatten().flat_map(Map::iter).chain(own) {
        match (Field::named(key), value) {
            (Some(Field::Labels), Value::Object(labels)) => {
                for (name, value) in labels {
                    row.labels.insert(name.clone(), scalar(name, value)?);
                }
            }
            (Some(Field::Labels), Value::Array(labels)) => {
                for label in labels {
                    let name = label["name"].as_str().ok_or("a label has no `name`")?;
                    row.labels.insert(name.into(), scalar(name, &label["value"])?);
                }
            }
            (Some(Field::Addresses), Value::Array(addresses)) => {
                let each = addresses.iter().map(|address| scalar(key, address));
                row.fields.insert(Field::Addresses, each.collect::<Result<Vec<_>, _>>()?.join(" "));
            }
            (Some(Field::State), Value::Object(_)) | (None, _) => {}
            (Some(field), value) => drop(row.fields.insert(field, scalar(key, value)?)),
        }
    }
    if is_reply && !row.fields.contains_key(&Field::State) {
        return Err("it has no `status.state`".into());
    }
    Ok(())
}

fn scalar(key: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("{} is a list or an object, where one value belongs", quoted(key))),
    }
}
