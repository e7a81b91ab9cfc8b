use orch_core::{Millis, Name, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Begins the refusal of a server that is still reading its log into the tables. Ask again.
pub const BUILDING_TABLES: &str = "the tables are being built";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlQuery {
    /// One `SELECT`, in SQLite's dialect, of at most 16 KiB.
    pub query: String,
    /// The tables hold only this namespace's rows.
    #[serde(default)]
    pub namespace: Option<Name>,
    /// 20 seconds if it is not given, and at most 45.
    #[serde(default)]
    pub timeout_ms: Option<Millis>,
}

impl SqlQuery {
    pub const MAX_BYTES: usize = 16 << 10;
    pub const DEFAULT_TIMEOUT: Millis = Millis::seconds(20);
    pub const MAX_TIMEOUT: Millis = Millis::seconds(45);

    /// Refuses what is past a limit.
    pub fn check(&self) -> Result<(), String> {
        if self.query.len() > Self::MAX_BYTES {
            return Err(format!("a query can take at most {} KiB", Self::MAX_BYTES >> 10));
        }
        match self.timeout_ms {
            Some(it) if it.0 == 0 || it > Self::MAX_TIMEOUT => {
                Err(format!("the timeout must be from 1ms to {}", Self::MAX_TIMEOUT))
            }
            _ => Ok(()),
        }
    }
}

/// All the rows of a query. One that would have too many is refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SqlResult {
    /// Each has one value for each column.
    pub rows: Vec<Vec<SqlValue>>,
    pub columns: Vec<SqlColumn>,
    /// The last event that the tables had.
    pub seq: Option<Seq>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SqlColumn {
    /// A name that comes again has a number added, as in `job_2`.
    pub name: String,
    #[serde(rename = "type")]
    pub kind: SqlType,
}

/// The narrowest that holds all of a column's values. Any value may be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SqlType {
    Integer,
    Real,
    Time,
    Text,
}

/// A time is RFC 3339 text, and a blob is hexadecimal text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum SqlValue {
    Integer(i64),
    Real(f64),
    Text(String),
    Null,
}

/// Null is nothing.
impl std::fmt::Display for SqlValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            SqlValue::Integer(number) => write!(f, "{number}"),
            SqlValue::Real(number) => write!(f, "{number:?}"),
            SqlValue::Text(text) => f.write_str(text),
            SqlValue::Null => Ok(()),
        }
    }
}
