//! sabakan's JSON: a GraphQL reply, what `sabactl machines get` prints, or what `create` takes.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::machines::{Field, Row};
use crate::problem::quoted;

/// Machines are parsed one at a time, since a tree of all would be ten times the size of the text.
pub(super) fn rows(text: &str) -> Result<Vec<Row>, String> {
    let malformed = |why| format!("it is malformed JSON: {why}");
    let whole: &RawValue = serde_json::from_str(text).map_err(malformed)?;
    let reply: BTreeMap<String, &RawValue> = read_as(Some(whole)).unwrap_or_default();
    // Beside errors, the data may be partial.
    if let Some(first) = read_as::<Value>(reply.get("errors").copied()).unwrap_or_default().get(0) {
        let message = first["message"].as_str().map_or_else(|| first.to_string(), Into::into);
        return Err(format!("it holds the GraphQL error {message:.300?}"));
    }
    let data = read_as::<BTreeMap<String, &RawValue>>(reply.get("data").copied());
    let list = data.map_or(Some(whole), |data| data.get("searchMachines").copied());
    let list: Vec<&RawValue> =
        read_as(list).ok_or("it is neither a list of machines nor has `data.searchMachines`")?;
    let row = |(at, machine): (usize, &RawValue)| {
        let place = format!("machine {}", at + 1);
        let mut row = Row { place: place.clone(), ..Row::default() };
        let machine = serde_json::from_str(machine.get()).map_err(malformed);
        let filled = machine.and_then(|machine| fill(&mut row, &machine, !reply.is_empty()));
        filled.map(|()| row).map_err(|why| format!("{place}: {why}"))
    };
    list.into_iter().enumerate().map(row).collect()
}

/// None if it is missing or has another shape.
fn read_as<'a, T: Deserialize<'a>>(part: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(part?.get()).ok()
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
