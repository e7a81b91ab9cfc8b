mod backup;
pub(super) mod compact;
mod migrate;
mod older_backup;
mod repair;
mod reset;
mod restore;
mod verify;
mod verify_keys;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use orch_server::ClusterKey;

use crate::{
    commands::daemon,
    exit::{Exit, usage},
    input::args::Globals,
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch store verify                        Exit 0 if the log is sound; else name the damage
  orch store repair                        Mend a damaged log, with its server stopped
  orch store backup orch.backup            Write the log and the secrets to one file
  orch store restore orch.backup           Rebuild the log from that file";

#[derive(Debug, Subcommand)]
pub(crate) enum Store {
    Verify(verify::Verify),
    Repair(repair::Repair),
    Backup(backup::Backup),
    Restore(restore::Restore),
    Compact(compact::Compact),
    Migrate(migrate::Migrate),
    Reset(reset::Reset),
}

impl Store {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        match self {
            Store::Verify(verify) => verify.run(globals),
            Store::Repair(repair) => repair.run(globals),
            Store::Backup(backup) => backup.run(globals),
            Store::Restore(restore) => daemon::run(|stop| restore.run(globals, stop)),
            Store::Compact(compact) => crate::on_this_thread(compact.run(globals)),
            Store::Reset(reset) => reset.run(globals),
            Store::Migrate(migrate) => daemon::run(|stop| migrate.run(globals, stop)),
        }
    }
}

/// The one given, or else the data folder's own.
fn key_file(given: Option<&Path>, data_dir: &Path) -> Result<PathBuf> {
    let own = Some(ClusterKey::path_in(data_dir)).filter(|own| own.exists());
    let chosen = given.map(Path::to_owned).or(own);
    chosen.ok_or_else(|| usage("this folder has no key of its own; add --cluster-key FILE"))
}
