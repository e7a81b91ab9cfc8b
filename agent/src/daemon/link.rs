//! Keeps a session with a server open, for ever: connects, sends heartbeats, and notices silence.

use std::time::Duration;

use orch_core::{
    AttemptId, Millis, Refusal, Timestamp,
    protocol::{
        feed::FeedUpdate,
        query::Question,
        session::{FromAgent, Hello, OutputRead, ToAgent},
        storage::{DiskPiece, VolumeDuties},
        subscription::{Found, Watch},
    },
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::host::fingerprint;

const HEARTBEATS_PER_LEASE: u32 = 5;
/// Assumed until a server grants a lease.
const FIRST_HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
/// A shorter lease counts as this long, so that no server can make the agent spin.
const MIN_LEASE: Millis = Millis(100);
const FIRST_RETRY: Millis = Millis(20);
const MAX_RETRY: Millis = Millis::seconds(1);

/// A connection to a server. It delivers in order, and ends when either side is dropped.
pub struct Session {
    pub to_server: mpsc::Sender<FromAgent>,
    pub from_server: mpsc::Receiver<ToAgent>,
}

/// How an agent reaches a server.
pub trait Connector: Send + 'static {
    fn connect(&mut self) -> impl Future<Output = Result<Session, Refusal>> + Send;

    /// The addresses of the control plane's servers, for the sessions to come.
    fn learn_servers(&mut self, _addresses: Vec<String>) {}

    /// The public key of the CA that has taken the place of the one that it trusts.
    fn learn_pin(&mut self, _pin: orch_core::Hash) {}
}

pub(super) enum LinkEvent {
    Opened(Outbox, oneshot::Sender<Hello>),
    Recall(orch_core::protocol::restore_sync::Question),
    Update(FeedUpdate),
    Found(Watch, Found),
    Volumes(orch_core::model::volume::VolumeUpdate),
    NamedVolume(Box<VolumeDuties>),
    Disk { attempt: AttemptId, offset: u64, piece: DiskPiece },
    Lease { sent: Timestamp, duration: Millis },
    ReadOutput { request: u64, read: OutputRead },
    Ask { request: u64, question: Question },
    Closed,
}

/// Dropping it ends the session.
pub(super) struct Outbox {
    pub(super) to_server: mpsc::Sender<FromAgent>,
    _hang_up: DropGuard,
}

pub(super) async fn keep_connected(mut connector: impl Connector, events: mpsc::Sender<LinkEvent>) {
    let mut link = Link { events, failures: 0, last_problem: None };
    while !link.events.is_closed() {
        let problem = match timeout(FIRST_PATIENCE, connector.connect()).await {
            Ok(Ok(session)) => link.converse(session, &mut connector).await,
            Ok(Err(refusal)) => refusal.message,
            Err(_) => "it did not answer in time".into(),
        };
        let _ = link.events.send(LinkEvent::Closed).await;
        if link.last_problem.as_ref() != Some(&problem) {
            tracing::warn!("no session with a server, trying again: {problem}");
            link.last_problem = Some(problem);
        }
        // Spread out, so that a restarted server does not meet all its agents at once.
        let pause = Duration::from(FIRST_RETRY.doubled(link.failures, MAX_RETRY));
        sleep(pause / 2 + pause * (fingerprint::random() % 500) / 1000).await;
        link.failures = link.failures.saturating_add(1);
    }
}

struct Link {
    events: mpsc::Sender<LinkEvent>,
    /// Since the last lease.
    failures: u32,
    last_problem: Option<String>,
}

impl Link {
    /// Gives the reason that the session ended.
    async fn converse(&mut self, session: Session, connector: &mut impl Connector) -> String {
        const CLOSED: &str = "the connection closed";
        let Session { to_server, mut from_server } = session;
        let hung_up = CancellationToken::new();
        if self.greet(&to_server, &hung_up).await.is_none() {
            return CLOSED.into();
        }
        let (mut every, mut patience) = (FIRST_HEARTBEAT_EVERY, FIRST_PATIENCE);
        let (mut heard_at, mut beat_at) = (Instant::now(), Instant::now());
        loop {
            let heartbeat_due = async {
                sleep_until(beat_at).await;
                to_server.reserve().await
            };
            let message = tokio::select! {
                // What has arrived is read before silence is judged, as after a pause of the agent.
                biased;
                () = hung_up.cancelled() => return "the agent ended the last one, to start afresh".into(),
                Ok(permit) = heartbeat_due, if !to_server.is_closed() => {
                    permit.send(FromAgent::Heartbeat { sent_ms: fingerprint::now().0 });
                    beat_at = Instant::now() + every;
                    continue;
                }
                message = from_server.recv() => message,
                () = sleep_until(heard_at + patience) => return "the server fell silent".into(),
            };
            heard_at = Instant::now();
            let event = match message {
                None => return CLOSED.into(),
                Some(ToAgent::Refused(refusal)) => return refusal.message,
                Some(ToAgent::Servers(addresses)) => {
                    connector.learn_servers(addresses);
                    continue;
                }
                Some(ToAgent::Pin(pin)) => {
                    connector.learn_pin(pin);
                    continue;
                }
                Some(ToAgent::Found { watch, found }) => LinkEvent::Found(watch, found),
                Some(ToAgent::Volumes(update)) => LinkEvent::Volumes(update),
                Some(ToAgent::NamedVolume(duties)) => LinkEvent::NamedVolume(duties),
                Some(ToAgent::Disk { attempt, offset, piece }) => {
                    LinkEvent::Disk { attempt, offset, piece }
                }
                Some(ToAgent::Recall(question)) => LinkEvent::Recall(question),
                Some(ToAgent::Ask { request, question }) => LinkEvent::Ask { request, question },
                Some(ToAgent::Update(update)) => LinkEvent::Update(update),
                Some(ToAgent::ReadOutput { request, read }) => {
                    LinkEvent::ReadOutput { request, read }
                }
                Some(ToAgent::Lease { sent_ms, duration }) => {
                    let lease = Duration::from(duration.max(MIN_LEASE));
                    (every, patience) = (lease / HEARTBEATS_PER_LEASE, lease / 2);
                    beat_at = beat_at.min(heard_at + every);
                    self.failures = 0;
                    if self.last_problem.take().is_some() {
                        tracing::info!("connected to a server");
                    }
                    LinkEvent::Lease { sent: Timestamp(sent_ms), duration }
                }
            };
            let _ = self.events.send(event).await;
        }
    }

    async fn greet(
        &self,
        to_server: &mpsc::Sender<FromAgent>,
        hung_up: &CancellationToken,
    ) -> Option<()> {
        let outbox =
            Outbox { to_server: to_server.clone(), _hang_up: hung_up.clone().drop_guard() };
        let (ask, hello) = oneshot::channel();
        self.events.send(LinkEvent::Opened(outbox, ask)).await.ok()?;
        to_server.send_timeout(FromAgent::Hello(hello.await.ok()?), FIRST_PATIENCE).await.ok()
    }
}
