//! Reaching NATS, and speaking to one JetStream stream.

mod config;
mod room;
mod stream;
mod syncing;

use std::time::Duration;

pub use config::{NatsConfig, check_version as check_nats_version};
use orch_record::LogError;
pub use room::Room;
pub use stream::{NatsMessage, NatsStream, Published, StreamInfo};
pub(crate) use syncing::check_syncing;
use tokio::time::{Instant, sleep};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const FIRST_REMINDER: Duration = Duration::from_secs(1);
const BETWEEN_REMINDERS: Duration = Duration::from_secs(30);

/// Repeats `attempt` for as long as NATS is unavailable, and says so now and then.
pub(crate) async fn until_available<T, F: Future<Output = Result<T, LogError>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T, LogError> {
    let mut remind_at = Instant::now() + FIRST_REMINDER;
    loop {
        match attempt().await {
            Err(LogError::Unavailable { problem }) if Instant::now() >= remind_at => {
                tracing::warn!("waiting for NATS: {problem}");
                remind_at = Instant::now() + BETWEEN_REMINDERS;
            }
            Err(LogError::Unavailable { .. }) => {}
            settled => return settled,
        }
        sleep(RETRY_PAUSE).await;
    }
}
