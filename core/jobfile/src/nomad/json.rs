//! The JSON of Nomad's API, turned into the blocks that the same job has in HCL.

use super::hcl::{Block, Field, from_node};
use crate::read::yaml::{Entry, Node, Value};

/// The API's names that are not HCL's in another case.
const RENAMED: &[(&str, &str)] = &[
    ("Actions", "action"),
    ("Affinities", "affinity"),
    ("Artifacts", "artifact"),
    ("Audience", "aud"),
    ("CSIPluginConfig", "csi_plugin"),
    ("Checks", "check"),
    ("Constraints", "constraint"),
    ("DestPath", "destination"),
    ("Devices", "device"),
    ("DiskMB", "disk"),
    ("DynamicPorts", "port"),
    ("EmbeddedTmpl", "data"),
    ("Envvars", "env"),
    ("ErrMissingKey", "error_on_missing_key"),
    ("GRPCUseTLS", "grpc_use_tls"),
    ("GetterHeaders", "headers"),
    ("GetterInsecure", "insecure"),
    ("GetterMode", "mode"),
    ("GetterOptions", "options"),
    ("GetterSource", "source"),
    ("Identities", "identity"),
    ("LTarget", "attribute"),
    ("LeftDelim", "left_delimiter"),
    ("LogConfig", "logs"),
    ("MBits", "mbits"),
    ("MaxFileSizeMB", "max_file_size"),
    ("MemoryMB", "memory"),
    ("MemoryMaxMB", "memory_max"),
    ("Networks", "network"),
    ("Operand", "operator"),
    ("ParameterizedJob", "parameterized"),
    ("PortLabel", "port"),
    ("RTarget", "value"),
    ("RelativeDest", "destination"),
    ("ReschedulePolicy", "reschedule"),
    ("ReservedPorts", "port"),
    ("RestartPolicy", "restart"),
    ("RightDelim", "right_delimiter"),
    ("SELinuxLabel", "selinux_label"),
    ("ScalingPolicies", "scaling"),
    ("Secrets", "secret"),
    ("SecretsMB", "secrets"),
    ("Services", "service"),
    ("SizeMB", "size"),
    ("SourcePath", "source"),
    ("Spec", "cron"),
    ("Specs", "crons"),
    ("SpreadTarget", "target"),
    ("Spreads", "spread"),
    ("TaskGroups", "group"),
    ("TaskName", "task"),
    ("Tasks", "task"),
    ("Templates", "template"),
    ("Value", "static"),
    ("VolumeMounts", "volume_mount"),
    ("Volumes", "volume"),
];
/// The field that is a block's label in HCL.
const LABELS: [(&str, &str); 7] = [
    ("job", "ID"),
    ("group", "Name"),
    ("task", "Name"),
    ("volume", "Name"),
    ("device", "Name"),
    ("port", "Label"),
    ("target", "Value"),
];
/// Maps whose keys are the user's or the driver's.
const VERBATIM: [&str; 8] =
    ["policy", "config", "env", "meta", "canary_meta", "header", "headers", "options"];
/// What a Nomad server records about a job, and which asks for nothing.
const BOOKKEEPING: &str = "CreateIndex DispatchIdempotencyToken Dispatched JobModifyIndex Kind \
    ModifyIndex NomadTokenID ParentID SpecType Stable Status StatusDescription SubmitTime Version \
    VersionTag";

/// The job in `{"Job": ...}`, or the document itself if it is a bare job.
pub(super) fn job_in(document: &Node) -> Option<&Node> {
    let entries = entries(document);
    let wrapped = entries.iter().find(|it| &*it.key == "Job").map(|it| &it.value);
    wrapped.or(entries.iter().any(|it| &*it.key == "TaskGroups").then_some(document))
}

pub(super) fn block(kind: &str, node: &Node) -> Block {
    let mut found = Block::new(node.at, kind, Vec::new());
    let label = LABELS.iter().find(|(labelled, _)| *labelled == kind).map(|(_, field)| *field);
    let own = node;
    for Entry { key, at, value: node } in entries(own) {
        if is_empty(node) || is_the_servers(kind, own, key, node) {
            continue;
        }
        let name = hcl_name(key);
        let is_block =
            |node: &Node| matches!(node.value, Value::Map(_)) && !VERBATIM.contains(&&*name);
        match &node.value {
            Value::Scalar { text, .. } if label.is_some_and(|it| it.eq_ignore_ascii_case(key)) => {
                found.labels = vec![text.to_string()];
            }
            Value::Map(volumes) if name == "volume" => {
                found.blocks.extend(volumes.iter().map(|it| Block {
                    labels: vec![it.key.to_string()],
                    ..block(&name, &it.value)
                }))
            }
            Value::List(items) if items.iter().all(is_block) => {
                found.blocks.extend(items.iter().map(|item| block(&name, item)));
            }
            _ if is_block(node) => found.blocks.push(block(&name, node)),
            _ => found.fields.push(Field { at: *at, name, value: Some(from_node(node)) }),
        }
    }
    if kind == "job" && found.labels.is_empty() {
        let name = found.fields.iter().find(|field| field.name == "name");
        found.labels.extend(name.and_then(|it| Some(it.value.as_ref()?.as_str()?.to_owned())));
    }
    found
}

/// Whether a field of `owner`, which is a block of that kind, is one that a server has put there.
fn is_the_servers(kind: &str, owner: &Node, key: &str, value: &Node) -> bool {
    let says = |map: &Node, field: &str, wanted: &str| {
        entries(map).iter().any(|it| &*it.key == field && scalar(&it.value) == Some(wanted))
    };
    match (kind, key) {
        ("service", "Namespace") => true,
        ("check", "Name") => scalar(value).is_some_and(|it| it.starts_with("service: \"")),
        // Each group has the whole policy by then, and this is a part of it padded with zeroes.
        ("job", "Update") => says(value, "HealthyDeadline", "0"),
        ("job", "ParameterizedJob") => says(owner, "Dispatched", "true"),
        ("task", "Identity") => says(value, "Env", "false") && says(value, "File", "false"),
        _ => BOOKKEEPING.split(' ').any(|it| it == key),
    }
}

fn scalar(node: &Node) -> Option<&str> {
    match &node.value {
        Value::Scalar { text, .. } => Some(text),
        _ => None,
    }
}

fn entries(node: &Node) -> &[Entry] {
    match &node.value {
        Value::Map(entries) => entries,
        _ => &[],
    }
}

/// How the API spells a field that is not set.
fn is_empty(node: &Node) -> bool {
    match &node.value {
        Value::Scalar { text, .. } => text.is_empty() || node.is_null(),
        Value::List(items) => items.is_empty(),
        Value::Map(_) => false,
    }
}

/// `TLSSkipVerify` gives `tls_skip_verify`.
fn hcl_name(key: &str) -> String {
    if let Some((_, name)) = RENAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)) {
        return (*name).into();
    }
    let (letters, mut name): (Vec<char>, _) = (key.chars().collect(), String::new());
    for (index, letter) in letters.iter().enumerate() {
        let is_lower = |index: usize| letters.get(index).is_some_and(|it| it.is_lowercase());
        if index > 0 && letter.is_uppercase() && (is_lower(index - 1) || is_lower(index + 1)) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}
