//! The values that specs, commands, events and the state are made of.

pub mod bisect;
pub(crate) mod blob;
pub(crate) mod cluster_member;
pub(crate) mod format;
pub(crate) mod gap;
pub(crate) mod grant;
pub(crate) mod ids;
pub mod inventory;
pub(crate) mod json_schema;
pub mod limits;
pub(crate) mod load_report;
pub(crate) mod name;
pub mod named_volume;
pub(crate) mod namespace;
pub mod pattern;
pub(crate) mod queue;
pub(crate) mod resource_vector;
pub(crate) mod resources;
pub(crate) mod service_instance;
pub(crate) mod status;
pub(crate) mod stored;
pub(crate) mod string_enum;
pub(crate) mod time;
pub mod uuid;
pub mod volume;
pub(crate) mod watch;
