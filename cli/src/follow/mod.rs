//! Following a job or the log for as long as it takes, across restarts of the server.

mod attempts;
mod earlier;
mod last_words;
mod leavers;
mod output;
mod reader;
pub(crate) mod server_start;
mod sink;
mod watch;

use std::time::{Duration, Instant};

pub(crate) use attempts::has_output;
pub(crate) use earlier::{Earlier, print_attempts};
pub(crate) use last_words::{last_words, say_last_words};
pub(crate) use leavers::LeaverWatch;
use orch_client::ClientError;
pub(crate) use output::{OutputFollower, TaskFilter, print_output};
pub(crate) use sink::Format;
pub(crate) use watch::JobWatch;

use crate::render;

const FIRST_DELAY: Duration = Duration::from_millis(20);
const MAX_DELAY: Duration = Duration::from_millis(500);
/// A shorter absence of the server is not worth a word.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// Paces the tries to get back to a server.
#[derive(Default)]
pub(crate) struct Outage {
    since: Option<Instant>,
    announced: bool,
}

impl Outage {
    pub(crate) fn end(&mut self) {
        if std::mem::take(self).announced {
            render::note("The server is back.");
        }
    }

    fn length(&self) -> Duration {
        self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Waits until it is time to try again.
    pub(crate) async fn pause(&mut self) {
        self.since.get_or_insert_with(Instant::now);
        tokio::time::sleep(self.length().clamp(FIRST_DELAY, MAX_DELAY)).await;
    }

    /// Waits until it is time to try again, unless the error will not pass.
    pub(crate) async fn sit_out(&mut self, error: ClientError) -> Result<(), ClientError> {
        if !error.is_transient() {
            return Err(error);
        }
        if self.length() > QUIET_TIME && !std::mem::replace(&mut self.announced, true) {
            render::warn(format!("{error}; waiting for it to come back"));
        }
        self.pause().await;
        Ok(())
    }
}
