//! What caused one event, and what it caused.

use std::{collections::BTreeSet, ops::ControlFlow};

use orch_api::{EventWhy, Step};
use orch_core::{Fact, InstanceState, Name, Refusal, RefusalKind, Seq, State};
use orch_log::RocksLog;

use super::{
    sentence::{Narrator, Sight, is_auction},
    story::MAX_CAUSES,
    trail::Trail,
    unless_gone,
};

/// Events name their causes and not their effects, so those take a search of what follows.
const MAX_SEARCHED_BYTES: usize = 16 << 20;

/// `sees_cluster` is false for a reader who is held to a namespace or to some jobs.
pub(crate) fn explain_event(
    store: &RocksLog,
    state: &State,
    (sees, sees_cluster): (Sight, bool),
    seq: Seq,
    limit: usize,
) -> Result<EventWhy, Refusal> {
    let missing = |message| Refusal::new(RefusalKind::NotFound, message);
    let last = state.last_seq().filter(|last| seq <= *last).ok_or_else(|| {
        missing(format!("the log has {} events, so it has no seq {seq}", state.next_seq()))
    })?;
    let mut trail = Trail::new(store);
    let home = trail.event(seq)?.fact.job().map_or(Name::DEFAULT, |job| job.namespace.clone());
    let narrator = Narrator { state, sees, home: &home };
    let is_shown = |fact: &Fact| fact.job().map_or(sees_cluster, sees);
    let (time, event) = trail.timed_event(seq)?;
    let text = narrator.sentence(seq, event, None).filter(|_| is_shown(&event.fact));
    let text =
        text.ok_or_else(|| missing(format!("event {seq} is not about a job within reach")))?;
    let own = narrator.step(seq, time, event, text);

    let mut causes = Vec::new();
    unless_gone(add_causes(&mut trail, narrator, seq, &mut causes))?;
    causes.reverse();

    let (mut caused, mut effects, mut searched_to) = (BTreeSet::from([seq]), Vec::new(), seq);
    let search = trail.between(seq, last, &mut { MAX_SEARCHED_BYTES }, |at, time, event| {
        if at <= last && event.cause.is_some_and(|cause| caused.contains(&cause)) {
            caused.insert(at);
            if is_shown(&event.fact) && !is_machinery(&event.fact) {
                if effects.len() == limit {
                    return ControlFlow::Break(());
                }
                let text = narrator.sentence(at, &event, None);
                effects.extend(text.map(|text| narrator.step(at, time, &event, text)));
            }
        }
        searched_to = at.clamp(seq, last);
        ControlFlow::Continue(())
    });
    let complete = unless_gone(search)?;
    Ok(EventWhy { event: own, causes, effects, searched_to, complete })
}

/// Newest first.
fn add_causes(
    trail: &mut Trail,
    narrator: Narrator,
    mut seq: Seq,
    causes: &mut Vec<Step>,
) -> Result<(), Refusal> {
    for _ in 0..MAX_CAUSES {
        let Some(cause) = trail.event(seq)?.cause.filter(|cause| *cause < seq) else { break };
        seq = cause;
        let (time, event) = trail.timed_event(seq)?;
        let text = narrator.sentence(seq, event, None).filter(|_| !is_machinery(&event.fact));
        causes.extend(text.map(|text| narrator.step(seq, time, event, text)));
    }
    Ok(())
}

fn is_machinery(fact: &Fact) -> bool {
    match fact {
        Fact::JobStateUpdated(it) => {
            it.status.state == InstanceState::Starting && it.status.message.is_none()
        }
        fact => is_auction(fact),
    }
}
