//! A CSV or TSV as a spreadsheet saves it. Its values stay text.

use std::collections::BTreeMap;

use csv::{ReaderBuilder, StringRecord};
use orch_core::{model::limits::MAX_ITEM_COLUMNS, spec::variables::item_env_name};

use super::{Flaw, Pages};
use crate::problem::quoted;

/// The last of those that fit equally well wins.
const SEPARATORS: [u8; 3] = *b"\t;,";
/// The records that decide the separator.
const SAMPLE: usize = 50;
const FENCE: &str = "```";

struct Row<'a> {
    line: usize,
    /// As it is written.
    text: &'a str,
    record: StringRecord,
    separator: char,
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row<'_>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let (mut reader, mut done, mut next_line) = (builder.from_reader(text.as_bytes()), 0, 1);
    std::iter::from_fn(move || {
        let mut record = StringRecord::new();
        // It reads text from memory, and takes records of any length, so it cannot fail.
        reader.read_record(&mut record).ok().filter(|is_read| *is_read)?;
        let end = reader.position().byte() as usize;
        let whole = &text[std::mem::replace(&mut done, end)..end];
        let text = whole.trim_start_matches('\n');
        let line = next_line + whole.len() - text.len();
        next_line += whole.matches('\n').count();
        Some(Row { line, text, record, separator: separator.into() })
    })
    .filter(|row| !row.text.starts_with(FENCE))
}

impl Row<'_> {
    /// Without the spaces around it, unless those are within quotes.
    fn value<'a>(&self, cell: &'a str) -> Result<&'a str, Flaw> {
        let is_quoted = || self.text.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
        if self.text.contains('"') {
            if is_quoted() {
                return Ok(cell);
            } else if cell.contains(['\n', self.separator]) || !self.text.contains(cell) {
                let fix = "put the whole value in quotes, and double those within it";
                return Err((
                    self.line,
                    format!("a quotation mark is not closed at its value's end; {fix}"),
                ));
            }
        }
        // `="007"` keeps a spreadsheet from dropping the zeros. Quotes also stay after a space.
        let inside = cell.trim().trim_start_matches('=').strip_prefix('"');
        let inside = inside.and_then(|rest| rest.strip_suffix('"')).filter(|it| !it.contains('"'));
        Ok(inside.unwrap_or(cell.trim()))
    }

    fn values(&self) -> Result<Vec<&str>, Flaw> {
        self.record.iter().map(|cell| self.value(cell)).collect()
    }

    fn is_for_excel(&self) -> bool {
        self.text.trim_start_matches('"').starts_with("sep=")
    }

    fn filled(&self) -> usize {
        self.record.iter().filter(|cell| !cell.trim().is_empty()).count()
    }
}

/// The rows from the header on. Above it may be Excel's `sep=`, comments, and a title that an
/// empty row follows.
fn from_header(text: &str, separator: u8) -> impl Iterator<Item = Row<'_>> {
    let start: Vec<Row> = rows(text, separator).take(SAMPLE).collect();
    let is_above = |at: &usize| {
        let (row, below) = (&start[*at], &start[at + 1..]);
        let is_apart = below.first().is_some_and(|it| it.filled() == 0 || it.line > row.line + 1);
        // In a file with an empty line after every row, a gap sets nothing apart.
        let is_a_table = |pair: &[Row]| {
            pair[0].filled() > 1 && pair[1].record.len() > 1 && pair[1].line == pair[0].line + 1
        };
        let is_remark = is_apart || row.text.starts_with('#');
        row.filled() == 0
            || row.is_for_excel()
            || (row.filled() == 1 && is_remark && below.windows(2).any(is_a_table))
    };
    let above = (0..start.len()).take_while(is_above).count();
    rows(text, separator).skip(above).filter(|row| row.filled() > 0)
}

fn separator_of(text: &str) -> u8 {
    let fit = |separator: &u8| {
        let mut sample = from_header(text, *separator).take(SAMPLE);
        let Some(header) = sample.next().filter(|it| it.record.len() > 1) else { return (0, 0) };
        (sample.filter(|row| row.record.len() == header.record.len()).count(), header.record.len())
    };
    SEPARATORS.into_iter().max_by_key(fit).unwrap_or(b',')
}

/// Gives the columns, and warnings.
pub(super) fn read(
    text: &str,
    tabs: bool,
    pages: &mut Pages,
) -> Result<(Vec<String>, Vec<Flaw>), Flaw> {
    let separator = if tabs && text.contains('\t') { b'\t' } else { separator_of(text) };
    let first = rows(text, separator).find(|row| row.filled() > 0 && !row.is_for_excel());
    let mut rows = from_header(text, separator).peekable();
    let Some(header) = rows.next() else { return Ok(Default::default()) };
    let names = names_in(&header)?;
    let title = first.filter(|row| row.line < header.line).map(|row| {
        (row.line, format!("this is skipped as a title, and the header is line {}", header.line))
    });
    let below = rows.peek().and_then(|row| row.values().ok()).unwrap_or_default();
    let mut cells = names.iter().enumerate();
    if let Some((_, name)) = cells.find(|(at, name)| is_a_value(name, below.get(*at).copied())) {
        let message = "the first row must name the columns, and it has the value";
        let advice = "add a header, or give a plain list a name that ends in .txt";
        return Err((header.line, format!("{message} {}; {advice}", quoted(name))));
    }
    let doubt = names.iter().find(|name| is_number(name)).map(|name| {
        (header.line, format!("this is taken as the header and no item, though it has {name}"))
    });
    let named = || names.iter().enumerate().filter(|(_, name)| !name.is_empty());
    // pandas and R write their rows' numbers under no name.
    let has_row_names = names[0].is_empty() && names[1..].iter().all(|name| !name.is_empty());
    let (mut short_row, mut decimal_comma) = (None, None);
    while let Some(row) = rows.next() {
        let values = row.values()?;
        // Files that were joined with `cat` repeat their header.
        if names.len() > 1 && values == names {
            continue;
        }
        let mut cells = values.iter().enumerate().skip(has_row_names.into());
        let has_no_name = |at: usize| names.get(at).is_none_or(|name| name.is_empty());
        if let Some((_, value)) = cells.find(|(at, value)| has_no_name(*at) && !value.is_empty()) {
            let (value, header) = (quoted(value), header.line);
            return Err((
                row.line,
                format!(
                    "{value} is in a column that the header on line {header} does not name; name it, \
                 quote a value that holds the separator, or remove any title above the table"
                ),
            ));
        }
        match rows.peek() {
            Some(next) if pages.rows == 0 && holds_units(&values, &next.values()?) => {
                return Err((
                    row.line,
                    "this looks like a row of units, and no item; remove it".into(),
                ));
            }
            None if pages.rows > 0 && is_total(&values) => {
                return Err((
                    row.line,
                    "this looks like a row of totals, and no item; remove it".into(),
                ));
            }
            _ => {}
        }
        if named().next_back().is_some_and(|(last, _)| values.len() <= last) {
            let message = "this row has fewer values than the header, so the rest are empty";
            short_row.get_or_insert_with(|| (row.line, message.to_owned()));
        }
        let has_comma = |value: &&&str| separator == b';' && has_decimal_comma(value);
        if let Some(value) = values.iter().find(has_comma).filter(|_| decimal_comma.is_none()) {
            let message = "has a decimal comma; values stay text, so a task gets it as it is";
            decimal_comma = Some((row.line, format!("{} {message}", quoted(value))));
        }
        let item: Vec<_> = named().map(|(at, _)| values.get(at).copied().unwrap_or("")).collect();
        pages.push(row.line, &item)?;
    }
    let columns = named().map(|(_, name)| (*name).to_owned()).collect();
    Ok((columns, [title, doubt, short_row, decimal_comma].into_iter().flatten().collect()))
}

/// One for each cell, and so some may be empty.
fn names_in<'a>(header: &'a Row) -> Result<Vec<&'a str>, Flaw> {
    let mut names: Vec<&str> = header.values()?.into_iter().map(str::trim).collect();
    // NumPy writes its header as a comment.
    names[0] = names[0].strip_prefix("# ").unwrap_or(names[0]);
    let flaw = |message: String| Err((header.line, message));
    let named = || names.iter().filter(|name| !name.is_empty());
    if named().all(|name| is_number(name)) {
        return flaw("the first row must name the columns, and it has only numbers".into());
    } else if named().count() > MAX_ITEM_COLUMNS {
        return flaw(format!("a table can have at most {MAX_ITEM_COLUMNS} columns"));
    }
    let mut variables = BTreeMap::new();
    for name in named() {
        let variable = item_env_name(name);
        if let Some(other) = variables.insert(variable.clone(), name) {
            let (one, other) = (quoted(other), quoted(name));
            return flaw(format!(
                "the columns {one} and {other} would both be {variable}; rename one"
            ));
        }
    }
    Ok(names)
}

/// Whether a cell of the header is a path, a fraction, or a file's name like the one below it.
fn is_a_value(cell: &str, below: Option<&str>) -> bool {
    let ending = cell.rfind('.').map(|dot| &cell[dot..]).filter(|it| it.len() > 1);
    ["/", "./", "../", "~/"].iter().any(|start| cell.starts_with(start))
        || cell.contains("://")
        || (is_number(cell) && cell.contains(['.', ',']))
        || ending.zip(below).is_some_and(|(ending, below)| below != cell && below.ends_with(ending))
}

fn is_number(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.replace(',', ".").parse::<f64>().is_ok()
}

fn has_decimal_comma(text: &str) -> bool {
    let is_of_a_number = |c: char| c.is_ascii_digit() || c.is_whitespace() || ",.-".contains(c);
    text.matches(',').count() == 1 && text.chars().all(is_of_a_number)
}

fn holds_units(first: &[&str], second: &[&str]) -> bool {
    let is_above_a_number = |(own, below): (&&str, &&str)| !own.is_empty() && is_number(below);
    first[0].is_empty()
        && !second[0].is_empty()
        && !first.iter().any(|value| is_number(value))
        && first.iter().zip(second).any(is_above_a_number)
}

fn is_total(last: &[&str]) -> bool {
    let word = last[0].trim_end_matches(':').to_lowercase();
    ["total", "totals", "grand total"].contains(&word.as_str())
        && last[1..].iter().any(|value| is_number(value))
        && last[1..].iter().all(|value| value.is_empty() || is_number(value))
}
