//! A job in HCL, as the API writes it.

use orch_jobfile::HclBlock;
use serde_json::{Map, Value, json};

use super::{Checked, Field, Kind, defaults::inherit, fields_of, is_zero, items, items_mut, take};

/// `version = ">= 1.2"` is short for that operator with that value.
const SHORT_FORMS: [&str; 6] =
    ["version", "semver", "regexp", "set_contains", "set_contains_all", "set_contains_any"];

pub(crate) fn job(mut block: HclBlock) -> Result<Value, String> {
    let tasks = taken(&mut block, "task", "Task")?;
    let (for_tasks, label) = (ForTasks::of(&mut block)?, block.labels.pop());
    let mut job = converted("Job", block)?;
    inherit(&mut job, &json!({"ID": label, "Name": label}));
    let lone = tasks.into_iter().map(|task| json!({"Name": task["Name"], "Tasks": [task]}));
    job["TaskGroups"] = lone.chain(items(&job["TaskGroups"]).iter().cloned()).collect();
    items_mut(&mut job, "TaskGroups").for_each(|group| for_tasks.hand_to(group));
    Ok(Checked::of(&job)?.job)
}

fn taken(block: &mut HclBlock, kind: &str, object: &str) -> Result<Vec<Value>, String> {
    block.blocks.extract_if(.., |it| it.kind == kind).map(|it| converted(object, it)).collect()
}

/// What HCL lets a job or a group say, and the API has only on tasks.
struct ForTasks {
    vault: Option<Value>,
    secrets: Vec<Value>,
}

impl ForTasks {
    fn of(block: &mut HclBlock) -> Result<Self, String> {
        let vault = taken(block, "vault", "Vault")?.pop();
        Ok(ForTasks { vault, secrets: taken(block, "secret", "Secret")? })
    }

    fn hand_to(&self, group: &mut Value) {
        for task in items_mut(group, "Tasks").filter(|it| it.is_object()) {
            if task["Vault"].is_null() {
                task["Vault"] = self.vault.clone().into();
            }
            task["Secrets"] =
                items(&task["Secrets"]).iter().chain(&self.secrets).cloned().collect();
        }
    }
}

fn converted(object: &str, mut block: HclBlock) -> Result<Value, String> {
    let (fields, mut found) = (fields_of(object), json!({}));
    let for_tasks = (object == "Group").then(|| ForTasks::of(&mut block)).transpose()?;
    let at = format!("line {}: the {} block", block.line, block.kind);
    let named = |name: &str| {
        let field = fields.iter().find(|it| it.is_in_hcl(name));
        field.ok_or_else(|| format!("{at} has no field {name:?}"))
    };
    match (fields.iter().find(|it| it.in_hcl == Some("@")), &block.labels[..]) {
        (Some(field), [label]) => found[field.name] = label.clone().into(),
        (None, []) => {}
        (Some(_), _) => return Err(format!("{at} needs one label")),
        (None, _) => return Err(format!("{at} takes no label")),
    }
    if matches!(object, "Constraint" | "Affinity") {
        spell_out(&mut block.fields);
    }
    for (name, value) in block.fields {
        let field = named(&name)?;
        match (field.kind, value) {
            // `resources = {...}` means the same as `resources {...}`.
            (Kind::Object(_) | Kind::List(_) | Kind::Foreign, Value::Object(fields)) => {
                let line = block.line;
                block.blocks.push(HclBlock { line, kind: name, fields, ..HclBlock::default() });
            }
            (_, value) => found[field.name] = value,
        }
    }
    for inner in block.blocks {
        let (field, kind) = (named(&inner.kind)?, inner.kind.clone());
        let own = &mut found[field.name];
        match field.kind {
            Kind::Object(object) if own.is_null() => *own = converted(object, inner)?,
            Kind::Object(_) => return Err(format!("{at} has two {kind} blocks")),
            Kind::List(object) => push(own, converted(object, inner)?),
            Kind::Named(object) => {
                let name = inner.labels.concat();
                let earlier = std::mem::replace(own, json!({name: converted(object, inner)?}));
                inherit(own, &earlier);
            }
            Kind::Map | Kind::Headers | Kind::Any => {
                let earlier = std::mem::replace(own, verbatim(inner));
                inherit(own, &earlier);
            }
            Kind::Foreign => return Err(format!("{at} has {kind}, which orch does not support")),
            _ => return Err(format!("{at} needs `{kind} = ...`, and not a block")),
        }
    }
    sort_out(object, &mut found);
    for_tasks.iter().for_each(|it| it.hand_to(&mut found));
    Ok(found)
}

/// What HCL writes in one list, and the API in two places.
fn sort_out(object: &str, found: &mut Value) {
    let mut part = |list: &str, is_apart: fn(&Value) -> bool| {
        let all = take(found, list).unwrap_or_default();
        let (apart, rest): (Vec<_>, Vec<_>) = items(&all).iter().cloned().partition(is_apart);
        found[list] = rest.into();
        apart
    };
    if object == "Network" {
        let reserved = part("DynamicPorts", |port| !is_zero(&port["Value"]));
        found["ReservedPorts"] = reserved.into();
    } else if object == "Task" {
        let mut own = part("Identities", |it| is_zero(&it["Name"]) || it["Name"] == "default");
        found["Identity"] = own.pop().into();
    }
}

fn spell_out(fields: &mut Map<String, Value>) {
    fields.entry("operator").or_insert("=".into());
    for operator in SHORT_FORMS {
        if let Some(value) = fields.shift_remove(operator) {
            fields.extend([("operator".into(), operator.into()), ("value".into(), value)]);
        }
    }
    for (operator, field) in [("distinct_hosts", "value"), ("distinct_property", "attribute")] {
        if let Some(value) = fields.shift_remove(operator) {
            fields.extend([("operator".into(), operator.into()), (field.into(), value)]);
        }
    }
}

/// A driver's own block. Each kind of block in it is a list, and each label a key.
fn verbatim(block: HclBlock) -> Value {
    let mut found = Value::Object(block.fields);
    for mut inner in block.blocks {
        let (kind, labels) = (inner.kind.clone(), std::mem::take(&mut inner.labels));
        let labelled = labels.iter().rfold(verbatim(inner), |it, label| json!({label: [it]}));
        push(&mut found[kind], labelled);
    }
    found
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        Value::Null => *list = json!([item]),
        other => *other = json!([other.take(), item]),
    }
}

impl Field {
    fn is_in_hcl(&self, name: &str) -> bool {
        match self.in_hcl {
            Some(own) => own == name,
            None => {
                !name.contains(char::is_uppercase)
                    && name.replace('_', "").eq_ignore_ascii_case(self.name)
            }
        }
    }
}
