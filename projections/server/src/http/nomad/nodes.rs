//! Nodes and their pools.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use orch_core::{
    Command, HostMarks, Millis, Refusal, State,
    model::limits::MAX_DURATION_MS,
    spec::POOL,
    state::{Host, Job},
};
use serde_json::{Value, json};

use super::{
    allocations::usage,
    call::{Call, by, not_found, unsupported},
    form::{NANOS_PER_MILLI, field, from_spec::mhz, is_zero},
    jobs,
    view::{nanos, node},
};
use crate::{
    http::{
        extract::{Answer, Caller, Named, invalid},
        native,
    },
    runtime::clock,
};

const ALL_POOLS: &str = "all";

/// Of the pool in its path, if it has one.
pub(super) async fn list(call: Call) -> Answer<Response> {
    let (listing, has_resources, has_os) =
        (call.listing()?, call.flag("resources")?, call.flag("os")?);
    let pool = Some(call.id.clone()).filter(|it| !["", ALL_POOLS].contains(&it.as_str()));
    call.read(move |_, state| {
        let hosts = state.listed_hosts().filter(|it| pool.iter().all(|own| own == node::pool(it)));
        let hosts = hosts.map(|host| (node::id(&host.name), host));
        listing.page_of(
            hosts.filter(|(id, _)| id.starts_with(&listing.prefix)),
            |host| node::whole(host),
            |host| node::stub(host, has_resources, has_os),
        )
    })
    .await
}

pub(super) async fn read(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read(move |_, state| Ok(node::whole(node::find(state, &id)?).into())).await
}

/// The node in its path, its query or its body, or else this server's own.
async fn named(call: &Call) -> Answer<Host> {
    let given = [Some(&*call.id), call.param("node_id"), field(&call.body, "NodeID").as_str()];
    let id = given.into_iter().flatten().find(|it| !it.is_empty());
    let id = id.map_or_else(|| node::id(&call.node.name), String::from);
    call.look(move |_, state| node::find(state, &id).cloned()).await
}

async fn give(mut call: Call, commands: impl IntoIterator<Item = Command>) -> Answer<Call> {
    let (caller, commands) = (call.extract::<Caller>(), Vec::from_iter(commands));
    let caller = caller.await?;
    for command in commands {
        call.node.command(caller.request(command)?).await?;
    }
    Ok(call)
}

fn updated(call: &Call) -> Answer<Response> {
    let index = call.node.committed().head.next_seq;
    call.done(json!({"NodeModifyIndex": index, "EvalIDs": null, "EvalCreateIndex": 0}))
}

pub(super) async fn drain(call: Call) -> Answer<Response> {
    let (Host { name: host, drain, cordoned, .. }, spec) =
        (named(&call).await?, field(&call.body, "DrainSpec"));
    let cordon = |cordoned| Command::CordonHost { host: host.clone(), cordoned };
    let commands = if !call.body.is_object() {
        return Err(invalid("give a DrainSpec in the body, or null to end a drain"));
    } else if !is_zero(field(spec, "IgnoreSystemJobs")) {
        return Err(unsupported("a drain that leaves system jobs", "they are the last to leave"));
    } else if spec.is_object() {
        let within = match field(spec, "Deadline") {
            none if is_zero(none) => MAX_DURATION_MS,
            nanos => {
                let nanos = nanos.as_i64().ok_or_else(|| invalid("Deadline is in nanoseconds"))?;
                u64::try_from(nanos).unwrap_or(0) / NANOS_PER_MILLI
            }
        };
        vec![Command::DrainHost { host: host.clone(), within: Millis(within) }]
    } else if call.given("MarkEligible")? {
        vec![cordon(false)]
    } else if drain.is_some() && cordoned {
        // Only that ends a drain.
        vec![cordon(false), cordon(true)]
    } else {
        Vec::new()
    };
    updated(&give(call, commands).await?)
}

pub(super) async fn set_eligibility(call: Call) -> Answer<Response> {
    let host = named(&call).await?;
    let cordoned = match call.given::<String>("Eligibility")?.as_str() {
        "eligible" if host.drain.is_some() => {
            return Err(invalid("can not set node's scheduling eligibility while it is draining"));
        }
        "eligible" => false,
        "ineligible" => true,
        _ => return Err(invalid("Eligibility is eligible or ineligible")),
    };
    updated(&give(call, [Command::CordonHost { host: host.name, cordoned }]).await?)
}

pub(super) async fn purge(mut call: Call) -> Answer<Response> {
    let host = Named(named(&call).await?.name);
    let _ = native::hosts::remove(call.shared(), call.extract().await?, host).await?;
    updated(&call)
}

pub(super) async fn meta(call: Call) -> Answer<Response> {
    let host = named(&call).await?;
    let (given, marked) = (&host.info.labels, &host.marks.labels);
    call.done(json!({"Meta": node::meta(&host), "Dynamic": marked, "Static": given}))
}

pub(super) async fn set_meta(call: Call) -> Answer<Response> {
    let (mut add, mut remove_labels) = (HostMarks::default(), Vec::new());
    for (key, value) in call.given::<BTreeMap<String, Option<String>>>("Meta")? {
        match value {
            Some(value) => drop(add.labels.insert(key, value)),
            None => remove_labels.push(key),
        }
    }
    let (host, remove_taints) = (named(&call).await?.name, Vec::new());
    meta(give(call, [Command::MarkHost { host, add, remove_labels, remove_taints }]).await?).await
}

/// Of the tasks that the caller may see. A host reports nothing of its other processes.
pub(super) async fn stats(call: Call) -> Answer<Response> {
    let (host, fold, viewer) = (named(&call).await?, call.node.committed(), call.viewer());
    let current = fold.state.host(&host.name).ok_or_else(|| not_found("node"))?;
    let seen = fold.state.attempts_on(current).filter(|it| viewer.reaches(&it.job));
    let attempts = seen.map(|it| it.id).collect();
    let measured = usage(&call, &host.name, attempts).await?;
    let cpu = measured.iter().fold(0, |sum, it| it.2.cpu_millis.saturating_add(sum));
    let used = measured.iter().fold(0, |sum, it| it.2.memory_bytes.saturating_add(sum));
    let (total, now) = (host.info.capacity.memory_bytes, clock::now());
    let free = total.saturating_sub(used);
    call.done(json!({
        "Memory": {"Total": total, "Used": used, "Available": free, "Free": free},
        "CPU": [],
        "DiskStats": [],
        "CPUTicksConsumed": mhz(cpu),
        "Uptime": now.since(host.state_time).0 / 1000,
        "Timestamp": nanos(now),
    }))
}

/// A pool is there while a host has it for its label `pool`.
pub(super) fn pool_names(state: &State) -> BTreeSet<&str> {
    state.listed_hosts().map(|it| node::pool(it)).chain([ALL_POOLS, "default"]).collect()
}

fn shown_pool(name: &str) -> Value {
    let description = match name {
        ALL_POOLS => "Node pool with all nodes in the cluster.",
        "default" => "Default node pool.",
        _ => "",
    };
    json!({
        "Name": name,
        "Description": description,
        "Meta": null,
        "SchedulerConfiguration": null,
        "CreateIndex": 1,
        "ModifyIndex": 1,
    })
}

fn find_pool<'a>(state: &'a State, name: &str) -> Result<&'a str, Refusal> {
    pool_names(state).take(name).ok_or_else(|| not_found("node pool"))
}

pub(super) async fn pools(call: Call) -> Answer<Response> {
    let listing = call.listing()?;
    call.read(move |_, state| {
        listing.page(pool_names(state).into_iter().map(shown_pool), "Name", by("Name"))
    })
    .await
}

pub(super) async fn pool(call: Call) -> Answer<Response> {
    let name = call.id.clone();
    call.read(move |_, state| Ok(shown_pool(find_pool(state, &name)?).into())).await
}

pub(super) async fn jobs_of_pool(call: Call) -> Answer<Response> {
    let (name, listing, has_meta) = (call.id.clone(), call.listing()?, call.flag("meta")?);
    call.read(move |viewer, state| {
        let pool = find_pool(state, &name)?;
        let is_in_it = |job: &Job| {
            let mut rules = job.spec().groups.values().flat_map(|it| &it.rules.constraints);
            rules.find(|it| it.attribute == POOL).map_or(ALL_POOLS, |it| &it.value) == pool
        };
        jobs::page(viewer, state, &listing, has_meta, is_in_it)
    })
    .await
}
