//! A CSV's records, as a spreadsheet saves them.

use csv::{ReaderBuilder, StringRecord, Trim};

pub(crate) const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down a header is looked for.
pub(crate) const MAX_TITLE_LINES: usize = 50;

pub(crate) fn records(
    text: &str,
    separator: u8,
) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    reader.from_reader(text.as_bytes()).into_records()
}

/// A column's name, without what its spellings differ in.
pub(crate) fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// `="007"` and `'007` keep a spreadsheet from dropping the zeros. Quotes also stay on a cell that
/// has a space before it.
pub(crate) fn unwrapped(cell: &str) -> &str {
    let quoted = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"');
    let forced = cell.strip_prefix('\'').filter(|rest| rest.starts_with(char::is_numeric));
    quoted.and_then(|rest| rest.strip_suffix('"')).or(forced).unwrap_or(cell)
}

/// Finds the lines on which a text's records start, in their order.
#[derive(Default)]
pub(crate) struct Lines {
    /// Where the last record started.
    offset: usize,
    before: usize,
}

impl Lines {
    pub(crate) fn of(&mut self, record: &StringRecord, text: &str) -> usize {
        let offset = record.position().map_or(0, |at| at.byte() as usize);
        // The reader's own position lies before the empty lines that it skips.
        let start = text.len() - text[offset..].trim_start_matches('\n').len();
        self.before += text[self.offset..start].matches('\n').count();
        self.offset = start;
        self.before + 1
    }

    /// Whether the text's last record, which it has just found, has swallowed the rows below.
    pub(crate) fn is_unclosed(&self, record: &StringRecord, text: &str) -> bool {
        record.iter().any(|cell| cell.contains('\n'))
            && text[self.offset..].matches('"').count() % 2 == 1
    }
}
