use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdSet;
use serde::{Deserialize, Serialize};

use crate::{HostInfo, HostState, Name, Obstacle, Resources, Seq, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: Name,
    pub ordinal: u32,
    pub info: Arc<HostInfo>,
    pub state: HostState,
    /// The event that brought the state.
    pub state_seq: Seq,
    pub state_time: Timestamp,
    pub obstacles: BTreeSet<Obstacle>,
    /// By live attempts.
    pub used: Resources,
    /// For open offers.
    pub held: Resources,
    pub(crate) ports: OrdSet<u16>,
    pub(crate) attempts: OrdSet<Seq>,
}

impl Host {
    /// What can still be promised. Nothing, on a host that came back smaller than its load.
    pub fn free(&self) -> Resources {
        let promised = self.used + self.held;
        if promised.fits_in(self.info.capacity) {
            self.info.capacity - promised
        } else {
            Resources::default()
        }
    }

    /// Whether a live attempt has this port.
    pub fn has_assigned(&self, port: u16) -> bool {
        self.ports.contains(&port)
    }

    pub fn live_attempts(&self) -> usize {
        self.attempts.len()
    }
}
