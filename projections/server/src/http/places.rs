//! The connections that the port has room for, in all and from each peer.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
};

pub(crate) struct Places {
    limit: usize,
    limit_per_peer: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_peer: HashMap<IpAddr, usize>,
}

/// It is free again once this is dropped.
pub(crate) struct Place(Arc<Places>, IpAddr);

impl Places {
    pub(crate) fn new(limit: usize, limit_per_peer: usize) -> Arc<Self> {
        Arc::new(Places { limit, limit_per_peer, taken: Mutex::default() })
    }

    /// A refusal names the limit that is reached.
    pub(crate) fn take(self: &Arc<Self>, address: IpAddr) -> Result<Place, String> {
        let Places { limit, limit_per_peer, taken } = &**self;
        let (mut taken, peer) =
            (taken.lock().unwrap_or_else(PoisonError::into_inner), address.to_canonical());
        if taken.total >= *limit {
            return Err(format!("past {limit}; see `ulimit -n`"));
        }
        if taken.by_peer.get(&peer).is_some_and(|own| own >= limit_per_peer) {
            return Err(format!(
                "from {address} past {limit_per_peer}; see --max-peer-connections"
            ));
        }
        taken.total += 1;
        *taken.by_peer.entry(peer).or_default() += 1;
        Ok(Place(self.clone(), peer))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut taken = self.0.taken.lock().unwrap_or_else(PoisonError::into_inner);
        taken.total -= 1;
        if let Entry::Occupied(mut own) = taken.by_peer.entry(self.1) {
            *own.get_mut() -= 1;
            if *own.get() == 0 {
                own.remove();
            }
        }
    }
}
