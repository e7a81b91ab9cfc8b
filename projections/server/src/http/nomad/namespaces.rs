//! Namespaces. One is there while it has an unfinished job, a variable, a token, a grant or a
//! description.

use std::collections::BTreeSet;

use axum::response::Response;
use orch_core::{About, Command, GrantChange, Name, State};
use serde_json::{Value, json};

use super::{
    call::{Call, by, conflict, name, not_found, unsupported},
    form::{field, is_zero},
    variables::is_variable,
    view::{Viewer, job},
};
use crate::http::extract::{Answer, Caller, invalid};

const UNSUPPORTED: [&str; 5] =
    ["Quota", "Capabilities", "NodePoolConfiguration", "VaultConfiguration", "ConsulConfiguration"];

pub(super) fn names(viewer: &Viewer, state: &State) -> BTreeSet<Name> {
    if let Some(own) = viewer.identity.namespace() {
        return [own.clone()].into();
    }
    let of_tokens = state.access().tokens().flat_map(|token| &token.grant.namespace);
    let of_secrets = state.secrets().filter(|it| is_variable(it)).map(|it| &it.current.namespace);
    let of_jobs =
        viewer.node.views.jobs(state, None, |it| Vec::from_iter(it.namespaces().cloned()));
    let of_jobs = of_jobs.iter().filter(|it| has_unfinished_jobs(state, it));
    let all = of_jobs.chain(of_tokens).chain(of_secrets).chain(state.namespaces_with_grants());
    all.cloned().chain([Name::DEFAULT]).collect()
}

fn has_unfinished_jobs(state: &State, namespace: &Name) -> bool {
    state.jobs_in(Some(namespace)).any(|it| job::status(it) != "dead")
}

fn shown(state: &State, name: &Name) -> Value {
    let about = state.grants_of(name).about.as_ref();
    let otherwise = if *name == Name::DEFAULT { "Default shared namespace" } else { "" };
    let mut shown = json!({
        "Name": name,
        "Description": about.map_or(otherwise, |it| &it.description),
        "Meta": about.map(|it| &it.labels).filter(|it| !it.is_empty()),
        "CreateIndex": 1,
        "ModifyIndex": 1,
    });
    job::extend(&mut shown, UNSUPPORTED.into_iter().map(|it| (it, Value::Null)).collect());
    shown["Quota"] = "".into();
    shown
}

pub(super) async fn list(call: Call) -> Answer<Response> {
    let listing = call.listing()?;
    call.read(move |viewer, state| {
        listing.page(names(viewer, state).iter().map(|it| shown(state, it)), "Name", by("Name"))
    })
    .await
}

pub(super) async fn read(call: Call) -> Answer<Response> {
    let wanted = name(&call.id)?;
    call.identity.check_namespace(&wanted)?;
    call.read(move |viewer, state| {
        let found = names(viewer, state).take(&wanted).ok_or_else(|| not_found("Namespace"))?;
        Ok(shown(state, &found).into())
    })
    .await
}

async fn change(mut call: Call, namespace: Name, change: GrantChange) -> Answer<Response> {
    let command = Command::GrantNamespace { namespace, change: change.into() };
    let request = call.extract::<Caller>().await?.request(command)?;
    call.node.command(request).await?;
    call.done(Value::Null)
}

pub(super) async fn apply(call: Call) -> Answer<Response> {
    let asks_nothing =
        |it: &Value| is_zero(it) || it.as_object().is_some_and(|it| it.values().all(is_zero));
    if let Some(option) = UNSUPPORTED.iter().find(|it| !asks_nothing(field(&call.body, it))) {
        let instead = "grant what its jobs may use with `orch namespace set`";
        return Err(unsupported(&format!("a namespace's {option}"), instead));
    }
    let given = Some(call.given::<String>("Name")?).filter(|it| !it.is_empty());
    let namespace = name(given.as_ref().unwrap_or(&call.id))?;
    if (!call.id.is_empty() && *namespace != *call.id) || &*namespace == orch_api::ALL_NAMESPACES {
        return Err(invalid("the namespace's name is `*`, or is not the one in the path"));
    }
    let about =
        Some(About { description: call.given("Description")?, labels: call.given("Meta")? });
    change(call, namespace, GrantChange { about, ..GrantChange::default() }).await
}

/// It takes the namespace's grants and description away. Whatever else keeps it in being is for the
/// caller to remove, by name. Terraform tries again after "has non-terminal jobs".
pub(super) async fn delete(call: Call) -> Answer<Response> {
    let namespace = name(&call.id)?;
    if namespace == Name::DEFAULT {
        return Err(invalid("can not delete default namespace"));
    }
    let checked = call.look(move |viewer, state| {
        let is_own = |it: &Option<Name>| it.as_ref() == Some(&namespace);
        let why = if has_unfinished_jobs(state, &namespace) {
            "has non-terminal jobs"
        } else if state.secrets_of(&namespace).any(is_variable) {
            "has variables"
        } else if state.access().tokens().any(|it| is_own(&it.grant.namespace)) {
            "has tokens; revoke them with `orch token revoke`"
        } else {
            return names(viewer, state).take(&namespace).ok_or_else(|| not_found("namespace"));
        };
        Err(conflict(format!("namespace {:?} {why}", namespace.as_str())))
    });
    let namespace = checked.await?;
    change(call, namespace, GrantChange { reset: true, ..GrantChange::default() }).await
}
