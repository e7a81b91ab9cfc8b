//! What the reading of a pod or a container needs of what stands around it.

use std::{cell::RefCell, collections::BTreeMap};

use orch_core::{
    Millis, Name,
    spec::{EngineOptions, JobKind, RegistryLogin, RestartMode, RestartPolicy},
};

use super::{
    catalog::Catalog,
    identity::Identity,
    object::Object,
    peers::Peer,
    plugins::Plugins,
    volumes::{JobVolume, Volumes},
};
use crate::problem::Position;

/// Kubernetes' back-off for a container that keeps ending.
pub(super) const RESTARTS: RestartPolicy = RestartPolicy {
    attempts: 0,
    unlimited: true,
    delay_ms: Millis::seconds(10),
    max_delay_ms: Millis::seconds(300),
    interval_ms: Millis(0),
    mode: RestartMode::Fail,
    on: None,
};

/// What the reading of a job's pods needs of the job.
pub(super) struct Scope<'a> {
    pub(super) namespace: &'a Name,
    pub(super) catalog: &'a Catalog,
    pub(super) kind: JobKind,
    pub(super) is_scheduled: bool,
    pub(super) peers: &'a [Peer],
    pub(super) plugins: Plugins,
    pub(super) job_volumes: Vec<JobVolume>,
    pub(super) places: &'a Places,
}

/// What a pod's containers share.
pub(super) struct Pod<'a> {
    pub(super) scope: &'a Scope<'a>,
    pub(super) peer: &'a Peer,
    pub(super) volumes: Volumes,
    pub(super) identity: Identity,
    pub(super) sysctls: BTreeMap<String, String>,
    pub(super) logins: Vec<&'a BTreeMap<String, RegistryLogin>>,
    pub(super) host_pid: bool,
    pub(super) engine: EngineOptions,
    pub(super) kill_timeout_ms: Millis,
    pub(super) service_account: &'a str,
}

/// Where the parts of a spec were written, by their paths in it.
#[derive(Default)]
pub(super) struct Places(RefCell<BTreeMap<Vec<String>, Position>>);

impl Places {
    /// Notes an object, and pairs of a field of the spec and the field that it was read from.
    pub(super) fn note(&self, path: &[&str], object: &Object, fields: &[(&str, &str)]) {
        let mut places = self.0.borrow_mut();
        let path: Vec<String> = path.iter().map(|step| step.to_string()).collect();
        for (own, written) in fields {
            places.insert([&path[..], &[own.to_string()]].concat(), object.place(written));
        }
        places.entry(path).or_insert(object.at);
    }

    pub(super) fn nearest(&self, path: &[String]) -> Option<Position> {
        (0..=path.len()).rev().find_map(|steps| self.0.borrow().get(&path[..steps]).copied())
    }
}
