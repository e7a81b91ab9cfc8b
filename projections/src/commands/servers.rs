use orch_core::{Actor, FormatVersion, Hash, Name, Refusal, ServerJoined, State};

use super::conflict;
use crate::engine::context::Context;

pub(super) fn join(
    context: &mut Context,
    actor: &Actor,
    server: &Name,
    understands: FormatVersion,
    exchange_key: Option<Hash>,
) -> Result<(), Refusal> {
    check_understands(context.state(), &format!("server {server}"), understands)?;
    let state = context.state();
    let exchange_key = exchange_key.filter(|_| state.format() >= FormatVersion::SECOND);
    let known_key = state.access().exchange_keys().find(|(name, _)| *name == server);
    if !state.servers().any(|known| known == (server, understands))
        || known_key.map(|(_, key)| key) != exchange_key
    {
        context.emit(
            actor,
            None,
            ServerJoined { server: server.clone(), understands, exchange_key },
        );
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
