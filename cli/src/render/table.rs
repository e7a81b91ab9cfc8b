//! Aligned columns.

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::{BOLD, PLAIN, escape, paint, style_of};

const GAP: usize = 2;

pub(super) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(super) fn new(text: impl ToString, style: Style) -> Self {
        Cell { text: escape(&text.to_string()).into_owned(), style }
    }

    pub(super) fn plain(text: impl ToString) -> Self {
        Cell::new(text, PLAIN)
    }

    pub(super) fn state(word: &str) -> Self {
        Cell::new(word, style_of(word))
    }

    pub(super) fn optional(text: Option<impl ToString>) -> Self {
        Cell::plain(text.map(|text| text.to_string()).unwrap_or_default())
    }
}

/// A column with nothing in it is left out.
pub(super) fn table<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [Cell; N]>,
    colour: bool,
) -> String {
    let rows: Vec<_> =
        [titles.map(|title| Cell::new(title, BOLD))].into_iter().chain(rows).collect();
    let is_used = |column: &usize| rows[1..].iter().any(|row| !row[*column].text.is_empty());
    aligned(&rows, (0..N).filter(is_used), colour)
}

/// These columns of the rows.
pub(super) fn aligned(
    rows: &[impl AsRef<[Cell]>],
    columns: impl Iterator<Item = usize>,
    colour: bool,
) -> String {
    let rows = Vec::from_iter(rows.iter().map(AsRef::as_ref));
    let columns: Vec<(usize, usize)> = columns
        .map(|column| (column, rows.iter().map(|row| row[column].text.width()).max().unwrap_or(0)))
        .collect();
    let mut text = String::new();
    for row in &rows {
        let mut owed = 0;
        for (column, width) in &columns {
            let cell = &row[*column];
            if !cell.text.is_empty() {
                text.extend(std::iter::repeat_n(' ', std::mem::take(&mut owed)));
                text += &paint(&cell.text, cell.style, colour);
            }
            owed += width - cell.text.width() + GAP;
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(colour: bool) -> String {
        let rows = [["日本語", "", "a\tb"], ["web", "", ""], ["x", "", "up"]];
        table(["JOB", "UNUSED", "NOTE"], rows.into_iter().map(|row| row.map(Cell::plain)), colour)
    }

    #[test]
    fn columns_align_by_width_on_screen_and_empty_ones_are_left_out() {
        assert_eq!(render(false), "JOB     NOTE\n日本語  a\\tb\nweb\nx       up\n");
    }

    #[test]
    fn colour_moves_nothing() {
        assert_ne!(render(true), render(false));
        assert_eq!(anstream::adapter::strip_str(&render(true)).to_string(), render(false));
    }
}
