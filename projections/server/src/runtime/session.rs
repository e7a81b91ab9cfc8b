//! One agent's session, whatever carries it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use orch_core::{
    Millis, Name, Refusal, RefusalKind, Report,
    protocol::{
        restore_sync::Recollection,
        session::{FromAgent, ToAgent},
    },
};
use orch_replica::{Greeting, greeting::Step};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::runtime::{
    clock::{self, uptime},
    node::{LEADER_PATIENCE, Message, Node},
    refusals::unavailable,
    witnesses,
};

/// In each direction.
const QUEUED_MESSAGES: usize = 1024;
const HEARTBEAT_RETRY: Duration = Duration::from_millis(100);

pub(crate) enum Agent {
    /// In the server's process.
    Own,
    /// It has shown this host's credential.
    Of(Name),
}

impl Agent {
    fn may_speak_for(&self, node: &Node, host: &Name) -> Result<(), Refusal> {
        match self {
            Agent::Own if node.committed().state.access().credential(host).is_some() => {
                Err(Refusal::host_name_taken(host, "another agent"))
            }
            Agent::Of(own) if own != host => Err(Refusal::new(
                RefusalKind::Forbidden,
                format!("the credential of host {own} cannot speak for {host}"),
            )),
            _ => Ok(()),
        }
    }
}

/// Starts serving a session, and returns the agent's ends of it.
pub(crate) fn open(
    node: Arc<Node>,
    agent: Agent,
    stop: &CancellationToken,
) -> (mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>) {
    let (to_server, from_agent) = mpsc::channel(QUEUED_MESSAGES);
    let (to_agent, from_server) = mpsc::channel(QUEUED_MESSAGES);
    let (opened, ended) = (uptime(), stop.child_token());
    tokio::spawn(async move {
        let served = ended
            .run_until_cancelled(serve(&node, agent, opened, from_agent, &to_agent, &ended))
            .await;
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
    node: &Arc<Node>,
    agent: Agent,
    opened: Duration,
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
    let host = hello.host.clone();
    agent.may_speak_for(node, &host)?;
    let is_proved = hello.receipt.is_some_and(|it| node.witnesses.notary.has_made(&it));
    let mut greeting = Greeting::new(hello, matches!(agent, Agent::Own), is_proved);
    let id = loop {
        let state = node.committed().state.clone();
        match greeting.next(&state, clock::now_in(&state))? {
            Step::Examine(hello) => greeting.examined(witnesses::examine(node, hello).await?),
            Step::Join(join) => {
                node.ask_for_agent(|to| Message::Hello(join, opened, to)).await?;
            }
            Step::BeginGeneration(after) => {
                witnesses::begin_generation(node, after, &format!("host {host}")).await?
            }
            Step::Ask(question) => {
                to_agent.send(ToAgent::Recall(question)).await.map_err(|_| gone())?;
                greeting.recalled(next_page(node, &host, &mut from_agent).await?)?
            }
            Step::Decide(request) => {
                node.ask_for_agent(|to| Message::Command(request, to)).await?;
            }
            Step::Attach(generation, cursor) => {
                break node.sessions.attach(
                    &host,
                    (generation, cursor),
                    to_agent.clone(),
                    ended.clone(),
                )?;
            }
        }
    };
    drop(greeting);
    let _attached = Attached { node, host: host.clone(), id };
    let (watches, asked) = mpsc::channel(QUEUED_MESSAGES);
    let answering =
        crate::runtime::subscriptions::serve(node.clone(), host.clone(), asked, to_agent.clone());
    let _answering = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(answering));
    let telling = crate::integrations::inventory::tell_of_servers(node.clone(), to_agent.clone());
    let _telling = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(telling));
    let pinning = crate::security::rotation::tell_of_pin(node.clone(), to_agent.clone());
    let _pinning = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(pinning));

    let mut disk_reads = super::storage::DiskReads::default();
    while let Some(message) = from_agent.recv().await {
        match message {
            FromAgent::ReadDisk { attempt, offset } => {
                disk_reads.serve((node, &host), (attempt, offset), to_agent)
            }
            FromAgent::Hello(_) | FromAgent::Recalled(_) => return Err(out_of_order()),
            FromAgent::Reports(reports) => {
                node.tell_for_agent(Message::Reports(host.clone(), reports)).await?
            }
            FromAgent::Watch(watch) => drop(watches.send(watch).await),
            FromAgent::Heartbeat { sent_ms } => {
                node.sessions.note_heartbeat(&host);
                let duration = lease_for(node, &host).await?;
                let _ = to_agent.try_send(ToAgent::Lease { sent_ms, duration });
            }
            FromAgent::Output { request, .. } | FromAgent::Reply { request, .. } => {
                node.sessions.answered(&host, request, message)
            }
        }
    }
    Ok(())
}

fn gone() -> Refusal {
    unavailable("the agent has gone")
}

async fn next_page(
    node: &Node,
    host: &Name,
    from_agent: &mut mpsc::Receiver<FromAgent>,
) -> Result<Vec<Recollection>, Refusal> {
    loop {
        match from_agent.recv().await.ok_or_else(gone)? {
            FromAgent::Recalled(page) => return Ok(page),
            // Placing resumes with the last page, and must know by then where the data is.
            FromAgent::Reports(mut reports) => {
                reports.retain(|it| matches!(it, Report::Volume(_)));
                node.tell_for_agent(Message::Reports(host.clone(), reports)).await?;
            }
            // An agent repeats whatever else it has to say.
            _ => {}
        }
    }
}

/// Asks for as long as a failover takes, so that the session survives one. After that the agent is
/// better off trying another server.
async fn lease_for(node: &Node, host: &Name) -> Result<Millis, Refusal> {
    let since = Instant::now();
    loop {
        match node.ask_for_agent(|reply| Message::Heartbeat(host.clone(), reply)).await {
            Ok(Some(duration)) => return Ok(duration),
            Ok(None) => return Err(unavailable(format!("host {host} has to join again"))),
            Err(refusal) if since.elapsed() >= LEADER_PATIENCE => return Err(refusal),
            Err(_) => tokio::time::sleep(HEARTBEAT_RETRY).await,
        }
    }
}
