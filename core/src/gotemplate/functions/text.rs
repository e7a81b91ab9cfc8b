//! consul-template's functions on text, and its conversions.

use std::ops::RangeInclusive;

use base64::{
    Engine,
    engine::general_purpose::{GeneralPurpose, STANDARD, URL_SAFE},
};
use md5::{Digest, Md5};
use regex_lite::Regex;
use ring::{digest, hmac};

use super::{
    Call, Function, Kind, MANY, function, join, json, of_kind, push, short_list, time, toml, yaml,
};
use crate::{
    gotemplate::{
        Dialect, Halt,
        value::{MapKind, Value, list, text, whole},
    },
    model::pattern::Pattern,
};

const MAX_REGEX_BYTES: usize = 16 * 1024;

const fn on_text(name: &'static str, arguments: RangeInclusive<usize>, call: Call) -> Function {
    of_kind(Kind::OnText, name, arguments, call)
}

pub(super) static FUNCTIONS: &[Function] = &[
    on_text("join", 2..=2, |a, _| join(list(&a[1])?.iter().map(text), &text(&a[0]))),
    on_text("split", 2..=2, |a, _| match text(&a[1]).trim() {
        "" => Ok(Value::List([].into())),
        all => split(all, &text(&a[0])),
    }),
    on_text("splitToMap", 3..=3, |a, _| {
        let (outer, inner, all) = (text(&a[0]), text(&a[1]), text(&a[2]));
        let pairs = all.trim().split(&outer).filter_map(|pair| pair.split_once(&inner));
        Ok(Value::map(pairs.map(|(key, value)| (key.to_owned(), value.into())), MapKind::Texts))
    }),
    on_text("replaceAll", 3..=3, |a, _| replace(a)),
    on_text("regexMatch", 2..=2, |a, _| Ok(regex(&a[0])?.is_match(&text(&a[1])).into())),
    on_text("regexReplaceAll", 3..=3, |a, _| regex_replace(&a[0], &a[1], &a[2])),
    on_text("indent", 2..=2, |a, _| {
        let margin = margin(&a[0])?;
        let indented = |line: &str| format!("{}{line}", if line.is_empty() { "" } else { &margin });
        join(text(&a[1]).split('\n').map(indented), "\n")
    }),
    on_text("toLower", 1..=1, |a, _| Ok(recased(&a[0], char::to_lowercase))),
    on_text("toUpper", 1..=1, |a, _| Ok(recased(&a[0], char::to_uppercase))),
    on_text("toTitle", 1..=1, |a, _| Ok(title(&text(&a[0]), "_'").into())),
    on_text("trim", 2..=2, |a, _| trim(a)),
    on_text("trimSpace", 1..=1, |a, _| Ok(text(&a[0]).trim().into())),
    on_text("trimPrefix", 2..=2, |a, _| trim_prefix(a)),
    on_text("trimSuffix", 2..=2, |a, _| trim_suffix(a)),
    on_text("base64Encode", 1..=1, |a, _| Ok(STANDARD.encode(text(&a[0])).into())),
    on_text("base64Decode", 1..=1, |a, _| decode(&STANDARD, &a[0])),
    on_text("base64URLEncode", 1..=1, |a, _| Ok(URL_SAFE.encode(text(&a[0])).into())),
    on_text("base64URLDecode", 1..=1, |a, _| decode(&URL_SAFE, &a[0])),
    on_text("md5sum", 1..=1, |a, _| Ok(hex(&Md5::digest(text(&a[0]))))),
    on_text("sha256Hex", 1..=1, |a, _| Ok(hashed(&digest::SHA256, &a[0]))),
    on_text("hmacSHA256Hex", 2..=2, |a, _| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, text(&a[1]).as_bytes());
        Ok(hex(hmac::sign(&key, text(&a[0]).as_bytes()).as_ref()))
    }),
    on_text("parseInt", 1..=1, |a, _| Ok(parse_int(&a[0])?.into())),
    on_text("parseUint", 1..=1, |a, _| match parse_int(&a[0])? {
        ..0 => Err("the number is negative".into()),
        number => Ok(number.into()),
    }),
    on_text("parseFloat", 1..=1, |a, _| match text(&a[0]).trim() {
        "" => Ok(Value::Float(0.0)),
        number => Ok(Value::Float(number.parse().map_err(|_| "that is not a number")?)),
    }),
    on_text("parseBool", 1..=1, |a, _| match text(&a[0]).trim().to_lowercase().as_str() {
        "1" | "t" | "true" => Ok(true.into()),
        "" | "0" | "f" | "false" => Ok(false.into()),
        _ => Err("that is not true or false".into()),
    }),
    on_text("parseJSON", 1..=1, |a, it| json::parse(&text(&a[0]), it.dialect == Dialect::Nomad)),
    on_text("parseYAML", 1..=1, |a, _| yaml::parse(&text(&a[0]))),
    function("toJSON", 1..=1, |a, it| json::write(&a[0], false, it.dialect == Dialect::Nomad)),
    function("toJSONPretty", 1..=1, |a, it| json::write(&a[0], true, it.dialect == Dialect::Nomad)),
    function("toUnescapedJSON", 1..=1, |a, _| json::write(&a[0], false, false)),
    function("toUnescapedJSONPretty", 1..=1, |a, _| json::write(&a[0], true, false)),
    function("toYAML", 1..=1, |a, _| yaml::write(&a[0])),
    function("toTOML", 1..=1, |a, _| toml::write(&a[0])),
    of_kind(Kind::Outside, "timestamp", 0..=1, |a, it| {
        time::timestamp(a.first().map(text).as_deref(), it.sources.now())
    }),
];

pub(super) fn split(all: &str, separator: &str) -> Result<Value, Halt> {
    short_list(all.split(separator).filter(|part| !(separator.is_empty() && part.is_empty())))
}

pub(super) fn replace(arguments: &[Value]) -> Result<Value, Halt> {
    join(text(&arguments[2]).split(&text(&arguments[0])), &text(&arguments[1]))
}

pub(super) fn trim(arguments: &[Value]) -> Result<Value, Halt> {
    let cut: std::collections::BTreeSet<char> = text(&arguments[0]).chars().collect();
    Ok(text(&arguments[1]).trim_matches(|c: char| cut.contains(&c)).into())
}

pub(super) fn trim_prefix(arguments: &[Value]) -> Result<Value, Halt> {
    let all = text(&arguments[1]);
    Ok(all.strip_prefix(&text(&arguments[0])).unwrap_or(&all).into())
}

pub(super) fn trim_suffix(arguments: &[Value]) -> Result<Value, Halt> {
    let all = text(&arguments[1]);
    Ok(all.strip_suffix(&text(&arguments[0])).unwrap_or(&all).into())
}

pub(super) fn margin(width: &Value) -> Result<String, Halt> {
    match whole(width)? {
        width @ 0..=1024 => Ok(" ".repeat(width as usize)),
        _ => Err("an indent goes from 0 to 1024".into()),
    }
}

/// As in Go, a letter that would become several stays as it is.
pub(super) fn recased<I: ExactSizeIterator<Item = char>>(
    value: &Value,
    case: fn(char) -> I,
) -> Value {
    let one = |c: char| {
        Some(case(c)).filter(|it| it.len() == 1).and_then(|mut it| it.next()).unwrap_or(c)
    };
    text(value).chars().map(one).collect::<String>().into()
}

/// `joiners` part no words.
pub(super) fn title(text: &str, joiners: &str) -> String {
    let (mut titled, mut is_in_word) = (String::new(), false);
    for c in text.chars() {
        match is_in_word {
            true => titled.push(c),
            false => titled.extend(c.to_uppercase()),
        }
        is_in_word = c.is_alphanumeric() || (is_in_word && joiners.contains(c));
    }
    titled
}

pub(super) fn decode(engine: &GeneralPurpose, value: &Value) -> Result<Value, Halt> {
    let written = text(value).replace(['\r', '\n'], "");
    let bytes = engine.decode(written.trim()).map_err(|_| "that is not base64")?;
    Ok(String::from_utf8(bytes).map_err(|_| "the result is not UTF-8 text")?.into())
}

fn hex(bytes: &[u8]) -> Value {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()
}

pub(super) fn hashed(algorithm: &'static digest::Algorithm, value: &Value) -> Value {
    hex(digest::digest(algorithm, text(value).as_bytes()).as_ref())
}

pub(super) fn parse_int(value: &Value) -> Result<i64, Halt> {
    match text(value).trim() {
        "" => Ok(0),
        number => number.parse().map_err(|_| "that is not a whole number".into()),
    }
}

pub(in crate::gotemplate) fn regex(pattern: &Value) -> Result<Regex, Halt> {
    let built = Pattern::new(&text(pattern), MAX_REGEX_BYTES).map(|it| it.regex);
    built.map_err(|_| {
        "that is not a regular expression, is too large, or has a class such as \\pL".into()
    })
}

/// What a call costs beyond its values. It stops counting once that is over `limit`.
pub(in crate::gotemplate) fn work(name: &str, arguments: &[Value], limit: usize) -> usize {
    const INTERFACES_WORK: usize = 1 << 18;
    let pattern = || Pattern::new(&text(&arguments[0]), MAX_REGEX_BYTES);
    let for_all = |at: usize| {
        pattern()
            .map_or(0, |it| it.work_for_all(&text(&arguments[at]), limit).unwrap_or(usize::MAX))
    };
    let length = |at: usize| list(&arguments[at]).map_or(1, <[Value]>::len);
    match name {
        "regexMatch" | "sprig_regexMatch" | "sprig_regexFind" => {
            pattern().map_or(0, |it| it.work(&text(&arguments[1])))
        }
        "regexReplaceAll" => for_all(2),
        "sprig_regexReplaceAll" => for_all(1),
        "containsAll" | "containsAny" | "containsNone" | "containsNotAll" => {
            length(0).saturating_mul(text(&arguments[1]).len())
        }
        "sockaddr" => INTERFACES_WORK,
        _ => 0,
    }
}

pub(super) fn regex_replace(pattern: &Value, with: &Value, all: &Value) -> Result<Value, Halt> {
    let (replacement, whole) = (text(with), text(all));
    if replacement.matches('$').count() > MANY {
        return Err("the replacement names too many groups".into());
    }
    let (mut replaced, mut done) = (String::new(), 0);
    for captures in regex(pattern)?.captures_iter(&whole) {
        let found = captures.get(0).map_or(done..done, |found| found.range());
        let mut piece = whole[done..found.start].to_owned();
        captures.expand(&replacement, &mut piece);
        push(&mut replaced, &piece)?;
        done = found.end;
    }
    Ok((replaced + &whole[done..]).into())
}
