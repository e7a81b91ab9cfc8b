//! Runs the registered controllers, and keeps one that fails from taking the leader with it.
//!
//! A failure is a panic, such as that over an event which does not follow from the state. Every
//! next leader would meet it too, so ending the term is no way out.

use std::panic::{AssertUnwindSafe, catch_unwind};

use orch_core::{Fact, Millis, Timestamp};

use super::registry::Registration;
use crate::{Context, Controller, Demand, Observed, Settings, Signal, bounded};

/// A paused controller is rebuilt after this long, doubled for each failure in a row.
const FIRST_RETRY: Millis = Millis::seconds(10);
const MAX_DOUBLINGS: u32 = 6;

/// A controller that has failed, and has not come to rest since.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paused {
    pub controller: &'static str,
    pub problem: String,
}

struct Slot {
    registration: Registration,
    /// None while it is paused.
    controller: Option<Box<dyn Controller>>,
    failure: Option<Failure>,
}

struct Failure {
    problem: String,
    in_a_row: u32,
    retry_at: Timestamp,
}

pub(super) struct Runner {
    slots: Vec<Slot>,
    demand: Demand,
    settings: Settings,
    /// How many of the context's events the controllers have observed.
    observed: usize,
}

pub(super) fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let literal = || panic.downcast_ref::<&str>().map(|text| text.to_string());
        bounded(panic.downcast_ref::<String>().cloned().or_else(literal).unwrap_or_default())
    })
}

impl Slot {
    fn rebuild(&mut self, context: &Context, settings: &Settings) {
        match guarded(|| (self.registration.rebuild)(&context.start(settings))) {
            Ok(controller) => self.controller = Some(controller),
            Err(problem) => self.pause(problem, context.now()),
        }
    }

    /// None if it is paused, or fails now.
    fn call<T>(
        &mut self,
        now: Timestamp,
        work: impl FnOnce(&mut dyn Controller) -> T,
    ) -> Option<T> {
        let controller = self.controller.as_deref_mut()?;
        guarded(|| work(controller)).map_err(|problem| self.pause(problem, now)).ok()
    }

    fn pause(&mut self, problem: String, now: Timestamp) {
        let in_a_row = self.failure.as_ref().map_or(0, |it| it.in_a_row + 1);
        let retry_at = now + Millis(FIRST_RETRY.0 << in_a_row.min(MAX_DOUBLINGS));
        (self.controller, self.failure) = (None, Some(Failure { problem, in_a_row, retry_at }));
    }

    fn retry_at(&self) -> Option<Timestamp> {
        self.failure.as_ref().filter(|_| self.controller.is_none()).map(|it| it.retry_at)
    }

    fn blocks_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.controller.as_ref()?.blocks_until(now)
    }

    /// Those that share the demand have the same one.
    fn family(&self) -> &'static str {
        self.registration.needs.unwrap_or(self.registration.name)
    }
}

impl Runner {
    pub(super) fn new(context: &Context, settings: &Settings) -> Self {
        let slot = |&registration| {
            let mut slot = Slot { registration, controller: None, failure: None };
            slot.rebuild(context, settings);
            slot
        };
        let slots = settings.controllers.0.iter().map(slot).collect();
        Runner { slots, demand: Demand::default(), settings: settings.clone(), observed: 0 }
    }

    pub(super) fn paused(&self) -> impl Iterator<Item = Paused> {
        self.slots.iter().filter_map(|slot| {
            let problem = slot.failure.as_ref()?.problem.clone();
            Some(Paused { controller: slot.registration.name, problem })
        })
    }

    pub(super) fn observe(&mut self, context: &Context) {
        let (state, now) = (context.state(), context.now());
        let unseen = &context.events()[self.observed..];
        self.observed = context.events().len();
        for slot in self.slots.iter_mut().filter(|_| !unseen.is_empty()) {
            slot.call(now, |controller| {
                for (seq, event) in (state.next_seq() - unseen.len() as u64..).zip(unseen) {
                    controller.observe(&Observed { state, seq, fact: &event.fact, now });
                }
            });
        }
    }

    /// The context's events have left it in a record.
    pub(super) fn sealed(&mut self) {
        self.observed = 0;
    }

    pub(super) fn hear(&mut self, signal: Signal, context: &Context) {
        for slot in &mut self.slots {
            slot.call(context.now(), |controller| controller.hear(signal, context));
        }
    }

    pub(super) fn step(&mut self, context: &mut Context) -> bool {
        self.observe(context);
        let now = context.now();
        for at in 0..self.slots.len() {
            if self.slots[at].retry_at().is_some_and(|due| due <= now) {
                self.resume(at, context);
                return true;
            }
            if !self.may_step(at) {
                continue;
            }
            let (slot, before) = (&mut self.slots[at], context.events().len());
            match slot.call(now, |controller| controller.step(context, &mut self.demand)) {
                Some(false) if slot.blocks_until(now).is_some() => return false,
                Some(false) => slot.failure = None,
                Some(true) => {
                    self.observe(context);
                    return true;
                }
                None => {
                    context.discard_from(before);
                    return true;
                }
            }
        }
        self.observe(context);
        false
    }

    fn may_step(&self, at: usize) -> bool {
        let has_failed = |name| {
            self.slots[..at]
                .iter()
                .any(|it| it.controller.is_none() && it.registration.name == name)
        };
        let slot = &self.slots[at];
        slot.controller.is_some() && !slot.registration.needs.is_some_and(has_failed)
    }

    /// The demand tells of each change once, so all who share it begin again together.
    fn resume(&mut self, at: usize, context: &Context) {
        let family = self.slots[at].family();
        if self.slots.iter().any(|it| it.registration.needs == Some(family)) {
            self.demand = Demand::default();
        }
        for slot in self.slots.iter_mut().filter(|it| it.family() == family) {
            slot.rebuild(context, &self.settings);
        }
    }

    pub(super) fn next_wake(&self, context: &Context) -> Option<Timestamp> {
        let mut wake = None;
        for (at, slot) in self.slots.iter().enumerate() {
            let able = slot.controller.as_ref().filter(|_| self.may_step(at));
            let (own, block) =
                (able.and_then(|it| it.next_wake(context)), slot.blocks_until(context.now()));
            wake = [wake, own, block, slot.retry_at()].into_iter().flatten().min();
            if block.is_some() {
                break;
            }
        }
        wake
    }

    /// What rebuilt controllers would do at once, though these have come to rest.
    pub(super) fn overlooked(&self, context: &Context) -> Option<String> {
        let is_blocked = self.slots.iter().any(|it| it.blocks_until(context.now()).is_some());
        if is_blocked || !context.events().is_empty() {
            return None;
        }
        let mut fork = context.fork();
        let mut rebuilt = Runner::new(&fork, &self.settings);
        rebuilt.slots.retain(|it| it.controller.as_ref().is_some_and(|it| !it.backs_off()));
        while fork.events().is_empty() && rebuilt.step(&mut fork) {}
        let event = fork.events().first()?;
        // A run that has become too late is dropped only when its line next moves.
        (!matches!(event.fact, Fact::JobRunDropped(_))).then_some(())?;
        Some(format!("a rebuilt controller does what the running one has overlooked: {event:?}"))
    }
}
