//! A cluster that is made with `--join`: who is in it, and where its log is.
//!
//! Its members are in the log. Where the log is cannot be, so each server keeps that in a file, and
//! hears of a move from the others. One server has the log in RocksDB. With two, the first runs one
//! NATS node. From three on each runs a node, and NATS itself takes nodes in and out.

pub(crate) mod admission;
pub(crate) mod gossip;
pub(crate) mod joining;
mod leaving;
pub(crate) mod moves;
pub(crate) mod recovery;
mod replicas;
pub(crate) mod seat;
pub(crate) mod status;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use orch_api::{LogHome, Roster};
use orch_client::Address;
use orch_core::{Actor, ClusterMember, Command, Name, Request, State};
use seat::Seat;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    ClusterKey, nats,
    runtime::{node::Node, supervisor::Lasting},
    security::random,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// In NATS, so that the other servers can still read the event that has the new one.
const OLD_KEY_LASTS: Duration = Duration::from_secs(1);

/// Where this server listens.
#[derive(Clone)]
pub(crate) struct Site {
    /// As `--listen` gives it, unless that stands for all addresses.
    pub host: Option<String>,
    pub ip: IpAddr,
    pub port: Option<u16>,
}

impl Site {
    const LOOPBACK: Site = Site { host: None, ip: IpAddr::V4(Ipv4Addr::LOCALHOST), port: None };

    pub(crate) fn new(given: &Address, bound: SocketAddr) -> Self {
        let host = (!bound.ip().is_unspecified()).then(|| given.host.clone());
        Site { host, ip: bound.ip(), port: Some(bound.port()) }
    }

    /// At which this machine reaches itself.
    pub(crate) fn local_ip(&self) -> IpAddr {
        match self.ip {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        }
    }

    /// A new member. `host` serves if it listens on all addresses.
    fn member(&self, data_dir: &Path, name: &Name, host: String) -> io::Result<ClusterMember> {
        let [nats_port, route_port] = nats::ports::of(data_dir, self.ip, self.port)?;
        Ok(ClusterMember {
            name: name.clone(),
            id: u32::from_be_bytes(*random::bytes().first_chunk().expect("there are more")),
            host: self.host.clone().unwrap_or(host),
            port: self.port.unwrap_or_default(),
            nats_port,
            route_port,
        })
    }
}

/// What is done once this server has stopped, before it starts again.
pub(crate) enum Next {
    Restart,
    Move(moves::Move),
}

pub(crate) struct Membership {
    pub data_dir: PathBuf,
    /// As of this server's start. None unless it has joined a cluster, or been joined.
    pub home: Option<LogHome>,
    /// The key that NATS is set up for. It follows the cluster key after a moment.
    pub nats_key: watch::Sender<ClusterKey>,
    pub feeders: nats::subscribers::Feeders,
    pub lasting: Arc<Lasting>,
    /// The roster has changed.
    pub changed: Notify,
    /// This server is to stop, for [`Membership::take_next`].
    pub ending: CancellationToken,
    seat: Mutex<Option<Seat>>,
    site: OnceLock<Site>,
    own: OnceLock<ClusterMember>,
    next: Mutex<Option<Next>>,
    system: replicas::Clients,
}

impl Membership {
    pub(crate) fn new(
        data_dir: &Path,
        seat: Option<Seat>,
        nats_key: ClusterKey,
        lasting: Arc<Lasting>,
    ) -> Self {
        Membership {
            data_dir: data_dir.into(),
            home: seat.as_ref().map(|seat| seat.roster.home.clone()),
            nats_key: watch::Sender::new(nats_key),
            feeders: Default::default(),
            lasting,
            changed: Notify::new(),
            ending: CancellationToken::new(),
            seat: Mutex::new(seat),
            site: OnceLock::new(),
            own: OnceLock::new(),
            next: Mutex::default(),
            system: replicas::Clients::default(),
        }
    }

    fn seat(&self) -> MutexGuard<'_, Option<Seat>> {
        self.seat.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn settle_at(&self, site: Site) {
        self.site.get_or_init(|| site);
    }

    pub(crate) fn site(&self) -> Site {
        self.site.get().cloned().unwrap_or(Site::LOOPBACK)
    }

    /// This server, where it listens now. It may read the disk.
    pub(crate) fn own(&self, name: &Name) -> io::Result<ClusterMember> {
        if let Some(own) = self.own.get() {
            return Ok(own.clone());
        }
        let (site, known) = (self.site(), self.seat().as_ref().map(|seat| seat.own.clone()));
        let host = match &known {
            Some(known) => known.host.clone(),
            None if site.ip.is_loopback() => site.ip.to_string(),
            None => rustix::system::uname().nodename().to_string_lossy().into_owned(),
        };
        let mut own = site.member(&self.data_dir, name, host)?;
        own.id = known.map_or(own.id, |known| known.id);
        Ok(self.own.get_or_init(|| own).clone())
    }

    /// A server without others has the number of the home that it would begin.
    pub(crate) fn home_number(&self) -> u64 {
        self.home.as_ref().map_or(0, |home| home.number)
    }

    pub(crate) fn roster(&self) -> Option<Roster> {
        self.seat().as_ref().map(|seat| seat.roster.clone())
    }

    pub(crate) fn others(&self) -> Vec<ClusterMember> {
        self.seat().as_ref().map(Seat::others).unwrap_or_default()
    }

    /// Of the members' APIs.
    pub(crate) fn addresses_at(&self, state: &State) -> Vec<String> {
        self.roster_at(state)
            .iter()
            .flat_map(|it| &it.members)
            .map(ClusterMember::address)
            .collect()
    }

    /// The roster with the state's members, if those are newer.
    fn roster_at(&self, state: &State) -> Option<Roster> {
        let roster = self.roster()?;
        let is_newer = state.next_seq() > roster.next_seq && !state.members().eq(&roster.members);
        let (members, next_seq) = (state.members().cloned().collect(), state.next_seq());
        Some(if is_newer { Roster { members, next_seq, ..roster } } else { roster })
    }

    pub(crate) fn is_removed(&self, state: &State) -> bool {
        let seats = self.roster_at(state).zip(self.seat().clone());
        seats.is_some_and(|(roster, seat)| Seat { roster, ..seat }.is_removed())
    }

    /// The log is moved only by a server that alone may lead, so no other can add to the old one.
    pub(crate) fn may_lead(&self, state: &State) -> bool {
        let Some(Roster { home, members, .. }) = self.roster_at(state) else { return true };
        self.seat().as_ref().is_some_and(|Seat { own, .. }| {
            members.iter().any(|it| it.is(own)) && (home.is_replicated || home.keeper == own.name)
        })
    }

    /// Keeps a roster if it is newer than its own. It writes to the disk.
    fn adopt(&self, roster: Roster) -> io::Result<()> {
        let mut seat = self.seat();
        let age = |it: &Roster| (it.home.number, it.next_seq);
        let Some(old) = seat.as_ref().filter(|it| age(&it.roster) < age(&roster)) else {
            return Ok(());
        };
        let new = Seat { roster, ..old.clone() };
        new.save(&self.data_dir)?;
        // Clients of NATS are made at the start.
        let keeper = |it: &Seat| {
            let Roster { home, members, .. } = &it.roster;
            let is_used = |it: &&ClusterMember| !home.is_replicated && it.name == home.keeper;
            (home.number, members.iter().find(is_used).map(|it| it.at(it.nats_port)))
        };
        if keeper(old) != keeper(&new) {
            self.end(Next::Restart);
        }
        *seat = Some(new);
        self.changed.notify_one();
        Ok(())
    }

    /// The first cause counts.
    pub(crate) fn end(&self, next: Next) {
        self.next.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(next);
        self.ending.cancel();
    }

    pub(crate) fn take_next(&self) -> Option<Next> {
        self.next.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// Runs until it is dropped.
pub(crate) async fn keep(node: Arc<Node>) {
    if node.membership.home.is_none() {
        return follow_key(&node).await;
    }
    tokio::join!(
        follow_key(&node),
        follow_log(&node),
        announce_address(&node),
        gossip::keep(&node),
        replicas::keep(&node),
        moves::watch(&node),
        leaving::watch(&node),
    );
}

/// NATS reads its new settings, and drops the clients and nodes that logged in under the old key.
async fn follow_key(node: &Node) {
    let (mut keys, membership) = (node.keys.subscribe(), &node.membership);
    while keys.wait_for(|key| *key != *membership.nats_key.borrow()).await.is_ok() {
        if membership.home.is_some() {
            sleep(OLD_KEY_LASTS).await;
        }
        membership.nats_key.send_replace(node.key());
        membership.changed.notify_one();
    }
}

fn adopt(node: &Node, roster: Roster) {
    if let Err(error) = tokio::task::block_in_place(|| node.membership.adopt(roster)) {
        tracing::warn!("cannot save the cluster's members: {error}");
    }
}

async fn follow_log(node: &Node) {
    loop {
        let roster = node.membership.roster_at(&node.committed().state);
        if let Some(roster) = roster.filter(|it| Some(it) != node.membership.roster().as_ref()) {
            adopt(node, roster);
        }
        sleep(LOOK_EVERY).await;
    }
}

/// After a change of `--listen`.
async fn announce_address(node: &Node) {
    let Ok(own) = node.membership.own(&node.name) else { return };
    let is_stale = |roster: Roster| roster.members.iter().any(|it| it.is(&own) && *it != own);
    while node.membership.roster().is_some_and(is_stale) {
        if node.catch_up_for_read().await && node.committed().state.members().any(|it| it.is(&own))
        {
            let command = Command::AdmitServer { member: own.clone().into(), founder: None };
            drop(node.command(Request::new(Actor::LEADER, command)).await);
        }
        sleep(LOOK_EVERY * 4).await;
    }
}
