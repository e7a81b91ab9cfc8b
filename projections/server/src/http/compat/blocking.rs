//! Blocking queries. An answer's index is the number of events that it reflects.
//!
//! A client whose index is behind is answered at once. One that is up to date waits until its own
//! answer would differ, however many other events there are.

use std::{sync::Arc, time::Duration};

use axum::{extract::FromRequestParts, http::request::Parts};
use orch_core::State;
use orch_record::Fold;
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    http::{
        extract::{Answer, ApiError, Params, invalid},
        off_thread,
    },
    runtime::{node::Node, refusals::stopping},
};

/// Commits that come closer together than this are looked at together.
const LOOK_EVERY: Duration = Duration::from_millis(50);
const DEFAULT_WAIT: Duration = Duration::from_secs(300);
const MAX_WAIT: Duration = Duration::from_secs(600);

/// A query's `index` and `wait`.
#[derive(Clone, Copy)]
pub(crate) struct Blocking {
    pub known: Option<u64>,
    pub wait: Duration,
}

impl Blocking {
    pub(crate) fn new(known: Option<u64>, wait: Option<&str>) -> Answer<Self> {
        let wait = wait.filter(|it| !it.is_empty()).map(orch_jobfile::parse_duration).transpose();
        let wait = wait.map_err(|_| invalid("write `wait` as 500ms, 30s or 5m"))?;
        let wait = wait.map(Duration::from).filter(|it| !it.is_zero()).unwrap_or(DEFAULT_WAIT);
        Ok(Blocking { known, wait: wait.min(MAX_WAIT) })
    }

    /// The view with its index. `view` may block, and must not depend on the time.
    pub(crate) async fn read<T: PartialEq + Send + 'static>(
        self,
        node: &Node,
        view: impl Fn(&State) -> T + Send + Sync + 'static,
    ) -> Answer<(u64, T)> {
        let mut lookout = Lookout::new(node, view);
        let (index, now) = lookout.now().await?;
        match self.known {
            Some(known) if known >= index => {
                lookout.changed(&now, Instant::now() + self.wait).await
            }
            _ => Ok((index, now)),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Blocking {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        #[derive(Deserialize)]
        struct Query {
            index: Option<String>,
            wait: Option<String>,
        }
        let Params(Query { index, wait }) = Params::from_request_parts(parts, state).await?;
        let known = index.filter(|it| !it.is_empty()).map(|it| it.parse()).transpose();
        Blocking::new(known.map_err(|_| invalid("`index` is a whole number"))?, wait.as_deref())
    }
}

/// One view of the state, again and again.
pub(crate) struct Lookout<T> {
    commits: watch::Receiver<Arc<Fold>>,
    view: Arc<dyn Fn(&State) -> T + Send + Sync>,
}

impl<T: PartialEq + Send + 'static> Lookout<T> {
    pub(crate) fn new(node: &Node, view: impl Fn(&State) -> T + Send + Sync + 'static) -> Self {
        Lookout { commits: node.commits(), view: Arc::new(view) }
    }

    /// With its index.
    pub(crate) async fn now(&mut self) -> Answer<(u64, T)> {
        let (fold, view) = (self.commits.borrow_and_update().clone(), self.view.clone());
        off_thread(move || Ok((fold.head.next_seq, view(&fold.state)))).await
    }

    /// Once it differs from `known`, or at the deadline.
    pub(crate) async fn changed(&mut self, known: &T, deadline: Instant) -> Answer<(u64, T)> {
        loop {
            let Ok(commit) = timeout_at(deadline, self.commits.changed()).await else {
                return self.now().await;
            };
            commit.map_err(|_| stopping())?;
            sleep(LOOK_EVERY).await;
            let seen = self.now().await?;
            if seen.1 != *known || Instant::now() >= deadline {
                return Ok(seen);
            }
        }
    }
}
