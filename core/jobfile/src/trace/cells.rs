//! Numbers, times and sizes, as traces and Slurm's `sacct` write them.

use jiff::{civil::DateTime, tz::TimeZone};
use orch_core::{Millis, Name, Timestamp, model::limits::MAX_DURATION_MS};

use crate::{parse_duration, parse_size, problem::quoted, read::units::parse_whole};

/// The end of the year 9999 is a little later, and today in milliseconds is far later.
const MAX_SECONDS: f64 = 2e11;
/// What stands for no value, in any case.
const UNKNOWN: [&str; 10] =
    ["", "-", "-1", "unknown", "none", "n/a", "null", "nan", "unlimited", "partition_limit"];

pub(super) fn is_unknown(text: &str) -> bool {
    UNKNOWN.iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub(super) fn number(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    number.ok_or_else(|| format!("{} is not a number such as 12 or 0.5", quoted(text)))
}

pub(super) fn whole(text: &str) -> Result<u64, String> {
    parse_whole(text).ok_or_else(|| format!("{} is not a whole number", quoted(text)))
}

pub(super) fn scaled(text: &str, unit: u64) -> Result<u64, String> {
    Ok((number(text)? * unit as f64).round() as u64)
}

pub(super) fn name(text: &str) -> Result<Name, String> {
    Name::new(text).map_err(|why| why.to_string())
}

/// Seconds from any origin, or a date and time, which is in UTC unless it says otherwise.
pub(super) fn time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ms = match number(text) {
        Ok(seconds) if seconds > MAX_SECONDS => {
            return Err(format!("{} is too large for a time in seconds", quoted(text)));
        }
        Ok(seconds) => Some((seconds * 1000.0).round() as u64),
        Err(_) => {
            text.parse().ok().or_else(in_utc).and_then(|it| it.as_millisecond().try_into().ok())
        }
    };
    let problem =
        || format!("{} is not seconds, or a time such as 2026-12-25T10:00:00", quoted(text));
    ms.map(Timestamp).ok_or_else(problem)
}

/// Seconds, `1h30m`, or `[DAYS-][HOURS:]MINUTES:SECONDS`.
pub(super) fn duration(text: &str) -> Result<Millis, String> {
    let on_a_clock = || {
        let (days, clock) = text.split_once('-').unwrap_or(("0", text));
        let parts: Vec<&str> = clock.rsplit(':').collect();
        (parts.len() == 3 || (parts.len() == 2 && clock == text)).then_some(())?;
        let parts = parts.into_iter().zip([1000, 60_000, 3_600_000]).chain([(days, 86_400_000)]);
        parts
            .map(|(part, unit)| scaled(part, unit).ok())
            .try_fold(0_u64, |sum, it| sum.checked_add(it?))
    };
    let ms =
        scaled(text, 1000).ok().or_else(on_a_clock).or_else(|| Some(parse_duration(text).ok()?.0));
    match ms {
        Some(ms) if ms <= MAX_DURATION_MS => Ok(Millis(ms)),
        Some(_) => Err(format!("{} is longer than {}", quoted(text), Millis(MAX_DURATION_MS))),
        None => {
            Err(format!("{} is not seconds, or a duration such as 1h30m or 01:30:00", quoted(text)))
        }
    }
}

/// A job's in all. Slurm counts in powers of 1024, and may mean each `c`ore or each `n`ode.
pub(super) fn slurm_memory(text: &str, cores: u64, nodes: u64) -> Result<u64, String> {
    let (amount, times) = match (text.strip_suffix('c'), text.strip_suffix('n')) {
        (Some(amount), _) => (amount, cores),
        (_, Some(amount)) => (amount, nodes),
        _ => (text.trim_end_matches('?'), 1),
    };
    let is_binary = amount.ends_with(['K', 'M', 'G', 'T', 'P']);
    let bytes = parse_size(&format!("{amount}{}", if is_binary { "i" } else { "" }))?;
    Ok(bytes.saturating_mul(times))
}

/// From a list such as `cpu=8,gres/gpu=2,mem=16G`.
pub(super) fn slurm_gpus(text: &str) -> Result<u64, String> {
    let count = text.split(',').find_map(|it| it.strip_prefix("gres/gpu="));
    count.map_or(Ok(0), |count| scaled(count, 1000))
}
