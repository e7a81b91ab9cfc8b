//! The file in which a shim notes the measures of its container or unit. Those that its supervisor
//! takes are the shim's own.

use std::{fs, path::Path};

use orch_reconciler::run::Measures;

const EXTENSION: &str = "measures";

/// `beside` is the task's folder, with any extension. A full disk costs only the measures.
pub(super) fn write(beside: &Path, run: u32, measures: Measures) {
    let json = serde_json::to_vec(&(run, measures)).unwrap_or_default();
    let _ = fs::write(beside.with_extension(EXTENSION), json);
}

pub(super) fn read(beside: &Path, run: u32) -> Option<Measures> {
    let json = fs::read(beside.with_extension(EXTENSION)).ok()?;
    let (of, measures): (u32, Measures) = serde_json::from_slice(&json).ok()?;
    (of == run).then_some(measures)
}
