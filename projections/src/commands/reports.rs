//! Agents repeat themselves and arrive late, so a report about something that is no longer open is
//! accepted and changes nothing.

use orch_core::{
    Actor, AttemptStatus, HostObstacleCleared, HostState, JobBid, JobDeclined, Name, Refusal,
    Report, Seq, State,
    model::limits::{MAX_MESSAGE_BYTES, MAX_TASKS_PER_GROUP},
    state::Offer,
};

use super::{conflict, invalid};
use crate::engine::context::Context;

pub(super) fn take(
    context: &mut Context,
    actor: &Actor,
    name: &Name,
    report: &Report,
) -> Result<(), Refusal> {
    let state = context.state();
    let Some(host) = state.host(name).filter(|host| host.state != HostState::Lost) else {
        return Err(conflict(format!("host {name} has to join before it reports")));
    };
    let own = name.clone();
    match report {
        Report::Bid { offer, group, count, ports, penalty } => {
            if let Some((open, offered, dynamic_ports)) = awaited(state, *offer, name, group) {
                let count = offered.min(*count);
                let ports = ports.iter().copied().filter(|port| *port != 0);
                let ports = ports.take(count as usize * dynamic_ports).collect();
                let bid = JobBid {
                    job: open.job.clone(),
                    offer: *offer,
                    host: own,
                    group: group.clone(),
                    count,
                    ports,
                    penalty: *penalty,
                };
                context.emit(actor, Some(*offer), bid);
            }
        }
        Report::Decline { offer, group, obstacle } => {
            if let Some((open, ..)) = awaited(state, *offer, name, group) {
                let (job, group, obstacle) = (open.job.clone(), group.clone(), obstacle.clone());
                context.emit(
                    actor,
                    Some(*offer),
                    JobDeclined { job, offer: *offer, host: own, group, obstacle },
                );
            }
        }
        Report::ObstacleCleared { obstacle } => {
            if host.obstacles.contains(obstacle) {
                context.emit(
                    actor,
                    None,
                    HostObstacleCleared { host: own, obstacle: obstacle.clone() },
                );
            }
        }
        Report::Volume(report) => super::volumes::take(context, actor, name, report),
        Report::Status { attempt, revision, status } => {
            check_status(status)?;
            if let Some(attempt) = state.attempt(*attempt)
                && attempt.host == *name
                && attempt.is_live()
                && *revision > attempt.revision
            {
                let status = status.clone().in_format(state.format());
                context.emit(actor, Some(attempt.updated_seq), attempt.updated(*revision, status));
            }
        }
    }
    Ok(())
}

/// An open invitation: its offer, its count, and the dynamic ports that each instance needs.
fn awaited<'a>(
    state: &'a State,
    offer: Seq,
    host: &Name,
    group: &Name,
) -> Option<(&'a Offer, u32, usize)> {
    let offer = state.offer(offer)?;
    let invitation = &offer.invitations[offer.awaited(host, group)?];
    let group = state.job(&offer.job)?.version(offer.version)?.spec.groups.get(group)?;
    Some((offer, invitation.count, group.dynamic_ports()))
}

pub(super) fn check_status(status: &AttemptStatus) -> Result<(), Refusal> {
    let of_preflight = status.preflight.as_ref().and_then(|it| it.result.problem());
    let message_bytes =
        status.message.as_deref().into_iter().chain(of_preflight).map(str::len).max().unwrap_or(0);
    if message_bytes > MAX_MESSAGE_BYTES || status.tasks.len() > MAX_TASKS_PER_GROUP {
        return Err(invalid(format!(
            "a status can have at most {MAX_TASKS_PER_GROUP} tasks and a message of {MAX_MESSAGE_BYTES} bytes"
        )));
    }
    Ok(())
}
