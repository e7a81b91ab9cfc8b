//! How two jobs differ, as `nomad job plan` and `nomad job history` print it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Field, Kind, fields_of, items};

/// Either job may be null.
pub(crate) fn of_jobs(old: &Value, new: &Value) -> Value {
    let mut diff = Changes::of("Job", old, new);
    if old.is_object() {
        diff.field("Stop".into(), &old["Stop"], &new["Stop"]);
    }
    let groups = paired(&old["TaskGroups"], &new["TaskGroups"]).map(|(old, new)| {
        let tasks = paired(&old["Tasks"], &new["Tasks"]).map(|(old, new)| {
            Changes::of("Task", old, new).written(name_of(old, new), (old, new), None)
        });
        let tasks = Some(("Tasks", tasks.collect()));
        Changes::of("Group", old, new).written(name_of(old, new), (old, new), tasks)
    });
    let mut diff = diff.written("", (old, new), Some(("TaskGroups", groups.collect())));
    diff["ID"] = new["ID"].clone();
    diff
}

fn name_of<'a>(old: &'a Value, new: &'a Value) -> &'a str {
    let names = [&new["Name"], &old["Name"], &new["Label"], &old["Label"]];
    names.into_iter().find_map(Value::as_str).unwrap_or_default()
}

/// The items of two lists that stand for each other: by their names, or else by being equal.
fn paired<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    let mut pairs = BTreeMap::<_, [&Value; 2]>::new();
    for (side, list) in [old, new].into_iter().enumerate() {
        let mut seen = BTreeMap::<String, usize>::new();
        for item in items(list) {
            let name = Some(name_of(item, item)).filter(|it| !it.is_empty());
            let key = name.or(item["DestPath"].as_str()).map_or(item.to_string(), String::from);
            let namesakes = seen.entry(key.clone()).and_modify(|it| *it += 1).or_default();
            pairs.entry((key, *namesakes)).or_insert([&Value::Null; 2])[side] = item;
        }
    }
    pairs.into_values().map(|[old, new]| (old, new))
}

#[derive(Default)]
struct Changes {
    fields: Vec<Value>,
    objects: Vec<Value>,
}

impl Changes {
    /// Without its groups or tasks.
    fn of(object: &str, old: &Value, new: &Value) -> Self {
        let mut changes = Changes::default();
        for Field { name, kind, .. } in fields_of(object) {
            let (old, new) = (&old[name], &new[name]);
            let singular = name.strip_suffix("ies").map(|it| format!("{it}y"));
            let singular = singular.as_deref().unwrap_or(name.trim_end_matches('s'));
            match *kind {
                _ if old == new || matches!(*name, "TaskGroups" | "Tasks") => {}
                Kind::Object(inner) => changes.object(name, Changes::of(inner, old, new), old, new),
                Kind::List(inner) => paired(old, new).for_each(|(old, new)| {
                    changes.object(singular, Changes::of(inner, old, new), old, new);
                }),
                Kind::Named(inner) => {
                    for (old, new) in keys(old, new).map(|key| (&old[key], &new[key])) {
                        changes.object(singular, Changes::of(inner, old, new), old, new);
                    }
                }
                Kind::Any | Kind::Foreign | Kind::Texts | Kind::Headers => {
                    let mut inner = Changes::default();
                    inner.field(if *kind == Kind::Texts { *name } else { "" }.into(), old, new);
                    changes.object(name, inner, old, new);
                }
                _ => changes.field((*name).into(), old, new),
            }
        }
        changes
    }

    /// Each value in a list or a map is a field of its own, such as `Env[MODE]` or `args[0]`.
    fn field(&mut self, name: String, old: &Value, new: &Value) {
        let within =
            |key: &str| if name.is_empty() { key.into() } else { format!("{name}[{key}]") };
        if old.is_object() || new.is_object() {
            keys(old, new).for_each(|key| self.field(within(key), &old[key], &new[key]));
        } else if old.is_array() || new.is_array() {
            for at in 0..items(old).len().max(items(new).len()) {
                self.field(within(&at.to_string()), &old[at], &new[at]);
            }
        } else if let [old, new] = [old, new].map(text)
            && old != new
        {
            let kind = change(!old.is_empty(), !new.is_empty(), true);
            self.fields.push(json!({"Type": kind, "Name": name, "Old": old, "New": new}));
        }
    }

    fn object(&mut self, name: &str, inner: Changes, old: &Value, new: &Value) {
        let written = inner.written(name, (old, new), None);
        self.objects.extend((written["Type"] != "None").then_some(written));
    }

    fn written(
        mut self,
        name: &str,
        (old, new): (&Value, &Value),
        parts: Option<(&str, Vec<Value>)>,
    ) -> Value {
        let mut of_parts = parts.iter().flat_map(|(_, parts)| parts);
        let differs = !(self.fields.is_empty() && self.objects.is_empty())
            || of_parts.any(|it| it["Type"] != "None");
        self.fields.sort_by(|one, other| one["Name"].as_str().cmp(&other["Name"].as_str()));
        let kind = change(!old.is_null(), !new.is_null(), differs);
        let mut written =
            json!({"Type": kind, "Name": name, "Fields": self.fields, "Objects": self.objects});
        if let Some((name, parts)) = parts {
            written[name] = parts.into();
        }
        written
    }
}

fn keys<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a String> {
    let maps = [old, new].into_iter().filter_map(Value::as_object);
    BTreeSet::from_iter(maps.flat_map(|it| it.keys())).into_iter()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn change(was: bool, is: bool, differs: bool) -> &'static str {
    match (was, is) {
        (false, true) => "Added",
        (true, false) => "Deleted",
        _ if differs => "Edited",
        _ => "None",
    }
}
