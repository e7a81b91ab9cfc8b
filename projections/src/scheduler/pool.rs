//! The hosts that one set of rules admits, sorted so that an evaluation looks at few of them.
//!
//! Hosts that the rules cannot tell apart share a bucket, where they stand in order of free room.
//! Choosing a host then costs the number of buckets, not of hosts.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    ops::Bound,
    sync::Arc,
};

use orch_core::{
    HostInfo, HostMarks, HostState, Load, Name, Resources,
    spec::{HostRules, Matcher},
    state::Host,
};

use super::{hosts::HostIndex, shares::dominant_share};
use crate::scheduler::filter::Filter;

/// All that the rules see of a host.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Traits {
    /// In thousandths.
    pub affinity: i16,
    pub is_avoided: bool,
    pub has_gpus: bool,
    /// One for each spread.
    pub values: Vec<Option<String>>,
}

/// Free CPU, free memory, then name and ordinal. The name settles ties.
type RoomKey = (u64, u64, Option<Name>, u32);

pub(super) struct Bucket {
    pub traits: Traits,
    by_room: BTreeSet<RoomKey>,
}

struct Member {
    /// What its bucket was worked out from.
    seen: (Arc<HostInfo>, Arc<HostMarks>, HostState),
    place: Option<(usize, RoomKey)>,
}

pub(super) struct Pool {
    filter: Filter,
    affinities: Vec<(Matcher, i32)>,
    spread_attributes: Vec<String>,
    buckets: Vec<Bucket>,
    positions: BTreeMap<Traits, usize>,
    members: BTreeMap<u32, Member>,
    /// No member has ever had more of anything.
    largest: Load,
}

impl Pool {
    pub(super) fn new(rules: &HostRules) -> Self {
        let affinities = rules
            .affinities
            .iter()
            .filter_map(|it| Some((Matcher::new(&it.constraint).ok()?, it.weight.into())));
        Pool {
            filter: Filter::new(rules),
            affinities: affinities.collect(),
            spread_attributes: rules
                .spreads
                .iter()
                .map(|spread| spread.attribute.clone())
                .collect(),
            buckets: Vec::new(),
            positions: BTreeMap::new(),
            members: BTreeMap::new(),
            largest: Load::default(),
        }
    }

    pub(super) fn update(&mut self, host: &Host) {
        let old = self.members.remove(&host.ordinal);
        if let Some((bucket, key)) = old.as_ref().and_then(|old| old.place.as_ref()) {
            self.buckets[*bucket].by_room.remove(key);
        }
        let is_unchanged = |old: &Member| {
            Arc::ptr_eq(&old.seen.0, &host.info)
                && Arc::ptr_eq(&old.seen.1, &host.marks)
                && old.seen.2 == host.state
        };
        let bucket = match old.filter(is_unchanged) {
            Some(old) => old.place.map(|(bucket, _)| bucket),
            None => self.filter.admits(host).is_ok().then(|| self.admit(host)),
        };
        let free = host.free().resources;
        let place = bucket.map(|bucket| {
            (bucket, (free.cpu_millis, free.memory_bytes, Some(host.name.clone()), host.ordinal))
        });
        if let Some((bucket, key)) = &place {
            self.buckets[*bucket].by_room.insert(key.clone());
        }
        self.members.insert(
            host.ordinal,
            Member { seen: (host.info.clone(), host.marks.clone(), host.state), place },
        );
    }

    fn admit(&mut self, host: &Host) -> usize {
        for (dimension, amount) in host.info.size().amounts() {
            let most = amount.max(self.largest.of(&dimension));
            self.largest.set(dimension, most);
        }
        let matches =
            |matcher: &Matcher| matcher.accepts(host.attribute(&matcher.constraint().attribute));
        let matched: i32 = self
            .affinities
            .iter()
            .filter(|(matcher, _)| matches(matcher))
            .map(|(_, weight)| weight)
            .sum();
        let all: i32 = self.affinities.iter().map(|(_, weight)| weight.abs()).sum();
        let traits = Traits {
            affinity: (matched * 1000 / all.max(1)) as i16,
            is_avoided: self.filter.would_rather_avoid(host),
            has_gpus: super::gpus::ranking::has_gpus(host),
            values: self
                .spread_attributes
                .iter()
                .map(|name| host.attribute(name).map(str::to_owned))
                .collect(),
        };
        *self.positions.entry(traits).or_insert_with_key(|traits| {
            self.buckets.push(Bucket { traits: traits.clone(), by_room: BTreeSet::new() });
            self.buckets.len() - 1
        })
    }

    pub(super) fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    pub(super) fn traits_of(&self, host: &Host) -> Option<&Traits> {
        let (bucket, _) = self.members.get(&host.ordinal)?.place.as_ref()?;
        Some(&self.buckets[*bucket].traits)
    }

    /// The members' ordinals.
    pub(super) fn members(&self) -> impl Iterator<Item = u32> + '_ {
        self.buckets.iter().flat_map(|bucket| &bucket.by_room).map(|key| key.3)
    }

    /// The members by the largest part of `load` that they lack, then by name. A host lacks at least
    /// its part of the CPU, so those with little of that free are looked at only when it comes to them.
    pub(super) fn closest_to<'a>(
        &'a self,
        load: Load,
        hosts: &'a HostIndex,
    ) -> impl Iterator<Item = &'a Host> {
        let roomiest = self.buckets.iter().map(|bucket| bucket.by_room.iter().rev().peekable());
        let (mut unseen, mut seen) =
            (Vec::from_iter(roomiest), BinaryHeap::<Reverse<(u64, &Name, u32)>>::new());
        std::iter::from_fn(move || {
            let lack = |free: &Load| {
                let mut lacking = load.clone();
                lacking.remove(free, 1);
                dominant_share(&lacking, &load)
            };
            let least_lack = |key: &RoomKey| {
                let cpu_millis = load.resources.cpu_millis.saturating_sub(key.0);
                dominant_share(&Resources { cpu_millis, ..Resources::default() }.into(), &load)
            };
            for bucket in &mut unseen {
                while let Some(key) = bucket.next_if(|key| {
                    seen.peek().is_none_or(|Reverse((best, ..))| least_lack(key) <= *best)
                }) {
                    let host = hosts.get(key.3);
                    seen.extend(host.map(|it| Reverse((lack(&it.free()), &it.name, it.ordinal))));
                }
            }
            seen.pop().and_then(|Reverse((.., ordinal))| hosts.get(ordinal))
        })
    }

    /// False if no member could take this even when empty.
    pub(super) fn could_ever_take(&self, load: &Load) -> bool {
        load.fits_in(&self.largest)
    }
}

impl Bucket {
    /// As [`Self::with_room_for`], from the other end.
    pub(super) fn roomiest_for(&self, need: Resources) -> impl Iterator<Item = u32> + '_ {
        let with_cpu = self.by_room.range((need.cpu_millis, 0, None, 0)..).rev();
        with_cpu.filter(move |key| key.1 >= need.memory_bytes).map(|key| key.3)
    }

    /// The ordinals of the hosts with this much CPU and memory free, tightest fit first.
    pub(super) fn with_room_for(&self, need: Resources) -> impl Iterator<Item = u32> + '_ {
        let from_cpu = move |cpu: u64| {
            self.by_room
                .range((Bound::Included((cpu, need.memory_bytes, None, 0)), Bound::Unbounded))
        };
        let mut hosts = from_cpu(need.cpu_millis);
        std::iter::from_fn(move || {
            loop {
                let (cpu, memory, _, ordinal) = hosts.next()?;
                if *memory >= need.memory_bytes {
                    return Some(*ordinal);
                }
                hosts = from_cpu(*cpu);
            }
        })
    }
}
