//! Go's values, and what Go does with them.

use std::{collections::BTreeMap, rc::Rc};

use super::{Dialect, Halt, Options};

/// What a missing field prints as.
pub(super) const NO_VALUE: &str = "<no value>";

/// Cheap to copy, whatever its size.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Value {
    #[default]
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    List(Rc<[Value]>),
    Map(Rc<Map>),
    Struct(Rc<Struct>),
}

pub(super) type Entries = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Map {
    pub entries: Entries,
    pub kind: MapKind,
}

/// It decides what a key gives that the map lacks.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum MapKind {
    Any,
    Texts,
    /// The fields of one of orch's secrets, which are also under `data`, as in Vault's KV 2.
    SecretData,
    /// The items of a Nomad variable.
    Variable {
        metadata: Value,
        missing: Value,
    },
}

/// Unlike a map, it has no other fields than these.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Struct {
    pub fields: Vec<(&'static str, Value)>,
    /// What it stands for wherever text is wanted.
    pub text: Option<Rc<str>>,
}

impl Value {
    pub(super) fn map(entries: impl IntoIterator<Item = (String, Value)>, kind: MapKind) -> Value {
        Value::Map(Rc::new(Map { entries: entries.into_iter().collect(), kind }))
    }

    pub(super) fn texts(map: &BTreeMap<String, String>) -> Value {
        Value::map(map.iter().map(|(key, it)| (key.clone(), it.as_str().into())), MapKind::Texts)
    }

    pub(super) fn record(fields: impl Into<Vec<(&'static str, Value)>>) -> Value {
        Value::Struct(Rc::new(Struct { fields: fields.into(), text: None }))
    }

    pub(super) fn named(text: &str, fields: impl Into<Vec<(&'static str, Value)>>) -> Value {
        Value::Struct(Rc::new(Struct { fields: fields.into(), text: Some(text.into()) }))
    }

    /// With `floats`, whole numbers are floats too, as Go decodes them by default.
    pub(super) fn of_json(json: &serde_json::Value, floats: bool) -> Value {
        use serde_json::Value as Json;
        match json {
            Json::Null => Value::Nil,
            Json::Bool(flag) => Value::Bool(*flag),
            Json::Number(number) => match number.as_i64() {
                Some(whole) if !floats => Value::Int(whole),
                None if !floats && number.is_u64() => number.to_string().into(),
                _ => Value::Float(number.as_f64().unwrap_or_default()),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(|it| Value::of_json(it, floats)).collect(),
            Json::Object(map) => {
                let entries = map.iter().map(|(key, it)| (key.clone(), Value::of_json(it, floats)));
                Value::map(entries, MapKind::Any)
            }
        }
    }

    /// The text that it stands for, or else itself.
    pub(super) fn plain(&self) -> Value {
        match self {
            Value::Struct(it) => it.text.clone().map_or_else(|| self.clone(), Value::Text),
            _ => self.clone(),
        }
    }

    pub(super) fn as_float(&self) -> Option<f64> {
        match self {
            Value::Int(whole) => Some(*whole as f64),
            Value::Float(number) => Some(*number),
            _ => None,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Value {
        Value::Bool(flag)
    }
}

impl From<i64> for Value {
    fn from(whole: i64) -> Value {
        Value::Int(whole)
    }
}

impl From<Entries> for Value {
    fn from(entries: Entries) -> Value {
        Value::Map(Rc::new(Map { entries, kind: MapKind::Any }))
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Value {
        Value::List(items.into_iter().map(Into::into).collect())
    }
}

/// As an action prints it.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Nil => NO_VALUE.into(),
        _ => shown(value),
    }
}

/// As `%v` prints it.
pub(super) fn shown(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(" ");
    match value {
        Value::Nil => "<nil>".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(whole) => whole.to_string(),
        Value::Float(number) => shortest(*number, -4..6),
        Value::Text(text) => text.to_string(),
        Value::List(items) => format!("[{}]", joined(items.iter().map(shown).collect())),
        Value::Map(map) => {
            let pairs = map.entries.iter().map(|(key, value)| format!("{key}:{}", shown(value)));
            format!("map[{}]", joined(pairs.collect()))
        }
        Value::Struct(it) => match &it.text {
            Some(text) => text.to_string(),
            None => format!("{{{}}}", joined(it.fields.iter().map(|(_, it)| shown(it)).collect())),
        },
    }
}

/// With an exponent, unless that is among the `plain` ones.
pub(super) fn shortest(number: f64, plain: std::ops::Range<i32>) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(_, exponent)| exponent.parse().ok()) {
        Some(exponent) if plain.contains(&exponent) => number.to_string(),
        Some(_) => with_gos_exponent(&scientific),
        None if number.is_nan() => "NaN".into(),
        None => if number > 0.0 { "+Inf" } else { "-Inf" }.into(),
    }
}

/// `1e6` becomes `1e+06`.
pub(super) fn with_gos_exponent(scientific: &str) -> String {
    match scientific.split_once('e').map(|(digits, it)| (digits, it.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => scientific.into(),
    }
}

pub(super) fn is_true(value: &Value) -> bool {
    match value {
        Value::Nil => false,
        Value::Bool(flag) => *flag,
        Value::Int(_) | Value::Float(_) => value.as_float() != Some(0.0),
        Value::Text(text) => !text.is_empty(),
        Value::List(items) => !items.is_empty(),
        Value::Map(map) => !map.entries.is_empty(),
        Value::Struct(_) => true,
    }
}

pub(super) fn equal(left: &Value, right: &Value) -> bool {
    match (left.plain(), right.plain()) {
        (Value::Int(whole), Value::Float(number)) | (Value::Float(number), Value::Int(whole)) => {
            whole as f64 == number
        }
        (left, right) => left == right,
    }
}

pub(super) fn whole(value: &Value) -> Result<i64, Halt> {
    match value {
        Value::Int(whole) => Ok(*whole),
        Value::Float(number) if number.fract() == 0.0 => Ok(*number as i64),
        _ => Err("it needs a whole number".into()),
    }
}

pub(super) fn list(value: &Value) -> Result<&[Value], Halt> {
    match value {
        Value::List(items) => Ok(items),
        _ => Err("it needs a list".into()),
    }
}

pub(super) fn entries(value: &Value) -> Result<&Entries, Halt> {
    match value {
        Value::Map(map) => Ok(&map.entries),
        _ => Err("it needs a map".into()),
    }
}

impl Map {
    pub(super) fn get(&self, key: &str) -> Value {
        self.find(key).unwrap_or_else(|| match &self.kind {
            MapKind::Any | MapKind::SecretData => Value::Nil,
            MapKind::Texts => "".into(),
            MapKind::Variable { missing, .. } => missing.clone(),
        })
    }

    fn find(&self, key: &str) -> Option<Value> {
        let is_nested = key == "data" && self.kind == MapKind::SecretData;
        self.entries.get(key).cloned().or_else(|| is_nested.then(|| self.entries.clone().into()))
    }

    /// Those of a Nomad variable. The first two work on any map.
    fn method(&self, name: &str) -> Option<Value> {
        let all = self.entries.iter().map(|(key, item)| (key, item.plain()));
        Some(match (name, &self.kind) {
            ("Keys", _) => all.map(|(key, _)| key.as_str()).collect(),
            ("Tuples", _) => all
                .map(|(key, it)| Value::record([("K", key.as_str().into()), ("V", it)]))
                .collect(),
            ("Values", MapKind::Variable { .. }) => all.map(|(_, item)| item).collect(),
            ("ItemsMap", MapKind::Variable { .. }) => {
                Value::map(all.map(|(key, item)| (key.clone(), item)), MapKind::Any)
            }
            ("Metadata", MapKind::Variable { metadata, .. }) => metadata.clone(),
            ("Parent", MapKind::Variable { metadata: metadata @ Value::Struct(own), .. }) => {
                let more = [("Items", self.entries.clone().into()), ("Metadata", metadata.clone())];
                Value::record([&own.fields[..], &more[..]].concat())
            }
            _ => return None,
        })
    }
}

pub(super) fn field(value: &Value, name: &str, options: Options) -> Result<Value, Halt> {
    let fails = |why: String| Err(Halt::Failed(why));
    let is_lenient = options.dialect == Dialect::Native && !options.error_on_missing_key;
    match value {
        Value::Map(map) => match map.find(name).or_else(|| map.method(name)) {
            Some(found) => Ok(found),
            None if options.error_on_missing_key => fails(format!("the map has no key {name}")),
            None => Ok(map.get(name)),
        },
        Value::Struct(it) => match it.fields.iter().find(|(own, _)| *own == name) {
            Some((_, found)) => Ok(found.clone()),
            None => {
                let names: Vec<&str> = it.fields.iter().map(|(own, _)| *own).collect();
                fails(format!("there is no field {name}, only {}", names.join(", ")))
            }
        },
        Value::Nil if is_lenient => Ok(Value::Nil),
        Value::Nil => fails(format!("what should have the field {name} is missing")),
        _ if name == "Value" => Ok(value.clone()),
        _ => fails(format!("only a map has a field such as {name}")),
    }
}

/// Whether [`field`] has made the value, and not just found it.
pub(super) fn is_computed(of: &Value, name: &str) -> bool {
    matches!(of, Value::Map(map) if !map.entries.contains_key(name))
}

/// Takes from `left` about the bytes that it would take if nothing were shared.
pub(super) fn weigh(value: &Value, depth_left: u32, left: &mut usize) -> Result<(), Halt> {
    let own = match value {
        Value::Text(text) => text.len(),
        Value::Map(map) => map.entries.keys().map(String::len).sum(),
        Value::Struct(it) => it.text.as_ref().map_or(0, |text| text.len()),
        _ => 0,
    };
    *left = left.checked_sub(own + STEP_BYTES).ok_or("it takes too much work")?;
    let mut inner = |value: &Value| {
        weigh(value, depth_left.checked_sub(1).ok_or("a value nests too deep")?, left)
    };
    match value {
        Value::List(items) => items.iter().try_for_each(inner),
        Value::Map(map) => map.entries.values().try_for_each(inner),
        Value::Struct(it) => it.fields.iter().try_for_each(|(_, value)| inner(value)),
        _ => Ok(()),
    }
}

/// What the smallest value, or one step, counts for.
pub(super) const STEP_BYTES: usize = 72;
