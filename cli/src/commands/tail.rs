use std::{collections::VecDeque, path::Path};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use futures_util::FutureExt;
use orch_api::{EventsQuery, Position};
use orch_client::{Client, ClientError, Lines};
use orch_core::{Fact, Gap, Name, Seq};
use orch_log::{Piece, RocksLog};
use orch_record::LogError;
use serde_json::Value;

use crate::{
    exit::{self, Exit},
    follow::Outage,
    input::{
        args::Globals,
        history::{History, folder_may_do},
        position,
    },
    render::{self, Stream, event_line::event_line},
};

/// Without `--from`, following starts with this many matching events from the log's last stretch.
const RECENT_EVENTS: usize = 10;
const FILTERED_STRETCH_EVENTS: u64 = 10_000;
const MAX_UNPRINTED_BYTES: usize = 64 * 1024;
/// How alike, from 0 to 1, a kind must be to be suggested.
const MIN_SIMILARITY: f64 = 0.6;

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch tail events                         The last few events, and then new ones
  orch tail events --job web --no-follow   A job's whole history; this needs no server
  orch tail events --from '10m ago' --kind host_lost,host_joined
  orch tail events --from 03:10 --to 03:20 What happened between two times, in UTC
  orch tail events --from 0 --json         Every event, one JSON object a line";

#[derive(Debug, Subcommand)]
pub(crate) enum Tail {
    Events(Events),
}

/// Print events from the log
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Events {
    /// The first event: a seq, a time or an age such as '10m ago' [default: the last few, or 0 with
    /// --no-follow]
    #[arg(long, value_name = "SEQ|TIME", value_parser = position::parse)]
    from: Option<Position>,
    /// The last event, given in the same way; it implies --no-follow
    #[arg(long, value_name = "SEQ|TIME", value_parser = position::parse)]
    to: Option<Position>,
    /// Only events of jobs with this name
    #[arg(long, value_name = "NAME")]
    job: Option<Name>,
    /// Only events of jobs in this namespace
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// Only events that involve this host
    #[arg(long, value_name = "NAME")]
    host: Option<Name>,
    /// Only events of these kinds, such as job_bid,job_scheduled
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', value_parser = known_kind)]
    kinds: Vec<String>,
    /// Stop at the log's end
    #[arg(long)]
    no_follow: bool,
}

impl Events {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let mut query = EventsQuery {
            from: self.from,
            to: self.to,
            namespace: crate::input::args::namespace_or_env(self.namespace),
            job: self.job,
            host: self.host,
            kind: (!self.kinds.is_empty()).then(|| self.kinds.join(",")),
            follow: !self.no_follow && self.to.is_none(),
            ..EventsQuery::default()
        };
        if query.is_backwards() {
            return Err(exit::usage("--from is after --to"));
        }
        let client = if query.follow { globals.client() } else { globals.client_now() }?;
        let mut printer =
            Printer { json: globals.json, unprinted: String::new(), last_seq: None, last: None };
        let outcome = if query.follow {
            follow(&client, query, &mut printer).await
        } else {
            let events = async {
                query.skip_gaps = name_gaps(&client.log_status().await?.gaps, query.from);
                client.events(&query).await
            };
            match events.await {
                Ok(events) => print_to_end(&client, query, events, &mut printer).await,
                Err(error) if globals.is_local() && folder_may_do(&error) => {
                    from_folder(&globals.data_dir()?, &query, &mut printer)
                }
                Err(error) => Err(error.into()),
            }
        };
        outcome.and(printer.flush()).map(|()| Exit::DONE)
    }
}

/// Whether there are any from there on.
fn name_gaps(gaps: &[Gap], from: Option<Position>) -> bool {
    let is_met = |gap: &&Gap| match from {
        Some(Position::Seq(seq)) => seq < gap.next.seq,
        Some(Position::Time(time)) => time <= gap.next.time,
        None => true,
    };
    gaps.iter().filter(is_met).inspect(|gap| render::warn(gap)).count() > 0
}

/// A server drops a reader that stalls, as one behind a pager does, so this asks again for the rest.
async fn print_to_end(
    client: &Client,
    mut query: EventsQuery,
    mut events: Lines<Value>,
    printer: &mut Printer,
) -> Result<()> {
    loop {
        let before = printer.last_seq;
        let Err(error) = printer.print_all(&mut events).await else { return Ok(()) };
        let is_cut = error.downcast_ref().is_some_and(ClientError::is_transient);
        if !is_cut || printer.last_seq == before {
            return Err(error);
        }
        query.from = printer.last_seq.map(|seq| Position::Seq(seq + 1));
        events = client.events(&query).await.map_err(|_| error)?;
    }
}

async fn follow(client: &Client, mut query: EventsQuery, printer: &mut Printer) -> Result<()> {
    match query.from {
        None => query.from = Some(Position::Seq(print_recent(client, &query, printer).await?)),
        from => query.skip_gaps = name_gaps(&client.log_status().await?.gaps, from),
    }
    let mut events = client.events(&query).await?;
    exit::on_closed_pipe();
    let mut outage = Outage::default();
    loop {
        if let Err(error) = printer.print_all(&mut events).await {
            outage.sit_out(error.downcast::<ClientError>()?).await?;
        }
        printer.flush()?;
        query.from = printer.last_seq.map(|seq| Position::Seq(seq + 1)).or(query.from);
        outage.pause().await;
        events = loop {
            match resume(client, &mut query, printer).await {
                Ok(events) => break events,
                Err(error) => outage.sit_out(error).await?,
            }
        };
        outage.end();
    }
}

/// A log that went back uses the same `seq` for other events, so it is followed on by time.
async fn resume(
    client: &Client,
    query: &mut EventsQuery,
    printer: &mut Printer,
) -> Result<Lines<Value>, ClientError> {
    if let Some((last, seq)) = printer.last.as_ref().zip(printer.last_seq) {
        let at = Some(Position::Seq(seq));
        let again = EventsQuery { from: at, to: at, follow: false, ..query.clone() };
        let is_lost = match client.events(&again).await {
            Ok(mut events) => events.next().await?.is_none_or(|it| it["time"] != last["time"]),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => error.refusal() == Some(orch_core::RefusalKind::Invalid),
        };
        let time = last["time"].as_str().and_then(|time| position::parse(time).ok());
        if is_lost && let Some(Position::Time(time)) = time {
            render::warn(format!("the log has gone back, and has lost the event at seq {seq}"));
            query.from = Some(Position::Time(time + orch_core::Millis(1)));
            (printer.last, printer.last_seq) = (None, None);
        }
    }
    client.events(query).await
}

/// Returns the `seq` to go on from.
async fn print_recent(client: &Client, query: &EventsQuery, printer: &mut Printer) -> Result<Seq> {
    let status = client.log_status().await?;
    let end = status.seq.map_or(0, |seq| seq + 1);
    let is_filtered = query.kind.is_some()
        || [&query.namespace, &query.job, &query.host].iter().any(|name| name.is_some());
    let stretch = if is_filtered { FILTERED_STRETCH_EVENTS } else { RECENT_EVENTS as u64 };
    let from = Some(Position::Seq(end.saturating_sub(stretch)));
    let skip_gaps = name_gaps(&status.gaps, from);
    let stretch = EventsQuery { from, follow: false, skip_gaps, ..query.clone() };
    let mut events = match client.events(&stretch).await {
        // Retention has left less than that.
        Err(ClientError::Refused(refusal)) if refusal.kind == orch_core::RefusalKind::NotFound => {
            client.events(&EventsQuery { from: None, ..stretch }).await?
        }
        events => events?,
    };
    let mut recent = VecDeque::new();
    while let Some(event) = events.next().await?
        && seq_of(&event)? < end
    {
        if recent.len() == RECENT_EVENTS {
            recent.pop_front();
        }
        recent.push_back(event);
    }
    recent.iter().try_for_each(|event| printer.print(event))?;
    printer.last = recent.pop_back();
    Ok(end)
}

fn from_folder(data_dir: &Path, query: &EventsQuery, printer: &mut Printer) -> Result<()> {
    let log = RocksLog::open_read_only(data_dir)?;
    // Damage is reported when the reading gets to it.
    let set_backs = log.find_set_backs().unwrap_or_default();
    let (first_record, first_seq) =
        match query.from.unwrap_or(Position::Seq(log.oldest()?.next_seq)) {
            Position::Seq(seq) if seq > log.last().next_seq => {
                bail!("the log has {} events, so it has no seq {seq}", log.last().next_seq)
            }
            Position::Seq(seq) => (log.record_at_seq(seq), seq),
            Position::Time(time) => (log.record_at_time(time), 0),
        };
    let first_record = match first_record {
        Err(LogError::Gap(gap)) => gap.next.record,
        first_record => first_record?,
    };
    name_gaps(&log.gaps()?, query.from);
    let mut head = None;
    for entry in History::of_folder(log, first_record)?.entries() {
        let entry = entry?;
        let (Piece::Record(stored), Some(record)) = (entry.piece, entry.decoded) else {
            head = None;
            continue;
        };
        if let Some(before) = head.replace(stored.head()) {
            stored.follows(&before)?;
        }
        let record = record?;
        for (seq, event) in (record.first_seq..).zip(&record.events) {
            let time = set_backs.date(seq, record.time);
            match query.to {
                Some(Position::Seq(to)) if seq > to => return Ok(()),
                Some(Position::Time(to)) if time > to => return Ok(()),
                _ => {}
            }
            if seq >= first_seq && query.matches(&event.fact) {
                printer.print(&event.to_json(seq, time))?;
            }
        }
    }
    Ok(())
}

/// Gathers lines while they come quickly, and prints them before any wait.
struct Printer {
    json: bool,
    unprinted: String,
    last_seq: Option<Seq>,
    /// The last event from a server, to tell whether its log still has it.
    last: Option<Value>,
}

impl Printer {
    async fn print_all(&mut self, events: &mut Lines<Value>) -> Result<()> {
        loop {
            let event = match events.next().now_or_never() {
                Some(event) => event,
                None => {
                    self.flush()?;
                    events.next().await
                }
            };
            let Some(event) = event? else { return Ok(()) };
            self.print(&event)?;
            self.last = Some(event);
        }
    }

    fn print(&mut self, event: &Value) -> Result<()> {
        self.last_seq = Some(seq_of(event)?);
        self.unprinted += &if self.json {
            serde_json::to_string(event)?
        } else {
            event_line(event, Stream::Stdout.has_colour())
        };
        self.unprinted.push('\n');
        if self.unprinted.len() > MAX_UNPRINTED_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        render::print(&std::mem::take(&mut self.unprinted))
    }
}

fn seq_of(event: &Value) -> Result<Seq> {
    event["seq"].as_u64().context("the server sent an event without a seq")
}

pub(super) fn known_kind(word: &str) -> Result<String, String> {
    if Fact::KINDS.contains(&word) {
        return Ok(word.into());
    }
    // `JobBid` and `bid` both mean `job_bid`.
    let letters = |text: &str| text.to_lowercase().replace(['_', '-', '.'], "");
    let similarity = |kind: &str| {
        let spellings = [kind, kind.split_once('_').map_or(kind, |(_, verb)| verb)];
        let score =
            |spelling| strsim::normalized_damerau_levenshtein(&letters(word), &letters(spelling));
        spellings.map(score).into_iter().fold(0.0, f64::max)
    };
    let closest = Fact::KINDS.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    Err(match closest.filter(|kind| similarity(kind) >= MIN_SIMILARITY) {
        Some(kind) => format!("there is no such kind of event; did you mean {kind}?"),
        None => format!("there is no such kind of event; there are {}", Fact::KINDS.join(", ")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_kind_gets_a_suggestion_or_else_the_list() {
        assert_eq!(known_kind("job_bid").unwrap(), "job_bid");
        for near in ["job_bdi", "JobBid", "bid"] {
            assert!(known_kind(near).unwrap_err().ends_with("did you mean job_bid?"), "{near}");
        }
        assert!(known_kind("zzz").unwrap_err().contains("job_offered, job_bid"));
    }
}
