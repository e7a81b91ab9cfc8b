//! Nomad's job files. HCL and the API's JSON both become [`hcl::Block`]s, which one reader maps
//! onto a spec with Nomad's defaults.

mod artifact;
mod beside;
mod blocks;
mod devices;
mod docker;
mod files;
mod foreign;
mod group;
mod hcl;
mod job;
mod json;
mod network;
mod owners;
mod placement;
mod policies;
mod ports;
mod runtime;
mod scaling;
mod script;
mod section;
mod services;
mod task;
mod templates;
mod vault;
mod volume_file;
mod volumes;

use std::{cell::RefCell, collections::BTreeMap};

pub use blocks::{HclBlock, read_nomad_hcl};
use hcl::Block;
pub use hcl::function_names;
use orch_core::spec::{JobSpec, SpecProblem};
use section::{Findings, Section};
pub(crate) use volume_file::refuse_volume_file;
pub use volume_file::{VolumeFile, read_volume};

use crate::{
    Contents, Options,
    import::Remarks,
    problem::{Fault, Faults, Position},
    read::yaml::Node,
};

pub(crate) fn is_hcl(text: &str) -> bool {
    hcl::is_job_file(text)
}

/// Each field that could stand in the blocks of this file, as `BLOCK.FIELD`, and whether it does.
pub fn fields_of(text: &str, options: &Options) -> BTreeMap<String, bool> {
    let mut remarks = Remarks::default();
    let _a_bad_file_has_fields_too = read_hcl(text, options, &mut Faults::default(), &mut remarks);
    remarks.fields
}

pub(crate) fn is_json(documents: &[Node]) -> bool {
    !documents.is_empty() && documents.iter().all(|document| json::job_in(document).is_some())
}

pub(crate) fn read_hcl(
    text: &str,
    options: &Options,
    faults: &mut Faults,
    remarks: &mut Remarks,
) -> Result<Contents, Fault> {
    let jobs = hcl::jobs(text, options, faults, &mut remarks.warnings)?;
    if jobs.is_empty() {
        return Err(Fault::new(Position::START, "the file has no `job` block"));
    }
    Ok(read(jobs, faults, remarks))
}

pub(crate) fn read_json(
    documents: &[Node],
    faults: &mut Faults,
    remarks: &mut Remarks,
) -> Contents {
    let jobs = documents.iter().filter_map(json::job_in).map(|job| json::block("job", job));
    read(jobs.collect(), faults, remarks)
}

fn read(jobs: Vec<Block>, faults: &mut Faults, remarks: &mut Remarks) -> Contents {
    if let Some(second) = jobs.get(1) {
        let fault = Fault::new(second.at, "a Nomad file holds one job");
        faults.add(fault.suggest("put this one in a file of its own"));
    }
    let findings = RefCell::new(Findings::default());
    let first =
        jobs.into_iter().next().map(|job| job::read(Section::new(job, Vec::new(), &findings)));
    let Findings { faults: found, remarks: noted, secrets, places } = findings.into_inner();
    found.into_iter().for_each(|fault| faults.add(fault));
    remarks.warnings.extend(noted.warnings);
    remarks.unsupported.extend(noted.unsupported);
    remarks.uncounted.extend(noted.uncounted);
    remarks.fields = noted.fields;
    // A spec with parts missing would have problems that only repeat the faults.
    let whole = first.as_ref().filter(|_| faults.is_empty());
    for SpecProblem { path, message } in whole.map(JobSpec::problems).unwrap_or_default() {
        let at = (0..=path.len()).rev().find_map(|steps| places.get(&path[..steps]));
        faults.add(Fault::new(*at.unwrap_or(&Position::START), message));
    }
    Contents { jobs: first.into_iter().collect(), secrets, ..Contents::default() }
}
