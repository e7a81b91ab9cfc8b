use orch_core::{Actor, FormatVersion, Name, Refusal, ServerJoined, State};

use super::conflict;
use crate::draft::Draft;

pub(super) fn join(
    draft: &mut Draft,
    actor: &Actor,
    server: &Name,
    understands: FormatVersion,
) -> Result<(), Refusal> {
    check_understands(draft.state(), &format!("server {server}"), understands)?;
    if !draft.state().servers().any(|known| known == (server, understands)) {
        draft.emit(actor, None, ServerJoined { server: server.clone(), understands });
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
