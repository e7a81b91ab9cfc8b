//! Places in the log, as users write them.

use std::time::{SystemTime, UNIX_EPOCH};

use orch_client::api::Position;
use orch_core::Timestamp;

pub(crate) fn now() -> Timestamp {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp(since_1970.as_millis() as u64)
}

pub(crate) fn parse(text: &str) -> Result<Position, String> {
    parse_at(text, now())
}

/// A time, or an age with or without `ago`.
pub(crate) fn parse_time(text: &str) -> Result<Timestamp, String> {
    let age = orch_jobfile::parse_duration(text.strip_suffix("ago").unwrap_or(text).trim());
    let time = age.map(|age| Timestamp(now().0.saturating_sub(age.0))).or_else(|_| text.parse());
    time.map_err(|_| "write an age such as 10m, or a time such as 2026-12-25T10:00:00Z".into())
}

fn parse_at(text: &str, now: Timestamp) -> Result<Position, String> {
    match text.strip_suffix("ago") {
        Some(duration) => {
            let duration = orch_jobfile::parse_duration(duration.trim())?;
            Ok(Position::Time(Timestamp(now.0.saturating_sub(duration.0))))
        }
        None => text.parse().map_err(|problem| format!("{problem} or \"10m ago\"")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_a_seq_a_time_or_an_age() {
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let parse = |text| parse_at(text, time("2026-12-25T10:00:00Z"));
        let earlier = Ok(Position::Time(time("2026-12-25T09:50:00Z")));
        assert_eq!(parse("12"), Ok(Position::Seq(12)));
        assert_eq!(parse("10m ago"), earlier);
        assert_eq!(parse("2026-12-25T10:50:00+01:00"), earlier);
        assert!(parse("yesterday").unwrap_err().contains("10m ago"));
        assert!(parse("long ago").is_err());
    }
}
