//! HCL's values, which are JSON's, and the conversions that HCL makes by itself.

use serde_json::{Map, Value};

use super::cursor::MAX_DEPTH;
use crate::{MAX_FILE_BYTES, problem::quoted};

/// What a value counts for towards the limit on work, beside its text.
pub(super) const VALUE_BYTES: usize = 32;
pub(super) const TOO_LARGE: &str = "the result would be too large";
/// Above this, a float cannot hold every whole number.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

pub(in crate::nomad) fn expected(wanted: &str, found: &Value) -> String {
    let found = match found {
        Value::String(text) => quoted(text),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
        other => other.to_string(),
    };
    format!("expected {wanted}, found {found}")
}

pub(in crate::nomad) fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(it) if it.is_f64() => Ok(number(value)?.to_string()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(expected("text", value)),
    }
}

pub(in crate::nomad) fn flag(value: &Value) -> Result<bool, String> {
    match (value.as_bool(), value.as_str()) {
        (Some(flag), _) => Ok(flag),
        (_, Some("true" | "1")) => Ok(true),
        (_, Some("false" | "0")) => Ok(false),
        _ => Err(expected("true or false", value)),
    }
}

pub(super) fn number(value: &Value) -> Result<f64, String> {
    let found = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    found.filter(|it| it.is_finite()).ok_or_else(|| expected("a number", value))
}

pub(in crate::nomad) fn whole(value: &Value) -> Result<i64, String> {
    let found = value.as_i64().or_else(|| parse_number(&text(value).ok()?).ok()?.as_i64());
    found.ok_or_else(|| expected("a whole number", value))
}

pub(in crate::nomad) fn list(value: &Value) -> Result<&[Value], String> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| expected("a list", value))
}

pub(in crate::nomad) fn texts(value: &Value) -> Result<Vec<String>, String> {
    list(value)?.iter().map(text).collect()
}

pub(super) fn map(value: &Value) -> Result<&Map<String, Value>, String> {
    value.as_object().ok_or_else(|| expected("a map", value))
}

pub(super) fn parse_number(written: &str) -> Result<Value, String> {
    let whole = written.parse::<i64>().map(Value::from);
    whole.or_else(|_| {
        from_float(written.parse().map_err(|_| expected("a number", &written.into()))?)
    })
}

/// Whole numbers have one form, so that they compare and print alike.
pub(super) fn from_float(number: f64) -> Result<Value, String> {
    if !number.is_finite() {
        return Err("this gives no finite number".into());
    }
    let is_whole = number.fract() == 0.0 && number.abs() < EXACT_FLOATS;
    Ok(if is_whole { (number as i64).into() } else { number.into() })
}

/// The short decimal that a number is, but for the error of a few roundings.
pub(super) fn shortened(number: f64) -> Option<f64> {
    let short: f64 = format!("{number:.11e}").parse().ok()?;
    ((short - number).abs() <= number.abs() * 8.0 * f64::EPSILON).then_some(short)
}

/// Each item with its index, or each field with its name in the order of the names.
pub(super) fn entries(collection: Value) -> Result<Vec<(Value, Value)>, String> {
    match collection {
        Value::Array(items) => Ok((0..).map(Value::from).zip(items).collect()),
        Value::Object(mut fields) => {
            fields.sort_keys();
            Ok(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
        }
        other => Err(expected("a list or a map", &other)),
    }
}

pub(super) fn item<'v>(collection: &'v Value, key: &Value) -> Result<&'v Value, String> {
    let found = match collection {
        Value::Array(items) => usize::try_from(whole(key)?).ok().and_then(|at| items.get(at)),
        Value::Object(fields) => fields.get(&text(key)?),
        other => return Err(expected("a list or a map", other)),
    };
    found.ok_or_else(|| format!("it has no item {}", quoted(&text(key).unwrap_or_default())))
}

/// Without repeats, and in order.
pub(super) fn as_set(mut items: Vec<Value>) -> Value {
    items.sort_by_cached_key(|it| text(it).unwrap_or_else(|_| it.to_string()));
    if items.iter().all(Value::is_number) {
        items.sort_by(|a, b| a.as_f64().unwrap_or(0.0).total_cmp(&b.as_f64().unwrap_or(0.0)));
    }
    items.dedup();
    items.into()
}

/// About the memory that it takes. None if it is nested too deep.
pub(super) fn weight(value: &Value, depth: usize) -> Option<usize> {
    let inside: Option<usize> = match value {
        _ if depth > MAX_DEPTH => None,
        Value::String(text) => Some(text.len()),
        Value::Array(items) => items.iter().map(|item| weight(item, depth + 1)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| Some(name.len() + weight(value, depth + 1)?)).sum()
        }
        _ => Some(0),
    };
    Some(inside? + VALUE_BYTES)
}

pub(super) fn operate(operator: &str, left: &Value, right: &Value) -> Result<Value, String> {
    match operator {
        "==" => return Ok((left == right).into()),
        "!=" => return Ok((left != right).into()),
        "&&" => return Ok((flag(left)? && flag(right)?).into()),
        "||" => return Ok((flag(left)? || flag(right)?).into()),
        _ => {}
    }
    let exact = left.as_i64().zip(right.as_i64()).and_then(|(left, right)| match operator {
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "%" => left.checked_rem(right),
        _ => None,
    });
    if let Some(exact) = exact {
        return Ok(exact.into());
    }
    let (left, right) = (number(left)?, number(right)?);
    // Nomad reckons with 512 bits, so to it 0.1 + 0.2 is 0.3.
    let from_float = |result: f64| from_float(shortened(result).unwrap_or(result));
    match operator {
        "<" => Ok((left < right).into()),
        "<=" => Ok((left <= right).into()),
        ">" => Ok((left > right).into()),
        ">=" => Ok((left >= right).into()),
        "+" => from_float(left + right),
        "-" => from_float(left - right),
        "*" => from_float(left * right),
        "/" => from_float(left / right),
        _ => from_float(left % right),
    }
}

pub(super) fn fitting(bytes: usize) -> Result<usize, String> {
    if bytes > MAX_FILE_BYTES { Err(TOO_LARGE.into()) } else { Ok(bytes) }
}
