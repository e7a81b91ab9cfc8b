//! Reading what a user names, which may have no end.

pub(crate) mod args;
pub(crate) mod contexts;
pub(crate) mod history;
pub(crate) mod includes;
pub(crate) mod job_files;
pub(crate) mod listen;
pub(crate) mod nats;
pub(crate) mod position;
pub(crate) mod selection;
pub(crate) mod vault;
pub(crate) mod workload;

use std::io::{self, Read};

/// Reads one byte past the limit, so that what is too large can be refused.
pub(crate) fn up_to(limit: usize, source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The same for a file that a user has named, where `-` is standard input.
pub(crate) fn file_up_to(limit: usize, path: &std::path::Path) -> anyhow::Result<Vec<u8>> {
    let read = match path.as_os_str() == "-" {
        true => up_to(limit, io::stdin()),
        false => std::fs::File::open(path).and_then(|file| up_to(limit, file)),
    };
    read.map_err(|error| crate::exit::usage(format!("cannot read {}: {error}", path.display())))
}
