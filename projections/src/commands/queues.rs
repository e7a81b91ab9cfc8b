use std::sync::Arc;

use orch_core::{
    Actor, FormatVersion, Millis, Name, QueueDeleted, QueueSet, QueueSpec, Refusal, RefusalKind,
    State,
    model::limits::{MAX_DURATION_MS, MAX_QUEUES, MAX_RULES, MAX_SIZE_BYTES},
};

use super::{conflict, invalid};
use crate::engine::context::Context;

const MAX_WEIGHT: u32 = 65_535;

pub(super) fn set(
    context: &mut Context,
    actor: &Actor,
    name: &Name,
    spec: &Arc<QueueSpec>,
) -> Result<(), Refusal> {
    if !(1..=MAX_WEIGHT).contains(&spec.weight) {
        return Err(invalid(format!("a queue's weight goes from 1 to {MAX_WEIGHT}")));
    }
    if spec.cap.len().max(spec.guarantee.len()) > MAX_RULES
        || spec.guarantee.values().any(|amount| *amount > MAX_SIZE_BYTES)
    {
        return Err(invalid(format!(
            "a queue can limit at most {MAX_RULES} kinds of thing, and be guaranteed at most 1 PiB"
        )));
    }
    if (spec.cap.has_part_of_a_device() || spec.guarantee.has_part_of_a_device())
        && context.state().format() < FormatVersion::SECOND
    {
        return Err(conflict("a part of a device needs every server and host to be upgraded"));
    }
    match spec.min_runtime_ms.max(spec.half_life_ms) {
        Millis(0) => {}
        Millis(longest) if longest > MAX_DURATION_MS => {
            return Err(invalid(format!("a duration can be at most {}", Millis(MAX_DURATION_MS))));
        }
        _ if context.state().format() < FormatVersion::SECOND => {
            return Err(conflict(
                "min_runtime and half_life need every server and host to be upgraded",
            ));
        }
        _ => {}
    }
    for (dimension, guarantee) in spec.guarantee.iter() {
        if let Some(cap) = spec.cap.get(dimension).filter(|cap| *cap < guarantee) {
            let (guarantee, cap) = (dimension.describe(*guarantee), dimension.format(*cap));
            return Err(invalid(format!("a guarantee of {guarantee} is above the cap of {cap}")));
        }
    }
    match context.state().queue(name) {
        Some(old) if old == spec.as_ref() => return Ok(()),
        None if context.state().queues().count() >= MAX_QUEUES => {
            return Err(conflict(format!("there can be at most {MAX_QUEUES} queues")));
        }
        _ => context.emit(actor, None, QueueSet { queue: name.clone(), spec: spec.clone() }),
    };
    Ok(())
}

pub(super) fn delete(context: &mut Context, actor: &Actor, name: &Name) -> Result<(), Refusal> {
    let state = context.state();
    find(state, name, RefusalKind::NotFound)?;
    if *name == Name::DEFAULT {
        return Err(invalid("the default queue cannot be deleted"));
    }
    if let Some(job) =
        state.jobs().find(|job| !job.phase.is_finished() && job.spec().scheduling.queue == *name)
    {
        return Err(conflict(format!(
            "queue {name} still has jobs, such as {}; close it and stop them first",
            job.key
        )));
    }
    context.emit(actor, None, QueueDeleted { queue: name.clone() });
    Ok(())
}

pub(super) fn find<'a>(
    state: &'a State,
    name: &Name,
    if_missing: RefusalKind,
) -> Result<&'a QueueSpec, Refusal> {
    const SHOWN_QUEUES: usize = 10;
    state.queue(name).ok_or_else(|| {
        let known: Vec<String> =
            state.queues().take(SHOWN_QUEUES).map(|(name, _)| name.to_string()).collect();
        Refusal::new(
            if_missing,
            format!("there is no queue named {name}; there are: {}", known.join(", ")),
        )
    })
}
