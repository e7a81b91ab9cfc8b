use orch_core::{FormatVersion, Millis};

use crate::{Policy, Registry};

#[derive(Clone, Debug)]
pub struct Settings {
    /// A host that is silent for this long is lost.
    pub host_timeout: Millis,
    /// How long an offer waits for bids.
    pub offer_timeout: Millis,
    /// With this many unfinished jobs and waiting runs, new ones are refused.
    pub max_jobs: usize,
    /// The same, counting the bytes of their specs.
    pub max_jobs_bytes: u64,
    /// Finished jobs beyond this many, oldest first, leave the live state.
    pub max_finished_jobs: usize,
    /// The same, counting their attempts.
    pub max_finished_attempts: u64,
    /// Retired jobs beyond this many, oldest first, lose their record in the state.
    pub max_retired_jobs: usize,
    /// Idempotency keys beyond this many, oldest first, are forgotten.
    pub max_remembered_requests: usize,
    /// The newest format that this server may raise the log to.
    pub understands: FormatVersion,
    pub controllers: Registry,
    pub policy: Policy,
    /// The log says why each job waits. That takes a pass over the hosts, which a simulation saves.
    pub explains_waits: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            host_timeout: Millis::seconds(15),
            offer_timeout: Millis::seconds(2),
            max_jobs: 250_000,
            max_jobs_bytes: 512 << 20,
            max_finished_jobs: 1000,
            max_finished_attempts: 100_000,
            max_retired_jobs: 100_000,
            max_remembered_requests: 100_000,
            understands: FormatVersion::NEWEST,
            controllers: Registry::default(),
            policy: Policy::default(),
            explains_waits: true,
        }
    }
}

impl Settings {
    /// Shorter than the timeout, so that a host knows it is cut off before the leader says so.
    pub fn host_lease(&self) -> Millis {
        Millis(self.host_timeout.0 * 4 / 5)
    }
}
