//! The plugins that tell a framework's processes of each other: pytorch, mpi, tensorflow and ray.

use std::collections::BTreeMap;

use orch_core::spec::{Container, Hook, TaskRole, TaskSpec};
use serde_json::json;

use super::{Addition, flags::Flags};
use crate::{
    problem::{Fault, quoted},
    volcano::peers::{INDEX, Peer},
};

/// The task that a flag names.
fn role<'p>(flags: &Flags, flag: &str, peers: &'p [Peer]) -> Result<&'p Peer, Fault> {
    let (name, plugin) = (flags.get(flag), flags.plugin);
    peers.iter().find(|peer| peer.name == name).ok_or_else(|| {
        Fault::new(flags.at, format!("the {plugin} plugin needs a task named {}", quoted(name)))
            .suggest(format!("name another with `--{flag}=NAME`"))
    })
}

pub(super) fn add(
    flags: &Flags,
    own: &Peer,
    peers: &[Peer],
    to: &mut Addition,
) -> Result<(), Fault> {
    let is = |flag| own.name == flags.get(flag);
    match flags.plugin {
        "pytorch" => pytorch(flags, own, peers, to)?,
        "mpi" => {
            role(flags, "master", peers)?;
            let workers = role(flags, "worker", peers)?;
            if is("master") {
                to.env.insert("MPI_HOST".into(), workers.domain_names().join(","));
            }
        }
        "tensorflow" => tensorflow(flags, own, peers, to),
        "ray" => {
            let (head, port) = (role(flags, "head", peers)?.domain_name("0"), flags.get("port"));
            let (container, options) = if is("head") {
                let (dashboard, client) = (flags.get("dashboardPort"), flags.get("clientPort"));
                let dashboard = format!("--dashboard-host=0.0.0.0 --dashboard-port={dashboard}");
                (
                    "headContainer",
                    format!("--head --port={port} {dashboard} --ray-client-server-port={client}"),
                )
            } else if is("worker") {
                ("workerContainer", format!("--address={head}:{port}"))
            } else {
                return Ok(());
            };
            let command = ["sh".into(), "-c".into(), format!("ray start --block {options}")];
            to.commands.insert(flags.get(container).into(), command.into());
        }
        _ => {}
    }
    Ok(())
}

/// Those on which a plugin expects this task's pods to listen.
pub(super) fn ports(flags: &Flags, own: &Peer) -> impl Iterator<Item = u16> {
    let is = |flag| own.name == flags.get(flag);
    let named_by: &[&str] = match flags.plugin {
        "ssh" => &["ssh-port"],
        "mpi" | "tensorflow" => &["port"],
        "pytorch" if is("master") => &["port"],
        "ray" if is("head") => &["port", "dashboardPort", "clientPort"],
        _ => &[],
    };
    named_by.iter().filter_map(move |flag| flags.get(flag).parse().ok())
}

fn pytorch(flags: &Flags, own: &Peer, peers: &[Peer], to: &mut Addition) -> Result<(), Fault> {
    let (master, port) = (role(flags, "master", peers)?.domain_name("0"), flags.get("port"));
    let rank = |peer: &Peer| match &peer.name {
        name if name == flags.get("worker") => Some("${instance.number}"),
        name => (name == flags.get("master")).then_some("0"),
    };
    let ranked = peers.iter().filter(|peer| rank(peer).is_some());
    let size = ranked.map(|peer| u64::from(peer.replicas)).sum::<u64>().to_string();
    let env = [("MASTER_ADDR", master.as_str()), ("MASTER_PORT", port), ("WORLD_SIZE", &size)];
    let env = env.into_iter().chain(rank(own).map(|rank| ("RANK", rank)));
    to.env.extend(env.map(|(name, value)| (name.into(), value.into())));
    if own.name == flags.get("worker") && flags.get("wait-master-enabled") == "true" {
        let script = r#"end=$(($(date +%s) + $3))
until nc -z "$1" "$2"; do
  [ "$(date +%s)" -lt "$end" ] || { echo "$1:$2 did not answer in $3 seconds" >&2; exit 1; }
  sleep 1
done"#;
        let command = ["sh", "-c", script, "sh", &master, port, flags.get("wait-master-timeout")];
        to.waiting_task = Some(TaskSpec {
            container: Some(Box::new(Container::of(flags.get("wait-master-image")))),
            role: TaskRole { hook: Some(Hook::Prestart), ..TaskRole::default() },
            ..TaskSpec::native(command.map(String::from).into())
        });
    }
    Ok(())
}

fn tensorflow(flags: &Flags, own: &Peer, peers: &[Peer], to: &mut Addition) {
    if matches!(peers, [only] if only.replicas == 1) {
        return;
    }
    let role = |peer: &Peer| {
        ["chief", "worker", "ps", "evaluator"].into_iter().find(|it| flags.get(it) == peer.name)
    };
    let addresses = |peer: &Peer| -> Vec<String> {
        peer.domain_names().iter().map(|name| format!("{name}:{}", flags.get("port"))).collect()
    };
    let running = peers.iter().filter(|peer| peer.replicas > 0);
    let cluster: BTreeMap<_, _> =
        running.filter_map(|peer| Some((role(peer)?, addresses(peer)))).collect();
    let (cluster, kind) = (json!(cluster), json!(role(own).unwrap_or(&own.name)));
    let config = format!(r#"{{"cluster":{cluster},"task":{{"type":{kind},"index":{INDEX}}}}}"#);
    to.env.insert("TF_CONFIG".into(), config);
}
