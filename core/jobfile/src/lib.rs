//! Reads job files into orch's model, and says where a bad one is wrong.

mod checks;
mod container;
mod convert;
mod fields;
mod files;
mod fleet;
mod import;
mod inventory;
mod life;
mod native;
mod nomad;
mod order;
mod problem;
mod process;
mod rules;
mod scalars;
mod schema;
mod services;
mod template;
mod text;
mod units;
mod volcano;
mod yaml;

use std::collections::BTreeMap;

pub use convert::{Native, to_native};
pub use fleet::unit_template;
use import::Remarks;
pub use import::{Contents, FileSecret, Include, Options, SshKeyPair, UnitGoal};
pub use inventory::{read_inventory, read_machines, read_reply};
use orch_core::spec::JobSpec;
use problem::{Fault, Faults, Position};
pub use problem::{Problem, Problems};
pub use schema::schema;
pub use units::{parse_cores, parse_duration, parse_size};

/// A caller need read only one byte more than this to have a larger file refused.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// The jobs in a file that needs no [`Options`].
pub fn read(file_name: &str, bytes: &[u8]) -> Result<Vec<JobSpec>, Problems> {
    read_with(file_name, bytes, &Options::default()).map(|contents| contents.jobs)
}

/// Reads a file of any format, which is recognised by its content.
pub fn read_with(file_name: &str, bytes: &[u8], options: &Options) -> Result<Contents, Problems> {
    let (mut faults, mut remarks) = (Faults::default(), Remarks::default());
    let text = text::decode(bytes).map_err(|fault| faults.add(fault)).unwrap_or_default();
    let mut contents = Contents::default();
    if faults.is_empty() {
        match any_format(file_name, &text, options, &mut faults, &mut remarks) {
            Ok(read) => contents = read,
            Err(fault) => faults.add(fault),
        }
    }
    if !options.skip_unsupported {
        remarks.unsupported.drain(..).for_each(|fault| faults.add(fault));
    }
    if !faults.is_empty() {
        return Err(faults.into_problems(file_name, &text));
    }
    let located = |found: Vec<Fault>| {
        let mut faults = Faults::default();
        found.into_iter().for_each(|fault| faults.add(fault));
        faults.into_problems(file_name, &text).0
    };
    let (warnings, dropped) = (located(remarks.warnings), located(remarks.unsupported));
    Ok(Contents { warnings, dropped, ..contents })
}

fn any_format(
    file_name: &str,
    text: &str,
    options: &Options,
    faults: &mut Faults,
    remarks: &mut Remarks,
) -> Result<Contents, Fault> {
    if fleet::recognises(text) {
        return fleet::read(file_name, text, options, faults, remarks);
    }
    if nomad::is_hcl(text) {
        return nomad::read_hcl(text, options, faults, remarks);
    }
    let documents = yaml::parse(text, faults)?;
    if nomad::is_json(&documents) {
        return Ok(nomad::read_json(&documents, faults, remarks));
    }
    if volcano::recognises(&documents) {
        return Ok(volcano::read(&documents, faults, remarks));
    }
    Ok(Contents { jobs: native_jobs(&documents, faults)?, ..Contents::default() })
}

fn native_jobs(documents: &[yaml::Node], faults: &mut Faults) -> Result<Vec<JobSpec>, Fault> {
    if documents.is_empty() {
        let fault = Fault::new(Position::START, "the file is empty");
        return Err(fault.suggest("a job needs at least a `name` and a `command`"));
    }
    let (mut jobs, mut lines) = (Vec::new(), BTreeMap::new());
    for document in documents {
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
