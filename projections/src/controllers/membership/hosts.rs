//! Matches hosts with members, and marks, drains and revokes them as the membership says.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use orch_core::{
    Actor, Enrolment, EnrolmentStage as Stage, Fact, HostCordoned, HostDrainStarted, HostEnrolled,
    HostMarked, HostMarks, HostRevoked, HostState, Millis, Name, State, Timestamp, TokenRevoked,
    model::inventory::MachineState,
    spec::TaintEffect,
    state::{Host, Member, services::ADDRESS_ATTRIBUTE},
};

use super::{
    marks::{marks_of, state_taint},
    provisioning::{join_token_name, wanted_call},
};
use crate::engine::{context::Context, timers::Timers};

/// How long a removed member's agent keeps its credential, to hear that its tasks must stop.
const FAREWELL: Millis = Millis::seconds(30);

#[derive(Default)]
pub(super) struct Hosts {
    /// The members have changed, so every host is to be looked at.
    is_stale: bool,
    /// Members' serials by their addresses.
    serials: BTreeMap<String, Name>,
    dirty: BTreeSet<Name>,
    /// Hosts that match a member which has another.
    rivals: BTreeSet<Name>,
    /// The machines whose join tokens may have served their purpose.
    dirty_tokens: BTreeSet<Name>,
    farewells: Timers<Name>,
}

impl Hosts {
    pub(super) fn new(state: &State) -> Self {
        let inventory = state.inventory();
        let provisioned = inventory.provisions().map(|it| it.call.machine.serial.clone());
        let is_stale = inventory.config().is_some();
        Hosts { is_stale, dirty_tokens: provisioned.collect(), ..Hosts::default() }
    }

    pub(super) fn notice(&mut self, fact: &Fact) {
        match fact {
            Fact::MachinesChanged(part) => self.is_stale |= !part.more,
            Fact::MembershipChanged(decision) => {
                self.is_stale = true;
                self.dirty_tokens.extend(decision.changes.iter().map(|it| it.serial.clone()));
            }
            Fact::MemberProvisioned(it) => {
                self.dirty_tokens.insert(it.call.machine.serial.clone());
            }
            Fact::HostLost(_) | Fact::HostRevoked(_) => {
                self.dirty.append(&mut self.rivals);
                self.dirty.extend(fact.host().cloned());
            }
            Fact::HostJoined(_)
            | Fact::HostMarked(_)
            | Fact::HostCordoned(_)
            | Fact::HostDrainStarted(_)
            | Fact::HostDrained(_) => self.dirty.extend(fact.host().cloned()),
            _ => {}
        }
    }

    pub(super) fn next_wake(&self) -> Option<Timestamp> {
        self.farewells.next()
    }

    pub(super) fn step(&mut self, context: &mut Context) -> bool {
        if std::mem::take(&mut self.is_stale) {
            let machines = context.state().inventory().members().map(|member| &member.machine);
            self.serials = machines
                .flat_map(|it| it.addresses.iter().map(|ip| (ip.to_string(), it.serial.clone())))
                .collect();
            self.dirty.extend(context.state().hosts().map(|host| host.name.clone()));
        } else if let Some(name) = self.dirty.pop_first() {
            if let Some(host) = context.state().host(&name).cloned() {
                self.review(context, &host);
            }
        } else if let Some(host) = self.farewells.pop_due(context.now()) {
            revoke(context, &host);
        } else if let Some(serial) = self.dirty_tokens.pop_first() {
            revoke_spent_token(context, &serial);
        } else {
            return false;
        }
        true
    }

    fn review(&mut self, context: &mut Context, host: &Host) {
        let (state, name) = (context.state(), &host.name);
        let inventory = state.inventory();
        let mut matched = self.member_of(state, host);
        if matched.take_if(|member| !may_stand_for(state, host, member)).is_some()
            && is_there(state, host)
        {
            self.rivals.insert(name.clone());
        }
        if let Some(member) = matched.cloned() {
            let serial = &member.machine.serial;
            let former = inventory.host_of(serial).filter(|former| *former != name);
            if let Some(former) = former.and_then(|former| state.host(former)).cloned() {
                enrol(context, &former, None);
            }
            self.farewells.cancel(name);
            self.dirty_tokens.insert(serial.clone());
            let wanted = wanted_of(context.state(), host, &member);
            return enrol(context, host, Some(wanted));
        }
        let Some(old) = inventory.enrolment(name).cloned() else { return };
        let is_lost = host.state == HostState::Lost;
        if inventory.member(&old.serial).is_some() {
            return enrol(context, host, None);
        }
        if is_lost || host.live_attempts() == 0 {
            self.farewells.cancel(name);
            revoke(context, name);
        } else if !self.farewells.is_set(name) && state.access().credential(name).is_some() {
            self.farewells.set(name.clone(), context.now() + FAREWELL);
        }
        // It stays cordoned for as long as it could be offered work.
        let removed = Enrolment { stage: Stage::Removed, ..Enrolment::clone(&old) };
        enrol(context, host, (!is_lost).then_some(removed));
    }

    /// A serial decides before an address.
    fn member_of<'a>(&self, state: &'a State, host: &Host) -> Option<&'a Member> {
        let (inventory, info) = (state.inventory(), &host.info);
        let labelled = info.labels.get("serial").map(String::as_str);
        let mut found = [Some(host.name.as_str()), host.attribute("host.serial")].into_iter();
        let stated = labelled.or_else(|| {
            let is_known =
                |it: &str| inventory.machine(it).is_some() || inventory.member(it).is_some();
            found.find_map(|serial| serial.filter(|serial| is_known(serial)))
        });
        inventory.member(stated.or_else(|| {
            let lists = [ADDRESS_ATTRIBUTE, "host.addresses"].map(|key| info.attributes.get(key));
            let addresses = lists.into_iter().flatten().flat_map(|list| list.split(','));
            let mut addresses = [host.name.as_str()].into_iter().chain(addresses);
            addresses.find_map(|address| self.serials.get(address)).map(Name::as_str)
        })?)
    }
}

fn is_there(state: &State, host: &Host) -> bool {
    host.state != HostState::Lost && !state.access().is_freed(&host.name)
}

/// A member keeps its host for as long as that is there.
fn may_stand_for(state: &State, host: &Host, member: &Member) -> bool {
    match state.inventory().host_of(&member.machine.serial).and_then(|name| state.host(name)) {
        Some(holder) if holder.name == host.name => true,
        holder => is_there(state, host) && !holder.is_some_and(|holder| is_there(state, holder)),
    }
}

fn wanted_of(state: &State, host: &Host, member: &Member) -> Enrolment {
    let inventory = state.inventory();
    let mut marks = marks_of(inventory, member);
    let leaving = member.taint.filter(|taint| *taint != MachineState::Unreachable);
    let has_begun = inventory.enrolment(&host.name).is_some_and(|it| it.stage == Stage::Retiring);
    // NoExecute would stop services before their replacements are up, so it waits for the drain.
    if let Some(leaving) = leaving.filter(|_| !has_begun || host.drain.is_some()) {
        marks.taints.remove(&state_taint(leaving, TaintEffect::NoExecute));
        marks.taints.insert(state_taint(leaving, TaintEffect::NoSchedule));
    }
    let stage = if leaving.is_some() { Stage::Retiring } else { Stage::Serving };
    Enrolment { serial: member.machine.serial.clone(), stage, marks, cordoned: false }
}

/// Brings the host from its enrolment to this one, and leaves what an operator has set.
fn enrol(context: &mut Context, host: &Host, mut new: Option<Enrolment>) {
    let inventory = context.state().inventory();
    let old = inventory.enrolment(&host.name).cloned();
    let (old_stage, had_cordoned) =
        old.as_ref().map_or((Stage::Serving, false), |old| (old.stage, old.cordoned));
    let stage = new.as_ref().map_or(Stage::Serving, |new| new.stage);
    let within = match inventory.config() {
        Some(config) if stage == Stage::Retiring => config.drain_deadline,
        _ => Millis(0),
    };
    let starts_drain = stage != Stage::Serving && stage != old_stage;
    let mut marks = HostMarks::clone(&host.marks);
    if let Some(old) = &old {
        marks.labels.retain(|key, _| !old.marks.labels.contains_key(key));
        marks.taints.retain(|taint| !old.marks.taints.contains(taint));
    }
    if let Some(new) = &mut new {
        marks.labels.extend(new.marks.labels.clone());
        marks.taints.extend(new.marks.taints.clone());
        new.cordoned = stage != Stage::Serving && (had_cordoned || starts_drain && !host.cordoned);
    }
    let (name, mut cause) = (|| host.name.clone(), None);
    if old.as_deref() != new.as_ref() {
        let enrolled = HostEnrolled { host: name(), enrolment: new.map(Arc::new) };
        cause = Some(context.emit(&Actor::INVENTORY, None, enrolled));
    }
    if marks != *host.marks {
        context.emit(&Actor::INVENTORY, cause, HostMarked { host: name(), marks: Arc::new(marks) });
    }
    if starts_drain {
        let deadline = context.now() + within;
        context.emit(&Actor::INVENTORY, cause, HostDrainStarted { host: name(), deadline });
    } else if stage == Stage::Serving && had_cordoned && host.cordoned {
        context.emit(&Actor::INVENTORY, cause, HostCordoned { host: name(), cordoned: false });
    }
}

fn revoke(context: &mut Context, host: &Name) {
    if context.state().access().credential(host).is_some() {
        context.emit(&Actor::INVENTORY, None, HostRevoked { host: host.clone() });
    }
}

/// A token that outlived its use would let a removed machine back in.
fn revoke_spent_token(context: &mut Context, serial: &Name) {
    let (state, token) = (context.state(), join_token_name(serial));
    let inventory = state.inventory();
    let has_joined = inventory.host_of(serial).and_then(|it| state.access().credential(it));
    let is_spent = inventory.member(serial).is_none()
        || has_joined.is_some() && wanted_call(inventory, serial).is_none();
    if is_spent && state.access().token(&token).is_some() {
        context.emit(&Actor::INVENTORY, None, TokenRevoked { token });
    }
}
