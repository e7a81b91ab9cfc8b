//! The machine inventory: what the operator declares, what the source says, and who belongs.

mod config;
mod machine;

pub use config::*;
pub use machine::*;

pub const MAX_MACHINES: usize = 100_000;
/// One machine, encoded.
pub const MAX_MACHINE_BYTES: usize = 8 * 1024;
/// A template's nodes, encoded. With a machine's labels they must fit a host's marks.
pub(crate) const MAX_TEMPLATE_BYTES: usize = 16 * 1024;
pub(crate) const MAX_CONFIG_BYTES: usize = 64 * 1024;
/// A file, or sabakan's reply.
pub const MAX_SOURCE_BYTES: usize = 64 << 20;
/// One event's share of a reading, encoded.
pub const MAX_PART_BYTES: usize = 256 * 1024;
pub(crate) const MAX_CONTROL_PLANES: u32 = 99;
