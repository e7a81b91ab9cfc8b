use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use orch_api::{HostSummary, JobSummary, Position};
use orch_core::{Gap, Hash, Seq, Timestamp, metrics::Exposition, state::SetBacks};
use orch_log::Piece;
use orch_record::{Fold, Head, LogError};
use serde::Serialize;
use serde_json::json;

use crate::{
    exit::Exit,
    input::{
        args::Globals,
        history::{History, gap_lines},
        position,
    },
    render::{counted, progress::Progress, views},
};

const EXAMPLES: &str = "\
Examples:
  orch replay --from 0                     The state now, from the log alone
  orch replay --from 0 --to 120            The state just after event 120
  orch replay --to '10m ago' --json        The state ten minutes ago
  orch replay --metrics                    The part of a server's /metrics that the log decides

It works with or without a server, changes nothing and starts nothing.";

/// Fold the log, check its hash chain, and print the state and its digest
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Replay {
    /// Start from the state before this event
    #[arg(long, value_name = "SEQ|TIME", default_value = "0", value_parser = position::parse)]
    from: Position,
    /// The last event to fold [default: the log's end]
    #[arg(long, value_name = "SEQ|TIME", value_parser = position::parse)]
    to: Option<Position>,
    /// Print the metrics of that state instead, as Prometheus reads them
    #[arg(long)]
    metrics: bool,
}

#[derive(Serialize)]
struct Replayed {
    /// The last event folded, and its time.
    seq: Seq,
    time: Timestamp,
    from: Seq,
    events: u64,
    digest: Hash,
    /// Those that the fold went past.
    gaps: Vec<Gap>,
    jobs: Vec<JobSummary>,
    hosts: Vec<HostSummary>,
}

impl Replay {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let history = History::open(globals)?;
        history.check_range(self.from, self.to)?;
        self.check_is_kept(&history.start.head)?;
        let (Fold { state, counters, .. }, from, gaps) = self.fold(history)?;
        let seq = state.last_seq().context("the log has no events")?;
        let Some(from) = from.filter(|from| *from <= seq) else {
            let (from, time) = (self.from, state.time());
            bail!("--from {from} is after the last event to fold, which is seq {seq} at {time}");
        };
        let unfolded = gaps.iter().map(|it| it.resumes.seq.saturating_sub(it.first.seq.max(from)));
        if self.metrics {
            gaps.iter().for_each(crate::render::warn);
            let mut page = Exposition::default();
            orch_projections::write_metrics(&mut page, &state, &counters);
            let page = page.finish();
            return globals.print(&json!({"seq": seq, "metrics": page}), || page.clone());
        }
        let replayed = Replayed {
            seq,
            time: state.time(),
            from,
            events: state.next_seq() - from - unfolded.sum::<u64>(),
            digest: state.digest(),
            gaps,
            jobs: state.jobs().map(|job| JobSummary::of(job)).collect(),
            hosts: state.listed_hosts().map(|host| HostSummary::of(host)).collect(),
        };
        globals.print(&replayed, || describe(&replayed))
    }

    fn check_is_kept(&self, start: &Head) -> Result<(), LogError> {
        let first = match self.from {
            Position::Seq(seq) if seq < start.next_seq => seq,
            Position::Time(time) if start.next_seq > 0 && time <= start.time => 0,
            _ => return Ok(()),
        };
        Err(LogError::Gone { first, last: start.next_seq - 1, until: start.time })
    }

    /// The state at `--to`, and the `seq` that `--from` stands for. The state before `--from` is
    /// folded from the oldest event kept, since a snapshot is only a cache and proves nothing.
    fn fold(&self, history: History) -> Result<(Fold, Option<Seq>, Vec<Gap>)> {
        let last = match self.to {
            Some(Position::Seq(seq)) => seq,
            _ => history.events - 1,
        };
        let mut from = if let Position::Seq(seq) = self.from { Some(seq) } else { None };
        let (mut fold, mut gaps) = (history.start.clone(), Vec::new());
        let is_timed =
            [Some(self.from), self.to].iter().any(|at| matches!(at, Some(Position::Time(_))));
        let set_backs = if is_timed { history.set_backs()? } else { Default::default() };
        let mut progress = Progress::of("events");
        for entry in history.entries() {
            let entry = entry?;
            let stored = match &entry.piece {
                Piece::Record(stored) if fold.has_state() => stored,
                piece => {
                    if let Piece::Gap(gap) = piece {
                        if fold.head.next_seq > last && !gap.is_lost_end() {
                            break;
                        }
                        self.check_goes_past(gap, last, &set_backs)?;
                        gaps.push(*gap);
                    }
                    entry.fold_into(&mut fold)?;
                    continue;
                }
            };
            let mut after = stored.head();
            after.time = set_backs.date(after.next_seq - 1, after.time);
            if let Some(Position::Time(to)) = self.to
                && after.time > to
            {
                let first = after.time;
                ensure!(
                    fold.head.next_seq > 0,
                    "--to {to} is before the log's first event, at {first}"
                );
                break;
            }
            if matches!(self.from, Position::Time(time) if after.time >= time) {
                from = from.or(Some(stored.first_seq()));
            }
            if after.next_seq > last {
                fold.push_until(stored, last)?;
                break;
            }
            entry.fold_into(&mut fold)?;
            progress.step(after.next_seq, last + 1);
        }
        Ok((fold, from, gaps))
    }

    /// No state is known inside a gap.
    fn check_goes_past(&self, gap: &Gap, last: Seq, set_backs: &SetBacks) -> Result<(), LogError> {
        let Gap { first, resumes, .. } = gap;
        let known_from = set_backs.date(resumes.seq.saturating_sub(1), resumes.time);
        let is_inside = last + 1 < resumes.seq
            || matches!(self.to, Some(Position::Time(to)) if to < known_from)
            || matches!(self.from, Position::Seq(from) if first.seq < from && from < resumes.seq);
        if is_inside && !gap.is_lost_end() { Err(LogError::Gap((*gap).into())) } else { Ok(()) }
    }
}

fn describe(replayed: &Replayed) -> String {
    let Replayed { seq, time, from, digest, .. } = replayed;
    let overview = views::overview(&replayed.jobs, true, &replayed.hosts, *time);
    let events = counted(replayed.events, "event");
    format!(
        "{overview}\nReplayed {events}, seq {from} to {seq} ({time}); the hash chain holds.\n\
         {}Digest: {digest}\n",
        gap_lines(&replayed.gaps)
    )
}
