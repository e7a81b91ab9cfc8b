use std::sync::Arc;

use super::{Applied, host_mut, job_mut, require};
use crate::{
    JobBid, JobDeclined, JobOfferClosed, JobOffered, Name, Resources, Seq, State,
    state::{Answer, Offer},
};

impl State {
    pub(super) fn job_offered(&mut self, fact: &JobOffered) -> Applied {
        let job = job_mut(&mut self.jobs, &fact.job)?;
        require(job.offer.replace(self.next_seq).is_none(), "the job has an open offer already")?;
        let spec = &job.version(fact.version).ok_or("the job has no such version")?.spec;
        let mut holds = Vec::with_capacity(fact.invitations.len());
        for invitation in &fact.invitations {
            let group = spec.groups.get(&invitation.group).ok_or("the job has no such group")?;
            let hold = if invitation.spare {
                Resources::default()
            } else {
                group.resources() * invitation.count
            };
            host_mut(&mut self.hosts, &invitation.host)?.held += hold;
            holds.push(hold);
        }
        let offer = Offer {
            id: self.next_seq,
            job: fact.job.clone(),
            version: fact.version,
            deadline: fact.deadline,
            invitations: fact.invitations.clone(),
            answers: vec![None; holds.len()],
            holds,
        };
        self.offers.insert(offer.id, Arc::new(offer));
        Ok(())
    }

    pub(super) fn job_bid(&mut self, fact: &JobBid) -> Applied {
        let bid = Answer::Bid { seq: self.next_seq, count: fact.count, ports: fact.ports.clone() };
        self.answer(fact.offer, &fact.host, &fact.group, bid)
    }

    pub(super) fn job_declined(&mut self, fact: &JobDeclined) -> Applied {
        host_mut(&mut self.hosts, &fact.host)?.obstacles.insert(fact.obstacle.clone());
        self.answer(fact.offer, &fact.host, &fact.group, Answer::Declined(fact.obstacle.clone()))
    }

    pub(super) fn job_offer_closed(&mut self, fact: &JobOfferClosed) -> Applied {
        let offer = self.offers.remove(&fact.offer).ok_or("the offer is not open")?;
        job_mut(&mut self.jobs, &offer.job)?.offer = None;
        for (invitation, hold) in offer.invitations.iter().zip(&offer.holds) {
            host_mut(&mut self.hosts, &invitation.host)?.held -= *hold;
        }
        Ok(())
    }

    fn answer(&mut self, offer: Seq, host: &Name, group: &Name, answer: Answer) -> Applied {
        let offer =
            self.offers.get_mut(&offer).map(Arc::make_mut).ok_or("the offer is not open")?;
        let position = offer.awaited(host, group).ok_or("no answer is awaited from that host")?;
        offer.answers[position] = Some(answer);
        Ok(())
    }
}
