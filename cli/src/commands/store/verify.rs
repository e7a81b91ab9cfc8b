use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use orch_core::{Gap, Hash, Seq, State, state::invariants};
use orch_log::RocksLog;
use orch_server::Checked;
use serde::Serialize;
use serde_json::json;

use super::verify_keys;
use crate::{
    exit::Exit,
    input::{
        args::Globals,
        history::{History, gap_lines},
    },
    render::{self, counted, progress::Progress},
};

/// A check reads the whole state, so a larger state is checked less often.
const MIN_EVENTS_BETWEEN_CHECKS: u64 = 1000;
const EVENTS_BETWEEN_CHECKS_PER_ITEM: u64 = 4;
const MAX_NAMED_PROBLEMS: usize = 5;

const EXAMPLES: &str = "\
Examples:
  orch store verify                        Exit 0 if the log is sound; else name the damage
  orch store verify --data-dir /mnt/copy   Check a copy, with no server";

/// Check the log's hash chain, the state's invariants, the snapshots, the key and the secrets
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Verify {
    /// The cluster's key [default: cluster.key in the data folder]
    #[arg(long, value_name = "FILE")]
    cluster_key: Option<PathBuf>,
}

#[derive(Serialize)]
struct Verified {
    ok: bool,
    seq: Option<Seq>,
    /// The oldest event that is kept.
    from: Seq,
    events: u64,
    records: u64,
    digest: Hash,
    /// The last event of the snapshot that was compared, if one was.
    snapshot_seq: Option<Seq>,
    gaps: Vec<Gap>,
    /// None for a caller who may not read the secrets.
    #[serde(flatten)]
    keys: Option<Checked>,
}

impl Verify {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let verified = History::open(globals)
            .and_then(|it| verify(it, globals, self.cluster_key.as_deref()))
            .and_then(|verified| {
                if globals.is_local() {
                    let damage = RocksLog::find_damage(&globals.data_dir()?, &mut |_| true)?;
                    damage.into_iter().next().map_or(Ok(()), Err)?;
                }
                Ok(verified)
            });
        match verified {
            Ok(verified) => globals.print(&verified, || describe(&verified)),
            Err(error) if globals.json => {
                // The error matters more than whether this could be printed.
                drop(render::print_json(&json!({"ok": false, "error": format!("{error:#}")})));
                Err(error)
            }
            Err(error) => Err(error),
        }
    }
}

fn verify(history: History, globals: &Globals, key_file: Option<&Path>) -> Result<Verified> {
    let log = history.folder().cloned();
    let snapshot = history.folder().map(|log| log.load_snapshot()).transpose()?.flatten();
    let gaps = history.gaps.clone();
    let start = history.start.head;
    let (events, mut progress) = (history.events, Progress::of("events"));
    let (mut fold, mut next_check, mut snapshot_seq) = (history.start.clone(), 0, None);
    for entry in history.entries() {
        entry?.fold_into(&mut fold)?;
        let Some(seq) = fold.state.last_seq().filter(|_| fold.has_state()) else { continue };
        let state = &fold.state;
        if seq >= next_check {
            check_invariants(state)?;
            let items = (state.jobs().len() + state.hosts().len() + state.attempts().len()) as u64;
            next_check =
                seq + MIN_EVENTS_BETWEEN_CHECKS.max(items * EVENTS_BETWEEN_CHECKS_PER_ITEM);
        }
        if let Some(saved) =
            snapshot.as_ref().filter(|saved| saved.head.records == fold.head.records)
        {
            // Not `==`, since an older release's snapshot may lack a counter.
            let agrees = saved.head == fold.head && saved.state.digest() == state.digest();
            ensure!(agrees, "the snapshot at seq {seq} differs from the fold of the log");
            check_invariants(&saved.state)?;
            snapshot_seq = Some(seq);
        }
        progress.step(fold.head.next_seq, events);
    }
    check_invariants(&fold.state)?;
    let lost = |count: fn(&Gap) -> u64| gaps.iter().map(count).sum::<u64>();
    Ok(Verified {
        ok: true,
        seq: fold.state.last_seq(),
        from: start.next_seq,
        events: fold.head.next_seq - start.next_seq - lost(|it| it.next.seq - it.first.seq),
        records: fold.head.records - start.records - lost(|it| it.next.record - it.first.record),
        digest: fold.state.digest(),
        snapshot_seq,
        gaps,
        keys: verify_keys::check(globals, key_file, log.as_ref(), &fold)?,
    })
}

fn check_invariants(state: &State) -> Result<()> {
    let broken = invariants::check(state);
    if broken.is_empty() {
        return Ok(());
    }
    bail!(
        "the state at seq {} breaks {}: {}",
        state.last_seq().unwrap_or(0),
        counted(broken.len() as u64, "invariant"),
        broken[..broken.len().min(MAX_NAMED_PROBLEMS)].join("; ")
    )
}

fn describe(verified: &Verified) -> String {
    let (events, records) =
        (counted(verified.events, "event"), counted(verified.records, "record"));
    let snapshot = verified.snapshot_seq.map(|seq| format!("The snapshot at seq {seq} agrees.\n"));
    let from = (verified.from > 0).then(|| format!(", from seq {}", verified.from));
    let verdict = match verified.gaps.len() {
        0 => "The log is sound".into(),
        gaps => format!("Apart from {}, the log is sound", counted(gaps as u64, "gap")),
    };
    format!(
        "{verdict}: {events} in {records}{}. The hash chain and the invariants hold.\n\
         {}{}{}Digest: {}\n",
        from.unwrap_or_default(),
        gap_lines(&verified.gaps),
        snapshot.unwrap_or_default(),
        verify_keys::describe(verified.keys),
        verified.digest
    )
}
