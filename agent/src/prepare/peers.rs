//! A container's `/etc/hosts`, with the instances of its job that the engine cannot name.

use std::{
    fs::{self, File, Permissions},
    io,
    net::{IpAddr, SocketAddrV4},
    os::unix::fs::{FileExt, PermissionsExt},
    path::Path,
    sync::Arc,
};

use orch_core::{
    Name,
    spec::{Network, NetworkMode},
    state::instance_addresses::Peer,
};
use orch_reconciler::{
    Recipe,
    run::{Launch, Mount, Route},
};

use super::{blocking, known::Reader, layout::Layout, worker::Worker};
use crate::drivers::Driver;

const PATH: &str = "/etc/hosts";
const LOOPBACK: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";
/// A task may write to the file, and so make it any size.
const MAX_BLANKED_BYTES: u64 = 1 << 20;

/// How one instance reaches the others.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Directory {
    lines: String,
    /// None if no name needs them.
    routes: Option<Vec<Route>>,
}

impl Directory {
    fn of(peers: &[Peer], own_host: &Name, mode: NetworkMode) -> Self {
        let mut directory = Directory::default();
        for peer in peers {
            let address = match (&peer.published, peer.address.parse()) {
                // The engine names those on the same bridge.
                (Some(_), _) if mode == NetworkMode::Bridge && peer.host == *own_host => continue,
                (Some(published), Ok(IpAddr::V4(host))) if mode == NetworkMode::Bridge => {
                    let stand_in = Route::stand_in(peer.number);
                    let routes = published.iter().map(|(inside, on_host)| Route {
                        from: SocketAddrV4::new(stand_in, *inside),
                        to: SocketAddrV4::new(host, *on_host),
                    });
                    directory.routes.get_or_insert_default().extend(routes);
                    stand_in.into()
                }
                (_, Ok(address)) => address,
                (_, Err(_)) => continue,
            };
            directory.add(address, &peer.names);
        }
        directory
    }

    pub(super) fn add(&mut self, address: IpAddr, all: &[String]) {
        let mut names: Vec<&str> = Vec::new();
        for name in all.iter().filter(|name| is_host_name(name)) {
            names.extend((!names.contains(&name.as_str())).then_some(name.as_str()));
        }
        if !names.is_empty() {
            self.lines += &format!("{address}\t{}\n", names.join(" "));
        }
    }

    /// In place, since a container keeps the file that was mounted. Blocks.
    fn write(&self, path: &Path, network: &Network) -> io::Result<()> {
        let mut text = match network.mode {
            NetworkMode::Host => fs::read_to_string(PATH).unwrap_or(LOOPBACK.into()) + "\n",
            _ => LOOPBACK.into(),
        };
        let extra = network.extra_hosts.iter();
        text.extend(extra.map(|(name, address)| format!("{address}\t{name}\n")));
        text += &self.lines;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        // One write covers the old text too, so that no reader finds the file empty or a line's rest.
        let (size, old_size) = (text.len(), file.metadata()?.len().min(MAX_BLANKED_BYTES));
        text += &"\n".repeat((old_size as usize).saturating_sub(size));
        file.write_all_at(text.as_bytes(), 0)?;
        file.set_len(size as u64)
    }
}

pub(super) fn mount(layout: &Layout) -> Mount {
    Mount::new(layout.own("hosts"), PATH, false)
}

/// A name may hold a host's label, which can be any text.
fn is_host_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

impl Worker {
    fn names_peers(&self) -> bool {
        self.recipe.claim.group().network.peers && self.recipe.task().container.is_some()
    }

    fn directory(&self, peers: &[Peer]) -> Directory {
        Directory::of(peers, self.recipe.host(), self.recipe.claim.group().network.mode)
    }

    pub(super) async fn prepare_peers(
        &mut self,
        layout: &Arc<Layout>,
        launch: &mut Launch,
    ) -> Result<(), String> {
        if !self.names_peers() {
            return Ok(());
        }
        let read = |_: &Recipe, _: &Layout, reader: &mut Reader| reader.peers();
        let peers = self.wait_for(layout, read).await?;
        let directory = self.write_hosts(layout, self.directory(&peers)).await?;
        launch.container.iter_mut().for_each(|it| it.routes.clone_from(&directory.routes));
        launch.mounts.push(mount(layout));
        Ok(())
    }

    /// `given` is what the last call put in place. Routes come before the names that need them.
    pub(super) async fn refresh_peers(
        &self,
        layout: &Arc<Layout>,
        given: &mut Option<Directory>,
    ) -> Result<(), String> {
        let known = self.known.borrow().clone();
        let Some(peers) = known.peers().filter(|_| self.names_peers()) else { return Ok(()) };
        let directory = self.directory(peers);
        if given.as_ref() == Some(&directory) {
            return Ok(());
        }
        let had_routes = given.take().is_some_and(|given| given.routes.is_some());
        if let Some(routes) = directory.routes.clone().or(had_routes.then(Vec::new)) {
            self.drivers.route(self.recipe.id, routes).await.map_err(|error| error.to_string())?;
        }
        *given = Some(self.write_hosts(layout, directory).await?);
        Ok(())
    }

    pub(super) async fn write_hosts(
        &self,
        layout: &Arc<Layout>,
        directory: Directory,
    ) -> Result<Directory, String> {
        let (mut network, layout) = (self.recipe.claim.group().network.clone(), layout.clone());
        let variables = self.recipe.variables();
        network.texts_mut().for_each(|text| *text = variables.expand(text));
        blocking(move || {
            let written = directory.write(&layout.own("hosts"), &network);
            written.map(|()| directory).map_err(|error| format!("cannot write {PATH}: {error}"))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peers() -> Vec<Peer> {
        let peer = |number: u32, host: &str, published| Peer {
            number,
            names: vec![format!("w-{number}"), format!("w-{number}"), "no\nname".into()],
            host: host.parse().unwrap(),
            address: format!("10.0.0.{}", host.len()),
            published,
        };
        vec![
            peer(0, "a", Some(vec![(80, 2000)])),
            peer(1, "bb", Some(vec![(80, 2001)])),
            peer(2, "bb", None),
        ]
    }

    #[test]
    fn a_bridge_elsewhere_gets_a_stand_in_and_a_hosts_network_its_address() {
        let from = |mode| Directory::of(&peers(), &"a".parse().unwrap(), mode);
        let route =
            Route { from: "198.18.0.2:80".parse().unwrap(), to: "10.0.0.2:2001".parse().unwrap() };
        let lines = "198.18.0.2\tw-1\n10.0.0.2\tw-2\n".into();
        assert_eq!(from(NetworkMode::Bridge), Directory { lines, routes: Some(vec![route]) });
        let lines = "10.0.0.1\tw-0\n10.0.0.2\tw-1\n10.0.0.2\tw-2\n".into();
        assert_eq!(from(NetworkMode::Host), Directory { lines, routes: None });
    }
}
