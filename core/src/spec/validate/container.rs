//! The rules for containers and their network.

use std::net::IpAddr;

use super::{
    Findings, check_text,
    engine::{check_engine_network, check_engine_options, check_own_ports},
    refuse_secrets,
};
use crate::{
    model::limits::MAX_SIZE_BYTES,
    spec::{Container, GroupSpec, JobSpec, Network, NetworkMode, Ulimit, variables},
};

const MAX_IMAGE_BYTES: usize = 512;
const MAX_HOSTNAME_BYTES: usize = 63;
const ULIMITS: [&str; 15] = [
    "core",
    "cpu",
    "data",
    "fsize",
    "locks",
    "memlock",
    "msgqueue",
    "nice",
    "nofile",
    "nproc",
    "rss",
    "rtprio",
    "rttime",
    "sigpending",
    "stack",
];

pub(super) fn check_containers(found: &mut Findings, job: &JobSpec, group: &GroupSpec) {
    check_port_maps(found, group);
    found.inside(&["network"], |found| check_network(found, job, group, &group.network));
    for (position, (name, task)) in group.tasks.iter().enumerate() {
        let Some(container) = &task.container else { continue };
        found.inside(&["tasks", name], |found| {
            check_image(found, group, container);
            check_paths(found, group, container);
            check_settings(found, group, group.network_of_task(task), container);
            check_engine_options(found, group, task, container);
            found.inside(&["own_network"], |found| {
                check_own_ports(found, group, position, task);
                task.own_network()
                    .iter()
                    .for_each(|it| check_network(found, job, group, &it.settings));
            });
            if task.workdir.as_ref().is_some_and(|path| !path.starts_with(['/', '$'])) {
                found.add(&["workdir"], "a container's workdir is an absolute path");
            }
            if task.unit.is_some() || task.isolated {
                found.add(&["image"], "a container cannot also be a `unit` or `isolated`");
            }
            for field in container.privileges().filter(|_| job.unprivileged) {
                found.add(&[field], format!("an unprivileged job cannot have this `{field}`"));
            }
        });
    }
}

impl Container {
    /// The fields that ask for more than an unprivileged job may have.
    pub fn privileges(&self) -> impl Iterator<Item = &'static str> {
        // A task can turn any path in its folder into a link to the host's files.
        let asked = [
            ("binds", !self.mounts.is_empty()),
            ("cap_add", !self.cap_add.is_empty()),
            ("privileged", self.privileged),
            ("host_devices", !self.host_devices.is_empty()),
            ("host_pid", self.host_pid),
            ("ulimits", !self.ulimits.is_empty()),
        ];
        let asked = asked.into_iter().chain(self.engine.privileges());
        asked.filter_map(|(field, is_asked)| is_asked.then_some(field))
    }
}

fn check_port_maps(found: &mut Findings, group: &GroupSpec) {
    for label in group.network.unpublished.iter().filter(|it| !group.ports.contains_key(*it)) {
        found.add(&["network", "unpublished"], format!("the group has no port {label}"));
    }
    for (label, to) in &group.network.port_maps {
        let problem = if !group.ports.contains_key(label) {
            "`to` belongs to a port that the group does not have"
        } else if *to == 0 {
            "`to` is a number from 1 to 65535"
        } else if group.images().is_empty() {
            "`to` leads into a container, and no task of the group has an `image`"
        } else if group.network_of_port(label).mode != NetworkMode::Bridge {
            "`to` needs the network mode bridge"
        } else {
            continue;
        };
        found.add(&["ports", label, "to"], problem);
    }
}

fn check_network(found: &mut Findings, job: &JobSpec, group: &GroupSpec, network: &Network) {
    if group.images().is_empty() {
        if *network != (Network { port_maps: network.port_maps.clone(), ..Network::default() }) {
            found.add(&[], "`network` is for containers, and no task of the group has an `image`");
        }
        return;
    }
    check_engine_network(found, job, group, network);
    super::overlay::check(found, job, group, network);
    if network.mode == NetworkMode::Host && job.unprivileged {
        found.add(&["mode"], "an unprivileged job cannot use the host's network");
    }
    if network.mode != NetworkMode::Bridge && !network.peers && !network.aliases.is_empty() {
        found.add(&["aliases"], "`aliases` need the network mode bridge, or `peers`");
    }
    if network.peers && network.mode == NetworkMode::None {
        found.add(&["peers"], "`peers` need the network mode bridge or host");
    }
    if network.peers && network.extra_hosts.values().any(|address| address == "host-gateway") {
        found.add(&["extra_hosts"], "with `peers`, write ${host.address} for host-gateway");
    }
    let names = network.hostname.iter().map(|name| ("hostname", name));
    let names = names.chain(network.aliases.iter().map(|name| ("aliases", name)));
    for (field, name) in names.chain(network.extra_hosts.keys().map(|name| ("extra_hosts", name))) {
        check_visible_text(found, &[field], group, name);
        if !is_made_of(name, "-._")
            || (field == "hostname" && plain(name).len() > MAX_HOSTNAME_BYTES)
        {
            found.add(&[field], format!("{name:?} is not a host name such as db-1"));
        }
    }
    for domain in &network.dns_search {
        check_visible_text(found, &["dns_search"], group, domain);
    }
    let addresses = network.dns.iter().map(|address| ("dns", address));
    for (field, address) in
        addresses.chain(network.extra_hosts.values().map(|it| ("extra_hosts", it)))
    {
        check_visible_text(found, &[field], group, address);
        let is_gateway = field == "extra_hosts" && address == "host-gateway";
        if plain(address) == *address && !is_gateway && address.parse::<IpAddr>().is_err() {
            found.add(&[field], format!("{address:?} is not an IP address"));
        }
    }
}

fn check_image(found: &mut Findings, group: &GroupSpec, container: &Container) {
    let image = &container.image;
    check_text(found, &["image"], group, image, 0);
    found.at_most(&["image"], "bytes in an image's name", image.len(), MAX_IMAGE_BYTES);
    if !is_made_of(image, "-._/:@[]") || image.contains("..") || image.contains("//") {
        found.add(&["image"], format!("{image:?} is not an image's name, such as nginx:1.27"));
    }
    if variables::used_in(image).iter().any(|name| name.starts_with("secret.")) {
        found.add(&["image"], "an image's name is shown to everyone, so it cannot hold a secret");
    }
    for text in container.login.iter().flat_map(|login| [&login.username, &login.password]) {
        check_text(found, &["login"], group, text, 0);
        if text.is_empty() {
            found.add(&["login"], "a login needs a username and a password");
        }
    }
    container
        .pull_timeout_ms
        .iter()
        .for_each(|timeout| found.duration(&["pull_timeout"], *timeout));
}

fn check_paths(found: &mut Findings, group: &GroupSpec, container: &Container) {
    let mut absolute = |field, path: &String| {
        check_visible_text(found, &[field], group, path);
        if !path.starts_with('/') && !path.starts_with("${") {
            found.add(&[field], format!("{path:?} is not an absolute path"));
        }
    };
    container.mounts.iter().for_each(|mount| absolute("binds", &mount.target));
    container.tmpfs.keys().for_each(|path| absolute("tmpfs", path));
    for device in &container.host_devices {
        absolute("host_devices", &device.source);
        absolute("host_devices", &device.target);
    }
    for source in container.mounts.iter().map(|mount| &mount.source) {
        check_visible_text(found, &["binds"], group, source);
        if source.is_empty() || source.split('/').any(|step| step == "..") {
            found.add(&["binds"], "a mount's source is a path without `..`");
        }
    }
    for permissions in container.host_devices.iter().map(|device| &device.permissions) {
        if permissions.is_empty() || !permissions.chars().all(|letter| "rwm".contains(letter)) {
            found.add(&["host_devices"], "a device's permissions are some of r, w and m");
        }
    }
}

fn check_settings(
    found: &mut Findings,
    group: &GroupSpec,
    network: &Network,
    container: &Container,
) {
    for argument in container.entrypoint.iter().flatten() {
        check_visible_text(found, &["entrypoint"], group, argument);
    }
    for (name, value) in &container.labels {
        check_visible_text(found, &["labels", name], group, value);
        if name.is_empty() || name.starts_with("orch.") {
            found.add(&["labels", name], "a label's name cannot be empty or start with `orch.`");
        }
    }
    for (name, Ulimit { soft, hard }) in &container.ulimits {
        if !ULIMITS.contains(&name.as_str()) {
            found.add(&["ulimits", name], format!("the limits are {}", ULIMITS.join(", ")));
        } else if *soft < -1 || *hard < -1 || soft.cast_unsigned() > hard.cast_unsigned() {
            found.add(&["ulimits", name], "the soft limit cannot be above the hard one");
        }
    }
    for name in container.sysctls.keys().filter(|name| name.starts_with("net.")) {
        if network.mode == NetworkMode::Host {
            found.add(&["sysctls", name], "a container cannot set this on the host's network");
        }
    }
    for (field, names) in [("cap_add", &container.cap_add), ("cap_drop", &container.cap_drop)] {
        for name in names.iter().filter(|name| !is_made_of(name, "_")) {
            found.add(&[field], format!("{name:?} is not a capability such as NET_ADMIN"));
        }
    }
    let sizes = container.tmpfs.values().map(|size| ("tmpfs", size));
    for (field, size) in sizes.chain(container.shm_bytes.iter().map(|size| ("shm_size", size))) {
        found.at_most(&[field], "bytes", *size as usize, MAX_SIZE_BYTES as usize);
    }
}

/// For a text that shows outside the container.
pub(super) fn check_visible_text(found: &mut Findings, at: &[&str], group: &GroupSpec, text: &str) {
    check_text(found, at, group, text, 0);
    refuse_secrets(found, at, text);
}

/// With a letter for each variable.
pub(super) fn plain(text: &str) -> String {
    variables::expand(text, |_| Some("x".into()))
}

pub(super) fn is_made_of(text: &str, marks: &str) -> bool {
    !text.is_empty() && plain(text).chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}
