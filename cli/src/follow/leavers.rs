//! Following instances that leave their hosts, in a drain or a rebalance.

use std::{collections::BTreeMap, time::Duration};

use orch_api::Leaver;
use orch_client::ClientError;
use tokio::time::{Instant, sleep};

use super::Outage;
use crate::render::{self, lifecycle};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Every replacement is unhealthy at first, so a shorter hold-up is not worth a word.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// Names each blocker once, when it has lasted.
#[derive(Default)]
pub(crate) struct LeaverWatch {
    /// When each is to be named, or None once it has been.
    blockers: BTreeMap<String, Option<Instant>>,
    outage: Outage,
}

impl LeaverWatch {
    /// Reads again after a pause, for as long as the server is away.
    pub(crate) async fn next<T>(
        &mut self,
        read: impl AsyncFn() -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        sleep(POLL_INTERVAL).await;
        loop {
            match read().await {
                Ok(reading) => {
                    self.outage.end();
                    return Ok(reading);
                }
                Err(error) => self.outage.sit_out(error).await?,
            }
        }
    }

    pub(crate) fn name_blockers(&mut self, leavers: &[Leaver]) {
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.blockers));
        for line in leavers.iter().filter(|leaver| leaver.blocks).map(lifecycle::leaver) {
            let mut due = earlier.get(&line).copied().unwrap_or(Some(now + QUIET_TIME));
            if due.take_if(|due| *due <= now).is_some() {
                render::note(format!("Waiting for {line}"));
            }
            self.blockers.insert(line, due);
        }
    }
}
