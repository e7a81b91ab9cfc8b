//! Searching for IDs by their start, and for names by a part.

use axum::response::Response;
use orch_core::{State, state::TokenAction};
use serde_json::{Value, json};

use super::{
    call::{Call, unsupported},
    namespaces, nodes, variables,
    view::{Viewer, allocation::Allocation, deployment::Deployment, evaluation::Evaluation, node},
};
use crate::http::{
    access::Scope,
    extract::{Answer, invalid},
};

const BY_PREFIX: [&str; 8] =
    ["jobs", "allocs", "evals", "deployment", "nodes", "node_pools", "namespaces", "vars"];
const BY_PART: [&str; 8] =
    ["jobs", "groups", "tasks", "allocs", "nodes", "node_pools", "namespaces", "vars"];
const MAX_BY_PREFIX: usize = 20;
const MAX_BY_PART: usize = 100;
const MIN_PART_CHARS: usize = 2;

/// An ID or a name, and the names of what it is in.
type Match = (String, Vec<String>);

fn candidates(viewer: &Viewer, state: &State, context: &str, prefix: Option<&str>) -> Vec<Match> {
    let bare = |id: String| (id, Vec::new());
    let jobs = || viewer.jobs(state).filter(|job| !job.purge);
    let scope = |names: &[&str]| Vec::from_iter(names.iter().map(ToString::to_string));
    let groups = || jobs().flat_map(|job| job.spec().groups.iter().map(move |it| (&job.key, it)));
    match context {
        "jobs" => {
            let keys = jobs().map(|job| &job.key);
            keys.map(|it| (it.name.to_string(), scope(&[&it.namespace, &it.name]))).collect()
        }
        "groups" => groups()
            .map(|(job, (name, _))| (name.to_string(), scope(&[&job.namespace, &job.name])))
            .collect(),
        "tasks" => groups()
            .flat_map(|(job, (name, group))| {
                let scope = scope(&[&job.namespace, &job.name, name]);
                group.tasks.keys().map(move |task| (task.to_string(), scope.clone()))
            })
            .collect(),
        "allocs" => {
            let all = Allocation::starting_with(viewer, state, prefix.unwrap_or_default());
            let named = |it: &Allocation| match prefix {
                Some(_) => bare(it.id()),
                None => (it.name(), scope(&[&it.job.key.namespace, &it.id()])),
            };
            all.iter().map(named).collect()
        }
        "evals" => jobs().flat_map(Evaluation::all_of).map(|it| bare(it.id())).collect(),
        "deployment" => jobs().flat_map(Deployment::all_of).map(|it| bare(it.id())).collect(),
        "nodes" => {
            let named = |name| match prefix {
                Some(_) => bare(node::id(name)),
                None => (name.to_string(), vec![node::id(name)]),
            };
            state.listed_hosts().map(|host| named(&host.name)).collect()
        }
        "node_pools" => nodes::pool_names(state).into_iter().map(|it| bare(it.into())).collect(),
        "namespaces" => {
            namespaces::names(viewer, state).iter().map(|it| bare(it.to_string())).collect()
        }
        _ if !viewer.may(Some(TokenAction::Secrets), Scope::AllJobs) => Vec::new(),
        _ => {
            let all = variables::all(viewer, state).map(|it| &it.current);
            all.map(|it| (it.secret.to_string(), scope(&[&it.namespace, &it.secret]))).collect()
        }
    }
}

async fn search(
    call: Call,
    (known, limit): (&'static [&'static str], usize),
    find: impl Fn(&Viewer, &State, &str) -> Vec<Value> + Send + 'static,
) -> Answer<Response> {
    let asked: String = call.given("Context")?;
    let is_asked = |it: &&str| {
        [*it, "", "all"].contains(&&*asked)
            || (asked == "jobs" && matches!(*it, "groups" | "tasks"))
    };
    let contexts = Vec::from_iter(known.iter().copied().filter(is_asked));
    if contexts.is_empty() {
        let instead = format!("it has {}", known.join(", "));
        return Err(unsupported(&format!("the context {asked:?}"), &instead));
    }
    let answer = call.look(move |viewer, state| {
        let mut answer = json!({"Matches": {}, "Truncations": {}, "Index": state.next_seq()});
        for context in contexts {
            let mut found = find(viewer, state, context);
            answer["Truncations"][context] = (found.len() > limit).into();
            found.truncate(limit);
            answer["Matches"][context] = Some(found).filter(|it| !it.is_empty()).into();
        }
        Ok(answer)
    });
    call.done(answer.await?)
}

pub(super) async fn by_prefix(call: Call) -> Answer<Response> {
    let prefix: String = call.given("Prefix")?;
    search(call, (&BY_PREFIX, MAX_BY_PREFIX), move |viewer, state, context| {
        let ids = candidates(viewer, state, context, Some(&prefix)).into_iter().map(|it| it.0);
        ids.filter(|id| id.starts_with(&prefix)).map(Value::from).collect()
    })
    .await
}

pub(super) async fn fuzzy(call: Call) -> Answer<Response> {
    let part = call.given::<String>("Text")?.to_lowercase();
    if part.chars().count() < MIN_PART_CHARS {
        return Err(invalid(format!(
            "fuzzy search query must be at least {MIN_PART_CHARS} characters"
        )));
    }
    search(call, (&BY_PART, MAX_BY_PART), move |viewer, state, context| {
        let all = candidates(viewer, state, context, None).into_iter();
        let found = all.filter(|(name, _)| name.to_lowercase().contains(&part));
        found.map(|(name, scope)| json!({"ID": name, "Scope": scope})).collect()
    })
    .await
}
