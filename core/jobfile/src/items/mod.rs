//! A sweep's items, from a list of lines or from a table.

mod table;

use orch_core::{
    Blob, Hash, format_bytes,
    model::limits::*,
    spec::{ItemPage, Items},
};

use crate::{
    problem::{Faults, Problems},
    read::text,
};

pub struct ItemFile {
    pub items: Items,
    pub pages: Vec<ItemPage>,
    /// What may not be as its author meant.
    pub warnings: Vec<String>,
}

/// A line's number, and what is wrong there.
type Flaw = (usize, String);

/// A `.csv` or `.tsv` is a table, and any other file a list. The error names the file.
pub fn read_items(file_name: &str, bytes: &[u8]) -> Result<ItemFile, String> {
    if bytes.len() as u64 > MAX_ITEM_LIST_BYTES {
        return Err(format!("{file_name}: {}", too_large()));
    }
    let text = decode(file_name, bytes).map_err(|problems| problems.to_string())?;
    let mut pages = Pages::default();
    let extension = file_name.rsplit_once('.').map(|(_, it)| it.to_ascii_lowercase());
    let tabs = extension.as_deref() == Some("tsv");
    let read = if let Some(at) = text.find('\0') {
        let line = 1 + text[..at].matches('\n').count();
        Err((line, "no variable can hold a NUL byte; save the file as UTF-8 text".into()))
    } else if tabs || extension.as_deref() == Some("csv") {
        table::read(&text, tabs, &mut pages)
    } else {
        let mut lines = (1..).zip(text.lines().map(str::trim_end)).filter(|it| !it.1.is_empty());
        lines.try_for_each(|(line, value)| pages.push(line, &[value])).map(|()| Default::default())
    };
    let located = |(line, message): Flaw| format!("{file_name}:{line}: {message}");
    let (columns, warnings) = read.map_err(located)?;
    if pages.rows == 0 {
        let hint = if columns.is_empty() { "" } else { " under its header" };
        return Err(format!("{file_name} has no items{hint}"));
    }
    let (list, rows) = (pages.hash(&columns), pages.rows);
    let items = Items { list, rows, columns, tabs };
    let page = |(first, values): (u32, Vec<u8>)| ItemPage {
        list,
        first,
        width: items.width(),
        values: Blob(values.into()),
    };
    let pages = pages.all.into_iter().map(page).collect();
    Ok(ItemFile { items, pages, warnings: warnings.into_iter().map(located).collect() })
}

/// A text file of any size, however an editor saved it.
pub fn decode(file_name: &str, bytes: &[u8]) -> Result<String, Problems> {
    text::decode_any_size(bytes).map_err(|fault| {
        let mut faults = Faults::default();
        faults.add(fault);
        faults.into_problems(file_name, "")
    })
}

fn too_large() -> String {
    format!("a sweep's items can take at most {}", format_bytes(MAX_ITEM_LIST_BYTES))
}

#[derive(Default)]
struct Pages {
    /// Each after its first row.
    all: Vec<(u32, Vec<u8>)>,
    rows: u32,
    bytes: u64,
}

impl Pages {
    fn push(&mut self, line: usize, row: &[&str]) -> Result<(), Flaw> {
        let size: usize = row.iter().map(|value| value.len() + 1).sum();
        self.bytes += size as u64;
        if size > MAX_ITEM_BYTES {
            let limit = format_bytes(MAX_ITEM_BYTES as u64);
            return Err((
                line,
                format!("an item can take at most {limit}; name a file in its place"),
            ));
        } else if u64::from(self.rows) == MAX_INSTANCES_PER_JOB {
            return Err((line, format!("a sweep can have at most {MAX_INSTANCES_PER_JOB} items")));
        } else if self.bytes > MAX_ITEM_LIST_BYTES {
            return Err((line, too_large()));
        }
        let has_room = |(first, values): &(u32, Vec<u8>)| {
            ((self.rows - first) as usize) < MAX_ITEM_PAGE_ROWS
                && values.len() + size <= MAX_ITEM_PAGE_BYTES
        };
        if !self.all.last().is_some_and(has_room) {
            self.all.push((self.rows, Vec::new()));
        }
        let (_, values) = self.all.last_mut().expect("it has a page");
        row.iter().for_each(|value| values.extend(value.bytes().chain([0])));
        self.rows += 1;
        Ok(())
    }

    fn hash(&self, columns: &[String]) -> Hash {
        let pages = self.all.iter().flat_map(|(_, values)| Hash::of(values).0);
        Hash::of(&pages.chain((columns.len() as u64).to_le_bytes()).collect::<Vec<_>>())
    }
}
