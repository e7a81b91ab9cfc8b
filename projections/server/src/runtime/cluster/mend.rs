//! A server mends its own copy. It rebuilds it from what is sound, and then fills the gaps from the
//! stream and from the other servers.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use orch_core::Gap;
use orch_log::JetStreamLog;
use orch_record::{Log, LogError};
use tokio::{
    sync::watch,
    task::block_in_place,
    time::{Instant, sleep, timeout},
};

use super::archives;
use crate::{
    runtime::{
        clock::now,
        node::Node,
        peers::{Cluster, PULSE_EVERY},
    },
    store,
};

const PAGE_BYTES: usize = 1 << 20;
/// Each pause is twice the one before, so that a failing disk, or a gap that nobody can fill, is
/// not worked at without end.
const FIRST_PAUSE: Duration = PULSE_EVERY;
const MAX_FILL_PAUSE: Duration = Duration::from_secs(600);
const MAX_MEND_PAUSE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    Damage,
    Filled,
}

/// Sets `due` when the copy is to be rebuilt, and waits until it is cleared. A rebuilding holds
/// up appends, so it is left to a moment when this server does not lead.
pub(super) async fn keep_sound(
    node: Arc<Node>,
    cluster: Arc<Cluster>,
    stream: JetStreamLog,
    due: watch::Sender<Option<Reason>>,
) -> Infallible {
    let mut passes = node.upkeep.scrub.damage.subscribe();
    let (mut fill_pause, mut mend_pause, mut next_mend) =
        (FIRST_PAUSE, FIRST_PAUSE, Instant::now());
    loop {
        let _ = timeout(fill_pause, passes.changed()).await;
        let is_damaged = !passes.borrow_and_update().is_empty() && Instant::now() >= next_mend;
        fill_pause = (fill_pause * 2).min(MAX_FILL_PAUSE);
        if is_damaged {
            (next_mend, fill_pause) = (Instant::now() + mend_pause, FIRST_PAUSE);
            mend_pause = (mend_pause * 2).min(MAX_MEND_PAUSE);
        } else if !fill_gaps(&node, &cluster, &stream).await {
            continue;
        }
        due.send_replace(Some(if is_damaged { Reason::Damage } else { Reason::Filled }));
        drop(due.subscribe().wait_for(Option::is_none).await);
        sleep(FIRST_PAUSE).await;
    }
}

/// How many records the stream may drop, as far as this server goes. The stream may have the only
/// copy of what is damaged here, or in a gap.
pub(super) fn not_needed(node: &Node, cluster: &Cluster) -> u64 {
    // In this order: a rebuilding records its gaps, then raises the floor, and then clears the damage.
    let is_sound = node.upkeep.scrub.damage.borrow().is_empty();
    let archived = node.store.archived().records;
    match node.store.gaps() {
        Ok(gaps) if is_sound => {
            before_fillable(&gaps, cluster.stream_lacks.load(Ordering::Relaxed)).min(archived)
        }
        _ => 0,
    }
}

fn before_fillable(gaps: &[Gap], stream_lacks: u64) -> u64 {
    let firsts = gaps.iter().filter(|gap| !gap.is_lost_end()).map(|gap| gap.first.record);
    firsts.filter(|first| *first >= stream_lacks).min().unwrap_or(u64::MAX)
}

/// Whether any was filled. Its snapshots and derived rows are then still to be made.
async fn fill_gaps(node: &Node, cluster: &Cluster, stream: &JetStreamLog) -> bool {
    let mut has_filled = false;
    for gap in node.store.gaps().unwrap_or_default().iter().filter(|gap| !gap.is_lost_end()) {
        let (first, last) = (gap.first.seq, gap.next.seq - 1);
        match fill(node, cluster, stream, gap).await {
            Ok(()) => {
                tracing::info!("got the events from seq {first} to {last} back");
                has_filled = true;
            }
            Err(error) => tracing::debug!("cannot get seq {first} to {last} back yet: {error}"),
        }
    }
    has_filled
}

async fn fill(
    node: &Node,
    cluster: &Cluster,
    stream: &JetStreamLog,
    gap: &Gap,
) -> Result<(), LogError> {
    let mut filling = block_in_place(|| node.store.fill(gap))?;
    while let Some(number) = filling.wanted() {
        let read = stream.read(number, PAGE_BYTES).await;
        if matches!(read, Err(LogError::Missing { .. })) {
            cluster.stream_lacks.fetch_max(number + 1, Ordering::Relaxed);
        }
        let records = match read {
            Ok(records) if !records.is_empty() => Ok(records),
            _ => archives::ask_for_records(&cluster.peers, number).await,
        };
        let records = records.map_err(|_| LogError::Missing { number })?;
        block_in_place(|| filling.add(&records))?;
    }
    block_in_place(|| filling.finish())
}

/// Nothing else may change the copy meanwhile.
pub(super) fn rebuild(node: &Node, reason: Reason) {
    let gaps = node.store.gaps();
    let is_whole = |node: &Node| gaps.is_ok() && node.store.gaps() == gaps;
    match node.store.mend(&node.committed(), now(), &store::derive) {
        // The new files have all that the old ones do.
        Ok(mended) if reason == Reason::Filled && is_whole(node) => {
            drop(std::fs::remove_dir_all(mended.aside))
        }
        Ok(mended) => {
            let aside = mended.aside.display();
            tracing::warn!(
                "mended this server's copy of the log; the damaged files are in {aside}"
            );
            node.upkeep.scrub.damage.send_replace(Vec::new());
        }
        Err(error) => tracing::error!("cannot mend this server's copy of the log: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use orch_core::{Boundary, Hash, Timestamp};

    use super::*;

    #[test]
    fn a_gap_holds_trimming_back_only_while_the_stream_may_have_its_records() {
        let at = |record| Boundary { record, seq: record, time: Timestamp(0) };
        let gap = |(first, next)| Gap {
            first: at(first),
            next: at(next),
            resumes: at(next),
            parent: Hash::default(),
        };
        let gaps = [(2, 2), (5, 8), (20, 30)].map(gap);
        assert_eq!([0, 5, 6, 21].map(|lacks| before_fillable(&gaps, lacks)), [5, 5, 20, u64::MAX]);
    }
}
