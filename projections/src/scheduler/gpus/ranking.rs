//! Puts hosts in the order of the GPU that an instance would waste on them.
//!
//! No index has that order, since it changes with the instance and the mix. So every host with room is
//! estimated from a few numbers, and only the first few get a trial's full check.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    sync::Arc,
};

use orch_core::{
    Load, Name, Resources,
    model::gpu::{self, WHOLE},
    state::Host,
};

use super::{GpuNeed, Slots, mix::Waste};
use crate::scheduler::{need::Need, planned::Planned, pool::Bucket, trial::Trial};

/// The models and sizes of memory among a host's GPUs.
type Models = BTreeSet<(Option<String>, Option<u64>)>;

/// What is free on a host with GPUs.
#[derive(Clone, Default)]
struct Room {
    resources: Resources,
    /// Of all its GPUs together.
    free: u32,
    whole: u32,
    /// Of those that are partly taken, in rising order and each once.
    rests: Vec<u32>,
    /// A position in [`GpuRooms::models`].
    models: usize,
}

#[derive(Default)]
pub(in crate::scheduler) struct GpuRooms {
    /// By ordinal.
    rooms: Vec<Room>,
    models: Vec<Models>,
    positions: BTreeMap<Models, usize>,
    pub sizes: BTreeSet<u64>,
}

pub(in crate::scheduler) fn has_gpus(host: &Host) -> bool {
    !host.info.devices.is_empty() && host.info.devices_of(&Name::GPU).next().is_some()
}

impl GpuRooms {
    pub(in crate::scheduler) fn update(&mut self, host: &Host, old: Option<&Host>) {
        if !has_gpus(host) {
            return;
        }
        let at = host.ordinal as usize;
        self.rooms.resize(self.rooms.len().max(at + 1), Room::default());
        let is_same =
            |old: &Host| Arc::ptr_eq(&old.info, &host.info) && Arc::ptr_eq(&old.marks, &host.marks);
        let models =
            if old.is_some_and(is_same) { self.rooms[at].models } else { self.note_models(host) };
        let slots = Slots::of(host, &Planned::default());
        let mut rests: Vec<u32> = slots.free().filter(|it| (1..WHOLE).contains(it)).collect();
        rests.sort_unstable();
        rests.dedup();
        self.rooms[at] = Room {
            resources: host.info.capacity - host.promised.resources,
            free: slots.free().sum(),
            whole: slots.free().filter(|it| *it == WHOLE).count() as u32,
            rests,
            models,
        };
    }

    fn note_models(&mut self, host: &Host) -> usize {
        let of =
            |id| (host.gpu_attribute(id, gpu::MODEL).map(str::to_owned), host.gpu_memory_bytes(id));
        let models: Models = host.info.devices_of(&Name::GPU).map(of).collect();
        self.sizes.extend(models.iter().filter_map(|(_, size)| *size));
        *self.positions.entry(models).or_insert_with_key(|models| {
            self.models.push(models.clone());
            self.models.len() - 1
        })
    }

    /// Lowers the GPU in `room` to the most that one share, or a number of whole GPUs, could get.
    pub(in crate::scheduler) fn narrow(&self, host: &Host, mut room: Load) -> Load {
        if let Some(own) = self.rooms.get(host.ordinal as usize).filter(|_| room.gpu_millis() > 0) {
            let most = own.rests.last().map_or(0, |it| *it).max(own.whole * WHOLE);
            room.set(gpu::DIMENSION, room.gpu_millis().min(most.into()));
        }
        room
    }

    /// Leaves out only hosts on which the instance cannot fit. Among equals the tightest is first.
    pub(in crate::scheduler) fn rank(
        &self,
        waste: &Estimator,
        bucket: &Bucket,
    ) -> impl Iterator<Item = u32> + use<> {
        let each: Vec<_> = self.models.iter().map(|it| waste.gpus.least_on(it)).collect();
        let mut ranked = Vec::new();
        for (position, ordinal) in (0_u32..).zip(bucket.with_room_for(waste.resources)) {
            let room = &self.rooms[ordinal as usize];
            if let Some(added) = each[room.models].and_then(|each| waste.added(room, each)) {
                ranked.push(Reverse((added.round() as i32, position, ordinal)));
            }
        }
        let mut ranked = BinaryHeap::from(ranked);
        std::iter::from_fn(move || ranked.pop().map(|Reverse((.., ordinal))| ordinal))
    }
}

impl GpuNeed<'_> {
    /// The least that its first task takes of any of these GPUs.
    fn least_on(&self, models: &Models) -> Option<u32> {
        let Some(ask) = self.asks.first() else { return Some(0) };
        models.iter().filter_map(|(model, size)| ask.millis_of(model.as_deref(), *size)).min()
    }
}

/// What one instance would waste.
pub(in crate::scheduler) struct Estimator<'a> {
    waste: &'a Waste,
    gpus: GpuNeed<'a>,
    resources: Resources,
    /// The GPUs of its first task, and the least that the other tasks take.
    count: u32,
    others: u32,
}

impl<'a> Estimator<'a> {
    pub(in crate::scheduler) fn new(trial: &Trial<'a>, need: &Need<'a>) -> Self {
        let asks = &need.gpus.asks;
        Estimator {
            waste: trial.barriers.mix.waste(),
            gpus: need.gpus.clone(),
            resources: need.load.resources,
            count: asks.first().map_or(0, |it| it.count),
            others: asks.iter().skip(1).map(|it| it.count * it.request.least_millis()).sum(),
        }
    }

    /// `each` is what the first task takes of each of its GPUs.
    fn added(&self, room: &Room, each: u32) -> Option<f32> {
        let (waste, left) = (self.waste, room.resources - self.resources);
        let free = room.free.checked_sub(self.count * each + self.others)?;
        let after = if each == WHOLE || each == 0 {
            waste.stranded(left, free, room.whole.checked_sub(self.count)?)
        } else {
            let fitting = room.rests.iter().filter(|rest| **rest >= each);
            let in_rest = fitting.map(|rest| waste.added_by_share(*rest, each)).reduce(f32::min);
            let in_rest = in_rest.map(|it| it + waste.stranded(left, free, room.whole));
            let in_whole = room
                .whole
                .checked_sub(1)
                .map(|whole| waste.added_by_share(WHOLE, each) + waste.stranded(left, free, whole));
            in_rest.into_iter().chain(in_whole).reduce(f32::min)?
        };
        Some(after - waste.stranded(room.resources, room.free, room.whole))
    }
}
