//! Grants named volumes to attempts, and takes them back.
//!
//! A host mounts only what is granted, and a grant waits until every use that excludes it has been
//! released. So the access modes hold whatever the scheduler places. A use is released when its host
//! has unmounted the volume. One on a lost host is ended only if that is sure to keep the host from
//! writing, and only for an attempt that waits: until then the host may come back and go on.
//!
//! A log that went back may have forgotten a grant. So an attempt of an earlier generation counts as
//! having the volume, whatever the stage of its use.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    Actor, AttemptId, Fact, HostState, Name, State, VolumeStatusChanged, VolumeUseChanged,
    model::named_volume::*,
    state::{Attempt, Host, NamedVolume},
};

use crate::{Controller, Demand, Observed, Projection, Start, engine::context::Context};

const ACTOR: &Actor = &Actor::LIFECYCLE;

#[derive(Default)]
pub(crate) struct Volumes {
    /// Those that may lack a use of a volume that they mount.
    attempts: BTreeSet<AttemptId>,
    volumes: BTreeSet<VolumeKey>,
}

impl Projection for Volumes {
    fn rebuild(&Start { state, .. }: &Start) -> Self {
        let mut own = Volumes::default();
        own.volumes.extend(state.volumes().all_named().map(|it| it.key.clone()));
        if !own.volumes.is_empty() {
            own.note(state, state.attempts());
        }
        own
    }

    fn observe(&mut self, &Observed { state, fact, .. }: &Observed) {
        let all = || state.volumes().all_named();
        if all().len() == 0 {
            return;
        }
        self.volumes.extend(fact.named_volume());
        match fact {
            Fact::JobScheduled(it) => self.note(state, state.attempt(it.attempt).into_iter()),
            Fact::JobStateUpdated(it) if it.status.state.has_ended() => {
                let own = state.volumes().named_in(&it.job.namespace);
                let held = own.filter(|volume| volume.uses.contains_key(&it.attempt));
                self.volumes.extend(held.map(|it| it.key.clone()));
            }
            Fact::VolumeSet(_) | Fact::VolumeStatusChanged(_) => {
                let namespace = fact.named_volume().map(|key| key.namespace);
                for job in state.jobs_in(namespace.as_ref()).filter(|job| job.tally.live() > 0) {
                    self.note(state, state.attempts_of_job(job));
                }
            }
            Fact::HostJoined(_)
            | Fact::HostLost(_)
            | Fact::HostRecalled(_)
            | Fact::LeaderElected(_) => {
                let is_busy =
                    |it: &NamedVolume| !it.uses.is_empty() || it.status.stage != NamedStage::Ready;
                self.volumes.extend(all().filter(|it| is_busy(it)).map(|it| it.key.clone()));
                let host = fact.host().and_then(|name| state.host(name));
                host.into_iter().for_each(|host| self.note(state, state.attempts_on(host)));
            }
            _ => {}
        }
    }
}

impl Controller for Volumes {
    fn name() -> &'static str {
        "volumes"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        if let Some(id) = self.attempts.pop_first() {
            claim(context, id);
        } else if let Some(key) = self.volumes.pop_first() {
            // One change at a time: each marks the volume again.
            let volume = context.state().volumes().by_key(&key).cloned();
            volume.into_iter().for_each(|volume| review(context, &volume));
        } else {
            return false;
        }
        true
    }
}

impl Volumes {
    fn note<'a>(&mut self, state: &State, attempts: impl Iterator<Item = &'a Arc<Attempt>>) {
        let mounts =
            |it: &Attempt| state.group_of_attempt(it).is_some_and(|it| !it.volumes.is_empty());
        self.attempts.extend(attempts.filter(|it| it.is_live() && mounts(it)).map(|it| it.id));
    }
}

fn claim(context: &mut Context, id: AttemptId) {
    let state = context.state().clone();
    let Some(attempt) = state.attempt(id).filter(|it| it.is_live()) else { return };
    let Some((job, group)) = state.job(&attempt.job).zip(state.group_of_attempt(attempt)) else {
        return;
    };
    for (volume, request) in state.named_volumes_of(attempt) {
        if volume.status.stage == NamedStage::Ready
            && !volume.uses.contains_key(&id)
            && volume.spec.home().is_none_or(|home| *home == attempt.host)
            && let Ok(held) =
                volume.use_by(&request, (job, &attempt.group, group, attempt.index), &attempt.host)
        {
            change_use(context, ACTOR, &volume.key, id, held);
        }
    }
}

fn review(context: &mut Context, volume: &NamedVolume) {
    let state = &context.state().clone();
    let is_live = |id| state.attempt(id).is_some_and(|it| it.is_live());
    let is_over = |(id, held): &(AttemptId, &VolumeUse)| {
        held.is_open() && !is_live(*id) && !state.is_out_of_reach(held)
    };
    if let Some((id, held)) = volume.uses().find(is_over) {
        if held.stage != UseStage::Granted && id.generation == state.generation() {
            return let_go(context, ACTOR, volume, id);
        }
        let node = Some(held.node.as_str())
            .filter(|it| !it.is_empty())
            .or(node_of(state, volume, &held.host));
        let held = VolumeUse {
            stage: UseStage::Unmounting,
            node: node.unwrap_or_default().into(),
            ..held.clone()
        };
        return change_use(context, ACTOR, &volume.key, id, held);
    }
    // The host has been given the volume again since the backup.
    let restored_at = state.rewind().map_or(0, |rewind| rewind.seq);
    for (id, (_, held)) in volume
        .uses
        .iter()
        .filter(|(_, (seq, held))| *seq < restored_at && held.stage == UseStage::Detaching)
    {
        let is_newer = |(other, it): (AttemptId, &VolumeUse)| {
            it.host == held.host && it.is_open() && state.has_adopted(other)
        };
        if volume.uses().any(is_newer) {
            return change_use(
                context,
                ACTOR,
                &volume.key,
                *id,
                VolumeUse { stage: UseStage::Released, ..held.clone() },
            );
        }
    }
    for (id, held) in volume.uses().filter(|(_, held)| held.stage == UseStage::Waiting) {
        let before = context.state().next_seq();
        serve(context, volume, id, held);
        if context.state().next_seq() > before {
            return;
        }
    }
    let mut status = volume.status.clone();
    if status.stage == NamedStage::Deleting && volume.generation != state.generation() {
        let why = "it was being deleted when the log went back; delete it again if it is to go";
        (status.stage, status.problem) = (NamedStage::Ready, Some(why.into()));
    } else if !volume.chores(state.generation()).is_empty() {
        status.worker = worker_for(state, volume);
    }
    change_status(context, ACTOR, volume, status);
}

fn serve(context: &mut Context, volume: &NamedVolume, id: AttemptId, wanted: &VolumeUse) {
    let state = &context.state().clone();
    let blockers: Vec<_> = volume.in_the_way_of(wanted).collect();
    if blockers.is_empty() {
        let Some(node) = node_of(state, volume, &wanted.host) else { return };
        let stage = if volume.attaches() { UseStage::Attaching } else { UseStage::Granted };
        let held = VolumeUse { stage, node: node.into(), ..wanted.clone() };
        return change_use(context, ACTOR, &volume.key, id, held);
    }
    for (other, held) in blockers {
        let live = state.attempt(other).filter(|it| it.is_live());
        // A move that starts its replacement first would wait for that for ever.
        if let Some(own) = live
            .filter(|it| it.is_staying() && held.is_of(&wanted.job, &wanted.group, wanted.index))
            && let Some(stage) = own.moving
        {
            context.emit(ACTOR, None, own.evicted(stage.reason()));
            return;
        } else if live.is_none() && state.is_out_of_reach(held) && volume.can_fence(held) {
            return fence(context, ACTOR, volume, &held.host);
        }
    }
}

/// Empty for a volume without a plugin.
fn node_of<'a>(state: &'a State, volume: &NamedVolume, host: &Name) -> Option<&'a str> {
    let Some(csi) = volume.spec.csi() else { return Some("") };
    state.host(host)?.plugin_says(&csi.plugin, PluginAttribute::Node)
}

fn worker_for(state: &State, volume: &NamedVolume) -> Option<Name> {
    let Some(csi) = volume.spec.csi() else { return volume.spec.home().cloned() };
    let is_unheard = |host: &Name| {
        let is_there = state.host(host).is_some_and(|it| it.state != HostState::Lost);
        is_there && !state.has_recalled(host)
    };
    let restored_at = state.rewind().map_or(0, |rewind| rewind.seq);
    let mut restored = volume.uses.values().filter(|(seq, _)| *seq < restored_at);
    if restored.any(|(_, held)| held.stage == UseStage::Detaching && is_unheard(&held.host)) {
        return None;
    }
    let can = |host: &Host| {
        host.state != HostState::Lost
            && host.plugin_says(&csi.plugin, PluginAttribute::Controller).is_some()
    };
    let last = volume.status.worker.as_ref().and_then(|name| state.host(name));
    last.into_iter().chain(state.hosts()).find(|host| can(host)).map(|host| host.name.clone())
}

/// Ends the uses on a host without its word.
pub(crate) fn fence(context: &mut Context, actor: &Actor, volume: &NamedVolume, host: &Name) {
    let may_be_mounted =
        |it: &VolumeUse| matches!(it.stage, UseStage::Granted | UseStage::Unmounting);
    for (id, held) in volume.uses().filter(|(_, held)| held.host == *host && may_be_mounted(held)) {
        change_use(context, actor, &volume.key, id, ended(held, volume.attaches()));
    }
}

/// For a use that is not mounted. The last on its host has the volume detached from there.
pub(crate) fn let_go(context: &mut Context, actor: &Actor, volume: &NamedVolume, id: AttemptId) {
    let Some((_, held)) = volume.uses.get(&id) else { return };
    let generation = context.state().generation();
    let may_have_it = |id: AttemptId, it: &VolumeUse| {
        it.stage != UseStage::Waiting || id.generation != generation
    };
    let needs_it = |(other, it): (AttemptId, &VolumeUse)| {
        other != id && it.host == held.host && may_have_it(other, it)
    };
    let is_last = volume.attaches() && !volume.uses().any(needs_it);
    change_use(context, actor, &volume.key, id, ended(held, is_last));
}

/// Without a node's name, a plugin would detach the volume from every host.
fn ended(held: &VolumeUse, detaches: bool) -> VolumeUse {
    let stage =
        if detaches && !held.node.is_empty() { UseStage::Detaching } else { UseStage::Released };
    VolumeUse { stage, ..held.clone() }
}

pub(crate) fn change_use(
    context: &mut Context,
    actor: &Actor,
    key: &VolumeKey,
    attempt: AttemptId,
    held: VolumeUse,
) {
    let state = context.state();
    let last = state.volumes().by_key(key).and_then(|it| it.uses.get(&attempt)).map(|it| it.0);
    let cause = last.or(state.attempt(attempt).map(|it| it.seq));
    let (job, host, volume) = (held.job.clone(), held.host.clone(), key.name.clone());
    context.emit(
        actor,
        cause,
        VolumeUseChanged { job, host, volume, attempt, held: Box::new(held) },
    );
}

pub(crate) fn change_status(
    context: &mut Context,
    actor: &Actor,
    volume: &NamedVolume,
    status: VolumeStatus,
) {
    if status != volume.status {
        let (cause, VolumeKey { namespace, name }) = (Some(volume.seq), volume.key.clone());
        context.emit(actor, cause, VolumeStatusChanged { namespace, volume: name, status });
    }
}
