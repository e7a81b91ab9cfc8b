//! Every function that a template can call. Arguments are in consul-template's order.

use std::{cmp::Ordering, ops::RangeInclusive};

use base64::{Engine, engine::general_purpose::STANDARD};
use regex_lite::Regex;
use serde_json::Value;

use super::{
    Halt, MAX_BYTES, Sources, lookups,
    value::{is_true, list, text, whole},
};
use crate::model::pattern::Pattern;

const MAX_REGEX_BYTES: usize = 16 * 1024;
const MAX_LIST_ITEMS: usize = 65_536;
const MANY: usize = 64;

type Call = fn(&[Value], &mut dyn Sources) -> Result<Value, Halt>;

#[derive(Debug)]
pub(super) struct Function {
    pub name: &'static str,
    pub arguments: RangeInclusive<usize>,
    pub call: Call,
}

pub(super) fn find(name: &str) -> Option<&'static Function> {
    FUNCTIONS.iter().find(|function| function.name == name)
}

const fn function(name: &'static str, arguments: RangeInclusive<usize>, call: Call) -> Function {
    Function { name, arguments, call }
}

static FUNCTIONS: &[Function] = &[
    function("env", 1..=1, |a, from| Ok(from.env(&text(&a[0])).unwrap_or_default().into())),
    function("envOrDefault", 2..=2, |a, from| {
        Ok(from.env(&text(&a[0])).map_or_else(|| a[1].clone(), Value::from))
    }),
    function("secret", 1..=MANY, lookups::secret),
    function("key", 1..=1, |a, from| Ok(lookups::key(&a[0], from)?.into())),
    function("keyExists", 1..=1, key_exists),
    function("keyOrDefault", 2..=2, |a, from| {
        Ok(lookups::key_if_set(&a[0], from)?.map_or_else(|| a[1].clone(), Value::from))
    }),
    function("nomadVar", 1..=1, |a, from| {
        Ok(lookups::fields_of(&lookups::key(&a[0], from)?).into())
    }),
    function("nomadVarExists", 1..=1, key_exists),
    function("service", 1..=1, |a, from| Ok(lookups::service(&a[0], from)?.into())),
    function("nomadService", 1..=3, lookups::nomad_service),
    function("services", 0..=0, lookups::services),
    function("nomadServices", 0..=0, lookups::services),
    function("timestamp", 0..=1, lookups::timestamp),
    // The renderer stops at the argument that decides.
    function("and", 1..=MANY, |a, _| Ok(a[a.len() - 1].clone())),
    function("or", 1..=MANY, |a, _| Ok(a[a.len() - 1].clone())),
    function("not", 1..=1, |a, _| Ok((!is_true(&a[0])).into())),
    function("default", 2..=2, |a, _| Ok(a[usize::from(is_true(&a[1]))].clone())),
    function("eq", 2..=MANY, |a, _| Ok(a[1..].iter().any(|it| equal(&a[0], it)).into())),
    function("ne", 2..=2, |a, _| Ok((!equal(&a[0], &a[1])).into())),
    function("lt", 2..=2, |a, _| Ok(order(a)?.is_lt().into())),
    function("le", 2..=2, |a, _| Ok(order(a)?.is_le().into())),
    function("gt", 2..=2, |a, _| Ok(order(a)?.is_gt().into())),
    function("ge", 2..=2, |a, _| Ok(order(a)?.is_ge().into())),
    function("add", 2..=2, |a, _| arithmetic(a, i64::checked_add)),
    function("subtract", 2..=2, |a, _| arithmetic(a, i64::checked_sub)),
    function("multiply", 2..=2, |a, _| arithmetic(a, i64::checked_mul)),
    function("divide", 2..=2, |a, _| arithmetic(a, i64::checked_div)),
    function("modulo", 2..=2, |a, _| arithmetic(a, i64::checked_rem)),
    function("len", 1..=1, |a, _| match &a[0] {
        Value::Array(items) => Ok(items.len().into()),
        Value::Object(map) => Ok(map.len().into()),
        Value::String(text) => Ok(text.len().into()),
        _ => Err("it needs a list, a map or text".into()),
    }),
    function("index", 1..=MANY, |a, _| a[1..].iter().try_fold(&a[0], index).cloned()),
    function("loop", 1..=2, |a, _| {
        let start = if a.len() == 2 { whole(&a[0])? } else { 0 };
        short_list(start..whole(&a[a.len() - 1])?)
    }),
    function("contains", 2..=2, |a, _| contains(&a[1], &a[0])),
    function("in", 2..=2, |a, _| contains(&a[0], &a[1])),
    function("print", 0..=MANY, |a, _| join(a.iter().map(text), "")),
    function("println", 0..=MANY, |a, _| {
        Ok(format!("{}\n", text(&join(a.iter().map(text), " ")?)).into())
    }),
    function("printf", 1..=MANY, |a, _| printf(&text(&a[0]), &a[1..])),
    function("join", 2..=2, |a, _| join(list(&a[1])?.iter().map(text), &text(&a[0]))),
    function("split", 2..=2, |a, _| {
        let (whole, separator) = (text(&a[1]), text(&a[0]));
        short_list(whole.trim().split(&separator).filter(|_| !whole.trim().is_empty()))
    }),
    function("replaceAll", 3..=3, |a, _| join(text(&a[2]).split(&text(&a[0])), &text(&a[1]))),
    function("regexMatch", 2..=2, |a, _| Ok(regex(&a[0])?.is_match(&text(&a[1])).into())),
    function("regexReplaceAll", 3..=3, regex_replace_all),
    function("indent", 2..=2, |a, _| {
        let margin = " ".repeat(whole(&a[0])?.clamp(0, 1024) as usize);
        let indented = |line: &str| format!("{}{line}", if line.is_empty() { "" } else { &margin });
        join(text(&a[1]).split('\n').map(indented), "\n")
    }),
    function("toLower", 1..=1, |a, _| Ok(text(&a[0]).to_lowercase().into())),
    function("toUpper", 1..=1, |a, _| Ok(text(&a[0]).to_uppercase().into())),
    function("trimSpace", 1..=1, |a, _| Ok(text(&a[0]).trim().into())),
    function("trimPrefix", 2..=2, |a, _| {
        Ok(text(&a[1]).strip_prefix(&text(&a[0])).map_or_else(|| a[1].clone(), Value::from))
    }),
    function("trimSuffix", 2..=2, |a, _| {
        Ok(text(&a[1]).strip_suffix(&text(&a[0])).map_or_else(|| a[1].clone(), Value::from))
    }),
    function("base64Encode", 1..=1, |a, _| Ok(STANDARD.encode(text(&a[0])).into())),
    function("base64Decode", 1..=1, |a, _| {
        let bytes = STANDARD.decode(text(&a[0]).trim()).map_err(|_| "that is not base64")?;
        Ok(String::from_utf8(bytes).map_err(|_| "the result is not UTF-8 text")?.into())
    }),
    function("parseInt", 1..=1, |a, _| {
        Ok(text(&a[0]).trim().parse::<i64>().map_err(|_| "that is not a whole number")?.into())
    }),
    function("parseBool", 1..=1, |a, _| match text(&a[0]).trim().to_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true.into()),
        "" | "0" | "f" | "false" => Ok(false.into()),
        _ => Err("that is not true or false".into()),
    }),
    function("parseJSON", 1..=1, |a, _| match text(&a[0]).as_str() {
        "" => Ok(Value::Object(Default::default())),
        json => serde_json::from_str(json).map_err(|_| "that is not JSON".into()),
    }),
    function("toJSON", 1..=1, |a, _| Ok(in_order(&a[0]).to_string().into())),
    function("toJSONPretty", 1..=1, |a, _| Ok(format!("{:#}", in_order(&a[0])).into())),
];

fn key_exists(arguments: &[Value], sources: &mut dyn Sources) -> Result<Value, Halt> {
    Ok(lookups::key_if_set(&arguments[0], sources)?.is_some().into())
}

fn in_order(value: &Value) -> Value {
    let mut value = value.get(super::value::AS_TEXT).unwrap_or(value).clone();
    value.sort_all_objects();
    value
}

fn equal(left: &Value, right: &Value) -> bool {
    in_order(left) == in_order(right)
}

fn order(pair: &[Value]) -> Result<Ordering, Halt> {
    let order = match (&pair[0], &pair[1]) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Number(left), Value::Number(right)) => left.as_f64().partial_cmp(&right.as_f64()),
        _ => None,
    };
    order.ok_or("it needs two numbers or two texts".into())
}

/// The piped argument comes last and stands on the left: `5 | subtract 2` is 3.
fn arithmetic(pair: &[Value], operation: fn(i64, i64) -> Option<i64>) -> Result<Value, Halt> {
    Ok(operation(whole(&pair[1])?, whole(&pair[0])?).ok_or("the result is out of range")?.into())
}

fn index<'a>(of: &'a Value, key: &Value) -> Result<&'a Value, Halt> {
    match of {
        Value::Array(items) => {
            let item = usize::try_from(whole(key)?).ok().and_then(|at| items.get(at));
            item.ok_or("the index is out of range".into())
        }
        Value::Object(_) => Ok(&of[text(key)]),
        _ => Err("it needs a list or a map".into()),
    }
}

fn contains(whole: &Value, part: &Value) -> Result<Value, Halt> {
    Ok(match whole {
        Value::Array(items) => items.contains(part).into(),
        _ => text(whole).contains(&text(part)).into(),
    })
}

fn short_list(items: impl Iterator<Item = impl Into<Value>>) -> Result<Value, Halt> {
    let items: Vec<Value> = items.take(MAX_LIST_ITEMS + 1).map(Into::into).collect();
    if items.len() > MAX_LIST_ITEMS { Err("the list is too long".into()) } else { Ok(items.into()) }
}

fn push(text: &mut String, more: &str) -> Result<(), Halt> {
    if text.len() + more.len() > MAX_BYTES {
        return Err("a text can be at most 1 MiB".into());
    }
    text.push_str(more);
    Ok(())
}

fn join(parts: impl Iterator<Item = impl AsRef<str>>, separator: &str) -> Result<Value, Halt> {
    let mut joined = String::new();
    for (position, part) in parts.enumerate() {
        push(&mut joined, if position == 0 { "" } else { separator })?;
        push(&mut joined, part.as_ref())?;
    }
    Ok(joined.into())
}

pub(super) fn regex(pattern: &Value) -> Result<Regex, Halt> {
    let built = Pattern::new(&text(pattern), MAX_REGEX_BYTES).map(|it| it.regex);
    built.map_err(|_| "that is not a regular expression, or too large a one".into())
}

/// What a call costs beyond its values. It stops counting once that is over `limit`.
pub(super) fn work(name: &str, arguments: &[Value], limit: usize) -> usize {
    let pattern = || Pattern::new(&text(&arguments[0]), MAX_REGEX_BYTES);
    match name {
        "regexMatch" => pattern().map_or(0, |it| it.work(&text(&arguments[1]))),
        "regexReplaceAll" => pattern()
            .map_or(0, |it| it.work_for_all(&text(&arguments[2]), limit).unwrap_or(usize::MAX)),
        _ => 0,
    }
}

fn regex_replace_all(arguments: &[Value], _: &mut dyn Sources) -> Result<Value, Halt> {
    let (replacement, whole) = (text(&arguments[1]), text(&arguments[2]));
    if replacement.matches('$').count() > MANY {
        return Err("the replacement names too many groups".into());
    }
    let (mut replaced, mut done) = (String::new(), 0);
    for captures in regex(&arguments[0])?.captures_iter(&whole) {
        let found = captures.get(0).map_or(done..done, |found| found.range());
        let mut piece = whole[done..found.start].to_owned();
        captures.expand(&replacement, &mut piece);
        push(&mut replaced, &piece)?;
        done = found.end;
    }
    Ok((replaced + &whole[done..]).into())
}

pub(super) enum Printed<'a> {
    Format(&'a str),
    /// With its position and its verb.
    Argument(usize, char, &'a str),
}

fn printf(format: &str, arguments: &[Value]) -> Result<Value, Halt> {
    let mut printed = String::new();
    print_pieces(
        format,
        arguments,
        |(Printed::Format(piece) | Printed::Argument(_, _, piece))| push(&mut printed, piece),
    )?;
    Ok(printed.into())
}

pub(super) fn print_pieces(
    format: &str,
    arguments: &[Value],
    mut take: impl FnMut(Printed) -> Result<(), Halt>,
) -> Result<(), Halt> {
    let (mut rest, mut arguments) = (format, arguments.iter().enumerate());
    while let Some((before, after)) = rest.split_once('%') {
        take(Printed::Format(before))?;
        let at = after.find(|c: char| !c.is_ascii_digit() && !"-.".contains(c));
        let (flags, after) = after.split_at(at.ok_or("a verb must follow %")?);
        let mut chars = after.chars();
        match chars.next().unwrap_or_default() {
            '%' => take(Printed::Format("%"))?,
            verb => {
                let (at, argument) = arguments.next().ok_or("an argument is missing")?;
                take(Printed::Argument(at, verb, &formatted(verb, flags, argument)?))?;
            }
        }
        rest = chars.as_str();
    }
    take(Printed::Format(rest))
}

fn formatted(verb: char, flags: &str, value: &Value) -> Result<String, Halt> {
    let (width, precision) = flags.split_once('.').unwrap_or((flags, "6"));
    let number = |digits: &str| match digits.trim_start_matches('-') {
        "" => Ok(0),
        digits => digits.parse::<u8>().map(usize::from).map_err(|_| "a width is at most 255"),
    };
    let (width, precision) = (number(width)?, number(precision)?);
    let plain = match verb {
        's' | 'v' | 't' => text(value),
        'q' => Value::from(text(value)).to_string(),
        'd' => whole(value)?.to_string(),
        'x' => format!("{:x}", whole(value)?),
        'f' => format!("{:.precision$}", value.as_f64().ok_or("%f needs a number")?),
        _ => return Err("the verbs are %s, %v, %q, %d, %x, %f and %t".into()),
    };
    Ok(match (flags.chars().next(), plain.strip_prefix('-')) {
        (Some('-'), _) => format!("{plain:<width$}"),
        (Some('0'), Some(digits)) => format!("-{digits:0>0$}", width.saturating_sub(1)),
        (Some('0'), None) => format!("{plain:0>width$}"),
        _ => format!("{plain:>width$}"),
    })
}
