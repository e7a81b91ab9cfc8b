//! Lists a job's attempts, whether they are in the live state or have left it.

use std::collections::{BTreeMap, HashSet};

use axum::Json;
use orch_api::{AttemptList, AttemptSummary, AttemptsQuery, MAX_PAGE_ATTEMPTS};
use orch_core::{AttemptId, JobKey, Refusal, Seq};

use super::lookup;
use crate::{
    http::{
        Shared,
        extract::{Answer, Named, Params, invalid},
        off_thread,
    },
    runtime::{node::Node, refusals::storage},
    store::ended_attempts,
};

pub(crate) async fn list(
    node: Shared,
    Named(name): Named,
    Params(query): Params<AttemptsQuery>,
) -> Answer<Json<AttemptList>> {
    if !(1..=MAX_PAGE_ATTEMPTS).contains(&query.limit) {
        return Err(invalid(format!("`limit` goes from 1 to {MAX_PAGE_ATTEMPTS}")));
    }
    let key = JobKey { namespace: query.namespace.clone(), name };
    off_thread(move || page(&node, &key, &query).map(Json)).await
}

pub(super) fn page(
    node: &Node,
    key: &JobKey,
    query: &AttemptsQuery,
) -> Result<AttemptList, Refusal> {
    let mut page = Page { query, seen: HashSet::new(), found: BTreeMap::new() };
    let state = &node.committed().state;
    let mut of_retired = Vec::new();
    match state.job(key) {
        Some(job) => (state.attempts_of_job(job))
            .for_each(|attempt| page.offer(AttemptSummary::of(job, attempt, &attempt.status))),
        None => of_retired = lookup::retired(node, key)?.instances,
    }
    for row in ended_attempts::rows(&node.store, key) {
        let row = row.map_err(storage)?;
        if page.needs_none_before(row.seq) {
            break;
        }
        row.attempts.into_iter().rev().for_each(|it| page.offer(it));
    }
    // A retired job's last status can outlast the rows.
    of_retired.into_iter().filter_map(AttemptSummary::of_instance).for_each(|it| page.offer(it));
    let has_more = page.found.len() > query.limit;
    let attempts: Vec<_> = page.found.into_values().rev().take(query.limit).collect();
    Ok(AttemptList { next: attempts.last().filter(|_| has_more).map(|it| it.seq), attempts })
}

struct Page<'a> {
    query: &'a AttemptsQuery,
    /// An attempt whose lost host came back has ended twice, or is live again. The first word counts.
    seen: HashSet<AttemptId>,
    /// The newest that match, and one more to tell that there is another page.
    found: BTreeMap<Seq, AttemptSummary>,
}

impl Page<'_> {
    fn offer(&mut self, attempt: AttemptSummary) {
        if self.seen.insert(attempt.attempt) && self.query.matches(&attempt) {
            self.found.insert(attempt.seq, attempt);
        }
        if self.found.len() > self.query.limit + 1 {
            self.found.pop_first();
        }
    }

    fn needs_none_before(&self, seq: Seq) -> bool {
        let oldest = self.found.keys().next().filter(|_| self.found.len() > self.query.limit);
        let has_the_one = self.query.attempt.is_some() && !self.found.is_empty();
        has_the_one || Some(seq) <= oldest.copied().max(self.query.from)
    }
}
