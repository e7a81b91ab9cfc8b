//! Threads for work that grows with the state or reads the disk, which would hold up the leader.
//! Requests take their turn in the order of their coming, and one whose client has gone loses it.

use orch_core::Refusal;
use tokio::sync::Semaphore;

use super::extract::ApiError;
use crate::refusals::stopping;

static READERS: Semaphore = Semaphore::const_new(16);
/// Apart from the readers, so that these can keep nobody from a status.
static FORECASTERS: Semaphore = Semaphore::const_new(2);

pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    run_in(&READERS, work).await
}

/// For work on a state of its own, such as a plan, which can take seconds and much memory.
pub(super) async fn on_a_fork<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    run_in(&FORECASTERS, work).await
}

async fn run_in<T: Send + 'static>(
    pool: &'static Semaphore,
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    let turn = pool.acquire().await.map_err(|_| stopping())?;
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
        static POOL: Semaphore = Semaphore::const_new(1);
        let ((began, has_begun), (finish, may_finish)) = (oneshot::channel(), mpsc::channel());
        let left = tokio::spawn(run_in(&POOL, move || Ok((began.send(()), may_finish.recv()))));
        has_begun.await.unwrap();
        left.abort();
        assert!(left.await.is_err());
        assert_eq!(POOL.available_permits(), 0);
        finish.send(()).unwrap();
        assert!(run_in(&POOL, || Ok(())).await.is_ok());
    }
}
