//! Reading the job files named on a command line.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use orch_core::{Name, spec::JobSpec};
use orch_jobfile::MAX_FILE_BYTES;
use serde_json::{Value, json};

use crate::terminal;

pub(crate) struct JobFile {
    pub name: String,
    pub jobs: Result<Vec<JobSpec>, Problems>,
}

/// What is wrong with a file, for people and for programs.
pub(crate) struct Problems {
    text: String,
    pub json: Value,
}

impl Problems {
    fn whole_file(file: &str, message: String) -> Self {
        let text = format!("{file}: {message}");
        Problems {
            text,
            json: json!([{"file": file, "line": null, "column": null, "message": message, "suggestion": null}]),
        }
    }

    pub(crate) fn report(&self) {
        self.text.lines().for_each(terminal::note);
    }
}

/// Reads every file, also after a bad one. `namespace` replaces the files' own.
pub(crate) fn read_all(paths: &[PathBuf], namespace: Option<&Name>) -> Vec<JobFile> {
    let mut defined_in = BTreeMap::new();
    let read = |path: &PathBuf| {
        let name = if is_stdin(path) { "<stdin>".into() } else { path.display().to_string() };
        let jobs = parse(path, &name).and_then(|mut jobs| {
            for job in &mut jobs {
                job.namespace = namespace.unwrap_or(&job.namespace).clone();
                if let Some(other) = defined_in.insert(job.key(), name.clone()) {
                    let message = format!("job {} is already defined in {other}", job.key());
                    return Err(Problems::whole_file(&name, message));
                }
            }
            Ok(jobs)
        });
        JobFile { name, jobs }
    };
    paths.iter().map(read).collect()
}

/// The jobs of all the files. None if some file is bad, which has then been reported.
pub(crate) fn jobs_or_report(files: Vec<JobFile>) -> Option<Vec<JobSpec>> {
    files.iter().filter_map(|file| file.jobs.as_ref().err()).for_each(Problems::report);
    let jobs: Option<Vec<_>> = files.into_iter().map(|file| file.jobs.ok()).collect();
    Some(jobs?.concat())
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn parse(path: &Path, name: &str) -> Result<Vec<JobSpec>, Problems> {
    let bytes =
        if is_stdin(path) { bounded(io::stdin()) } else { File::open(path).and_then(bounded) };
    let bytes = bytes.map_err(|error| {
        let is_missing_word = error.kind() == io::ErrorKind::NotFound && !name.contains(['.', '/']);
        let hint = if is_missing_word { "; to run a command, put -- before it" } else { "" };
        Problems::whole_file(name, format!("cannot read the file: {error}{hint}"))
    })?;
    orch_jobfile::read(name, &bytes)
        .map_err(|problems| Problems { text: problems.to_string(), json: json!(problems.0) })
}

/// One byte past the limit is enough for the file to be refused.
fn bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
