//! The fake clock, the queue of what happens next, and the one source of randomness.

use std::collections::BTreeMap;

use orch_core::{Millis, Timestamp};

use super::messages::Happening;

pub(super) struct Timeline {
    pub rng: fastrand::Rng,
    now: Timestamp,
    /// By time, then by order of arrival.
    queue: BTreeMap<(Timestamp, u64), Happening>,
    last_id: u64,
    /// Scales the chance of each mishap. It is 0 in some runs, and in every calm.
    roughness: u32,
    stormy: bool,
    /// Servers' clocks go wrong in this run.
    pub has_wrong_clocks: bool,
    counts: BTreeMap<&'static str, u64>,
    transcript: Option<Vec<String>>,
}

impl Timeline {
    pub(super) fn new(seed: u64, with_transcript: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Timeline {
            roughness: rng.u32(0..=3),
            rng,
            now: Timestamp::default(),
            queue: BTreeMap::new(),
            last_id: 0,
            stormy: true,
            has_wrong_clocks: seed % 4 == 2,
            counts: BTreeMap::new(),
            transcript: with_transcript.then(Vec::new),
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.now
    }

    pub(super) fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn at(&mut self, time: Timestamp, happening: Happening) {
        let id = self.fresh_id();
        self.queue.insert((time.max(self.now), id), happening);
    }

    pub(super) fn after(&mut self, millis: u64, happening: Happening) {
        self.at(self.now + Millis(millis), happening);
    }

    pub(super) fn within(&mut self, millis: u64, happening: Happening) {
        let millis = self.rng.u64(0..=millis);
        self.after(millis, happening);
    }

    /// After the delay of a network or disk.
    pub(super) fn soon(&mut self, happening: Happening) {
        let delay = self.delay();
        self.after(delay, happening);
    }

    /// The same, but never before `last`, the time of the channel's previous message.
    pub(super) fn in_order(&mut self, last: &mut Timestamp, happening: Happening) {
        *last = (self.now + Millis(self.delay())).max(*last);
        self.at(*last, happening);
    }

    fn delay(&mut self) -> u64 {
        let most = if self.mishap("long delay", 10) { 3000 } else { 5 };
        self.rng.u64(0..=most)
    }

    pub(super) fn pending(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn cancel(&mut self, is_cancelled: impl Fn(&Happening) -> bool) {
        self.queue.retain(|_, happening| !is_cancelled(happening));
    }

    /// Moves the clock to the next happening, or else to `until`.
    pub(super) fn next_before(&mut self, until: Timestamp) -> Option<Happening> {
        let next = self.queue.first_entry().filter(|next| next.key().0 <= until);
        self.now = next.as_ref().map_or(until, |next| next.key().0);
        next.map(|next| next.remove())
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Whether an ordinary operation goes wrong this time.
    pub(super) fn mishap(&mut self, what: &'static str, per_thousand: u32) -> bool {
        let strikes = self.rng.u32(..1000) < per_thousand * self.roughness;
        if strikes {
            self.count(what);
            self.note(|| format!("! {what}"));
        }
        strikes
    }

    pub(super) fn is_stormy(&self) -> bool {
        self.stormy
    }

    pub(super) fn end_storm(&mut self) {
        (self.stormy, self.roughness) = (false, 0);
        self.note(|| "the storm is over".into());
    }

    pub(super) fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub(super) fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(transcript) = &mut self.transcript {
            transcript.push(format!(
                "{:>4}.{:03} {}",
                self.now.0 / 1000,
                self.now.0 % 1000,
                line()
            ));
        }
    }

    pub(super) fn into_records(self) -> (BTreeMap<&'static str, u64>, Vec<String>) {
        (self.counts, self.transcript.unwrap_or_default())
    }
}

/// Keeps one wake-up queued for something that says when it next wants to run.
#[derive(Default)]
pub(super) struct Alarm(Option<Timestamp>);

impl Alarm {
    pub(super) fn set(&mut self, due: Timestamp, time: &mut Timeline, wake: Happening) {
        if self.0.is_none_or(|queued| queued <= time.now() || due < queued) {
            self.0 = Some(due);
            time.at(due, wake);
        }
    }
}
