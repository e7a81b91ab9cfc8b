//! Chooses the server for each request: the one that last worked, or else the first to answer.

mod known_servers;

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Request, StatusCode, response::Parts};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Incoming};
pub(crate) use known_servers::KnownServers;
use orch_core::format_bytes;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    ClientError,
    endpoint::{Connection, Endpoint, Watchdog, lock},
};

/// Of a reply that is read whole. A status with as many jobs as a server takes is well under it.
const MAX_REPLY_BYTES: u64 = 512 << 20;
/// Longer than the longest wait for output that a server grants.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server has to finish its handshake before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub(crate) struct Transport {
    /// At least one. None is ever taken out, so a server keeps its number.
    endpoints: Mutex<Vec<Arc<Endpoint>>>,
    known: OnceLock<KnownServers>,
    preferred: AtomicUsize,
}

/// A reply's body. Once it is read to its end, its connection serves other requests.
#[derive(Debug)]
pub(crate) struct Body {
    incoming: Incoming,
    connection: Option<Connection>,
    watchdog: Option<Arc<Watchdog>>,
    transport: Arc<Transport>,
    server: usize,
}

impl Transport {
    pub(crate) fn new(endpoints: Vec<Arc<Endpoint>>) -> Arc<Self> {
        let (endpoints, preferred) = (Mutex::new(endpoints), AtomicUsize::new(0));
        Arc::new(Transport { endpoints, known: OnceLock::new(), preferred })
    }

    pub(crate) fn learn_servers(&self, known: KnownServers) {
        self.add(self.known.get_or_init(|| known));
    }

    /// A given server is replaced too, since it was given up less readily while it was the only one.
    fn add(&self, known: &KnownServers) {
        let mut endpoints = lock(&self.endpoints);
        for address in known.addresses() {
            let place = endpoints.iter().position(|it| it.is_at(&address));
            match (place, endpoints[0].sibling(address)) {
                (Some(place), Some(endpoint)) => endpoints[place] = endpoint,
                (None, Some(endpoint)) => endpoints.push(endpoint),
                (_, None) => {}
            }
        }
    }

    fn endpoint(&self, server: usize) -> Arc<Endpoint> {
        lock(&self.endpoints)[server].clone()
    }

    pub(crate) fn servers(&self) -> usize {
        lock(&self.endpoints).len()
    }

    /// Makes the next request start with another server than this one.
    pub(crate) fn pass_over(&self, server: usize) {
        let next = (server + 1) % self.servers();
        if next != server && self.preferred.compare_exchange(server, next, Relaxed, Relaxed).is_ok()
        {
            self.endpoint(server).close_idle();
        }
    }

    /// Every request of the API is safe to repeat, so one that fails on a kept connection, which
    /// the server may have closed meanwhile, goes again on a new one.
    pub(crate) async fn send(
        self: &Arc<Self>,
        request: &Request<Full<Bytes>>,
    ) -> Result<(Parts, Body), ClientError> {
        let (server, mut broken) = (self.preferred.load(Relaxed), None);
        if let Some(kept) = self.endpoint(server).take_idle().await {
            match self.send_on(server, kept, request).await {
                Err(error @ ClientError::Broken(_)) => broken = Some(error),
                reply => return reply,
            }
        }
        let (server, connection) =
            self.connect(server).await.map_err(|new| broken.unwrap_or(new))?;
        self.preferred.store(server, Relaxed);
        self.send_on(server, connection, request).await
    }

    async fn send_on(
        self: &Arc<Self>,
        server: usize,
        mut connection: Connection,
        request: &Request<Full<Bytes>>,
    ) -> Result<(Parts, Body), ClientError> {
        let watchdog = self.endpoint(server).watchdog();
        let exchange = async {
            let reply = timeout(REPLY_TIMEOUT, connection.send_request(request.clone())).await;
            reply.map_err(|_| ClientError::Silent(REPLY_TIMEOUT))?.map_err(ClientError::broken)
        };
        let reply = Watchdog::guard(watchdog.as_deref(), exchange).await;
        let (head, incoming) = reply.inspect_err(|_| self.pass_over(server))?.into_parts();
        if head.status == StatusCode::SERVICE_UNAVAILABLE {
            self.pass_over(server);
        }
        let listed = head.headers.get(orch_api::SERVERS_HEADER).and_then(|it| it.to_str().ok());
        if let Some((known, list)) = self.known.get().zip(listed)
            && known.note(list)
        {
            self.add(known);
        }
        let connection = Some(connection);
        Ok((head, Body { incoming, connection, watchdog, transport: self.clone(), server }))
    }

    /// A frozen server costs only its head start, and a distant one is not given up early.
    async fn connect(&self, first: usize) -> Result<(usize, Connection), ClientError> {
        let mut untried = (first..self.servers()).chain(0..first);
        let (mut trying, mut errors) = (JoinSet::new(), Vec::new());
        loop {
            if let Some(server) = untried.next() {
                let endpoint = self.endpoint(server);
                trying.spawn(async move { Ok((server, endpoint.connect().await?)) });
            }
            match timeout(HEAD_START, trying.join_next()).await {
                Ok(Some(Ok(Ok(connected)))) => return Ok(connected),
                Ok(Some(Ok(Err(error)))) => errors.push(error),
                Ok(Some(Err(ended))) => errors.push(ClientError::Broken(ended.to_string())),
                Ok(None) if errors.len() == 1 => return Err(errors.remove(0)),
                Ok(None) => return Err(ClientError::NoneReachable(errors)),
                Err(_head_start_is_over) => {}
            }
        }
    }
}

impl Body {
    /// Which of the transport's servers it comes from.
    pub(crate) fn server(&self) -> usize {
        self.server
    }

    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ClientError> {
        let next = async {
            while let Some(frame) = self.incoming.frame().await {
                if let Ok(bytes) = frame.map_err(ClientError::broken)?.into_data() {
                    return Ok(Some(bytes));
                }
            }
            Ok(None)
        };
        let chunk = Watchdog::guard(self.watchdog.as_deref(), next).await;
        let chunk = chunk.inspect_err(|_| self.transport.pass_over(self.server))?;
        if let Some(connection) = self.connection.take_if(|_| chunk.is_none()) {
            self.transport.endpoint(self.server).keep(connection);
        }
        Ok(chunk)
    }

    pub(crate) async fn bytes(self) -> Result<Vec<u8>, ClientError> {
        self.bytes_up_to(MAX_REPLY_BYTES).await
    }

    pub(crate) async fn bytes_up_to(mut self, limit: u64) -> Result<Vec<u8>, ClientError> {
        let too_long = || ClientError::BadReply(format!("it is over {}", format_bytes(limit)));
        if self.incoming.size_hint().lower() > limit {
            return Err(too_long());
        }
        let mut whole = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if (whole.len() + chunk.len()) as u64 > limit {
                return Err(too_long());
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    }
}
