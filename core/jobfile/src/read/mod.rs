//! From a file's bytes to typed values, whatever its format.

pub(crate) mod fields;
pub(crate) mod scalars;
pub(crate) mod table;
pub(crate) mod text;
pub(crate) mod units;
pub(crate) mod yaml;
