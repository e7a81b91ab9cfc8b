//! A group's ports and network, from its `network` block and from those in its tasks' `resources`.

use std::collections::BTreeSet;

use orch_core::{
    Name,
    model::limits::MAX_PORTS_PER_GROUP,
    spec::{GroupSpec, Network, NetworkMode, Port},
};

use super::{
    docker::networks,
    ports::{self, HostNetworks},
    runtime::Scope,
    section::{Section, whole},
};

struct Declared {
    label: Name,
    /// The task in whose `resources` it stands.
    task: Option<Name>,
    /// In the spec. Tasks may each use a label, and the spec has it once.
    own_label: Name,
    port: Port,
    to: Option<u16>,
    /// Unless it is the default one.
    host_network: Option<Name>,
}

#[derive(Default)]
pub(super) struct GroupNetwork {
    declared: Vec<Declared>,
    pub(super) settings: Network,
    pub(super) is_bridged: bool,
    /// What each container asked for.
    pub(super) containers: Vec<networks::Asked>,
    /// The ports that containers list.
    pub(super) published: BTreeSet<Name>,
}

impl GroupNetwork {
    pub(super) fn read(&mut self, owner: &mut Section, task: Option<&Name>, scope: &Scope) {
        for mut section in owner.sections("network") {
            match section.text("mode").as_deref() {
                None | Some("host") => {}
                Some("bridge") => self.is_bridged = true,
                Some("none") => self.settings.mode = NetworkMode::None,
                Some(_) => section.refuse("mode", "a CNI network", "use `bridge` or `host`"),
            }
            self.settings.hostname =
                scope.text(&mut section, "hostname").or(self.settings.hostname.take());
            if let Some(mut dns) = section.section("dns") {
                self.settings.dns = scope.texts(&mut dns, "servers");
                self.settings.dns_search = scope.texts(&mut dns, "searches");
                self.settings.dns_options = dns.texts("options");
            }
            section.without_effect(&["mbits", "device", "ip", "cidr"], "Nomad ignores it too");
            section.unsupported(&["cni"], "use `bridge` or `host`");
            section.sections("port").into_iter().for_each(|port| self.declare(port, task));
        }
    }

    fn declare(&mut self, mut section: Section, task: Option<&Name>) {
        let label = section.label_as_name();
        let number = section.get("static", whole).filter(|number| *number > 0);
        let to = section.get("to", |value| if *value == -1 { Ok(0) } else { whole(value) });
        let host_network = ports::host_network(&mut section);
        if let Some(number) = number.filter(|_| host_network.is_some()) {
            section.warn(
                "host_network",
                format!(
                    "no other instance on the host can have port {number}, even on another network"
                ),
            );
        }
        section.unsupported(&["ignore_collision"], "give each instance a port of its own");
        if self.declared.len() == MAX_PORTS_PER_GROUP {
            return section
                .fault("", format!("a group can have at most {MAX_PORTS_PER_GROUP} ports"));
        }
        if self.visible_to(task).any(|other| other.label == label) {
            return section.fault("", format!("there are two ports named {label}"));
        }
        let is_taken = self.declared.iter().any(|other| other.label == label);
        let longer =
            task.filter(|_| is_taken).and_then(|it| Name::new(&format!("{it}-{label}")).ok());
        self.declared.push(Declared {
            own_label: longer.unwrap_or(label.clone()),
            label,
            task: task.cloned(),
            port: number.map_or(Port::Dynamic, Port::Static),
            to: to.filter(|number| *number > 0),
            host_network,
        });
    }

    fn visible_to(&self, task: Option<&Name>) -> impl Iterator<Item = &Declared> {
        self.declared.iter().filter(move |it| it.task.is_none() || it.task.as_ref() == task)
    }

    pub(super) fn has(&self, label: &str, task: &Name) -> bool {
        self.visible_to(Some(task)).any(|it| *it.label == *label)
    }

    /// Those in the task's own `resources`.
    pub(super) fn labels_of(&self, task: &Name) -> BTreeSet<Name> {
        let own = self.declared.iter().filter(|it| it.task.as_ref() == Some(task));
        own.map(|it| it.own_label.clone()).collect()
    }

    /// Whether the tasks that have been read so far have no network of their own.
    pub(super) fn is_on_host(&self) -> bool {
        !self.is_bridged && self.containers.iter().all(networks::Asked::is_on_host)
    }

    pub(super) fn host_networks(&self) -> HostNetworks {
        let named = self
            .declared
            .iter()
            .filter_map(|it| Some((it.own_label.clone(), it.host_network.clone()?)));
        HostNetworks { named: named.collect(), is_bridged: self.is_bridged }
    }

    /// What a service or a check means by a port: a label of the spec, or a number. In the
    /// instance's own network a number is no port of the host's, whatever is declared.
    pub(super) fn label_or_number(
        &self,
        section: &Section,
        written: &str,
        task: Option<&Name>,
        is_inside: bool,
    ) -> Option<Name> {
        let is_label = self.visible_to(task).any(|it| *it.label == *written);
        let Some(number) = written.parse::<u16>().ok().filter(|it| *it > 0 && !is_label) else {
            return self.find(section, "port", written, task);
        };
        let fixed = self
            .visible_to(task)
            .find(|it| it.port == Port::Static(number) && it.host_network.is_none());
        let label = fixed.filter(|_| !is_inside).map(|it| it.own_label.clone());
        label.or_else(|| Name::new(&number.to_string()).ok())
    }

    /// The spec's label for a port that is written as its label or its number.
    pub(super) fn find(
        &self,
        section: &Section,
        field: &str,
        written: &str,
        task: Option<&Name>,
    ) -> Option<Name> {
        let number = written.parse().ok();
        let has_number = |it: &&Declared| {
            let inside = it.to.or(self.settings.port_maps.get(&it.own_label).copied());
            number.is_some_and(|number| inside == Some(number) || it.port == Port::Static(number))
        };
        let by_label = self.visible_to(task).find(|it| *it.label == *written);
        let found = by_label.or_else(|| self.visible_to(task).find(has_number));
        match (found, number) {
            (None, Some(_)) => {
                section.refuse(field, "a port without a label", "declare it in `network`")
            }
            (None, None) => {
                section.fault(field, format!("no `network` block has a port {written:?}"))
            }
            _ => {}
        }
        found.map(|it| it.own_label.clone())
    }

    pub(super) fn add_variables(&self, scope: &mut Scope, task: Option<&Name>) {
        for Declared { label, task: owner, own_label, to, host_network, .. } in &self.declared {
            let label = match owner {
                Some(other) if Some(other) != task => format!("{other}_{label}"),
                _ => label.to_string(),
            };
            let inside = to.map_or(format!("${{port.{own_label}}}"), |to| to.to_string());
            let outside = format!("${{host.port.{own_label}}}");
            scope.set(&format!("PORT_{label}"), &inside);
            let address = ports::address_on(host_network.as_ref());
            // A port in a task's `resources` has fewer names, and fewer still in other tasks.
            if owner.is_none() {
                scope.set(&format!("ALLOC_PORT_{label}"), &inside);
            } else if owner.as_ref() == task {
                scope.set(&format!("IPv4_{label}"), &address);
            }
            if owner.is_none() || owner.as_ref() == task {
                scope.set(&format!("HOST_PORT_{label}"), &outside);
            }
            for prefix in ["", "HOST_"].into_iter().filter(|it| it.is_empty() || owner.is_none()) {
                scope.set(&format!("{prefix}IP_{label}"), &address);
                scope.set(&format!("{prefix}ADDR_{label}"), format!("{address}:{outside}"));
            }
        }
    }

    /// Once the tasks have been read.
    pub(super) fn finish(mut self, section: &Section, group: &mut GroupSpec) {
        let containers = group.tasks.values().filter(|task| task.container.is_some()).count();
        let has_processes = containers < group.tasks.len();
        group.ports = self.declared.iter().map(|it| (it.own_label.clone(), it.port)).collect();
        let is_unmapped = |it: &&Declared| {
            let has_number = it.port != Port::Dynamic || it.to.is_some();
            has_processes && !has_number && !self.settings.port_maps.contains_key(&it.own_label)
        };
        let unmapped =
            self.declared.iter().filter(is_unmapped).map(|it| it.own_label.clone()).collect();
        let has_own_networks = networks::arrange(&mut self, section, &mut group.tasks, &unmapped);
        if self.is_bridged && has_processes {
            section
                .warn("network", "`bridge` is for containers: other tasks use the host's network");
        }
        group.network.mode = self.settings.mode;
        let can_map = |label: &Name| {
            containers > 0 && group.network_of_port(label).mode == NetworkMode::Bridge
        };
        // Without a bridge of the group's own, Docker publishes what a task lists or declares.
        let is_reached = |label: &Name| {
            let is_checked = group
                .checks
                .iter()
                .any(|it| it.probe.port() == Some(label) && it.address.is_none());
            is_checked || group.services.iter().any(|it| it.port.as_ref() == Some(label))
        };
        let is_listed = |it: &&Declared| {
            it.task.is_some()
                || self.published.contains(&it.own_label)
                || self.settings.port_maps.contains_key(&it.own_label)
                || (!has_own_networks && is_reached(&it.own_label))
        };
        if !self.is_bridged && !has_processes {
            let unlisted =
                self.declared.iter().filter(|it| can_map(&it.own_label) && !is_listed(it));
            self.settings.unpublished = unlisted.map(|it| it.own_label.clone()).collect();
        }
        let mut maps = std::mem::take(&mut self.settings.port_maps);
        maps.retain(|label, _| can_map(label));
        for Declared { own_label: label, port, to, .. } in &self.declared {
            let is_published = self.published.contains(label);
            let is_inside = can_map(label) && (is_published || self.is_bridged || !has_processes);
            match (*to, *port) {
                (Some(to), _) if is_inside => drop(maps.insert(label.clone(), to)),
                (Some(to), Port::Static(number)) if to == number => {}
                (Some(_), _) if self.is_bridged => {
                    section.refuse(
                        "network",
                        &format!("`to` outside a container, in port {label},"),
                        "listen on ${NOMAD_PORT_label} and leave `to` out",
                    );
                }
                (Some(_), _) => section.warn(
                    "network",
                    format!("`to` only sets NOMAD_PORT_{label}: it leads into no container"),
                ),
                (None, _)
                    if !(is_inside && is_published && has_processes)
                        || maps.contains_key(label)
                        || group.owner_of_port(label).is_some() => {}
                (None, Port::Static(number)) => drop(maps.insert(label.clone(), number)),
                (None, Port::Dynamic) => {
                    let what =
                        format!("a container's port {label} without `to`, beside other tasks,");
                    section.refuse("network", &what, "give it a `to`");
                }
            }
        }
        if containers > 0 {
            group.network = Network { port_maps: maps, ..self.settings };
        } else if self.settings != Network::default() {
            let what = "`dns`, `hostname` or the mode `none` outside a container";
            section.refuse("network", what, "use the docker driver");
        }
    }
}
