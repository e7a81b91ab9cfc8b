//! Reads job files into orch's model, and says where a bad one is wrong.

mod checks;
mod container;
mod fields;
mod files;
mod life;
mod native;
mod order;
mod problem;
mod process;
mod rules;
mod scalars;
mod services;
mod template;
mod text;
mod units;
mod yaml;

use std::collections::BTreeMap;

use orch_core::spec::JobSpec;
use problem::{Fault, Faults, Position};
pub use problem::{Problem, Problems};
pub use units::{parse_cores, parse_duration, parse_size};

/// A caller need read only one byte more than this to have a larger file refused.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// The jobs in a native file, one for each YAML document. `file_name` is for messages alone.
pub fn read(file_name: &str, bytes: &[u8]) -> Result<Vec<JobSpec>, Problems> {
    let mut faults = Faults::default();
    let text = text::decode(bytes).map_err(|fault| faults.add(fault)).unwrap_or_default();
    if faults.is_empty() {
        match jobs(&text, &mut faults) {
            Ok(jobs) if faults.is_empty() => return Ok(jobs),
            Ok(_) => {}
            Err(fault) => faults.add(fault),
        }
    }
    Err(faults.into_problems(file_name, &text))
}

fn jobs(text: &str, faults: &mut Faults) -> Result<Vec<JobSpec>, Fault> {
    let documents = yaml::parse(text, faults)?;
    if documents.is_empty() {
        let fault = Fault::new(Position::START, "the file is empty");
        return Err(fault.suggest("a job needs at least a `name` and a `command`"));
    }
    let (mut jobs, mut lines) = (Vec::new(), BTreeMap::new());
    for document in &documents {
        if faults.is_full() {
            break;
        }
        let Some(job) = native::read(document, faults) else { continue };
        if let Some(line) = lines.insert(job.key(), document.at.line) {
            let message = format!("job {} is already defined on line {line}", job.key());
            faults.add(Fault::new(document.at, message));
        }
        jobs.push(job);
    }
    Ok(jobs)
}
