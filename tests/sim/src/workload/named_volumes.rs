//! Services that contend for named volumes with a single writer, and the storage behind those.
//!
//! Hosts read their duties from the committed state, and their reports travel as all others do. The
//! checker goes by what really runs, and by what the storage has really attached.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    AttemptId, Command, Fact, JobKey, Name, Report, State,
    model::{
        named_volume::*,
        volume::{VolumeOrder, VolumeReport},
    },
    protocol::storage::{Chore, ChoreResult, StorageReport},
    spec::{
        AccessMode, GroupSpec, JobKind, JobSpec, StickyDisk, Volume, VolumeMount, VolumeRequest,
        WhenCutOff,
    },
    state::{Host, Job},
};
use orch_reconciler::run::Launch;

use super::lifecycle;
use crate::{Checked, World, ensure, messages::Happening, names::name, timeline::Timeline};

const JOBS: [&str; 2] = ["pg", "ledger"];
/// The plugin attaches the first, and so can fence it. The last is a folder.
const VOLUMES: [&str; 3] = ["disk", "share", "folder"];
const LOOK_EVERY_MS: u64 = 300;
const SILENCE_MS: u64 = 22_000;
const LAST_SILENCE_AT_LOOK: u32 = 20;

#[derive(Default)]
pub(crate) struct Storages {
    pub(crate) are_used: bool,
    calm_looks: u32,
    /// The hosts to which the first volume is attached.
    attached: BTreeSet<String>,
    /// With the host's number.
    mounted: BTreeMap<AttemptId, (usize, Name)>,
}

/// Those of a host that runs the plugin.
pub(crate) fn attributes(host: &Name) -> BTreeMap<String, String> {
    [PluginAttribute::Node, PluginAttribute::Controller]
        .map(|it| (it.of(&name("p")), host.to_string()))
        .into()
}

pub(crate) fn command(state: &State, time: &mut Timeline) -> Command {
    let job = JobKey { namespace: Name::DEFAULT, name: name(time.pick(&JOBS)) };
    let volume = name(time.pick(&[VOLUMES[0], VOLUMES[0], VOLUMES[1], VOLUMES[2]]));
    // The first commands put a writer on the volume that can be fenced.
    let is_early = JOBS.iter().all(|it| state.job(&job.sibling(&name(it))).is_none());
    let volume = if is_early { name(VOLUMES[0]) } else { volume };
    let order = match if is_early { 0 } else { time.rng.u32(..8) } {
        _ if state.volumes().by_name(&Name::DEFAULT, &volume).is_none() => VolumeOrder::Set {
            spec: Arc::new(definition(&volume)),
            name: volume,
            constraints: Vec::new(),
        },
        0..=3 => return Command::submit(spec(job, volume, time), false),
        4 => return Command::StopJob { job, purge: time.rng.bool() },
        _ => VolumeOrder::Remove { name: volume, keep_data: false },
    };
    Command::OrderVolume { namespace: Name::DEFAULT, order }
}

fn definition(volume: &Name) -> VolumeSpec {
    let (parameters, context, fs_type, required_topology, secret) = Default::default();
    let origin = CsiOrigin::New(NewStorage { name: volume.to_string(), ..NewStorage::default() });
    let csi = CsiVolume {
        plugin: name("p"),
        origin,
        parameters,
        context,
        fs_type,
        required_topology,
        secret,
    };
    let storage = match **volume == *VOLUMES[2] {
        true => Storage::Folder { host: None, path: None },
        false => Storage::Csi(Box::new(csi)),
    };
    let access = AccessMode::SingleNodeSingleWriter;
    VolumeSpec { storage, capabilities: vec![Capability { access, block: false }] }
}

fn spec(job: JobKey, volume: Name, time: &mut Timeline) -> Arc<JobSpec> {
    let command = vec!["serve".into(), time.pick(&["v1", "v2"]).into()];
    let mut spec = JobSpec::of_one_task(name("main"), JobKind::Service, command);
    for group in spec.groups.values_mut() {
        // A canary could never have the volume beside the instance that it is to follow.
        group.life.update = lifecycle::strategy(JobKind::Service, time);
        (group.life.update.canary, group.life.update.auto_promote) = (0, false);
        group.when_cut_off = time.pick(&[WhenCutOff::KeepRunning, WhenCutOff::Stop]);
        group.sticky_disk = time.pick(&[StickyDisk::No, StickyDisk::Migrate]);
        group
            .volumes
            .insert(name("data"), Volume::Named(Box::new(VolumeRequest::of(volume.clone()))));
        let (destination, options) = ("data".into(), Default::default());
        let mount = VolumeMount { volume: name("data"), destination, read_only: false, options };
        group.tasks.values_mut().for_each(|task| task.files.mounts.push(mount.clone()));
    }
    Arc::new(JobSpec { name: job.name, ..spec })
}

fn volume_of(group: &GroupSpec) -> Option<&Name> {
    group
        .volumes
        .values()
        .find_map(|it| if let Volume::Named(it) = it { Some(&it.name) } else { None })
}

/// At rest: whether the group's volume, if it has one, is there for it on this host, once the
/// attempts of `leaving` have let go of it.
pub(crate) fn is_within_reach(
    state: &State,
    leaving: Option<&Job>,
    group: &GroupSpec,
    host: &Host,
) -> bool {
    let Some(wanted) = volume_of(group) else { return true };
    let mut others =
        state.attempts().filter(|it| it.is_live() && Some(&it.job) != leaving.map(|it| &it.key));
    let volume = state.volumes().by_name(&Name::DEFAULT, wanted);
    volume.is_some_and(|it| it.spec.home().is_none_or(|home| *home == host.name))
        && !others.any(|it| state.group_of_attempt(it).and_then(volume_of) == Some(wanted))
}

impl World {
    pub(crate) fn tend_storages(&mut self) -> Checked {
        self.time.after(LOOK_EVERY_MS, Happening::Storages);
        let connected = Vec::from_iter(
            (0..self.hosts.len()).filter(|id| self.hosts[*id].is_connected(&self.time)),
        );
        connected.into_iter().try_for_each(|id| self.do_duties(id))?;
        self.silence_a_writer();
        self.check_writers(None)
    }

    /// Its task runs on meanwhile. Each election gives a host a full timeout again, so this is also
    /// done once just after the storm.
    fn silence_a_writer(&mut self) {
        self.storages.calm_looks += u32::from(!self.time.is_stormy());
        let writers = Vec::from_iter(self.storages.mounted.values().map(|(id, _)| *id));
        let is_due = self.storages.calm_looks == LAST_SILENCE_AT_LOOK
            || (self.time.is_stormy() && self.time.rng.u32(..150) == 0);
        if is_due && let Some(id) = self.time.rng.choice(writers) {
            self.time.note(|| format!("! silent writer on {}", self.hosts[id].name));
            self.hosts[id].cut_off_for(SILENCE_MS, &mut self.time);
        }
    }

    fn do_duties(&mut self, id: usize) -> Checked {
        let (store, host, mut reports) = (&self.servers.store, &mut self.hosts[id], Vec::new());
        let (state, Storages { attached, mounted, .. }) = (store.state(), &mut self.storages);
        let is_running =
            |attempt: &AttemptId| host.machine.running().any(|(run, _)| run.attempt == *attempt);
        mounted.retain(|attempt, (at, volume)| {
            let held =
                state.volumes().by_name(&Name::DEFAULT, volume).and_then(|it| it.uses.get(attempt));
            *at != id || is_running(attempt) || held.is_some_and(|(_, held)| held.is_open())
        });
        for duties in
            state.volumes().all_named().map(|it| it.duties_of(&host.name, state.generation()))
        {
            let gone = duties
                .uses
                .iter()
                .filter(|it| it.1.stage == UseStage::Unmounting && !mounted.contains_key(&it.0));
            let mut own = Vec::from_iter(gone.map(|it| StorageReport::Unmounted(it.0)));
            for (seq, chore) in duties.chores {
                let result = match chore {
                    _ if self.time.mishap("failed call to a plugin", 100) => {
                        Err("it is busy".into())
                    }
                    Chore::Create if duties.spec.csi().is_some() => {
                        let attaches = *duties.key.name == *VOLUMES[0];
                        Ok(ChoreResult::Provisioned(Box::new(Provisioned {
                            attaches,
                            ..Default::default()
                        })))
                    }
                    Chore::Create => Ok(ChoreResult::Done),
                    Chore::Delete => {
                        let asked = &store.events()[seq as usize];
                        let is_asked = asked.actor.is_client()
                            && matches!(asked.fact, Fact::VolumeStatusChanged(_));
                        ensure(is_asked, || {
                            format!("{} is deleted, and no user asked", duties.key.name)
                        })?;
                        Ok(ChoreResult::Done)
                    }
                    Chore::Attach { node, .. } => {
                        attached.insert(node);
                        ensure(attached.len() == 1, || format!("it is attached to {attached:?}"))?;
                        Ok(ChoreResult::Attached(TextMap::new()))
                    }
                    Chore::Detach { node } => {
                        if state
                            .host(&node)
                            .is_some_and(|it| it.state == orch_core::HostState::Lost)
                        {
                            self.time.count("fenced writer");
                        }
                        attached.remove(&node);
                        Ok(ChoreResult::Done)
                    }
                };
                own.push(StorageReport::Chore(seq, result));
            }
            reports.extend(
                own.into_iter()
                    .map(|it| Report::Volume(VolumeReport::Named(duties.key.clone(), it))),
            );
        }
        host.report(reports, &mut self.time);
        Ok(())
    }

    /// False while the launch has to wait for its volume.
    pub(crate) fn has_storage(&mut self, id: usize, launch: &Launch) -> Checked<bool> {
        let (state, attempt) = (self.servers.store.state(), launch.id.attempt);
        if !JOBS.contains(&launch.env["ORCH_JOB"].as_str()) {
            return Ok(true);
        } else if !self.storages.mounted.contains_key(&attempt) {
            let mut all =
                state.volumes().all_named().filter(|_| self.hosts[id].is_connected(&self.time));
            let granted = all
                .find(|it| it.uses.get(&attempt).is_some_and(|it| it.1.stage == UseStage::Granted));
            let Some(volume) = granted else { return Ok(false) };
            let place = (id, volume.key.name.clone());
            if self
                .storages
                .mounted
                .iter()
                .any(|(other, at)| *at == place && !volume.uses.contains_key(other))
            {
                return Ok(false);
            }
            self.storages.mounted.insert(attempt, place);
            self.time.count("start on a named volume");
        }
        self.check_writers(Some(attempt)).map(|()| true)
    }

    /// Of the tasks that run or are `starting`, at most one can reach each volume.
    fn check_writers(&self, starting: Option<AttemptId>) -> Checked {
        let mut writers = BTreeMap::new();
        for (attempt, (id, volume)) in &self.storages.mounted {
            let host = &self.hosts[*id];
            let runs = starting == Some(*attempt)
                || host.machine.running().any(|(run, _)| run.attempt == *attempt);
            let reaches =
                **volume != *VOLUMES[0] || self.storages.attached.contains(host.name.as_str());
            if let Some(other) =
                (runs && reaches).then(|| writers.insert(volume, attempt)).flatten()
            {
                return Err(format!("{other} and {attempt} both write to {volume}"));
            }
        }
        Ok(())
    }

    /// At rest, no volume is held for an attempt that is over, and none waits for anything.
    pub(crate) fn check_storages(&self) -> Checked {
        let state = self.servers.store.state();
        state.volumes().all_named().try_for_each(|volume| {
            let is_at_work = |(id, held): (AttemptId, &VolumeUse)| {
                held.stage == UseStage::Granted && state.attempt(id).is_some_and(|it| it.is_live())
            };
            let is_at_rest =
                volume.status.stage == NamedStage::Ready && volume.uses().all(is_at_work);
            ensure(is_at_rest, || format!("{} is not at rest: {volume:?}", volume.key.name))
        })
    }
}
