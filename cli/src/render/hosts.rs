//! Hosts, laid out for people.

use orch_api::{HostDetail, HostSummary, Role, ServerSummary};
use orch_core::{HostState, Name, Timestamp, format_bytes, format_cores, model::gpu};

use super::{
    Stream, age, counted, pairs,
    table::{Cell, table},
};

const MAX_WHOLE_LABELS_BYTES: usize = 60;

type Labels = std::collections::BTreeMap<String, String>;

pub(crate) fn in_full(hosts: &[HostSummary]) -> String {
    host_table(hosts, pairs)
}

pub(super) fn in_brief(hosts: &[HostSummary]) -> String {
    host_table(hosts, brief_labels)
}

pub(crate) fn detail(host: &HostDetail, now: Timestamp) -> String {
    let summary = &host.summary;
    let mut text = in_full(std::slice::from_ref(summary));
    if summary.state == HostState::Lost {
        let heard = host.last_heard.map(|time| format!(", and last heard at {time}"));
        text += &format!("\nLost at {}{}\n", summary.since, heard.unwrap_or_default());
    }
    text += &gpus(summary);
    let has_namespaces = host.work.iter().any(|it| it.namespace != Name::DEFAULT);
    let rows = host.work.iter().map(|it| {
        [
            Cell::optional(has_namespaces.then_some(&it.namespace)),
            Cell::plain(format!("{}/{}/{}", it.job, it.group, it.index)),
            Cell::plain(it.kind),
            Cell::state(it.state.as_str()),
            Cell::plain(age(it.since, now)),
            Cell::plain(it.version),
            Cell::plain(format_cores(it.resources.cpu_millis)),
            Cell::optional(it.usage.map(|usage| format_cores(usage.cpu_millis))),
            Cell::plain(format_bytes(it.resources.memory_bytes)),
            Cell::optional(it.usage.map(|usage| format_bytes(usage.memory_bytes))),
            Cell::plain(pairs(&it.ports)),
            Cell::optional((it.restarts > 0).then_some(it.restarts)),
            Cell::optional(it.message.as_deref().or(it.evicted.then_some("told to stop"))),
        ]
    });
    let titles = [
        "NAMESPACE",
        "INSTANCE",
        "KIND",
        "STATE",
        "FOR",
        "VERSION",
        "CPU",
        "CPU USED",
        "MEMORY",
        "MEMORY USED",
        "PORTS",
        "RESTARTS",
        "MESSAGE",
    ];
    if !host.work.is_empty() {
        text += &format!("\n{}", table(titles, rows, Stream::Stdout.has_colour()));
    }
    match summary.instances.saturating_sub(host.work.len()) {
        0 if host.work.is_empty() => text + "\nNothing runs on it.\n",
        0 => text,
        more => format!(
            "{text}\nNot listed: {} of other namespaces or jobs\n",
            counted(more as u64, "instance")
        ),
    }
}

/// A table of those that it offers or has withdrawn, if it says anything of them.
fn gpus(host: &HostSummary) -> String {
    let get = |name: &str| host.attributes.get(name).or_else(|| host.labels.get(name));
    let said =
        |id: &str, field| get(&gpu::attribute(id, field)).or_else(|| get(&format!("gpu.{field}")));
    let kinds = host
        .devices
        .iter()
        .filter(|(kind, _)| gpu::is_gpu(kind) || kind.starts_with(gpu::MIG_KIND_PREFIX));
    let offered =
        kinds.flat_map(|(_, of)| of.ids.iter().map(|id| (id.as_str(), of.share_millis.get(id))));
    let rows = offered.chain(failed_gpus(host).map(|id| (id, None))).map(|(id, shared)| {
        let mib = said(id, gpu::MEMORY_MIB).and_then(|it| it.parse::<u64>().ok());
        [
            Cell::plain(id),
            Cell::optional(said(id, gpu::MODEL)),
            Cell::optional(mib.map(|it| format_bytes(it.saturating_mul(1 << 20)))),
            Cell::optional(shared.map(|it| format_cores((*it).into()))),
            Cell::optional(said(id, gpu::NUMA_NODE)),
            Cell::optional(said(id, gpu::INDEX)),
            Cell::optional(said(id, gpu::LINKS)),
            Cell::optional(said(id, gpu::FAILURE)),
        ]
    });
    let titles = ["GPU", "MODEL", "MEMORY", "SHARED", "NUMA", "INDEX", "LINKS", "FAILURE"];
    match Vec::from_iter(rows) {
        rows if rows.is_empty() => String::new(),
        rows => format!("\n{}", table(titles, rows.into_iter(), Stream::Stdout.has_colour())),
    }
}

fn failed_gpus(host: &HostSummary) -> impl Iterator<Item = &str> {
    let names = host.attributes.keys();
    names.filter_map(|it| it.strip_prefix("gpu.")?.strip_suffix(gpu::FAILURE)?.strip_suffix('.'))
}

pub(crate) fn servers(servers: &[ServerSummary]) -> String {
    let rows = servers.iter().map(|server| {
        let role = match server.role {
            Some(Role::Leader) => "leader",
            Some(Role::Follower) => "follower",
            None => "not heard",
        };
        let version = Cell::optional(server.version.as_ref());
        [Cell::plain(&server.name), Cell::plain(role), version, Cell::plain(server.format)]
    });
    format!(
        "\n{}",
        table(["SERVER", "ROLE", "VERSION", "FORMAT"], rows, Stream::Stdout.has_colour())
    )
}

/// An inventory gives each host a dozen long labels, which would push the rest off the screen.
fn brief_labels(labels: &Labels) -> String {
    let whole = pairs(labels);
    let plain = labels.iter().filter(|(key, _)| !key.contains('/'));
    let plain: Labels = plain.map(|(key, value)| (key.clone(), value.clone())).collect();
    match labels.len() - plain.len() {
        more if more == 0 || whole.len() <= MAX_WHOLE_LABELS_BYTES => whole,
        more => format!("{} (+{more} in `host list`)", pairs(&plain)).trim_start().into(),
    }
}

fn host_table(hosts: &[HostSummary], labels: fn(&Labels) -> String) -> String {
    if hosts.is_empty() {
        return "No hosts.\n".into();
    }
    let rows = hosts.iter().map(|host| {
        let (used, capacity) = (host.used, host.capacity);
        let devices =
            host.devices.iter().map(|(kind, of)| format!("{} / {} {kind}", of.used, of.ids.len()));
        let cpu = [used, capacity].map(|amounts| format_cores(amounts.cpu_millis));
        let memory = [used, capacity].map(|amounts| format_bytes(amounts.memory_bytes));
        let drain = host
            .drain_deadline
            .map(|end| format!("deadline in {}", age(crate::input::position::now(), end)));
        [
            Cell::plain(&host.name),
            Cell::state(host.state.as_str()),
            Cell::plain(host.instances),
            Cell::plain(cpu.join(" / ")),
            Cell::plain(memory.join(" / ")),
            Cell::plain(devices.collect::<Vec<_>>().join(", ")),
            Cell::plain(labels(&host.labels)),
            Cell::plain(host.taints.join(",")),
            Cell::plain(
                drain
                    .into_iter()
                    .chain(host.obstacles.clone())
                    .chain(failed_gpus(host).map(|id| format!("GPU {id} has failed")))
                    .collect::<Vec<_>>()
                    .join("; "),
            ),
        ]
    });
    table(
        ["HOST", "STATE", "INSTANCES", "CPU", "MEMORY", "DEVICES", "LABELS", "TAINTS", "MESSAGE"],
        rows,
        Stream::Stdout.has_colour(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overview_only_counts_long_labels_that_have_a_domain() {
        let mut labels = Labels::from([("a.io/b".into(), "1".into()), ("rack".into(), "2".into())]);
        assert_eq!(brief_labels(&labels), "a.io/b=1,rack=2");
        labels.insert("cke.cybozu.com/serial".into(), "f".repeat(40));
        assert_eq!(brief_labels(&labels), "rack=2 (+2 in `host list`)");
    }
}
