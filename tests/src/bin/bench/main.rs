//! Measures the `orch` binary beside it. Each figure stands next to a floor from the same run: the
//! same work with no orchestrator in the way.

mod figure;
mod footprint;
mod launch;
mod placement;
mod realistic_log;
mod replay;
mod rig;
mod submits;
mod throughput;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, builder::PossibleValuesParser};

use crate::figure::Figure;

type Workload = fn(&Options) -> Result<Vec<Figure>>;

const WORKLOADS: &[(&str, Workload)] = &[
    ("launch", launch::measure),
    ("throughput", throughput::measure),
    ("footprint", footprint::measure),
    ("submits", submits::measure),
    ("replay", replay::measure),
    ("placement", placement::measure),
];

/// Measures orch beside the machine's floor.
#[derive(Parser)]
struct Options {
    /// All of them if none is named.
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|(name, _)| name)))]
    workloads: Vec<String>,
    /// Small sizes, to see that the benchmark works.
    #[arg(long)]
    quick: bool,
    /// Where data folders go. It should be on a real disk, where a sync costs something.
    #[arg(long, default_value = "/var/tmp")]
    folder: PathBuf,
}

impl Options {
    fn size(&self, full: u32, quick: u32) -> u32 {
        if self.quick { quick } else { full }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    anyhow::ensure!(options.folder.is_dir(), "{} is not a folder", options.folder.display());
    if cfg!(debug_assertions) || options.quick {
        eprintln!("These figures are from a debug build or a quick run: do not quote them.");
    }
    println!("{}", Figure::heading());
    for (name, measure) in WORKLOADS {
        if options.workloads.is_empty() || options.workloads.iter().any(|chosen| chosen == name) {
            let figures = measure(&options).with_context(|| format!("the {name} workload"))?;
            figures.iter().for_each(|figure| println!("{figure}"));
        }
    }
    Ok(())
}
