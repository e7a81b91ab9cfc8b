//! The start of a host's first session after a restore: it tells what it runs and has run, a page at
//! a time. Only then does it get its slice, from which nothing that it runs is missing.

use orch_core::{
    Actor, Command, Name, Refusal, Request,
    link::{FromAgent, ToAgent},
};
use tokio::sync::mpsc;

use crate::{
    clock,
    node::{Message, Node},
    refusals::unavailable,
};

pub(crate) async fn hear_out(
    node: &Node,
    host: &Name,
    from_agent: &mut mpsc::Receiver<FromAgent>,
    to_agent: &mpsc::Sender<ToAgent>,
) -> Result<(), Refusal> {
    let gone = || unavailable("the agent has gone");
    loop {
        let state = node.committed().state.clone();
        let now = clock::now_in(&state);
        let Some(question) = state.question_for(host, now) else { return Ok(()) };
        to_agent.send(ToAgent::Recall(question)).await.map_err(|_| gone())?;
        let page = loop {
            // An agent repeats whatever else it has to say.
            if let FromAgent::Recalled(page) = from_agent.recv().await.ok_or_else(gone)? {
                break page;
            }
        };
        let command = Command::Recall { host: host.clone(), page };
        let request = Request { actor: Actor::host(host), key: None, command };
        node.ask_for_agent(|reply| Message::Command(request, reply)).await?;
    }
}
