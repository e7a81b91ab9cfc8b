//! What a gang's tasks are told of each other.

use std::collections::BTreeMap;

use orch_core::{
    gotemplate::{Halt, Sources},
    protocol::subscription::{Found, Input},
    spec::{Folder, Place, variables},
    state::Rank,
};
use orch_reconciler::Recipe;

use super::{known::Reader, layout::Layout};

const HOST_FILE: &str = "hostfile";

/// Writes the host file, and gives the variables.
pub(super) fn prepare(
    recipe: &Recipe,
    layout: &Layout,
    reader: &mut Reader,
) -> Result<BTreeMap<String, String>, Halt> {
    let Found::Ranks(ranks, key) = Sources::read(reader, Input::Ranks)? else {
        return Err(Halt::Failed("the server did not list its gang's ranks".into()));
    };
    let placement = &recipe.claim.progress.placement;
    let is_own = |it: &Rank| (&it.group, it.index) == (&placement.group, placement.index);
    let own = ranks.iter().position(is_own);
    let own = own.ok_or_else(|| Halt::Failed("it is no longer one of its gang's ranks".into()))?;
    let lines: String = ranks.iter().map(|rank| format!("{}\n", rank.address)).collect();
    let place = Place { folder: Folder::Instance, path: HOST_FILE.into() };
    layout.write(&place, lines.as_bytes(), 0o644.into()).map_err(Halt::Failed)?;

    let listed =
        |field: &dyn Fn(&Rank) -> String| Vec::from_iter(ranks.iter().map(field)).join(",");
    let host_file = recipe.sees(Folder::Instance).join(HOST_FILE);
    let fixed = [
        ("ORCH_RANK", own.to_string()),
        ("ORCH_RANKS", ranks.len().to_string()),
        ("ORCH_PEERS", listed(&|rank| rank.address.clone())),
        ("ORCH_LEADER_ADDRESS", ranks[0].address.clone()),
        ("ORCH_HOSTFILE", host_file.to_string_lossy().into_owned()),
        ("ORCH_GANG_KEY", String::from_utf8_lossy(&key.0).into_owned()),
    ];
    let mut env = BTreeMap::from(fixed.map(|(name, value)| (name.to_owned(), value)));
    for (label, port) in &ranks[0].ports {
        env.insert(variables::leader_port_env_name(label), port.to_string());
    }
    for label in placement.ports.keys() {
        let port = |rank: &Rank| rank.ports.get(label).map(u16::to_string).unwrap_or_default();
        env.insert(variables::peer_ports_env_name(label), listed(&port));
    }
    Ok(env)
}
