use std::sync::Arc;

use crate::{
    Fact, HostEnrolled, MachinesChanged, MembershipChanged, Seat, Seq, Timestamp,
    state::{
        Hold, Inventory, Member,
        apply::{Applied, require},
    },
};

const MAX_REMEMBERED_REMOVALS: usize = 16;

impl Inventory {
    pub(crate) fn apply(&mut self, fact: &Fact, seq: Seq, time: Timestamp) -> Applied {
        self.changed_seq = seq;
        match fact {
            Fact::InventoryConfigured(fact) => {
                (self.declared, self.configured_seq) = (Some(fact.clone()), seq);
                self.staged.clear();
                self.hold = None;
            }
            Fact::InventoryHeld(fact) => {
                let (reading, _) = *self.staged.last().ok_or("no reading is put aside")?;
                let earlier = self.hold.take().filter(|_| fact.continues);
                let since = earlier.map_or(time, |hold| hold.since);
                self.hold = Some(Hold { why: fact.clone(), since, reading });
                (self.source_problem, self.passed_time) = (None, Some(time));
            }
            Fact::InventoryAccepted(fact) => self.accepted = Some(fact.reading),
            Fact::InventoryEnabled(fact) => self.disabled = !fact.enabled,
            Fact::MachinesChanged(part) => self.machines_changed(part, seq, time)?,
            Fact::InventoryUnread(fact) => {
                (self.source_problem, self.passed_time) = (Some(fact.problem.clone()), Some(time));
                self.hold = None;
            }
            Fact::MembershipChecked(fact) => {
                (self.pass_problem, self.passed_time) = (fact.problem.clone(), Some(time));
            }
            Fact::MembershipChanged(fact) => {
                self.membership_changed(fact)?;
                self.removals.extend((fact.paced > 0).then_some((time, fact.paced)));
                self.removals.drain(..self.removals.len().saturating_sub(MAX_REMEMBERED_REMOVALS));
                self.passed_time = Some(time);
            }
            Fact::HostEnrolled(fact) => self.host_enrolled(fact)?,
            Fact::MemberProvisioned(fact) if fact.forget => {
                self.provisions.remove(&fact.call.machine.serial);
            }
            Fact::MemberProvisioned(fact) => {
                self.provisions.insert(fact.call.machine.serial.clone(), fact.clone());
            }
            _ => return Err("it is not about the inventory".into()),
        }
        Ok(())
    }

    fn machines_changed(&mut self, part: &MachinesChanged, seq: Seq, time: Timestamp) -> Applied {
        if part.follows == self.read_seq {
            self.staged.clear();
        } else {
            let follows_last = self.staged.last().is_some_and(|(last, _)| *last == part.follows);
            require(follows_last, "the part before it is missing")?;
        }
        self.staged.push_back((seq, Arc::new(part.clone())));
        if part.more {
            return Ok(());
        }
        for (_, part) in std::mem::take(&mut self.staged) {
            for serial in &part.removed {
                self.machines.remove(serial);
            }
            for machine in &part.changed {
                self.machines.insert(machine.serial.clone(), machine.clone());
                if let Some(member) = self.members.get_mut(&machine.serial) {
                    member.machine = machine.clone();
                }
            }
        }
        (self.read_seq, self.read_for, self.hold) = (seq, part.configured, None);
        (self.source_problem, self.passed_time) = (None, Some(time));
        Ok(())
    }

    fn membership_changed(&mut self, fact: &MembershipChanged) -> Applied {
        if fact.revision != self.applied_revision() {
            require(fact.revision == self.revision(), "there is no such revision")?;
            self.applied = self.declared.clone();
        }
        for change in &fact.changes {
            if change.seat == Seat::Removed {
                self.members.remove(&change.serial).ok_or("there is no such member")?;
                continue;
            }
            let machine = self.machine(&change.serial).ok_or("there is no such machine")?.clone();
            let control_plane = change.seat == Seat::ControlPlane;
            let member = Member { machine, control_plane, taint: change.taint };
            self.members.insert(change.serial.clone(), member);
        }
        Ok(())
    }

    fn host_enrolled(&mut self, fact: &HostEnrolled) -> Applied {
        if let Some(earlier) = self.enrolments.remove(&fact.host) {
            self.hosts.remove(&earlier.serial);
        }
        let Some(enrolment) = &fact.enrolment else { return Ok(()) };
        self.enrolments.insert(fact.host.clone(), enrolment.clone());
        let rival = self.hosts.insert(enrolment.serial.clone(), fact.host.clone());
        require(rival.is_none(), "the member has another host")
    }
}
