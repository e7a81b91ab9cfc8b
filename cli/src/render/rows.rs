//! A query's rows as text.

use std::borrow::Cow;

use anyhow::Result;
use orch_api::{SqlResult, SqlValue};
use serde::Serializer;

use super::{
    BOLD, Stream, escape,
    table::{Cell, aligned},
};

pub(crate) fn table(SqlResult { columns, rows, .. }: &SqlResult) -> String {
    let titles = columns.iter().map(|it| Cell::new(&it.name, BOLD)).collect();
    let cells = rows.iter().map(|row| row.iter().map(Cell::plain).collect());
    let rows: Vec<Vec<Cell>> = std::iter::once(titles).chain(cells).collect();
    aligned(&rows, 0..columns.len(), Stream::Stdout.has_colour())
}

pub(crate) fn json_lines(SqlResult { columns, rows, .. }: &SqlResult) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for row in rows {
        let fields = columns.iter().map(|it| &it.name).zip(row);
        serde_json::Serializer::new(&mut lines).collect_map(fields)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

pub(crate) fn csv(SqlResult { columns, rows, .. }: &SqlResult, is_shown: bool) -> Result<Vec<u8>> {
    let field = |text: &str| inert(&if is_shown { escape(text) } else { text.into() }).into_owned();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|it| field(&it.name)))?;
    for row in rows {
        writer.write_record(row.iter().map(|value| match value {
            SqlValue::Text(text) => field(text),
            number => number.to_string(),
        }))?;
    }
    Ok(writer.into_inner()?)
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first. One that
/// takes semicolons or tabs for the separator also begins cells after those, and after line breaks.
fn inert(text: &str) -> Cow<'_, str> {
    const SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let is_formula = |cell: &str| {
        cell.trim_start_matches(|it: char| it.is_whitespace() || it == '"').starts_with(SIGNS)
    };
    if !text.contains(SIGNS) {
        return text.into();
    }
    let mut safe = String::from(if text.starts_with(['\t', '\r', '\n']) { "'" } else { "" });
    for cell in text.split_inclusive([';', '\t', '\r', '\n']) {
        safe.extend([if is_formula(cell) { "'" } else { "" }, cell]);
    }
    safe.into()
}
