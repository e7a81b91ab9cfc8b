use std::sync::Arc;

use crate::{
    Fact, JobKey, Name, State, Timestamp, VolumeCreated, VolumeWithdrawn,
    model::volume::{ClaimedVolume, VolumeFolder, VolumeName, VolumeStage},
    state::{
        Volumes,
        apply::{Applied, require},
    },
};

impl State {
    pub(crate) fn apply_to_volumes(&mut self, fact: &Fact) -> Applied {
        let (volumes, seq, time) = (&mut self.volumes, self.next_seq, self.time);
        match fact {
            Fact::VolumeCreated(fact) => {
                let VolumeCreated { job, group, volume } = fact.clone();
                volumes.created.insert(VolumeName { job, group, volume }, time);
            }
            Fact::VolumeWithdrawn(fact) => {
                let VolumeWithdrawn { job, group, volume } = fact.clone();
                let created = volumes.created.remove(&VolumeName { job, group, volume });
                require(created.is_some(), "there is no such volume")?;
            }
            Fact::VolumeFound(fact) => {
                let known = volumes.take(&fact.host, &fact.folder).ok();
                let (seq, time) = known.map_or((seq, time), |known| (known.seq, known.time));
                let (host, folder, label) = (fact.host.clone(), fact.folder.clone(), fact.label());
                let stage = VolumeStage::Present;
                volumes.put(ClaimedVolume { host, folder, label, stage, seq, time });
            }
            Fact::VolumeRenamed(fact) => {
                let known = volumes.take(&fact.host, &fact.folder)?;
                volumes.put(ClaimedVolume { label: fact.label(), ..known.clone() });
                self.drop_idle_claim(&known.label.name.job);
            }
            Fact::VolumeMissed(fact) => {
                let known = volumes.take(&fact.host, &fact.folder)?;
                volumes.put(ClaimedVolume { stage: VolumeStage::Missing, ..known });
            }
            Fact::VolumeDeleteRequested(fact) => {
                let known = volumes.take(&fact.host, &fact.folder)?;
                volumes.put(ClaimedVolume { stage: VolumeStage::Deleting, ..known });
                self.drop_idle_claim(&fact.job);
            }
            Fact::VolumeDeleted(fact) => drop(volumes.take(&fact.host, &fact.folder)?),
            _ => return Err("it is not about a volume".into()),
        }
        Ok(())
    }

    /// Once the job and its volumes are all gone, nothing needs to know where it ran.
    fn drop_idle_claim(&mut self, job: &JobKey) {
        if !self.jobs.contains_key(job) && !self.volumes.of_jobs.contains_key(job) {
            self.claims.remove(job);
        }
    }
}

impl Volumes {
    pub(crate) fn change_times(&mut self, change: impl Fn(&mut Timestamp)) {
        let created = self.created.clone();
        for volume in self.clone().all() {
            let mut volume = ClaimedVolume::clone(volume);
            change(&mut volume.time);
            self.put(volume);
        }
        for (key, mut volume) in self.by_name.clone() {
            change(&mut Arc::make_mut(&mut volume).created);
            self.by_name.insert(key, volume);
        }
        for (name, mut time) in created {
            change(&mut time);
            self.created.insert(name, time);
        }
    }

    fn take(&mut self, host: &Name, folder: &VolumeFolder) -> Applied<ClaimedVolume> {
        let taken = self.on_hosts.get_mut(host).and_then(|on_host| on_host.remove(folder));
        let taken = taken.ok_or("there is no such volume")?;
        let name = &taken.label.name;
        if let Some(of_job) = self.of_jobs.get_mut(&name.job)
            && let Some(named) = of_job.get_mut(name)
        {
            named.remove(&(taken.label.index, taken.seq));
            if named.is_empty() {
                of_job.remove(name);
            }
            if of_job.is_empty() {
                self.of_jobs.remove(&name.job);
            }
        }
        Ok(Arc::unwrap_or_clone(taken))
    }

    fn put(&mut self, volume: ClaimedVolume) {
        let volume = Arc::new(volume);
        let name = &volume.label.name;
        if volume.stage != VolumeStage::Deleting {
            self.created.remove(name);
            let named = self.of_jobs.entry(name.job.clone()).or_default().entry(name.clone());
            named.or_default().insert((volume.label.index, volume.seq), volume.clone());
        }
        self.on_hosts.entry(volume.host.clone()).or_default().insert(volume.folder.clone(), volume);
    }
}
