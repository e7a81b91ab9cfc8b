//! The version of the log's format, which lets servers and agents be upgraded one at a time.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A set of kinds of event and fields. Each version has all that the one before it has.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct FormatVersion(pub u32);

impl FormatVersion {
    /// A log is at this until an event raises it.
    pub const FIRST: FormatVersion = FormatVersion(1);
    pub const SECOND: FormatVersion = FormatVersion(2);
    /// The newest that this build understands.
    pub const NEWEST: FormatVersion = FormatVersion::SECOND;
}

impl Default for FormatVersion {
    fn default() -> Self {
        FormatVersion::FIRST
    }
}

impl fmt::Display for FormatVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
