//! What the parts of a server share: the committed state, and the way to the leader.

use std::sync::Arc;

use orch_core::{Event, Name, Outcome, Refusal, RefusalKind, Report, Request};
use orch_log::{Fold, LogError, RocksLog};
use orch_projections::Settings;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{history::History, sessions::Sessions};

/// Users' commands that wait for the leader. More are refused.
const QUEUED_COMMANDS: usize = 4096;
/// Agents' messages that wait for the leader. More hold up their sessions.
const QUEUED_AGENT_MESSAGES: usize = 16_384;

pub(crate) type Reply = oneshot::Sender<Result<Outcome, Refusal>>;

pub(crate) enum Message {
    /// Answered once all that was decided up to it is committed.
    Command(Request, Reply),
    /// Not answered: the agent sees in its slice what was taken.
    Reports(Name, Vec<Report>),
    Heartbeat(Name, Reply),
}

/// Agents have their own queue, so that a flood of submissions gets no host declared lost.
pub(crate) struct Inbox {
    pub users: mpsc::Receiver<Message>,
    pub agents: mpsc::Receiver<Message>,
}

impl Inbox {
    pub(crate) async fn next(&mut self) -> Option<Message> {
        tokio::select! {
            biased;
            message = self.agents.recv() => message,
            message = self.users.recv() => message,
        }
    }
}

pub(crate) struct Node {
    pub name: Name,
    pub settings: Settings,
    pub store: RocksLog,
    pub history: History,
    pub sessions: Sessions,
    /// Why the log cannot be written, while it cannot.
    pub problem: watch::Sender<Option<String>>,
    committed: watch::Sender<Arc<Fold>>,
    users: mpsc::Sender<Message>,
    agents: mpsc::Sender<Message>,
}

impl Node {
    pub(crate) fn new(
        name: Name,
        settings: Settings,
        store: RocksLog,
        history: History,
        fold: Fold,
    ) -> (Arc<Node>, Inbox) {
        let (users, from_users) = mpsc::channel(QUEUED_COMMANDS);
        let (agents, from_agents) = mpsc::channel(QUEUED_AGENT_MESSAGES);
        let node = Node {
            name,
            settings,
            store,
            history,
            sessions: Sessions::new(fold.state.clone()),
            problem: watch::Sender::new(None),
            committed: watch::Sender::new(Arc::new(fold)),
            users,
            agents,
        };
        (Arc::new(node), Inbox { users: from_users, agents: from_agents })
    }

    pub(crate) fn committed(&self) -> Arc<Fold> {
        self.committed.borrow().clone()
    }

    pub(crate) fn commits(&self) -> watch::Receiver<Arc<Fold>> {
        self.committed.subscribe()
    }

    /// Shows a committed record to readers and agents. `after` is the fold that includes it.
    pub(crate) fn publish(&self, events: &[Event], after: Fold) {
        self.history.note(&self.committed().state, events);
        self.sessions.deliver(events, &after.state);
        self.committed.send_replace(Arc::new(after));
    }

    /// A user's command. Once it returns, the committed state shows its result.
    pub(crate) async fn command(&self, request: Request) -> Result<Outcome, Refusal> {
        let (reply, replied) = oneshot::channel();
        if let Err(mpsc::error::TrySendError::Full(_)) =
            self.users.try_send(Message::Command(request, reply))
        {
            return Err(unavailable(format!(
                "the server is busy with {QUEUED_COMMANDS} other commands; try again"
            )));
        }
        replied.await.unwrap_or_else(|_| Err(stopping()))
    }

    pub(crate) async fn ask_for_agent(
        &self,
        message: impl FnOnce(Reply) -> Message,
    ) -> Result<Outcome, Refusal> {
        let (reply, replied) = oneshot::channel();
        self.tell_for_agent(message(reply)).await?;
        replied.await.unwrap_or_else(|_| Err(stopping()))
    }

    pub(crate) async fn tell_for_agent(&self, message: Message) -> Result<(), Refusal> {
        self.agents.send(message).await.map_err(|_| stopping())
    }
}

pub(crate) fn unavailable(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Unavailable, message)
}

pub(crate) fn stopping() -> Refusal {
    unavailable("the server is stopping")
}

pub(crate) fn storage(error: LogError) -> Refusal {
    Refusal::new(RefusalKind::Storage, error.to_string())
}
