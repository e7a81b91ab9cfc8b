//! Brings into the state the records of retired jobs that only this server's history has: those
//! that retired under format 1, a template's runs, and the oldest of very many.

use std::{sync::Arc, time::Duration};

use orch_core::{
    Actor, Command, FormatVersion, JobKey, JobPhase, JobRemembered, Refusal, RefusalKind, Request,
};

use crate::runtime::{
    node::Node,
    refusals::{storage, unavailable},
};

/// They fit in one decision.
const RECORDS_A_COMMAND: usize = 100;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// For those of these jobs that have retired and are unknown to the state.
pub(crate) async fn restore(node: &Node, keys: Vec<JobKey>) -> Result<(), Refusal> {
    let (mut jobs, fold) = (Vec::new(), node.committed());
    if fold.state.format() < FormatVersion::SECOND {
        return Ok(());
    }
    for job in keys.into_iter().filter(|key| !fold.state.knows(key)) {
        let kept = node.upkeep.history.find(&job).map_err(storage)?;
        jobs.extend(kept.map(|kept| JobRemembered { job, record: Arc::new(kept.record()) }));
    }
    if !jobs.is_empty() {
        let command = Command::RememberJobs { jobs, as_of: fold.state.next_seq() };
        node.command(Request::new(Actor::LEADER, command)).await?;
    }
    Ok(())
}

/// While the log is at format 1, the leader cannot know that a retired job has completed.
pub(crate) fn is_done_already(node: &Node, submission: &Command) -> Result<bool, Refusal> {
    let state = &node.committed().state;
    let Command::SubmitJob { spec, again: false, if_version, after, .. } = submission else {
        return Ok(false);
    };
    if state.format() >= FormatVersion::SECOND || state.knows(&spec.key()) {
        return Ok(false);
    }
    let kept = node.upkeep.history.find(&spec.key()).map_err(storage)?;
    let Some(kept) =
        kept.filter(|it| it.summary.phase == JobPhase::Completed && it.spec_hash == spec.hash())
    else {
        return Ok(false);
    };
    if after.is_empty() && if_version.is_none_or(|version| version == kept.summary.version) {
        return Ok(true);
    }
    Err(unavailable(format!(
        "{} has completed and retired, and whether it must run again can be told once every \
         server and host is upgraded; --again runs it now",
        spec.key()
    )))
}

/// Restores all that retired under format 1, as soon as the log's format allows.
pub(crate) async fn restore_all(node: Arc<Node>) {
    let mut commits = node.commits();
    if commits.wait_for(|fold| fold.state.format() >= FormatVersion::SECOND).await.is_err() {
        return;
    }
    let reader = node.clone();
    let listed = tokio::task::spawn_blocking(move || {
        reader.upkeep.history.without_record(&reader.committed().state)
    });
    let keys = match listed.await {
        Ok(Ok(keys)) => keys,
        Ok(Err(error)) => return tracing::warn!("cannot list the retired jobs: {error}"),
        Err(_) => return,
    };
    for some in keys.chunks(RECORDS_A_COMMAND) {
        while let Err(refusal) = restore(&node, some.to_vec()).await {
            if !matches!(refusal.kind, RefusalKind::Unavailable | RefusalKind::Storage) {
                return tracing::warn!("cannot restore the records of retired jobs: {refusal}");
            }
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}
