//! The command line's own description, for shells and for `man`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

use crate::{exit::Exit, render};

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
        render::print(&String::from_utf8_lossy(&script))?;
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
        let mut orch = orch.disable_help_subcommand(true);
        orch.build();
        fs::create_dir_all(&self.folder)
            .and_then(|()| write_pages(&orch, &self.folder))
            .with_context(|| format!("cannot write to {}", self.folder.display()))?;
        Ok(Exit::DONE)
    }
}

/// The generator's own synopsis leaves out values and `--`, and it refills the examples' lines.
fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    let man = Man::new(command.clone()).source(concat!("orch ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    let usage = command.clone().render_usage().to_string();
    verbatim("SYNOPSIS", usage.trim_start_matches("Usage:")).to_writer(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    if let Some(examples) = command.get_after_help().map(ToString::to_string) {
        verbatim("EXAMPLES", examples.trim_start_matches("Examples:\n")).to_writer(&mut page)?;
    }
    fs::write(folder.join(man.get_filename()), page)?;
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|subcommand| write_pages(subcommand, folder))
}

fn verbatim(heading: &str, text: &str) -> Roff {
    let mut section = Roff::new();
    section.control("SH", [heading]).control("nf", []);
    for line in text.lines() {
        section.text([roman(line.trim_start())]);
    }
    section.control("fi", []);
    section
}
