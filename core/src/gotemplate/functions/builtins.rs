//! Go's own functions, and arithmetic.

use std::cmp::Ordering;

use super::{Function, MANY, function, join, printf};
use crate::gotemplate::{
    Halt,
    value::{Value, equal, is_true, shown, text, whole},
};

pub(super) static FUNCTIONS: &[Function] = &[
    // The renderer stops at the argument that decides.
    function("and", 1..=MANY, |a, _| Ok(a[a.len() - 1].clone())),
    function("or", 1..=MANY, |a, _| Ok(a[a.len() - 1].clone())),
    function("not", 1..=1, |a, _| Ok((!is_true(&a[0])).into())),
    function("default", 2..=2, |a, _| Ok(a[usize::from(is_true(&a[1].plain()))].clone())),
    function("eq", 2..=MANY, |a, _| Ok(a[1..].iter().any(|it| equal(&a[0], it)).into())),
    function("ne", 2..=2, |a, _| Ok((!equal(&a[0], &a[1])).into())),
    function("lt", 2..=2, |a, _| Ok(order(a)?.is_lt().into())),
    function("le", 2..=2, |a, _| Ok(order(a)?.is_le().into())),
    function("gt", 2..=2, |a, _| Ok(order(a)?.is_gt().into())),
    function("ge", 2..=2, |a, _| Ok(order(a)?.is_ge().into())),
    function("add", 2..=2, |a, _| arithmetic(a, i64::checked_add, |a, b| a + b)),
    function("subtract", 2..=2, |a, _| arithmetic(a, i64::checked_sub, |a, b| a - b)),
    function("multiply", 2..=2, |a, _| arithmetic(a, i64::checked_mul, |a, b| a * b)),
    function("divide", 2..=2, |a, _| arithmetic(a, i64::checked_div, |a, b| a / b)),
    function("modulo", 2..=2, |a, _| arithmetic(a, i64::checked_rem, |a, b| a % b)),
    function("minimum", 2..=2, |a, _| Ok(a[usize::from(order(a)?.is_gt())].clone())),
    function("maximum", 2..=2, |a, _| Ok(a[usize::from(order(a)?.is_lt())].clone())),
    function("len", 1..=1, |a, _| match a[0].plain() {
        Value::List(items) => Ok(Value::Int(items.len() as i64)),
        Value::Map(map) => Ok(Value::Int(map.entries.len() as i64)),
        Value::Text(text) => Ok(Value::Int(text.len() as i64)),
        _ => Err("it needs a list, a map or text".into()),
    }),
    function("index", 1..=MANY, |a, _| a[1..].iter().try_fold(a[0].clone(), index)),
    function("slice", 1..=3, |a, _| slice(a)),
    function("print", 0..=MANY, |a, _| print(a)),
    function("println", 0..=MANY, |a, _| {
        Ok(format!("{}\n", text(&join(a.iter().map(shown), " ")?)).into())
    }),
    function("printf", 1..=MANY, |a, it| printf::printf(&text(&a[0]), &a[1..], it.dialect)),
    function("urlquery", 0..=MANY, |a, _| escape(a, in_query)),
    function("html", 0..=MANY, |a, _| escape(a, in_html)),
    function("js", 0..=MANY, |a, _| escape(a, in_script)),
];

fn order(pair: &[Value]) -> Result<Ordering, Halt> {
    let order = match (pair[0].plain(), pair[1].plain()) {
        (Value::Text(left), Value::Text(right)) => Some(left.cmp(&right)),
        (Value::Int(left), Value::Int(right)) => Some(left.cmp(&right)),
        (left, right) => left.as_float().zip(right.as_float()).and_then(|(a, b)| a.partial_cmp(&b)),
    };
    order.ok_or("it needs two numbers or two texts".into())
}

/// The piped argument comes last and stands on the left: `5 | subtract 2` is 3.
fn arithmetic(
    pair: &[Value],
    on_wholes: fn(i64, i64) -> Option<i64>,
    on_floats: fn(f64, f64) -> f64,
) -> Result<Value, Halt> {
    if let (Value::Int(left), Value::Int(right)) = (&pair[1], &pair[0]) {
        return Ok(on_wholes(*left, *right).ok_or("the result is out of range")?.into());
    }
    let (left, right) = pair[1].as_float().zip(pair[0].as_float()).ok_or("it needs two numbers")?;
    Ok(Value::Float(on_floats(left, right)))
}

fn index(of: Value, key: &Value) -> Result<Value, Halt> {
    let position = || Ok::<_, Halt>(usize::try_from(whole(key)?).unwrap_or(usize::MAX));
    let item = match of.plain() {
        Value::List(items) => items.get(position()?).cloned(),
        Value::Text(text) => text.as_bytes().get(position()?).map(|it| Value::Int((*it).into())),
        Value::Map(map) => Some(map.get(&text(key))),
        _ => return Err("it needs a list or a map".into()),
    };
    item.ok_or("the index is out of range".into())
}

pub(super) fn slice(arguments: &[Value]) -> Result<Value, Halt> {
    let bound = |at: usize, usual: usize| {
        let given = arguments.get(at).map(whole).transpose()?;
        Ok::<_, Halt>(given.map_or(usual, |it| usize::try_from(it).unwrap_or(usize::MAX)))
    };
    let part = match arguments[0].plain() {
        Value::List(all) => {
            all.get(bound(1, 0)?..bound(2, all.len())?).map(|it| Value::List(it.into()))
        }
        Value::Text(all) => all.get(bound(1, 0)?..bound(2, all.len())?).map(Value::from),
        _ => return Err("it needs a list or text".into()),
    };
    part.ok_or("the index is out of range".into())
}

/// A space parts two arguments if neither is text.
fn print(arguments: &[Value]) -> Result<Value, Halt> {
    let is_text = |at: usize| matches!(arguments[at].plain(), Value::Text(_));
    let pieces = arguments.iter().enumerate().map(|(at, it)| {
        let space = if at == 0 || is_text(at) || is_text(at - 1) { "" } else { " " };
        format!("{space}{}", shown(it))
    });
    join(pieces, "")
}

fn escape(arguments: &[Value], escaped: fn(char) -> String) -> Result<Value, Halt> {
    let whole = match arguments {
        [one] => text(one),
        _ => text(&print(arguments)?),
    };
    join(whole.chars().map(escaped), "")
}

fn in_query(c: char) -> String {
    match c {
        ' ' => "+".into(),
        _ if c.is_ascii_alphanumeric() || "-_.~".contains(c) => c.into(),
        _ => c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
    }
}

fn in_html(c: char) -> String {
    match c {
        '"' => "&#34;".into(),
        '\'' => "&#39;".into(),
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '\0' => char::REPLACEMENT_CHARACTER.into(),
        _ => c.into(),
    }
}

fn in_script(c: char) -> String {
    match c {
        '\\' | '\'' | '"' => format!("\\{c}"),
        _ if c.is_control() || "<>&=\u{2028}\u{2029}".contains(c) => format!("\\u{:04X}", c as u32),
        _ => c.into(),
    }
}
