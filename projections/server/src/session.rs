//! One agent's session, whatever carries it.

use std::sync::Arc;

use orch_core::{
    Actor, Command, Name, Refusal, RefusalKind, Request,
    link::{FromAgent, ToAgent},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::node::{Message, Node};

/// In each direction.
const QUEUED_MESSAGES: usize = 1024;

/// Starts serving a session, and returns the agent's ends of it.
pub(crate) fn open(
    node: Arc<Node>,
    stop: &CancellationToken,
) -> (mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>) {
    let (to_server, from_agent) = mpsc::channel(QUEUED_MESSAGES);
    let (to_agent, from_server) = mpsc::channel(QUEUED_MESSAGES);
    let ended = stop.child_token();
    tokio::spawn(async move {
        let served = ended.run_until_cancelled(serve(&node, from_agent, &to_agent, &ended)).await;
        if let Some(Err(refusal)) = served {
            let _ = to_agent.try_send(ToAgent::Refused(refusal));
        }
    });
    (to_server, from_server)
}

/// Detaches the session however it ends.
struct Attached<'a> {
    node: &'a Node,
    host: Name,
    id: u64,
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        self.node.sessions.detach(&self.host, self.id);
    }
}

async fn serve(
    node: &Node,
    mut from_agent: mpsc::Receiver<FromAgent>,
    to_agent: &mpsc::Sender<ToAgent>,
    ended: &CancellationToken,
) -> Result<(), Refusal> {
    let out_of_order =
        || Refusal::new(RefusalKind::Invalid, "a session has one hello, at its start");
    let hello = match from_agent.recv().await {
        Some(FromAgent::Hello(hello)) => hello,
        Some(_) => return Err(out_of_order()),
        None => return Ok(()),
    };
    let host = hello.host;
    let command =
        Command::JoinHost { host: host.clone(), info: hello.info, attempts: hello.attempts };
    let request = Request { actor: Actor::host(&host), key: None, command };
    node.ask_for_agent(|reply| Message::Command(request, reply)).await?;
    let id = node.sessions.attach(&host, hello.cursor, to_agent.clone(), ended.clone())?;
    let _attached = Attached { node, host: host.clone(), id };

    while let Some(message) = from_agent.recv().await {
        match message {
            FromAgent::Hello(_) => return Err(out_of_order()),
            FromAgent::Reports(reports) => {
                node.tell_for_agent(Message::Reports(host.clone(), reports)).await?
            }
            FromAgent::Heartbeat { sent_ms } => {
                node.ask_for_agent(|reply| Message::Heartbeat(host.clone(), reply)).await?;
                let _ = to_agent
                    .try_send(ToAgent::Lease { sent_ms, duration: node.settings.host_lease() });
            }
            FromAgent::Output { request, chunk } => {
                node.sessions.answer_read(&host, request, chunk)
            }
        }
    }
    Ok(())
}
