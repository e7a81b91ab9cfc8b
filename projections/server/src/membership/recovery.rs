//! Going on from one server's copy, after the majority is lost for good.

use std::{path::Path, time::Duration};

use orch_api::{Recovered, Roster, Standing};
use orch_core::{ClusterMember, Refusal, RefusalKind};
use orch_log::RocksLog;
use tokio::time::{Instant, sleep};

use super::{
    LOOK_EVERY, Next, gossip,
    moves::{self, Move},
    seat::Seat,
};
use crate::{ClusterKey, Folder, ServerError, runtime::node::Node};

/// Servers that could elect a leader get this long to do so. It spans NATS's election and orch's.
const ELECTION_TIME: Duration = Duration::from_secs(25);

fn refused(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalKind::Conflict, format!("{why}. Nothing was changed"))
}

fn not_joined() -> Refusal {
    refused(
        "this server is in no cluster that was made with --join. With a NATS of your own, refill \
         its stream with `orch store migrate`",
    )
}

/// For a server that runs. It starts again by itself.
pub(crate) async fn begin(node: &Node) -> Result<Recovered, Refusal> {
    let seat = node.membership.seat().clone().ok_or_else(not_joined)?;
    let own = || gossip::standing(node).map_or((0, false), |it| (it.records, it.has_leader));
    let kept = survivors(&seat, &node.key(), own).await?;
    node.membership.end(Next::Move(Move::Recover(kept.clone())));
    Ok(outcome(&seat, &kept))
}

/// For a server that is stopped.
pub async fn recover_folder(folder: Folder<'_>) -> Result<Recovered, ServerError> {
    let seat = Seat::read(folder.data_dir)?.ok_or_else(not_joined)?;
    let records = records_in(folder.data_dir)?;
    let kept = survivors(&seat, &folder.read_key()?, || (records, false)).await?;
    moves::carry_out(folder.data_dir, Move::Recover(kept.clone())).await?;
    Ok(outcome(&seat, &kept))
}

/// The stream would otherwise undo a restore. The other servers have to join again.
pub(crate) async fn after_restore(data_dir: &Path) -> Result<(), ServerError> {
    let is_restored = || RocksLog::open_existing(data_dir).is_ok_and(|log| log.is_just_restored());
    let is_member = Seat::read(data_dir)?.is_some_and(|seat| !seat.is_removed());
    if is_member && !RocksLog::holds_a_copy(data_dir) && is_restored() {
        tracing::warn!("the log has been restored, and this is now the cluster's only server");
        moves::carry_out(data_dir, Move::Recover(Vec::new())).await?;
    }
    Ok(())
}

fn records_in(data_dir: &Path) -> Result<u64, ServerError> {
    Ok(RocksLog::open_existing(data_dir)?.last().records)
}

/// The other servers that go on. `own` gives this one's records, and whether it has a leader.
async fn survivors(
    seat: &Seat,
    key: &ClusterKey,
    own: impl Fn() -> (u64, bool),
) -> Result<Vec<ClusterMember>, Refusal> {
    let Roster { home, members, .. } = &seat.roster;
    let deadline = Instant::now() + ELECTION_TIME;
    loop {
        let (answers, (records, has_leader)) = (gossip::ask_all(seat.others(), key).await, own());
        if has_leader || answers.iter().any(|(_, said)| said.has_leader) {
            return Err(refused("the cluster has a leader, and needs no recovery"));
        }
        let could_elect = match home.is_replicated {
            true => answers.len() >= members.len() / 2,
            false => {
                home.keeper == seat.own.name || answers.iter().any(|(it, _)| it.name == home.keeper)
            }
        };
        if could_elect && Instant::now() < deadline {
            sleep(LOOK_EVERY).await;
            continue;
        }
        let length = |said: &Standing| (said.roster.home.number, said.records);
        let longest = answers.iter().max_by_key(|(_, said)| length(said));
        if let Some((member, _)) = longest.filter(|(_, it)| length(it) > (home.number, records)) {
            let name = &member.name;
            return Err(refused(format!("server {name} has more of the log; run this there")));
        }
        if records == 0 {
            return Err(refused("this server has no copy of the log; run this on another"));
        }
        return Ok(answers.into_iter().map(|(member, _)| member).collect());
    }
}

fn outcome(seat: &Seat, kept: &[ClusterMember]) -> Recovered {
    let gone = seat.others().into_iter().filter(|member| !kept.contains(member));
    Recovered {
        kept: [&seat.own].into_iter().chain(kept).map(|member| member.name.clone()).collect(),
        removed: gone.map(|member| member.name).collect(),
    }
}
