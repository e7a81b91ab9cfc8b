use std::sync::Arc;

use orch_core::{
    Actor, FormatVersion, GrantChange, Name, NamespaceGrants, NamespaceSet, Refusal, RefusalKind,
};

use super::{conflict, invalid};
use crate::engine::context::Context;

const MAX_NAMESPACES: usize = 10_000;
const MAX_GRANTS: usize = 1000;
const MAX_ABOUT_BYTES: usize = 8 * 1024;

/// It stops no job that has more than the new grants allow.
pub(super) fn grant(
    context: &mut Context,
    actor: &Actor,
    namespace: &Name,
    change: &GrantChange,
) -> Result<(), Refusal> {
    let (state, old) = (context.state(), context.state().grants_of(namespace));
    let grants = change.applied_to(old);
    let NamespaceGrants { queues, max_priority, host_volumes, tolerations, users, .. } = &grants;
    if state.format() < FormatVersion::SECOND {
        return Err(conflict("grants need every server and host to be upgraded"));
    } else if !(1..=100).contains(max_priority) {
        return Err(invalid("the highest priority goes from 1 to 100"));
    } else if queues.len() + host_volumes.len() + tolerations.len() + users.len() > MAX_GRANTS {
        return Err(invalid(format!("a namespace can have {MAX_GRANTS} grants")));
    }
    if let Some(about) = &grants.about {
        let labels = about.labels.iter().map(|(key, value)| key.len() + value.len() + 2);
        if about.description.len() + labels.sum::<usize>() > MAX_ABOUT_BYTES {
            let what = "a namespace's description and labels";
            return Err(invalid(format!("{what} can take at most {MAX_ABOUT_BYTES} bytes")));
        }
    }
    for queue in queues.difference(&old.queues) {
        super::queues::find(state, queue, RefusalKind::NotFound)?;
    }
    let keys = tolerations.iter().filter(|key| *key != NamespaceGrants::ANY_TAINT);
    for key in keys {
        if Name::new(key).is_err() || key.contains(['=', ':']) {
            return Err(invalid(format!("{key:?} is not a taint's key; give the key alone")));
        }
    }
    if let Some(user) = users.iter().find(|it| Name::new(it).is_err() || it.contains(' ')) {
        return Err(invalid(format!("{user:?} is not a user; write it as a task's `user` does")));
    }
    if old == NamespaceGrants::NONE && state.namespaces_with_grants().len() >= MAX_NAMESPACES {
        return Err(conflict(format!("{MAX_NAMESPACES} namespaces can have grants")));
    }
    if *old != grants {
        context.emit(
            actor,
            None,
            NamespaceSet { namespace: namespace.clone(), grants: Arc::new(grants) },
        );
    }
    Ok(())
}
