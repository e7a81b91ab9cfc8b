use std::sync::Arc;

use orch_core::{
    Actor, AttemptId, AttemptStatus, EndReason, FormatVersion, HostCordoned, HostInfo, HostJoined,
    HostMarked, HostMarks, HostRemoved, HostRevoked, HostState, Name, Refusal, State, format_bytes,
    model::limits::{MAX_CPU_MILLIS, MAX_HOST_INFO_BYTES, MAX_SIZE_BYTES},
    model::volume::VolumeStage,
    state::{Attempt, Host},
};

use super::{conflict, invalid, reports, servers};
use crate::engine::context::Context;

pub(super) fn join(
    context: &mut Context,
    actor: &Actor,
    name: &Name,
    info: &Arc<HostInfo>,
    attempts: &[(AttemptId, AttemptStatus)],
) -> Result<(), Refusal> {
    if info.stored_bytes() > MAX_HOST_INFO_BYTES {
        let limit = format_bytes(MAX_HOST_INFO_BYTES as u64);
        return Err(invalid(format!("a host's attributes and labels can take at most {limit}")));
    }
    let [cpu, memory, disk] = info.capacity.amounts();
    if cpu > MAX_CPU_MILLIS || memory.max(disk) > MAX_SIZE_BYTES {
        return Err(invalid(
            "a host can have at most a million cores, and 1 PiB of memory or disk",
        ));
    }
    servers::check_understands(context.state(), &format!("host {name}"), info.understands)?;
    let known = context.state().host(name);
    let was_lost = known.is_some_and(|host| host.state == HostState::Lost);
    let mut cause = None;
    if was_lost
        || context.state().access().is_freed(name)
        || known.is_none_or(|host| host.info != *info)
    {
        // Hosts never leave the state, so their number is the next unused ordinal.
        let ordinal = known.map_or(context.state().hosts().len() as u32, |host| host.ordinal);
        cause = Some(context.emit(
            actor,
            None,
            HostJoined { host: name.clone(), ordinal, info: info.clone() },
        ));
    }
    for (id, status) in attempts.iter().filter(|_| was_lost) {
        let Some(attempt) =
            context.state().attempt(*id).filter(|attempt| attempt.host == *name).cloned()
        else {
            continue;
        };
        if !context.is_nearly_at_limit()
            && reports::check_status(status).is_ok()
            && is_still_wanted(context.state(), &attempt, status)
        {
            let status = status.clone().in_format(context.state().format());
            context.emit(actor, cause, attempt.updated(attempt.revision + 1, status));
        }
    }
    Ok(())
}

/// An attempt that was lost with its host is taken back, running or with its true result, unless
/// it has been replaced. Otherwise the agent finds it missing from its slice and stops it.
fn is_still_wanted(state: &State, attempt: &Attempt, reported: &AttemptStatus) -> bool {
    let (Some(job), Some(host)) = (state.job(&attempt.job), state.host(&attempt.host)) else {
        return false;
    };
    let has_room = attempt.load().fits_in(&host.free())
        && host.can_grant(&attempt.devices)
        && !attempt.address.is_some_and(|it| state.overlays().is_held(it))
        && !attempt.ports.values().any(|port| host.has_assigned(*port));
    attempt.status.reason == Some(EndReason::HostLost)
        && attempt.eviction.is_none()
        && job.phase.is_active()
        && (reported.state.has_ended()
            || (has_room && !state.is_losing_a_volume(attempt) && !state.was_fenced(attempt)))
}

pub(super) fn find<'a>(state: &'a State, name: &Name) -> Result<&'a Arc<Host>, Refusal> {
    state.host(name).filter(|host| !host.removed).ok_or_else(|| Refusal::no_such_host(name))
}

/// It leaves nothing that another machine of that name would inherit.
pub(super) fn remove(context: &mut Context, actor: &Actor, name: &Name) -> Result<(), Refusal> {
    let state = context.state();
    let host = find(state, name)?.clone();
    if let Some(why) = reason_to_keep(state, &host) {
        return Err(conflict(format!("cannot remove host {name}: {why}")));
    }
    let cause = Some(context.emit(actor, None, HostRemoved { host: name.clone() }));
    if !context.state().access().is_freed(name) {
        context.emit(actor, cause, HostRevoked { host: name.clone() });
    }
    if host.cordoned {
        context.emit(actor, cause, HostCordoned { host: name.clone(), cordoned: false });
    }
    if *host.marks != HostMarks::default() {
        context.emit(actor, cause, HostMarked { host: name.clone(), marks: Arc::default() });
    }
    Ok(())
}

fn reason_to_keep(state: &State, host: &Host) -> Option<String> {
    let mut volumes = state.volumes().all();
    let volume = volumes.find(|it| it.host == host.name && it.stage != VolumeStage::Deleting);
    Some(if state.format() < FormatVersion::SECOND {
        "that needs every server and host to be upgraded".into()
    } else if host.state != HostState::Lost {
        format!("it is {}; drain it, stop its agent, and wait until it is lost", host.state)
    } else if host.live_attempts() > 0 {
        "its instances are just being declared lost; try again".into()
    } else if let Some(enrolment) = state.inventory().enrolment(&host.name) {
        let serial = &enrolment.serial;
        format!("it stands for the inventory's member {serial}; retire that machine first")
    } else if let Some(named) = state.volumes().all_named().find(|it| it.is_on(&host.name)) {
        let (name, namespace) = (&named.key.name, &named.key.namespace);
        format!(
            "it has the volume {name} of the namespace {namespace}; use `orch volume detach`, or \
             for a folder `orch volume delete --keep-data`"
        )
    } else {
        let (volume, id) = (&volume?.label.name, volume?.id());
        format!(
            "it has the volume {volume} of the namespace {}; give that up with `orch volume \
             delete {id}`",
            volume.job.namespace
        )
    })
}

pub(super) fn cordon(
    context: &mut Context,
    actor: &Actor,
    name: &Name,
    cordoned: bool,
) -> Result<(), Refusal> {
    if find(context.state(), name)?.cordoned != cordoned {
        context.emit(actor, None, HostCordoned { host: name.clone(), cordoned });
    }
    Ok(())
}

pub(super) fn mark(
    context: &mut Context,
    actor: &Actor,
    name: &Name,
    add: &HostMarks,
    remove_labels: &[String],
    remove_taints: &[Name],
) -> Result<(), Refusal> {
    let host = find(context.state(), name)?;
    let mut marks = HostMarks::clone(&host.marks);
    let own_label = remove_labels
        .iter()
        .find(|key| !marks.labels.contains_key(*key) && host.info.labels.contains_key(*key));
    let has_key = |taints: &std::collections::BTreeSet<orch_core::spec::Taint>, key: &Name| {
        taints.iter().any(|taint| taint.key == *key)
    };
    let own_taint = remove_taints
        .iter()
        .find(|key| !has_key(&marks.taints, key) && has_key(&host.info.taints, key));
    if let Some(key) = own_label.map(String::as_str).or(own_taint.map(Name::as_str)) {
        return Err(invalid(format!(
            "{key} comes from the command line of {name}'s agent; remove it there"
        )));
    }
    marks.labels.retain(|key, _| !remove_labels.contains(key));
    marks.labels.extend(add.labels.clone());
    marks.taints.retain(|old| {
        !remove_taints.contains(&old.key)
            && !add.taints.iter().any(|new| (&new.key, new.effect) == (&old.key, old.effect))
    });
    marks.taints.extend(add.taints.clone());
    if marks.stored_bytes() > MAX_HOST_INFO_BYTES {
        let limit = format_bytes(MAX_HOST_INFO_BYTES as u64);
        return Err(invalid(format!("a host's labels and taints can take at most {limit}")));
    }
    if marks != *host.marks {
        context.emit(actor, None, HostMarked { host: name.clone(), marks: Arc::new(marks) });
    }
    Ok(())
}
