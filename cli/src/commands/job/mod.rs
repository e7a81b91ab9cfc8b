//! `orch job`: what can be done to a job once it is submitted.

mod dispatch;

use anyhow::Result;
use clap::Subcommand;

use crate::{args::Globals, exit::Exit};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch job dispatch encode --meta size=720 Start one run of a job that has parameters";

#[derive(Debug, Subcommand)]
pub(crate) enum Job {
    Dispatch(dispatch::Dispatch),
}

impl Job {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        match self {
            Job::Dispatch(dispatch) => dispatch.run(globals).await,
        }
    }
}
