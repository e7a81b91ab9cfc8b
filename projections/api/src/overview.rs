//! Totals and searches whose answers stay small however many jobs there are.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{Actor, HostState, JobPhase, Name, Resources};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counts, JobSummary, Position};

/// In one page of a search.
pub const MAX_FOUND: usize = 1000;
/// Of namespaces in an overview, and of instances under a service.
pub const MAX_NAMED: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OverviewQuery {
    /// Only this namespace's jobs, instead of all.
    pub namespace: Option<Name>,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// How many are in each phase.
    pub jobs: BTreeMap<JobPhase, usize>,
    /// Of the jobs that have not finished.
    pub instances: Counts,
    /// The first 100 that have jobs.
    pub namespaces: BTreeSet<Name>,
    /// How many are in each state.
    pub hosts: BTreeMap<HostState, usize>,
    /// Of the hosts that are not lost.
    pub capacity: Resources,
    pub used: Resources,
    pub caller: Rights,
}

/// What the caller may do now, to the jobs that it sees.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rights {
    /// As events name it.
    #[schemars(with = "String")]
    pub actor: Actor,
    /// Stop, start, restart, scale, promote and revert.
    pub orders_jobs: bool,
    /// Cordon and drain.
    pub orders_hosts: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSearch {
    pub namespace: Option<Name>,
    /// Part of a job's name, in any case. Without it or a phase, templates' finished runs are left out.
    pub search: Option<String>,
    pub phase: Option<JobPhase>,
    pub queue: Option<Name>,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobList {
    pub jobs: Vec<JobSummary>,
    /// On all pages.
    pub total: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServiceSearch {
    pub namespace: Option<Name>,
    /// Part of a service's name, in any case.
    pub search: Option<String>,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<Position>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceList {
    pub services: Vec<DeclaredService>,
    /// On all pages.
    pub total: usize,
}

/// A service that some job declares, even if no instance offers it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeclaredService {
    pub namespace: Name,
    pub name: Name,
    pub healthy: usize,
    /// Placed, but starting, stopping or failing their checks.
    pub unhealthy: usize,
    /// The first 100, with those that are not healthy first.
    pub instances: Vec<ServiceEndpoint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceEndpoint {
    pub job: Name,
    pub group: Name,
    pub index: u32,
    pub host: Name,
    pub address: String,
    /// 0 if the service names none.
    pub port: u16,
    pub tags: Vec<String>,
    /// Only then do clients find it.
    pub healthy: bool,
}
