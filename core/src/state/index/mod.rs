//! Indexes that the fold keeps in step with jobs, hosts and attempts.

pub(crate) mod bookmarks;
pub(crate) mod providers;
pub(crate) mod reservations;
