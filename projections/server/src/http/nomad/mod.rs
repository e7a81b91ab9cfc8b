//! The handlers of the routes that have Nomad's shapes.

pub(crate) mod services;
