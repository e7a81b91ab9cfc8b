//! Metrics, health and readiness, over plain HTTP at an address that the user names.
//!
//! Anyone who reaches it may ask, so it names jobs only if it is told to. Every answer comes from the
//! agent's own loop, so a loop that is stuck shows as unhealthy.

use std::{convert::Infallible, io, net::SocketAddr, time::Duration};

use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use orch_core::{
    InstanceState, Load, Name, Report,
    metrics::{self, Counts, Exposition},
};
use orch_reconciler::Host;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Agent, task_metrics::RunningTasks};

/// More wait to be accepted.
const MAX_CONNECTIONS: usize = 32;
/// For a request and its answer. A connection carries one.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const LOOP_PATIENCE: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

type Asking = mpsc::Sender<oneshot::Sender<Vitals>>;

/// What the agent has done since it started.
#[derive(Clone, Default)]
pub(super) struct Activity {
    pub sessions: u64,
    pub launches: u64,
    pub failed_saves: u64,
    passed_checks: u64,
    failed_checks: u64,
    bids: u64,
    declines: u64,
}

impl Activity {
    pub(super) fn checked(&mut self, passed: bool) {
        *(if passed { &mut self.passed_checks } else { &mut self.failed_checks }) += 1;
    }

    pub(super) fn reported(&mut self, report: &Report) {
        self.bids += u64::from(matches!(report, Report::Bid { .. }));
        self.declines += u64::from(matches!(report, Report::Decline { .. }));
    }
}

pub(super) struct Vitals {
    host: Name,
    is_connected: bool,
    disk_has_room: bool,
    capacity: Load,
    allocated: Load,
    /// By state.
    attempts: Counts,
    queued_reports: usize,
    activity: Activity,
    tasks: RunningTasks,
}

impl Agent {
    pub(super) fn vitals(&self) -> Vitals {
        let (allocated, attempts) = self.reconciler.workload();
        Vitals {
            host: self.name.clone(),
            is_connected: self.reconciler.is_current(),
            disk_has_room: self.machine.disk_has_room(),
            capacity: self.info.size(),
            allocated,
            attempts,
            queued_reports: self.reports.len(),
            activity: self.activity.clone(),
            tasks: self.task_meter.running(&self.reconciler),
        }
    }
}

pub(super) struct Endpoint {
    questions: mpsc::Receiver<oneshot::Sender<Vitals>>,
    _serving: AbortOnDropHandle<Infallible>,
}

impl Endpoint {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Endpoint> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let (asking, questions) = mpsc::channel(MAX_CONNECTIONS);
        let serving = tokio::spawn(serve(TcpListener::from_std(listener)?, asking));
        Ok(Endpoint { questions, _serving: AbortOnDropHandle::new(serving) })
    }

    pub(super) async fn asked(endpoint: &mut Option<Endpoint>) -> Option<oneshot::Sender<Vitals>> {
        endpoint.as_mut()?.questions.recv().await
    }
}

async fn serve(listener: TcpListener, asking: Asking) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        let asking = asking.clone();
        let connection = http1::Builder::new()
            .keep_alive(false)
            .header_read_timeout(None)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(
                TokioIo::new(stream),
                service_fn(move |request| answer(request, asking.clone())),
            );
        connections.spawn(timeout(CONNECTION_TIMEOUT, connection));
    }
}

async fn answer(request: Request<Incoming>, asking: Asking) -> http::Result<Response<String>> {
    let respond = |status, body| {
        Response::builder().status(status).header(CONTENT_TYPE, metrics::CONTENT_TYPE).body(body)
    };
    let path = request.uri().path();
    let is_a_read = [Method::GET, Method::HEAD].contains(request.method());
    if !is_a_read || !["/metrics", "/v1/health", "/v1/ready"].contains(&path) {
        let routes = "an agent has GET /metrics, /v1/health and /v1/ready\n";
        return respond(StatusCode::NOT_FOUND, routes.into());
    }
    let ask = async {
        let (reply, replied) = oneshot::channel();
        asking.send(reply).await.ok()?;
        replied.await.ok()
    };
    let refuse = |why: &str| respond(StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n"));
    match (path, timeout(LOOP_PATIENCE, ask).await.ok().flatten()) {
        (_, None) => refuse("the agent's loop does not answer"),
        ("/metrics", Some(vitals)) => respond(StatusCode::OK, vitals.page().await),
        ("/v1/ready", Some(vitals)) if !vitals.is_connected => refuse("no session with a server"),
        ("/v1/ready", Some(vitals)) if !vitals.disk_has_room => refuse("the disk is full"),
        _ => respond(StatusCode::OK, String::new()),
    }
}

impl Vitals {
    async fn page(&self) -> String {
        use InstanceState::{Pending, Running, Starting};
        let (mut page, done) = (Exposition::default(), &self.activity);
        page.gauge("agent_info", "The host's name and its agent's release.")
            .sample(&[("host", &self.host), ("version", env!("CARGO_PKG_VERSION"))], 1);
        page.gauge("agent_connected", "1 while a server keeps it up to date.")
            .is(self.is_connected);
        page.gauge("agent_disk_full", "1 while its disk is too full for new work.")
            .is(!self.disk_has_room);
        page.loads("agent_capacity", "What the host offers", &[([], &self.capacity)]);
        page.loads("agent_allocated", "What its attempts hold", &[([], &self.allocated)]);
        let live = [Pending, Starting, Running].map(InstanceState::as_str);
        page.gauge("agent_attempts", "Its attempts that have not ended, by state.").by(
            "state",
            live,
            |state| self.attempts.of(state),
        );
        page.gauge("agent_queued_reports", "Reports that wait to be sent.")
            .is(self.queued_reports as u64);
        for (name, help, count) in [
            ("agent_sessions_total", "Sessions that it opened with servers.", done.sessions),
            ("agent_bids_total", "Bids that it made, repeats included.", done.bids),
            ("agent_declines_total", "Declines that it made, repeats included.", done.declines),
            ("agent_launches_total", "Tasks that it launched, restarts included.", done.launches),
            ("agent_journal_failures_total", "Failed writes to its journal.", done.failed_saves),
        ] {
            page.counter(name, help).is(count);
        }
        let mut checks =
            page.counter("agent_checks_total", "Health checks that it ran, by result.");
        checks.sample(&[("result", "passed")], done.passed_checks);
        checks.sample(&[("result", "failed")], done.failed_checks);
        self.tasks.add_to(&mut page).await;
        page.finish()
    }
}
