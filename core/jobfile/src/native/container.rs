//! The fields of a container, and a group's ports and network.

use std::collections::BTreeMap;

use orch_core::spec::{
    Container, ContainerMount, GroupSpec, HostDevice, NetworkMode, Port, PullPolicy, RegistryLogin,
    TaskSpec, Ulimit,
};

use super::command;
use crate::{
    problem::Fault,
    read::{
        fields::{Fields, Reading, entries},
        scalars::{duration, flag, is_word, name, owned, size, text, whole_or, word},
        yaml::{Node, Value},
    },
};

/// Reads after the task's `command`, to which it adds `args`.
pub(super) fn container(fields: &mut Fields, task: &mut TaskSpec) {
    task.command.extend(texts(fields, "args"));
    let image = fields.walk("image", |_, node| owned(node));
    let container = settings(fields);
    if fields.has("image") {
        // The stand-in keeps the lack of a command from being reported too.
        task.container =
            Some(Box::new(Container { image: image.unwrap_or_default(), ..container }));
    } else {
        for field in Fields::names_in(settings) {
            fields.refuse(field, "is for containers", "add an `image`");
        }
    }
}

fn settings(fields: &mut Fields) -> Container {
    let mut container = Container {
        entrypoint: fields.walk("entrypoint", |reading, node| match node.value {
            Value::Scalar { .. } if !node.is_blank() => Ok(vec![owned(node)?]),
            _ => command(reading, node),
        }),
        pull_timeout_ms: fields.walk("pull_timeout", |_, node| duration(node)),
        login: fields.walk("login", |reading, node| reading.fields(node, login)),
        mounts: fields.list("binds", mount),
        tmpfs: fields.walk("tmpfs", tmpfs).unwrap_or_default(),
        shm_bytes: fields.walk("shm_size", |_, node| size(node)),
        sysctls: text_map(fields, "sysctls"),
        cap_add: texts(fields, "cap_add"),
        cap_drop: texts(fields, "cap_drop"),
        host_devices: fields.list("host_devices", device),
        labels: text_map(fields, "container_labels"),
        ..Container::default()
    };
    let ulimits = fields.walk("ulimits", |reading, node| {
        reading.named(node, "a map such as `{nofile: 4096}`", |_, _, node| ulimit(node))
    });
    container.ulimits = ulimits.unwrap_or_default();
    fields.set("pull", &mut container.pull, |node| word(node, "policy", PullPolicy::WORDS));
    fields.set("privileged", &mut container.privileged, flag);
    fields.set("host_pid", &mut container.host_pid, flag);
    fields.set("read_only", &mut container.read_only, flag);
    fields.set("init", &mut container.init, flag);
    container
}

pub(super) fn ports_and_network(fields: &mut Fields, group: &mut GroupSpec) {
    let ports = fields.walk("ports", |reading, node| {
        reading.named(
            node,
            "a map of ports by label, such as `{http: dynamic}`",
            |reading, _, node| {
                // The label stays, so that its uses are not reported too.
                let port = mapped_port(reading, node).map_err(|fault| reading.add(fault));
                Ok(port.unwrap_or((Port::Dynamic, None)))
            },
        )
    });
    for (label, (port, to)) in ports.unwrap_or_default() {
        group.network.port_maps.extend(to.map(|to| (label.clone(), to)));
        group.ports.insert(label, port);
    }
    let network = &mut group.network;
    let mode = |node: &Node| word(node, "network mode", NetworkMode::WORDS);
    fields.walk("network", |reading, node| match node.value {
        Value::Scalar { .. } => mode(node).map(|mode| network.mode = mode),
        _ => reading.fields(node, |fields| {
            fields.set("mode", &mut network.mode, mode);
            network.hostname = fields.walk("hostname", |_, node| owned(node));
            network.aliases = texts(fields, "aliases");
            network.unpublished =
                fields.list("unpublished", |_, node| name(node)).into_iter().collect();
            fields.set("peers", &mut network.peers, flag);
            network.dns = texts(fields, "dns");
            network.dns_search = texts(fields, "dns_search");
            network.dns_options = texts(fields, "dns_options");
            network.extra_hosts = text_map(fields, "extra_hosts");
        }),
    });
}

fn mapped_port(reading: &mut Reading, node: &Node) -> Result<(Port, Option<u16>), Fault> {
    let port = |node: &Node| match is_word(node, "dynamic") {
        true => Ok(Port::Dynamic),
        false => whole_or(node, "`dynamic` or a port number from 1 to 65535").map(Port::Static),
    };
    if !matches!(node.value, Value::Map(_)) {
        return Ok((port(node)?, None));
    }
    reading.fields(node, |fields| {
        let host = fields.walk("host", |_, node| port(node)).unwrap_or(Port::Dynamic);
        (host, fields.walk("to", |_, node| whole_or(node, "a port number from 1 to 65535")))
    })
}

fn login(fields: &mut Fields) -> RegistryLogin {
    let mut login = RegistryLogin::default();
    fields.set("username", &mut login.username, owned);
    fields.set("password", &mut login.password, owned);
    login
}

fn mount(reading: &mut Reading, node: &Node) -> Result<ContainerMount, Fault> {
    let mut mount = ContainerMount::default();
    if matches!(node.value, Value::Map(_)) {
        reading.fields(node, |fields| {
            fields.set("source", &mut mount.source, owned);
            fields.set("target", &mut mount.target, owned);
            fields.set("read_only", &mut mount.read_only, flag);
        })?;
        return Ok(mount);
    }
    let (source, target, read_only) = match text(node)?.split(':').collect::<Vec<_>>()[..] {
        [source, target] | [source, target, "rw"] => (source, target, false),
        [source, target, "ro"] => (source, target, true),
        _ => return Err(node.expected("SOURCE:TARGET or SOURCE:TARGET:ro")),
    };
    Ok(ContainerMount { source: source.into(), target: target.into(), read_only })
}

fn device(reading: &mut Reading, node: &Node) -> Result<HostDevice, Fault> {
    let mut device = HostDevice { permissions: "rwm".into(), ..HostDevice::default() };
    match node.value {
        Value::Map(_) => reading.fields(node, |fields| {
            fields.set("source", &mut device.source, owned);
            fields.set("target", &mut device.target, owned);
            fields.set("permissions", &mut device.permissions, owned);
        })?,
        _ => device.source = owned(node)?,
    }
    if device.target.is_empty() {
        device.target.clone_from(&device.source);
    }
    Ok(device)
}

fn tmpfs(reading: &mut Reading, node: &Node) -> Result<BTreeMap<String, u64>, Fault> {
    match node.value {
        Value::Map(_) => map(reading, node, size),
        _ => Ok(reading.list(node, |_, node| Ok((owned(node)?, 0))).into_iter().collect()),
    }
}

fn ulimit(node: &Node) -> Result<Ulimit, Fault> {
    let number = |text: &str| match text.trim() {
        "unlimited" => Ok(-1),
        text => text.parse().map_err(|_| node.expected("a number, `unlimited`, or SOFT:HARD")),
    };
    let written = text(node)?;
    let (soft, hard) = written.split_once(':').unwrap_or((written, written));
    Ok(Ulimit { soft: number(soft)?, hard: number(hard)? })
}

fn texts(fields: &mut Fields, name: &'static str) -> Vec<String> {
    fields.list(name, |_, node| owned(node))
}

fn text_map(fields: &mut Fields, name: &'static str) -> BTreeMap<String, String> {
    fields.walk(name, |reading, node| map(reading, node, owned)).unwrap_or_default()
}

fn map<T>(
    reading: &mut Reading,
    node: &Node,
    read: fn(&Node) -> Result<T, Fault>,
) -> Result<BTreeMap<String, T>, Fault> {
    let entries = entries(node, "a map of `name: value`")?.iter().filter_map(|entry| {
        Some((entry.key.to_string(), reading.value(&entry.key, entry.at, |_| read(&entry.value))?))
    });
    Ok(entries.collect())
}
