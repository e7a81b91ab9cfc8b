//! Decides which history the evidence proves.
//!
//! Snapshots are the anchors. A record is proved if it continues the chain from one, or if the chain
//! leads from it to one. Between two snapshots there is so at most one gap.

use std::path::PathBuf;

use orch_core::Gap;
use orch_record::{Head, LogError};

use super::evidence::Evidence;
use crate::rocks::snapshot;

pub(super) struct Proof {
    /// The snapshots that belong to the history, oldest first. The first is where it starts, unless
    /// it starts at 0.
    pub(super) snapshots: Vec<(Head, PathBuf)>,
    pub(super) start: Head,
    /// Oldest first.
    pub(super) gaps: Vec<Gap>,
    pub(super) end: Head,
}

pub(super) fn prove(evidence: &mut Evidence) -> Result<Proof, LogError> {
    let mut anchors = Vec::new();
    for (head, path) in evidence.snapshots.clone() {
        if head.records > 0 && !is_contradicted(evidence, &head)? {
            anchors.push((head, path));
        }
    }
    let oldest = oldest_kept(evidence);
    let mut upper = anchors.first().map(|(head, _)| *head).unwrap_or_default();
    let end = forward(evidence, upper, u64::MAX)?;
    let (mut snapshots, mut gaps, mut reached) = (Vec::new(), Vec::new(), upper);
    for (lower, path) in anchors.into_iter().chain([Default::default()]) {
        if upper.records <= oldest && lower.records < upper.records {
            break;
        }
        while reached.records > lower.records
            && let Some(record) =
                evidence.find(reached.records - 1, |it| it.head().hash == reached.hash)?
        {
            reached = record.start();
        }
        if reached.records > lower.records {
            let first = forward(evidence, lower, reached.records - 1)?.boundary();
            let (next, resumes) = (reached.boundary(), upper.boundary());
            gaps.push(Gap { first, next, resumes, parent: reached.hash });
        } else if reached.hash != lower.hash {
            continue;
        }
        (upper, reached) = (lower, lower);
        snapshots.extend((lower.records > 0).then_some((lower, path)));
    }
    snapshots.reverse();
    gaps.reverse();
    Ok(Proof { snapshots, start: upper, gaps, end })
}

/// Whether the records next to a snapshot say that it is of another history.
fn is_contradicted(evidence: &mut Evidence, head: &Head) -> Result<bool, LogError> {
    let before = head.records - 1;
    let agrees = evidence.find(before, |it| it.head() == *head)?.or(evidence.after(head)?);
    if agrees.is_some() {
        return Ok(false);
    }
    let other = evidence.find(before, |_| true)?.filter(|it| !evidence.is_unchecked(&it.head()));
    Ok(other.is_some() || evidence.find(head.records, |_| true)?.is_some())
}

/// The number of the first record that the folder should have. Retention has removed those before.
fn oldest_kept(evidence: &Evidence) -> u64 {
    let listed = evidence.listed.iter().find(|it| it.first < it.end).map(|it| it.first);
    listed.unwrap_or_else(|| {
        let archived = snapshot::list(&evidence.folder.join(snapshot::ARCHIVE_FOLDER));
        let floor = archived.unwrap_or_default().first().map_or(0, |(at, _)| *at);
        floor.min(evidence.first_in_database().unwrap_or(floor))
    })
}

/// How far the chain goes on from a head, up to so many records.
fn forward(evidence: &mut Evidence, from: Head, most: u64) -> Result<Head, LogError> {
    let (mut head, mut proved) = (from, from);
    while head.records < most
        && let Some(record) = evidence.after(&head)?
    {
        proved = head;
        head = record.head();
    }
    Ok(if evidence.is_unchecked(&head) { proved } else { head })
}
