//! Moves the state's times back with the clock. Every time that the state holds belongs here.

use std::sync::Arc;

use imbl::OrdMap;

use crate::{
    ClockSetBack, Millis, Seq, State, Timestamp,
    model::inventory::Machine,
    state::{
        Access, Inventory, Job, Token,
        apply::{Applied, require},
    },
};

struct Shift<'a> {
    fact: &'a ClockSetBack,
    to: Timestamp,
}

impl Shift<'_> {
    fn back(&self, time: Timestamp) -> Timestamp {
        Timestamp(time.0.saturating_sub(self.fact.from.since(self.to).0))
    }

    /// For the time at which something happened.
    fn moment(&self, time: &mut Timestamp) {
        if *time > self.to {
            *time = self.back(*time).max(self.fact.jumped_at.unwrap_or_default()).min(self.to);
        }
    }

    /// For a time to come. One that was set before the clock went wrong is right as it is.
    fn deadline(&self, set_by: Seq, time: &mut Timestamp) {
        if set_by >= self.fact.since {
            *time = self.back(*time);
        }
    }
}

impl State {
    pub(crate) fn clock_set_back(&mut self, fact: &ClockSetBack) -> Applied {
        let (to, shift) = (self.time, &Shift { fact, to: self.time });
        require(to < fact.from, "the time does not go back")?;
        self.set_backs.add(self.next_seq, to);
        change(&mut self.jobs, |_| true, |job| Arc::make_mut(job).set_back(shift));
        change(
            &mut self.retired.records,
            |record| record.phase_time > to,
            |record| shift.moment(&mut Arc::make_mut(record).phase_time),
        );
        change(
            &mut self.attempts,
            |attempt| attempt.updated_time > to,
            |attempt| {
                let it = Arc::make_mut(attempt);
                let times = [&mut it.placed_time, &mut it.health_time, &mut it.updated_time];
                times.into_iter().for_each(|time| shift.moment(time));
            },
        );
        change_all(&mut self.hosts, |host| {
            shift.moment(&mut host.state_time);
            host.drain.iter_mut().for_each(|drain| shift.deadline(drain.seq, &mut drain.deadline));
        });
        change_all(&mut self.offers, |offer| {
            shift.moment(&mut offer.opened);
            shift.deadline(offer.id, &mut offer.deadline);
        });
        change_all(&mut self.runs.templates, |it| {
            let ticked = (!fact.keeps_ticks).then_some(&mut it.ticked_until);
            let times = [ticked, it.scheduled_since.as_mut(), it.last_success.as_mut()];
            times.into_iter().flatten().for_each(|time| shift.moment(time));
        });
        change_all(&mut self.watches.by_id, |watch| {
            // Each match renews the deadline of a watch for every event.
            let within = watch.spec.within_ms.unwrap_or(Millis(0));
            watch.deadline =
                watch.deadline.map(|at| if at > to + within { shift.back(at) } else { at });
        });
        change(&mut self.watches.launches, |_| true, |since| shift.moment(since));
        change(&mut self.secrets, |_| true, |secret| shift.moment(&mut secret.updated));
        self.rewind.iter_mut().for_each(|rewind| shift.moment(&mut Arc::make_mut(rewind).time));
        self.volumes.change_times(|time| shift.moment(time));
        self.access.set_back(shift);
        self.inventory.set_back(shift);
        Ok(())
    }
}

impl Job {
    fn set_back(&mut self, shift: &Shift) {
        let life = &mut self.life;
        change(&mut life.delayed, |_| true, |it| shift.deadline(it.trigger, &mut it.due));
        let moments = [&mut self.phase_time, &mut life.resumed_time]
            .into_iter()
            .chain(self.versions.iter_mut().map(|version| &mut version.time))
            .chain(life.blocked_since.values_mut())
            .chain(life.scaling.values_mut().flat_map(|it| &mut it.last).map(|it| &mut it.time))
            .chain(life.rollout.as_mut().map(|record| &mut Arc::make_mut(record).time));
        moments.for_each(|time| shift.moment(time));
    }
}

impl Access {
    fn set_back(&mut self, shift: &Shift) {
        for token in self.tokens.clone().values() {
            let mut token = Token::clone(token);
            // Only a token that a jump has carried past its end comes back.
            let is_over = token.lapsed
                || (shift.fact.jumped_at.is_none() && token.has_expired(shift.fact.from));
            token.expires = token.expires.map(|end| match token.created > shift.to {
                true => shift.back(end),
                false if is_over => end.min(shift.to),
                false => end,
            });
            shift.moment(&mut token.created);
            self.replace_token(token);
        }
        change(
            &mut self.hosts,
            |_| true,
            |credential| {
                credential.iter_mut().for_each(|it| shift.moment(&mut it.created));
            },
        );
    }
}

impl Inventory {
    fn set_back(&mut self, shift: &Shift) {
        let is_late = |machine: &Arc<Machine>| machine.retired_since > Some(shift.to);
        let set_back = |machine: &mut Arc<Machine>| {
            Arc::make_mut(machine).retired_since.iter_mut().for_each(|since| shift.moment(since));
        };
        change(&mut self.machines, is_late, set_back);
        change(&mut self.members, |it| is_late(&it.machine), |it| set_back(&mut it.machine));
        let moments = (self.passed_time.iter_mut())
            .chain(self.hold.iter_mut().map(|hold| &mut hold.since))
            .chain(self.removals.iter_mut().map(|(time, _)| time));
        moments.for_each(|time| shift.moment(time));
    }
}

fn change<K: Ord + Clone, V: Clone>(
    map: &mut OrdMap<K, V>,
    is_touched: impl Fn(&V) -> bool,
    change: impl Fn(&mut V),
) {
    for (key, _) in map.clone().iter().filter(|(_, value)| is_touched(value)) {
        map.get_mut(key).map(&change);
    }
}

fn change_all<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, Arc<V>>, each: impl Fn(&mut V)) {
    change(map, |_| true, |value| each(Arc::make_mut(value)));
}
