//! Other schedulers' cron lines, spelled so that orch's calendar gives them the same ticks.
//!
//! A line that already means the same is left as it is, so that its job keeps its hash.

use jiff::tz::TimeZoneDatabase;
use orch_core::{Timestamp, spec::Schedule};

pub(crate) const IN_A_GAP: &str =
    "a time that is skipped when the clocks go forward runs as they do, and is not left out";
/// The start of 2026, in seconds.
const A_YEARS_START: i64 = 1_767_225_600;
/// A schedule with more is refused.
const MOST_LINES: usize = 16;

/// What a line of seven fields has at each position.
const MONTH: usize = 4;
const WEEKDAY: usize = 5;
const YEAR: usize = 6;

pub(crate) struct Respelled {
    pub(crate) line: String,
    /// What the line says that has no effect at home.
    pub(crate) warnings: Vec<String>,
}

/// Nomad reads six fields as minute to year, and only seven as starting with seconds.
pub(crate) fn from_nomad(line: &str) -> Respelled {
    let mut warnings = Vec::new();
    let mut fields: Vec<String> = line.split_whitespace().map(str::to_owned).collect();
    if fields.len() > 7 {
        warnings.push(format!("in {line:?}, what follows the seventh field has no effect"));
        fields.truncate(7);
    }
    if fields.len() == 6 {
        fields.insert(0, "0".into());
    }
    let weekday = if fields.len() == 5 { WEEKDAY - 1 } else { WEEKDAY };
    if let Some(field) = fields.get_mut(weekday) {
        let ended = each_entry(field, end_range_on_saturday);
        if ended != *field {
            warnings.push(format!(
                "in {line:?}, Nomad ends a range of weekdays that runs to Sunday on Saturday; \
                 list Sunday on its own, as in 5-6,0"
            ));
            *field = ended;
        }
    }
    Respelled { line: respell(line, fields), warnings }
}

/// The line for every date, since looking for a rare one takes long. Plain weekdays are kept.
fn on_any_date(line: &str) -> String {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let (time, date) =
        fields.split_at(fields.len().saturating_sub(if fields.len() == 7 { 4 } else { 3 }));
    match date {
        ["*" | "?", _, weekday, ..] if !weekday.contains(['#', 'L', 'l']) => {
            format!("{} * * {weekday}", time.join(" "))
        }
        [_, _, _, ..] => format!("{} * * *", time.join(" ")),
        _ => line.into(),
    }
}

/// Whether orch could make up for a tick at a time that its zone skips. Nomad and Volcano do not.
pub(crate) fn ticks_in_a_gap(schedule: &Schedule) -> bool {
    let find = || {
        let zone = TimeZoneDatabase::bundled().get(schedule.time_zone.as_deref()?).ok()?;
        let cron = schedule.cron.iter().take(MOST_LINES).map(|it| on_any_date(it)).collect();
        let daily = Schedule { cron, time_zone: schedule.time_zone.clone(), ..Schedule::default() };
        let zoned = daily.calendar().ok()?;
        let on_the_wall = Schedule { time_zone: None, ..daily }.calendar().ok()?;
        let at = |second: i64| Timestamp(second as u64 * 1000);
        let changes = zone.following(jiff::Timestamp::from_second(A_YEARS_START).ok()?);
        Some(changes.take(2).any(|change| {
            let second = change.timestamp().as_second();
            let shown = second + i64::from(change.offset().seconds());
            zoned.next(at(second - 1)) == Some(at(second))
                && on_the_wall.next(at(shown - 1)) != Some(at(shown))
        }))
    };
    find().unwrap_or(false)
}

pub(crate) fn from_volcano(line: &str) -> String {
    let fields: Vec<String> = line.split_whitespace().map(str::to_owned).collect();
    if fields.len() == 5 { respell(line, fields) } else { line.to_owned() }
}

fn respell(line: &str, mut fields: Vec<String>) -> String {
    let first = match fields.len() {
        5 => 1,
        7 => 0,
        _ => return line.to_owned(),
    };
    for (position, field) in (first..).zip(&mut fields) {
        let is_day = position == MONTH - 1 || position == WEEKDAY;
        if is_day && field == "?" {
            continue;
        }
        *field = match field.split(',').any(|entry| entry == "*" || entry == "?") {
            true => "*".into(),
            false => each_entry(field, |entry| respell_entry(position, entry)),
        };
    }
    if fields.iter().eq(line.split_whitespace()) { line.to_owned() } else { fields.join(" ") }
}

fn each_entry(field: &str, change: impl Fn(&str) -> String) -> String {
    field.split(',').map(change).collect::<Vec<_>>().join(",")
}

/// A step without an end stops at Saturday, and not at a second Sunday. One of years counts from 1970.
fn respell_entry(position: usize, entry: &str) -> String {
    let entry =
        if matches!(position, MONTH | WEEKDAY) { shorten_names(entry) } else { entry.into() };
    match (position, entry.split_once('/')) {
        (YEAR, Some(("*", step))) => format!("1970-2099/{step}"),
        (WEEKDAY, Some((start, step))) if start != "*" && !start.contains('-') => {
            format!("{}-6/{step}", if start == "7" { "0" } else { start })
        }
        _ => entry,
    }
}

fn shorten_names(entry: &str) -> String {
    const NAMES: &str = "january february march april june july august september october november \
                         december sunday monday tuesday wednesday thursday friday saturday";
    NAMES.split(' ').fold(entry.to_owned(), |entry, name| {
        let lower = entry.to_ascii_lowercase();
        if lower.contains(name) { lower.replace(name, &name[..3]) } else { entry }
    })
}

fn end_range_on_saturday(entry: &str) -> String {
    let (range, step) = entry.split_at(entry.find('/').unwrap_or(entry.len()));
    let is_sunday = |day: &str| {
        matches!(day.parse(), Ok(0 | 7u8))
            || ["sun", "sunday"].iter().any(|name| day.eq_ignore_ascii_case(name))
    };
    match range.split_once('-') {
        // It starts on Sunday, so it has every day either way.
        Some(("0", "7")) if step.is_empty() => entry.to_owned(),
        Some((start, end)) if is_sunday(end) => {
            format!("{}-6{step}", if is_sunday(start) { "0" } else { start })
        }
        _ => entry.to_owned(),
    }
}
