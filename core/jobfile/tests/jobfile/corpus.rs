//! Files that people published, from `shared/corpus` beside the checkout.
#![allow(clippy::disallowed_methods, reason = "the test has I/O, and the reader has none")]

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use orch_jobfile::{Contents, Options, Problem, Problems, read_with, to_native};

use crate::schema::fits;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// The corpus has none of the files that its jobs include, and they get none of this machine's.
fn read(path: &Path, bytes: &[u8]) -> Result<Contents, Problems> {
    let include = |_: &str| Err(io::ErrorKind::NotFound.into());
    let options = Options { include: Some(&include), ..Options::default() };
    read_with(path.to_str().unwrap(), bytes, &options)
}

fn as_people_save(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"));
    [
        format!("\u{feff}{text}").into(),
        windows[3..].into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.trim_end_matches(['\r', '\n']).into(),
    ]
}

fn is_excused(problem: &Problem, all: &Problems, page: &str) -> bool {
    let message = problem.message.as_str();
    if let Some(feature) = message.strip_suffix(" is not supported") {
        // Its own word, or else the longest that describes it.
        let longest =
            feature.split(' ').max_by_key(|word| (word.contains(char::is_uppercase), word.len()));
        return problem.suggestion.is_some()
            && page.contains(feature.split('`').nth(1).or(longest).unwrap());
    }
    (message.starts_with("variable `") && message.ends_with("has no value"))
        || message.starts_with("cannot read the included file")
        // Consul Connect brings a gateway's only task.
        || (message == "a group needs at least one task" && all.to_string().contains("`connect` is"))
        // One file mounts a volume that it does not declare, which Kubernetes refuses too.
        || message.starts_with("the pod has no volume `fault-config`")
}

#[test]
fn real_files_validate_or_say_what_they_lack_and_convert_to_the_same_job() {
    let corpus = checkout().with_file_name("shared").join("corpus");
    if !corpus.is_dir() {
        return writeln!(io::stderr(), "SKIPPED corpus: it needs {}", corpus.display()).unwrap();
    }
    let (schema, mut wrong) = (orch_jobfile::schema(), Vec::new());
    for (format, least) in [("nomad", 17), ("fleet", 15), ("volcano", 13)] {
        let page =
            fs::read_to_string(checkout().join(format!("docs/reference/{format}.md"))).unwrap();
        let (files, mut valid) = (files_under(&corpus.join(format)), 0);
        for path in &files {
            let text = fs::read_to_string(path).unwrap();
            let jobs = match read(path, text.as_bytes()) {
                Ok(contents) => contents.jobs,
                Err(problems) => {
                    wrong.extend(
                        problems
                            .0
                            .iter()
                            .filter(|it| !is_excused(it, &problems, &page))
                            .map(Problem::to_string),
                    );
                    continue;
                }
            };
            valid += 1;
            for job in &jobs {
                let native = to_native(job).unwrap_or_else(|why| panic!("{path:?}: {why}"));
                assert_eq!(crate::job(&native.yaml).hash(), job.hash(), "{path:?}");
                assert!(fits(&schema, &schema, &native.json), "{path:?} does not fit the schema");
            }
            for (number, saved) in as_people_save(&text).iter().enumerate() {
                if !read(path, saved).is_ok_and(|contents| contents.jobs == jobs) {
                    wrong.push(format!("{path:?} is another job in form {number}"));
                }
            }
        }
        println!("{format}: {valid} of {} validate", files.len());
        wrong.extend((valid < least).then(|| format!("only {valid} {format} files validate")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
