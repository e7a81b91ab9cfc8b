//! The functions of times, which are RFC 3339 texts and keep their offsets.

use jiff::{SignedDuration, Timestamp, ZonedDateTime, fmt::temporal::Pieces, tz::TimeZone};
use serde_json::Value;

use super::{
    functions::Answer,
    value::{expected, fitting, text},
};

/// Each verb of `formatdate` but those of the zone, and `strftime`'s for it.
const VERBS: [(&str, &str); 20] = [
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("DD", "%d"),
    ("D", "%-d"),
    ("EEEE", "%A"),
    ("EEE", "%a"),
    ("hh", "%H"),
    ("h", "%-H"),
    ("HH", "%I"),
    ("H", "%-I"),
    ("AA", "%p"),
    ("aa", "%P"),
    ("mm", "%M"),
    ("m", "%-M"),
    ("ss", "%S"),
    ("s", "%-S"),
];

fn time(value: &Value) -> Result<ZonedDateTime, String> {
    let parsed = value.as_str().and_then(|written| {
        let offset = Pieces::parse(written).ok()?.to_numeric_offset()?;
        Some(written.parse::<Timestamp>().ok()?.to_zoned_datetime(TimeZone::fixed(offset)))
    });
    parsed.ok_or_else(|| expected("a time such as 2026-01-31T12:00:00Z", value))
}

pub(super) fn add(arguments: &[Value]) -> Answer {
    let span = match text(&arguments[1])?.as_str() {
        "0" => SignedDuration::ZERO,
        written => written.parse().map_err(|_| expected("a duration", &arguments[1]))?,
    };
    let later = time(&arguments[0])?.checked_add(span).map_err(|_| "that is out of range")?;
    Ok(format!("{}{}", later.strftime("%Y-%m-%dT%H:%M:%S"), field(&later, "Z")?).into())
}

/// A run of one letter is a verb. Quotes make letters plain, and two quotes are one.
pub(super) fn format(arguments: &[Value]) -> Answer {
    let (pattern, time) = (text(&arguments[0])?, time(&arguments[1])?);
    let (mut result, mut rest, mut is_quoted) = (String::new(), pattern.as_str(), false);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        if rest.starts_with("''") {
            length = 2;
            result.push(first);
        } else if first == '\'' {
            is_quoted = !is_quoted;
        } else if first.is_ascii_alphabetic() && !is_quoted {
            length = rest.len() - rest.trim_start_matches(first).len();
            result += &field(&time, &rest[..length])?;
        } else {
            result.push(first);
        }
        fitting(result.len())?;
        rest = &rest[length..];
    }
    if is_quoted { Err("a quote is not closed".into()) } else { Ok(result.into()) }
}

fn field(time: &ZonedDateTime, verb: &str) -> Result<String, String> {
    let directive = match (verb, time.offset().is_zero()) {
        ("Z", true) => "Z",
        ("ZZZ", true) => "UTC",
        ("Z" | "ZZZZZ", _) => "%:z",
        ("ZZZ" | "ZZZZ", _) => "%z",
        _ => {
            let found = VERBS.iter().find(|(known, _)| *known == verb);
            found
                .ok_or_else(|| {
                    expected("a verb such as YYYY, or quotes around letters", &verb.into())
                })?
                .1
        }
    };
    Ok(time.strftime(directive).to_string())
}
