//! A statement's rows as JSON, with the type of each column.

use std::collections::HashSet;

use orch_api::{SqlColumn, SqlType};
use orch_core::{Seq, Timestamp, format_bytes};
use rusqlite::{Statement, types::ValueRef};
use serde::Serialize;

use super::functions::is_written_time;
use crate::{
    runtime::refusals::invalid,
    tables::{Failure, schema},
};

const MAX_ROWS: usize = 1_000_000;
const MAX_BYTES: usize = 128 << 20;

/// Rows are written as they come, since as values they would take several times the room.
pub(super) fn encode(statement: &mut Statement, seq: Option<Seq>) -> Result<Vec<u8>, Failure> {
    let names = distinct(statement.column_names());
    let (mut kinds, mut json) = (vec![None; names.len()], br#"{"rows":["#.to_vec());
    let (mut rows, mut count) = (statement.query([])?, 0);
    while let Some(row) = rows.next()? {
        json.extend_from_slice(if count == 0 { b"[".as_slice() } else { b",[" });
        count += 1;
        for (place, kind) in kinds.iter_mut().enumerate() {
            json.extend((place > 0).then_some(b','));
            *kind = widest(*kind, push_value(&mut json, row.get_ref(place)?));
            if count > MAX_ROWS || json.len() > MAX_BYTES {
                let most = format!("{MAX_ROWS} rows and {}", format_bytes(MAX_BYTES as u64));
                let advice = "add a LIMIT, or take it in ranges of seq";
                return Err(invalid(format!("a result can have at most {most}; {advice}")).into());
            }
        }
        json.push(b']');
    }
    let column = |(name, kind): (String, Option<SqlType>)| {
        let kind = kind.or_else(|| declared(&name)).unwrap_or(SqlType::Text);
        SqlColumn { name, kind }
    };
    json.extend(br#"],"columns":"#);
    push(&mut json, &Vec::from_iter(names.into_iter().zip(kinds).map(column)));
    json.extend(br#","seq":"#);
    push(&mut json, &seq);
    json.push(b'}');
    Ok(json)
}

fn push(json: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(json, value).expect("plain values always encode");
}

/// Gives its type, unless it is null.
fn push_value(json: &mut Vec<u8>, value: ValueRef) -> Option<SqlType> {
    match value {
        ValueRef::Integer(number) => push(json, &number),
        // JSON has no infinity, and writes null.
        ValueRef::Real(number) => push(json, &number),
        ValueRef::Text(text) => push(json, &String::from_utf8_lossy(text)),
        ValueRef::Blob(bytes) => {
            push(json, &bytes.iter().map(|it| format!("{it:02x}")).collect::<String>());
        }
        ValueRef::Null => push(json, &()),
    }
    let is_time =
        |text: &str| is_written_time(text) && text.parse::<Timestamp>().is_ok_and(|it| it.0 > 0);
    match value {
        ValueRef::Integer(_) => Some(SqlType::Integer),
        ValueRef::Real(_) => Some(SqlType::Real),
        ValueRef::Text(_) if value.as_str().is_ok_and(is_time) => Some(SqlType::Time),
        ValueRef::Text(_) | ValueRef::Blob(_) => Some(SqlType::Text),
        ValueRef::Null => None,
    }
}

fn widest(one: Option<SqlType>, other: Option<SqlType>) -> Option<SqlType> {
    use SqlType::*;
    match (one, other) {
        (Some(one), Some(other)) if one == other => Some(one),
        (Some(Integer | Real), Some(Integer | Real)) => Some(Real),
        (Some(_), Some(_)) => Some(Text),
        _ => one.or(other),
    }
}

/// For a column without values, so that the files of several exports fit together.
fn declared(name: &str) -> Option<SqlType> {
    let columns = schema::ALL.iter().flat_map(|table| table.columns);
    columns.filter(|it| it.name() == name).find_map(|it| it.kind())
}

/// Other programs ignore the case of a column's name.
fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut taken = HashSet::new();
    let free = |name: &str| {
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        std::iter::once(name.to_owned()).chain(numbered).find(|it| taken.insert(it.to_lowercase()))
    };
    names.filter_map(free).collect()
}
