//! Services as Consul has them: one set of names for all namespaces, in which case does not matter,
//! with unhealthy instances beside the healthy ones.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    InstanceState, Name, State,
    spec::{Check, CheckRole, DATACENTER},
    state::{
        Attempt, Host,
        services::{self, Listing},
    },
};

/// Consul's default. A host without a datacenter is in it.
pub(crate) const USUAL_DATACENTER: &str = "dc1";

/// Which instances someone asks about.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// None for the names that all namespaces share.
    pub namespace: Option<Name>,
    pub service: Option<String>,
    /// An instance has them all.
    pub tags: Vec<String>,
    pub datacenter: Option<String>,
}

pub(crate) struct Entry<'a> {
    pub service: &'a Name,
    pub host: &'a Host,
    pub listing: Listing,
    /// Those that say whether it is healthy.
    pub checks: Vec<&'a Check>,
}

pub(crate) fn datacenter_of(host: &Host) -> &str {
    host.attribute(DATACENTER).filter(|it| !it.is_empty()).unwrap_or(USUAL_DATACENTER)
}

/// Never empty. The usual one comes first, if a host is in it.
pub(crate) fn datacenters(state: &State) -> Vec<&str> {
    let all: BTreeSet<_> = state.listed_hosts().map(|host| datacenter_of(host)).collect();
    let mut all = if all.is_empty() { vec![USUAL_DATACENTER] } else { Vec::from_iter(all) };
    all.sort_by_key(|it| *it != USUAL_DATACENTER);
    all
}

impl Selection {
    /// None for a datacenter that is not there. If no host is in the usual one, that is all hosts,
    /// since a Consul often kept its default beside a Nomad with datacenters of its own.
    pub(crate) fn hosts(&self, state: &State) -> Option<impl Fn(&Host) -> bool + use<>> {
        let is_in = |host: &Host, name: &str| datacenter_of(host).eq_ignore_ascii_case(name);
        let only = match self.datacenter.clone() {
            Some(name) if state.listed_hosts().any(|host| is_in(host, &name)) => Some(name),
            Some(name) if !name.eq_ignore_ascii_case(USUAL_DATACENTER) => return None,
            _ => None,
        };
        Some(move |host: &Host| only.as_ref().is_none_or(|name| is_in(host, name)))
    }

    /// By service. None for a datacenter that is not there.
    pub(crate) fn entries<'a>(&self, state: &'a State) -> Option<Vec<Entry<'a>>> {
        let is_wanted = self.hosts(state)?;
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (namespace, name) in services::declared(state, self.namespace.as_ref()) {
            if self.service.as_ref().is_none_or(|only| only.eq_ignore_ascii_case(name)) {
                by_name.entry(name.to_ascii_lowercase()).or_default().push((namespace, name));
            }
        }
        let mut entries = Vec::new();
        for declared in by_name.into_values() {
            let owner = owner(state, &declared);
            for (namespace, service) in declared {
                let is_listed = |attempt: &Attempt| {
                    is_registered(state, attempt)
                        && (Some(namespace) == owner || is_privileged(state, attempt))
                };
                let listed = services::instances_where(state, namespace, service, is_listed);
                entries.extend(listed.into_iter().filter_map(|listing| {
                    let host = state.host(&listing.attempt.host).filter(|it| is_wanted(it))?;
                    let checks = checks_of(state, &listing.attempt).collect();
                    self.has_tags(&listing).then_some(Entry { service, host, listing, checks })
                }));
            }
        }
        Some(entries)
    }

    fn has_tags(&self, listing: &Listing) -> bool {
        self.tags.iter().all(|tag| listing.tags.iter().any(|own| own.eq_ignore_ascii_case(tag)))
    }
}

/// The one namespace whose unprivileged jobs are listed under a name, so that a team cannot draw
/// another's traffic by declaring its service.
fn owner<'a>(state: &State, declared: &[(&'a Name, &Name)]) -> Option<&'a Name> {
    let claims = declared.iter().flat_map(|&(namespace, service)| {
        let jobs = services::providers(state, namespace, service);
        jobs.map(move |job| {
            let is_elsewhere = *namespace != Name::DEFAULT;
            (job.phase.is_finished(), job.spec().unprivileged, is_elsewhere, job.id, namespace)
        })
    });
    claims.min().map(|(.., namespace)| namespace)
}

fn is_privileged(state: &State, attempt: &Attempt) -> bool {
    let version = state.job(&attempt.job).and_then(|job| job.version(attempt.version));
    version.is_some_and(|it| !it.spec.unprivileged)
}

/// One without checks would pass for healthy, so it is listed only while it is.
fn is_registered(state: &State, attempt: &Attempt) -> bool {
    let has_begun = attempt.is_staying() && attempt.status.state != InstanceState::Pending;
    attempt.is_healthy() || (has_begun && checks_of(state, attempt).next().is_some())
}

fn checks_of<'a>(state: &'a State, attempt: &Attempt) -> impl Iterator<Item = &'a Check> + use<'a> {
    let version = state.job(&attempt.job).and_then(|job| job.version(attempt.version));
    let group = version.and_then(|it| it.spec.groups.get(&attempt.group));
    group.into_iter().flat_map(|it| &it.checks).filter(|it| it.role != CheckRole::Liveness)
}
