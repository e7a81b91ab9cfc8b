use std::sync::Arc;

use crate::{
    HostCordoned, HostJoined, HostLost, HostMarked, HostObstacleCleared, HostRemoved, HostState,
    State,
    state::{
        Host,
        apply::{Applied, host_mut, require},
    },
};

impl State {
    pub(crate) fn host_joined(&mut self, fact: &HostJoined) -> Applied {
        let host = self.hosts.entry(fact.host.clone()).or_insert_with(|| {
            Arc::new(Host {
                name: fact.host.clone(),
                ordinal: fact.ordinal,
                info: fact.info.clone(),
                marks: Default::default(),
                state: HostState::Ready,
                state_seq: self.next_seq,
                state_time: self.time,
                cordoned: false,
                removed: false,
                drain: None,
                obstacles: Default::default(),
                used: Default::default(),
                held: Default::default(),
                promised: Default::default(),
                lasting: Default::default(),
                ports: Default::default(),
                devices: Default::default(),
                gpu_shares: Default::default(),
                attempts: Default::default(),
            })
        });
        let host = Arc::make_mut(host);
        (host.info, host.removed) = (fact.info.clone(), false);
        (host.state, host.state_seq, host.state_time) =
            (state_when_heard(host), self.next_seq, self.time);
        Ok(())
    }

    pub(crate) fn host_lost(&mut self, fact: &HostLost) -> Applied {
        let host = host_mut(&mut self.hosts, &fact.host)?;
        (host.state, host.state_seq, host.state_time) = (HostState::Lost, self.next_seq, self.time);
        Ok(())
    }

    pub(crate) fn host_removed(&mut self, fact: &HostRemoved) -> Applied {
        let host = host_mut(&mut self.hosts, &fact.host)?;
        host.removed = true;
        require(host.state == HostState::Lost, "the host is not lost")
    }

    pub(crate) fn host_cordoned(&mut self, fact: &HostCordoned) -> Applied {
        let host = host_mut(&mut self.hosts, &fact.host)?;
        host.cordoned = fact.cordoned;
        host.drain = host.drain.filter(|_| fact.cordoned);
        restate(host);
        Ok(())
    }

    pub(crate) fn host_marked(&mut self, fact: &HostMarked) -> Applied {
        host_mut(&mut self.hosts, &fact.host)?.marks = fact.marks.clone();
        Ok(())
    }

    pub(crate) fn host_obstacle_cleared(&mut self, fact: &HostObstacleCleared) -> Applied {
        host_mut(&mut self.hosts, &fact.host)?.obstacles.remove(&fact.obstacle);
        Ok(())
    }
}

pub(crate) fn restate(host: &mut Host) {
    if host.state != HostState::Lost {
        host.state = state_when_heard(host);
    }
}

fn state_when_heard(host: &Host) -> HostState {
    match host.drain {
        Some(_) => HostState::Draining,
        None if host.cordoned => HostState::Cordoned,
        None => HostState::Ready,
    }
}
