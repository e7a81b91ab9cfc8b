use std::sync::Arc;

use super::{Applied, host_mut};
use crate::{HostJoined, HostLost, HostObstacleCleared, HostState, State, state::Host};

impl State {
    pub(super) fn host_joined(&mut self, fact: &HostJoined) -> Applied {
        let host = self.hosts.entry(fact.host.clone()).or_insert_with(|| {
            Arc::new(Host {
                name: fact.host.clone(),
                ordinal: fact.ordinal,
                info: fact.info.clone(),
                state: HostState::Ready,
                state_seq: self.next_seq,
                state_time: self.time,
                obstacles: Default::default(),
                used: Default::default(),
                held: Default::default(),
                ports: Default::default(),
                attempts: Default::default(),
            })
        });
        let host = Arc::make_mut(host);
        host.info = fact.info.clone();
        (host.state, host.state_seq, host.state_time) =
            (HostState::Ready, self.next_seq, self.time);
        Ok(())
    }

    pub(super) fn host_lost(&mut self, fact: &HostLost) -> Applied {
        let host = host_mut(&mut self.hosts, &fact.host)?;
        (host.state, host.state_seq, host.state_time) = (HostState::Lost, self.next_seq, self.time);
        Ok(())
    }

    pub(super) fn host_obstacle_cleared(&mut self, fact: &HostObstacleCleared) -> Applied {
        host_mut(&mut self.hosts, &fact.host)?.obstacles.remove(&fact.obstacle);
        Ok(())
    }
}
