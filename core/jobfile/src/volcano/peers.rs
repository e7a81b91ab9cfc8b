//! What each of a job's tasks knows of the others: their names, sizes and labels.

use std::collections::BTreeMap;

use orch_core::spec::variables;

use super::{
    Header,
    object::{peek, peek_items, peek_text},
};
use crate::read::{fields::entries, scalars, yaml::Node};

pub(super) const INDEX: &str = "${instance.index}";

/// One of Volcano's tasks.
pub(super) struct Peer {
    pub(super) name: String,
    pub(super) replicas: u32,
    /// With those that Volcano adds.
    pub(super) labels: BTreeMap<String, String>,
    pub(super) annotations: BTreeMap<String, String>,
    pub(super) restarts_always: bool,
    pub(super) is_on_host_network: bool,
    /// It is told `status.podIP`, which it may pass on.
    pub(super) knows_own_address: bool,
    job: String,
    hostname: Option<String>,
    subdomain: Option<String>,
}

impl Peer {
    pub(super) fn of(job: &Header, queue: &str, position: usize, task: &Node) -> Self {
        let name =
            peek_text(task, &["name"]).map_or_else(|| format!("default{position}"), Into::into);
        let of_pod = |field| peek_text(task, &["template", "spec", field]);
        let added = [
            ("volcano.sh/job-name", job.name.as_str()),
            ("volcano.sh/job-namespace", "${job.namespace}"),
            ("volcano.sh/queue-name", queue),
            ("volcano.sh/task-spec", &name),
            ("volcano.sh/task-index", INDEX),
        ];
        let described = |field| {
            let written = peek(task, &["template", "metadata", field]);
            let written = written.and_then(|node| entries(node, "").ok()).unwrap_or_default();
            let written =
                written.iter().filter_map(|it| Some((&*it.key, scalars::text(&it.value).ok()?)));
            let written = written.map(|(key, value)| (key.into(), variables::literal(value)));
            written.chain(added.map(|(key, value)| (key.into(), value.into()))).collect()
        };
        let containers = ["initContainers", "containers"].into_iter();
        let containers = containers.flat_map(|it| peek_items(task, &["template", "spec", it]));
        let mut fields = (containers.flat_map(|it| peek_items(it, &["env"])))
            .filter_map(|it| peek_text(it, &["valueFrom", "fieldRef", "fieldPath"]));
        Peer {
            knows_own_address: fields.any(|path| path.starts_with("status.podIP")),
            replicas: peek(task, &["replicas"]).and_then(|it| scalars::whole(it).ok()).unwrap_or(0),
            labels: described("labels"),
            annotations: described("annotations"),
            restarts_always: of_pod("restartPolicy")
                .is_none_or(|it| it.eq_ignore_ascii_case("Always")),
            is_on_host_network: peek(task, &["template", "spec", "hostNetwork"])
                .is_some_and(|it| scalars::flag(it).is_ok_and(|is_set| is_set)),
            job: job.name.to_string(),
            hostname: of_pod("hostname").map(Into::into),
            subdomain: of_pod("subdomain").map(Into::into),
            name,
        }
    }

    pub(super) fn pod_name(&self, index: &str) -> String {
        format!("{}-{}-{index}", self.job, self.name)
    }

    pub(super) fn hostname(&self, index: &str) -> String {
        self.hostname.clone().unwrap_or_else(|| self.pod_name(index))
    }

    pub(super) fn domain_name(&self, index: &str) -> String {
        format!("{}.{}", self.hostname(index), self.subdomain.as_ref().unwrap_or(&self.job))
    }

    /// Each pod's index. Pods that share a `hostname` count as one.
    pub(super) fn indexes(&self) -> impl Iterator<Item = String> + use<> {
        let count = if self.hostname.is_some() { self.replicas.min(1) } else { self.replicas };
        (0..count).map(|index| index.to_string())
    }

    pub(super) fn domain_names(&self) -> Vec<String> {
        self.indexes().map(|index| self.domain_name(&index)).collect()
    }
}
