//! What users ask of named volumes, and what hosts tell of them.

use std::{cmp::Reverse, mem::discriminant, sync::Arc};

use orch_core::{
    Actor, HostState, Name, Refusal, RefusalKind, Seq, State, VolumeRemoved, VolumeSet,
    model::{limits::has_room, named_volume::*},
    protocol::storage::{Chore, ChoreResult, StorageReport},
    spec::{Constraint, HostRules, Volume},
    state::{Eligibility, Job, NamedVolume},
};

use super::{conflict, hosts, invalid};
use crate::{
    controllers::volumes::{change_status, change_use, fence, let_go},
    engine::context::Context,
};

const MAX_NAMED_VOLUMES: u64 = 10_000;
const MAX_CONSTRAINTS: usize = 64;

pub(super) fn set(
    context: &mut Context,
    actor: &Actor,
    key: VolumeKey,
    (spec, constraints): (&Arc<VolumeSpec>, &[Constraint]),
) -> Result<(), Refusal> {
    let (state, name, mut spec) = (context.state(), &key.name, spec.clone());
    spec.check().map_err(invalid)?;
    if name.contains('/') {
        return Err(invalid("a named volume has no `/` in its name"));
    }
    let old = state.volumes().by_key(&key);
    if let Storage::Folder { host, .. } = &mut Arc::make_mut(&mut spec).storage {
        *host = Some(match (host.as_ref(), old.and_then(|it| it.spec.home())) {
            (Some(host), _) => hosts::find(state, host)?.name.clone(),
            (None, Some(home)) => keep_host(state, name, home, constraints)?,
            (None, None) => choose_host(state, constraints)?,
        });
    }
    let secret = spec.csi().and_then(|csi| csi.secret.as_ref());
    if secret.is_some_and(|it| state.secret(&secrets_namespace(), it).is_none()) {
        return Err(conflict("the volume's secrets are not stored; try again"));
    }
    let stage = match spec.storage {
        Storage::Nfs(_) => NamedStage::Ready,
        _ => NamedStage::Creating,
    };
    let new = VolumeStatus { stage, worker: None, provisioned: None, problem: None };
    let status = match old {
        Some(old) if old.status.stage == NamedStage::Deleting => {
            return Err(conflict(format!("{name} is being deleted; wait for that")));
        }
        Some(old) if old.spec == spec && old.status.problem.is_none() => return Ok(()),
        Some(old) if old.spec.has_storage_of(&spec) => {
            VolumeStatus { problem: None, ..old.status.clone() }
        }
        // A definition that could not be carried out can be put right.
        Some(old)
            if old.status.stage == NamedStage::Creating
                && discriminant(&old.spec.storage) == discriminant(&spec.storage) =>
        {
            new
        }
        Some(_) => {
            return Err(conflict(format!(
                "{name} exists with other storage; only its access modes, mount options, context \
                 and secrets can change"
            )));
        }
        None => check_new(state, &key).map(|()| new)?,
    };
    if let Some(twin) = state.volumes().all_named().find(|it| it.key != key && is_twin(it, &spec)) {
        let which = match twin.key.namespace == key.namespace {
            true => format!("the volume {}", twin.key.name),
            false => "a volume of another namespace".into(),
        };
        return Err(conflict(format!("{which} has this storage already")));
    }
    let VolumeKey { namespace, name: volume } = key;
    context.emit(actor, None, VolumeSet { namespace, volume, spec, status });
    Ok(())
}

fn check_new(state: &State, key: &VolumeKey) -> Result<(), Refusal> {
    let all = || state.volumes().all_named();
    let own = all().filter(|it| it.key.namespace == key.namespace).map(|_| 1);
    if !has_room(all().len() as u64, MAX_NAMED_VOLUMES, own) {
        return Err(conflict(format!("there can be {MAX_NAMED_VOLUMES} named volumes")));
    }
    // A job that mounts that one could come back on this one, and find none of its data.
    let attribute = Volume::attribute(&key.name);
    match state.listed_hosts().find(|host| host.info.attributes.contains_key(&attribute)) {
        None => Ok(()),
        Some(host) => Err(conflict(format!(
            "host {} declares a volume called {}; choose another name",
            host.name, key.name
        ))),
    }
}

/// Through a second name, storage could get a second writer, or be deleted while it is in use.
fn is_twin(other: &NamedVolume, spec: &VolumeSpec) -> bool {
    let Some((own, theirs)) = spec.csi().zip(other.spec.csi()) else { return false };
    let external_id = other.status.provisioned.as_ref().map(|it| &it.external_id);
    own.plugin == theirs.plugin
        && match (&own.origin, &theirs.origin) {
            (CsiOrigin::New(own), CsiOrigin::New(theirs)) => own.name == theirs.name,
            (CsiOrigin::Existing(id), _) => external_id == Some(id) || own.origin == theirs.origin,
            (CsiOrigin::New(_), CsiOrigin::Existing(_)) => false,
        }
}

fn rules_of(constraints: &[Constraint]) -> Result<Eligibility, Refusal> {
    if constraints.len() > MAX_CONSTRAINTS {
        return Err(invalid(format!("a volume can have {MAX_CONSTRAINTS} constraints")));
    }
    constraints
        .iter()
        .try_for_each(|it| orch_core::spec::Matcher::new(it).map(drop))
        .map_err(invalid)?;
    let rules = HostRules { constraints: constraints.to_vec(), ..HostRules::default() };
    Ok(Eligibility::new(&rules))
}

/// A folder never moves.
fn keep_host(
    state: &State,
    name: &Name,
    home: &Name,
    constraints: &[Constraint],
) -> Result<Name, Refusal> {
    let rules = rules_of(constraints)?;
    match state.host(home).and_then(|host| rules.unmet(host)) {
        None => Ok(home.clone()),
        Some(unmet) => Err(conflict(format!(
            "{name} exists on {home}, which does not meet the constraint on {}; a name has one \
             folder, so choose another name",
            unmet.attribute
        ))),
    }
}

/// The one with the fewest folders, and then the most disk.
fn choose_host(state: &State, constraints: &[Constraint]) -> Result<Name, Refusal> {
    let rules = rules_of(constraints)?;
    let mut folders = std::collections::BTreeMap::<&Name, u32>::new();
    for home in state.volumes().all_named().filter_map(|it| it.spec.home()) {
        *folders.entry(home).or_default() += 1;
    }
    let fitting =
        state.hosts().filter(|it| it.state == HostState::Ready && rules.unmet(it).is_none());
    let best = fitting.min_by_key(|host| {
        (host.taints().count(), folders.get(&host.name), Reverse(host.free().resources.disk_bytes))
    });
    let none = || conflict("no host is ready that could have the folder");
    best.map(|host| host.name.clone()).ok_or_else(none)
}

fn find(state: &State, key: &VolumeKey) -> Result<Arc<NamedVolume>, Refusal> {
    state.volumes().by_key(key).cloned().ok_or_else(|| {
        let message = format!("there is no volume {} in the namespace {}", key.name, key.namespace);
        Refusal::new(RefusalKind::NotFound, message)
    })
}

pub(super) fn remove(
    context: &mut Context,
    actor: &Actor,
    key: VolumeKey,
    keep_data: bool,
) -> Result<(), Refusal> {
    let (state, name) = (context.state(), &key.name);
    let volume = find(state, &key)?;
    let wants = |job: &&Arc<Job>| {
        let mut groups = job.spec().groups.values();
        !job.phase.is_finished()
            && groups.any(|group| group.volume_requests().any(|it| it.covers(name, group.count)))
    };
    let is_ready = volume.status.stage == NamedStage::Ready;
    if let Some(job) = state.jobs_in(Some(&key.namespace)).find(wants).filter(|_| is_ready) {
        return Err(conflict(format!("{name} is in use; stop {} first", job.key)));
    } else if let Some((_, held)) = volume.uses().next() {
        return Err(conflict(format!(
            "{name} may still be mounted on {0}; try again, or if that host is off run `orch \
             volume detach {name} {0}`",
            held.host
        )));
    }
    // Storage that was never seen to be made may be someone else's.
    if keep_data || !volume.spec.owns_storage() || volume.status.stage == NamedStage::Creating {
        context.emit(actor, None, VolumeRemoved { namespace: key.namespace, volume: key.name });
    } else if is_ready {
        let stage = NamedStage::Deleting;
        change_status(
            context,
            actor,
            &volume,
            VolumeStatus { stage, problem: None, ..volume.status.clone() },
        );
    }
    Ok(())
}

/// A second one gives up a detachment that the plugin cannot make.
pub(super) fn detach(
    context: &mut Context,
    actor: &Actor,
    key: VolumeKey,
    host: &Name,
) -> Result<(), Refusal> {
    let volume = find(context.state(), &key)?;
    let held: Vec<_> = volume.uses().filter(|(_, held)| held.host == *host).collect();
    let is_live = |id| context.state().attempt(id).is_some_and(|it| it.is_live());
    if let Some((_, held)) =
        held.iter().find(|(id, held)| is_live(*id) && held.stage != UseStage::Waiting)
    {
        return Err(conflict(format!("{} has {} on {host}; stop it first", held.job, key.name)));
    } else if held.is_empty() {
        return Err(conflict(format!("{} is not on {host}", key.name)));
    }
    for (id, held) in held.iter().filter(|(_, held)| held.stage == UseStage::Detaching) {
        change_use(
            context,
            actor,
            &key,
            *id,
            VolumeUse { stage: UseStage::Released, ..(*held).clone() },
        );
    }
    fence(context, actor, &volume, host);
    Ok(())
}

pub(super) fn take(
    context: &mut Context,
    actor: &Actor,
    host: &Name,
    (key, report): (&VolumeKey, &StorageReport),
) {
    let Some(volume) = context.state().volumes().by_key(key).cloned() else { return };
    match report {
        StorageReport::Unmounted(id) => {
            let held = volume.uses.get(id).map(|(_, held)| held);
            if held.is_some_and(|it| it.host == *host && it.stage == UseStage::Unmounting) {
                let_go(context, actor, &volume, *id);
            }
        }
        StorageReport::Chore(seq, result) if volume.status.worker.as_ref() == Some(host) => {
            let mut due = volume.chores(context.state().generation()).into_iter();
            if let Some((_, chore)) = due.find(|(own, _)| own == seq) {
                finish(context, actor, &volume, (*seq, chore), result);
            }
        }
        StorageReport::Chore(..) => {}
    }
}

fn finish(
    context: &mut Context,
    actor: &Actor,
    volume: &NamedVolume,
    (seq, chore): (Seq, Chore),
    result: &Result<ChoreResult, String>,
) {
    let mut status = VolumeStatus { problem: None, ..volume.status.clone() };
    let of_use =
        volume.uses.iter().find(|(_, (own, _))| *own == seq).map(|(id, it)| (*id, it.1.clone()));
    let too_large = Err("the plugin's answer is over 16 KiB".to_owned());
    let result = if result.as_ref().is_ok_and(|it| !it.fits()) { &too_large } else { result };
    match (chore, result, of_use) {
        (_, Err(why), _) => {
            status.problem =
                volume.status.problem.clone().or_else(|| Some(crate::bounded(why.clone())));
        }
        (Chore::Create, Ok(ChoreResult::Provisioned(made)), _) if volume.spec.csi().is_some() => {
            (status.stage, status.provisioned) = (NamedStage::Ready, Some(made.clone()));
        }
        (Chore::Create, Ok(ChoreResult::Done), _) if volume.spec.csi().is_none() => {
            status.stage = NamedStage::Ready;
        }
        (Chore::Delete, Ok(ChoreResult::Done), _) => {
            let VolumeKey { namespace, name: volume } = volume.key.clone();
            context.emit(actor, Some(seq), VolumeRemoved { namespace, volume });
            return;
        }
        (Chore::Attach { .. }, Ok(ChoreResult::Attached(given)), Some((id, held))) => {
            let held = VolumeUse { stage: UseStage::Granted, context: given.clone(), ..held };
            change_use(context, actor, &volume.key, id, held);
        }
        (Chore::Detach { .. }, Ok(ChoreResult::Done), Some((id, held))) => {
            change_use(
                context,
                actor,
                &volume.key,
                id,
                VolumeUse { stage: UseStage::Released, ..held },
            );
        }
        _ => return,
    }
    change_status(context, actor, volume, status);
}
