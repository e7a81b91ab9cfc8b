//! A service that keeps data in a claimed volume, its users, and the hosts' disks.
//!
//! The agent's real comparison of disk and log decides what is reported, made and deleted. Hosts
//! read the committed state directly, and their reports travel as all others do.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    AttemptId, Command, Fact, JobKey, Name, Report, State,
    gotemplate::Halt,
    model::volume::*,
    spec::{JobKind, JobSpec, Volume, VolumeMount},
    state::Attempt,
};
use orch_reconciler::{
    run::{Launch, RunEnd},
    volumes::{Logged, Marking, OnDisk, VolumeAction, compare, labelled, may_have},
};

use super::{MISSING_PROGRAM, lifecycle};
use crate::{
    Checked, World, ensure,
    messages::{Happening, HostInput, OwnInput},
    names::name,
    timeline::Timeline,
};

const JOB: &str = "db";
const NAMES: [&str; 4] = ["db/main/data", "db/main/files", "db/store/data", "db/data"];
const LOOK_EVERY_MS: u64 = 500;

/// A host's number, and a folder on it.
type Place = (usize, VolumeFolder);

#[derive(Default)]
pub(crate) struct Disks {
    marks: BTreeMap<usize, OnDisk>,
    /// As on a disk that is not mounted.
    hidden: BTreeMap<Place, Marking>,
    mounted: BTreeMap<AttemptId, Place>,
    /// The checker's own memory: where each instance last wrote, and the volume's `renames` then.
    written: BTreeMap<(VolumeName, u32), (Place, u32)>,
}

enum Start {
    Now,
    Later,
    Fails,
}

/// Most submissions keep the volume's name, and the others change the group, the volume or its kind.
pub(crate) fn command(state: &State, time: &mut Timeline) -> Command {
    let job = JobKey { namespace: Name::DEFAULT, name: name(JOB) };
    let other = time.pick(&NAMES).to_owned();
    let own = state.job(&job).and_then(|job| VolumeName::of_job(job.spec()).pop_first());
    let own = own.filter(|_| time.rng.u32(..3) > 0).map_or(other.clone(), |it| it.to_string());
    let by_id = time.rng.choice(state.volumes().all().map(|it| it.id()).collect::<Vec<_>>());
    let volume = by_id.filter(|_| time.rng.bool()).unwrap_or(own.clone());
    order(match time.rng.u32(..12) {
        0..=3 => return Command::submit(spec(&own, time), false),
        4..=6 => return Command::StopJob { job, purge: time.rng.bool() },
        7 => VolumeOrder::Create { name: other },
        8 | 9 => VolumeOrder::Rename { volume, to: other, index: None },
        _ => VolumeOrder::Delete { volume },
    })
}

fn order(order: VolumeOrder) -> Command {
    Command::OrderVolume { namespace: Name::DEFAULT, order }
}

fn spec(volume: &str, time: &mut Timeline) -> Arc<JobSpec> {
    let VolumeName { job, group: of, volume } =
        VolumeName::parse(&Name::DEFAULT, volume).expect("the simulator's names are valid");
    let command = vec!["serve".into(), time.pick(&["v1", "v2"]).into()];
    let group = of.clone().unwrap_or(name("main"));
    let mut spec = JobSpec::of_one_task(group, JobKind::Service, command);
    for group in spec.groups.values_mut() {
        group.count = time.pick(&[1, 2, 3]);
        group.life.update = lifecycle::strategy(JobKind::Service, time);
        group.volumes.insert(volume.clone(), of.as_ref().map_or(Volume::Job, |_| Volume::Instance));
        let mount = VolumeMount {
            volume: volume.clone(),
            destination: "data".into(),
            read_only: false,
            options: Default::default(),
        };
        group.tasks.values_mut().for_each(|task| task.files.mounts.push(mount.clone()));
    }
    Arc::new(JobSpec { name: job.name, ..spec })
}

fn logged_on(state: &State, host: &Name) -> Logged {
    let own = state.volumes().all().filter(|it| it.host == *host);
    own.map(|it| (it.folder.clone(), it.clone())).collect()
}

fn mounted_by(state: &State, attempt: &Attempt) -> Option<VolumeName> {
    let spec = &state.job(&attempt.job)?.version(attempt.version)?.spec;
    VolumeName::of_group(spec, &attempt.group).pop_first()
}

impl World {
    pub(crate) fn tend_volumes(&mut self) -> Checked {
        self.time.after(LOOK_EVERY_MS, Happening::Volumes);
        self.upset_disks();
        for id in 0..self.hosts.len() {
            if self.hosts[id].is_connected(&self.time) {
                self.compare_disk(id)?;
            }
        }
        if !self.time.is_stormy() {
            self.follow_advice();
        }
        Ok(())
    }

    /// A folder vanishes, which crashes what uses it, and may come back.
    fn upset_disks(&mut self) {
        let (Disks { marks, hidden, mounted, .. }, time) = (&mut self.disks, &mut self.time);
        let id = time.rng.usize(..self.hosts.len());
        let disk = marks.entry(id).or_default();
        if !disk.is_empty() && time.mishap("vanished volume", 10) {
            let (folder, marking) = disk.pop_first().expect("it is not empty");
            let runs = self.hosts[id].machine.running().map(|(run, _)| run);
            for run in runs.filter(|run| mounted.get(&run.attempt) == Some(&(id, folder.clone()))) {
                time.after(
                    0,
                    Happening::Host(id, HostInput::Exit(run, RunEnd::Exited { code: 1 })),
                );
            }
            hidden.extend(time.rng.bool().then_some(((id, folder), marking)));
        } else if time.rng.u32(..10) == 0
            && let Some(((id, folder), marking)) = hidden.pop_first()
        {
            marks.entry(id).or_default().insert(folder, marking);
        }
    }

    fn compare_disk(&mut self, id: usize) -> Checked {
        let (host, store) = (&mut self.hosts[id], &self.servers.store);
        let (disk, mut reports) = (self.disks.marks.entry(id).or_default(), Vec::new());
        for action in compare(&logged_on(store.state(), &host.name), disk) {
            match action {
                VolumeAction::Report(report) => reports.push(report),
                VolumeAction::Label(folder, own) => drop(disk.insert(folder, Marking::Label(own))),
                VolumeAction::Delete(volume) => {
                    let place = (id, volume.folder.clone());
                    let mut running = host.machine.running();
                    if running.any(|(run, _)| self.disks.mounted.get(&run.attempt) == Some(&place))
                    {
                        continue;
                    }
                    let is_asked = store.events().iter().any(|event| {
                        event.actor == orch_core::Actor::user("sim")
                            && matches!(&event.fact, Fact::VolumeDeleteRequested(it) if it.folder == place.1)
                    });
                    ensure(is_asked, || format!("{place:?} is deleted, and no user asked"))?;
                    disk.remove(&place.1);
                    self.disks.written.retain(|_, (written, _)| *written != place);
                    reports.push(VolumeReport::Deleted(place.1));
                }
            }
        }
        host.report(reports.into_iter().map(Report::Volume).collect(), &mut self.time);
        Ok(())
    }

    /// In the calm, a user does what the messages say.
    fn follow_advice(&mut self) {
        let state = self.servers.store.state();
        let missing = state.volumes().all().filter(|it| it.stage == VolumeStage::Missing);
        let give_up = missing.map(|it| VolumeOrder::Delete { volume: it.id() });
        let waits = |it: &&Arc<Attempt>| matches!(state.folders_for(it), Err(Halt::Waiting(_)));
        let waiting = state.attempts().filter(|it| it.is_live()).filter(waits);
        let names = waiting.filter_map(|it| mounted_by(state, it));
        let create = names.map(|it| VolumeOrder::Create { name: it.to_string() });
        give_up.chain(create).for_each(|it| self.clients.send(order(it), &mut self.time));
    }

    /// Holds a launch back until its volume is there, as the stage that prepares files does.
    pub(crate) fn prepare(
        &mut self,
        id: usize,
        mut input: HostInput,
    ) -> Checked<Option<HostInput>> {
        if let (HostInput::Recall { .. }, Some(disk)) = (&input, self.disks.marks.get(&id)) {
            self.hosts[id].memory.volumes = labelled(disk);
        }
        if let HostInput::Own { life, input: OwnInput::Launch(launch) } = &input
            && self.hosts[id].still_wants(*life, launch.id)
            && !self.has_storage(id, launch)?
        {
            self.time.after(LOOK_EVERY_MS, Happening::Host(id, input));
            return Ok(None);
        }
        if let HostInput::Own { life, input: OwnInput::Launch(launch) } = &mut input
            && launch.env["ORCH_JOB"] == JOB
            && self.hosts[id].still_wants(*life, launch.id)
        {
            match self.mount(id, launch)? {
                Start::Now => {}
                Start::Fails => launch.command[0] = MISSING_PROGRAM.into(),
                Start::Later => {
                    self.time.after(LOOK_EVERY_MS, Happening::Host(id, input));
                    return Ok(None);
                }
            }
        }
        Ok(Some(input))
    }

    fn mount(&mut self, id: usize, launch: &Launch) -> Checked<Start> {
        let (state, host) = (self.servers.store.state(), &self.hosts[id]);
        let disk = self.disks.marks.entry(id).or_default();
        if let Some((_, folder)) = self.disks.mounted.get(&launch.id.attempt) {
            return Ok(if disk.contains_key(folder) { Start::Now } else { Start::Fails });
        }
        let attempt = state.attempt(launch.id.attempt).filter(|it| it.is_live());
        let Some(attempt) = attempt.filter(|_| host.is_connected(&self.time)) else {
            return Ok(Start::Later);
        };
        let name = mounted_by(state, attempt).ok_or("the attempt has no volume")?;
        let folder = match state.folders_for(attempt) {
            Ok(mut folders) => folders.remove(0).1,
            Err(Halt::Waiting(_)) => return Ok(Start::Later),
            Err(_) => return Ok(Start::Fails),
        };
        let index = name.group.as_ref().map_or(0, |_| attempt.index);
        let Some(folder) = folder else {
            let label = VolumeLabel { name, index, renames: 0 };
            if !may_have((&logged_on(state, &host.name), disk), &label, attempt.id, false) {
                let folder = VolumeFolder::new(attempt.id, &label.name, index);
                disk.insert(folder, Marking::Label(label.clone()));
                self.check_new(&label.name)?;
            }
            return Ok(Start::Later);
        };
        if !disk.contains_key(&folder) {
            return Ok(Start::Fails);
        }
        let (place, instance) = ((id, folder), (name, attempt.index));
        let renames = self.renames_of(&place).ok_or("it mounts a volume that is being deleted")?;
        // A volume of the whole job is one for each host, so only an instance's own is followed.
        let before = self.disks.written.insert(instance.clone(), (place.clone(), renames));
        if let Some((before, renames)) = before.filter(|_| instance.0.group.is_some()) {
            let is_left = before != place
                && self.renames_of(&before) == Some(renames)
                && !self.was_heard_too_late(before.0, &place.1);
            ensure(!is_left, || format!("{instance:?} starts on {place:?}, and not {before:?}"))?;
        }
        self.disks.mounted.insert(launch.id.attempt, place);
        self.time.count("start on a volume");
        Ok(Start::Now)
    }

    /// Whether a log that went back placed the folder's maker before it had heard from this host.
    fn was_heard_too_late(&self, id: usize, folder: &VolumeFolder) -> bool {
        let (store, host) = (&self.servers.store, &self.hosts[id].name);
        let Some(maker) = folder.maker() else { return false };
        let mut later = store.events().iter().skip(store.state().placed_at(maker) as usize);
        later.any(|event| matches!(&event.fact, Fact::HostRecalled(it) if it.host == *host))
    }

    /// None once a user has given the volume up.
    fn renames_of(&self, (id, folder): &Place) -> Option<u32> {
        let volume = self.servers.store.state().volumes().get(&self.hosts[*id].name, folder)?;
        (volume.stage != VolumeStage::Deleting).then_some(volume.label.renames)
    }

    /// A job with data gets a volume of another name only if a user has created or renamed one.
    fn check_new(&self, name: &VolumeName) -> Checked {
        let volumes = self.servers.store.state().volumes();
        let kept = volumes.all().filter(|it| it.stage != VolumeStage::Deleting);
        let names: BTreeSet<_> = kept.map(|it| &it.label.name).collect();
        let may = names.is_empty() || names.contains(name) || volumes.created().contains_key(name);
        ensure(may, || format!("{name} starts empty beside {names:?}"))
    }

    /// The log tells the truth about the disks.
    pub(crate) fn check_disks(&self) -> Checked {
        ensure(self.disks.hidden.is_empty(), || "a volume has yet to come back".into())?;
        self.hosts.iter().try_for_each(|host| {
            let logged = logged_on(self.servers.store.state(), &host.name).into_values();
            let mut real = self.disks.marks.get(&host.id).cloned().unwrap_or_default();
            // A log that went back may have let a user delete one that is in use, which then waits.
            let is_in_use = |folder: &VolumeFolder| {
                let mut mounted =
                    host.machine.running().map(|it| self.disks.mounted.get(&it.0.attempt));
                self.servers.store.rollbacks > 0
                    && mounted.any(|it| it == Some(&(host.id, folder.clone())))
            };
            let (waiting, logged): (Vec<_>, Vec<_>) =
                logged.partition(|it| it.stage == VolumeStage::Deleting && is_in_use(&it.folder));
            waiting.iter().for_each(|it| drop(real.remove(&it.folder)));
            let listed =
                logged.iter().map(|it| (it.folder.clone(), Marking::Label(it.label.clone())));
            ensure(listed.eq(real), || format!("the log is wrong about {}'s volumes", host.name))
        })
    }
}
