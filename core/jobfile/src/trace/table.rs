//! A CSV whose columns are found by their names, in any spelling.

use csv::StringRecord;

use super::cells;
use crate::{
    problem::quoted,
    read::table::{Lines, MAX_TITLE_LINES, SEPARATORS, plain, records, unwrapped},
};

/// The names that a column may have. Messages use the first.
pub(super) type Column = &'static [&'static str];

pub(super) struct Table<'a> {
    text: &'a str,
    separator: u8,
    titles: usize,
    header: StringRecord,
    /// The header's names, in plain letters.
    names: Vec<String>,
    /// Which of the known columns it has, and where.
    places: Vec<(Column, usize)>,
}

pub(super) struct Row<'a> {
    pub line: usize,
    table: &'a Table<'a>,
    record: StringRecord,
}

fn is_called(column: Column, name: &str) -> bool {
    column.iter().any(|known| plain(known) == name)
}

impl<'a> Table<'a> {
    /// The header is the first line that names one of `signs`. None if there is no such line.
    pub(super) fn find(
        text: &'a str,
        signs: &[Column],
        known: &[Column],
    ) -> Result<Option<Self>, String> {
        let found = SEPARATORS.into_iter().filter_map(|separator| {
            let is_sign = |name: &str| signs.iter().any(|sign| is_called(sign, &plain(name)));
            let mut start = records(text, separator).take(MAX_TITLE_LINES).flatten().enumerate();
            start.find(|(_, it)| it.iter().any(is_sign)).map(|(at, header)| (separator, at, header))
        });
        let Some((separator, titles, header)) = found.max_by_key(|it| it.2.len()) else {
            return Ok(None);
        };
        let (names, mut places) = (Vec::from_iter(header.iter().map(plain)), Vec::new());
        for column in known {
            let mut own = (0..names.len()).filter(|at| is_called(column, &names[*at]));
            match (own.next(), own.next()) {
                (Some(one), Some(other)) => {
                    let (one, other) = (quoted(&header[one]), quoted(&header[other]));
                    return Err(format!("the columns {one} and {other} mean the same; rename one"));
                }
                (at, _) => places.extend(at.map(|at| (*column, at))),
            }
        }
        Ok(Some(Table { text, separator, titles, header, names, places }))
    }

    pub(super) fn place_of(&self, column: Column) -> Option<usize> {
        self.places.iter().find(|it| it.0 == column).map(|it| it.1)
    }

    pub(super) fn has(&self, column: Column) -> bool {
        self.place_of(column).is_some()
    }

    pub(super) fn named(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| *own == plain(name))
    }

    /// The columns that have a name which is not known.
    pub(super) fn others(&self) -> impl Iterator<Item = (usize, &str)> {
        let all = self.header.iter().enumerate();
        all.filter(|(at, name)| !name.is_empty() && self.places.iter().all(|it| it.1 != *at))
    }

    /// A problem is told with its line.
    pub(super) fn for_each(
        &self,
        mut take: impl FnMut(&Row) -> Result<(), String>,
    ) -> Result<(), String> {
        let (text, mut lines) = (self.text, Lines::default());
        let mut rest = records(text, self.separator).skip(self.titles + 1).peekable();
        while let Some(record) = rest.next() {
            let record = record.map_err(|why| why.to_string())?;
            let line = lines.of(&record, text);
            if rest.peek().is_none() && lines.is_unclosed(&record, text) {
                return Err(format!("line {line}: a quotation mark is not closed"));
            }
            let is_remark = record.iter().find(|it| !it.is_empty()).is_none_or(|first| {
                first.starts_with("# ") || ["total", "totals", "sum"].contains(&&*plain(first))
            });
            if !is_remark && record != self.header {
                let row = Row { line, table: self, record };
                let taken = row.check_width().and_then(|()| take(&row));
                taken.map_err(|why| format!("line {line}: {why}"))?;
            }
        }
        Ok(())
    }
}

impl Row<'_> {
    fn check_width(&self) -> Result<(), String> {
        match self.record.iter().skip(self.table.header.len()).find(|it| !it.is_empty()) {
            Some(extra) => Err(format!("{} stands beyond the header's last column", quoted(extra))),
            None => Ok(()),
        }
    }

    pub(super) fn at(&self, place: usize) -> Option<&str> {
        self.record.get(place).map(unwrapped).filter(|it| !cells::is_unknown(it))
    }

    /// None if there is no such column, or no value in it.
    pub(super) fn get<T>(
        &self,
        column: Column,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(place) = self.table.place_of(column) else { return Ok(None) };
        let value = self.at(place).map(read).transpose();
        value.map_err(|why| format!("in the column {}, {why}", quoted(&self.table.header[place])))
    }
}

pub(super) const CPU: Column = &["cpu", "cpus", "cores", "cpu_cores"];
pub(super) const CPU_MILLIS: Column = &["cpu_milli", "cpu_millis"];
pub(super) const MEMORY: Column = &["memory", "mem"];
pub(super) const MEMORY_MIB: Column = &["memory_mib", "mem_mib"];
pub(super) const MEMORY_GIB: Column = &["memory_gib", "mem_gib"];
pub(super) const GPU: Column = &["gpu", "gpus", "num_gpu", "gpu_count"];
pub(super) const GPU_MODEL: Column = &["gpu_model", "gpu_spec", "model"];
pub(super) const COUNT: Column = &["count"];
/// What jobs and hosts have alike.
pub(super) const SIZES: [Column; 8] =
    [CPU, CPU_MILLIS, MEMORY, MEMORY_MIB, MEMORY_GIB, GPU, GPU_MODEL, COUNT];

impl Row<'_> {
    pub(super) fn cpu_millis(&self) -> Result<Option<u64>, String> {
        Ok(self.get(CPU, crate::parse_cores)?.or(self.get(CPU_MILLIS, cells::whole)?))
    }

    pub(super) fn memory_bytes(&self) -> Result<Option<u64>, String> {
        let in_units = |column, unit| self.get(column, |it| cells::scaled(it, unit));
        let (mib, gib) = (in_units(MEMORY_MIB, 1 << 20)?, in_units(MEMORY_GIB, 1 << 30)?);
        Ok(self.get(MEMORY, crate::parse_size)?.or(mib).or(gib))
    }
}
