//! The command line's own description, for shells and for `man`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;

use crate::{exit::Exit, terminal};

/// Print a shell's completions for orch
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  source <(orch completions bash)          For this shell")]
pub(crate) struct Completions {
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self, mut orch: Command) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut orch, "orch", &mut script);
        terminal::print(&String::from_utf8_lossy(&script))?;
        Ok(Exit::DONE)
    }
}

/// Write a man page for each command
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  orch manual ~/.local/share/man/man1      Then `man orch-run`")]
pub(crate) struct Manual {
    /// It is made if it is missing
    folder: PathBuf,
}

impl Manual {
    pub(crate) fn run(self, orch: Command) -> Result<Exit> {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(orch, &self.folder))
            .with_context(|| format!("cannot write to {}", self.folder.display()))?;
        Ok(Exit::DONE)
    }
}
