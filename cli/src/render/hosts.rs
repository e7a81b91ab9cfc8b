//! Hosts, laid out for people.

use orch_api::HostSummary;
use orch_core::{format_bytes, format_cores};

use super::{
    Stream, age, pairs,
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
                drain.into_iter().chain(host.obstacles.clone()).collect::<Vec<_>>().join("; "),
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
