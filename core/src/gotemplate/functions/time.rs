//! Go's layouts of time.

use super::push;
use crate::{
    Timestamp,
    gotemplate::{Halt, value::Value},
};

/// Each part of Go's reference time, with its spelling for `strftime` in UTC. Longer ones come first.
const PARTS: [(&str, &str); 34] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "UTC"),
    ("_2006", "_%Y"),
    ("2006", "%Y"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2", "%e"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
    ("Z07:00", "Z"),
    ("Z0700", "Z"),
    ("Z07", "Z"),
    ("-07:00", "+00:00"),
    ("-0700", "+0000"),
    ("-07", "+00"),
    (".000000000", ".%9f"),
    (".000000", ".%6f"),
    (".000", ".%3f"),
    (".999999999", "%.f"),
    ("%", "%%"),
];

/// In UTC: RFC 3339, `unix`, or one of Go's layouts.
pub(super) fn timestamp(layout: Option<&str>, now: Timestamp) -> Result<Value, Halt> {
    let (mut format, mut rest) = match layout {
        None => ("%Y-%m-%dT%H:%M:%SZ".to_owned(), ""),
        Some("unix") => ("%s".to_owned(), ""),
        Some(layout) => (String::new(), layout),
    };
    while !rest.is_empty() {
        let first = &rest[..rest.ceil_char_boundary(1)];
        let part = PARTS.iter().copied().find(|(part, _)| rest.starts_with(part));
        let (part, own) = part.unwrap_or((first, first));
        push(&mut format, own)?;
        rest = &rest[part.len()..];
    }
    let now = jiff::Timestamp::from_millisecond(now.0 as i64);
    let written = now.and_then(|now| jiff::fmt::strtime::format(&format, now));
    written.map(Value::from).map_err(|_| "the layout cannot be used".into())
}
