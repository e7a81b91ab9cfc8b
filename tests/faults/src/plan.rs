//! The faults of a run, drawn from its seed.

use std::{iter, time::Duration};

use fastrand::Rng;

/// These come one at a time, each on a whole control plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ControlFault {
    KillLeader,
    /// SIGSTOP, until another server has taken a write.
    FreezeLeader,
    /// From NATS alone: clients and agents still reach it.
    CutLeaderFromNats,
    LoseLeadersDisk,
    KillFollower,
    IsolateFollower,
    LoseFollowersDisk,
    KillNats,
    IsolateNats,
    /// The node that leads the log's stream.
    KillNatsLeader,
    IsolateNatsLeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HostFault {
    KillAgent,
    FreezeAgent,
    /// For less than the host timeout.
    IsolateBriefly,
    IsolateUntilLost,
    /// Nothing but the tasks' supervisors is left to end an at-most-one copy.
    KillAgentUntilLost,
}

const CONTROL_FAULTS: [ControlFault; 11] = {
    use ControlFault::*;
    [
        KillLeader,
        FreezeLeader,
        CutLeaderFromNats,
        LoseLeadersDisk,
        KillFollower,
        IsolateFollower,
        LoseFollowersDisk,
        KillNats,
        IsolateNats,
        KillNatsLeader,
        IsolateNatsLeader,
    ]
};

const HOST_FAULTS: [HostFault; 5] = {
    use HostFault::*;
    [KillAgent, FreezeAgent, IsolateBriefly, IsolateUntilLost, KillAgentUntilLost]
};

pub(crate) struct Step<Fault> {
    pub(crate) fault: Fault,
    /// Chooses among the members that the fault could hit.
    pub(crate) pick: usize,
    /// For a fault that does not wait for its effect.
    pub(crate) lasts: Duration,
}

pub(crate) struct Plan {
    pub(crate) control: Vec<Step<ControlFault>>,
    pub(crate) hosts: Vec<Step<HostFault>>,
}

impl Plan {
    pub(crate) fn draw(seed: u64, faults: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let on_hosts = faults * HOST_FAULTS.len() / (HOST_FAULTS.len() + CONTROL_FAULTS.len());
        Plan {
            control: deal(&mut rng, CONTROL_FAULTS, faults - on_hosts),
            hosts: deal(&mut rng, HOST_FAULTS, on_hosts),
        }
    }
}

/// From shuffled decks, so that no kind comes again before every other has come.
fn deal<F: Copy, const N: usize>(rng: &mut Rng, mut deck: [F; N], count: usize) -> Vec<Step<F>> {
    let decks = iter::repeat_with(|| {
        rng.shuffle(&mut deck);
        deck.map(|fault| Step {
            fault,
            pick: rng.usize(..),
            lasts: Duration::from_millis(rng.u64(200..2000)),
        })
    });
    decks.flatten().take(count).collect()
}
