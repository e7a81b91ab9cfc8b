//! A CSV as a spreadsheet saves it. The header is the first line that names a serial and a role.

use csv::StringRecord;

use super::machines::{Field, NAMES, Row};
use crate::{
    problem::quoted,
    read::table::{Lines, MAX_TITLE_LINES, SEPARATORS, plain, records, unwrapped},
};

enum Column {
    Field(Field),
    /// Any other that has a name.
    Label(String),
    Unnamed,
}

fn is_header(record: &StringRecord) -> bool {
    let has = |field| record.iter().any(|name| Field::named(name) == Some(field));
    has(Field::Serial) && has(Field::Role)
}

pub(super) fn rows(text: &str) -> Result<Vec<Row>, String> {
    let found = SEPARATORS.into_iter().find_map(|separator| {
        let mut start = records(text, separator).take(MAX_TITLE_LINES).flatten().enumerate();
        start.find(|(_, record)| is_header(record)).map(|(at, header)| (separator, at, header))
    });
    let (separator, titles, header) =
        found.ok_or("it is neither JSON nor a CSV whose header names a `serial` and a `role`")?;
    let columns = columns(&header)?;
    let (mut rows, mut lines) = (Vec::new(), Lines::default());
    let mut rest = records(text, separator).skip(titles + 1).peekable();
    while let Some(record) = rest.next() {
        let record = record.map_err(|why| why.to_string())?;
        let place = format!("line {}", lines.of(&record, text));
        // It would swallow the machines below, and they would be taken for gone.
        if rest.peek().is_none() && lines.is_unclosed(&record, text) {
            return Err(format!("{place}: a quotation mark is not closed"));
        }
        let is_comment = record.get(0).is_some_and(|first| first.starts_with("# "));
        if !(is_comment || record.iter().all(str::is_empty) || record == header) {
            let is_open = rest.peek().is_none() && !text.ends_with('\n');
            rows.push(Row { is_open, ..row(place, &columns, &record)? });
        }
    }
    rows.pop_if(|last| is_total(last));
    Ok(rows)
}

fn is_total(row: &Row) -> bool {
    let cell = |field| row.fields.get(&field).map(|text| plain(text)).unwrap_or_default();
    let cells = [cell(Field::Serial), cell(Field::Role)];
    cells.contains(&String::new()) && ["total", "sum"].contains(&&*cells.concat())
}

fn columns(header: &StringRecord) -> Result<Vec<Column>, String> {
    let fields: Vec<_> = header.iter().map(Field::named).collect();
    let column = |(at, name): (usize, &str)| match fields[at] {
        Some(field) => match fields[..at].iter().position(|other| *other == Some(field)) {
            Some(other) => {
                let (one, other) = (quoted(&header[other]), quoted(name));
                Err(format!("the columns {one} and {other} mean the same; rename one"))
            }
            None => Ok(Column::Field(field)),
        },
        None if name.is_empty() => Ok(Column::Unnamed),
        None => {
            // A misspelt `state` would make every machine healthy.
            let absent = NAMES.iter().filter(|(field, _)| !fields.contains(&Some(*field)));
            let is_slip = |known: &&str| strsim::damerau_levenshtein(known, &plain(name)) == 1;
            if let Some(meant) = absent.map(|(_, names)| names[0]).find(is_slip) {
                let fix = format!("if it is a label, call it `label.{name}`");
                return Err(format!("is the column {} meant as `{meant}`? {fix}", quoted(name)));
            }
            let name = name.to_lowercase();
            let bare = ["label.", "labels.", "label:"].iter().find_map(|it| name.strip_prefix(it));
            Ok(Column::Label(bare.unwrap_or(&name).into()))
        }
    };
    header.iter().enumerate().map(column).collect()
}

fn row(place: String, columns: &[Column], record: &StringRecord) -> Result<Row, String> {
    if let Some(extra) = record.iter().skip(columns.len()).find(|cell| !cell.is_empty()) {
        return Err(format!("{place}: {} stands beyond the header's last column", quoted(extra)));
    }
    let mut row = Row { place, ..Row::default() };
    for (at, column) in columns.iter().enumerate() {
        let cell = unwrapped(record.get(at).unwrap_or_default());
        match column {
            Column::Field(field) => drop(row.fields.insert(*field, cell.into())),
            Column::Label(name) if !cell.is_empty() => {
                row.labels.insert(name.clone(), cell.into());
            }
            _ => {}
        }
    }
    Ok(row)
}
