//! What a simulation plays: a period of the log, or a trace.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, bail, ensure};
use orch_api::Position;
use orch_core::{Seq, Timestamp};
use orch_jobfile::{MAX_TRACE_BYTES, read_trace, read_trace_hosts};
use orch_log::Piece;
use orch_projections::{Past, TracedRun, Workload};
use orch_record::LogError;

use super::{args::Globals, history::History, up_to};
use crate::{exit::usage, render::progress::Progress};

/// After the period, it is asked once in so many events whether the rest could tell anything.
const LOOK_AHEAD: Seq = 50_000;

pub(crate) fn of_trace(trace: &Path, hosts: &Path, queue_column: Option<&str>) -> Result<Workload> {
    let hosts = read_file(hosts, read_trace_hosts)?;
    let trace = read_file(trace, |bytes| read_trace(bytes, queue_column))?;
    let jobs = trace.jobs.iter().map(|job| {
        (job.spec(), TracedRun { submitted: job.submitted, waited: job.waited, ran: job.ran })
    });
    let mut workload = Workload::of_trace(hosts, jobs).map_err(|refusal| usage(refusal.message))?;
    workload.assumptions.extend(trace.assumptions());
    Ok(workload)
}

fn read_file<T>(path: &Path, read: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T> {
    let bytes = File::open(path).and_then(|file| up_to(MAX_TRACE_BYTES, file));
    let read = bytes.map_err(|error| error.to_string()).and_then(|bytes| read(&bytes));
    read.map_err(|why| usage(format!("{}: {why}", path.display())))
}

fn order(position: Position, seq: Seq, time: Timestamp) -> std::cmp::Ordering {
    match position {
        Position::Seq(own) => seq.cmp(&own),
        Position::Time(own) => time.cmp(&own),
    }
}

pub(crate) fn of_log(globals: &Globals, from: Position, to: Option<Position>) -> Result<Workload> {
    let history = History::open(globals)?;
    history.check_range(from, to)?;
    let (events, set_backs, kept) = (history.events, history.set_backs()?, history.start.head);
    let is_cut = kept.next_seq > 0 && order(from, kept.next_seq - 1, kept.time).is_ge();
    // Once the period has begun, `past` has the state and `fold` only the head.
    let (mut fold, mut past) = (history.start.clone(), None::<Past>);
    let (mut is_over, mut progress) = (false, Progress::of("events"));
    'log: for entry in history.entries() {
        let entry = entry?;
        let (stored, record) = match (&entry.piece, &entry.decoded) {
            (Piece::Record(stored), Some(Ok(record))) if past.is_some() || fold.has_state() => {
                (stored, record)
            }
            (Piece::Gap(gap), _) if past.is_some() && !gap.is_lost_end() => {
                let first = gap.first.seq;
                if is_over || matches!(to, Some(Position::Seq(to)) if to < first) {
                    break;
                }
                let fix = format!("simulate up to seq {}, or from {}", first - 1, gap.resumes.seq);
                return Err(LogError::Gap((*gap).into())).context(fix);
            }
            _ => {
                entry.fold_into(&mut fold)?;
                continue;
            }
        };
        stored.follows(&fold.head)?;
        for (seq, event) in (stored.first_seq()..events).zip(&record.events) {
            let time = set_backs.date(seq, record.time);
            is_over |= to.is_some_and(|to| order(to, seq, time).is_gt());
            if past.is_none() && !is_over && order(from, seq, time).is_ge() {
                let ahead = "the log's clock was ahead at --from; begin before or after that";
                ensure!(fold.state.time() <= time, ahead);
                past = Some(Past::begin(fold.state.clone(), time, set_backs.clone()));
            }
            let Some(past) = &mut past else {
                if is_over {
                    break 'log;
                }
                fold.apply(record.time, event)?;
                continue;
            };
            if is_over {
                past.end();
                if seq % LOOK_AHEAD == 0 && !past.has_work_under_way() {
                    break 'log;
                }
            }
            past.observe(record.time, event)?;
        }
        fold.head = stored.head();
        progress.step(fold.head.next_seq, events);
        if fold.head.next_seq >= events {
            break;
        }
    }
    let Some(past) = past else {
        let to = to.map_or("its end".into(), |to| to.to_string());
        bail!("the log has no event from {from} to {to}");
    };
    let mut workload = past.into_workload();
    if is_cut {
        let first = kept.next_seq;
        let assumption =
            format!("The period begins at seq {first}, since no earlier event is kept.");
        workload.assumptions.insert(0, assumption);
    }
    Ok(workload)
}
