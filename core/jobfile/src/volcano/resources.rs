//! Requests and limits, in Kubernetes' quantities.

use std::collections::BTreeMap;

use orch_core::{Dimension, Name, spec::TaskSpec};

use super::object::Object;
use crate::{
    problem::{Fault, quoted},
    read::{scalars, units, yaml::Node},
};

const LEAST_MEMORY_BYTES: u64 = 1 << 20;
const LEAST_CPU_LIMIT_MILLIS: u64 = 10;

pub(super) fn amounts(object: &Object, field: &'static str) -> BTreeMap<Dimension, u64> {
    let mut amounts = BTreeMap::new();
    for entry in object.entries(field) {
        let dimension = match &*entry.key {
            "ephemeral-storage" => Some(Dimension::Disk),
            key if key == "pods" || key.starts_with("hugepages-") => {
                let what = format!("the resource {}", quoted(key));
                object.notes.unsupported(entry.at, &what, "use cpu, memory or a kind of device");
                None
            }
            key if key.contains('/') || ["cpu", "memory"].contains(&key) => {
                object.notes.name(entry.at, key).map(Dimension::from)
            }
            key => {
                let known = ["cpu", "memory", "ephemeral-storage", "nvidia.com/gpu"];
                let fault = Fault::new(entry.at, format!("unknown resource {}", quoted(key)));
                object.notes.fault(fault.suggest_among(key, &known));
                None
            }
        };
        let Some(dimension) = dimension else { continue };
        let read = if dimension == Dimension::Cpu { scalars::cores } else { quantity };
        amounts.extend(object.notes.ok(read(&entry.value)).map(|amount| (dimension, amount)));
    }
    amounts
}

/// Bytes or devices. A bare number is a count, and `m` would be thousandths of one.
pub(super) fn quantity(node: &Node) -> Result<u64, Fault> {
    let text = scalars::text(node)?.trim();
    if text.ends_with('m') {
        let fault = Fault::new(node.at, format!("{} is in thousandths", quoted(text)));
        return Err(fault.suggest("write `Mi` or `M` for a size, and a whole number of devices"));
    }
    match units::parse_whole(text) {
        Some(count) => Ok(count),
        None if text.parse::<f64>().is_ok() => Err(node.expected("a whole number")),
        None => scalars::size(node),
    }
}

/// A request defaults to its limit. Without either, the native amount is set aside.
pub(super) fn read(resources: &Object, task: &mut TaskSpec) {
    resources.unsupported(&["claims"], "ask for devices under `limits`");
    let (requests, limits) = (amounts(resources, "requests"), amounts(resources, "limits"));
    if requests.iter().any(|(kind, amount)| limits.get(kind).is_some_and(|limit| limit < amount)) {
        resources.fault("requests", "a request cannot be above its limit");
    }
    if limits.contains_key(&Dimension::Disk) {
        let message = "`ephemeral-storage` is set aside, and its limit is not enforced";
        resources.notes.warn(resources.place("limits"), message);
    }
    let is_unset = |kind| !requests.contains_key(kind) && !limits.contains_key(kind);
    let unset = [(&Dimension::Cpu, "0.1 cores"), (&Dimension::Memory, "128 MiB")];
    let unset: Vec<_> = unset.into_iter().filter(|it| is_unset(it.0)).map(|it| it.1).collect();
    if task.role.is_main() && !unset.is_empty() {
        let amounts = unset.join(" and ");
        resources.notes.warn(resources.at, format!("without a request, orch sets aside {amounts}"));
    }
    let limit =
        |dimension, least: u64| Some(least.max(*limits.get(&dimension).filter(|it| **it > 0)?));
    task.limits.cpu_millis = limit(Dimension::Cpu, LEAST_CPU_LIMIT_MILLIS);
    task.limits.memory_bytes = limit(Dimension::Memory, LEAST_MEMORY_BYTES);
    let mut devices = BTreeMap::<Name, u32>::new();
    for (dimension, amount) in limits.into_iter().chain(requests) {
        match dimension {
            Dimension::Cpu => task.resources.cpu_millis = amount.max(1),
            Dimension::Memory => task.resources.memory_bytes = amount.max(LEAST_MEMORY_BYTES),
            Dimension::Disk => task.resources.disk_bytes = amount,
            Dimension::Device(kind) => {
                devices.insert(kind, amount.try_into().unwrap_or(u32::MAX));
            }
        }
    }
    devices.retain(|_, count| *count > 0);
    task.devices = devices;
    super::gpus::read(resources, task);
}
