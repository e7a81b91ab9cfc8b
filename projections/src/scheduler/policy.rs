//! The scheduler's choices that no job or queue makes.

/// Servers run the default. A simulation can try another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub placement: Placement,
    /// Work that will end in time may use room that is reserved for a waiting job.
    pub backfill: bool,
    /// Jobs may evict those of lower priority, and queues may reclaim their share.
    pub preemption: bool,
}

/// Which of the hosts that fit is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The fullest.
    Pack,
    /// The emptiest.
    Spread,
}

impl Default for Policy {
    fn default() -> Self {
        Policy { placement: Placement::Pack, backfill: true, preemption: true }
    }
}
