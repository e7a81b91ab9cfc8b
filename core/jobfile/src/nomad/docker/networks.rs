//! Which of a group's containers share a network.
//!
//! In Nomad they do only in a group of the mode `bridge`, or if one names another. Otherwise each
//! has its own. One of those stands for the instance here, and the rest get an `own_network`.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    Name,
    spec::{Network, NetworkMode, OwnNetwork, TaskSpec},
};

use super::between_colons;
use crate::{
    nomad::{
        network::GroupNetwork,
        owners::Task,
        section::{Section, whole},
    },
    problem::quoted,
};

/// What one container has asked for.
pub(in crate::nomad) struct Asked {
    task: Name,
    joins: Joins,
    own: OwnNetwork,
}

impl Asked {
    pub(in crate::nomad) fn is_on_host(&self) -> bool {
        self.own.settings.mode == NetworkMode::Host
    }
}

#[derive(PartialEq)]
enum Joins {
    /// The group's, if that has one.
    Unsaid,
    Nothing,
    Task(String),
}

pub(super) fn read(config: &mut Section, task: &mut Task, group: &mut GroupNetwork) {
    let scope = &task.scope;
    let mut settings = Network {
        hostname: scope.text(config, "hostname"),
        aliases: scope.texts(config, "network_aliases"),
        dns: scope.texts(config, "dns_servers"),
        dns_search: scope.texts(config, "dns_search_domains"),
        dns_options: scope.texts(config, "dns_options"),
        ipv4_address: scope.text(config, "ipv4_address"),
        ipv6_address: scope.text(config, "ipv6_address"),
        mac_address: scope.text(config, "mac_address"),
        ..Network::default()
    };
    let mut joins = mode(config, task, &mut settings);
    if scope.driver == "podman" {
        settings.mac_address = scope.text(config, "static_mac").or(settings.mac_address);
        for address in scope.texts(config, "static_ips") {
            let Network { ipv4_address, ipv6_address, .. } = &mut settings;
            if (if address.contains(':') { ipv6_address } else { ipv4_address })
                .replace(address)
                .is_some()
            {
                config.refuse("static_ips", "a second address of one family", "give one");
            }
        }
        if group.is_bridged && joins != Joins::Unsaid {
            config.warn(
                "network_mode",
                "`network_mode` has no effect: Podman joins the group's bridge",
            );
            (joins, settings.mode, settings.name) = (Joins::Unsaid, NetworkMode::Bridge, None);
        }
    }
    for line in scope.texts(config, "extra_hosts") {
        match between_colons(&line).split_first() {
            Some((name, address @ [_, ..])) => {
                drop(settings.extra_hosts.insert((*name).into(), address.join(":")))
            }
            _ => config.fault("extra_hosts", format!("{} is not NAME:ADDRESS", quoted(&line))),
        }
    }
    let is_joined = matches!(joins, Joins::Task(_)) || (group.is_bridged && joins == Joins::Unsaid);
    let ports = ports(config, task, group, is_joined);
    group.published.extend(ports.iter().cloned());
    let own = OwnNetwork { ports, settings };
    group.containers.push(Asked { task: task.name.clone(), joins, own });
}

/// Those that lead into the container. A label that no port has is an error only where Nomad would
/// look it up.
fn ports(
    config: &mut Section,
    task: &mut Task,
    group: &mut GroupNetwork,
    is_joined: bool,
) -> BTreeSet<Name> {
    let mut ports = group.labels_of(&task.name);
    let has_own = !ports.is_empty();
    for label in config.texts("ports") {
        match is_joined && !group.has(&label, &task.name) {
            true => config
                .warn("ports", format!("{} has no effect: no port has that label", quoted(&label))),
            false => ports.extend(group.find(config, "ports", &label, Some(&task.name))),
        }
    }
    for (label, inside) in config.map("port_map", whole) {
        if has_own && !group.has(&label, &task.name) {
            config.warn(
                "port_map",
                format!("no port has the label {}, so this only sets a variable", quoted(&label)),
            );
            task.scope.set(&format!("PORT_{label}"), inside);
        } else if let Some(label) = group.find(config, "port_map", &label, Some(&task.name)) {
            ports.insert(label.clone());
            group.settings.port_maps.insert(label, inside);
        }
    }
    ports
}

fn mode(config: &mut Section, task: &Task, settings: &mut Network) -> Joins {
    let Some(written) = task.scope.text(config, "network_mode") else { return Joins::Unsaid };
    let allocation = task.scope.env.get("NOMAD_ALLOC_ID").cloned().unwrap_or_default();
    // Nomad names a container after its task and its allocation.
    let container = written.strip_prefix("container:").and_then(|it| it.strip_suffix(&allocation));
    match (written.as_str(), container) {
        ("bridge" | "default" | "slirp4netns" | "pasta", _) => {}
        ("host", _) => settings.mode = NetworkMode::Host,
        ("none", _) => settings.mode = NetworkMode::None,
        (_, Some("nomad_init_")) => return Joins::Unsaid,
        (_, Some(name)) => return Joins::Task(name.strip_suffix('-').unwrap_or(name).into()),
        _ => match between_colons(&written)[..] {
            ["task", name] => return Joins::Task(name.into()),
            [name] => settings.name = Some(name.into()),
            _ => {
                let what = "the network of a container outside the group";
                config.refuse("network_mode", what, "move both tasks into one group");
            }
        },
    }
    Joins::Nothing
}

/// Fills in the group's network, and gives the other containers their own. Says whether any has one.
/// The `unmapped` ports would be taken for those of the group's processes.
pub(in crate::nomad) fn arrange(
    group: &mut GroupNetwork,
    section: &Section,
    tasks: &mut BTreeMap<Name, TaskSpec>,
    unmapped: &BTreeSet<Name>,
) -> bool {
    let mut all = std::mem::take(&mut group.containers);
    let (has_own, shared) =
        (group.is_bridged || group.settings.mode == NetworkMode::None, &mut group.settings);
    let joined: BTreeSet<String> = all
        .iter()
        .filter_map(|it| if let Joins::Task(name) = &it.joins { Some(name.clone()) } else { None })
        .collect();
    if joined.len() > 1 || joined.iter().any(|name| all.iter().all(|it| *it.task != **name)) {
        let what = "joining the networks of several tasks, or of one that is no container here,";
        section.refuse("", what, "have all that share a network name the same task");
    }
    // The instance's names and its services' ports should lead to its main work.
    let is_main = |it: &Asked| tasks.get(&it.task).is_some_and(|it| it.role.hook.is_none());
    all.sort_by_key(|it| {
        let is_groups = has_own && it.joins == Joins::Unsaid;
        (!is_groups, !joined.contains(it.task.as_str()), !is_main(it), it.own.ports.is_empty())
    });
    let Some(first) = all.first() else { return false };
    let first_is_groups = has_own && first.joins == Joins::Unsaid;
    if !first_is_groups {
        (shared.mode, shared.name) = (first.own.settings.mode, first.own.settings.name.clone());
    }
    // Tasks that run one after the other may list the same port, which can lead to one network only.
    let shares_a_port = |one: &Asked| {
        all.iter()
            .any(|other| other.task != one.task && !other.own.ports.is_disjoint(&one.own.ports))
    };
    let is_alike = |it: &Network| (it.mode, &it.name) == (shared.mode, &shared.name);
    let shares = |it: &Asked| match it.joins {
        Joins::Task(_) => true,
        Joins::Unsaid if has_own => true,
        _ if it.task == first.task => {
            let is_alone = joined.is_empty() && !shares_a_port(it);
            !is_alone || shared.mode != NetworkMode::Bridge || it.own.ports.is_disjoint(unmapped)
        }
        _ if shared.mode == NetworkMode::Host => it.own.settings == first.own.settings,
        _ => is_alike(&it.own.settings) && shares_a_port(it),
    };
    let sharing = Vec::from_iter(all.iter().map(shares));
    if all.iter().zip(&sharing).any(|(it, shares)| !shares && joined.contains(it.task.as_str())) {
        section.refuse("", "joining a task outside the group's bridge", "leave `network_mode` out");
    }
    let of_group = shared.clone();
    for (Asked { task, mut own, .. }, shares) in all.into_iter().zip(&sharing) {
        // The group's `dns` is for every task, and goes before a task's own.
        if !(of_group.dns.is_empty()
            && of_group.dns_search.is_empty()
            && of_group.dns_options.is_empty())
        {
            let Network { dns, dns_search, dns_options, .. } = of_group.clone();
            own.settings = Network { dns, dns_search, dns_options, ..own.settings };
        }
        match tasks.get_mut(&task).and_then(|it| it.container.as_mut()) {
            Some(container) if !shares => container.own_network = Some(Box::new(own)),
            _ => join(shared, own.settings),
        }
    }
    sharing.contains(&false)
}

fn join(shared: &mut Network, own: Network) {
    for (shared, own) in [
        (&mut shared.hostname, own.hostname),
        (&mut shared.ipv4_address, own.ipv4_address),
        (&mut shared.ipv6_address, own.ipv6_address),
        (&mut shared.mac_address, own.mac_address),
    ] {
        *shared = shared.take().or(own);
    }
    for (shared, mut own) in [
        (&mut shared.aliases, own.aliases),
        (&mut shared.dns, own.dns),
        (&mut shared.dns_search, own.dns_search),
        (&mut shared.dns_options, own.dns_options),
    ] {
        own.retain(|it| !shared.contains(it));
        shared.extend(own);
    }
    shared.extra_hosts.extend(own.extra_hosts);
}
