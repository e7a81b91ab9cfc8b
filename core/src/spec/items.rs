//! A sweep's items: one row of values for each instance. The spec only names the list, which the log
//! has in pages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::variables;
use crate::{Blob, Hash, is_default};

pub const ITEM_VARIABLE: &str = "ORCH_ITEM";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Items {
    /// Of the list's pages together.
    pub list: Hash,
    pub rows: u32,
    /// Empty for a list of lines.
    #[serde(default, skip_serializing_if = "is_default")]
    pub columns: Vec<String>,
    /// A whole row has tabs between its values, and not commas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tabs: bool,
}

/// Whole rows of a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ItemPage {
    pub list: Hash,
    /// The index of its first row.
    pub first: u32,
    /// The values in each row.
    pub width: u32,
    /// UTF-8, with a NUL byte after each value.
    pub values: Blob,
}

impl Items {
    pub fn width(&self) -> u32 {
        self.columns.len().max(1) as u32
    }

    /// The row as one line of a clean file.
    pub fn line_of(&self, row: &[String]) -> String {
        let separator = if self.tabs { "\t" } else { "," };
        let cell = |value: &String| {
            let is_plain = !(value.contains(separator) || value.contains(['"', '\n']));
            match is_plain || row.len() == 1 {
                true => value.clone(),
                false => format!("\"{}\"", value.replace('"', "\"\"")),
            }
        };
        row.iter().map(cell).collect::<Vec<_>>().join(separator)
    }

    pub fn variables(&self, row: &[String]) -> Vec<(String, String)> {
        let names = self.columns.iter().map(|column| variables::item_env_name(column));
        names.zip(row.iter().cloned()).chain([(ITEM_VARIABLE.into(), self.line_of(row))]).collect()
    }
}

impl ItemPage {
    fn each_value(&self) -> impl Iterator<Item = &[u8]> {
        self.values.0.split_inclusive(|byte| *byte == 0).map(|value| &value[..value.len() - 1])
    }

    pub fn rows(&self) -> u32 {
        self.each_value().count() as u32 / self.width.max(1)
    }

    /// By its index in the list.
    pub fn row(&self, index: u32) -> Option<Vec<String>> {
        let (position, width) = (index.checked_sub(self.first)? as usize, self.width as usize);
        let values = self.each_value().skip(position * width).take(width);
        let row: Vec<String> = values.map(|it| String::from_utf8_lossy(it).into_owned()).collect();
        (row.len() == width).then_some(row)
    }
}
