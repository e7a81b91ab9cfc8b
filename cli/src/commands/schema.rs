use anyhow::Result;
use clap::Args;

use crate::{exit::Exit, input::args::Globals};

const EXAMPLES: &str = "\
Examples:
  orch schema > orch.schema.json

An editor with the YAML language server then checks and completes a file that starts with:
  # yaml-language-server: $schema=orch.schema.json";

/// Print the JSON Schema of the native job file, for editors
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Schema {}

impl Schema {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let schema = orch_jobfile::schema();
        globals.print(&schema, || format!("{schema:#}\n"))
    }
}
