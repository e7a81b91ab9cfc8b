//! YAML 1.1, which consul-template reads and writes.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::Value as Json;

use super::{json, push};
use crate::gotemplate::{
    Halt,
    value::{Entries, Value, entries, shown, weigh},
};

const MAX_DEPTH: u32 = 32;
/// What all of a text's aliases may stand for together.
const MAX_ALIASED_BYTES: usize = 4 << 20;
const NOT_YAML: &str = "that is not YAML";

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Value>,
    aliased_bytes_left: usize,
}

pub(super) fn parse(text: &str) -> Result<Value, Halt> {
    if text.is_empty() {
        return Ok(Entries::new().into());
    }
    let events = Parser::new_from_str(text);
    let mut reader =
        Reader { events, anchors: BTreeMap::new(), aliased_bytes_left: MAX_ALIASED_BYTES };
    Ok(reader.node(0)?.unwrap_or_default())
}

impl Reader<'_> {
    /// None at the end of a list, a map or the text.
    fn node(&mut self, depth: u32) -> Result<Option<Value>, Halt> {
        if depth > MAX_DEPTH {
            return Err("it nests too deep".into());
        }
        let (event, _) = self.events.next().ok_or(NOT_YAML)?.map_err(|_| NOT_YAML)?;
        let (value, anchor) = match event {
            Event::StreamStart | Event::DocumentStart(_) => return self.node(depth),
            Event::Scalar(text, ScalarStyle::Plain, anchor, None) => (resolved(&text), anchor),
            Event::Scalar(text, _, anchor, _) => (Value::from(&*text), anchor),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).ok_or(NOT_YAML)?;
                weigh(value, MAX_DEPTH, &mut self.aliased_bytes_left)?;
                return Ok(Some(value.clone()));
            }
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (items.collect::<Result<Value, Halt>>()?, anchor)
            }
            Event::MappingStart(anchor, _) => (self.map(depth + 1)?.into(), anchor),
            _ => return Ok(None),
        };
        self.anchors.insert(anchor, value.clone());
        Ok(Some(value))
    }

    fn map(&mut self, depth: u32) -> Result<Entries, Halt> {
        let mut map = Entries::new();
        while let Some(key) = self.node(depth)? {
            let (key, value) = (shown(&key), self.node(depth)?.ok_or(NOT_YAML)?);
            if key != "<<" {
                map.insert(key, value);
                continue;
            }
            let merged =
                if let Value::List(all) = &value { &all[..] } else { std::slice::from_ref(&value) };
            for other in merged {
                for (key, value) in entries(other)? {
                    map.entry(key.clone()).or_insert_with(|| value.clone());
                }
            }
        }
        Ok(map)
    }
}

/// What text means where it has no quotes.
fn resolved(text: &str) -> Value {
    let is = |words: &str| words.split(' ').any(|word| word == text);
    let starts_as_number = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    let digits = text.replace('_', "");
    match crate::gotemplate::lex::integer(&digits) {
        _ if is(" ~ null Null NULL") => Value::Nil,
        _ if is("y Y yes Yes YES true True TRUE on On ON") => true.into(),
        _ if is("n N no No NO false False FALSE off Off OFF") => false.into(),
        Some(whole) if starts_as_number => whole.into(),
        _ => match digits.parse::<f64>() {
            Ok(number) if starts_as_number && number.is_finite() => Value::Float(number),
            _ => text.into(),
        },
    }
}

pub(super) fn write(value: &Value) -> Result<Value, Halt> {
    let mut written = String::new();
    block(&json::of(value), "", &mut written)?;
    Ok(written.trim().into())
}

/// Its first line has been begun.
fn block(value: &Json, margin: &str, to: &mut String) -> Result<(), Halt> {
    let deeper = format!("{margin}  ");
    match value {
        Json::Array(items) if !items.is_empty() => {
            for (position, item) in items.iter().enumerate() {
                push(to, &format!("{}- ", if position == 0 { "" } else { margin }))?;
                block(item, &deeper, to)?;
            }
        }
        Json::Object(map) if !map.is_empty() => {
            for (position, (key, item)) in map.iter().enumerate() {
                let (start, margin_below) = match item {
                    Json::Array(items) if !items.is_empty() => (format!("\n{margin}"), margin),
                    Json::Object(map) if !map.is_empty() => (format!("\n{deeper}"), &*deeper),
                    _ => (" ".into(), &*deeper),
                };
                let own = if position == 0 { "" } else { margin };
                push(to, &format!("{own}{}:{start}", scalar(key)))?;
                block(item, margin_below, to)?;
            }
        }
        Json::String(text) => push(to, &(scalar(text) + "\n"))?,
        plain => push(to, &format!("{plain}\n"))?,
    }
    Ok(())
}

fn scalar(text: &str) -> String {
    // Dates, times of day and infinities are types of their own too.
    let is_like_a_time = text.starts_with(|c: char| c.is_ascii_digit())
        && text.contains([':', '-'])
        && text.chars().all(|c| c.is_ascii_digit() || ":-_+TZ ".contains(c));
    let is_special = ["-.inf", "+.inf", ".inf", ".nan", "<<"].contains(&&*text.to_lowercase());
    let is_unprintable = |c: char| c.is_control() || (c.is_whitespace() && c != ' ');
    let has_syntax = text.starts_with(|c: char| "#,[]{}&*!|>'\"%@` ".contains(c))
        || ["- ", "? ", "---", "..."].iter().any(|it| text.starts_with(it))
        || ["-", "?"].contains(&text)
        || text.ends_with([':', ' '])
        || [": ", " #"].iter().any(|it| text.contains(it));
    if !matches!(resolved(text), Value::Text(_))
        || is_like_a_time
        || is_special
        || text.contains(is_unprintable)
    {
        super::printf::quoted(text)
    } else if has_syntax {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.into()
    }
}
