//! What users ask of claimed volumes, and what hosts tell of them.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    Actor, EvictionReason, FormatVersion, HostState, JobKey, Name, Refusal, RefusalKind, Seq,
    State, VolumeCreated, VolumeDeleteRequested, VolumeDeleted, VolumeFound, VolumeMissed,
    VolumeRenamed, VolumeWithdrawn,
    model::{named_volume::VolumeKey, volume::*},
};

use super::{conflict, invalid, named_volumes};
use crate::engine::context::Context;

/// By one command, so that its events fit in a record.
const MAX_CHANGED: usize = 500;
/// That no host has made yet.
const MAX_CREATED: usize = 10_000;

pub(super) fn order(
    context: &mut Context,
    actor: &Actor,
    namespace: &Name,
    order: &VolumeOrder,
) -> Result<(), Refusal> {
    if context.state().format() < FormatVersion::SECOND {
        return Err(conflict("volumes can be changed once every server and host is upgraded"));
    }
    let parse = |text| VolumeName::parse(namespace, text).map_err(invalid);
    let key = |name: &Name| VolumeKey { namespace: namespace.clone(), name: name.clone() };
    match order {
        VolumeOrder::Set { name, spec, constraints } => {
            named_volumes::set(context, actor, key(name), (spec, constraints))
        }
        VolumeOrder::Remove { name, keep_data } => {
            named_volumes::remove(context, actor, key(name), *keep_data)
        }
        VolumeOrder::Detach { name, host } => {
            named_volumes::detach(context, actor, key(name), host)
        }
        VolumeOrder::Create { name } => create(context, actor, parse(name)?),
        VolumeOrder::Delete { volume } => delete(context, actor, namespace, volume),
        VolumeOrder::Rename { volume, to, index } => {
            let found = find(context.state(), namespace, volume)?;
            rename(context, actor, &found, &parse(to)?, *index)
        }
    }
}

fn create(context: &mut Context, actor: &Actor, name: VolumeName) -> Result<(), Refusal> {
    let volumes = context.state().volumes();
    if volumes.created().contains_key(&name) || volumes.named(&name).next().is_some() {
        return Ok(());
    }
    if volumes.created().len() >= MAX_CREATED {
        return Err(conflict(format!("{MAX_CREATED} volumes wait for a job already; delete some")));
    }
    let VolumeName { job, group, volume } = name;
    context.emit(actor, None, VolumeCreated { job, group, volume });
    Ok(())
}

/// By an ID or a name. Those that are being deleted count as found, and are left out.
fn find(state: &State, namespace: &Name, text: &str) -> Result<Vec<Arc<ClaimedVolume>>, Refusal> {
    let name = VolumeName::parse(namespace, text).ok();
    let is_meant = |it: &&Arc<ClaimedVolume>| match &name {
        Some(name) => it.label.name.answers_to(name),
        None => it.label.name.job.namespace == *namespace && it.id() == text,
    };
    let mut found: Vec<_> = state.volumes().all().filter(is_meant).cloned().collect();
    if found.is_empty() {
        let message = format!("there is no volume {text:?} in the namespace {namespace}");
        return Err(Refusal::new(RefusalKind::NotFound, message));
    }
    found.retain(|it| it.stage != VolumeStage::Deleting);
    found.sort_by_key(|it| it.seq);
    if found.len() > MAX_CHANGED {
        return Err(invalid(format!("over {MAX_CHANGED} volumes have that name; go by their IDs")));
    }
    Ok(found)
}

fn in_use(volume: &ClaimedVolume) -> Refusal {
    let (name, host) = (&volume.label.name, &volume.host);
    conflict(format!("{name} on {host} is in use; stop {} first", name.job))
}

fn delete(
    context: &mut Context,
    actor: &Actor,
    namespace: &Name,
    text: &str,
) -> Result<(), Refusal> {
    let state = context.state();
    let is_meant = |name: &&VolumeName| {
        name.job.namespace == *namespace && (name.to_string() == text || name.id() == text)
    };
    if let Some(VolumeName { job, group, volume }) =
        state.volumes().created().keys().find(is_meant).cloned()
    {
        context.emit(actor, None, VolumeWithdrawn { job, group, volume });
        return Ok(());
    }
    let found = find(state, namespace, text)?;
    // Giving up what cannot be reached is how an instance that waits for it gets going again.
    let is_held = |it: &&Arc<ClaimedVolume>| {
        let takes_work = state.host(&it.host).is_some_and(|host| host.state == HostState::Ready);
        it.stage == VolumeStage::Present
            && (state.is_mounted(it) || (takes_work && state.is_wanted(it)))
    };
    if let Some(held) = found.iter().find(is_held) {
        return Err(in_use(held));
    }
    for volume in found {
        let (job, host, folder) = place_of(&volume);
        // What they went on writing would be deleted too.
        let staying = context.state().mounters(&volume).filter(|it| it.is_staying());
        let evictions: Vec<_> = staying.map(|it| it.evicted(EvictionReason::Restarted)).collect();
        let cause = context.emit(actor, None, VolumeDeleteRequested { job, host, folder });
        evictions.into_iter().for_each(|fact| _ = context.emit(actor, Some(cause), fact));
    }
    Ok(())
}

fn place_of(volume: &ClaimedVolume) -> (JobKey, Name, VolumeFolder) {
    (volume.label.name.job.clone(), volume.host.clone(), volume.folder.clone())
}

fn rename(
    context: &mut Context,
    actor: &Actor,
    found: &[Arc<ClaimedVolume>],
    to: &VolumeName,
    index: Option<u32>,
) -> Result<(), Refusal> {
    let state = context.state();
    if found.is_empty() {
        return Err(conflict("that volume is being deleted"));
    }
    if index.is_some() && (found.len() > 1 || to.group.is_none()) {
        return Err(invalid("an index takes one volume, and a name of the form JOB/GROUP/VOLUME"));
    }
    if let Some(held) = found.iter().find(|it| state.is_mounted(it) || state.is_wanted(it)) {
        return Err(in_use(held));
    }
    // An instance has one volume of a name, and a whole job has one on each host.
    let slot = |index: u32, host: &Name| (index, to.group.is_none().then(|| host.clone()));
    let others = state.volumes().named(to).filter(|it| !found.contains(it));
    let mut taken: BTreeSet<_> = others.map(|it| slot(it.label.index, &it.host)).collect();
    let mut renamed = Vec::new();
    for volume in found {
        let (old, host) = (&volume.label, &volume.host);
        let index = match (index, &old.name.group, &to.group) {
            (Some(index), ..) => index,
            (_, _, None) => 0,
            (_, Some(_), Some(_)) => old.index,
            (_, None, Some(_)) => {
                let places =
                    state.volume_claim(&old.name.job).into_iter().flat_map(|it| it.places());
                let ran_here = places.filter(|(_, _, at)| *at == host).map(|(_, index, _)| index);
                ran_here.min().unwrap_or(renamed.len() as u32)
            }
        };
        if !taken.insert(slot(index, host)) {
            let whose =
                to.group.as_ref().map_or(format!("host {host}"), |_| format!("instance {index}"));
            return Err(conflict(format!(
                "{whose} would have two volumes named {to}; delete one, or rename just one by its ID"
            )));
        }
        let label = VolumeLabel { name: to.clone(), index, renames: old.renames.saturating_add(1) };
        if (&old.name, old.index) != (to, index) {
            renamed.push(VolumeRenamed::new(host, &volume.folder, label));
        }
    }
    renamed.into_iter().for_each(|fact| _ = context.emit(actor, None, fact));
    Ok(())
}

/// A host repeats itself until the log shows what it has said.
pub(super) fn take(context: &mut Context, actor: &Actor, host: &Name, report: &VolumeReport) {
    use VolumeReport::*;
    let state = context.state();
    if state.format() < FormatVersion::SECOND {
        return;
    }
    let folder = match report {
        Found(folder, _) | FoundUnlabelled(folder, _) | Missing(folder) | Deleted(folder) => folder,
        Named(key, report) => return named_volumes::take(context, actor, host, (key, report)),
    };
    let Some(known) = state.volumes().get(host, folder).cloned() else {
        let label = match report {
            Found(_, label) => Some(label.clone()),
            FoundUnlabelled(_, job) => folder.label(job, &names_in(state, job)),
            Missing(_) | Deleted(_) | Named(..) => None,
        };
        if let Some(label) = label.filter(|_| state.volumes().has_room_on(host)) {
            context.emit(actor, None, VolumeFound::new(host, folder, label));
        }
        return;
    };
    let (job, host, folder) = place_of(&known);
    match (report, known.stage) {
        (Found(..) | FoundUnlabelled(..), VolumeStage::Missing) => {
            context.emit(actor, None, VolumeFound::new(&host, &folder, known.label.clone()))
        }
        (Found(_, label), VolumeStage::Present) if label.renames > known.label.renames => {
            context.emit(actor, None, VolumeRenamed::new(&host, &folder, label.clone()))
        }
        (Missing(_), VolumeStage::Present) => {
            context.emit(actor, None, VolumeMissed { job, host, folder })
        }
        (Deleted(_), VolumeStage::Deleting) => {
            context.emit(actor, None, VolumeDeleted { job, host, folder })
        }
        _ => return,
    };
}

/// Every name of a group or a volume that the log knows for a job.
fn names_in<'a>(state: &'a State, job: &JobKey) -> BTreeSet<&'a Name> {
    let versions = state.job(job).into_iter().flat_map(|job| &job.versions);
    let groups = versions.flat_map(|version| &version.spec.groups);
    let in_specs = groups.flat_map(|(name, group)| group.volumes.keys().chain([name]));
    in_specs.chain(state.volume_claim(job).into_iter().flat_map(|claim| claim.groups())).collect()
}

/// Lists what a log of format 1 only implies, also for hosts that are away or have lost a disk.
/// Hosts tell of whatever does not fit in the record.
pub(crate) fn list_implied(context: &mut Context, raised: Seq) {
    let state = context.state().clone();
    for found in state.jobs().flat_map(|job| state.implied_volumes(job)) {
        if context.is_nearly_at_limit() {
            return;
        }
        context.emit(&Actor::LEADER, Some(raised), found);
    }
}
