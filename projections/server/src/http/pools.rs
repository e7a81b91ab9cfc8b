//! Threads for work that grows with the state or reads the disk, which would hold up the leader.
//! Requests take their turn in the order of their coming, and one whose client has gone loses it.
//! The tokens of one namespace get at most half of a pool.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use futures_util::future::OptionFuture;
use orch_core::{Name, Refusal};
use tokio::sync::Semaphore;

use super::extract::ApiError;
use crate::runtime::refusals::stopping;

static READERS: Pool = Pool::of(16);
/// Apart from the readers, so that these can keep nobody from a status.
static FORECASTERS: Pool = Pool::of(2);
/// For callers' own SQL, which can take as long and as much memory as its limits allow.
static QUERIERS: Pool = Pool::of(2);

tokio::task_local! {
    static NAMESPACE: Option<Name>;
}

struct Pool {
    threads: usize,
    turns: Semaphore,
    /// Only an admin can name a new namespace here, by making it a token.
    shares: Mutex<BTreeMap<Name, Arc<Semaphore>>>,
}

impl Pool {
    const fn of(threads: usize) -> Self {
        Pool { threads, turns: Semaphore::const_new(threads), shares: Mutex::new(BTreeMap::new()) }
    }

    fn share(&self) -> Option<Arc<Semaphore>> {
        let namespace = NAMESPACE.try_with(Clone::clone).ok()??;
        let mut shares = self.shares.lock().unwrap_or_else(PoisonError::into_inner);
        Some(
            shares
                .entry(namespace)
                .or_insert_with(|| Semaphore::new(self.threads / 2).into())
                .clone(),
        )
    }
}

/// `namespace` is the one that the caller is held to.
pub(crate) async fn on_behalf_of<T>(namespace: Option<Name>, work: impl Future<Output = T>) -> T {
    NAMESPACE.scope(namespace, work).await
}

pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    run_in(&READERS, work).await
}

/// For work on a state of its own, such as a plan, which can take seconds and much memory.
pub(crate) async fn on_a_fork<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    run_in(&FORECASTERS, work).await
}

pub(crate) async fn as_a_query<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    run_in(&QUERIERS, work).await
}

async fn run_in<T: Send + 'static>(
    pool: &'static Pool,
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    let own = OptionFuture::from(pool.share().map(Semaphore::acquire_owned)).await;
    let turn = (own, pool.turns.acquire().await);
    // The work goes on if its client leaves, so it is the work that holds the turn.
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    Ok(done.await.unwrap_or_else(|_| Err(stopping()))?)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_turn_lasts_as_long_as_its_work_even_if_the_client_leaves() {
        static POOL: Pool = Pool::of(1);
        let ((began, has_begun), (finish, may_finish)) = (oneshot::channel(), mpsc::channel());
        let left = tokio::spawn(run_in(&POOL, move || Ok((began.send(()), may_finish.recv()))));
        has_begun.await.unwrap();
        left.abort();
        assert!(left.await.is_err());
        assert_eq!(POOL.turns.available_permits(), 0);
        finish.send(()).unwrap();
        assert!(run_in(&POOL, || Ok(())).await.is_ok());
    }

    #[tokio::test]
    async fn one_namespace_cannot_take_a_whole_pool() {
        static POOL: Pool = Pool::of(2);
        let (mut finishes, (began, mut has_begun)) = (Vec::new(), tokio::sync::mpsc::channel(4));
        for _ in 0..4 {
            let ((finish, may_finish), began) = (mpsc::channel::<()>(), began.clone());
            let work = run_in(&POOL, move || Ok((began.blocking_send(()), may_finish.recv())));
            tokio::spawn(on_behalf_of(Some(Name::DEFAULT), work));
            finishes.push(finish);
        }
        has_begun.recv().await;
        assert!(on_behalf_of("other".parse().ok(), run_in(&POOL, || Ok(()))).await.is_ok());
        assert!(has_begun.is_empty());
    }
}
