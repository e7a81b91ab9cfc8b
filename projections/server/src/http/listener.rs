//! The ports. A connection here has no rights but those of the token in each request.

use std::{collections::HashMap, convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use axum::Router;
use futures_util::future::join_all;
use orch_client::{Address, tls::tune};
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Origin, consul, nomad, places::Places, ports::Api, serve_connection};
use crate::{
    membership::Site,
    runtime::node::Node,
    security::{
        keyring::Keyring,
        tls::{Certificates, OwnCertificate},
    },
};

const MAX_CONNECTIONS: u64 = 65_536;
const MAX_PEER_CONNECTIONS: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Certificates kept, one for each of this machine's addresses that clients have come to.
const MAX_CERTIFICATES: usize = 64;
const WARN_EVERY: Duration = Duration::from_secs(60);

/// With no address, nothing listens on the network.
#[derive(Clone, Debug, Default)]
pub struct ListenConfig {
    /// For orch's own API.
    pub address: Option<Address>,
    pub nomad: Option<Address>,
    pub consul: Option<Address>,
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

/// They share one limit on connections.
pub(crate) struct Listeners {
    all: Vec<Listener>,
    max_peer_connections: Option<usize>,
}

struct Listener {
    api: Api,
    listener: TcpListener,
    /// None for plain HTTP.
    certificates: Option<Certificates>,
    keys: Keyring,
}

impl Listeners {
    pub(crate) async fn bind(config: &ListenConfig, node: &Node) -> Result<Self, ListenError> {
        let ListenConfig { address, nomad, consul, certificate, max_peer_connections } = config;
        let mut all = Vec::new();
        for (api, address) in [(Api::Own, address), (Api::Nomad, nomad), (Api::Consul, consul)] {
            if let Some(address) = address {
                all.push(Listener::bind(api, address, certificate.as_ref(), node).await?);
            }
        }
        Ok(Listeners { all, max_peer_connections: *max_peer_connections })
    }

    /// `own` has the routes of orch's own API.
    pub(crate) async fn serve(
        &self,
        node: &Arc<Node>,
        own: Router,
        close: &CancellationToken,
    ) -> Infallible {
        // The rest is for the log's files and the socket, which must work during a flood.
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = MAX_CONNECTIONS.min(files / 4 * 3) as usize;
        let per_peer = self.max_peer_connections.unwrap_or(MAX_PEER_CONNECTIONS.min(limit / 4 * 3));
        let places = Places::new(limit, per_peer);
        let serving = self.all.iter().map(|listener| {
            let routes = match listener.api {
                Api::Own => own.clone(),
                Api::Nomad => nomad::routes(node.clone()),
                Api::Consul => consul::routes(node.clone()),
            };
            listener.serve(routes, &places, close)
        });
        join_all(Vec::from_iter(serving)).await;
        std::future::pending().await
    }
}

impl Listener {
    async fn bind(
        api: Api,
        address: &Address,
        certificate: Option<&OwnCertificate>,
        node: &Node,
    ) -> Result<Listener, ListenError> {
        let uname = rustix::system::uname();
        let names = [&address.host, node.name.as_str(), &uname.nodename().to_string_lossy()];
        let certificates =
            Certificates::new(&names, certificate).map_err(ListenError::Certificate)?;
        let (bound, listener) = node.membership.lasting.ports.bind(api, address).await?;
        if api == Api::Own {
            node.membership.settle_at(Site::new(address, bound));
        }
        // Nomad's and Consul's clients expect plain HTTP, and here no token leaves the machine.
        let is_plain = api != Api::Own && bound.ip().to_canonical().is_loopback();
        let scheme = if is_plain { "http" } else { "https" };
        match api {
            Api::Own => tracing::info!("listening on {scheme}://{bound}"),
            Api::Nomad => tracing::info!("Nomad's API is at {scheme}://{bound}"),
            Api::Consul => tracing::info!("Consul's API is at {scheme}://{bound}"),
        }
        Ok(Listener {
            api,
            listener,
            certificates: (!is_plain).then_some(certificates),
            keys: node.keys.clone(),
        })
    }

    async fn serve(
        &self,
        routes: Router,
        places: &Arc<Places>,
        close: &CancellationToken,
    ) -> Infallible {
        let (mut acceptors, mut next_warning) = (HashMap::new(), Instant::now());
        loop {
            let (stream, peer, acceptor) = match self.accept(&mut acceptors).await {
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
            let origin = Origin::Network { _place: Arc::new(place) };
            let Some(acceptor) = acceptor else {
                serve_connection(stream, routes, origin, close);
                continue;
            };
            tokio::spawn(async move {
                match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
                    Ok(Ok(stream)) => serve_connection(stream, routes, origin, close),
                    Ok(Err(error)) => tracing::debug!("a handshake failed: {error}"),
                    Err(_) => tracing::debug!("a handshake took too long"),
                }
            });
        }
    }

    async fn accept(
        &self,
        acceptors: &mut HashMap<(u32, IpAddr), TlsAcceptor>,
    ) -> io::Result<(TcpStream, IpAddr, Option<TlsAcceptor>)> {
        let (stream, peer) = self.listener.accept().await?;
        tune(&stream)?;
        let Some(certificates) = &self.certificates else { return Ok((stream, peer.ip(), None)) };
        let address = stream.local_addr()?.ip();
        if acceptors.len() > MAX_CERTIFICATES {
            acceptors.clear();
        }
        let key = self.keys.current();
        let made = acceptors
            .entry((key.number(), address))
            .or_insert_with(|| certificates.acceptor(&key, address));
        Ok((stream, peer.ip(), Some(made.clone())))
    }
}
