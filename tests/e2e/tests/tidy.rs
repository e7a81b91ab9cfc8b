//! Keeps the tree easy to read.

use std::{
    fs,
    path::{Path, PathBuf},
};

const MAX_LINES: usize = 450;

/// Passes over hidden folders and build output.
fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, is_hidden) =
            (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        if !entry.file_type().unwrap().is_dir() {
            files.extend(path.extension().is_some_and(|it| it == "rs").then_some(path));
        } else if !is_hidden && !path.ends_with("target") && !path.join("CACHEDIR.TAG").exists() {
            files.extend(rust_files(&path));
        }
    }
    files
}

#[test]
fn no_rust_file_is_too_long() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    let files = rust_files(root);
    assert!(files.contains(&root.join(file!())), "the search missed this very file");
    let too_long = files.iter().filter_map(|file| {
        let lines = fs::read_to_string(file).unwrap().lines().count();
        let name = file.strip_prefix(root).unwrap().display();
        (lines > MAX_LINES).then(|| format!("{name} has {lines} lines\n"))
    });
    let too_long: String = too_long.collect();
    assert!(too_long.is_empty(), "{too_long}Split by job; a file may have {MAX_LINES} lines.");
}
