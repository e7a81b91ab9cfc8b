//! Places in the log, as users write them.

use std::time::{SystemTime, UNIX_EPOCH};

use orch_api::{Position, StatusQuery};
use orch_client::{Client, ClientError};
use orch_core::Timestamp;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

pub(crate) fn now() -> Timestamp {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp(since_1970.as_millis() as u64)
}

/// Now, if there is no position.
pub(crate) async fn time_of(
    at: Option<Position>,
    client: &Client,
) -> Result<Timestamp, ClientError> {
    Ok(match at {
        Some(Position::Seq(_)) => {
            client.status(&StatusQuery { at, ..Default::default() }).await?.time
        }
        Some(Position::Time(time)) => time,
        None => now(),
    })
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
        None => text.parse().or_else(|_| {
            let age = orch_jobfile::parse_duration(text).ok();
            let time = age.map(|age| Timestamp(now.0.saturating_sub(age.0)));
            time.or_else(|| partial_time(text, now)).map(Position::Time).ok_or_else(|| {
                "write a seq, a time such as 2026-12-25T10:00:00Z or 03:12, or an age such as \
                 \"10m ago\""
                    .into()
            })
        }),
    }
}

/// Without a zone it is in UTC, like every time that orch prints. Without a date it is the last time
/// that the clock showed this.
fn partial_time(text: &str, now: Timestamp) -> Option<Timestamp> {
    let zoned = |text: &str| text.parse().or_else(|_| format!("{text}Z").parse()).ok();
    let of_day = || {
        let first: Timestamp =
            zoned(&format!("1970-01-02T{text}")).filter(|_| text.contains(':'))?;
        Some(Timestamp(now.0 - now.0.checked_sub(first.0)? % DAY_MS))
    };
    zoned(text).or_else(|| zoned(&format!("{text}T00:00"))).or_else(of_day)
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
        for text in ["10m", "09:50", "09:50:00Z", "10:50+01:00", "2026-12-25 09:50"] {
            assert_eq!(parse(text), earlier, "{text}");
        }
        assert_eq!(parse("23:30"), Ok(Position::Time(time("2026-12-24T23:30:00Z"))));
        assert_eq!(parse("2026-12-24"), Ok(Position::Time(time("2026-12-24T00:00:00Z"))));
        assert!(parse("25:00").is_err());
        assert!(parse("yesterday").unwrap_err().contains("10m ago"));
        assert!(parse("long ago").is_err());
    }
}
