//! The TLS port. A connection here has no rights but those of the token in each request.

use std::{collections::HashMap, convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use axum::Router;
use orch_client::{Address, tls::tune};
use orch_core::Name;
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, lookup_host},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Origin, places::Places, serve_connection};
use crate::{
    ClusterKey,
    security::tls::{Certificates, OwnCertificate},
};

const BACKLOG: u32 = 4096;
const MAX_CONNECTIONS: u64 = 65_536;
const MAX_PEER_CONNECTIONS: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Certificates kept, one for each of this machine's addresses that clients have come to.
const MAX_CERTIFICATES: usize = 64;
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct ListenConfig {
    pub address: Address,
    /// Shown to clients other than orch's own.
    pub certificate: Option<OwnCertificate>,
    /// From one IP address, in place of the default.
    pub max_peer_connections: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {0}: {1}")]
    Bind(Address, io::Error),
    #[error("{0}")]
    Certificate(String),
}

pub(crate) struct Listener {
    listener: TcpListener,
    certificates: Certificates,
    max_peer_connections: Option<usize>,
}

impl Listener {
    pub(crate) async fn bind(
        config: &ListenConfig,
        key: &ClusterKey,
        server: &Name,
    ) -> Result<Listener, ListenError> {
        let ListenConfig { address, certificate, max_peer_connections } = config;
        let uname = rustix::system::uname();
        let names = [&address.host, server.as_str(), &uname.nodename().to_string_lossy()];
        let certificates = Certificates::new(key, &names, certificate.as_ref())
            .map_err(ListenError::Certificate)?;
        let bind = async {
            let mut found = lookup_host((address.host.as_str(), address.port)).await?;
            let first = found.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
            let socket = if first.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(first)?;
            tracing::info!("listening on https://{}", socket.local_addr()?);
            socket.listen(BACKLOG)
        };
        let listener = bind.await.map_err(|cause| ListenError::Bind(address.clone(), cause))?;
        Ok(Listener { listener, certificates, max_peer_connections: *max_peer_connections })
    }

    /// Without a listener it does nothing, for ever.
    pub(crate) async fn serve(
        listener: Option<&Listener>,
        routes: Router,
        close: &CancellationToken,
    ) -> Infallible {
        let Some(this) = listener else { return std::future::pending().await };
        // The rest is for the log's files and the socket, which must work during a flood.
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = MAX_CONNECTIONS.min(files / 4 * 3) as usize;
        let per_peer = this.max_peer_connections.unwrap_or(MAX_PEER_CONNECTIONS.min(limit / 4 * 3));
        let places = Places::new(limit, per_peer);
        let (mut acceptors, mut next_warning) = (HashMap::new(), Instant::now());
        loop {
            let (stream, peer, acceptor) = match this.accept(&mut acceptors).await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let place = match places.take(peer) {
                Ok(place) => place,
                Err(limit) => {
                    if Instant::now() >= next_warning {
                        next_warning = Instant::now() + WARN_EVERY;
                        tracing::warn!("refusing connections {limit}");
                    }
                    continue;
                }
            };
            let (routes, close) = (routes.clone(), close.clone());
            tokio::spawn(async move {
                match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
                    Ok(Ok(stream)) => {
                        let origin = Origin::Network { _place: Arc::new(place) };
                        serve_connection(stream, routes, origin, close)
                    }
                    Ok(Err(error)) => tracing::debug!("a handshake failed: {error}"),
                    Err(_) => tracing::debug!("a handshake took too long"),
                }
            });
        }
    }

    async fn accept(
        &self,
        acceptors: &mut HashMap<IpAddr, TlsAcceptor>,
    ) -> io::Result<(TcpStream, IpAddr, TlsAcceptor)> {
        let (stream, peer) = self.listener.accept().await?;
        tune(&stream)?;
        let address = stream.local_addr()?.ip();
        if acceptors.len() > MAX_CERTIFICATES {
            acceptors.clear();
        }
        let made = acceptors.entry(address).or_insert_with(|| self.certificates.acceptor(address));
        Ok((stream, peer.ip(), made.clone()))
    }
}
