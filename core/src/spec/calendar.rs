//! When a schedule ticks. Zones come from the database built into the binary, so that every server
//! agrees and nothing is read from disk.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::Schedule;
use crate::Timestamp;

const MAX_LINE_BYTES: usize = 512;
/// The start of 2026. A line must fire after this, which can be checked without a clock.
const EARLIEST: Timestamp = Timestamp(1_767_225_600_000);

/// A schedule's lines and zone, parsed.
pub struct Calendar {
    lines: Vec<Cron>,
    zone: TimeZone,
}

impl Schedule {
    pub fn calendar(&self) -> Result<Calendar, String> {
        let lines = self.cron.iter().map(|line| parse(line)).collect::<Result<_, _>>()?;
        Ok(Calendar { lines, zone: zone(self.time_zone.as_deref())? })
    }
}

impl Calendar {
    /// The first tick later than `after`. Lines that fire together make one tick.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        let second = jiff::Timestamp::from_second((after.0 / 1000) as i64).ok()?;
        let start = second.to_zoned_datetime(self.zone.clone());
        let ticks =
            self.lines.iter().filter_map(|line| line.find_next_occurrence(&start, false).ok());
        let ticks = ticks.map(|tick| Timestamp(tick.timestamp().as_millisecond() as u64));
        ticks.filter(|tick| *tick > after).min()
    }

    /// The last `count` ticks in `after < tick <= until`, oldest first. It looks back through a
    /// growing window, so a long outage costs no more than a short one.
    pub fn latest(&self, count: usize, after: Timestamp, until: Timestamp) -> Vec<Timestamp> {
        let mut window = 1000;
        loop {
            let from = Timestamp(until.0.saturating_sub(window)).max(after);
            let ticks = std::iter::successors(self.next(from), |tick| self.next(*tick));
            let mut ticks: Vec<_> = ticks.take_while(|tick| *tick <= until).collect();
            if ticks.len() >= count || from == after {
                return ticks.split_off(ticks.len().saturating_sub(count));
            }
            window *= 2;
        }
    }
}

pub(super) fn zone(name: Option<&str>) -> Result<TimeZone, String> {
    let Some(name) = name else { return Ok(TimeZone::UTC) };
    let found = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
    found.ok_or_else(|| format!("unknown time zone {name:?}; write one such as Europe/Berlin"))
}

pub(super) fn check_line(line: &str) -> Result<(), String> {
    let calendar = Calendar { lines: vec![parse(line)?], zone: TimeZone::UTC };
    let never = || format!("{line:?} never fires: no date to come has that day, month and year");
    calendar.next(EARLIEST).map(drop).ok_or_else(never)
}

fn parse(line: &str) -> Result<Cron, String> {
    const FIELDS: &str = "the fields are minute 0-59, hour 0-23, day 1-31, month 1-12, weekday 0-7";
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("a cron line can have at most {MAX_LINE_BYTES} bytes"));
    }
    let parser =
        CronParser::builder().sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.build().parse(line).map_err(|why| {
        let why = why.to_string();
        let why = why.trim_start_matches("Component error: ").trim_end_matches('.');
        format!("{line:?} is not a cron line: {why}; {FIELDS}")
    })
}
