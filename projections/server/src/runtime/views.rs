//! The views that readers share, so that no request does work for every job.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use orch_api::Position;
use orch_core::State;
use orch_projections::{Explainer, JobIndex, View};

use crate::runtime::node::Node;

/// A request takes in what has changed since the last one. That is not left to grow beyond this.
const MAX_UNSEEN_EVENTS: u64 = 1000;
/// Keeping up rests so many times as long as it has worked, within a limit.
const REST: u32 = 9;
const MAX_REST: Duration = Duration::from_millis(500);

/// Each has its own lock, so that `status` never waits for the scheduler's code, or fails with it.
/// They block, so they are for a thread that may.
#[derive(Default)]
pub(crate) struct Views {
    jobs: Mutex<JobIndex>,
    explainer: Mutex<Explainer>,
}

impl Views {
    /// `at` is the position that gave the state, if it is not the committed one.
    pub(crate) fn jobs<T>(
        &self,
        state: &State,
        at: Option<Position>,
        ask: impl FnOnce(&JobIndex) -> T,
    ) -> T {
        asked(&self.jobs, state, at, |index| ask(index))
    }

    pub(crate) fn explainer<T>(
        &self,
        state: &State,
        at: Option<Position>,
        ask: impl FnOnce(&mut Explainer) -> T,
    ) -> T {
        asked(&self.explainer, state, at, ask)
    }
}

fn asked<V: View, T>(
    shared: &Mutex<V>,
    state: &State,
    at: Option<Position>,
    ask: impl FnOnce(&mut V) -> T,
) -> T {
    // The past shares nothing with the present, so it gets a view of its own.
    let mut kept = at.is_none().then(|| shared.lock().unwrap_or_else(PoisonError::into_inner));
    // Taken out, so that a panic leaves no view behind that is half advanced.
    let mut view = kept.as_deref_mut().map(std::mem::take).unwrap_or_default();
    view.advance(state);
    let answer = ask(&mut view);
    if let Some(kept) = &mut kept {
        **kept = view;
    }
    answer
}

pub(crate) async fn keep_up(node: Arc<Node>) {
    let (mut commits, mut seen) = (node.commits(), 0);
    while commits.wait_for(|it| it.head.next_seq.abs_diff(seen) >= MAX_UNSEEN_EVENTS).await.is_ok()
    {
        let (node, fold, began) = (node.clone(), node.committed(), Instant::now());
        seen = fold.head.next_seq;
        let advance = move || {
            node.views.jobs(&fold.state, None, |_| ());
            node.views.explainer(&fold.state, None, |_| ());
        };
        let _ = tokio::task::spawn_blocking(advance).await;
        tokio::time::sleep(MAX_REST.min(began.elapsed() * REST)).await;
    }
}
