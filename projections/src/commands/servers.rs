use orch_core::{Actor, FormatVersion, Name, Refusal, ServerJoined, State};

use super::conflict;
use crate::engine::context::Context;

pub(super) fn join(
    context: &mut Context,
    actor: &Actor,
    server: &Name,
    understands: FormatVersion,
) -> Result<(), Refusal> {
    check_understands(context.state(), &format!("server {server}"), understands)?;
    if !context.state().servers().any(|known| known == (server, understands)) {
        context.emit(actor, None, ServerJoined { server: server.clone(), understands });
    }
    Ok(())
}

pub(super) fn check_understands(
    state: &State,
    who: &str,
    understands: FormatVersion,
) -> Result<(), Refusal> {
    if understands >= state.format() {
        return Ok(());
    }
    Err(conflict(format!(
        "the orch on {who} is too old: it understands format {understands}, and the cluster uses \
         format {}; upgrade it (see docs/guides/upgrading.md)",
        state.format()
    )))
}
