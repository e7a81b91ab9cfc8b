//! A job as Nomad's API writes it. One table of its fields serves to check a job, to fill in its
//! defaults, and to make one from HCL.

pub(super) mod defaults;
pub(super) mod diff;
pub(super) mod from_hcl;
pub(super) mod from_spec;

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Map, Value};

pub(super) const NANOS_PER_MILLI: u64 = 1_000_000;
/// As the reader of job files has it.
pub(super) const MHZ_PER_CORE: u64 = 2000;

/// What a server notes on a job, and a client may send back.
const BOOKKEEPING: &str = "CreateIndex ModifyIndex JobModifyIndex Version VersionTag Stable Status \
    StatusDescription SubmitTime Stop ParentID Dispatched DispatchIdempotencyToken Payload \
    NomadTokenID ID Namespace Target ConsulToken VaultToken";

static OBJECTS: LazyLock<BTreeMap<&str, Vec<Field>>> = LazyLock::new(|| {
    let (mut objects, mut object) = (BTreeMap::<_, Vec<_>>::new(), "");
    for line in include_str!("fields.txt").lines().filter(|line| !line.starts_with('#')) {
        let mut words = line.split_whitespace();
        if !line.starts_with(' ') {
            object = words.next().unwrap_or_default();
        }
        objects.entry(object).or_default().extend(words.map(Field::parse));
    }
    objects
});

struct Field {
    name: &'static str,
    in_hcl: Option<&'static str>,
    kind: Kind,
    is_optional: bool,
    default: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Int,
    Bool,
    Time,
    Texts,
    Map,
    Headers,
    Any,
    Foreign,
    Object(&'static str),
    List(&'static str),
    Named(&'static str),
}

impl Field {
    fn parse(word: &'static str) -> Field {
        let split = |text: &'static str, at| match text.split_once(at) {
            Some((before, after)) => (before, Some(after)),
            None => (text, None),
        };
        let (rest, default) = split(word, '=');
        let (rest, optional) = split(rest, '?');
        let (rest, kind) = split(rest, ':');
        let (name, in_hcl) = split(rest, '/');
        let kind = match kind.unwrap_or("text") {
            "text" => Kind::Text,
            "int" => Kind::Int,
            "bool" => Kind::Bool,
            "time" => Kind::Time,
            "texts" => Kind::Texts,
            "map" => Kind::Map,
            "headers" => Kind::Headers,
            "any" => Kind::Any,
            "foreign" => Kind::Foreign,
            list if list.starts_with('[') => Kind::List(list.trim_matches(['[', ']'])),
            named if named.starts_with('{') => Kind::Named(named.trim_matches(['{', '}'])),
            object => Kind::Object(object),
        };
        Field { name, in_hcl, kind, is_optional: optional.is_some(), default }
    }
}

fn fields_of(object: &str) -> &'static [Field] {
    &OBJECTS[object]
}

/// Go reads a field by its name in any case.
pub(super) fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, it)| it)
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Unlike indexing, it adds no field that is not there.
pub(super) fn items_mut<'a>(
    object: &'a mut Value,
    name: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten()
}

pub(super) fn take(object: &mut Value, name: &str) -> Option<Value> {
    object.as_object_mut()?.shift_remove(name)
}

pub(super) fn is_zero(value: &Value) -> bool {
    is_unset(value) || *value == false || *value == 0
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// A job with only the fields that are set, each under its proper name and of its proper type.
pub(super) struct Checked {
    pub job: Value,
    /// The fields that Nomad does not know, and passes over.
    pub unknown: Vec<String>,
}

impl Checked {
    pub(super) fn of(job: &Value) -> Result<Checked, String> {
        let mut checked = Checked { job: Value::Null, unknown: Vec::new() };
        checked.job = checked.object("Job", job, "Job")?;
        Ok(checked)
    }

    fn object(&mut self, object: &str, given: &Value, path: &str) -> Result<Value, String> {
        let (fields, mut found) = (fields_of(object), Map::new());
        for (key, value) in given.as_object().ok_or_else(|| format!("{path} is not an object"))? {
            let is_key = |name: &str| name.eq_ignore_ascii_case(key);
            let is_known =
                fields.iter().map(|it| it.name).chain(BOOKKEEPING.split(' ')).any(is_key);
            if !is_known && !is_zero(value) {
                self.unknown.push(format!("{path}.{key}"));
            }
        }
        for Field { name, kind, .. } in fields {
            let value = field(given, name);
            if !is_unset(value) {
                let value = self.value(*kind, value, &format!("{path}.{name}"))?;
                let is_empty = value.as_object().is_some_and(Map::is_empty);
                if !is_empty || matches!(kind, Kind::Object(_) | Kind::Foreign) {
                    found.insert((*name).into(), value);
                }
            }
        }
        Ok(found.into())
    }

    fn value(&mut self, kind: Kind, given: &Value, path: &str) -> Result<Value, String> {
        let each = match kind {
            Kind::Object(object) => return self.object(object, given, path),
            Kind::Foreign => return Ok(given.clone()),
            Kind::Text | Kind::Int | Kind::Bool | Kind::Time => {
                return scalar(kind, given).map_err(|wanted| format!("{path} is not {wanted}"));
            }
            Kind::Texts | Kind::Map => Kind::Text,
            Kind::Headers => Kind::Texts,
            Kind::Any => Kind::Foreign,
            Kind::List(object) | Kind::Named(object) => Kind::Object(object),
        };
        match (matches!(kind, Kind::Texts | Kind::List(_)), given) {
            (true, Value::Array(all)) => {
                let all = all.iter().enumerate();
                all.map(|(at, it)| self.value(each, it, &format!("{path}[{at}]"))).collect()
            }
            (false, Value::Object(all)) => {
                let entry = |(key, it): (&String, _)| {
                    Ok((key.clone(), self.value(each, it, &format!("{path}.{key}"))?))
                };
                all.iter().map(entry).collect::<Result<Map<_, _>, _>>().map(Value::from)
            }
            (true, _) => Err(format!("{path} is not a list")),
            (false, _) => Err(format!("{path} is not a map")),
        }
    }
}

/// With the conversions that HCL makes. An error says what was wanted.
fn scalar(kind: Kind, given: &Value) -> Result<Value, &'static str> {
    let written = match given {
        Value::String(text) => Some(text.clone()),
        Value::Null => Some(String::new()),
        Value::Number(_) | Value::Bool(_) => Some(given.to_string()),
        _ => None,
    };
    let whole = written.as_ref().and_then(|it| it.parse::<i64>().ok()).map(Value::from);
    match (kind, written.as_deref()) {
        (Kind::Bool, Some("true" | "1")) => Ok(true.into()),
        (Kind::Bool, Some("false" | "0")) => Ok(false.into()),
        (Kind::Bool, _) => Err("true or false"),
        (Kind::Int, _) => whole.ok_or("a whole number"),
        (Kind::Time, text) => {
            let millis = || orch_jobfile::parse_duration(text?).ok();
            let nanos = || i64::try_from(millis()?.0.checked_mul(NANOS_PER_MILLI)?).ok();
            whole.or_else(|| Some(nanos()?.into())).ok_or("a duration")
        }
        _ => written.map(Value::from).ok_or("text"),
    }
}

/// Gives a checked object every field: its default, its zero, or null.
pub(super) fn fill(object: &str, value: &mut Value) {
    let mut filled = Map::new();
    for Field { name, kind, is_optional, default, .. } in fields_of(object) {
        let mut own =
            take(value, name).filter(|it| !it.is_null()).unwrap_or(match (kind, default) {
                (Kind::Object(_), Some(_)) => Map::new().into(),
                (_, Some(text)) => {
                    scalar(*kind, &(*text).into()).expect("the table's defaults fit")
                }
                _ if *is_optional => Value::Null,
                (Kind::Text, _) => "".into(),
                (Kind::Int | Kind::Time, _) => 0.into(),
                (Kind::Bool, _) => false.into(),
                _ => Value::Null,
            });
        match (kind, &mut own) {
            (Kind::Object(inner), own @ Value::Object(_)) => fill(inner, own),
            (Kind::List(inner), Value::Array(all)) => all.iter_mut().for_each(|it| fill(inner, it)),
            (Kind::Named(inner), Value::Object(all)) => {
                all.values_mut().for_each(|it| fill(inner, it));
            }
            _ => {}
        }
        filled.insert((*name).into(), own);
    }
    *value = filled.into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_object_of_the_table_can_be_filled() {
        for (object, fields) in OBJECTS.iter() {
            fill(object, &mut json!({}));
            for field in fields {
                if let Kind::Object(inner) | Kind::List(inner) | Kind::Named(inner) = field.kind {
                    assert!(OBJECTS.contains_key(inner), "{inner}");
                }
            }
        }
    }
}
