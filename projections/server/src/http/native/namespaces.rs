use std::collections::BTreeSet;

use axum::Json;
use orch_api::{Accepted, NamespaceList, NamespaceQuery, NamespaceSummary};
use orch_core::{Command, GrantChange, NamespaceGrants, user_id_of};

use crate::http::{
    Shared,
    extract::{Answer, Body, Caller, Named, Params},
    off_thread,
    paging::Paging,
};

pub(crate) async fn list(
    node: Shared,
    paging: Paging,
    Params(NamespaceQuery { namespace }): Params<NamespaceQuery>,
) -> Answer<Json<NamespaceList>> {
    off_thread(move || {
        let state = &node.committed().state;
        let of_tokens = state.access().tokens().flat_map(|token| &token.grant.namespace);
        let of_jobs = node.views.jobs(state, None, |it| Vec::from_iter(it.namespaces().cloned()));
        let all = || of_jobs.iter().chain(of_tokens).chain(state.namespaces_with_grants());
        let names: BTreeSet<_> =
            namespace.as_ref().map_or_else(|| all().collect(), |it| [it].into());
        let page = paging.page(names, |name| {
            let NamespaceGrants {
                queues,
                max_priority,
                host_volumes,
                tolerations,
                users,
                prometheus,
                ..
            } = state.grants_of(name).clone();
            let (name, user_id) = (name.clone(), user_id_of(name));
            NamespaceSummary {
                name,
                user_id,
                queues,
                max_priority,
                host_volumes,
                tolerations,
                users,
                prometheus,
            }
        });
        Ok(Json(NamespaceList { namespaces: page.items, total: page.total }))
    })
    .await
}

pub(crate) async fn change(
    node: Shared,
    caller: Caller,
    Named(namespace): Named,
    Body(change): Body<GrantChange>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::GrantNamespace { namespace, change: change.into() }).await
}
