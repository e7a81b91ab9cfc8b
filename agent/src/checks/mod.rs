//! Carries out the probes that the reconciler orders.
//!
//! A probe contacts its instance's port on this host, or the address that its check gives, and
//! nothing else: no proxy is used and no redirect is followed.

mod command;
mod grpc;
mod http;
pub(crate) mod tls;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use orch_core::spec::Probe;
use orch_reconciler::{ProbeId, ProbeOrder, ProbeTarget};
use tokio::{net::TcpStream, task::JoinSet};

use crate::{
    daemon::fair_share::Turns,
    drivers::{Driver, Drivers},
    prepare::AttemptSecrets,
};

/// The others wait their turn, which does not count against their timeout.
static PROBES: Turns = Turns::new(256);

type Outcome = Result<(), String>;

pub(crate) struct Prober {
    /// Where a task may listen, in the order to try.
    addresses: Arc<[IpAddr]>,
    /// At most one for each check of each run.
    running: JoinSet<(ProbeId, Outcome)>,
}

impl Prober {
    pub(crate) fn new(host_address: Option<IpAddr>) -> Self {
        let all =
            [Some(Ipv4Addr::LOCALHOST.into()), host_address, Some(Ipv6Addr::LOCALHOST.into())];
        let mut addresses: Vec<IpAddr> = all.into_iter().flatten().collect();
        addresses.dedup();
        Prober { addresses: addresses.into(), running: JoinSet::new() }
    }

    pub(crate) fn start(&mut self, order: ProbeOrder, secrets: AttemptSecrets, drivers: &Drivers) {
        let (addresses, drivers) = (self.addresses.clone(), drivers.clone());
        self.running.spawn(async move {
            let _turn = PROBES.take(&order.namespace).await;
            let probe = async {
                let reach = || reach(&order, &addresses, &drivers);
                match &secrets.restore_in(order.probe.clone()).await {
                    Probe::Command(command) => command::run(&drivers, order.run, command).await,
                    Probe::Tcp { .. } => reach().await.map(drop),
                    Probe::Http(request) => http::ask(reach().await?, order.name(), request).await,
                    Probe::Grpc(request) => grpc::ask(reach().await?, order.name(), request).await,
                }
            };
            let outcome = tokio::time::timeout(order.timeout.into(), probe).await;
            (order.id, outcome.unwrap_or_else(|_| Err(format!("no answer in {}", order.timeout))))
        });
    }

    /// Waits for a probe to finish. None if one has panicked.
    pub(crate) async fn finished(&mut self) -> Option<(ProbeId, Outcome)> {
        match self.running.join_next().await {
            Some(joined) => joined.ok(),
            None => std::future::pending().await,
        }
    }
}

async fn reach(order: &ProbeOrder, own: &[IpAddr], drivers: &Drivers) -> Result<TcpStream, String> {
    // An engine's proxy accepts a connection whether or not anything listens behind it.
    let passes_proxy = matches!(order.probe, Probe::Tcp { .. })
        && matches!(order.target, ProbeTarget::Host | ProbeTarget::Network(_));
    if passes_proxy && let Some(inside) = drivers.destination(order.run, order.port).await {
        return connect(&[inside.ip()], inside.port()).await;
    }
    match &order.target {
        ProbeTarget::Host => connect(own, order.port).await,
        ProbeTarget::Inside(port) => match drivers.own_address(order.run).await {
            Some(address) => connect(&[address], *port).await,
            None => connect(own, order.port).await,
        },
        ProbeTarget::Network(name) | ProbeTarget::Named(name) => {
            let found = tokio::net::lookup_host((name.as_str(), order.port)).await;
            let found = found.map_err(|error| format!("cannot look {name} up: {error}"))?;
            connect(&Vec::from_iter(found.map(|it| it.ip())), order.port).await
        }
    }
}

async fn connect(addresses: &[IpAddr], port: u16) -> Result<TcpStream, String> {
    let mut first_error = None;
    for address in addresses {
        match TcpStream::connect((*address, port)).await {
            // With no listener, Linux may pick the same port for this end and connect it to itself.
            Ok(stream) if stream.local_addr().ok() == stream.peer_addr().ok() => {
                // A reset leaves no TIME_WAIT on the port, which the task has yet to bind.
                let _ = stream.set_zero_linger();
            }
            Ok(stream) => return Ok(stream),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(match first_error.filter(|error| error.kind() != io::ErrorKind::ConnectionRefused) {
        Some(error) => format!("cannot connect to port {port}: {error}"),
        None => format!("nothing listens on port {port}"),
    })
}
