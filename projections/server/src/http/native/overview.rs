//! Totals and searches. Only a search, the past, or a token that is held to some jobs takes a pass
//! over the jobs; the rest comes from an index.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use orch_api::{
    Counts, DeclaredService, JobList, JobSearch, JobSummary, MAX_FOUND, MAX_NAMED, Overview,
    OverviewQuery, Rights, ServiceEndpoint, ServiceList, ServiceSearch,
};
use orch_core::{
    HostState, JobKey, JobPhase, Name, State,
    state::{Attempt, Job, TokenAction, services},
};
use orch_projections::{JobCounts, JobIndex};

use crate::http::{
    Shared,
    access::{Callers, Identity, Needs, Scope},
    extract::{Answer, Params},
    off_thread,
    paging::Paging,
};

pub(crate) async fn totals(
    node: Shared,
    identity: Identity,
    Params(query): Params<OverviewQuery>,
) -> Answer<Json<Overview>> {
    off_thread(move || {
        let state = &node.fold_at(query.at)?.state;
        let only = query.namespace.as_ref();
        let (counts, namespaces) = if identity.is_held_to_jobs() || query.at.is_some() {
            let jobs = || visible(state, &identity, only);
            let names: BTreeSet<_> = jobs().map(|job| &job.key.namespace).collect();
            (JobCounts::among(jobs()), names.into_iter().take(MAX_NAMED).cloned().collect())
        } else {
            node.views.jobs(state, None, |index| {
                let names = index.namespaces().filter(|name| only.is_none_or(|it| it == *name));
                (index.counts(only), names.take(MAX_NAMED).cloned().collect())
            })
        };
        let phases = JobPhase::WORDS.iter().filter_map(|word| word.parse().ok());
        let mut hosts = BTreeMap::new();
        state.listed_hosts().for_each(|host| *hosts.entry(host.state).or_default() += 1);
        let present = || state.listed_hosts().filter(|host| host.state != HostState::Lost);
        let [wanted, rest @ ..] = counts.instances;
        let [running, healthy, succeeded, failed] =
            rest.map(|it| it.try_into().unwrap_or(u32::MAX));
        Ok(Json(Overview {
            jobs: phases.map(|it| (it, counts.of(it))).filter(|(_, count)| *count > 0).collect(),
            instances: Counts { wanted, running, healthy, succeeded, failed },
            namespaces,
            hosts,
            capacity: present().map(|host| host.info.capacity).sum(),
            used: present().map(|host| host.used).sum(),
            caller: rights(&identity),
        }))
    })
    .await
}

fn rights(identity: &Identity) -> Rights {
    let order = Needs { action: Some(TokenAction::Order), scope: Scope::OwnJobs };
    let may =
        |callers, needs| identity.is_among(callers) && identity.check_needs(needs, None).is_ok();
    Rights {
        actor: identity.actor(),
        orders_jobs: may(Callers::Deployers, order),
        orders_hosts: may(Callers::Admins, Needs::default()),
    }
}

fn visible<'a>(
    state: &'a State,
    identity: &Identity,
    namespace: Option<&'a Name>,
) -> impl Iterator<Item = &'a Job> {
    let reaches = identity.is_held_to_jobs().then(|| identity.job_filter());
    let jobs = state.jobs_in(namespace).map(AsRef::as_ref);
    jobs.filter(move |job| reaches.as_ref().is_none_or(|reaches| reaches(&job.key.name)))
}

fn containing(part: Option<&str>) -> impl Fn(&str) -> bool + use<> {
    let part = part.map(str::to_lowercase);
    move |name| part.as_ref().is_none_or(|part| name.to_lowercase().contains(part))
}

pub(crate) async fn jobs(
    node: Shared,
    identity: Identity,
    paging: Paging,
    Params(query): Params<JobSearch>,
) -> Answer<Json<JobList>> {
    let paging = paging.at_most(MAX_FOUND)?;
    off_thread(move || {
        let state = &node.fold_at(query.at)?.state;
        let (only, summary) =
            (query.namespace.as_ref(), |job: &Job| JobSummary::of(job).with_runs(state));
        let is_search = query.search.is_some() || query.phase.is_some();
        if !is_search && query.queue.is_none() && query.at.is_none() && !identity.is_held_to_jobs()
        {
            let page = node.views.jobs(state, None, |index| {
                let (total, keys) = index.listed(only);
                paging.page_of(total, keys, JobKey::clone)
            });
            let jobs = page.items.iter().filter_map(|key| state.job(key)).map(|job| summary(job));
            return Ok(Json(JobList { jobs: jobs.collect(), total: page.total }));
        }
        let is_named = containing(query.search.as_deref());
        let found = visible(state, &identity, only).filter(|job| {
            query.phase.is_none_or(|phase| job.phase == phase)
                && query.queue.as_ref().is_none_or(|only| job.spec().scheduling.queue == *only)
                && (is_search || JobIndex::is_listed(job))
                && is_named(&job.key.name)
        });
        let mut by_rank = BTreeMap::<_, Vec<_>>::new();
        found.for_each(|job| by_rank.entry(JobIndex::rank(job)).or_default().push(job));
        let page = paging.page(by_rank.into_values().flatten(), summary);
        Ok(Json(JobList { jobs: page.items, total: page.total }))
    })
    .await
}

pub(crate) async fn services(
    node: Shared,
    paging: Paging,
    Params(query): Params<ServiceSearch>,
) -> Answer<Json<ServiceList>> {
    let paging = paging.at_most(MAX_FOUND)?;
    off_thread(move || {
        let state = &node.fold_at(query.at)?.state;
        let is_named = containing(query.search.as_deref());
        let declared = services::declared(state, query.namespace.as_ref());
        let found = declared.into_iter().filter(|(_, name)| is_named(name));
        let page = paging.page(found, |(namespace, name)| service(state, namespace, name));
        Ok(Json(ServiceList { services: page.items, total: page.total }))
    })
    .await
}

fn service(state: &State, namespace: &Name, name: &Name) -> DeclaredService {
    let mut listings = services::instances_where(state, namespace, name, Attempt::is_live);
    listings.sort_by_key(|listing| listing.attempt.is_healthy());
    let unhealthy = listings.partition_point(|listing| !listing.attempt.is_healthy());
    let healthy = listings.len() - unhealthy;
    let endpoint = |services::Listing { attempt, address, port, tags, .. }| ServiceEndpoint {
        job: attempt.job.name.clone(),
        group: attempt.group.clone(),
        index: attempt.index,
        host: attempt.host.clone(),
        address,
        port,
        tags,
        healthy: attempt.is_healthy(),
    };
    let instances = listings.into_iter().take(MAX_NAMED).map(endpoint).collect();
    let (namespace, name) = (namespace.clone(), name.clone());
    DeclaredService { namespace, name, healthy, unhealthy, instances }
}
