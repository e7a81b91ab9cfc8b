//! Nomad's functions of values. One whose result can dwarf its arguments checks the size first.

use std::{collections::BTreeSet, ops::RangeInclusive};

use base64::prelude::*;
use md5::{Digest, Md5};
use orch_core::model::pattern::Pattern;
use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256, SHA512};
use serde_json::{Map, Value};
use unicode_segmentation::UnicodeSegmentation;

use super::{
    cidr, crypto, dates, formats,
    types::unified,
    value::{
        TOO_LARGE, as_set, entries, expected, fitting, from_float, item, list, map, number, text,
        texts, whole,
    },
};

const MAX_RANGE_ITEMS: usize = 1024;
const MAX_REGEX_BYTES: usize = 64 << 10;
/// The steps of one call.
const MAX_REGEX_WORK: usize = 16 << 20;
const ANY: usize = usize::MAX;

pub(super) type Answer = Result<Value, String>;
type Function = (&'static str, RangeInclusive<usize>, fn(&[Value]) -> Answer);

pub(super) static FUNCTIONS: &[Function] = &[
    ("abs", 1..=1, |a| from_float(number(&a[0])?.abs())),
    ("ceil", 1..=1, |a| from_float(number(&a[0])?.ceil())),
    ("floor", 1..=1, |a| from_float(number(&a[0])?.floor())),
    ("log", 2..=2, |a| from_float(number(&a[0])?.log(number(&a[1])?))),
    ("pow", 2..=2, |a| from_float(number(&a[0])?.powf(number(&a[1])?))),
    ("signum", 1..=1, |a| Ok(whole(&a[0])?.signum().into())),
    ("max", 1..=ANY, |a| from_float(numbers(a)?.into_iter().fold(f64::MIN, f64::max))),
    ("min", 1..=ANY, |a| from_float(numbers(a)?.into_iter().fold(f64::MAX, f64::min))),
    ("parseint", 2..=2, parse_whole),
    ("chomp", 1..=1, |a| Ok(text(&a[0])?.trim_end_matches(['\r', '\n']).into())),
    ("format", 1..=ANY, |a| formats::format(&text(&a[0])?, &a[1..]).map(Value::from)),
    ("formatlist", 1..=ANY, formats::format_list),
    ("indent", 2..=2, |a| {
        let margin = " ".repeat(fitting(count(&a[0])?)?);
        join(text(&a[1])?.split('\n'), &format!("\n{margin}"))
    }),
    ("join", 2..=ANY, |a| join(texts(&concat(&a[1..])?)?.iter().map(|it| &**it), &text(&a[0])?)),
    ("lower", 1..=1, |a| Ok(recased(&text(&a[0])?, char::to_lowercase).into())),
    ("upper", 1..=1, |a| Ok(recased(&text(&a[0])?, char::to_uppercase).into())),
    ("title", 1..=1, |a| {
        let text = text(&a[0])?;
        let words = text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
        let halves = words.map(|word| word.split_at(word.ceil_char_boundary(1)));
        Ok(halves
            .map(|(first, rest)| recased(first, char::to_uppercase) + rest)
            .collect::<String>()
            .into())
    }),
    ("replace", 3..=3, |a| join(text(&a[0])?.split(&text(&a[1])?), &text(&a[2])?)),
    ("regex_replace", 3..=3, regex_replace),
    ("split", 2..=2, |a| {
        let (separator, text) = (text(&a[0])?, text(&a[1])?);
        Ok(text.split(&separator).filter(|it| !(separator.is_empty() && it.is_empty())).collect())
    }),
    ("strlen", 1..=1, |a| Ok(text(&a[0])?.graphemes(true).count().into())),
    ("strrev", 1..=1, reverse),
    ("substr", 3..=3, |a| {
        let (text, offset) = (text(&a[0])?, whole(&a[1])?);
        let start =
            if offset < 0 { (text.graphemes(true).count() as i64 + offset).max(0) } else { offset };
        let length = usize::try_from(whole(&a[2])?).unwrap_or(ANY);
        Ok(text.graphemes(true).skip(start as usize).take(length).collect::<String>().into())
    }),
    ("trim", 2..=2, |a| {
        let cut: BTreeSet<char> = text(&a[1])?.chars().collect();
        Ok(text(&a[0])?.trim_matches(|c| cut.contains(&c)).into())
    }),
    ("trimprefix", 2..=2, |a| {
        let all = text(&a[0])?;
        Ok(all.strip_prefix(&text(&a[1])?).unwrap_or(&all).into())
    }),
    ("trimsuffix", 2..=2, |a| {
        let all = text(&a[0])?;
        Ok(all.strip_suffix(&text(&a[1])?).unwrap_or(&all).into())
    }),
    ("trimspace", 1..=1, |a| Ok(text(&a[0])?.trim().into())),
    ("chunklist", 2..=2, |a| {
        let size = Some(count(&a[1])?).filter(|size| *size > 0).unwrap_or(ANY);
        Ok(list(&a[0])?.chunks(size).collect())
    }),
    ("coalesce", 1..=ANY, |a| {
        Ok(unified(a).into_iter().find(|it| !it.is_null()).ok_or("all are null")?)
    }),
    ("coalescelist", 1..=ANY, |a| {
        let is_filled = |it: &&Value| list(it).is_ok_and(|it| !it.is_empty());
        Ok(a.iter().find(is_filled).ok_or("all are empty")?.clone())
    }),
    ("compact", 1..=1, |a| {
        Ok(list(&a[0])?.iter().filter(|it| !it.is_null() && *it != "").cloned().collect())
    }),
    ("concat", 1..=ANY, concat),
    ("contains", 2..=2, |a| Ok(list(&a[0])?.contains(&a[1]).into())),
    ("distinct", 1..=1, |a| {
        let mut seen = BTreeSet::new();
        Ok(unified(list(&a[0])?).into_iter().filter(|it| seen.insert(formats::json(it))).collect())
    }),
    ("element", 2..=2, |a| {
        let items = list(&a[0])?;
        let at = whole(&a[1])?.checked_rem_euclid(items.len() as i64).ok_or("the list is empty")?;
        Ok(items[at as usize].clone())
    }),
    ("flatten", 1..=1, |a| list(&a[0]).map(|items| flatten(items).into())),
    ("index", 2..=2, |a| item(&a[0], &a[1]).cloned()),
    ("keys", 1..=1, |a| Ok(entries(a[0].clone())?.into_iter().map(|it| it.0).collect())),
    ("values", 1..=1, |a| Ok(entries(a[0].clone())?.into_iter().map(|it| it.1).collect())),
    ("length", 1..=1, |a| match &a[0] {
        Value::Object(fields) => Ok(fields.len().into()),
        other => Ok(list(other)?.len().into()),
    }),
    ("lookup", 2..=3, |a| {
        Ok(map(&a[0])?.get(&text(&a[1])?).or(a.get(2)).ok_or("there is no such key")?.clone())
    }),
    ("merge", 0..=ANY, |a| {
        let maps: Result<Vec<_>, _> = a.iter().filter(|it| !it.is_null()).map(map).collect();
        Ok(maps?.into_iter().flat_map(Map::clone).collect())
    }),
    ("range", 1..=3, range),
    ("reverse", 1..=1, reverse),
    ("setintersection", 1..=ANY, |a| {
        let mut common = list(&a[0])?.to_vec();
        for other in &a[1..] {
            let other: BTreeSet<String> = list(other)?.iter().map(formats::json).collect();
            common.retain(|it| other.contains(&formats::json(it)));
        }
        Ok(as_set(common))
    }),
    ("setproduct", 2..=16, product),
    ("setunion", 1..=ANY, |a| Ok(as_set(unified(list(&concat(a)?)?)))),
    ("slice", 3..=3, |a| {
        Ok(list(&a[0])?.get(count(&a[1])?..count(&a[2])?).ok_or("that is outside the list")?.into())
    }),
    ("sort", 1..=1, |a| {
        let mut sorted = texts(&a[0])?;
        sorted.sort();
        Ok(sorted.into())
    }),
    ("zipmap", 2..=2, |a| match (texts(&a[0])?, list(&a[1])?) {
        (keys, values) if keys.len() != values.len() => Err("the lists differ in length".into()),
        (keys, values) => Ok(keys.into_iter().zip(values.to_vec()).collect()),
    }),
    ("base64encode", 1..=1, |a| Ok(BASE64_STANDARD.encode(text(&a[0])?).into())),
    ("base64decode", 1..=1, |a| {
        let bytes = BASE64_STANDARD.decode(text(&a[0])?.replace(['\r', '\n'], "")).ok();
        Ok(bytes
            .and_then(|it| String::from_utf8(it).ok())
            .ok_or("that is not base64 of text")?
            .into())
    }),
    ("jsonencode", 1..=1, |a| Ok(formats::json(&a[0]).into())),
    ("jsondecode", 1..=1, |a| formats::from_json(&text(&a[0])?)),
    ("csvdecode", 1..=1, |a| formats::from_csv(&text(&a[0])?)),
    ("yamlencode", 1..=1, |a| Ok(formats::yaml(&a[0]).into())),
    ("yamldecode", 1..=1, |a| formats::from_yaml(&text(&a[0])?)),
    ("urlencode", 1..=1, |a| Ok(formats::in_query(&text(&a[0])?).into())),
    ("md5", 1..=1, |a| Ok(hex(&Md5::digest(text(&a[0])?)).into())),
    ("sha1", 1..=1, |a| hashed(&SHA1, &a[0])),
    ("sha256", 1..=1, |a| hashed(&SHA256, &a[0])),
    ("sha512", 1..=1, |a| hashed(&SHA512, &a[0])),
    ("uuidv5", 2..=2, uuid_v5),
    ("rsadecrypt", 2..=2, crypto::decrypt),
    ("timeadd", 2..=2, dates::add),
    ("formatdate", 2..=2, dates::format),
    ("basename", 1..=1, |a| {
        let path = text(&a[0])?;
        let last = path.rsplit('/').find(|part| !part.is_empty());
        Ok(last.unwrap_or(if path.is_empty() { "." } else { "/" }).into())
    }),
    ("dirname", 1..=1, |a| {
        let path = text(&a[0])?;
        Ok(clean_path(&path[..path.rfind('/').map_or(0, |slash| slash + 1)]).into())
    }),
    ("cidrnetmask", 1..=1, cidr::netmask),
    ("cidrhost", 2..=2, cidr::host),
    ("cidrsubnet", 3..=3, cidr::subnet),
    ("cidrsubnets", 1..=ANY, cidr::subnets),
];

fn count(value: &Value) -> Result<usize, String> {
    usize::try_from(whole(value)?).map_err(|_| expected("0 or more", value))
}

/// As in Go, a letter never becomes two.
fn recased<I: ExactSizeIterator<Item = char>>(text: &str, recase: fn(char) -> I) -> String {
    let one = |c| Some(recase(c)).filter(|it| it.len() == 1).and_then(|mut it| it.next());
    text.chars().map(|c| one(c).unwrap_or(c)).collect()
}

/// Above base 36, capitals are the digits after `z`.
fn parse_whole(arguments: &[Value]) -> Answer {
    let base = whole(&arguments[1]).ok().filter(|it| (2..=62).contains(it));
    let (base, written) = (base.ok_or("a base is 2 to 62")?, text(&arguments[0])?);
    let sign = if written.starts_with('-') { -1 } else { 1 };
    let digits = written.strip_prefix(['-', '+']).unwrap_or(&written);
    let parsed = digits.chars().try_fold(0_i64, |sum, c| {
        let digit =
            i64::from(c.to_digit(36)?) + 26 * i64::from(base > 36 && c.is_ascii_uppercase());
        sum.checked_mul(base)?.checked_add(sign * digit).filter(|_| digit < base)
    });
    let parsed = parsed.filter(|_| !digits.is_empty());
    parsed.map(Value::from).ok_or_else(|| expected("digits of that base", &arguments[0]))
}

fn numbers(values: &[Value]) -> Result<Vec<f64>, String> {
    values.iter().map(number).collect()
}

fn concat(lists: &[Value]) -> Answer {
    Ok(lists.iter().map(list).collect::<Result<Vec<_>, _>>()?.concat().into())
}

fn join<'t>(pieces: impl Iterator<Item = &'t str>, separator: &str) -> Answer {
    let pieces: Vec<&str> = pieces.collect();
    fitting(pieces.len().saturating_sub(1).saturating_mul(separator.len()))?;
    Ok(pieces.join(separator).into())
}

fn flatten(items: &[Value]) -> Vec<Value> {
    items.iter().flat_map(|it| list(it).map_or_else(|_| vec![it.clone()], flatten)).collect()
}

fn reverse(arguments: &[Value]) -> Answer {
    match &arguments[0] {
        Value::Array(items) => Ok(items.iter().rev().cloned().collect()),
        other => Ok(text(other)?.graphemes(true).rev().collect::<String>().into()),
    }
}

fn range(arguments: &[Value]) -> Answer {
    let (start, end, step) = match numbers(arguments)?[..] {
        [start, end, step] => (start, end, Some(step)),
        [start, end] => (start, end, None),
        ref only => (0.0, only[0], None),
    };
    let step = step.unwrap_or(if end < start { -1.0 } else { 1.0 });
    let length = ((end - start) / step).ceil();
    if !(0.0..=MAX_RANGE_ITEMS as f64).contains(&length) {
        return Err(format!("the step must reach the end within {MAX_RANGE_ITEMS} items"));
    }
    (0..length as u32).map(|index| from_float(start + step * f64::from(index))).collect()
}

fn product(lists: &[Value]) -> Answer {
    let mut rows = vec![Vec::new()];
    for column in lists {
        let (items, bytes) = (list(column)?, |value| super::value::weight(value, 0).unwrap_or(0));
        let so_far: usize = rows.iter().flatten().map(bytes).sum();
        fitting(so_far * items.len() + rows.len() * bytes(column))?;
        let longer = |row: &Vec<Value>, item: &Value| [row, std::slice::from_ref(item)].concat();
        rows = rows.iter().flat_map(|row| items.iter().map(move |it| longer(row, it))).collect();
    }
    Ok(rows.into())
}

fn regex_replace(arguments: &[Value]) -> Answer {
    let [within, pattern, replacement] = [0, 1, 2].map(|at| text(&arguments[at]));
    let (within, pattern, replacement) = (within?, pattern?, replacement?);
    let pattern = Pattern::new(&pattern, MAX_REGEX_BYTES).map_err(|it| it.to_string())?;
    pattern.work_for_all(&within, MAX_REGEX_WORK).ok_or(TOO_LARGE)?;
    let (mut result, mut done) = (String::new(), 0);
    for captures in pattern.regex.captures_iter(&within) {
        let found = captures.get(0).map_or(done..done, |it| it.range());
        fitting(result.len() + replacement.len() + replacement.matches('$').count() * found.len())?;
        result.push_str(&within[done..found.start]);
        captures.expand(&replacement, &mut result);
        done = found.end;
    }
    Ok((result + &within[done..]).into())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hashed(algorithm: &'static digest::Algorithm, value: &Value) -> Answer {
    Ok(hex(digest::digest(algorithm, text(value)?.as_bytes()).as_ref()).into())
}

fn uuid_v5(arguments: &[Value]) -> Answer {
    let space = text(&arguments[0])?;
    let known =
        [("dns", 0), ("url", 1), ("oid", 2), ("x500", 4)].into_iter().find(|it| it.0 == space);
    let space = match known {
        Some((_, number)) => 0x6ba7b810_9dad_11d1_80b4_00c04fd430c8_u128 | number << 96,
        None => u128::from_str_radix(&space.replace('-', ""), 16)
            .map_err(|_| "a namespace is dns, url, oid, x500 or a UUID")?,
    };
    Ok(uuid(&space.to_be_bytes(), &text(&arguments[1])?, 5).into())
}

pub(super) fn uuid(space: &[u8], name: &str, version: u8) -> String {
    let mut bytes = digest::digest(&SHA1, &[space, name.as_bytes()].concat()).as_ref().to_vec();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | version << 4, bytes[8] & 0x3f | 0x80);
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-")
}

/// Without `.`, and without each `..` that has a folder before it.
pub(in crate::nomad) fn clean_path(path: &str) -> String {
    let (is_absolute, mut parts) = (path.starts_with('/'), Vec::new());
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        let undoes = part == ".." && (parts.pop_if(|last| *last != "..").is_some() || is_absolute);
        parts.extend((!undoes).then_some(part));
    }
    match (is_absolute, parts.join("/")) {
        (true, path) => format!("/{path}"),
        (false, path) if path.is_empty() => ".".into(),
        (false, path) => path,
    }
}
