//! The kinds of value that fields have: how each is read, written and described.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    str::FromStr,
};

use orch_core::{Millis, Name, format_cores, spec::Signal};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    problem::Fault,
    read::{
        fields::{Reading, entries},
        scalars::{self, is_word, whole_or},
        yaml::{self, Node},
    },
};

pub(super) trait Kind<T> {
    fn read(&self, reading: &mut Reading, node: &Node) -> Result<T, Fault>;
    fn write(&self, value: &T) -> Value;
    fn schema(&self) -> Value;
}

pub(super) fn kind<T>(
    read: impl Fn(&mut Reading, &Node) -> Result<T, Fault>,
    write: impl Fn(&T) -> Value,
    schema: impl Fn() -> Value,
) -> impl Kind<T> {
    Parts(read, write, schema)
}

struct Parts<R, W, S>(R, W, S);

impl<T, R, W, S> Kind<T> for Parts<R, W, S>
where
    R: Fn(&mut Reading, &Node) -> Result<T, Fault>,
    W: Fn(&T) -> Value,
    S: Fn() -> Value,
{
    fn read(&self, reading: &mut Reading, node: &Node) -> Result<T, Fault> {
        (self.0)(reading, node)
    }

    fn write(&self, value: &T) -> Value {
        (self.1)(value)
    }

    fn schema(&self) -> Value {
        (self.2)()
    }
}

/// A kind that is made of another.
pub(super) fn around<T, U>(
    inner: impl Kind<T>,
    read: impl Fn(&dyn Kind<T>, &mut Reading, &Node) -> Result<U, Fault>,
    write: impl Fn(&dyn Kind<T>, &U) -> Value,
    schema: fn(Value) -> Value,
) -> impl Kind<U> {
    let inner = Rc::new(inner);
    let (reader, writer) = (inner.clone(), inner.clone());
    kind(
        move |reading, node| read(&*reader, reading, node),
        move |value| write(&*writer, value),
        move || schema(inner.schema()),
    )
}

/// A scalar that is written as serde has it.
pub(super) fn scalar<T: Serialize>(
    read: impl Fn(&Node) -> Result<T, Fault>,
    schema: impl Fn() -> Value,
) -> impl Kind<T> {
    kind(move |_, node| read(node), |value| json!(value), schema)
}

/// The reader takes any scalar as the text that was written.
pub(super) fn any_text() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

pub(super) fn any_of(one: Value, other: Value) -> Value {
    json!({"anyOf": [one, other]})
}

fn amount(examples: [&str; 2]) -> Value {
    json!({"type": ["string", "number"], "examples": examples})
}

pub(super) fn text() -> impl Kind<String> {
    scalar(scalars::owned, any_text)
}

pub(super) fn name() -> impl Kind<Name> {
    scalar(scalars::name, any_text)
}

pub(super) fn flag() -> impl Kind<bool> {
    scalar(scalars::flag, || json!({"type": "boolean"}))
}

pub(super) fn whole() -> impl Kind<u32> {
    number("a whole number")
}

pub(super) fn number<T: TryFrom<u64> + Serialize>(wanted: &str) -> impl Kind<T> {
    scalar(move |node| whole_or(node, wanted), || json!({"type": "integer", "minimum": 0}))
}

pub(super) fn word<T: FromStr + Serialize>(
    what: &'static str,
    words: &'static [&'static str],
) -> impl Kind<T> {
    scalar(move |node| scalars::word(node, what, words), move || json!({"enum": words}))
}

pub(super) fn read_signal(node: &Node) -> Result<Signal, Fault> {
    let short = Signal::WORDS.iter().find(|word| is_word(node, word.trim_start_matches("SIG")));
    let short = short.and_then(|word| word.parse().ok());
    short.map_or_else(|| scalars::word(node, "signal", Signal::WORDS), Ok)
}

pub(super) fn signal() -> impl Kind<Signal> {
    scalar(read_signal, || json!({"type": "string", "examples": Signal::WORDS}))
}

/// Written exactly, unlike the way that a duration is shown.
pub(super) fn duration() -> impl Kind<Millis> {
    let write = |&Millis(mut rest): &Millis| {
        let mut text = String::new();
        for (size, unit) in
            [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")]
        {
            text.extend((rest >= size).then(|| format!("{}{unit}", rest / size)));
            rest %= size;
        }
        if text.is_empty() { "0s".into() } else { text.into() }
    };
    kind(|_, node| scalars::duration(node), write, || amount(["30s", "1h30m"]))
}

pub(super) fn size() -> impl Kind<u64> {
    let write = |&bytes: &u64| {
        let binary = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
        let decimal = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1000, "kB")];
        let units = binary.into_iter().chain(decimal);
        let exact = units.filter(|(unit, _)| bytes > 0 && bytes.is_multiple_of(*unit));
        let (unit, word) = exact.max().unwrap_or((1, "B"));
        format!("{}{word}", bytes / unit).into()
    };
    kind(|_, node| scalars::size(node), write, || amount(["64MiB", "1.5GiB"]))
}

pub(super) fn cores() -> impl Kind<u64> {
    thousandths(scalars::cores)
}

pub(super) fn thousandths(read: impl Fn(&Node) -> Result<u64, Fault>) -> impl Kind<u64> {
    let write = |&millis: &u64| {
        let text = format_cores(millis);
        text.parse().map_or(Value::String(text), Value::Number)
    };
    kind(move |_, node| read(node), write, || amount(["0.25", "2"]))
}

/// A list of arguments, or a line for the shell.
pub(super) fn command() -> impl Kind<Vec<String>> {
    let write = |words: &Vec<String>| match &words[..] {
        [shell, flag, line] if shell == "/bin/sh" && flag == "-c" && !line.trim().is_empty() => {
            json!(line)
        }
        _ => json!(words),
    };
    kind(read_command, write, || texts().schema())
}

pub(super) fn read_command(reading: &mut Reading, node: &Node) -> Result<Vec<String>, Fault> {
    match &node.value {
        yaml::Value::Scalar { text, .. } if text.trim().is_empty() => Ok(Vec::new()),
        yaml::Value::Scalar { text, .. } => {
            Ok(vec!["/bin/sh".into(), "-c".into(), text.to_string()])
        }
        yaml::Value::List(items) => {
            let argument = |(index, item): (usize, &Node)| {
                let read = |_: &mut Reading| match item.is_blank() {
                    true => {
                        Err(item.expected("an argument").suggest("write \"\" for an empty one"))
                    }
                    false => scalars::owned(item),
                };
                reading.value(&index.to_string(), item.at, read).unwrap_or_else(|| "?".into())
            };
            Ok(items.iter().enumerate().map(argument).collect())
        }
        yaml::Value::Map(_) => Err(node.expected("a list of arguments, or a line for the shell")),
    }
}

pub(super) fn some<T>(inner: impl Kind<T>) -> impl Kind<Option<T>> {
    around(
        inner,
        |inner, reading, node| inner.read(reading, node).map(Some),
        |inner, value| value.as_ref().map_or(Value::Null, |it| inner.write(it)),
        |schema| schema,
    )
}

/// With a word that stands for none, such as `unlimited`.
pub(super) fn or_none<T>(word: &'static str, inner: impl Kind<T>) -> impl Kind<Option<T>> {
    let inner = Rc::new(some(inner));
    let (reader, writer) = (inner.clone(), inner.clone());
    kind(
        move |reading, node| {
            if is_word(node, word) { Ok(None) } else { reader.read(reading, node) }
        },
        move |value| if value.is_none() { word.into() } else { writer.write(value) },
        move || any_of(inner.schema(), json!({"enum": [word]})),
    )
}

/// One item may stand for a list of it.
pub(super) fn list<T>(item: impl Kind<T>) -> impl Kind<Vec<T>> {
    around(
        item,
        |item, reading, node| Ok(reading.list(node, |it, node| item.read(it, node))),
        |item, items: &Vec<T>| items.iter().map(|it| item.write(it)).collect(),
        |item| any_of(json!({"type": "array", "items": item}), item),
    )
}

pub(super) fn set<T: Ord + Clone>(item: impl Kind<T>) -> impl Kind<BTreeSet<T>> {
    around(
        list(item),
        |list, reading, node| list.read(reading, node).map(BTreeSet::from_iter),
        |list, items| list.write(&items.iter().cloned().collect()),
        |schema| schema,
    )
}

pub(super) fn texts() -> impl Kind<Vec<String>> {
    list(text())
}

pub(super) fn map_schema(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": value})
}

fn write_map<K: ToString, T>(value: &dyn Kind<T>, map: &BTreeMap<K, T>) -> Value {
    map.iter().map(|(key, it)| (key.to_string(), value.write(it))).collect()
}

pub(super) fn map<T>(wanted: &'static str, value: impl Kind<T>) -> impl Kind<BTreeMap<String, T>> {
    let read = move |value: &dyn Kind<T>, reading: &mut Reading, node: &Node| {
        let entries = entries(node, wanted)?.iter().filter_map(|entry| {
            let read = reading.value(&entry.key, entry.at, |it| value.read(it, &entry.value));
            Some((entry.key.to_string(), read?))
        });
        Ok(entries.collect())
    };
    around(value, read, write_map, map_schema)
}

pub(super) fn text_map() -> impl Kind<BTreeMap<String, String>> {
    map("a map of `name: value`", text())
}

/// A map whose keys are names. Each value's kind may depend on its name.
pub(super) fn named<T, K: Kind<T>>(
    wanted: &'static str,
    value: impl Fn(&Name) -> K + Copy,
) -> impl Kind<BTreeMap<Name, T>> {
    kind(
        move |reading, node| {
            reading.named(node, wanted, |it, name, node| value(name).read(it, node))
        },
        move |map| map.iter().map(|(name, it)| (name.to_string(), value(name).write(it))).collect(),
        move || map_schema(value(&Name::DEFAULT).schema()),
    )
}
