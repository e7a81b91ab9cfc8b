//! What a test needs beyond the binary: the files of ops/, root and Docker.

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
};

pub fn ops(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("ops").join(file)
}

/// Says that this test is left out, past the capture of its output. In CI it fails instead.
#[track_caller]
pub fn skip(lacking: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "CI must have {lacking}");
    skip_even_in_ci(lacking);
}

/// For what is no part of the repository, and that no set-up can fetch.
pub fn skip_even_in_ci(lacking: &str) {
    let test = thread::current().name().unwrap_or("a test").to_owned();
    io::stderr().write_all(format!("SKIPPED {test}: it needs {lacking}\n").as_bytes()).unwrap();
}
