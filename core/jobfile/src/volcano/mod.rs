//! Volcano's Job, CronJob and Queue, and the Kubernetes objects that they name.

mod catalog;
mod container;
mod env;
mod files;
mod gpus;
mod identity;
mod job;
mod object;
mod peers;
mod placement;
mod plugins;
mod pod;
mod policies;
mod ports;
mod probes;
mod queue;
mod rank_table;
mod resources;
mod scope;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeMap;

use catalog::Catalog;
use object::{Notes, Object, items, peek, peek_text, skip_description};
use orch_core::Name;

use crate::{
    import::{Contents, Remarks},
    problem::{Fault, Faults, Position, quoted},
    read::{scalars, yaml::Node},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    ConfigMap,
    Secret,
    PriorityClass,
    Claim,
    Queue,
    Job,
    CronJob,
}

/// An object's identity.
struct Header {
    namespace: Name,
    name: Name,
    at: Position,
}

pub(crate) fn recognises(documents: &[Node]) -> bool {
    documents.iter().any(|document| {
        peek(document, &["apiVersion"]).is_some() || peek(document, &["metadata", "name"]).is_some()
    })
}

pub(crate) fn read(documents: &[Node], faults: &mut Faults, remarks: &mut Remarks) -> Contents {
    let notes = Notes::new(std::mem::take(faults));
    let contents = read_objects(documents, &notes);
    (*faults, *remarks) = notes.finish();
    contents
}

fn read_objects(documents: &[Node], notes: &Notes) -> Contents {
    let nodes = documents.iter().flat_map(|document| match peek(document, &["items"]) {
        Some(list) if peek_text(document, &["kind"]).is_some_and(|it| it.ends_with("List")) => {
            notes.ok(items(list)).unwrap_or_default()
        }
        _ => std::slice::from_ref(document),
    });
    let mut objects: Vec<_> = nodes.filter_map(|node| identify(notes.object(node))).collect();
    // Jobs come last, since they may name what stands below them.
    objects.sort_by_key(|(kind, ..)| (*kind).min(Kind::Job));
    let (mut contents, mut catalog) = (Contents::default(), Catalog::default());
    let mut lines = BTreeMap::new();
    for (kind, header, object) in objects {
        let identity = (kind.min(Kind::Job), header.namespace.clone(), header.name.clone());
        if let Some(line) = lines.insert(identity, header.at.line) {
            let message = format!("{} is already defined on line {line}", quoted(&header.name));
            notes.fault(Fault::new(header.at, message));
        }
        match kind {
            Kind::ConfigMap => catalog.add_config_map(header, &object),
            Kind::Secret => catalog.add_secret(header, &object, &mut contents.secrets),
            Kind::PriorityClass => catalog.add_priority_class(header, &object),
            Kind::Claim => catalog.add_claim(header, &object),
            Kind::Queue => contents.queues.push((header.name, queue::read(&object))),
            Kind::Job => job::read_job(&header, &object, &catalog, &mut contents),
            Kind::CronJob => job::read_cron_job(&header, &object, &catalog, &mut contents),
        }
    }
    catalog.warn_of_unused(notes);
    contents
}

fn identify(object: Object<'_>) -> Option<(Kind, Header, Object<'_>)> {
    object.skip(&["status"]);
    let Some((kind, header)) = kind_of(&object).and_then(|kind| Some((kind, header(&object)?)))
    else {
        object.skip_all();
        return None;
    };
    Some((kind, header, object))
}

fn kind_of(object: &Object) -> Option<Kind> {
    object.is_written.then_some(())?;
    let version = object.required("apiVersion", scalars::text);
    let (kind, version) = (object.required("kind", scalars::text)?, version?);
    let at = object.place("kind");
    match (version.split_once('/').map_or("", |(group, _)| group), kind) {
        ("batch.volcano.sh", "Job") => return Some(Kind::Job),
        ("batch.volcano.sh", "CronJob") => return Some(Kind::CronJob),
        ("scheduling.volcano.sh", "Queue") => return Some(Kind::Queue),
        ("scheduling.k8s.io", "PriorityClass") => return Some(Kind::PriorityClass),
        ("", "ConfigMap") => return Some(Kind::ConfigMap),
        ("", "Secret") => return Some(Kind::Secret),
        ("", "PersistentVolumeClaim") => return Some(Kind::Claim),
        ("", "Namespace") => {
            object.notes.warn(at, "a Namespace has no effect: one exists once a job names it");
        }
        _ => object.notes.unsupported(
            at,
            &format!("the kind {} of {}", quoted(kind), quoted(version)),
            "write a Job or CronJob of batch.volcano.sh/v1alpha1, or a native job file",
        ),
    }
    None
}

fn header(object: &Object) -> Option<Header> {
    let metadata = object.object("metadata");
    skip_description(&metadata);
    let namespace = metadata.text("namespace");
    let namespace = namespace.and_then(|it| object.notes.name(metadata.place("namespace"), it));
    let name = match metadata.text("generateName").filter(|_| metadata.get("name").is_none()) {
        Some(prefix) => {
            let at = metadata.place("generateName");
            object.notes.warn(at, "`generateName` is the name, and gets no random ending");
            object.notes.name(at, prefix.trim_end_matches('-'))
        }
        None => metadata.required("name", scalars::name),
    };
    let namespace = namespace.unwrap_or(Name::DEFAULT);
    Some(Header { namespace, name: name?, at: metadata.place("name") })
}
