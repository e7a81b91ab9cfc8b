use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use orch_projections::CarriedOver;
use orch_server::Restored;
use tokio_util::sync::CancellationToken;

use super::key_file;
use crate::{
    input::{args::Globals, nats::NatsArgs},
    render::{self, counted, progress::Progress},
};

/// Of each kind that was carried over. `--json` has them all.
const MAX_NAMED: usize = 20;

const EXAMPLES: &str = "\
Examples:
  orch store restore orch.backup --cluster-key cluster.key        Onto an empty machine
  orch store restore orch.backup --overwrite                      Rewind this folder's log
  orch store restore orch.backup --cluster-key key --nats URL     Rebuild a lost stream too

Stop the servers first. Tasks keep running, and their agents tell the restored log what it missed.
What a log that is replaced has revoked or stopped since the backup stays so.";

/// Rebuild the log from a backup, checking its hash chain and digest
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Restore {
    /// A file from `orch store backup`
    file: PathBuf,
    /// The key of the cluster that was backed up [default: cluster.key in the data folder]
    #[arg(long, value_name = "FILE")]
    cluster_key: Option<PathBuf>,
    /// Replace a log that is there: the folder's is moved aside, and the stream is emptied
    #[arg(long, visible_alias = "force")]
    overwrite: bool,
    #[command(flatten)]
    nats: NatsArgs,
}

impl Restore {
    pub(crate) async fn run(self, globals: &Globals, stop: CancellationToken) -> Result<()> {
        let (data_dir, nats) = (globals.data_dir()?, self.nats.config());
        let has_link = data_dir.join("log").is_symlink();
        let key_file = key_file(self.cluster_key.as_deref(), &data_dir)?;
        let restore =
            orch_server::Restore::prepare(&self.file, &data_dir, &key_file, self.overwrite)?;
        let key = restore.key().clone();
        let stream = match &nats {
            Some(nats) => match stop.run_until_cancelled(restore.check_stream(nats)).await {
                Some(stream) => Some(stream?),
                None => bail!("interrupted; nothing was changed"),
            },
            None => None,
        };
        let restored = tokio::task::block_in_place(|| restore.into_folder(stream.as_ref(), &stop))?;
        if let Some((nats, stream)) = nats.zip(stream) {
            let mut progress = Progress::of("records");
            let refill = async {
                stream.clear().await?;
                orch_server::migrate(&data_dir, &nats, &key, |done, all| progress.step(done, all))
                    .await
            };
            let Some(refilled) = stop.run_until_cancelled(refill).await else {
                bail!("interrupted; run the same command again, with --overwrite");
            };
            refilled?;
        }
        if !restored.carried_over_all {
            render::warn(
                "a part of the log after the backup cannot be read, so what it revoked or stopped \
                 is not carried over; check `orch token list` and `orch status`",
            );
        }
        if !restored.older_secrets.is_empty() {
            render::warn(format!(
                "these secrets go back to their values in the backup, and the tasks that use them \
                 will get those: {}",
                some_of(&restored.older_secrets)
            ));
        }
        if has_link && let Some(aside) = &restored.replaced {
            render::warn(format!(
                "`log` was a link, which is now in {}; the new log is on the data folder's own disk",
                aside.display()
            ));
        }
        globals.print(&restored, || describe(&restored)).map(drop)
    }
}

fn describe(restored: &Restored) -> String {
    let aside = restored.replaced.as_ref();
    format!(
        "Restored the log up to seq {} ({}), and {}. The hash chain holds.\n\
         {}Digest: {}\n{}{}",
        restored.seq.unwrap_or(0),
        restored.time,
        counted(restored.secrets as u64, "secret"),
        crate::input::history::gap_lines(&restored.gaps),
        restored.digest,
        describe_carried(&restored.carried_over),
        aside
            .map(|path| format!("What it replaced is in {}.\n", path.display()))
            .unwrap_or_default()
    )
}

pub(super) fn some_of(names: &[impl ToString]) -> String {
    let named: Vec<_> = names.iter().take(MAX_NAMED).map(ToString::to_string).collect();
    match names.len() - named.len() {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}

pub(super) fn describe_carried(carried: &CarriedOver) -> String {
    fn line(what: &str, names: &[impl ToString]) -> String {
        if names.is_empty() { String::new() } else { format!("  {what}: {}\n", some_of(names)) }
    }
    let lines = [
        line("Revoked tokens", &carried.revoked_tokens),
        line("Revoked hosts", &carried.revoked_hosts),
        line("Stopped jobs", &carried.stopped_jobs),
        line("Purged jobs", &carried.purged_jobs),
        line("Suspended jobs", &carried.suspended_jobs),
        line("Completed jobs", &carried.completed_jobs),
        line("Jobs scaled down", &carried.scaled_jobs),
        line("Cordoned hosts", &carried.cordoned_hosts),
        line("Grants of namespaces", &carried.namespaces),
        line("Changed secrets", &carried.changed_secrets),
    ];
    match lines.concat() {
        none if none.is_empty() => none,
        lines => format!("Carried over from the newer log:\n{lines}"),
    }
}
