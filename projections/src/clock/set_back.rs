//! Who is wrong when the log's time is ahead of the clock?
//!
//! If the log shows a jump over the present moment, and all that it has lived through since fits
//! before now, then the jump was a wrong clock's. Otherwise this clock is more likely behind, and is
//! believed only if it insists.

use orch_core::{ClockSetBack, FormatVersion, Millis, Seq, State, Timestamp};

use super::TOLERANCE;

/// How many of the latest terms are searched for pauses.
pub const MAX_TERMS: usize = 16;
/// A clock that nothing in the log bears out is believed after this long.
const PATIENCE: Millis = Millis::seconds(15 * 60);
/// As in cron, a larger change is a correction, and a smaller one repeats no tick.
const SMALL_CHANGE: Millis = Millis::seconds(3 * 3600);
/// A pause that is longer than this may be a further jump.
const DAY: Millis = Millis::seconds(24 * 3600);
/// A leader of format 1 stayed in its term when its clock was stepped. A shorter gap within a term
/// is taken for an idle time.
const JUMP_WITHIN_A_TERM: Millis = Millis(30 * DAY.0);
/// The start of 2026. A clock before this has lost its time.
const EARLIEST: Timestamp = Timestamp(1_767_225_600_000);

/// The first record that is dated later than the clock.
pub struct Ahead {
    pub seq: Seq,
    pub time: Timestamp,
    /// Of the record before it, if one is kept.
    pub before: Option<Timestamp>,
    pub begins_term: bool,
    /// The first and last date of the latest terms, newest first.
    pub terms: Vec<(Timestamp, Timestamp)>,
}

/// A clock that is behind the log's time.
pub struct Doubt {
    /// The log's time.
    pub from: Timestamp,
    pub wall: Timestamp,
    /// How long this leader has seen them differ.
    pub lasted: Millis,
    /// When the program was installed. The present is no earlier, unless that date is wrong too.
    pub installed: Timestamp,
}

impl Doubt {
    /// Whether it is worth a look at the log.
    pub fn arises(&self, state: &State) -> bool {
        state.time() > self.wall + TOLERANCE && state.format() >= FormatVersion::SECOND
    }

    /// None while the log's time stands.
    pub fn resolve(&self, ahead: &Ahead) -> Option<ClockSetBack> {
        let lead = self.from.since(self.wall);
        let is_recent = self.wall >= self.installed.max(EARLIEST);
        let jumped_at = ahead.before.filter(|before| {
            let is_jump = ahead.begins_term || (lead > JUMP_WITHIN_A_TERM && is_recent);
            is_jump && *before + ahead.lived_until(self.from) <= self.wall + TOLERANCE
        });
        let began_wrong = ahead.seq == 0 && lead > SMALL_CHANGE && is_recent;
        let insists = self.lasted >= PATIENCE && self.wall >= EARLIEST;
        (jumped_at.is_some() || began_wrong || insists).then_some(ClockSetBack {
            from: self.from,
            since: ahead.seq,
            jumped_at,
            keeps_ticks: jumped_at.is_none() && lead <= SMALL_CHANGE,
        })
    }
}

impl Ahead {
    /// How much time has certainly passed since this record.
    fn lived_until(&self, end: Timestamp) -> Millis {
        let later = self.terms.windows(2).filter(|pair| pair[1].1 >= self.time);
        let jumps = later.map(|pair| pair[0].0.since(pair[1].1)).filter(|pause| *pause > DAY);
        Millis(end.since(self.time).0.saturating_sub(jumps.map(|jump| jump.0).sum()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: i64 = 365 * 24 * 60;

    fn minute(minute: i64) -> Timestamp {
        Timestamp(1_900_000_000_000u64.saturating_add_signed(minute * 60_000))
    }

    /// For a log of these terms, oldest first, whose only records are their first and last.
    fn resolve(terms: &[(i64, i64)], wall: i64, lasted: u64) -> Option<ClockSetBack> {
        let times: Vec<_> = terms.iter().flat_map(|(first, last)| [*first, *last]).collect();
        let at = times.iter().position(|time| *time > wall).unwrap();
        let ahead = Ahead {
            seq: at as Seq,
            time: minute(times[at]),
            before: at.checked_sub(1).map(|before| minute(times[before])),
            begins_term: at % 2 == 0,
            terms: terms.iter().rev().map(|term| (minute(term.0), minute(term.1))).collect(),
        };
        let (from, lasted) = (minute(times[times.len() - 1]), Millis::seconds(lasted * 60));
        Doubt { from, wall: minute(wall), lasted, installed: minute(0) }.resolve(&ahead)
    }

    #[test]
    fn a_jump_over_the_present_is_undone_at_once() {
        let undone = |terms: &[_]| resolve(terms, 20, 0).map(|fact| fact.jumped_at);
        let jump = Some(Some(minute(10)));
        assert_eq!(undone(&[(0, 10), (70, 75)]), jump);
        assert_eq!(undone(&[(0, 10), (YEAR, YEAR + 2), (2 * YEAR, 2 * YEAR + 2)]), jump);
        assert_eq!(undone(&[(10, YEAR)]), jump);
        assert_eq!(undone(&[(YEAR, YEAR + 5)]), Some(None));
    }

    #[test]
    fn a_clock_that_denies_what_the_log_has_lived_through_has_to_insist() {
        for (terms, wall) in [
            (&[(0, 10), (70, 500)][..], 20),
            (&[(0, 5000)], 4000),
            (&[(0, 10)], -60),
            (&[(0, 10)], -YEAR),
        ] {
            assert_eq!(resolve(terms, wall, 14), None, "{terms:?}");
            assert_eq!(resolve(terms, wall, 15).unwrap().keeps_ticks, wall == -60, "{terms:?}");
        }
    }

    #[test]
    fn a_clock_that_has_lost_its_time_is_never_believed() {
        assert_eq!(resolve(&[(0, 10)], -60 * YEAR, 1_000_000), None);
    }
}
