//! Which of a host's GPUs an instance gets.
//!
//! A [`Load`] counts a host's GPUs together, which is enough for queues. A share cannot span two of
//! them, so a trial also follows each one.

mod links;
pub(super) mod mix;
pub(super) mod ranking;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use orch_core::{
    DeviceGrant, Load, Name, Score, format_bytes, format_cores,
    model::gpu::{self, WHOLE},
    spec::{GpuRequest, GroupSpec, Matcher},
    state::Host,
};

use self::mix::Waste;
use super::{need::Need, planned::Planned, trial::Trial};

/// What work without GPUs loses on a host that has some, so that it goes elsewhere if it can.
const INTRUSION: i16 = 20;
/// On a host with GPUs, packing only settles near ties.
const PACKING_DIVISOR: i16 = 100;

/// Thousandths of one host's GPUs, by ID.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct GpuUse(BTreeMap<Name, u32>);

impl GpuUse {
    pub(super) fn of<'a>(grants: impl IntoIterator<Item = &'a DeviceGrant>) -> Self {
        let mut all = GpuUse::default();
        all.add(grants);
        all
    }

    /// All that is promised on the host.
    pub(super) fn on(host: &Host) -> Self {
        let ids = host.info.devices_of(&Name::GPU);
        GpuUse(ids.map(|id| (id.clone(), host.promised_of(&Name::GPU, id))).collect())
    }

    pub(super) fn add<'a>(&mut self, grants: impl IntoIterator<Item = &'a DeviceGrant>) {
        for grant in grants.into_iter().filter(|it| it.is_gpu()) {
            *self.0.entry(grant.id.clone()).or_default() += grant.millis();
        }
    }

    pub(super) fn remove(&mut self, other: &GpuUse) {
        self.0.retain(|id, millis| {
            *millis = millis.saturating_sub(other.get(id));
            *millis > 0
        });
    }

    /// Drops what is beyond this much in all.
    pub(super) fn limit_to(&mut self, mut left: u64) {
        self.0.retain(|_, millis| {
            *millis = left.min((*millis).into()) as u32;
            left -= u64::from(*millis);
            *millis > 0
        });
    }

    fn get(&self, id: &Name) -> u32 {
        self.0.get(id).copied().unwrap_or(0)
    }
}

#[derive(Clone, Copy)]
struct Slot<'a> {
    id: &'a Name,
    free: u32,
    /// It is free only because something is supposed gone. Such room is used first, so that what is
    /// really free is not kept from others as well.
    is_vacated: bool,
}

/// What is left of each GPU of a host.
#[derive(Clone)]
pub(super) struct Slots<'a>(Vec<Slot<'a>>);

impl<'a> Slots<'a> {
    pub(super) fn of(host: &'a Host, planned: &Planned) -> Self {
        let slot = |id| {
            let freed = planned.freed_gpus.get(id);
            let promised = host.promised_of(&Name::GPU, id).saturating_sub(freed);
            let free = WHOLE.saturating_sub(promised + planned.taken_gpus.get(id));
            Slot { id, free, is_vacated: freed > 0 }
        };
        Slots(host.info.devices_of(&Name::GPU).map(slot).collect())
    }

    pub(super) fn remove(&mut self, taken: &GpuUse) {
        self.0.iter_mut().for_each(|it| it.free = it.free.saturating_sub(taken.get(it.id)));
    }

    /// The freest come first.
    fn emptied(mut self) -> Self {
        self.0.sort_by_key(|it| Reverse(it.free));
        self.0.iter_mut().for_each(|it| it.free = WHOLE);
        self
    }

    fn free(&self) -> impl Iterator<Item = u32> + Clone {
        self.0.iter().map(|it| it.free)
    }
}

/// One task's GPUs.
#[derive(Clone)]
struct Ask<'a> {
    task: u32,
    kind: &'a Name,
    count: u32,
    request: &'a GpuRequest,
    matchers: Vec<Matcher>,
}

impl Ask<'_> {
    /// What it takes of a GPU of this model and size. None if that will not do.
    fn millis_of(&self, model: Option<&str>, memory_bytes: Option<u64>) -> Option<u32> {
        let models = &self.request.models;
        let is_named = |model| models.iter().any(|wanted| gpu::names_model(wanted, model));
        (models.is_empty() || model.is_some_and(is_named)).then_some(())?;
        self.request.millis_of(memory_bytes)
    }

    fn millis_on(&self, host: &Host, id: &Name) -> Option<u32> {
        if !self.request.is_particular() {
            return Some(self.request.least_millis());
        }
        let accepts = |it: &Matcher| it.accepts(host.gpu_attribute(id, &it.constraint().attribute));
        self.matchers.iter().all(accepts).then_some(())?;
        self.millis_of(host.gpu_attribute(id, gpu::MODEL), host.gpu_memory_bytes(id))
    }

    /// As in `0.5 of a GPU of model T4 or A10`.
    fn describe(&self) -> String {
        let GpuRequest { share_millis, memory_bytes, models, constraints } = self.request;
        let share = share_millis.filter(|it| *it > GpuRequest::LEAST_SHARE || *memory_bytes == 0);
        let mut text = match (share.map(|it| format_cores(it.into())), self.count) {
            (Some(share), 1) => format!("{share} of a GPU"),
            (Some(share), count) => format!("{share} of each of {count} GPUs"),
            (None, 1) if share_millis.is_none() => "a whole GPU".into(),
            (None, count) if share_millis.is_none() => format!("{count} whole GPUs"),
            (None, 1) => "a GPU".into(),
            (None, count) => format!("{count} GPUs"),
        };
        text.extend((!models.is_empty()).then(|| format!(" of model {}", models.join(" or "))));
        text.extend((*memory_bytes > 0).then(|| format!(" with {}", format_bytes(*memory_bytes))));
        text.extend(constraints.iter().map(|it| format!(" where `{it}`")));
        text
    }
}

/// The GPUs that one instance of a group needs.
#[derive(Clone, Default)]
pub(super) struct GpuNeed<'a> {
    /// The hardest to please comes first.
    asks: Vec<Ask<'a>>,
}

impl<'a> GpuNeed<'a> {
    pub(super) fn of(group: &'a GroupSpec) -> Self {
        let mut asks = Vec::new();
        for (task, spec) in (0..).zip(group.tasks.values()) {
            for (kind, count) in spec.gpus() {
                let request = &spec.gpu;
                let matchers = request.constraints.iter().filter_map(|it| Matcher::new(it).ok());
                asks.push(Ask { task, kind, count, request, matchers: matchers.collect() });
            }
        }
        asks.sort_by_key(|it| Reverse((it.request.is_particular(), it.request.least_millis())));
        GpuNeed { asks }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.asks.is_empty()
    }

    /// Of the grants of one instance.
    pub(super) fn count(&self) -> usize {
        self.asks.iter().map(|it| it.count as usize).sum()
    }

    /// The most that it can come to, in a cluster whose GPUs have these sizes of memory.
    pub(super) fn charge(&self, least: &Load, sizes: &BTreeSet<u64>) -> Load {
        let mut most = least.clone();
        for Ask { kind, count, request, .. } in &self.asks {
            let smallest = sizes.range(request.memory_bytes..).next().copied();
            let more = request.millis_of(smallest).map_or(0, |it| it - request.least_millis());
            most.add_devices(kind, u64::from(more) * u64::from(*count));
        }
        most
    }

    /// What sets it apart from needs that differ only in size. That is nothing for any number of
    /// whole GPUs, or for one share: where one of those does not fit, no larger one does.
    pub(super) fn shape(&self) -> Vec<(u32, GpuRequest)> {
        let is_one = self.count() == 1;
        let is_plain =
            |it: &Ask| !it.request.is_particular() && (is_one || it.request.share_millis.is_none());
        match self.asks.iter().all(is_plain) {
            true => Vec::new(),
            false => self.asks.iter().map(|it| (it.count, it.request.clone())).collect(),
        }
    }

    /// False if the host's GPUs would not do even if all were free.
    pub(super) fn suits(&self, host: &Host) -> bool {
        !self.asks.iter().any(|it| {
            it.request.is_particular() || it.count > 1 && it.request.share_millis.is_some()
        }) || self.fits(host, Slots::of(host, &Planned::default()).emptied())
    }

    pub(super) fn fits(&self, host: &Host, mut slots: Slots) -> bool {
        self.take(host, &mut slots, Choice::default()).is_some()
    }

    pub(super) fn describe(&self) -> String {
        Vec::from_iter(self.asks.iter().map(Ask::describe)).join(" and ")
    }

    fn take(&self, host: &Host, slots: &mut Slots, choice: Choice) -> Option<Vec<DeviceGrant>> {
        let mut grants = Vec::new();
        for ask in &self.asks {
            let fitting = slots.0.iter().enumerate().filter_map(|(at, slot)| {
                (slot.free >= ask.request.least_millis()).then_some(())?;
                Some((at, ask.millis_on(host, slot.id).filter(|it| *it <= slot.free)?))
            });
            let (mut fitting, count): (Vec<_>, _) = (fitting.collect(), ask.count as usize);
            (fitting.len() >= count).then_some(())?;
            fitting.sort_by_key(|(at, millis)| {
                let Slot { free, is_vacated, .. } = slots.0[*at];
                let added = choice.waste.map_or(0.0, |it| it.added_by_share(free, *millis));
                (!is_vacated, added.round() as i32, free - millis)
            });
            if choice.by_links && ask.request.share_millis.is_none() {
                let ids: Vec<_> = fitting.iter().map(|(at, _)| slots.0[*at].id).collect();
                fitting =
                    links::best(host, &ids, count).into_iter().map(|it| fitting[it]).collect();
            }
            for (at, millis) in fitting.into_iter().take(count) {
                slots.0[at].free -= millis;
                let whole = DeviceGrant::whole(ask.task, ask.kind.clone(), slots.0[at].id.clone());
                grants.push(DeviceGrant {
                    share_millis: Some(millis).filter(|it| *it < WHOLE),
                    ..whole
                });
            }
        }
        Some(grants)
    }

    /// Whether these, which an offer held, are still what it needs, and are free.
    fn accepts(&self, host: &Host, slots: &Slots, grants: &[DeviceGrant]) -> bool {
        let is_asked = |grant: &DeviceGrant| {
            let mut own = self.asks.iter().filter(|it| it.task == grant.task);
            own.any(|it| it.millis_on(host, &grant.id) == Some(grant.millis()))
        };
        let is_free = |(id, millis): (&Name, &u32)| {
            slots.0.iter().any(|slot| slot.id == id && slot.free >= *millis)
        };
        grants.len() == self.count()
            && grants.iter().all(is_asked)
            && GpuUse::of(grants).0.iter().all(is_free)
    }
}

/// What counts beside the tightest fit.
#[derive(Clone, Copy, Default)]
struct Choice<'a> {
    waste: Option<&'a Waste>,
    by_links: bool,
}

impl<'a> Trial<'a> {
    fn gpu_slots<'h>(&self, host: &'h Host) -> Slots<'h> {
        Slots::of(host, self.planned.get(&host.ordinal).unwrap_or(&Planned::default()))
    }

    fn unreserved_gpus<'h>(&self, need: &Need, host: &'h Host) -> Slots<'h> {
        let mut slots = self.gpu_slots(host);
        self.binding_on(need, host).for_each(|(_, reserved)| slots.remove(&reserved.taken_gpus));
        slots
    }

    /// The mix decides only between GPUs that leave room for as many more of the job's instances, so
    /// that it never decides whether they fit.
    fn choice_for(&self, need: &Need) -> Choice<'a> {
        let is_free = need.gpus.count() == 1 && self.job.spec().groups.len() == 1;
        Choice { waste: is_free.then(|| self.barriers.mix.waste()), by_links: false }
    }

    /// The GPUs for one more instance, which are `held` if those will do. Where it does not fit yet,
    /// they are the ones that are nearest to being free.
    pub(super) fn gpus_for(
        &self,
        need: &Need,
        host: &Host,
        held: &[DeviceGrant],
    ) -> Vec<DeviceGrant> {
        if need.gpus.is_empty() {
            return Vec::new();
        }
        let (slots, choice) = (self.unreserved_gpus(need, host), self.choice_for(need));
        if need.gpus.accepts(host, &slots, held) {
            return held.to_vec();
        }
        let by_links = !slots.0.iter().any(|it| it.is_vacated);
        let take = |mut slots: Slots, choice| need.gpus.take(host, &mut slots, choice);
        take(slots.clone(), Choice { by_links, ..choice })
            .or_else(|| take(slots.clone(), Choice::default()))
            .or_else(|| take(slots.emptied(), Choice::default()))
            .unwrap_or_default()
    }

    /// The score on a host with GPUs, where what an instance would waste comes before packing.
    pub(super) fn with_fragmentation(&self, need: &Need, host: &Host, score: Score) -> Score {
        let (waste, room) = (self.barriers.mix.waste(), self.room_on(host).resources);
        let mut slots = self.unreserved_gpus(need, host);
        let before = waste.on_host(room, slots.free());
        need.gpus.take(host, &mut slots, self.choice_for(need));
        let added = waste.on_host(room - need.load.resources, slots.free()) - before;
        // Thousandths of a GPU while it is small, and never beyond the range of a score.
        let fragmentation = (-added / (1.0 + added.abs() / 1000.0)).round() as i16;
        let intrusion = if need.gpus.is_empty() { INTRUSION } else { 0 };
        Score {
            packing: score.packing / PACKING_DIVISOR,
            fragmentation: (fragmentation - intrusion).max(-1000),
            ..score
        }
    }
}
