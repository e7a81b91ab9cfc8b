//! A job file's blocks as they are written, for a caller that gives them another form than a spec.

use serde_json::{Map, Value};

use super::hcl::{self, Block};
use crate::{
    Options, Problems,
    problem::{Fault, Faults, Position},
    read::text,
};

/// Its values are worked out, and no block in it is `dynamic`.
#[derive(Clone, Debug, Default)]
pub struct HclBlock {
    pub line: usize,
    pub kind: String,
    pub labels: Vec<String>,
    pub fields: Map<String, Value>,
    pub blocks: Vec<HclBlock>,
}

/// The file's `job` block. Whether its fields are a job's is not looked at.
pub fn read_nomad_hcl(
    file_name: &str,
    bytes: &[u8],
    options: &Options,
) -> Result<HclBlock, Problems> {
    let mut faults = Faults::default();
    let text = text::decode(bytes).map_err(|fault| faults.add(fault)).unwrap_or_default();
    match hcl::jobs(&text, options, &mut faults, &mut Vec::new()).map(<[Block; 1]>::try_from) {
        Ok(Ok([job])) if faults.is_empty() => return Ok(plain(job)),
        Ok(Ok(_)) => {}
        Ok(Err(_)) => faults.add(Fault::new(Position::START, "a Nomad file holds one job")),
        Err(fault) => faults.add(fault),
    }
    Err(faults.into_problems(file_name, &text))
}

fn plain(block: Block) -> HclBlock {
    HclBlock {
        line: block.at.line,
        kind: block.kind,
        labels: block.labels,
        fields: block.fields.into_iter().filter_map(|it| Some((it.name, it.value?))).collect(),
        blocks: block.blocks.into_iter().map(plain).collect(),
    }
}
