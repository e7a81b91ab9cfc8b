//! Reads job files into orch's model, and says where a bad one is wrong.

mod cron;
mod fleet;
mod foreign;
mod import;
mod inventory;
mod items;
mod native;
mod nomad;
mod problem;
pub mod read;
mod trace;
mod volcano;

pub use fleet::unit_template;
use import::Remarks;
pub use import::{Contents, FileSecret, Include, ListFolder, Options, SshKeyPair, UnitGoal};
pub use inventory::{Listing, read_inventory, read_machines, read_reply};
pub use items::{ItemFile, decode, read_items};
pub use native::{Native, schema, to_native};
pub use nomad::{HclBlock, VolumeFile, read_nomad_hcl, read_volume};
pub use nomad::{fields_of as nomad_fields_of, function_names as nomad_function_names};
use orch_core::spec::JobSpec;
use problem::{Fault, Faults};
pub use problem::{Problem, Problems};
pub use read::units::{parse_cores, parse_duration, parse_gpus, parse_size};
pub use trace::{MAX_TRACE_BYTES, Trace, TraceJob, read_trace, read_trace_hosts};

use crate::read::{text, yaml};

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
    contents.uncounted.extend(remarks.uncounted);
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
        return fleet::read(file_name, text, options, faults, remarks).map(by_stage);
    }
    if nomad::is_hcl(text) {
        return nomad::read_hcl(text, options, faults, remarks).map(by_stage);
    }
    nomad::refuse_volume_file(text)?;
    let documents = yaml::parse(text, faults)?;
    if nomad::is_json(&documents) {
        return Ok(by_stage(nomad::read_json(&documents, faults, remarks)));
    }
    foreign::refuse(&documents)?;
    if volcano::recognises(&documents) {
        return Ok(by_stage(volcano::read(&documents, faults, remarks)));
    }
    native::read(&documents, faults)
}

/// At home, none of the imported formats reserves room for tasks that never run together.
fn by_stage(mut contents: Contents) -> Contents {
    let groups = contents.jobs.iter_mut().flat_map(|job| job.groups.values_mut());
    groups.for_each(|group| group.reserves_peak = group.has_stages());
    contents
}
