//! `orch gang`: lets a gang's tasks start processes in each other. It needs no server and no token.

mod launch;
mod remote;
mod wire;

use anyhow::{Context, Result};
use clap::Subcommand;

use self::wire::Ranks;
use crate::exit::{Exit, usage};

/// The label of the port on which each rank listens.
pub(crate) const PORT: &str = "gang";
/// A launcher knows rank 2 as the host `rank2`.
const HOST_PREFIX: &str = "rank";

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch run --gang --count 4 --here -- orch gang launch -- mpiexec -n 4 ./solve
  orch run --gang --count 2 -- orch gang launch -- orch gang exec 1 hostname";

#[derive(Debug, Subcommand)]
pub(crate) enum Gang {
    /// In every task: run a launcher on rank 0, and lend it the other ranks until it ends
    #[command(after_help = EXAMPLES)]
    Launch {
        /// The launcher and its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Under such a launcher: run a command in a rank's task, as rsh would
    #[command(after_help = EXAMPLES)]
    Exec {
        /// A rank's number, its name in the host file, or its address
        rank: String,
        /// Joined with spaces, and read by a shell there
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

impl Gang {
    pub(crate) async fn run(self) -> Result<Exit> {
        let ranks = Ranks::from_env()?;
        match self {
            Gang::Launch { command } => launch::run(ranks, &command).await,
            Gang::Exec { rank, command } => {
                let (all, number) =
                    (&ranks.addresses, rank.trim_start_matches(HOST_PREFIX).parse());
                let found = number.ok().filter(|it| *it < all.len());
                let found = found.or_else(|| all.iter().position(|(host, _)| *host == rank));
                let missing = || usage(format!("{rank} is none of the gang's {} ranks", all.len()));
                let called =
                    remote::call(&ranks, found.ok_or_else(missing)?, command.join(" ")).await;
                called.with_context(|| format!("cannot run the command in {rank}"))
            }
        }
    }
}
