//! Stores the pages of a sweep's items, ahead of its submission.

use orch_core::{
    Actor, FormatVersion, Hash, JobItemsStored, JobKey, Refusal, Seq, State, format_bytes,
    model::limits::{MAX_ITEM_LIST_BYTES, MAX_STORED_ITEM_BYTES, has_room},
    spec::{ItemPage, JobSpec},
};

use super::{conflict, invalid};
use crate::engine::context::Context;

/// A list that no submission has named so many events after its last page was given up.
const ABANDONED_AFTER: Seq = 100_000;
/// In one event.
const MAX_FORGOTTEN: usize = 256;
/// A list counts as at least this large, which bounds their number.
const LEAST_BYTES: u64 = 16 * 1024;

type ListKey = (JobKey, Hash);

pub(super) fn store(
    context: &mut Context,
    actor: &Actor,
    job: &JobKey,
    page: &ItemPage,
) -> Result<(), Refusal> {
    let state = context.state();
    if state.format() < FormatVersion::SECOND {
        return Err(conflict("items need every server and host to be upgraded"));
    } else if let Some(problem) = page.problem() {
        return Err(invalid(problem));
    }
    let list = state.item_list(job, page.list).cloned().unwrap_or_default();
    if page.first < list.rows {
        return match list.pages().any(|stored| stored == page) {
            true => Ok(()),
            false => Err(conflict("the list has other items there")),
        };
    } else if page.first > list.rows || list.width().is_some_and(|width| width != page.width) {
        return Err(conflict(format!(
            "the page does not follow the {} items that {job} has of this list; submit it again",
            list.rows
        )));
    } else if list.bytes + page.values.0.len() as u64 > MAX_ITEM_LIST_BYTES {
        let limit = format_bytes(MAX_ITEM_LIST_BYTES);
        return Err(invalid(format!("a list of items can take at most {limit}")));
    }
    let forget = make_room(state, &(job.clone(), page.list))?;
    context.emit(actor, None, JobItemsStored { job: job.clone(), page: page.clone(), forget });
    Ok(())
}

/// The lists to forget: those that were given up and, if room is short, the namespace's others
/// that no job names.
fn make_room(state: &State, growing: &ListKey) -> Result<Vec<ListKey>, Refusal> {
    let is_own = |key: &ListKey| key.0.namespace == growing.0.namespace;
    let unnamed = |is_meant: &dyn Fn(&ListKey, Seq) -> bool| -> Vec<ListKey> {
        let meant = state.item_lists().filter(|(key, it)| *key != growing && is_meant(key, it.seq));
        let is_named = |(job, list): &ListKey| {
            state.job(job).is_some_and(|job| job.item_lists().any(|own| own == *list))
        };
        meant
            .map(|(key, _)| key)
            .filter(|key| !is_named(key))
            .take(MAX_FORGOTTEN)
            .cloned()
            .collect()
    };
    let has_room_without = |gone: &Vec<ListKey>| {
        let kept = || state.item_lists().filter(|(key, _)| !gone.contains(key));
        let sizes = || kept().map(|(key, list)| (key, list.bytes.max(LEAST_BYTES)));
        let own = sizes().filter(|(key, _)| is_own(key)).map(|(_, bytes)| bytes);
        has_room(sizes().map(|(_, bytes)| bytes).sum(), MAX_STORED_ITEM_BYTES, own)
    };
    let is_abandoned = |seq: Seq| seq + ABANDONED_AFTER < state.next_seq();
    let choices = [false, true].into_iter().map(|is_short| {
        unnamed(&|key: &ListKey, seq: Seq| is_abandoned(seq) || (is_short && is_own(key)))
    });
    choices.into_iter().find(has_room_without).ok_or_else(|| {
        let limit = format_bytes(MAX_STORED_ITEM_BYTES);
        conflict(format!(
            "the limit of {limit} for all jobs' items is reached; `orch stop --purge` a sweep that is done"
        ))
    })
}

pub(super) fn check_stored(state: &State, spec: &JobSpec) -> Result<(), Refusal> {
    for items in spec.groups.values().filter_map(|group| group.items.as_ref()) {
        let list = state.item_list(&spec.key(), items.list);
        if list.is_none_or(|it| it.rows < items.rows || it.width() != Some(items.width())) {
            return Err(conflict("the job's items are not stored; `orch run --each` stores them"));
        }
    }
    Ok(())
}
