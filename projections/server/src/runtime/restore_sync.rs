//! The start of a host's first session after a restore: it tells what it runs and has run, a page at
//! a time. Only then does it get its slice, from which nothing that it runs is missing.

use std::collections::BTreeSet;

use orch_core::{
    Actor, Command, Generation, Name, Refusal, Report, Request, Seq,
    protocol::{
        restore_sync::Recollection,
        session::{FromAgent, ToAgent},
    },
};
use tokio::sync::mpsc;

use crate::runtime::{
    clock,
    node::{Message, Node},
    refusals::unavailable,
};

/// More than all that an agent remembers takes.
const MAX_HELD_BYTES: usize = 128 << 20;

/// Gives the generation in which the host has nothing more to tell.
pub(crate) async fn hear_out(
    node: &Node,
    host: &Name,
    lost_from: Option<Seq>,
    from_agent: &mut mpsc::Receiver<FromAgent>,
    to_agent: &mpsc::Sender<ToAgent>,
) -> Result<Generation, Refusal> {
    let gone = || unavailable("the agent has gone");
    let generation = node.committed().state.generation();
    let (mut held, mut held_bytes) = (Vec::new(), 0);
    loop {
        let state = node.committed().state.clone();
        if state.generation() != generation {
            return Err(unavailable("the log has just begun a new generation"));
        }
        let now = clock::now_in(&state);
        let Some(question) = state.question_for(host, now) else { return Ok(generation) };
        to_agent.send(ToAgent::Recall(question.lost_from(lost_from))).await.map_err(|_| gone())?;
        let page = loop {
            match from_agent.recv().await.ok_or_else(gone)? {
                FromAgent::Recalled(page) => break page,
                // Placing resumes with the last page, and must know by then where the data is.
                FromAgent::Reports(mut reports) => {
                    reports.retain(|it| matches!(it, Report::Volume(_)));
                    node.tell_for_agent(Message::Reports(host.clone(), reports)).await?;
                }
                // An agent repeats whatever else it has to say.
                _ => {}
            }
        };
        if lost_from == Some(0) && !page.is_empty() {
            held_bytes += rmp_serde::to_vec(&page).map_or(0, |bytes| bytes.len());
            if held_bytes > MAX_HELD_BYTES {
                return Err(unavailable(format!("host {host} tells of too long a past")));
            }
            held.push(page);
            continue;
        }
        for page in of_running_jobs(std::mem::take(&mut held)).chain([page]) {
            let command = Command::Recall { host: host.clone(), page, lost_from };
            let request = Request { actor: Actor::host(host), key: None, command };
            node.ask_for_agent(|reply| Message::Command(request, reply)).await?;
        }
    }
}

/// A new history takes in only the jobs that still run. Others would come back half done, however
/// long ago they were stopped, and the rest of them would run.
fn of_running_jobs(mut pages: Vec<Vec<Recollection>>) -> impl Iterator<Item = Vec<Recollection>> {
    let runs = |it: &&Recollection| it.attempts.iter().any(|(_, status)| !status.state.has_ended());
    let running: BTreeSet<_> =
        pages.iter().flatten().filter(runs).map(|it| it.spec.key()).collect();
    pages.iter_mut().for_each(|page| page.retain(|it| running.contains(&it.spec.key())));
    pages.into_iter().filter(|page| !page.is_empty())
}
