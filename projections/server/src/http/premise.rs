//! Reads the headers in which a command names its cause, and the version that it expects.

use std::{str::FromStr, sync::Arc};

use axum::http::HeaderMap;
use orch_api::{CAUSE_HEADER, IF_VERSION_HEADER};
use orch_core::{Fact, FormatVersion, Premise, Refusal, RefusalKind, Seq};

use super::{
    access::Identity,
    extract::{Answer, invalid},
    off_thread,
};
use crate::{runtime::node::Node, store};

pub(super) fn read(headers: &HeaderMap) -> Answer<Premise> {
    let (cause, if_version) = (number(headers, CAUSE_HEADER)?, number(headers, IF_VERSION_HEADER)?);
    Ok(Premise { cause, if_version })
}

fn number<T: FromStr>(headers: &HeaderMap, name: &str) -> Answer<Option<T>> {
    let Some(value) = headers.get(name) else { return Ok(None) };
    let number = value.to_str().ok().and_then(|text| text.parse().ok());
    number.map(Some).ok_or_else(|| invalid(format!("the header {name} takes a whole number")))
}

/// What the leader cannot check.
pub(super) async fn check(node: &Arc<Node>, identity: &Identity, premise: Premise) -> Answer<()> {
    if premise == Premise::default() {
        return Ok(());
    }
    node.catch_up_for_read().await;
    // A leader of the older release would pass over it.
    if node.committed().state.format() < FormatVersion::SECOND {
        let why = "a command can name a cause or a version once every server and host is upgraded";
        return Err(Refusal::new(RefusalKind::Conflict, why).into());
    }
    match premise.cause {
        Some(cause) if identity.namespace().is_some() || identity.is_held_to_jobs() => {
            check_reach(node, identity, cause).await
        }
        _ => Ok(()),
    }
}

/// `why` tells a command's cause, so naming one must not show what the caller may not read.
async fn check_reach(node: &Arc<Node>, identity: &Identity, cause: Seq) -> Answer<()> {
    let log = node.store.clone();
    let fact = off_thread(move || Ok(store::fact_at(&log, cause))).await?;
    let sees = identity.sight(identity.namespace().cloned());
    match fact.as_ref().and_then(Fact::job).is_some_and(sees) {
        true => Ok(()),
        false => Err(identity.may_not(&format!("name event {cause}, which it cannot read")).into()),
    }
}
