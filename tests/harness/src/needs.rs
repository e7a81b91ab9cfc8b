//! What a test needs beyond the binary: the files of ops/, root and Docker.

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
};

pub fn ops(file: &str) -> PathBuf {
    let mut above = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let root = above.find(|it| it.join("Cargo.lock").exists());
    root.expect("a crate lies in the workspace").join("ops").join(file)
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
