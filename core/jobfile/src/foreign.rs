//! Files of other systems that orch has no reader for. Each gets one error that says what it is.

use crate::{
    problem::{Fault, quoted},
    read::yaml::{Entry, Node, Value},
};

/// Of Kubernetes itself. Volcano's `Job` and `CronJob` are in a group of their own.
const WORKLOADS: [&str; 8] = [
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "ReplicationController",
    "Pod",
    "Job",
    "CronJob",
];

pub(crate) fn refuse(documents: &[Node]) -> Result<(), Fault> {
    documents.iter().find_map(compose).or_else(|| kubernetes(documents)).map_or(Ok(()), Err)
}

fn entry<'a>(map: &'a Node, name: &str) -> Option<&'a Entry> {
    let Value::Map(entries) = &map.value else { return None };
    entries.iter().find(|it| &*it.key == name)
}

fn text<'a>(map: &'a Node, name: &str) -> Option<&'a str> {
    match &entry(map, name)?.value.value {
        Value::Scalar { text, .. } => Some(text),
        _ => None,
    }
}

/// A native job's `services` have no images.
fn compose(document: &Node) -> Option<Fault> {
    let services = entry(document, "services")?;
    let Value::Map(by_name) = &services.value.value else { return None };
    let has_image = |it: &Entry| {
        ["image", "build", "extends"].iter().any(|key| entry(&it.value, key).is_some())
    };
    by_name.iter().any(has_image).then(|| {
        Fault::new(services.at, "this is a Docker Compose file, which orch does not read").suggest(
            "write each service as a job with `name`, `image`, `ports` and `env`, and put `---` between them",
        )
    })
}

/// A file that also has something of Volcano's is that reader's, which can skip the rest.
fn kubernetes(documents: &[Node]) -> Option<Fault> {
    let objects = documents.iter().flat_map(|document| match entry(document, "items") {
        Some(Entry { value: Node { value: Value::List(items), .. }, .. }) => &items[..],
        _ => std::slice::from_ref(document),
    });
    let objects: Vec<_> =
        objects.filter_map(|it| Some((it, text(it, "apiVersion")?, text(it, "kind")?))).collect();
    if objects.iter().any(|(_, version, _)| version.contains("volcano.sh/")) {
        return None;
    }
    let (object, _, kind) = objects.iter().find(|(.., kind)| WORKLOADS.contains(kind))?;
    let instead = match *kind {
        "Job" | "CronJob" => {
            "write it as a Job or CronJob of batch.volcano.sh/v1alpha1, or as a job with `kind: batch`"
        }
        "DaemonSet" => "write it as a job with `name`, `image` and `kind: system`",
        _ => "write it as a job with `name`, `image`, `count` and `ports`",
    };
    let message =
        format!("this is a Kubernetes manifest with a {}, which orch does not read", quoted(kind));
    Some(Fault::new(entry(object, "kind")?.at, message).suggest(instead))
}
