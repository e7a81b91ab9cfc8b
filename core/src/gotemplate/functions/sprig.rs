//! The common functions of the Sprig library, under the names that consul-template gives them.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::digest;

use super::{
    Function, MANY, builtins, collections, function, join, json, printf::quoted, short_list,
    text as on,
};
use crate::gotemplate::{
    Halt,
    value::{MapKind, Value, entries, equal, is_true, list, shown, text, whole},
};

pub(super) static FUNCTIONS: &[Function] = &[
    function("sprig_default", 1..=2, |a, _| {
        Ok(a.get(1).filter(|it| is_true(it)).unwrap_or(&a[0]).clone())
    }),
    function("sprig_empty", 1..=1, |a, _| Ok((!is_true(&a[0])).into())),
    function("sprig_coalesce", 0..=MANY, |a, _| {
        Ok(a.iter().find(|it| is_true(it)).cloned().unwrap_or_default())
    }),
    function("sprig_ternary", 3..=3, |a, _| Ok(a[usize::from(!is_true(&a[2]))].clone())),
    function("sprig_fail", 1..=1, |_, _| Err("the template asks to fail".into())),
    function("sprig_toString", 1..=1, |a, _| Ok(shown(&a[0]).into())),
    function("sprig_toStrings", 1..=1, |a, _| Ok(list(&a[0])?.iter().map(shown).collect())),
    function("sprig_quote", 0..=MANY, |a, _| join(present(a).map(|it| quoted(&it)), " ")),
    function("sprig_squote", 0..=MANY, |a, _| join(present(a).map(|it| format!("'{it}'")), " ")),
    function("sprig_cat", 0..=MANY, |a, _| join(present(a), " ")),
    function("sprig_upper", 1..=1, |a, _| Ok(on::recased(&a[0], char::to_uppercase))),
    function("sprig_lower", 1..=1, |a, _| Ok(on::recased(&a[0], char::to_lowercase))),
    function("sprig_title", 1..=1, |a, _| Ok(on::title(&text(&a[0]), "_").into())),
    function("sprig_trim", 1..=1, |a, _| Ok(text(&a[0]).trim().into())),
    function("sprig_trimAll", 2..=2, |a, _| on::trim(a)),
    function("sprig_trimPrefix", 2..=2, |a, _| on::trim_prefix(a)),
    function("sprig_trimSuffix", 2..=2, |a, _| on::trim_suffix(a)),
    function("sprig_nospace", 1..=1, |a, _| join(text(&a[0]).split_whitespace(), "")),
    function("sprig_replace", 3..=3, |a, _| on::replace(a)),
    function("sprig_contains", 2..=2, |a, _| Ok(text(&a[1]).contains(&text(&a[0])).into())),
    function("sprig_hasPrefix", 2..=2, |a, _| Ok(text(&a[1]).starts_with(&text(&a[0])).into())),
    function("sprig_hasSuffix", 2..=2, |a, _| Ok(text(&a[1]).ends_with(&text(&a[0])).into())),
    function("sprig_repeat", 2..=2, |a, _| {
        let (count, piece) = (usize::try_from(whole(&a[0])?).unwrap_or(0), text(&a[1]));
        join(std::iter::repeat_n(&piece, if piece.is_empty() { 0 } else { count }), "")
    }),
    function("sprig_substr", 3..=3, |a, _| {
        let (all, end) = (text(&a[2]), whole(&a[1])?);
        let end = if end < 0 { all.len() as i64 } else { end.min(all.len() as i64) };
        builtins::slice(&[all.into(), whole(&a[0])?.max(0).into(), end.into()])
    }),
    function("sprig_trunc", 2..=2, |a, _| {
        let (all, count) = (text(&a[1]), whole(&a[0])?);
        let size = all.len() as i64;
        let (start, end) =
            if count < 0 { ((size + count).max(0), size) } else { (0, count.min(size)) };
        builtins::slice(&[all.into(), start.into(), end.into()])
    }),
    function("sprig_indent", 2..=2, |a, _| indent(a)),
    function("sprig_nindent", 2..=2, |a, _| Ok(format!("\n{}", text(&indent(a)?)).into())),
    function("sprig_splitList", 2..=2, |a, _| on::split(&text(&a[1]), &text(&a[0]))),
    function("sprig_split", 2..=2, |a, _| {
        let parts = on::split(&text(&a[1]), &text(&a[0]))?;
        let parts = list(&parts)?.iter().enumerate().map(|(at, it)| (format!("_{at}"), it.clone()));
        Ok(Value::map(parts, MapKind::Texts))
    }),
    function("sprig_join", 2..=2, |a, _| {
        join(present(list(&a[1]).unwrap_or(&a[1..])), &text(&a[0]))
    }),
    function("sprig_regexMatch", 2..=2, |a, _| Ok(on::regex(&a[0])?.is_match(&text(&a[1])).into())),
    function("sprig_regexFind", 2..=2, |a, _| {
        Ok(on::regex(&a[0])?.find(&text(&a[1])).map_or("", |it| it.as_str()).into())
    }),
    function("sprig_regexReplaceAll", 3..=3, |a, _| on::regex_replace(&a[0], &a[2], &a[1])),
    function("sprig_b64enc", 1..=1, |a, _| Ok(STANDARD.encode(text(&a[0])).into())),
    function("sprig_b64dec", 1..=1, |a, _| on::decode(&STANDARD, &a[0])),
    function("sprig_sha1sum", 1..=1, |a, _| {
        Ok(on::hashed(&digest::SHA1_FOR_LEGACY_USE_ONLY, &a[0]))
    }),
    function("sprig_sha256sum", 1..=1, |a, _| Ok(on::hashed(&digest::SHA256, &a[0]))),
    function("sprig_sha512sum", 1..=1, |a, _| Ok(on::hashed(&digest::SHA512, &a[0]))),
    function("sprig_toJson", 1..=1, |a, _| json::write(&a[0], false, true)),
    function("sprig_toPrettyJson", 1..=1, |a, _| json::write(&a[0], true, true)),
    function("sprig_toRawJson", 1..=1, |a, _| json::write(&a[0], false, false)),
    function("sprig_fromJson", 1..=1, |a, _| {
        Ok(json::parse(&text(&a[0]), true).unwrap_or_default())
    }),
    function("sprig_atoi", 1..=1, |a, _| Ok(Value::Int(text(&a[0]).parse().unwrap_or(0)))),
    function("sprig_int", 1..=1, |a, _| Ok(number(&a[0]).into())),
    function("sprig_int64", 1..=1, |a, _| Ok(number(&a[0]).into())),
    function("sprig_add1", 1..=1, |a, _| fold(&[a[0].clone(), Value::Int(1)], i64::checked_add)),
    function("sprig_add", 1..=MANY, |a, _| fold(a, i64::checked_add)),
    function("sprig_sub", 2..=2, |a, _| fold(a, i64::checked_sub)),
    function("sprig_mul", 1..=MANY, |a, _| fold(a, i64::checked_mul)),
    function("sprig_div", 2..=2, |a, _| fold(a, i64::checked_div)),
    function("sprig_mod", 2..=2, |a, _| fold(a, i64::checked_rem)),
    function("sprig_max", 1..=MANY, |a, _| fold(a, |a, b| Some(a.max(b)))),
    function("sprig_min", 1..=MANY, |a, _| fold(a, |a, b| Some(a.min(b)))),
    function("sprig_until", 1..=1, |a, _| match whole(&a[0])? {
        end @ 0.. => short_list(0..end),
        end => short_list((end + 1..=0).rev()),
    }),
    function("sprig_list", 0..=MANY, |a, _| Ok(Value::List(a.into()))),
    function("sprig_first", 1..=1, |a, _| Ok(list(&a[0])?.first().cloned().unwrap_or_default())),
    function("sprig_last", 1..=1, |a, _| Ok(list(&a[0])?.last().cloned().unwrap_or_default())),
    function("sprig_rest", 1..=1, |a, _| Ok(list(&a[0])?.iter().skip(1).cloned().collect())),
    function("sprig_reverse", 1..=1, |a, _| Ok(list(&a[0])?.iter().rev().cloned().collect())),
    function("sprig_append", 2..=2, |a, _| short_list(list(&a[0])?.iter().chain(&a[1..]).cloned())),
    function("sprig_prepend", 2..=2, |a, _| short_list(a[1..].iter().chain(list(&a[0])?).cloned())),
    function("sprig_concat", 0..=MANY, |a, _| {
        short_list(
            a.iter().map(list).collect::<Result<Vec<_>, Halt>>()?.into_iter().flatten().cloned(),
        )
    }),
    function("sprig_slice", 1..=3, |a, _| builtins::slice(a)),
    function("sprig_has", 2..=2, |a, _| {
        Ok(list(&a[1]).is_ok_and(|_| collections::contains(&a[1], &a[0])).into())
    }),
    function("sprig_compact", 1..=1, |a, _| {
        Ok(list(&a[0])?.iter().filter(|it| is_true(it)).cloned().collect())
    }),
    function("sprig_without", 1..=MANY, |a, _| {
        let is_kept = |item: &&Value| !a[1..].iter().any(|it| equal(it, item));
        Ok(list(&a[0])?.iter().filter(is_kept).cloned().collect())
    }),
    function("sprig_uniq", 1..=1, |a, _| {
        let mut seen = BTreeSet::new();
        Ok(list(&a[0])?
            .iter()
            .filter(|it| seen.insert(json::of(it).to_string()))
            .cloned()
            .collect())
    }),
    function("sprig_sortAlpha", 1..=1, |a, _| {
        let mut all: Vec<String> = present(list(&a[0])?).collect();
        all.sort();
        Ok(all.into_iter().collect())
    }),
    function("sprig_dict", 0..=MANY, |a, _| {
        let pair = |it: &[Value]| (shown(&it[0]), it.get(1).cloned().unwrap_or_else(|| "".into()));
        Ok(Value::map(a.chunks(2).map(pair), MapKind::Any))
    }),
    function("sprig_get", 2..=2, |a, _| {
        Ok(entries(&a[0])?.get(&text(&a[1])).cloned().unwrap_or_else(|| "".into()))
    }),
    function("sprig_hasKey", 2..=2, |a, _| Ok(entries(&a[0])?.contains_key(&text(&a[1])).into())),
    function("sprig_keys", 1..=1, |a, _| Ok(entries(&a[0])?.keys().map(String::as_str).collect())),
    function("sprig_values", 1..=1, |a, _| Ok(entries(&a[0])?.values().cloned().collect())),
];

fn present(values: &[Value]) -> impl Iterator<Item = String> {
    values.iter().filter(|it| **it != Value::Nil).map(shown)
}

fn indent(arguments: &[Value]) -> Result<Value, Halt> {
    let margin = on::margin(&arguments[0])?;
    join(text(&arguments[1]).split('\n').map(|line| format!("{margin}{line}")), "\n")
}

/// 0 for what is none.
fn number(value: &Value) -> i64 {
    match value {
        Value::Float(number) => *number as i64,
        Value::Bool(flag) => i64::from(*flag),
        _ => crate::gotemplate::lex::integer(&text(value)).unwrap_or(0),
    }
}

fn fold(numbers: &[Value], step: fn(i64, i64) -> Option<i64>) -> Result<Value, Halt> {
    let result = numbers[1..].iter().map(number).try_fold(number(&numbers[0]), step);
    Ok(result.ok_or("the result is out of range")?.into())
}
