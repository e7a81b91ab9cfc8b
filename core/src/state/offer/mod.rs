pub(crate) mod apply;

use serde::{Deserialize, Serialize};

use crate::{Invitation, JobKey, Name, Obstacle, Seq, Timestamp};

/// An open offer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub id: Seq,
    pub job: JobKey,
    pub version: u32,
    pub(crate) opened: Timestamp,
    pub deadline: Timestamp,
    /// Sorted by host, then group.
    pub invitations: Vec<Invitation>,
    /// One for each invitation.
    pub answers: Vec<Option<Answer>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Bid { seq: Seq, count: u32, ports: Vec<u16>, penalty: u16 },
    Declined(Obstacle),
}

impl Offer {
    /// The position of an invitation that is yet to be answered.
    pub fn awaited(&self, host: &Name, group: &Name) -> Option<usize> {
        let found =
            self.invitations.binary_search_by(|to| (&to.host, &to.group).cmp(&(host, group)));
        found.ok().filter(|position| self.answers[*position].is_none())
    }

    /// The invitations that hold room.
    pub fn first_choices(&self) -> impl Iterator<Item = &Invitation> {
        self.invitations.iter().filter(|invitation| !invitation.spare)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Invitation, Option<&Answer>)> {
        self.invitations.iter().zip(self.answers.iter().map(Option::as_ref))
    }
}
