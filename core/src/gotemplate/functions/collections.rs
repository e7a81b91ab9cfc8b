//! consul-template's functions on lists and maps, and its scratch pad.

use std::collections::BTreeMap;

use super::{Context, Function, Kind, function, of_kind, short_list, text::parse_int};
use crate::gotemplate::{
    Halt, Options,
    value::{Entries, MapKind, Value, entries, equal, field, is_true, list, text, whole},
};

const MAX_KEY_DEPTH: usize = 64;

pub(super) static FUNCTIONS: &[Function] = &[
    function("loop", 1..=2, |a, _| {
        let number = |it: &Value| whole(it).or_else(|_| parse_int(it));
        let start = if a.len() == 2 { number(&a[0])? } else { 0 };
        short_list(start..number(&a[a.len() - 1])?)
    }),
    function("contains", 2..=2, |a, _| Ok(contains(&a[1], &a[0]).into())),
    function("in", 2..=2, |a, _| Ok(contains(&a[0], &a[1]).into())),
    function("containsAll", 2..=2, |a, _| Ok((!found(a)?.contains(&false)).into())),
    function("containsAny", 2..=2, |a, _| Ok(found(a)?.contains(&true).into())),
    function("containsNone", 2..=2, |a, _| Ok((!found(a)?.contains(&true)).into())),
    function("containsNotAll", 2..=2, |a, _| Ok(found(a)?.contains(&false).into())),
    function("byKey", 1..=1, |a, _| by_key(&a[0])),
    function("byTag", 1..=1, |a, _| {
        grouped(&a[0], |it| Ok(list(&part(it, "Tags")?)?.iter().map(text).collect()))
    }),
    function("byPort", 1..=1, |a, _| grouped(&a[0], |it| Ok(vec![text(&part(it, "Port")?)]))),
    function("byMeta", 2..=2, |a, _| grouped(&a[1], |it| Ok(vec![meta_key(&text(&a[0]), it)?]))),
    function("explode", 1..=1, |a, _| {
        let pair = |it: &Value| Ok((text(&part(it, "Key")?), part(it, "Value")?));
        exploded(list(&a[0])?.iter().map(pair).collect::<Result<_, Halt>>()?, 0)
    }),
    function("explodeMap", 1..=1, |a, _| {
        exploded(entries(&a[0])?.clone().into_iter().collect(), 0)
    }),
    function("mergeMap", 2..=2, |a, _| merged(&a[0], &a[1], false)),
    function("mergeMapWithOverride", 2..=2, |a, _| merged(&a[0], &a[1], true)),
    function("scratch.Key", 1..=1, |a, it| Ok(it.scratch.contains_key(&text(&a[0])).into())),
    of_kind(Kind::Outside, "scratch.Get", 1..=1, |a, it| Ok(kept(a, it))),
    of_kind(Kind::Outside, "scratch.MapValues", 1..=1, |a, it| {
        Ok(entries(&kept(a, it)).into_iter().flat_map(Entries::values).cloned().collect())
    }),
    function("scratch.Set", 2..=2, |a, it| Ok(set(&mut it.scratch, a, true))),
    function("scratch.SetX", 2..=2, |a, it| Ok(set(&mut it.scratch, a, false))),
    function("scratch.MapSet", 3..=3, |a, it| set_in_map(&mut it.scratch, a, true)),
    function("scratch.MapSetX", 3..=3, |a, it| set_in_map(&mut it.scratch, a, false)),
];

fn part(of: &Value, name: &str) -> Result<Value, Halt> {
    field(of, name, Options::default())
}

pub(super) fn contains(whole: &Value, part: &Value) -> bool {
    match whole.plain() {
        Value::List(items) => items.iter().any(|item| equal(item, part)),
        Value::Text(all) => all.contains(&text(part)),
        _ => false,
    }
}

fn found(arguments: &[Value]) -> Result<Vec<bool>, Halt> {
    Ok(list(&arguments[0])?.iter().map(|it| contains(&arguments[1], it)).collect())
}

fn grouped(all: &Value, keys: impl Fn(&Value) -> Result<Vec<String>, Halt>) -> Result<Value, Halt> {
    let mut groups = BTreeMap::<String, Vec<Value>>::new();
    for item in list(all)? {
        keys(item)?.into_iter().for_each(|key| groups.entry(key).or_default().push(item.clone()));
    }
    let groups = groups.into_iter().map(|(key, items)| (key, Value::List(items.into())));
    Ok(Value::map(groups, MapKind::Any))
}

fn meta_key(names: &str, instance: &Value) -> Result<String, Halt> {
    let meta = part(instance, "ServiceMeta")?;
    let of_name = |name: &str| {
        let value = entries(&meta)?.get(name.trim_end_matches("|int")).filter(|it| is_true(it));
        let plain = match (value, name.ends_with("|int")) {
            (value, true) => format!("{:05}", value.map_or(Ok(0), parse_int)?),
            (Some(value), false) => text(value),
            (None, false) => format!("_no_{name}_"),
        };
        Ok(plain.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"))
    };
    Ok(names.split(',').take(super::MANY).map(of_name).collect::<Result<Vec<_>, Halt>>()?.join("_"))
}

/// By the first step of their keys, which they then lack.
fn by_key(pairs: &Value) -> Result<Value, Halt> {
    let mut folders = BTreeMap::<String, Entries>::new();
    for pair in list(pairs)? {
        let key = text(&part(pair, "Key")?);
        if let Some((top, rest)) = key.split_once('/').filter(|(_, rest)| !rest.is_empty()) {
            let (path, value) = (part(pair, "Path")?, part(pair, "Value")?);
            let pair = Value::record([("Path", path), ("Key", rest.into()), ("Value", value)]);
            folders.entry(top.into()).or_default().insert(rest.into(), pair);
        }
    }
    Ok(Value::map(folders.into_iter().map(|(top, pairs)| (top, pairs.into())), MapKind::Any))
}

fn exploded(pairs: Vec<(String, Value)>, depth: usize) -> Result<Value, Halt> {
    if depth > MAX_KEY_DEPTH {
        return Err("a key has too many steps".into());
    }
    let (mut map, mut folders) = (Entries::new(), BTreeMap::<String, Vec<_>>::new());
    for (key, value) in pairs {
        match key.split_once('/') {
            Some((top, rest)) => folders.entry(top.into()).or_default().push((rest.into(), value)),
            None if key.is_empty() => {}
            None => drop(map.insert(key, value)),
        }
    }
    for (top, pairs) in folders {
        if map.insert(top, exploded(pairs, depth + 1)?).is_some() {
            return Err("a key is both a value and a folder".into());
        }
    }
    Ok(map.into())
}

fn merged(own: &Value, other: &Value, overrides: bool) -> Result<Value, Halt> {
    let mut map = entries(own)?.clone();
    for (key, new) in entries(other)? {
        let value = match (map.get(key), new) {
            (Some(old @ Value::Map(_)), Value::Map(_)) => merged(old, new, overrides)?,
            (Some(old), _) if !overrides && is_true(old) => continue,
            _ => new.clone(),
        };
        map.insert(key.clone(), value);
    }
    Ok(map.into())
}

fn kept(arguments: &[Value], context: &Context) -> Value {
    context.scratch.get(&text(&arguments[0])).cloned().unwrap_or_default()
}

fn set(map: &mut Entries, arguments: &[Value], replaces: bool) -> Value {
    let key = text(&arguments[0]);
    if replaces || !map.contains_key(&key) {
        map.insert(key, arguments[1].clone());
    }
    "".into()
}

fn set_in_map(scratch: &mut Entries, arguments: &[Value], replaces: bool) -> Result<Value, Halt> {
    let held = scratch.entry(text(&arguments[0])).or_insert_with(|| Entries::new().into());
    let Value::Map(map) = held else { return Err("it needs a map".into()) };
    Ok(set(&mut std::rc::Rc::make_mut(map).entries, &arguments[1..], replaces))
}
