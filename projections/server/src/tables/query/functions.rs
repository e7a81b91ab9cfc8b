//! The functions that the views need, those that queries get besides, and guards on SQLite's own.

use std::{
    borrow::Cow,
    cell::RefCell,
    sync::{Arc, Mutex, PoisonError},
};

use orch_core::{Seq, Timestamp, spec::JobSpec};
use orch_log::RocksLog;
use orch_record::Record;
use rusqlite::{
    Connection, Error, Result,
    functions::{Context, FunctionFlags},
    params_from_iter,
    types::Value,
};

use crate::{runtime::clock, tables::Sight};

const PURE: FunctionFlags = FunctionFlags::SQLITE_UTF8.union(FunctionFlags::SQLITE_DETERMINISTIC);

/// SQLite cannot interrupt a call, and these take as long as the product of their first two
/// arguments' lengths. Each has its number of arguments.
#[rustfmt::skip]
const QUADRATIC: [(&str, usize); 9] = [
    ("like", 2), ("like", 3), ("glob", 2), ("instr", 2), ("replace", 3),
    ("trim", 2), ("ltrim", 2), ("rtrim", 2), ("unhex", 2),
];
/// About a second's work at the worst.
const MAX_LENGTHS_PRODUCT: usize = 1 << 28;

/// Within the years that have four digits.
const MAX_EPOCH_SECONDS: f64 = 2.5e11;

/// They load code, handle pointers, or cannot be kept to a time limit.
pub(super) fn is_barred(function: &str) -> bool {
    let barred = ["load_extension", "fts", "rtree", "json_patch", "jsonb_patch"];
    barred.iter().any(|it| function.to_lowercase().starts_with(it))
}

pub(super) fn add(
    db: &Connection,
    log: &RocksLog,
    sight: &Sight,
    is_over: impl Fn() -> bool + Clone + Send + 'static,
) -> Result<()> {
    let now = clock::now();
    db.create_collation("instant", move |one, other| instant(one, now).cmp(&instant(other, now)))?;
    db.create_scalar_function("orch$time", 1, PURE, |call| {
        Ok(call.get::<Option<u64>>(0)?.map(|it| Timestamp(it).to_string()))
    })?;
    db.create_scalar_function("ago", 1, PURE, move |call| {
        Ok(ago(&call.get::<String>(0)?, now)?.to_string())
    })?;
    let own = sight.clone();
    db.create_scalar_function("orch$sees", 2, PURE, move |call| {
        let text = |place| call.get_raw(place).as_str().ok();
        Ok(text(0).zip(text(1)).is_some_and(|(namespace, job)| own.sees(namespace, job)))
    })?;
    let hider = sight.hider.clone();
    db.create_scalar_function("orch$spec", 1, PURE, move |call| {
        let stored = call.get_raw(0).as_blob().map_err(failed)?;
        let mut spec: Arc<JobSpec> = rmp_serde::from_slice(stored).map_err(failed)?;
        hider.hide_in_spec(&mut spec);
        serde_json::to_string(&spec).map_err(failed)
    })?;
    let (events, is_late) = (EventReader::new(log, sight), is_over.clone());
    db.create_scalar_function("orch$event", 2, PURE, move |call| match is_late() {
        true => Err(failed("interrupted")),
        false => events.json(call.get(0)?, call.get(1)?),
    })?;
    guard_the_quadratic(db, is_over)
}

fn failed(why: impl ToString) -> Error {
    Error::UserFunctionError(why.to_string().into())
}

fn ago(age: &str, now: Timestamp) -> Result<Timestamp> {
    let age = orch_jobfile::parse_duration(age.trim_end_matches(" ago")).map_err(failed)?;
    Ok(Timestamp(now.0.saturating_sub(age.0)))
}

/// A time as the tables write it, so that one in another form, such as `datetime()` or `unixepoch()`
/// gives, compares as the moment that it is.
fn instant(text: &str, now: Timestamp) -> Cow<'_, str> {
    if is_written_time(text) {
        return text.into();
    }
    let time = ["", "Z", "T00:00Z"].iter().find_map(|end| format!("{text}{end}").parse().ok());
    let seconds = || text.parse::<f64>().ok().filter(|it| (0.0..MAX_EPOCH_SECONDS).contains(it));
    let time = time
        .or_else(|| seconds().map(|it| Timestamp((it * 1000.0).round() as u64)))
        .or_else(|| ago(text.strip_suffix(" ago")?, now).ok());
    time.map_or(text.into(), |time: Timestamp| time.to_string().into())
}

/// Whether it has the shape of `2026-12-25T10:00:00.000Z`.
pub(super) fn is_written_time(text: &str) -> bool {
    let fits = |(own, model): (u8, &u8)| own == *model || *model == b'0' && own.is_ascii_digit();
    text.len() == 24 && text.bytes().zip(b"0000-00-00T00:00:00.000Z").all(fits)
}

/// Reads events from the log. Rows mostly come in its order, so it keeps the last record.
struct EventReader {
    log: RocksLog,
    sight: Sight,
    last: RefCell<Option<Record>>,
}

impl EventReader {
    fn new(log: &RocksLog, sight: &Sight) -> Self {
        EventReader { log: log.clone(), sight: sight.clone(), last: RefCell::default() }
    }

    fn json(&self, number: u64, seq: Seq) -> Result<String> {
        let mut last = self.last.borrow_mut();
        if last.as_ref().is_none_or(|it| it.number != number) {
            let page = self.log.read_blocking(number, 0).map_err(failed)?;
            *last = page.first().map(|it| it.decode()).transpose().map_err(failed)?;
        }
        let found = last.as_ref().and_then(|record| {
            Some((record.events.get(seq.checked_sub(record.first_seq)? as usize)?, record.time))
        });
        let (event, time) = found.ok_or_else(|| failed(format!("the log has no event {seq}")))?;
        let mut event = event.clone();
        self.sight.hider.hide_in_event(&mut event);
        Ok(event.to_json(seq, self.log.date(seq, time)).to_string())
    }
}

/// Each is replaced by one that checks its arguments, and then calls SQLite's own on an empty
/// database.
fn guard_the_quadratic(
    db: &Connection,
    is_over: impl Fn() -> bool + Clone + Send + 'static,
) -> Result<()> {
    let empty = Arc::new(Mutex::new(Connection::open_in_memory()?));
    for (name, arguments) in QUADRATIC {
        let select = format!("SELECT {name}({})", vec!["?"; arguments].join(", "));
        let (empty, is_over) = (empty.clone(), is_over.clone());
        let guarded = move |call: &mut Context<'_>| {
            let length = |place| call.get_raw(place).as_bytes().map_or(32, <[u8]>::len);
            if length(0).saturating_mul(length(1)) > MAX_LENGTHS_PRODUCT || is_over() {
                return Err(failed(format!("the arguments of {name} are too long")));
            }
            let empty = empty.lock().unwrap_or_else(PoisonError::into_inner);
            let given = (0..arguments).map(|place| call.get_raw(place));
            let mut select = empty.prepare_cached(&select)?;
            select.query_row(params_from_iter(given), |row| row.get::<_, Value>(0))
        };
        db.create_scalar_function(name, arguments as i32, PURE, guarded)?;
    }
    Ok(())
}
