//! Answers DNS questions about services from this server's copy of the state. It never recurses or
//! forwards.

mod consul;
mod zone;

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::{sleep, timeout},
};
pub use zone::Domain;
use zone::{Carrier, Zone};

use crate::runtime::node::Node;

const MAX_QUERY_BYTES: usize = 4096;
/// Past this, a new connection waits for another to end.
const MAX_CONNECTIONS: usize = 128;
/// For one question and its answer over TCP, and so also for an idle connection.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct DnsConfig {
    pub address: SocketAddr,
    pub domain: Domain,
}

pub(crate) struct Dns {
    udp: UdpSocket,
    tcp: TcpListener,
    zone: Arc<Zone>,
}

impl Dns {
    pub(crate) async fn bind(config: &DnsConfig) -> io::Result<Dns> {
        let tcp = TcpListener::bind(config.address).await?;
        let udp = UdpSocket::bind(tcp.local_addr()?).await?;
        tracing::info!("answering DNS on {}", tcp.local_addr()?);
        Ok(Dns { udp, tcp, zone: Arc::new(Zone::new(config.domain.clone())) })
    }

    pub(crate) async fn serve(self, node: Arc<Node>) -> Infallible {
        self.zone.is_loaded.store(node.committed().head.records > 0, Ordering::Relaxed);
        tokio::select! {
            never = self.serve_udp(&node) => never,
            never = self.serve_tcp(&node) => never,
            never = self.wait_for_history(&node) => never,
        }
    }

    /// A server that starts with an empty copy would deny every name until it has caught up.
    async fn wait_for_history(&self, node: &Node) -> Infallible {
        if !self.zone.is_loaded.load(Ordering::Relaxed) {
            drop(node.commits().wait_for(|fold| fold.head.records > 0).await);
            while !node.catch_up_for_read().await {
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
        self.zone.is_loaded.store(true, Ordering::Relaxed);
        std::future::pending().await
    }

    async fn serve_udp(&self, node: &Node) -> Infallible {
        let mut query = vec![0; MAX_QUERY_BYTES];
        loop {
            let Ok((length, client)) = self.udp.recv_from(&mut query).await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let answer = self.zone.answer(&node.committed().state, &query[..length], Carrier::Udp);
            if let Some(answer) = answer {
                let _ = self.udp.send_to(&answer, client).await;
            }
        }
    }

    async fn serve_tcp(&self, node: &Arc<Node>) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            let Ok((mut stream, _)) = self.tcp.accept().await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let (node, zone) = (node.clone(), self.zone.clone());
            connections.spawn(async move {
                while let Ok(Ok(())) =
                    timeout(EXCHANGE_TIMEOUT, exchange(&mut stream, &node, &zone)).await
                {
                }
            });
        }
    }
}

/// Over TCP, each message comes after its length as 2 bytes.
async fn exchange(stream: &mut TcpStream, node: &Node, zone: &Zone) -> io::Result<()> {
    let mut query = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut query).await?;
    let answer = zone.answer(&node.committed().state, &query, Carrier::Tcp);
    let answer = answer.ok_or(io::ErrorKind::InvalidData)?;
    stream.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).await
}
