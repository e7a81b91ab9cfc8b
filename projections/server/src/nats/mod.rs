//! The NATS node that orch runs. Its files follow from the cluster key, the roster and the state,
//! and it is told to read them again when one of them changes.

mod accounts;
mod certificates;
mod config;
pub(crate) mod ports;
pub(crate) mod process;
pub(crate) mod subscribers;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub(crate) use accounts::User;
pub(crate) use config::node_name;
use orch_core::ClusterMember;
use orch_log::NatsConfig;
use process::Launch;
use tokio::time::sleep;

use crate::{runtime::node::Node, store::replace_file};

/// In the data folder.
pub(crate) const FOLDER: &str = "nats";
const CA_FILE: &str = "ca.pem";
const LOOK_EVERY: Duration = Duration::from_millis(250);

fn folder(node: &Node) -> PathBuf {
    node.membership.data_dir.join(FOLDER)
}

/// Where the node keeps the streams of one [`orch_api::LogHome`].
pub(crate) fn store_of(data_dir: &Path, home: u64) -> PathBuf {
    data_dir.join(FOLDER).join(format!("store-{home}"))
}

/// Whether this server uses a NATS of orch's own. Once it does, it does so until it ends.
pub(crate) fn is_wanted(node: &Node) -> bool {
    node.membership.home.is_some()
        || node.membership.lasting.nats.is_started()
        || (node.cluster.is_none() && subscribers::all(&node.committed().state).next().is_some())
}

/// Brings the files and the process up to date. It writes to the disk, and may wait for NATS to stop.
pub(crate) fn configure(node: &Node) -> io::Result<()> {
    let (membership, folder) = (&node.membership, folder(node));
    let process = &membership.lasting.nats;
    let mut made = process.configuring();
    let own = membership.own(&node.name)?;
    let (home, ip) = (membership.home_number(), membership.site().ip);
    let has_node =
        membership.home.as_ref().is_none_or(|it| it.is_replicated || it.keeper == own.name);
    let is_replicated = membership.home.as_ref().is_some_and(|home| home.is_replicated);
    let launch = Launch { folder: folder.clone(), home, is_replicated, ip };
    if !has_node || !process.runs_as(&launch) {
        process.stop();
    }
    let mut peers = membership.others();
    peers.push(own.clone());
    let state = &node.committed().state;
    let key = &membership.nats_key.borrow().clone();
    let names = [own.host.clone(), ip.to_string()];
    made.take_if(|it| !it.are_for(key, &names));
    let made = made.get_or_insert_with(|| certificates::make(key, names));
    let settings = config::render(key, state, &launch, &own, &peers);
    let mut has_changed = false;
    for (name, text) in [
        (CA_FILE, &made.ca),
        (config::CERTIFICATE_FILE, &made.certificate),
        (config::KEY_FILE, &made.key),
        (config::FILE, &settings),
    ] {
        has_changed |= replace_file(&folder.join(name), text.as_bytes())?;
    }
    if has_node {
        process.run(launch, has_changed);
    }
    Ok(())
}

/// Keeps the node in step with the state, for ever.
pub(crate) async fn keep(node: Arc<Node>) {
    let (mut commits, mut last_problem) = (node.commits(), None);
    loop {
        if is_wanted(&node) {
            let node = node.clone();
            let done = tokio::task::spawn_blocking(move || configure(&node)).await;
            let problem = done.ok().and_then(Result::err).map(|error| error.to_string());
            if let Some(new) = problem.as_ref().filter(|_| problem != last_problem) {
                tracing::error!("cannot write the settings of NATS: {new}");
            }
            last_problem = problem;
        }
        sleep(LOOK_EVERY).await;
        if last_problem.is_none() {
            tokio::select! {
                _ = commits.changed() => {}
                () = node.membership.changed.notified() => {}
            }
        }
    }
}

/// The members that have a node, or this server if it is alone.
fn nodes(node: &Node) -> Vec<ClusterMember> {
    match node.membership.roster() {
        Some(roster) => {
            let has_node =
                |it: &ClusterMember| roster.home.is_replicated || it.name == roster.home.keeper;
            roster.members.iter().filter(|it| has_node(it)).cloned().collect()
        }
        None => node.membership.own(&node.name).into_iter().collect(),
    }
}

/// A server uses its own node if it has one, so that it loses NATS only with its machine.
fn client_config(node: &Node, (user, password): (String, String)) -> NatsConfig {
    let membership = &node.membership;
    let keeper = membership.home.as_ref().filter(|it| !it.is_replicated && it.keeper != node.name);
    let place = match keeper {
        Some(_) => nodes(node).into_iter().next(),
        None => membership
            .own(&node.name)
            .ok()
            .map(|own| ClusterMember { host: membership.site().local_ip().to_string(), ..own }),
    };
    let url = |it: ClusterMember| format!("tls://{user}:{password}@{}", it.at(it.nats_port));
    let ca = Some(folder(node).join(CA_FILE));
    NatsConfig { urls: place.into_iter().map(url).collect(), ca, ..NatsConfig::default() }
}

pub(crate) fn config_for(node: &Node, user: User) -> NatsConfig {
    client_config(
        node,
        user.login(&node.membership.nats_key.borrow(), node.membership.home_number()),
    )
}

/// For as long as it takes: a refusal only means that the node has yet to read its new settings.
pub(crate) async fn connect(node: &Node, user: User) -> async_nats::Client {
    let (mut commits, mut last_problem) = (node.commits(), None);
    // Its account is always new to NATS at first, and may be gone at any time.
    let is_feeder = matches!(user, User::Feeder(_));
    loop {
        if node.membership.home.is_some() || node.membership.lasting.nats.is_started() {
            let (key, home) = (node.membership.nats_key.subscribe(), node.membership.home_number());
            let login = move || user.login(&key.borrow(), home);
            match config_for(node, user).connect_as(login, is_feeder.then_some(1)).await {
                Ok(client) => return client,
                Err(error) if is_feeder || last_problem.as_ref() == Some(&error) => {}
                Err(error) => tracing::warn!("waiting for NATS: {}", last_problem.insert(error)),
            }
        } else if !is_wanted(node) {
            let _ = commits.changed().await;
        }
        sleep(LOOK_EVERY).await;
    }
}
