//! Overlay networks: which attempt holds each address, and who is on each network.
//!
//! All networks draw on one range, so an address names one live attempt in the whole cluster.

use std::{collections::BTreeMap, net::Ipv4Addr};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, Hash, Name, Seq, State,
    spec::Overlay,
    state::{Attempt, Job, apply::Applied, instance_addresses, services},
};

/// Set aside by RFC 2544, so no real host has one of these.
pub const RANGE: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 0), 15);
/// Of one network, so that their list fits in a message.
pub const MAX_MEMBERS: usize = 2048;
const HOST_BITS: u8 = 32 - RANGE.1;
/// Without the range's first and last.
const ADDRESSES: u32 = (1 << HOST_BITS) - 2;

/// An index of the live attempts that have an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlays {
    pub(crate) holders: OrdMap<Ipv4Addr, Seq>,
    members: OrdSet<(NetworkKey, Seq)>,
}

/// A namespace, and a job unless the network is the whole namespace's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct NetworkKey(Name, Option<Name>);

/// An attempt, as the others on its network know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub attempt: AttemptId,
    pub address: Ipv4Addr,
    /// A secret of the network: an attempt takes no frame that lacks it.
    pub mac: [u8; 6],
    /// To all but itself, none while another attempt of its instance answers to them.
    pub names: Vec<String>,
    pub host: Name,
    pub host_address: String,
}

impl Member {
    /// Each attempt has a VXLAN ID of its own. The bits above its address tell it from a former
    /// holder whose device is still there.
    pub fn vxlan_id(&self) -> u32 {
        let above = u32::from(Hash::of(self.attempt.to_string().as_bytes()).0[0]);
        ((above << HOST_BITS) | (self.address.to_bits() % (1 << HOST_BITS))) % (1 << 24)
    }
}

impl NetworkKey {
    fn of(job: &Job, attempt: &Attempt) -> Option<Self> {
        let group = job.version(attempt.version)?.spec.groups.get(&attempt.group)?;
        let own = (group.network.overlay? == Overlay::Job).then(|| job.key.name.clone());
        Some(NetworkKey(job.key.namespace.clone(), own))
    }
}

impl Overlays {
    pub(crate) fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    pub fn is_held(&self, address: Ipv4Addr) -> bool {
        self.holders.contains_key(&address)
    }

    pub fn free_count(&self) -> usize {
        (ADDRESSES as usize).saturating_sub(self.holders.len())
    }

    /// The search starts at a place drawn from the ID, so an address is seldom soon used again.
    pub fn free_address(&self, attempt: AttemptId) -> Option<Ipv4Addr> {
        let [_, a, b, c, ..] = Hash::of(attempt.to_string().as_bytes()).0;
        let start = u32::from_be_bytes([0, a, b, c]);
        let nth = |step| Ipv4Addr::from_bits(RANGE.0.to_bits() + 1 + (start + step) % ADDRESSES);
        (0..ADDRESSES).map(nth).find(|address| !self.is_held(*address))
    }

    /// For an attempt that is new, has ended or has come back.
    pub(crate) fn track(&mut self, job: &Job, attempt: &Attempt) -> Applied {
        let Some(address) = attempt.address else { return Ok(()) };
        let network = NetworkKey::of(job, attempt).ok_or("the group has no overlay")?;
        if !attempt.is_live() {
            self.holders.remove(&address);
            self.members.remove(&(network, attempt.seq));
        } else if self.holders.insert(address, attempt.seq).is_some() {
            return Err(format!("another attempt holds {address}"));
        } else {
            self.members.insert((network, attempt.seq));
        }
        Ok(())
    }
}

/// Whether an attempt can be given it.
pub fn is_in_range(address: Ipv4Addr) -> bool {
    (1..=ADDRESSES).contains(&address.to_bits().wrapping_sub(RANGE.0.to_bits()))
}

impl State {
    pub fn overlays(&self) -> &Overlays {
        &self.overlays
    }

    /// The oldest [`MAX_MEMBERS`] on the attempt's network, its own job's first. Their MAC addresses
    /// come from `key`, and are not in the log.
    pub fn overlay_of(&self, own: &Attempt, key: &[u8; 32]) -> Vec<Member> {
        let Some(network) = self.job(&own.job).and_then(|job| NetworkKey::of(job, own)) else {
            return Vec::new();
        };
        let all = self.overlays.members.range((network.clone(), 0)..(network, Seq::MAX));
        let mut attempts: Vec<&Attempt> =
            all.take(MAX_MEMBERS).map(|(_, seq)| &*self.attempts[seq]).collect();
        // An instance that moves keeps its names until it is told to stop.
        let mut named = BTreeMap::new();
        for &attempt in &attempts {
            let holder = named.entry((&attempt.job, &attempt.group, attempt.index));
            let holder = holder.or_insert(attempt);
            if !holder.is_staying() {
                *holder = attempt;
            }
        }
        attempts.sort_by_key(|it| it.job != own.job);
        let member = |attempt: &Attempt| {
            let (job, host) = (self.job(&attempt.job)?, self.host(&attempt.host)?);
            let mut names = Vec::new();
            let holder = named[&(&attempt.job, &attempt.group, attempt.index)];
            if [holder.id, own.id].contains(&attempt.id) {
                names = instance_addresses::names_of(job, attempt, host)?;
                names.push(instance_addresses::dns_label(&job.key.name));
            }
            let drawn = blake3::keyed_hash(key, attempt.id.to_string().as_bytes());
            let [a, b, c, d, e, f, ..] = *drawn.as_bytes();
            Some(Member {
                attempt: attempt.id,
                address: attempt.address?,
                // Unicast, and locally administered.
                mac: [(a & !1) | 2, b, c, d, e, f],
                names,
                host: host.name.clone(),
                host_address: services::address_of(host).to_owned(),
            })
        };
        attempts.into_iter().filter_map(member).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Generation;

    #[test]
    fn the_last_free_address_is_found_and_then_none() {
        let attempt = AttemptId { seq: 7, generation: Generation(1) };
        let all = (1..=ADDRESSES).map(|at| Ipv4Addr::from_bits(RANGE.0.to_bits() + at));
        let mut overlays = Overlays { holders: all.zip(0_u64..).collect(), ..Overlays::default() };
        assert_eq!((overlays.free_count(), overlays.free_address(attempt)), (0, None));
        let last = Ipv4Addr::new(198, 19, 255, 254);
        overlays.holders.remove(&last);
        assert_eq!(overlays.free_address(attempt), Some(last));
        assert!(is_in_range(last) && !is_in_range(RANGE.0));
    }
}
