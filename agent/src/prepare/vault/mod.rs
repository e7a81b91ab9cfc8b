//! A task's dealings with Vault: it logs in with a JWT that a server has signed, reads what its
//! templates ask for, and keeps its token and leases alive until its attempt ends.
//!
//! A [`keeper`] does that for each task, and outlasts the task's runs, so that a restart keeps its
//! credentials. It needs no server but to log in.

mod client;
mod keeper;
mod lease;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use orch_core::{
    gotemplate::VaultQuery,
    protocol::subscription::{TaskOf, VaultServer},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::{
    client::{Client, Failure},
    keeper::Keeper,
    lease::Lease,
};
use super::known::Known;

/// A shorter field would be found in texts that have nothing to do with it.
const MIN_SECRET_BYTES: usize = 4;
/// After the last, the token is left to expire.
const REVOKE_AFTER_SECONDS: [u64; 5] = [0, 1, 5, 30, 120];

/// What a task holds.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Session {
    pub(super) token: Option<Token>,
    answers: BTreeMap<VaultQuery, Answer>,
    /// Why the token, under no query, or an answer is missing or overdue.
    #[serde(skip)]
    problems: BTreeMap<Option<VaultQuery>, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Token {
    server: VaultServer,
    pub(super) value: String,
    lease: Lease,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Answer {
    body: Arc<Value>,
    lease: Lease,
}

impl Session {
    pub(super) fn answer(&self, query: &VaultQuery) -> Option<&Value> {
        self.answers.get(query).map(|answer| &*answer.body)
    }

    pub(super) fn problem_with(&self, query: Option<&VaultQuery>) -> Option<&String> {
        self.problems.get(&query.cloned())
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.problems.iter().next().map(|(query, why)| match query {
            Some(query) => format!("{query}: {why}"),
            None => format!("its Vault token: {why}"),
        })
    }

    pub(super) fn secret_values(&self) -> Vec<&[u8]> {
        let mut all = Vec::from_iter(self.token.iter().map(|token| token.value.as_bytes()));
        for Answer { body, .. } in self.answers.values() {
            let data = &body["data"];
            // What KV 2 says about a secret, and the names in a list, are not secret.
            let own = if data["metadata"].is_object() { &data["data"] } else { data };
            let mut left = vec![&body["auth"]["client_token"]];
            left.extend(Some(own).filter(|_| !data["keys"].is_array()));
            while let Some(value) = left.pop() {
                match value {
                    Value::String(it) if it.len() >= MIN_SECRET_BYTES => all.push(it.as_bytes()),
                    Value::Array(items) => left.extend(items),
                    Value::Object(map) => left.extend(map.values()),
                    _ => {}
                }
            }
        }
        all
    }
}

/// Those of one attempt, or of one preflight.
#[derive(Default)]
pub(super) struct Keepers(Mutex<BTreeMap<TaskOf, Kept>>);

struct Kept {
    wanted: watch::Sender<BTreeSet<VaultQuery>>,
    known: watch::Sender<Arc<Known>>,
    _keeper: AbortOnDropHandle<()>,
}

/// What a task's templates have asked for.
pub(super) struct Wanted {
    pub(super) queries: BTreeSet<VaultQuery>,
    /// They have rendered to their ends, so it needs nothing else any more.
    pub(super) is_all: bool,
}

impl Keepers {
    pub(super) fn want(
        &self,
        task: &TaskOf,
        may_expire: bool,
        known: &watch::Sender<Arc<Known>>,
        wanted: Wanted,
    ) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = all.entry(task.clone()).or_insert_with(|| {
            let session = known.borrow().sessions.get(task).cloned().unwrap_or_default();
            let (wanted, asked) = watch::channel(session.answers.keys().cloned().collect());
            let keeper = Keeper::new(task.clone(), may_expire, known.clone(), session);
            let _keeper = AbortOnDropHandle::new(tokio::spawn(keeper.run(asked)));
            Kept { wanted, known: known.clone(), _keeper }
        });
        kept.wanted.send_if_modified(|old| {
            let new = if wanted.is_all { wanted.queries } else { &*old | &wanted.queries };
            std::mem::replace(old, new) != *old
        });
    }
}

/// An attempt's tokens outlast its agent, and a preflight's are of no more use.
impl Drop for Keepers {
    fn drop(&mut self) {
        let all = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        for (task, kept) in all.iter().filter(|(task, _)| task.preflight.is_some()) {
            let mut session = None;
            kept.known.send_modify(|known| session = Arc::make_mut(known).sessions.remove(task));
            revoke(session.and_then(|session| session.token));
        }
    }
}

/// With a token, Vault revokes all the leases that it has taken out.
pub(super) fn revoke(tokens: impl IntoIterator<Item = Token>) {
    let tokens: BTreeMap<_, _> = tokens.into_iter().map(|it| (it.value, it.server)).collect();
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
    for (token, server) in tokens {
        runtime.spawn(async move {
            let mut failure = String::new();
            for seconds in REVOKE_AFTER_SECONDS {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                match async { Client::new(&server)?.revoke(&token).await }.await {
                    // It has expired already, or is a batch token, which cannot be revoked.
                    Ok(()) | Err(Failure::Refused(_) | Failure::Missing) => return,
                    Err(why) => failure = why.to_string(),
                }
            }
            tracing::warn!(
                "cannot revoke a task's Vault token, which is left to expire: {failure}"
            );
        });
    }
}
