use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use orch_core::{Gap, Hash, Seq, Timestamp, format_bytes};
use orch_log::{BackupHeader, BackupWriter, Piece};
use orch_record::Fold;
use orch_server::Folder;
use serde::Serialize;

use super::{key_file, older_backup::OlderBackup};
use crate::{
    exit::{Exit, usage},
    input::{
        args::Globals,
        history::{self, History},
    },
    render::{counted, progress::Progress},
};

const EXAMPLES: &str = "\
Examples:
  orch store backup orch.backup            Back up a running server, or a stopped one's folder

A backup holds the log and the encrypted secrets. It does not hold the cluster key, and cannot be
restored without it: keep a copy of the key somewhere else.";

/// Write the log and the secrets to one file
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Backup {
    /// The file to write; only an older backup of the same history is replaced
    file: PathBuf,
    /// With no server running: the cluster's key [default: cluster.key in the data folder]
    #[arg(long, value_name = "FILE")]
    cluster_key: Option<PathBuf>,
}

#[derive(Serialize)]
struct BackedUp {
    file: PathBuf,
    bytes: u64,
    /// The first event, and the last with its time.
    from: Seq,
    seq: Option<Seq>,
    time: Timestamp,
    digest: Hash,
    secrets: usize,
    gaps: Vec<Gap>,
}

impl Backup {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let name = self.file.file_name();
        let name = name.ok_or_else(|| usage(format!("{} is not a file", self.file.display())))?;
        let place = std::path::absolute(&self.file)?.with_file_name("").canonicalize();
        let data_dir = globals.data_dir().ok().and_then(|it| it.canonicalize().ok());
        if let Some((place, data_dir)) = place.ok().zip(data_dir)
            && ["log", "secrets", "agent"].iter().any(|own| place.starts_with(data_dir.join(own)))
        {
            return Err(usage(format!(
                "{} holds orch's own files; choose another",
                place.display()
            )));
        }
        let mut unfinished = name.to_owned();
        unfinished.push(format!(".unfinished-{}", std::process::id()));
        let unfinished = self.file.with_file_name(unfinished);
        let (header, history) = self.open(globals)?;
        let (from, gaps) = (history.start.head.next_seq, history.gaps.clone());
        let mut older = OlderBackup::at(&self.file, header.cluster, &history)?;
        let written = write(&unfinished, &header, history, &mut older).and_then(|fold| {
            older.check_replaced_by(&fold)?;
            older.keep_if_it_fills_a_gap()?;
            fs::rename(&unfinished, &self.file)?;
            File::open(std::path::absolute(&self.file)?.with_file_name(""))?.sync_all()?;
            Ok(fold)
        });
        let Fold { state, .. } = written
            .inspect_err(|_| drop(fs::remove_file(&unfinished)))
            .with_context(|| format!("cannot back up to {}", self.file.display()))?;
        let (seq, time, digest) = (state.last_seq(), state.time(), state.digest());
        let (bytes, secrets) = (self.file.metadata()?.len(), header.secrets.len());
        let done = BackedUp { file: self.file, bytes, from, seq, time, digest, secrets, gaps };
        globals.print(&done, || describe(&done))
    }

    /// The history ends where the secrets were taken.
    fn open(&self, globals: &Globals) -> Result<(BackupHeader, History)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let sealed = match runtime.block_on(globals.client_now()?.sealed_secrets()) {
            Err(error) if globals.is_local() && history::folder_may_do(&error) => None,
            sealed => Some(sealed?),
        };
        let mut history = History::open(globals)?;
        let (cluster, secrets) = match (sealed, history.folder()) {
            (Some(sealed), _) => {
                history.events = sealed.events;
                (
                    sealed.cluster,
                    sealed.secrets.into_iter().map(|it| (it.id, it.sealed.0)).collect(),
                )
            }
            (None, log) => {
                let log = log.context("a server has just started; run this again")?;
                let data_dir = globals.data_dir()?;
                let key_file = key_file(self.cluster_key.as_deref(), &data_dir)?;
                let folder = Folder { data_dir: &data_dir, key_file: Some(&key_file) };
                let (key, state) = (folder.read_key()?, log.fold_to(Seq::MAX)?.state);
                ensure!(state.next_seq() > 0, "the log in {} is empty", data_dir.display());
                folder.check_key(&key, &state)?;
                (key.id(), orch_server::sealed_secrets(&data_dir, Some(&key), &state)?)
            }
        };
        Ok((BackupHeader { cluster, secrets, base: history.base.take() }, history))
    }
}

fn write(
    path: &Path,
    header: &BackupHeader,
    history: History,
    older: &mut OlderBackup,
) -> Result<Fold> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let mut writer = BackupWriter::new(file, header)?;
    let (events, mut fold) = (history.events, history.start.clone());
    let mut progress = Progress::of("events");
    for entry in history.entries() {
        let entry = entry?;
        if fold.head.next_seq >= events && matches!(entry.piece, Piece::Record(_)) {
            break;
        }
        writer.add(&entry.piece)?;
        entry.fold_into(&mut fold)?;
        older.pass(&fold);
        progress.step(fold.head.next_seq, events);
    }
    ensure!(fold.head.next_seq == events, "the log changed under the backup; run it again");
    writer.finish(&fold)?.sync_all()?;
    Ok(fold)
}

fn describe(BackedUp { file, bytes, from, seq, time, digest, secrets, gaps }: &BackedUp) -> String {
    format!(
        "Backed up seq {from} to {} ({time}) and {} to {}, {}.\n\
         {}Digest: {digest}\n\
         The cluster key is not in it, and a restore needs it.\n",
        seq.unwrap_or(0),
        counted(*secrets as u64, "secret"),
        file.display(),
        format_bytes(*bytes),
        history::gap_lines(gaps),
    )
}
