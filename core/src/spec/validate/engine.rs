//! The rules for what a container's engine is handed as it is.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{
    Findings, check_text,
    container::{check_visible_text, is_made_of, plain},
};
use crate::{
    model::limits::MAX_SIZE_BYTES,
    spec::{
        Container, GroupSpec, JobSpec, MountOptions, Network, NetworkMode, Place, Propagation,
        TaskSpec,
    },
};

pub(super) fn check_engine_options(
    found: &mut Findings,
    group: &GroupSpec,
    task: &TaskSpec,
    container: &Container,
) {
    let it = &container.engine;
    let words = [("platform", &it.platform), ("runtime", &it.runtime), ("userns", &it.userns)];
    let words = words.into_iter().filter_map(|(field, word)| Some((field, word.as_ref()?)));
    let words = words.chain(it.group_add.iter().map(|it| ("group_add", it)));
    for (field, word) in words.chain(it.logging.iter().map(|it| ("logging", &it.driver))) {
        check_visible_text(found, &[field], group, word);
        if !is_made_of(word, "-._/:=,@") {
            found.add(&[field], format!("{word:?} is not a value of `{field}`"));
        }
    }
    for (field, text) in (it.security_opt.iter().map(|it| ("security_opt", it)))
        .chain(it.storage_opt.values().map(|it| ("storage_opt", it)))
        .chain(it.load.iter().map(|it| ("load", it)))
    {
        check_visible_text(found, &[field], group, text);
    }
    for option in it.security_opt.iter().filter(|it| !it.contains(['=', ':', '$'])) {
        if option != "no-new-privileges" {
            found.add(&["security_opt"], format!("{option:?} is not NAME=VALUE"));
        }
    }
    if let Some(Err(why)) = it.load.as_deref().map(Place::parse) {
        found.add(&["load"], why);
    }
    for (name, value) in it.driver_options() {
        check_text(found, &["options", name], group, value, 0);
    }
    let ranges = [
        ("oom_score_adj", it.oom_score_adj.map(i64::from), -1000, 1000),
        ("cpu_period", it.cpu_period_micros.map(i64::from), 1000, 1_000_000),
        ("swappiness", it.swappiness.map(i64::from), 0, 100),
    ];
    for (field, number, least, most) in ranges {
        if number.is_some_and(|it| !(least..=most).contains(&it)) {
            found.add(&[field], format!("`{field}` is a number from {least} to {most}"));
        }
    }
    for (field, size) in
        [("memory_reservation", it.memory_reservation_bytes), ("swap", it.swap_bytes)]
    {
        found.at_most(&[field], "bytes", size.unwrap_or(0) as usize, MAX_SIZE_BYTES as usize);
    }
    if it.swap_bytes.is_some() && task.limits.memory_bytes.is_none() {
        found.add(&["swap"], "`swap` needs a limit of memory");
    }
    check_mounts(found, group, container);
}

fn check_mounts(found: &mut Findings, group: &GroupSpec, container: &Container) {
    for volume in &container.engine.volumes {
        let texts = [&volume.name, &volume.target].into_iter().chain(&volume.driver);
        let at = ["engine_volumes"];
        texts
            .chain(volume.labels.values())
            .for_each(|it| check_visible_text(found, &at, group, it));
        if !volume.target.starts_with(['/', '$']) {
            found.add(&at, format!("{:?} is not an absolute path", volume.target));
        }
        // Other drivers have names of their own kinds.
        let is_local = volume.driver.as_ref().is_none_or(|it| it == "local");
        if is_local && !volume.name.is_empty() && !is_made_of(&volume.name, "-._") {
            found.add(&at, format!("{:?} is not a volume's name; a path is a bind", volume.name));
        }
    }
    for (path, options) in &container.engine.tmpfs_options {
        let is_known = |option: &str| match option.split_once('=') {
            Some(("mode" | "uid" | "gid", number)) => number.parse::<u32>().is_ok(),
            _ => ["exec", "noexec", "ro", "rw"].contains(&option),
        };
        if !container.tmpfs.contains_key(path) {
            found.add(&["tmpfs_options", path], format!("`tmpfs` has no path {path:?}"));
        } else if !options.split(',').all(is_known) {
            let known = "mode=OCTAL, uid=N, gid=N, exec, noexec, ro and rw";
            found.add(&["tmpfs_options", path], format!("the options are {known}"));
        }
    }
}

pub(super) fn check_mount_options(
    found: &mut Findings,
    at: &[&str],
    job: &JobSpec,
    task: &TaskSpec,
    options: MountOptions,
) {
    if options != MountOptions::default() && task.container.is_none() {
        found.add(at, "`propagation` and `relabel` are for containers; add an `image`");
    } else if job.unprivileged && options.reaches_host() {
        found.add(at, "an unprivileged job cannot share its mounts with the host, or relabel them");
    }
}

impl MountOptions {
    pub fn reaches_host(self) -> bool {
        self.relabel.is_some()
            || matches!(self.propagation, Propagation::Shared | Propagation::RecursiveShared)
    }
}

impl Network {
    /// The fields that ask for more than an unprivileged job may have.
    pub fn privileges(&self) -> impl Iterator<Item = &'static str> {
        let asked = [
            ("mode", self.mode == NetworkMode::Host),
            ("name", self.name.is_some()),
            ("mac_address", self.mac_address.is_some()),
        ];
        asked.into_iter().filter_map(|(field, is_asked)| is_asked.then_some(field))
    }
}

pub(super) fn check_engine_network(
    found: &mut Findings,
    job: &JobSpec,
    group: &GroupSpec,
    it: &Network,
) {
    let is_mac = |text: &str| {
        let is_byte = |it: &str| it.len() == 2 && u8::from_str_radix(it, 16).is_ok();
        text.split(':').count() == 6 && text.split(':').all(is_byte)
    };
    type Test<'a> = &'a dyn Fn(&str) -> bool;
    let fields: [(_, _, Test, _); 4] = [
        ("name", &it.name, &|it| is_made_of(it, "-._"), "a network's name"),
        ("ipv4_address", &it.ipv4_address, &|it| it.parse::<Ipv4Addr>().is_ok(), "an IPv4 address"),
        ("ipv6_address", &it.ipv6_address, &|it| it.parse::<Ipv6Addr>().is_ok(), "an IPv6 address"),
        ("mac_address", &it.mac_address, &is_mac, "a MAC address"),
    ];
    for (field, text, is_right, wanted) in fields {
        let Some(text) = text else { continue };
        check_visible_text(found, &[field], group, text);
        if plain(text) == *text && !is_right(text) {
            found.add(&[field], format!("{text:?} is not {wanted}"));
        } else if it.mode != NetworkMode::Bridge {
            found.add(&[field], format!("`{field}` needs the network mode bridge"));
        } else if field.starts_with("ip") && it.name.is_none() {
            found.add(&[field], "a fixed address needs a network of the engine's, given by `name`");
        }
    }
    for field in it.privileges().filter(|field| job.unprivileged && *field != "mode") {
        found.add(&[field], format!("an unprivileged job's network cannot have a `{field}`"));
    }
}

pub(super) fn check_own_ports(
    found: &mut Findings,
    group: &GroupSpec,
    position: usize,
    task: &TaskSpec,
) {
    let Some(own) = task.own_network() else { return };
    for label in &own.ports {
        if !group.ports.contains_key(label) {
            found.add(&["ports"], format!("the group has no port {label}"));
        } else if group.owner_of_port(label) != Some(position) {
            found.add(&["ports"], format!("the port {label} leads into another container"));
        }
    }
    let Network { port_maps, unpublished, peers, .. } = &own.settings;
    if group.network.peers || *peers || !port_maps.is_empty() || !unpublished.is_empty() {
        found.add(&[], "`peers` and `unpublished` are for a network that all the containers share");
    }
}
