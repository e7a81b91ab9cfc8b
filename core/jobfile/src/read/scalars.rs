//! Single values, read from the text that was written.

use std::str::FromStr;

use orch_core::{Millis, Name};

use crate::{
    problem::{Fault, quoted},
    read::{
        units,
        yaml::{Node, Value},
    },
};

pub(crate) fn text(node: &Node) -> Result<&str, Fault> {
    match &node.value {
        Value::Scalar { text, .. } => Ok(text),
        _ => Err(node.expected("text").suggest("put text that holds `: ` or brackets in quotes")),
    }
}

pub(crate) fn owned(node: &Node) -> Result<String, Fault> {
    text(node).map(str::to_owned)
}

pub(crate) fn name(node: &Node) -> Result<Name, Fault> {
    Name::new(written(node, "a name")?).map_err(|error| Fault::new(node.at, error))
}

pub(crate) fn whole(node: &Node) -> Result<u32, Fault> {
    whole_or(node, "a whole number")
}

pub(crate) fn whole_or<T: TryFrom<u64>>(node: &Node, wanted: &str) -> Result<T, Fault> {
    let number = units::parse_whole(written(node, wanted)?);
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| node.expected(wanted))
}

pub(crate) fn is_word(node: &Node, word: &str) -> bool {
    text(node).is_ok_and(|text| text.trim().eq_ignore_ascii_case(word))
}

/// One of `words`, in any case.
pub(crate) fn word<T: FromStr>(node: &Node, what: &str, words: &[&str]) -> Result<T, Fault> {
    let text = written(node, &format!("a {what}"))?;
    let known = words.iter().find(|word| is_word(node, word)).and_then(|word| word.parse().ok());
    known.ok_or_else(|| {
        Fault::new(node.at, format!("unknown {what} {}", quoted(text))).suggest_among(text, words)
    })
}

pub(crate) fn cores(node: &Node) -> Result<u64, Fault> {
    amount(node, "a number of cores such as 0.25", units::parse_cores)
}

pub(crate) fn gpus(node: &Node) -> Result<u64, Fault> {
    amount(node, "a number of GPUs such as 0.25", units::parse_gpus)
}

pub(crate) fn size(node: &Node) -> Result<u64, Fault> {
    amount(node, "a size such as 64MiB", units::parse_size)
}

pub(crate) fn duration(node: &Node) -> Result<Millis, Fault> {
    amount(node, "a duration such as 30s", units::parse_duration)
}

fn amount<T>(node: &Node, wanted: &str, parse: fn(&str) -> Result<T, String>) -> Result<T, Fault> {
    parse(written(node, wanted)?).map_err(|error| match error.rsplit_once("; ") {
        Some((message, fix)) => Fault::new(node.at, message).suggest(fix),
        None => Fault::new(node.at, error),
    })
}

fn written<'n>(node: &'n Node, wanted: &str) -> Result<&'n str, Fault> {
    text(node).ok().filter(|_| !node.is_blank()).ok_or_else(|| node.expected(wanted))
}

pub(crate) fn flag(node: &Node) -> Result<bool, Fault> {
    let is_any = |words: [&str; 3]| words.iter().any(|word| is_word(node, word));
    match (is_any(["true", "yes", "on"]), is_any(["false", "no", "off"])) {
        (false, false) => Err(node.expected("true or false")),
        (is_true, _) => Ok(is_true),
    }
}
