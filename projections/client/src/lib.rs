//! The orch API: its wire types, and an HTTP client for it.

pub mod api;
