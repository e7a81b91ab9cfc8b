//! Named volumes, and the attempts that hold them.

use std::sync::Arc;

use imbl::{OrdMap, ordmap::DiffItem};
use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, Fact, Generation, HostState, Name, Seq, State, Timestamp,
    model::named_volume::*,
    protocol::storage::{Chore, VolumeDuties},
    spec::{GroupSpec, Volume, VolumeRequest, WhenCutOff},
    state::{
        Attempt, Host, Job, Volumes,
        apply::{Applied, require},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedVolume {
    pub key: VolumeKey,
    pub spec: Arc<VolumeSpec>,
    pub status: VolumeStatus,
    pub created: Timestamp,
    /// The event that gave it its spec or its stage, and the generation of the log at that time.
    pub seq: Seq,
    pub generation: Generation,
    /// Each with the last event about it.
    pub uses: OrdMap<AttemptId, (Seq, VolumeUse)>,
}

impl NamedVolume {
    pub fn uses(&self) -> impl Iterator<Item = (AttemptId, &VolumeUse)> {
        self.uses.iter().map(|(id, (_, held))| (*id, held))
    }

    pub fn is_on(&self, host: &Name) -> bool {
        let is_there =
            |(_, held): (_, &VolumeUse)| held.host == *host && held.stage != UseStage::Detaching;
        self.spec.home() == Some(host) || self.uses().any(is_there)
    }

    pub fn attaches(&self) -> bool {
        self.status.provisioned.as_ref().is_some_and(|it| it.attaches)
    }

    /// A deletion that a restore has brought back might now hit newer data, so it is none.
    pub fn chores(&self, generation: Generation) -> Vec<(Seq, Chore)> {
        let own = match self.status.stage {
            NamedStage::Creating => Some(Chore::Create),
            NamedStage::Deleting if self.generation == generation => Some(Chore::Delete),
            NamedStage::Deleting | NamedStage::Ready => None,
        };
        let of_uses = self.uses.values().filter_map(|(seq, held)| {
            let (node, capability) = (held.node.clone(), held.capability);
            match held.stage {
                UseStage::Attaching => {
                    let file_system = held.file_system.clone();
                    Some((*seq, Chore::Attach { node, capability, file_system }))
                }
                UseStage::Detaching => Some((*seq, Chore::Detach { node })),
                _ => None,
            }
        });
        own.map(|chore| (self.seq, chore)).into_iter().chain(of_uses).collect()
    }

    /// False if all can always have it together.
    pub fn is_contested(&self) -> bool {
        use crate::spec::AccessMode::*;
        let is_free = |it: &Capability| match self.spec.home() {
            Some(_) => it.access != SingleNodeSingleWriter,
            None => it.access == MultiNodeMultiWriter && !it.block,
        };
        !(self.spec.capabilities.iter().all(is_free)
            && self.uses.values().all(|it| is_free(&it.1.capability)))
    }

    /// The uses that have to end before this one can have the volume.
    pub fn in_the_way_of<'a>(
        &'a self,
        wanted: &'a VolumeUse,
    ) -> impl Iterator<Item = (AttemptId, &'a VolumeUse)> {
        self.uses().filter(move |(_, held)| match held.stage {
            UseStage::Waiting => false,
            UseStage::Detaching if held.host == wanted.host => true,
            _ => held.excludes(wanted, &self.spec),
        })
    }

    /// Whether a host that does not answer is sure not to write once its use is ended for it.
    /// A file system that is still mounted there could, even after its task was killed.
    pub fn can_fence(&self, held: &VolumeUse) -> bool {
        self.attaches() || (held.is_leased && matches!(self.spec.storage, Storage::Nfs(_)))
    }

    /// How an instance would use it, or why it cannot.
    pub fn use_by(
        &self,
        request: &VolumeRequest,
        (job, group, spec, index): (&Job, &Name, &GroupSpec, u32),
        host: &Name,
    ) -> Result<VolumeUse, String> {
        let writes = !request.read_only;
        let serves = |it: &&Capability| {
            it.block == request.block
                && request
                    .access
                    .map_or(!(writes && it.access.is_reader_only()), |own| own == it.access)
        };
        let capability = *self.spec.capabilities.iter().find(serves).ok_or_else(|| {
            let form = if request.block { "block device" } else { "file system" };
            let mode = request
                .access
                .map_or(if writes { "writable" } else { "readable" }, |it| it.as_str());
            format!("it was not created to be a {mode} {form}")
        })?;
        Ok(VolumeUse {
            job: job.key.clone(),
            group: group.clone(),
            index,
            host: host.clone(),
            stage: UseStage::Waiting,
            capability,
            writes,
            file_system: request.file_system.clone(),
            is_leased: spec.when_cut_off == WhenCutOff::Stop,
            node: String::new(),
            context: TextMap::new(),
        })
    }

    /// Without its secrets, which are not in the log.
    pub fn duties_of(&self, host: &Name, generation: Generation) -> VolumeDuties {
        let own = self.uses().filter(|(_, held)| held.host == *host);
        let reason = |held: &VolumeUse| {
            let (_, other) = self.in_the_way_of(held).next()?;
            Some(format!("{} on {} to let go of it", other.job.name, other.host))
        };
        let waits = |held: &VolumeUse| reason(held).filter(|_| held.stage == UseStage::Waiting);
        let is_worker = self.status.worker.as_ref() == Some(host);
        VolumeDuties {
            key: self.key.clone(),
            spec: self.spec.clone(),
            status: self.status.clone(),
            uses: own.map(|(id, held)| (id, held.clone(), waits(held))).collect(),
            chores: if is_worker { self.chores(generation) } else { Vec::new() },
            secrets: Ok(VolumeSecrets::default()),
        }
    }
}

impl Host {
    pub fn plugin_says(&self, plugin: &Name, what: PluginAttribute) -> Option<&str> {
        self.info.attributes.get(&what.of(plugin)).map(String::as_str)
    }

    /// Whether the request means a volume of the host's own here, and so no named one.
    pub fn declares(&self, request: &VolumeRequest, index: u32) -> bool {
        request.or_declared
            && self.info.attributes.contains_key(&Volume::attribute(&request.name_for(index)))
    }
}

impl Volumes {
    pub fn all_named(&self) -> impl ExactSizeIterator<Item = &Arc<NamedVolume>> {
        self.by_name.values()
    }

    pub fn named_in<'a>(
        &'a self,
        namespace: &'a Name,
    ) -> impl Iterator<Item = &'a Arc<NamedVolume>> {
        let first = VolumeKey { namespace: namespace.clone(), name: Name::MIN };
        let rest = self.by_name.range(first..).map(|(_, volume)| volume);
        rest.take_while(move |it| it.key.namespace == *namespace)
    }

    pub fn by_key(&self, key: &VolumeKey) -> Option<&Arc<NamedVolume>> {
        self.by_name.get(key)
    }

    pub fn by_name(&self, namespace: &Name, name: &Name) -> Option<&Arc<NamedVolume>> {
        self.by_key(&VolumeKey { namespace: namespace.clone(), name: name.clone() })
    }

    /// Each that differs from `earlier`, as it was and as it is. Quick while none does.
    pub fn named_changes<'a>(
        &'a self,
        earlier: &'a Volumes,
    ) -> impl Iterator<Item = [Option<&'a Arc<NamedVolume>>; 2]> {
        earlier.by_name.diff(&self.by_name).map(|change| match change {
            DiffItem::Add(_, new) => [None, Some(new)],
            DiffItem::Update { old: (_, old), new: (_, new) } => [Some(old), Some(new)],
            DiffItem::Remove(_, old) => [Some(old), None],
        })
    }
}

impl State {
    pub fn group_of_attempt(&self, attempt: &Attempt) -> Option<&GroupSpec> {
        self.spec_of_attempt(attempt)?.groups.get(&attempt.group)
    }

    /// The named volumes that an attempt is to have. Two requests for one volume count as one.
    pub fn named_volumes_of(&self, attempt: &Attempt) -> Vec<(&Arc<NamedVolume>, VolumeRequest)> {
        let group = self.group_of_attempt(attempt).filter(|_| !self.volumes.by_name.is_empty());
        let Some((group, host)) = group.zip(self.host(&attempt.host)) else { return Vec::new() };
        let mut all: Vec<_> = group
            .volume_requests()
            .filter(|request| !host.declares(request, attempt.index))
            .filter_map(|request| {
                let name = request.name_for(attempt.index);
                Some((self.volumes.by_name(&attempt.job.namespace, &name)?, request))
            })
            .collect();
        all.sort_by_key(|(volume, request)| (&volume.key, request.read_only));
        all.dedup_by_key(|(volume, _)| &volume.key);
        all
    }

    /// Whether a lost attempt must not be taken back, since a volume has been taken from it.
    pub fn was_fenced(&self, attempt: &Attempt) -> bool {
        let holds =
            |volume: &NamedVolume| volume.uses.get(&attempt.id).is_some_and(|it| it.1.is_open());
        !self.named_volumes_of(attempt).iter().all(|(volume, _)| holds(volume))
    }

    /// Whether the volume may still be mounted on a host that cannot be asked.
    pub fn is_out_of_reach(&self, held: &VolumeUse) -> bool {
        matches!(held.stage, UseStage::Granted | UseStage::Unmounting)
            && self.host(&held.host).is_none_or(|host| host.state == HostState::Lost)
    }

    pub(crate) fn apply_to_named_volumes(&mut self, fact: &Fact) -> Applied {
        let (all, seq, generation) = (&mut self.volumes.by_name, self.next_seq, self.generation);
        let key = fact.named_volume().ok_or("it is not about a named volume")?;
        if let Fact::VolumeSet(set) = fact {
            let (spec, status) = (set.spec.clone(), set.status.clone());
            let (created, uses) = all
                .get(&key)
                .map_or((self.time, OrdMap::new()), |it| (it.created, it.uses.clone()));
            let volume =
                NamedVolume { key: key.clone(), spec, status, created, seq, generation, uses };
            all.insert(key, Arc::new(volume));
            return Ok(());
        }
        let volume = all.get_mut(&key).map(Arc::make_mut).ok_or("there is no such volume")?;
        match fact {
            Fact::VolumeStatusChanged(changed) => {
                if changed.status.stage != volume.status.stage {
                    (volume.seq, volume.generation) = (seq, generation);
                }
                volume.status = changed.status.clone();
            }
            Fact::VolumeUseChanged(it) if it.held.stage == UseStage::Released => {
                require(volume.uses.remove(&it.attempt).is_some(), "the attempt does not hold it")?;
            }
            Fact::VolumeUseChanged(it) => {
                drop(volume.uses.insert(it.attempt, (seq, (*it.held).clone())))
            }
            _ => {
                require(volume.uses.is_empty(), "it is in use")?;
                all.remove(&key);
            }
        }
        Ok(())
    }
}
