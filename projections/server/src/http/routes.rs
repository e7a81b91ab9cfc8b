//! Every route, who may call it, and what it gives. The router and the OpenAPI document are built
//! from this table and nothing else.
//!
//! What a route takes is read from its handler's arguments, so their types derive `JsonSchema`.

use std::sync::{Arc, LazyLock};

use axum::{
    handler::Handler,
    http::{Method, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::{MethodFilter, MethodRouter, on},
};
use orch_api::*;
use orch_core::state::TokenAction::{self, Discovery, Exec, Logs, Metrics, Order, Secrets, Submit};

use super::{
    access::{
        Callers::{self, *},
        Needs, Scope,
    },
    native::{
        agents, as_of, attempts, cluster, definition, dry_run, exec, hosts, inventory, job_files,
        jobs, lifecycle, metrics, named_volumes, namespaces, overview, scheduling, secrets,
        snapshot, status, store, streams, submissions, tables, tasks, tokens, volumes, watches,
    },
    nomad::services,
    openapi::{self, Input, Inputs, Operation, outputs::*},
};
use crate::runtime::node::Node;

pub(crate) struct Route {
    pub operation: Operation,
    pub handler: MethodRouter<Arc<Node>>,
}

/// It takes [`Undescribed::gives`] to make a route of it.
struct Undescribed(Route);

pub(crate) fn table() -> Vec<Route> {
    let parts = [of_server(), of_jobs(), of_hosts(), of_scheduling(), of_tasks(), of_access()];
    parts.into_iter().flatten().collect()
}

fn of_server() -> Vec<Route> {
    vec![
        get("/v1/ping", Everyone, status::ping).gives(NOTHING, "Whether a leader is in reach"),
        get("/v1/health", Everyone, metrics::health).gives(NOTHING, "Whether the server runs"),
        get("/v1/ready", Everyone, metrics::ready).gives(NOTHING, "Whether it can take commands"),
        get("/metrics", NamespaceReaders, metrics::scrape)
            .needs(Metrics)
            .gives(TEXT, "Metrics for Prometheus"),
        get("/v1/openapi.json", Everyone, document)
            .gives(json::<serde_json::Value>(), "This document"),
        get("/v1/ca", Everyone, tokens::authority).gives(json::<Authority>(), "The cluster's CA"),
        get("/v1/cluster", Readers, cluster::status)
            .reaches(Scope::Nothing)
            .gives(json::<ClusterStatus>(), "The servers, and how many machines can be lost"),
        post("/v1/cluster/servers", NewServers, cluster::join)
            .gives(json::<JoinedCluster>(), "Let a server in, and give it the cluster key"),
        post("/v1/cluster/servers/{name}/remove", Admins, cluster::remove)
            .gives(json::<Accepted>(), "Take a server out"),
        post("/v1/cluster/recover", Admins, cluster::recover)
            .gives(json::<Recovered>(), "Go on from this server's copy; only through its socket"),
        get("/v1/namespace", NamespaceReaders, tokens::namespace)
            .reaches(Scope::Nothing)
            .gives(json::<JobQuery>(), "The namespace of a request that names none"),
        get("/v1/status", NamespaceReaders, status::status)
            .reaches(Scope::OwnJobs)
            .gives(json::<Status>(), "Jobs and hosts"),
        get("/v1/overview", NamespaceReaders, overview::totals)
            .reaches(Scope::OwnJobs)
            .gives(json::<Overview>(), "Totals of jobs and hosts, and what the caller may do"),
        get("/v1/overview/jobs", NamespaceReaders, overview::jobs)
            .reaches(Scope::OwnJobs)
            .gives(json::<JobList>(), "Search jobs; those in trouble come first"),
        get("/v1/overview/services", NamespaceReaders, overview::services)
            .needs(Discovery)
            .gives(json::<ServiceList>(), "Declared services, with their healthy instances"),
        get("/v1/events", NamespaceReaders, streams::events)
            .reaches(Scope::OwnJobs)
            .gives(EVENTS, "Read or follow events"),
        get("/v1/snapshot", NamespaceReaders, snapshot::take)
            .reaches(Scope::OwnJobs)
            .gives(json::<StateSnapshot>(), "The state from which to follow events, and its seq"),
        get("/v1/sql", NamespaceReaders, tables::sql)
            .reaches(Scope::OwnJobs)
            .gives(json::<SqlResult>(), "Query the history with SQL"),
        get("/v1/usage", NamespaceReaders, tables::usage)
            .reaches(Scope::OwnJobs)
            .gives(json::<UsageReport>(), "What was reserved and used in a period"),
        get("/v1/records", LogReaders, streams::records)
            .reaches(Scope::RawLog)
            .gives(RECORDS, "The log as it is stored"),
        get("/v1/store/base", LogReaders, store::base)
            .reaches(Scope::RawLog)
            .gives(BYTES, "The snapshot before the oldest record; empty if the log is whole"),
        get("/v1/store/secrets", Admins, store::secrets)
            .gives(json::<SealedSecrets>(), "The secrets' ciphertext, for a backup"),
        post("/v1/store/compact", Admins, store::compact)
            .gives(json::<Compacted>(), "Archive the log, and apply its retention"),
    ]
}

fn of_jobs() -> Vec<Route> {
    vec![
        post("/v1/jobs", Deployers, job_files::submit)
            .needs(Submit)
            .reaches(Scope::OwnJobs)
            .gives(json::<Submitted>(), "Submit a job, or the jobs of a file"),
        post("/v1/submissions/check", Deployers, submissions::check)
            .needs(Submit)
            .reaches(Scope::OwnJobs)
            .gives(
                json::<SubmissionOrder>(),
                "The order in which to submit several jobs, if all would be taken; appends nothing",
            ),
        get("/v1/jobs/{name}", NamespaceReaders, jobs::detail)
            .gives(json::<JobDetail>(), "A job, with a page of its instances"),
        get("/v1/jobs/{name}/watch", NamespaceReaders, streams::watch_job)
            .gives(lines::<JobSummary>(), "A job now and after each change, until it is purged"),
        get("/v1/jobs/{name}/output", NamespaceReaders, tasks::output)
            .needs(Logs)
            .gives(TASK_OUTPUT, "Up to 256 KiB of a task's output"),
        post("/v1/jobs/{name}/items", Deployers, jobs::store_items)
            .needs(Submit)
            .gives(json::<Accepted>(), "Store a page of a sweep's items, ahead of its submission"),
        post("/v1/jobs/{name}/stop", Deployers, jobs::stop)
            .needs(Order)
            .gives(json::<Accepted>(), "Stop or purge a job"),
        post("/v1/jobs/{name}/dispatch", Deployers, watches::dispatch)
            .needs(Order)
            .gives(json::<Dispatched>(), "Start a run of a parameterized job"),
        get("/v1/watches", NamespaceReaders, watches::list).gives(json::<WatchList>(), "Watches"),
        post("/v1/watches", Deployers, watches::add)
            .needs(Submit)
            .gives(json::<Accepted>(), "Add a watch"),
        post("/v1/watches/{name}/remove", Deployers, watches::remove)
            .needs(Submit)
            .gives(json::<Accepted>(), "Remove a watch"),
    ]
}

fn of_hosts() -> Vec<Route> {
    vec![
        get("/v1/hosts", Readers, hosts::list).gives(json::<HostList>(), "Hosts"),
        get("/v1/hosts/{name}", NamespaceReaders, hosts::detail)
            .reaches(Scope::OwnJobs)
            .gives(json::<HostDetail>(), "A host, with what runs on it"),
        post("/v1/hosts/{name}/remove", Admins, hosts::remove)
            .gives(json::<Accepted>(), "Take a lost host off the lists"),
        post("/v1/hosts/{name}/cordon", Admins, hosts::cordon)
            .gives(json::<Accepted>(), "Keep new work off a host"),
        post("/v1/hosts/{name}/uncordon", Admins, hosts::uncordon)
            .gives(json::<Accepted>(), "Let a host take work again"),
        post("/v1/hosts/{name}/revoke", Admins, hosts::revoke)
            .gives(json::<Accepted>(), "Revoke a host's credential"),
        post("/v1/hosts/{name}/mark", Admins, scheduling::mark_host)
            .gives(json::<Accepted>(), "Change a host's labels and taints"),
        post("/v1/hosts/{name}/drain", Admins, lifecycle::drain)
            .gives(json::<Accepted>(), "Move a host's work away"),
        get("/v1/hosts/{name}/drain", NamespaceReaders, lifecycle::drain_status)
            .gives(json::<DrainStatus>(), "What has yet to leave a host"),
        get("/v1/rebalance", Admins, lifecycle::plan_rebalance)
            .gives(json::<RebalancePlan>(), "The moves that would place services better"),
        post("/v1/rebalance", Admins, lifecycle::move_attempts)
            .gives(json::<Accepted>(), "Make such moves"),
        get("/v1/inventory", LogReaders, inventory::status)
            .gives(json::<InventoryStatus>(), "The chosen members, and which have joined"),
        post("/v1/inventory", Admins, inventory::apply)
            .gives(json::<Accepted>(), "Declare the inventory, and read its source"),
        post("/v1/inventory/plan", Admins, inventory::plan)
            .gives(json::<InventoryPlan>(), "The decisions that would follow; appends nothing"),
        post("/v1/inventory/accept", Admins, inventory::accept)
            .gives(json::<Accepted>(), "Act at once on a reading that lacks machines"),
        post("/v1/inventory/enable", Admins, inventory::enable)
            .gives(json::<Accepted>(), "Follow the inventory's source again"),
        post("/v1/inventory/disable", Admins, inventory::disable)
            .gives(json::<Accepted>(), "Leave the membership as it is"),
    ]
}

fn of_scheduling() -> Vec<Route> {
    vec![
        post("/v1/jobs/{name}/order", Deployers, lifecycle::order).needs(Order).gives(
            json::<Accepted>(),
            "Start, retry, restart, suspend, resume, complete, scale, promote or revert",
        ),
        get("/v1/jobs/{name}/definition", NamespaceReaders, definition::of_job)
            .gives(json::<Definition>(), "A version of a job, as a spec and as a job file"),
        get("/v1/jobs/{name}/history", NamespaceReaders, lifecycle::history)
            .gives(json::<JobHistory>(), "A job's versions"),
        get("/v1/jobs/{name}/why", NamespaceReaders, scheduling::why)
            .gives(json::<Why>(), "Why a job's instances are where they are, or wait"),
        get("/v1/why", NamespaceReaders, scheduling::why_event)
            .reaches(Scope::OwnJobs)
            .gives(json::<EventWhy>(), "What caused an event, and what it caused"),
        post("/v1/plan", Deployers, dry_run::plan)
            .needs(Submit)
            .reaches(Scope::OwnJobs)
            .gives(json::<Plan>(), "What a submission would change; appends nothing"),
        post("/v1/whatif", LogReaders, dry_run::what_if)
            .gives(json::<Forecast>(), "What some changes would lead to; appends nothing"),
        get("/v1/diff", NamespaceReaders, as_of::diff)
            .gives(json::<Diff>(), "What changed between two moments"),
        get("/v1/namespaces", NamespaceReaders, namespaces::list)
            .gives(json::<NamespaceList>(), "Namespaces and their grants"),
        post("/v1/namespaces/{name}", Admins, namespaces::change)
            .gives(json::<Accepted>(), "Change a namespace's grants"),
        get("/v1/queues", Readers, scheduling::queues)
            .gives(json::<QueueList>(), "Queues and their shares"),
        post("/v1/queues/{name}", Admins, scheduling::change_queue)
            .gives(json::<Accepted>(), "Make or change a queue"),
        post("/v1/queues/{name}/delete", Admins, scheduling::delete_queue)
            .gives(json::<Accepted>(), "Delete a queue"),
    ]
}

fn of_tasks() -> Vec<Route> {
    vec![
        get("/v1/secrets", NamespaceReaders, secrets::list)
            .needs(Secrets)
            .gives(json::<SecretList>(), "Secrets, without their values"),
        post("/v1/secrets/{name}", Deployers, secrets::set)
            .needs(Secrets)
            .gives(json::<Accepted>(), "Set a secret"),
        post("/v1/secrets/{name}/delete", Deployers, secrets::delete)
            .needs(Secrets)
            .gives(json::<Accepted>(), "Delete a secret"),
        get("/v1/named-volumes", NamespaceReaders, named_volumes::list).gives(
            json::<NamedVolumeList>(),
            "The named volumes, with the attempts that hold them",
        ),
        post("/v1/named-volumes/{name}", Deployers, named_volumes::set)
            .needs(Order)
            .gives(json::<Accepted>(), "Create a named volume, or change how it is used"),
        post("/v1/named-volumes/{name}/delete", Deployers, named_volumes::remove)
            .needs(Order)
            .gives(json::<Accepted>(), "Delete a named volume"),
        post("/v1/named-volumes/{name}/detach", Deployers, named_volumes::detach)
            .needs(Order)
            .gives(json::<Accepted>(), "Take a named volume from a host that cannot give it up"),
        get("/v1/volumes", NamespaceReaders, volumes::list)
            .gives(json::<VolumeList>(), "The volumes that jobs have claimed"),
        post("/v1/volumes", Deployers, volumes::create)
            .needs(Order)
            .gives(json::<Accepted>(), "Let a job start on a new, empty volume"),
        post("/v1/volumes/{name}/rename", Deployers, volumes::rename)
            .needs(Order)
            .gives(json::<Accepted>(), "Rename the volume with this ID, or all with this name"),
        post("/v1/volumes/{name}/delete", Deployers, volumes::delete)
            .needs(Order)
            .gives(json::<Accepted>(), "Delete the volume with this ID, or all with this name"),
        get("/v1/services", NamespaceReaders, services::list)
            .needs(Discovery)
            .gives(json::<Vec<NamespaceServices>>(), "Services, as Nomad lists them"),
        get("/v1/service/{name}", NamespaceReaders, services::instances)
            .needs(Discovery)
            .gives(page::<Registration>(), "A service's healthy instances, as Nomad lists them"),
        get("/v1/event/stream", NamespaceReaders, services::events)
            .needs(Discovery)
            .gives(NOMAD_EVENTS, "Follow services, as in Nomad"),
        get("/v1/jobs/{name}/attempts", NamespaceReaders, attempts::list)
            .gives(json::<AttemptList>(), "A job's attempts, newest first, also the replaced ones"),
        get("/v1/jobs/{name}/output/start", NamespaceReaders, tasks::output_start)
            .needs(Logs)
            .gives(
                json::<OutputOffset>(),
                "Where a task's last lines, or those since a time, begin",
            ),
        get("/v1/jobs/{name}/exec", Deployers, exec::open)
            .needs(Exec)
            .gives(UPGRADE, "Run a command beside a task, with `Upgrade: orch-exec/1`"),
    ]
}

fn of_access() -> Vec<Route> {
    vec![
        get("/v1/tokens", Admins, tokens::list)
            .gives(json::<Tokens>(), "Tokens and hosts' credentials"),
        post("/v1/tokens", Admins, tokens::create)
            .gives(json::<Accepted>(), "Create a token from the hash of its secret"),
        post("/v1/tokens/{name}/revoke", Admins, tokens::revoke)
            .gives(json::<Accepted>(), "Revoke a token"),
        get("/v1/nats", Admins, tokens::nats)
            .gives(json::<NatsAddresses>(), "Where a token with an account in NATS connects"),
        post("/v1/cluster/rotate-key", Admins, tokens::rotate_key).gives(
            json::<RotatedKey>(),
            "Replace the cluster key, and all that is derived from it",
        ),
        post("/v1/agent/join", Joiners, agents::join)
            .gives(json::<Accepted>(), "Exchange an agent token for a host's credential"),
        get("/v1/agent/session", Hosts, agents::session)
            .gives(UPGRADE, "An agent's session, with `Upgrade: orch-session/1`"),
    ]
}

async fn document() -> impl IntoResponse {
    static JSON: LazyLock<String> = LazyLock::new(|| openapi_document().to_string());
    ([(CONTENT_TYPE, "application/json")], JSON.as_str())
}

pub fn openapi_document() -> serde_json::Value {
    orch_api::without_links(openapi::document(operations()))
}

fn operations() -> impl Iterator<Item = Operation> {
    table().into_iter().map(|route| route.operation)
}

/// The method and path of each route.
pub fn route_list() -> Vec<String> {
    operations().map(|route| format!("{} {}", route.method, route.path)).collect()
}

fn get<T: Input + 'static>(
    path: &'static str,
    callers: Callers,
    handler: impl Handler<T, Arc<Node>>,
) -> Undescribed {
    Undescribed::new(Method::GET, path, callers, on(MethodFilter::GET, handler), T::describe)
}

fn post<T: Input + 'static>(
    path: &'static str,
    callers: Callers,
    handler: impl Handler<T, Arc<Node>>,
) -> Undescribed {
    Undescribed::new(Method::POST, path, callers, on(MethodFilter::POST, handler), T::describe)
}

impl Undescribed {
    fn new(
        method: Method,
        path: &'static str,
        callers: Callers,
        handler: MethodRouter<Arc<Node>>,
        takes: fn(&mut Inputs),
    ) -> Self {
        let scope = match callers {
            Everyone => Scope::Nothing,
            Readers => Scope::OwnJobs,
            _ if path.starts_with("/v1/jobs/{name}") => Scope::NamedJob,
            _ => Scope::AllJobs,
        };
        let needs = Needs { action: None, scope };
        let operation =
            Operation { method, path, callers, needs, takes, summary: "", gives: NOTHING };
        Undescribed(Route { operation, handler })
    }

    fn needs(mut self, action: TokenAction) -> Self {
        self.0.operation.needs.action = Some(action);
        self
    }

    fn reaches(mut self, scope: Scope) -> Self {
        self.0.operation.needs.scope = scope;
        self
    }

    fn gives(self, gives: Output, summary: &'static str) -> Route {
        Route { operation: Operation { gives, summary, ..self.0.operation }, ..self.0 }
    }
}
