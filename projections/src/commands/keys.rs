use orch_core::{Actor, FormatVersion, Hash, KeyRotated, Refusal};

use super::conflict;
use crate::engine::context::Context;

/// Of two rotations at once, only one is taken.
pub(super) fn rotate(
    context: &mut Context,
    actor: &Actor,
    rotated: &KeyRotated,
    after: Option<Hash>,
) -> Result<(), Refusal> {
    let (state, access) = (context.state(), context.state().access());
    if state.format() < FormatVersion::SECOND {
        return Err(conflict("rotating the key needs every server and host to be upgraded"));
    }
    if access.last_rotation().map(|last| last.fingerprint) != after {
        return Err(conflict("the cluster key was replaced at the same time"));
    }
    let is_served = |key| rotated.envelopes.iter().any(|envelope| envelope.to == key);
    if let Some((server, _)) = access.exchange_keys().find(|(_, key)| !is_served(*key)) {
        return Err(conflict(format!("server {server} joined at the same time; try again")));
    }
    context.emit(actor, None, rotated.clone());
    Ok(())
}
