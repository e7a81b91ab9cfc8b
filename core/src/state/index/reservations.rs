//! The indexes of what hosts and jobs have promised, to attempts and to open offers.

use imbl::OrdMap;

use crate::{
    Name,
    spec::JobKind,
    state::{Attempt, Host, Job, Presence, apply::Applied},
};

/// Instances of one group on one host.
pub(crate) struct Entry<'a> {
    pub job: &'a mut Job,
    pub version: u32,
    pub group: &'a Name,
    pub host: &'a mut Host,
    pub census: &'a mut OrdMap<Presence, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Add,
    Remove,
}

impl Entry<'_> {
    pub(crate) fn book_hold(mut self, change: Change, count: u32) -> Applied {
        let held = self.book(change, count)?;
        match change {
            Change::Add => self.host.held += held,
            Change::Remove => self.host.held -= held,
        }
        Ok(())
    }

    pub(crate) fn book_attempt(mut self, change: Change, attempt: &Attempt) -> Applied {
        let used = self.book(change, 1)?;
        let host = self.host;
        let devices = attempt.devices.iter().map(|device| (device.kind.clone(), device.id.clone()));
        if change == Change::Add {
            host.used += used;
            host.attempts.insert(attempt.seq);
            host.ports.extend(attempt.ports.values().copied());
            host.devices.extend(devices);
        } else {
            host.used -= used;
            host.attempts.remove(&attempt.seq);
            for port in attempt.ports.values() {
                host.ports.remove(port);
            }
            for device in devices {
                host.devices.remove(&device);
            }
        }
        Ok(())
    }

    fn book(&mut self, change: Change, count: u32) -> Applied<crate::Resources> {
        let spec = &self.job.version(self.version).ok_or("the job has no such version")?.spec;
        let each = spec.groups.get(self.group).ok_or("the job has no such group")?.load();
        let lasting = (spec.kind != JobKind::Batch).then_some(&mut self.host.lasting);
        for load in [&mut self.job.load, &mut self.host.promised].into_iter().chain(lasting) {
            match change {
                Change::Add => load.add(&each, count),
                Change::Remove => load.remove(&each, count),
            }
        }
        let key = Presence(self.job.id, self.group.clone(), self.host.name.clone());
        let before = self.census.get(&key).copied().unwrap_or(0);
        match if change == Change::Add { before + count } else { before.saturating_sub(count) } {
            0 => self.census.remove(&key),
            after => self.census.insert(key, after),
        };
        Ok(each.resources * count)
    }
}
