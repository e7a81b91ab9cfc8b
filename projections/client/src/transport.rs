//! Connections: how one is made, and how it is kept for the next request.

use std::{
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, response::Parts};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;

use crate::{ClientError, api::SOCKET_FILE};

const MAX_IDLE_CONNECTIONS: usize = 64;
/// Longer than the longest wait for output that a server grants.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// `sun_path`, less its closing NUL.
const MAX_SOCKET_PATH_BYTES: usize = 107;

type Connection = SendRequest<Full<Bytes>>;

#[derive(Debug)]
pub(crate) struct Transport {
    data_dir: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

/// A reply's body. Once it is read to its end, its connection serves other requests.
#[derive(Debug)]
pub(crate) struct Body {
    incoming: Incoming,
    connection: Option<Connection>,
    transport: Arc<Transport>,
}

impl Transport {
    pub(crate) fn local(data_dir: PathBuf) -> Self {
        Transport { data_dir, idle: Mutex::default() }
    }

    /// Every request of the API is safe to repeat, so one that fails on a kept connection, which
    /// the server may have closed meanwhile, goes again on a new one.
    pub(crate) async fn send(
        self: &Arc<Self>,
        request: &Request<Full<Bytes>>,
    ) -> Result<(Parts, Body), ClientError> {
        let exchange = async {
            let Some(kept) = self.take_idle().await else {
                return self.send_on(self.connect().await?, request).await;
            };
            match self.send_on(kept, request).await {
                Ok(reply) => Ok(reply),
                Err(broken) => {
                    self.send_on(self.connect().await.map_err(|_| broken)?, request).await
                }
            }
        };
        let reply = tokio::time::timeout(REPLY_TIMEOUT, exchange).await;
        reply.unwrap_or(Err(ClientError::Silent(REPLY_TIMEOUT)))
    }

    async fn send_on(
        self: &Arc<Self>,
        mut connection: Connection,
        request: &Request<Full<Bytes>>,
    ) -> Result<(Parts, Body), ClientError> {
        let reply = connection.send_request(request.clone()).await.map_err(ClientError::broken)?;
        let (head, incoming) = reply.into_parts();
        Ok((head, Body { incoming, connection: Some(connection), transport: self.clone() }))
    }

    async fn take_idle(&self) -> Option<Connection> {
        // Lets the connections' tasks notice a server that has gone.
        tokio::task::yield_now().await;
        loop {
            let mut connection = self.idle().pop()?;
            if connection.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> Result<Connection, ClientError> {
        let stream = connect_in(&self.data_dir).await.map_err(|cause| {
            let address = self.data_dir.join(SOCKET_FILE).display().to_string();
            match cause.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                    ClientError::NoServer { address }
                }
                _ => ClientError::Connect { address, cause },
            }
        })?;
        let (connection, driver) =
            http1::handshake(TokioIo::new(stream)).await.map_err(ClientError::broken)?;
        // Its errors reach whoever waits for a reply.
        tokio::spawn(driver);
        Ok(connection)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn connect_in(data_dir: &Path) -> io::Result<UnixStream> {
    let socket = data_dir.join(SOCKET_FILE);
    if socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
        return UnixStream::connect(socket).await;
    }
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = rustix::fs::open(data_dir, flags, Mode::empty())?;
    UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd())).await
}

impl Body {
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ClientError> {
        while let Some(frame) = self.incoming.frame().await {
            if let Ok(bytes) = frame.map_err(ClientError::broken)?.into_data() {
                return Ok(Some(bytes));
            }
        }
        let mut idle = self.transport.idle();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.extend(self.connection.take());
        }
        Ok(None)
    }

    pub(crate) async fn bytes(mut self) -> Result<Vec<u8>, ClientError> {
        let mut whole = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    }
}
