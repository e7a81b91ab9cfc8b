//! The image that tests run, and the removal of what their agents leave in the Docker engine.

use std::{path::Path, process::Command};

use super::{ops, printed_by};

/// Builds busybox into an image, which is named after the sandbox.
pub(super) fn make_image(sandbox: &Path) -> String {
    let folder = sandbox.file_name().unwrap().to_string_lossy().to_lowercase();
    let name = format!("{folder}:busybox");
    printed_by(Command::new(ops("test-image")).arg(&name)).unwrap();
    name
}

/// An agent labels all that it makes with its folder.
pub(super) fn remove_leftovers(sandbox: &Path, image: &str) {
    let _ = Command::new(ops("test-image")).args(["--remove", image]).arg(sandbox).output();
}

/// What the `docker` command prints, which must succeed.
#[track_caller]
pub fn docker(args: &[&str]) -> String {
    printed_by(Command::new("docker").args(args)).unwrap()
}
