use std::sync::Arc;

use crate::{
    JobBid, JobDeclined, JobOfferClosed, JobOffered, Name, Seq, State,
    state::{
        Answer, Offer,
        apply::{Applied, host_mut, job_mut},
        index::reservations::{Change, Entry},
    },
};

impl State {
    pub(crate) fn job_offered(&mut self, fact: &JobOffered) -> Applied {
        let offer = Offer {
            id: self.next_seq,
            job: fact.job.clone(),
            version: fact.version,
            opened: self.time,
            deadline: fact.deadline,
            invitations: fact.invitations.clone(),
            answers: vec![None; fact.invitations.len()],
        };
        self.book_offer(Change::Add, &offer)?;
        self.offers.insert(offer.id, Arc::new(offer));
        Ok(())
    }

    pub(crate) fn job_bid(&mut self, fact: &JobBid) -> Applied {
        let bid = Answer::Bid {
            seq: self.next_seq,
            count: fact.count,
            ports: fact.ports.clone(),
            penalty: fact.penalty,
        };
        self.answer(fact.offer, &fact.host, &fact.group, bid)
    }

    pub(crate) fn job_declined(&mut self, fact: &JobDeclined) -> Applied {
        host_mut(&mut self.hosts, &fact.host)?.obstacles.insert(fact.obstacle.clone());
        self.answer(fact.offer, &fact.host, &fact.group, Answer::Declined(fact.obstacle.clone()))
    }

    pub(crate) fn job_offer_closed(&mut self, fact: &JobOfferClosed) -> Applied {
        let offer = self.offers.remove(&fact.offer).ok_or("the offer is not open")?;
        self.book_offer(Change::Remove, &offer)
    }

    fn book_offer(&mut self, change: Change, offer: &Offer) -> Applied {
        let job = job_mut(&mut self.jobs, &offer.job)?;
        match change {
            Change::Add => job.offers.push(offer.id),
            Change::Remove => job.offers.retain(|id| *id != offer.id),
        }
        for invitation in offer.first_choices() {
            let host = host_mut(&mut self.hosts, &invitation.host)?;
            let entry = Entry {
                job,
                version: offer.version,
                group: &invitation.group,
                host,
                census: &mut self.census,
            };
            entry.book_hold(change, invitation.count, &invitation.gpus)?;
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
