//! One server: how a connection to it is made and kept, and whether it still answers.

use std::{
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use orch_api::SOCKET_FILE;
use rustix::fs::{Mode, OFlags};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::rustls::ClientConfig;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Address, ClientError, client::PATIENCE_AMONG_SEVERAL, tls};

const MAX_IDLE_CONNECTIONS: usize = 64;
/// For TCP and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// While replies are awaited.
const PING_EVERY: Duration = Duration::from_secs(1);
/// `sun_path`, less its closing NUL.
const MAX_SOCKET_PATH_BYTES: usize = 107;

pub(crate) type Connection = SendRequest<Full<Bytes>>;

#[derive(Debug)]
pub(crate) enum Place {
    Folder(PathBuf),
    Remote { address: Address, tls: Arc<ClientConfig>, ping: Box<Ping> },
}

/// Tells a server that is slow or has nothing to say from one that is frozen or cut off.
#[derive(Clone, Debug)]
pub(crate) struct Ping {
    pub request: Request<Full<Bytes>>,
    pub patience: Duration,
    /// There are other servers, so one that has lost touch with its cluster is given up too.
    pub is_choosy: bool,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    place: Place,
    idle: Mutex<Vec<Connection>>,
    watchdog: Mutex<Weak<Watchdog>>,
}

/// Pings a server for as long as anyone holds it.
#[derive(Debug)]
pub(crate) struct Watchdog {
    gave_up: CancellationToken,
    patience: Duration,
    _pinging: AbortOnDropHandle<()>,
}

impl Watchdog {
    /// The result of `work`, unless the server is given up first.
    pub(crate) async fn guard<T>(
        watchdog: Option<&Watchdog>,
        work: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T, ClientError> {
        let Some(watchdog) = watchdog else { return work.await };
        tokio::select! {
            biased;
            result = work => result,
            () = watchdog.gave_up.cancelled() => Err(ClientError::Silent(watchdog.patience)),
        }
    }
}

impl Endpoint {
    pub(crate) fn new(place: Place) -> Arc<Self> {
        Arc::new(Endpoint { place, idle: Mutex::default(), watchdog: Mutex::default() })
    }

    pub(crate) fn is_at(&self, wanted: &Address) -> bool {
        matches!(&self.place, Place::Remote { address, .. } if address == wanted)
    }

    /// Another server of the same cluster.
    pub(crate) fn sibling(&self, address: Address) -> Option<Arc<Self>> {
        let Place::Remote { tls, ping, .. } = &self.place else { return None };
        let ping = Ping { patience: PATIENCE_AMONG_SEVERAL, is_choosy: true, ..Ping::clone(ping) };
        Some(Endpoint::new(Place::Remote { address, tls: tls.clone(), ping: Box::new(ping) }))
    }

    pub(crate) async fn connect(&self) -> Result<Connection, ClientError> {
        match &self.place {
            Place::Folder(data_dir) => speak_http(connect_to_folder(data_dir).await?).await,
            Place::Remote { address, tls, .. } => {
                let connected = timeout(CONNECT_TIMEOUT, tls::connect(address, tls.clone())).await;
                let stream = connected.map_err(|_| ClientError::Unreachable {
                    address: address.to_string(),
                    cause: io::ErrorKind::TimedOut.into(),
                })?;
                speak_http(stream?).await
            }
        }
    }

    pub(crate) async fn take_idle(&self) -> Option<Connection> {
        // Lets the connections' tasks notice a server that has gone.
        tokio::task::yield_now().await;
        loop {
            let mut connection = lock(&self.idle).pop()?;
            if connection.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }

    pub(crate) fn keep(&self, connection: Connection) {
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }

    pub(crate) fn close_idle(&self) {
        lock(&self.idle).clear();
    }

    /// None for a socket, which has no network to fail and no other server to turn to.
    pub(crate) fn watchdog(self: &Arc<Self>) -> Option<Arc<Watchdog>> {
        let Place::Remote { ping, .. } = &self.place else { return None };
        let mut shared = lock(&self.watchdog);
        let running = shared.upgrade().filter(|watchdog| !watchdog.gave_up.is_cancelled());
        let watchdog = running.unwrap_or_else(|| {
            let gave_up = CancellationToken::new();
            let pinging = self.clone().ping_until_silent(ping.clone(), gave_up.clone());
            let _pinging = AbortOnDropHandle::new(tokio::spawn(pinging));
            Arc::new(Watchdog { gave_up, patience: ping.patience, _pinging })
        });
        *shared = Arc::downgrade(&watchdog);
        Some(watchdog)
    }

    async fn ping_until_silent(self: Arc<Self>, ping: Box<Ping>, gave_up: CancellationToken) {
        loop {
            sleep(PING_EVERY).await;
            let started = Instant::now();
            match timeout(ping.patience, self.ping(&ping.request)).await {
                Ok(Some(StatusCode::SERVICE_UNAVAILABLE)) if ping.is_choosy => break,
                Ok(Some(_)) => {}
                // It is this process that stood still, as when its output is not read.
                _ if started.elapsed() > ping.patience + PING_EVERY / 2 => {}
                _ => break,
            }
        }
        self.close_idle();
        gave_up.cancel();
    }

    async fn ping(&self, request: &Request<Full<Bytes>>) -> Option<StatusCode> {
        let ask = async |mut connection: Connection| {
            let reply: Response<Incoming> = connection.send_request(request.clone()).await.ok()?;
            let status = reply.status();
            reply.collect().await.ok()?;
            self.keep(connection);
            Some(status)
        };
        if let Some(kept) = self.take_idle().await
            && let Some(status) = ask(kept).await
        {
            return Some(status);
        }
        ask(self.connect().await.ok()?).await
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<Connection, ClientError> {
    let (connection, driver) =
        http1::handshake(TokioIo::new(stream)).await.map_err(ClientError::broken)?;
    // Its errors reach whoever waits for a reply.
    tokio::spawn(driver.with_upgrades());
    Ok(connection)
}

async fn connect_to_folder(data_dir: &Path) -> Result<UnixStream, ClientError> {
    let socket = data_dir.join(SOCKET_FILE);
    let connect = async {
        if socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
            return UnixStream::connect(&socket).await;
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::open(data_dir, flags, Mode::empty())?;
        UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd())).await
    };
    connect.await.map_err(|cause| {
        let address = socket.display().to_string();
        match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                ClientError::NoServer { address }
            }
            _ => ClientError::Connect { address, cause },
        }
    })
}
