//! Keeps the membership in step with the inventory.
//!
//! A server reads the source and logs only the [`difference`]. The generator then makes one
//! decision a pass until none is left, and the members' hosts are marked, drained and revoked to
//! match. All of it follows from the state, so a new leader goes on where the old one stopped.

pub(crate) mod brake;
mod generator;
mod hosts;
mod marks;
mod provisioning;
pub(crate) mod reading;
mod roster;

use std::sync::Arc;

use orch_core::{
    Actor, Fact, InventoryCommand, MembershipChanged, MembershipChecked, Millis, OpenRow, Refusal,
    State, Timestamp,
    model::inventory::{InventoryConfig, Machine},
};

use self::{brake::Pace, generator::pass_at, hosts::Hosts};
pub use self::{
    brake::{SHORT_WAIT, Waiting, waiting},
    generator::{Pass, pass},
    marks::marks_of,
    provisioning::{due_call, due_serials, has_server, join_token_name, server_addresses},
    reading::{admitted, difference, last_read, repeats_held},
};
use crate::{
    Controller, Demand, Observed, Projection, Start, commands::inventory::decide,
    engine::context::Context,
};

/// A pass waits until changes have paused for this long, so that a burst causes one.
const QUIET: Millis = Millis(250);
const MAX_DELAY: Millis = Millis::seconds(3);
/// A plan lists no more decisions than this.
const MAX_PLANNED_PASSES: usize = 200;

pub(crate) struct Membership {
    next_pass: Option<Timestamp>,
    /// The first change that no pass has seen.
    dirty_since: Option<Timestamp>,
    hosts: Hosts,
}

impl Projection for Membership {
    fn rebuild(&Start { state, now, .. }: &Start) -> Self {
        let next_pass = state.inventory().config().map(|_| now + QUIET);
        Membership { next_pass, dirty_since: None, hosts: Hosts::new(state) }
    }

    fn observe(&mut self, &Observed { state, fact, now, .. }: &Observed) {
        let inventory = state.inventory();
        if inventory.config().is_none() {
            return;
        }
        self.hosts.notice(fact);
        let matters = match fact {
            Fact::InventoryConfigured(_)
            | Fact::InventoryEnabled(_)
            | Fact::InventoryAccepted(_) => true,
            Fact::MachinesChanged(part) => !part.more,
            // A taint can unfit a control plane, and its removal can yield the one that is lacking.
            Fact::HostJoined(_) | Fact::HostMarked(_) | Fact::HostEnrolled(_) => {
                let enrolment = fact.host().and_then(|host| inventory.enrolment(host));
                let member = enrolment.and_then(|it| inventory.member(&it.serial));
                member.is_some_and(|it| it.control_plane || inventory.pass_problem.is_some())
            }
            _ => false,
        };
        if matters {
            let since = *self.dirty_since.get_or_insert(now);
            self.next_pass = Some((now + QUIET).min(since + MAX_DELAY));
        }
    }
}

impl Controller for Membership {
    fn name() -> &'static str {
        "membership"
    }

    fn step(&mut self, context: &mut Context, _: &mut Demand) -> bool {
        if self.hosts.step(context) {
            return true;
        }
        if self.next_pass.take_if(|due| *due <= context.now()).is_none() {
            return false;
        }
        self.dirty_since = None;
        let inventory = context.state().inventory();
        if inventory.disabled {
            return true;
        }
        let pass =
            pass_at(context.state(), context.now(), Pace::of(context.state()), context.leap());
        let Some(Pass { decision, problem, again_at }) = pass else {
            return true;
        };
        let cause = Some(inventory.read_seq);
        if let Some(decision) = decision {
            context.emit(&Actor::INVENTORY, cause, decision);
            self.next_pass = Some(context.now());
        } else {
            if problem != inventory.pass_problem {
                context.emit(&Actor::INVENTORY, cause, MembershipChecked { problem });
            }
            self.next_pass = again_at;
        }
        true
    }

    fn next_wake(&self, _: &Context) -> Option<Timestamp> {
        self.next_pass.into_iter().chain(self.hosts.next_wake()).min()
    }
}

/// What passes would make of a configuration and its machines.
pub struct Plan {
    /// What the decisions would wait for.
    pub waiting: Option<Waiting>,
    pub decisions: Vec<MembershipChanged>,
    pub problem: Option<String>,
    pub state: State,
}

/// Works on a fork of the state, and whether or not the inventory is enabled.
pub fn plan(
    state: &State,
    config: Arc<InventoryConfig>,
    machines: &[Arc<Machine>],
    last_row: Option<&OpenRow>,
    now: Timestamp,
) -> Result<Plan, Refusal> {
    let mut context = Context::new(state.clone(), now);
    decide(&mut context, &Actor::INVENTORY, &InventoryCommand::Configure(config))?;
    let inventory = context.state().inventory();
    let (parts, mut follows) = (difference(inventory, machines), inventory.read_seq);
    let held = brake::hold(inventory, parts.iter(), last_row, now).map(|held| {
        let since = inventory.hold.as_ref().filter(|_| held.continues).map_or(now, |it| it.since);
        Waiting { reason: held.reason, missing: held.missing, until: since + held.wait }
    });
    for mut part in parts {
        part.follows = follows;
        follows = context.emit(&Actor::INVENTORY, None, part);
    }
    let waiting = held.or_else(|| waiting(context.state()));
    let (mut decisions, mut problem) = (Vec::new(), None);
    while let Some(pass) = pass_at(context.state(), now, None, Default::default()) {
        problem = pass.problem;
        let Some(decision) = pass.decision.filter(|_| decisions.len() < MAX_PLANNED_PASSES) else {
            break;
        };
        context.emit(&Actor::INVENTORY, None, decision.clone());
        decisions.push(decision);
    }
    Ok(Plan { waiting, decisions, problem, state: context.state().clone() })
}
