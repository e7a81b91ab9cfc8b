//! Keeps the tree easy to read, and each crate to its place in the architecture.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use orch_harness::printed_by;
use serde_json::Value;

const MAX_LINES: usize = 450;
/// Directly in a crate's `src/`, if it has more files than [`SMALL_CRATE`].
const MAX_LOOSE_FILES: usize = 10;
const SMALL_CRATE: usize = 25;

/// Each crate, whether it is pure, and all of orch's crates that it may depend on.
const CRATES: [(&str, bool, &str); 14] = [
    ("core", true, ""),
    ("jobfile", true, "core"),
    ("record", true, "core"),
    ("projections", true, "core"),
    ("replica", true, "core record projections"),
    ("reconciler", true, "core"),
    ("api", true, "core"),
    ("trust", false, ""),
    ("log", false, "core record trust"),
    ("client", false, "core api jobfile"),
    ("server", false, "core api client jobfile log record projections replica trust"),
    ("agent", false, "core reconciler trust"),
    ("orch", false, "core api client jobfile log record projections server agent trust"),
    ("sim", false, "core jobfile record projections replica reconciler"),
];

/// None of these does I/O or reads a clock, with the features that the workspace gives it.
const PURE_LIBRARIES: &str = "base64 blake3 bytes croner csv encoding_rs glob imbl jiff md-5 rangemap \
    regex-lite ring rmp-serde saphyr-parser schemars serde serde-saphyr serde_json smol_str strsim \
    percent-encoding thiserror bcrypt icu_normalizer ipnet rsa unicode-segmentation";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// By name without `orch-`: its folder, and its dependencies but for those of its tests.
fn crates() -> BTreeMap<String, (PathBuf, Vec<String>)> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root()).args("metadata --no-deps --offline --format-version 1".split(' '));
    let metadata: Value = serde_json::from_str(&printed_by(&mut cargo).unwrap()).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let packages = metadata["packages"].as_array().unwrap().iter().map(|package| {
        let needed = package["dependencies"].as_array().unwrap().iter();
        let needed = needed.filter(|it| it["kind"] != "dev").map(|it| text(&it["name"]));
        let folder = Path::new(&text(&package["manifest_path"])).parent().unwrap().into();
        (text(&package["name"]).replace("orch-", ""), (folder, needed.collect()))
    });
    packages.collect()
}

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
    let root = root();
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

#[test]
fn each_crate_depends_only_on_those_below_it() {
    let crates = crates();
    for (name, is_pure, below) in CRATES {
        for needed in &crates[name].1 {
            let is_allowed = match needed.strip_prefix("orch-") {
                Some(own) => below.split(' ').any(|it| it == own),
                None if name == "sim" && needed == "fastrand" => true,
                None if is_pure || name == "sim" => {
                    PURE_LIBRARIES.split(' ').any(|it| it == needed)
                }
                None => true,
            };
            assert!(is_allowed, "{name} must not depend on {needed}");
        }
    }
    for (name, (folder, _)) in &crates {
        let is_listed = CRATES.iter().any(|it| it.0 == name);
        assert!(is_listed || folder.starts_with(root().join("tests")), "add {name} to CRATES");
    }
}

#[test]
fn pure_crates_have_the_lints_that_keep_them_pure() {
    let (crates, lints) = (crates(), fs::read_to_string(root().join("core/clippy.toml")).unwrap());
    for (name, ..) in CRATES.iter().filter(|(_, is_pure, _)| *is_pure) {
        let mut above = crates[*name].0.ancestors();
        let nearest = above.find_map(|it| fs::read_to_string(it.join("clippy.toml")).ok());
        assert_eq!(nearest.as_ref(), Some(&lints), "{name}");
    }
}

#[test]
fn no_large_crate_has_a_pile_of_loose_files() {
    for (name, (folder, _)) in crates() {
        let (src, files) = (folder.join("src"), rust_files(&folder.join("src")));
        let loose = files.iter().filter(|file| file.parent() == Some(&src)).count();
        assert!(files.len() <= SMALL_CRATE || loose <= MAX_LOOSE_FILES, "{name} has {loose}");
    }
}
