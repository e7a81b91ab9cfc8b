//! The indexes of what hosts and jobs have promised, to attempts and to open offers.

use imbl::OrdMap;

use crate::{
    DeviceGrant, Name,
    model::gpu,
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
    pub(crate) fn book_hold(mut self, change: Change, count: u32, gpus: &[DeviceGrant]) -> Applied {
        let held = self.book(change, count, gpus)?;
        gpus.iter().for_each(|it| self.book_share(change, it));
        match change {
            Change::Add => self.host.held += held,
            Change::Remove => self.host.held -= held,
        }
        Ok(())
    }

    pub(crate) fn book_attempt(mut self, change: Change, attempt: &Attempt) -> Applied {
        let used = self.book(change, 1, &attempt.devices)?;
        let shares = attempt.devices.iter().filter(|it| it.share_millis.is_some());
        shares.for_each(|it| self.book_share(change, it));
        let host = self.host;
        let whole = attempt.devices.iter().filter(|it| it.share_millis.is_none());
        let devices = whole.map(|device| (device.kind.clone(), device.id.clone()));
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

    fn book_share(&mut self, change: Change, grant: &DeviceGrant) {
        let shares = &mut self.host.gpu_shares;
        let before = shares.get(&grant.id).copied().unwrap_or(0);
        let after = match change {
            Change::Add => before.saturating_add(grant.millis()),
            Change::Remove => before.saturating_sub(grant.millis()),
        };
        if after == 0 {
            shares.remove(&grant.id)
        } else {
            shares.insert(grant.id.clone(), after)
        };
    }

    fn book(
        &mut self,
        change: Change,
        count: u32,
        grants: &[DeviceGrant],
    ) -> Applied<crate::Resources> {
        let spec = &self.job.version(self.version).ok_or("the job has no such version")?.spec;
        let each = spec.groups.get(self.group).ok_or("the job has no such group")?.load();
        let mut all = crate::Load::default();
        all.add(&each, count);
        // A share that goes by memory has a size only once it has a GPU.
        let granted: u64 =
            grants.iter().filter(|it| it.is_gpu()).map(|it| u64::from(it.millis())).sum();
        if granted > 0 {
            all.set(gpu::DIMENSION, granted);
        }
        let lasting = (spec.kind != JobKind::Batch).then_some(&mut self.host.lasting);
        for load in [&mut self.job.load, &mut self.host.promised].into_iter().chain(lasting) {
            match change {
                Change::Add => load.add(&all, 1),
                Change::Remove => load.remove(&all, 1),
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
