//! One offer as the log has it: who was invited, what each said, and why a host won.

use std::{cmp::Reverse, collections::BTreeMap, ops::ControlFlow};

use orch_api::{Candidate, HostAnswer, format_score};
use orch_core::{Fact, Invitation, Name, Refusal, Seq};

use super::trail::{Trail, unexpected};

/// First choices that are named as having made way for a spare.
const NAMED_SETBACKS: usize = 3;

pub(super) struct Auction {
    invitations: Vec<Invitation>,
    /// By host and group.
    answers: BTreeMap<(Name, Name), HostAnswer>,
    silent: Vec<Name>,
    is_whole: bool,
}

impl Auction {
    /// The answers lie between the offer and its awards, which is at most the offer's timeout.
    pub(super) fn read(
        trail: &mut Trail,
        offer: Seq,
        award: Seq,
        budget_bytes: &mut usize,
    ) -> Result<Auction, Refusal> {
        let event = trail.event(offer)?;
        let Fact::JobOffered(offered) = &event.fact else {
            return Err(unexpected(offer, "an offer"));
        };
        let invitations = offered.invitations.clone();
        let (mut answers, mut silent) = (BTreeMap::new(), Vec::new());
        let is_whole = trail.between(offer, award, budget_bytes, |_, _, event| {
            match event.fact {
                Fact::JobBid(bid) if bid.offer == offer => {
                    let answer = HostAnswer::Bid { count: bid.count, penalty: bid.penalty };
                    answers.insert((bid.host, bid.group), answer);
                }
                Fact::JobDeclined(declined) if declined.offer == offer => {
                    let answer = HostAnswer::Declined { obstacle: declined.obstacle.to_string() };
                    answers.insert((declined.host, declined.group), answer);
                }
                Fact::JobOfferClosed(closed) if closed.offer == offer => silent = closed.silent,
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        Ok(Auction { invitations, answers, silent, is_whole })
    }

    /// The winner, then those that fell short, then the rest from the best down.
    pub(super) fn candidates(&self, group: &Name, winner: &Name) -> Vec<Candidate> {
        let candidate = |to: &Invitation| Candidate {
            host: to.host.clone(),
            spare: to.spare,
            offered: to.count,
            score: to.score,
            answer: match self.answers.get(&(to.host.clone(), group.clone())) {
                Some(answer) => answer.clone(),
                None if !self.is_whole => HostAnswer::Unknown,
                None if self.silent.contains(&to.host) => HostAnswer::Silent,
                None => HostAnswer::NotAwaited,
            },
        };
        let invited = self.invitations.iter().filter(|to| to.group == *group);
        let mut candidates: Vec<_> = invited.map(candidate).collect();
        candidates.sort_by_key(|it| (it.host != *winner, !fell_short(it), Reverse(it.score.total)));
        candidates
    }
}

fn fell_short(candidate: &Candidate) -> bool {
    match candidate.answer {
        HostAnswer::Bid { count, penalty } => penalty > 0 || count < candidate.offered,
        HostAnswer::Declined { .. } | HostAnswer::Silent => true,
        HostAnswer::NotAwaited | HostAnswer::Unknown => false,
    }
}

/// Why the first of the candidates won.
pub(super) fn verdict(candidates: &[Candidate]) -> String {
    let Some((winner, others)) = candidates.split_first() else { return String::new() };
    let (host, score) = (&winner.host, format_score(winner.score.total));
    let first_choices = || others.iter().filter(|other| !other.spare);
    if winner.spare {
        let setbacks = first_choices().filter(|other| fell_short(other)).take(NAMED_SETBACKS);
        let setbacks: Vec<_> = setbacks.map(|it| format!("{} {}", it.host, it.answer)).collect();
        let because = match setbacks.as_slice() {
            [] => "a first choice no longer fitted when the offer closed".into(),
            setbacks => setbacks.join(", and "),
        };
        return format!("{host} was a spare with a score of {score}, and moved up: {because}");
    }
    if fell_short(winner) && !others.is_empty() {
        return format!("{host} was a first choice and {}; no spare did better", winner.answer);
    }
    if first_choices().next().is_some() {
        let hosts = first_choices().count() + 1;
        return format!(
            "{host} was one of {hosts} hosts chosen for the instances of this offer, each in turn \
             the best for the next; it scored {score}"
        );
    }
    let Some(rival) = others.iter().max_by_key(|other| (other.score.total, Reverse(&other.host)))
    else {
        return format!("{host} was the only host invited, with no other to fall back on");
    };
    let (other, other_score) = (&rival.host, format_score(rival.score.total));
    let leads = winner.parts().into_iter().zip(rival.parts());
    let lead = leads.max_by_key(|((_, own), (_, others))| own - others);
    match lead {
        Some(((part, _), _)) if winner.score.total > rival.score.total => {
            format!("{host} scored {score} against {other_score} for {other}, mostly on {part}")
        }
        _ if winner.score.total == rival.score.total => {
            format!(
                "{host} tied with {other} at {score}, and comes first in the fixed order of ties"
            )
        }
        _ => format!("{host} was the best at {score} when it was chosen; {other} was its spare"),
    }
}
