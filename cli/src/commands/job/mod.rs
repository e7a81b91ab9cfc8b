//! `orch job`: what can be done to a job once it is submitted.

mod dispatch;
mod history;
mod order;

use anyhow::Result;
use clap::Subcommand;

use crate::{exit::Exit, input::args::Globals};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch job restart web --index 2           Replace one instance
  orch job start web                       Run a stopped job again
  orch job retry sweep --memory 4GiB       Run its failed instances again, with more memory
  orch job suspend report                  Stop it for now; `orch job resume report` goes on
  orch job complete report                 End it as a success
  orch job scale web 8                     Run 8 instances
  orch job promote web                     Go on from the canaries
  orch job history web                     List its versions
  orch job revert web 3                    Roll version 3 out again
  orch job dispatch encode --meta size=720 Start one run of a job that has parameters";

#[derive(Debug, Subcommand)]
pub(crate) enum Job {
    #[command(flatten)]
    Order(order::Order),
    History(history::History),
    Dispatch(dispatch::Dispatch),
}

impl Job {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        match self {
            Job::Order(order) => order.run(globals).await,
            Job::History(history) => history.run(globals).await,
            Job::Dispatch(dispatch) => dispatch.run(globals).await,
        }
    }
}
