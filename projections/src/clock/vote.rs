//! Which of a cluster's clocks to believe.

use std::cmp::Reverse;

use orch_core::Timestamp;

use super::TOLERANCE;

/// One server's clock.
#[derive(Clone, Copy, Debug)]
pub struct Ballot {
    pub clock: Timestamp,
    pub leads: bool,
    /// Nothing else keeps it from leading.
    pub is_able: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The middle one of the clocks that have won.
    pub time: Timestamp,
    /// One of their servers can lead.
    pub has_candidate: bool,
}

impl Verdict {
    pub fn rejects(&self, clock: Timestamp) -> bool {
        !agree(self.time, clock)
    }
}

fn agree(one: Timestamp, other: Timestamp) -> bool {
    one.0.abs_diff(other.0) <= TOLERANCE.0
}

/// The clock that most others agree with wins. Among equals, one that is not behind the log does,
/// then the leader's, then the nearest to the log.
pub fn vote(ballots: &[Ballot], log_time: Timestamp) -> Option<Verdict> {
    let allies = |clock| ballots.iter().filter(move |other| agree(clock, other.clock));
    let winner = ballots.iter().max_by_key(|it| {
        let distance = Reverse(it.clock.0.abs_diff(log_time.0));
        (allies(it.clock).count(), it.clock + TOLERANCE >= log_time, it.leads, distance)
    })?;
    let mut clocks: Vec<_> = allies(winner.clock).map(|ally| ally.clock).collect();
    clocks.sort_unstable();
    let time = clocks[(clocks.len() - 1) / 2];
    Some(Verdict { time, has_candidate: allies(time).any(|ally| ally.is_able) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In seconds, with the log at 1,000.
    fn winner(clocks: &[u64], leader: Option<u64>) -> u64 {
        let ballot = |at: &u64| Ballot {
            clock: Timestamp(at * 1000),
            leads: leader == Some(*at),
            is_able: true,
        };
        let ballots: Vec<_> = clocks.iter().map(ballot).collect();
        vote(&ballots, Timestamp(1_000_000)).unwrap().time.0 / 1000
    }

    #[test]
    fn most_clocks_win_even_against_the_leader_and_the_log() {
        assert_eq!(winner(&[2000, 2001, 9000], Some(9000)), 2000);
        assert_eq!(winner(&[100, 101, 1000], Some(1000)), 100);
        assert_eq!(winner(&[2000, 2001, 2020], Some(2020)), 2001);
    }

    #[test]
    fn a_tie_always_has_a_winner() {
        assert_eq!(winner(&[900, 5000], Some(900)), 5000);
        assert_eq!(winner(&[2000, 5000], Some(5000)), 5000);
        assert_eq!(winner(&[0, 2000, 5000], None), 2000);
    }
}
