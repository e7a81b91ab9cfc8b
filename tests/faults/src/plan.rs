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

/// In place of those, for a cluster that was made with `--join`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MachineFault {
    /// The whole machine, which then comes back.
    LoseLeader,
    LoseAny,
    /// Its NATS node goes on.
    FreezeLeader,
    IsolateLeader,
    IsolateAny,
    KillNats,
    /// It joins again under the same name.
    LoseDisk,
    /// It is removed while it is dead, and another joins.
    Replace,
    JoinTwo,
    /// While it runs.
    RemoveLeader,
    RemoveAny,
    RotateKey,
    RotateKeyWithOneAway,
    /// All but one are removed. Two join, and servers crash while the log moves.
    Regrow,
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

pub(crate) const CONTROL_FAULTS: [ControlFault; 11] = {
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

pub(crate) const MACHINE_FAULTS: [MachineFault; 14] = {
    use MachineFault::*;
    [
        LoseLeader,
        LoseAny,
        FreezeLeader,
        IsolateLeader,
        IsolateAny,
        KillNats,
        LoseDisk,
        Replace,
        JoinTwo,
        RemoveLeader,
        RemoveAny,
        RotateKey,
        RotateKeyWithOneAway,
        Regrow,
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

pub(crate) struct Plan<Fault> {
    pub(crate) control: Vec<Step<Fault>>,
    pub(crate) hosts: Vec<Step<HostFault>>,
}

impl<Fault: Copy> Plan<Fault> {
    pub(crate) fn draw<const N: usize>(seed: u64, faults: usize, kinds: [Fault; N]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let on_hosts = faults * HOST_FAULTS.len() / (HOST_FAULTS.len() + N);
        Plan {
            control: deal(&mut rng, kinds, faults - on_hosts),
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
