//! `nats.conf`. Its paths are relative to its folder, so that no path of the user's has to be quoted.

use std::net::SocketAddr;

use orch_core::{ClusterMember, State};

use super::{CA_FILE, User, accounts, process::Launch};
use crate::ClusterKey;

pub(super) const FILE: &str = "nats.conf";
pub(super) const CERTIFICATE_FILE: &str = "node.pem";
pub(super) const KEY_FILE: &str = "node.key";
pub(super) const LOG_FILE: &str = "nats.log";

/// By which NATS knows a member's node.
pub(crate) fn node_name(member: &ClusterMember) -> String {
    let plain = member.name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '-' });
    format!("{}-{:08x}", String::from_iter(plain.take(64)), member.id)
}

/// `peers` has this node too: a new cluster learns its size from the number of routes.
pub(super) fn render(
    key: &ClusterKey,
    state: &State,
    &Launch { home, is_replicated, ip, .. }: &Launch,
    own: &ClusterMember,
    peers: &[ClusterMember],
) -> String {
    let tls = format!("cert_file: {CERTIFICATE_FILE:?}, key_file: {KEY_FILE:?}, timeout: 10");
    // A name cannot be reloaded, and a server gets its ID only when a second one joins.
    let name = if is_replicated { node_name(own) } else { "orch".into() };
    let mut text = format!(
        r#"# orch writes this file, and undoes any change to it.
server_name: "{name}"
listen: "{listen}"
tls {{{tls}}}
authorization {{timeout: 10}}
ping_interval: "3s"
ping_max: 4
log_file: "{LOG_FILE}"
logfile_size_limit: 8MB
logfile_max_num: 2
jetstream {{store_dir: "store-{home}", sync_interval: always}}
{accounts}"#,
        listen = SocketAddr::new(ip, own.nats_port),
        accounts = accounts::render(key, state, home),
    );
    if is_replicated {
        let (user, password) = User::Route.login(key, home);
        let route = |it: &ClusterMember| {
            format!("{:?}", format!("nats://{user}:{password}@{}", it.at(it.route_port)))
        };
        text += &format!(
            r#"cluster {{
  name: "orch-{home}"
  listen: "{listen}"
  advertise: {advertise:?}
  no_advertise: true
  tls {{{tls}, ca_file: "{CA_FILE}"}}
  authorization {{user: "{user}", password: "{password}", timeout: 10}}
  routes: [{routes}]
}}
"#,
            listen = SocketAddr::new(ip, own.route_port),
            advertise = own.at(own.route_port),
            routes = Vec::from_iter(peers.iter().map(route)).join(", "),
        );
    }
    text
}
