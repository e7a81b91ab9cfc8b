//! A container's variables, and the `$(NAME)` references to them.

use std::collections::BTreeMap;

use orch_core::spec::{OnChange, TaskSpec, Template, variables};

use super::{
    catalog::{Item, Reference, Store},
    object::{Notes, Object, word},
    peers::INDEX,
    resources::quantity,
    scope::Pod,
};
use crate::{
    problem::{Position, quoted},
    read::scalars,
};

/// A longer text in `$(...)` is a shell's command, and no variable.
const MAX_REFERENCE_BYTES: usize = 256;
/// Ascend's device plugin sets it, and its runtime passes in the NPUs that it lists.
const NPU_VARIABLE: &str = "ASCEND_VISIBLE_DEVICES";

pub(super) fn read(container: &Object, pod: &Pod, task: &mut TaskSpec) {
    let (catalog, namespace) = (pod.scope.catalog, pod.scope.namespace);
    for source in container.objects("envFrom") {
        let prefix = source.text("prefix").unwrap_or_default();
        for (field, store) in [("configMapRef", Store::ConfigMap), ("secretRef", Store::Secret)] {
            let named = source.present(field).and_then(|it| Reference::read(store, &it, "name"));
            let items = named.iter().flat_map(|named| catalog.items(namespace, named));
            let items = items.take_while(|_| source.notes.has_room(source.at, prefix.len()));
            task.env.extend(items.map(|(key, item)| (format!("{prefix}{key}"), as_value(item))));
        }
    }
    let mut lists_npus = false;
    for variable in container.objects("env") {
        let name = variable.required("name", scalars::text).unwrap_or_default();
        lists_npus |= name == NPU_VARIABLE;
        let value = match (variable.text("value"), variable.present("valueFrom")) {
            (written, None) => {
                Some(expand(variable.notes, variable.at, written.unwrap_or_default(), &task.env))
            }
            (written, Some(source)) => {
                if written.is_some() {
                    variable.fault("value", "a variable has `value` or `valueFrom`, not both");
                }
                value_from(&source, name, pod, task)
            }
        };
        task.env.extend(value.map(|value| (name.to_owned(), value)));
    }
    let npus = task.devices.keys().find(|kind| kind.starts_with("huawei.com/Ascend")).cloned();
    if let Some(kind) = npus.filter(|_| !lists_npus && !task.env.contains_key(NPU_VARIABLE)) {
        list_devices(NPU_VARIABLE, &kind, task);
    }
}

/// Gives the variable the IDs of the task's devices of this kind.
fn list_devices(name: &str, kind: &str, task: &mut TaskSpec) {
    task.files.templates.push(Template {
        text: format!("{name}={{{{ env \"{}\" }}}}\n", variables::device_env_name(kind)),
        destination: format!("devices-{}.env", task.files.templates.len()),
        env: true,
        on_change: OnChange::Nothing,
        ..Template::default()
    });
}

fn as_value(item: Item) -> String {
    match item {
        Item::Text(text) => variables::literal(&text),
        Item::Secret(name) => format!("${{secret.{name}}}"),
    }
}

fn value_from(source: &Object, name: &str, pod: &Pod, task: &mut TaskSpec) -> Option<String> {
    source.unsupported(&["fileKeyRef"], "read the file in the command");
    let of_key = |field, store| {
        let reference = source.present(field)?;
        let key = reference.required("key", scalars::text);
        let named = Reference::read(store, &reference, "name")?;
        pod.scope.catalog.item(pod.scope.namespace, &named, key?).map(as_value)
    };
    let values = [
        of_key("configMapKeyRef", Store::ConfigMap),
        of_key("secretKeyRef", Store::Secret),
        source.present("resourceFieldRef").and_then(|reference| resource(&reference, task)),
        source.present("fieldRef").and_then(|reference| field(&reference, name, pod, task)),
    ];
    let mut values = values.into_iter().flatten();
    let value = values.next();
    if values.next().is_some() {
        source.fault("", "`valueFrom` has one source");
    }
    value
}

fn field(reference: &Object, name: &str, pod: &Pod, task: &mut TaskSpec) -> Option<String> {
    reference.skip(&["apiVersion"]);
    let (path, at) =
        (reference.required("fieldPath", scalars::text)?, reference.place("fieldPath"));
    let subscript = |start| path.strip_prefix(start)?.strip_suffix("']");
    let described = match (subscript("metadata.labels['"), subscript("metadata.annotations['")) {
        (Some(key), _) => Some((key, pod.peer.labels.get(key))),
        (_, Some(key)) => Some((key, pod.peer.annotations.get(key))),
        _ => None,
    };
    let names_the_run = path == "metadata.name" || path.ends_with("['volcano.sh/job-name']");
    if names_the_run && pod.scope.is_scheduled {
        reference.notes.warn(at, "every run has the CronJob's own name here, without the time");
    }
    let is_mixed =
        !pod.peer.is_on_host_network && pod.scope.peers.iter().any(|it| it.is_on_host_network);
    if path.starts_with("status.podIP") && is_mixed {
        let message =
            "only pods on the same host reach this; give all tasks `hostNetwork`, or none";
        reference.notes.warn(at, message);
    }
    let value = match (path, described) {
        (_, Some((_, Some(value)))) => value,
        // A device plugin writes the devices that it granted there.
        (_, Some((kind, None))) if task.devices.contains_key(kind) => {
            list_devices(name, kind, task);
            return None;
        }
        (_, Some((key, None))) => {
            reference.notes.warn(at, format!("the pod has no {}, so this is empty", quoted(key)));
            ""
        }
        ("metadata.name", _) => &pod.peer.pod_name(INDEX),
        ("metadata.namespace", _) => "${job.namespace}",
        ("metadata.uid", _) => "${attempt.id}",
        ("spec.nodeName", _) => "${host.name}",
        ("spec.serviceAccountName", _) => pod.service_account,
        ("status.hostIP" | "status.hostIPs", _) => "${host.address}",
        ("status.podIP" | "status.podIPs", _) => "${instance.address}",
        _ => {
            reference.fault("fieldPath", format!("a pod has no field {}", quoted(path)));
            return None;
        }
    };
    reference.notes.has_room(at, value.len()).then(|| value.into())
}

fn resource(reference: &Object, task: &TaskSpec) -> Option<String> {
    let known = [
        ("requests.cpu", Some(task.resources.cpu_millis)),
        ("requests.memory", Some(task.resources.memory_bytes)),
        ("requests.ephemeral-storage", Some(task.resources.disk_bytes)),
        ("limits.cpu", task.limits.cpu_millis),
        ("limits.memory", task.limits.memory_bytes),
    ];
    reference.unsupported(&["containerName"], "remove it to get this container's own");
    reference.skip(&["divisor"]);
    let name = reference.required("resource", |it| word(it, "resource", &known.map(|it| it.0)))?;
    let divisor = match name.ends_with("cpu") {
        true => reference.read("divisor", scalars::cores).filter(|it| *it > 0).unwrap_or(1000),
        false => reference.read("divisor", quantity).unwrap_or(1).max(1),
    };
    let amount = known.iter().find(|(known, _)| *known == name)?.1;
    if amount.is_none() {
        let what = format!("`{name}` of a container without that limit");
        reference.notes.unsupported(reference.place("resource"), &what, "set the limit");
    }
    Some(amount?.div_ceil(divisor).to_string())
}

/// As Kubernetes does it: `$$` is `$`, and a reference to no variable stays as written.
pub(super) fn expand(
    notes: &Notes,
    at: Position,
    text: &str,
    env: &BTreeMap<String, String>,
) -> String {
    // `plain` is what has been read since the last value, which may have orch's variables.
    let (mut expanded, mut plain, mut rest) = (String::new(), String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        plain += before;
        let reference = after.strip_prefix('(').and_then(|inside| {
            let end = inside.bytes().take(MAX_REFERENCE_BYTES).position(|byte| byte == b')')?;
            Some((&inside[..end], &inside[end + 1..]))
        });
        rest = match reference.map(|(name, after)| (name, env.get(name), after)) {
            Some((_, Some(value), after)) if notes.has_room(at, value.len()) => {
                variables::push_literal(&mut expanded, &std::mem::take(&mut plain));
                variables::push_with_variables(&mut expanded, value);
                after
            }
            Some((name, _, after)) => {
                plain += &format!("$({name})");
                after
            }
            None => {
                plain.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    variables::push_literal(&mut expanded, &(plain + rest));
    expanded
}
