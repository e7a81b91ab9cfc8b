//! A map of fields being written, and how amounts are spelled in it.

use orch_core::{Millis, format_cores};
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(Default)]
pub(super) struct Tree(Map<String, Value>);

/// The map that `write` fills.
pub(super) fn tree(write: impl FnOnce(&mut Tree)) -> Value {
    let mut tree = Tree::default();
    write(&mut tree);
    Value::Object(tree.0)
}

impl Tree {
    pub(super) fn put(&mut self, name: &str, value: impl Serialize) {
        self.0.insert(name.into(), json!(value));
    }

    pub(super) fn unless<T: Serialize>(&mut self, name: &str, value: T, default: T) {
        if json!(value) != json!(default) {
            self.put(name, value);
        }
    }

    /// Unless it is none, false, 0 or empty.
    pub(super) fn some(&mut self, name: &str, value: impl Serialize) {
        let value = json!(value);
        if ![json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(&value)
        {
            self.put(name, value);
        }
    }

    /// Unless it is none.
    pub(super) fn given(&mut self, name: &str, value: Option<impl Serialize>) {
        value.into_iter().for_each(|value| self.put(name, value));
    }

    pub(super) fn span(&mut self, name: &str, value: Millis, default: Millis) {
        self.unless(name, duration(value), duration(default));
    }

    pub(super) fn section(&mut self, name: &str, write: impl FnOnce(&mut Tree)) {
        self.some(name, tree(write));
    }

    pub(super) fn list<T>(&mut self, name: &str, items: &[T], write: impl FnMut(&T) -> Value) {
        self.some(name, Vec::from_iter(items.iter().map(write)));
    }
}

pub(super) fn by_name<'a, K: ToString + 'a, T: 'a>(
    entries: impl IntoIterator<Item = (&'a K, &'a T)>,
    mut write: impl FnMut(&K, &T) -> Value,
) -> Value {
    entries.into_iter().map(|(name, item)| (name.to_string(), write(name, item))).collect()
}

/// A map that has only this field is written as the field's value.
pub(super) fn or_only(field: &str, map: Value) -> Value {
    let only = map.as_object().filter(|fields| fields.len() == 1).and_then(|it| it.get(field));
    only.cloned().unwrap_or(map)
}

/// Exactly, unlike the way that a duration is shown.
pub(super) fn duration(Millis(mut rest): Millis) -> String {
    let mut text = String::new();
    for (size, unit) in [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")]
    {
        text.extend((rest >= size).then(|| format!("{}{unit}", rest / size)));
        rest %= size;
    }
    if text.is_empty() { "0s".into() } else { text }
}

pub(super) fn size(bytes: u64) -> String {
    let binary = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let decimal = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1000, "kB")];
    let exact = binary
        .into_iter()
        .chain(decimal)
        .filter(|(unit, _)| bytes > 0 && bytes.is_multiple_of(*unit));
    let (unit, word) = exact.max().unwrap_or((1, "B"));
    format!("{}{word}", bytes / unit)
}

pub(super) fn cores(millis: u64) -> Value {
    let text = format_cores(millis);
    text.parse().map_or(Value::String(text), Value::Number)
}

pub(super) fn command(words: &[String]) -> Value {
    match words {
        [shell, flag, line] if shell == "/bin/sh" && flag == "-c" && !line.trim().is_empty() => {
            json!(line)
        }
        _ => json!(words),
    }
}

pub(super) fn count_or_unlimited(count: Option<u32>) -> Value {
    count.map_or(json!("unlimited"), Value::from)
}
