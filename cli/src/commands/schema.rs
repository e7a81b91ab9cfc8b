use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::{exit::Exit, input::args::Globals};

const EXAMPLES: &str = "\
Examples:
  orch schema events > events.schema.json
  orch schema > orch.schema.json

With the last, an editor with the YAML language server checks and completes a file that starts with:
  # yaml-language-server: $schema=orch.schema.json";

/// Print the JSON Schema of the job file or of events, or the API's description
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Schema {
    /// What to describe
    #[arg(value_enum, default_value_t = Subject::Job)]
    of: Subject,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Subject {
    /// The native job file
    Job,
    /// Every kind of event, as subscribers read it
    Events,
    /// The HTTP API, in OpenAPI
    Openapi,
}

impl Schema {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let schema = match self.of {
            Subject::Job => orch_jobfile::schema(),
            Subject::Events => orch_api::event_schema(),
            Subject::Openapi => orch_server::openapi_document(),
        };
        globals.print(&schema, || format!("{schema:#}\n"))
    }
}
