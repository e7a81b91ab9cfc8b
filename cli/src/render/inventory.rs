//! The inventory, laid out for people.

use std::collections::BTreeMap;

use orch_api::{InventoryPlan, InventoryStatus, InventoryWait, MemberStatus, PendingCall};
use orch_core::Seat;

use super::{
    Stream, escape,
    table::{Cell, table},
};

/// Of one decision, or one `apply`.
const MAX_LISTED_CHANGES: usize = 20;

pub(crate) fn summary(status: &InventoryStatus) -> String {
    let Some(source) = &status.source else {
        return "There is no inventory. Declare one with: orch inventory apply FILE\n".into();
    };
    let joined = status.members.iter().filter(|member| member.joined).count();
    let disabled = if status.enabled { "" } else { "; disabled" };
    format!(
        "Source    {}{disabled}\nTemplate  revision {}\nMachines  {}, {} unused\nMembers   {}, \
         {joined} joined\n{}",
        escape(source),
        status.revision,
        status.machines,
        status.unused,
        chosen(&status.members),
        status.waiting.as_ref().map(waiting).unwrap_or_default(),
    )
}

fn waiting(InventoryWait { reason, missing, until }: &InventoryWait) -> String {
    let reason = escape(reason);
    format!(
        "Waiting   until {until}: {reason}\n          To go ahead at once: orch inventory accept {missing}\n"
    )
}

/// The members that have come, gone or changed seats.
pub(crate) fn changes(before: &[MemberStatus], after: &[MemberStatus]) -> String {
    let mut seats = BTreeMap::new();
    for (side, members) in [before, after].into_iter().enumerate() {
        for member in members {
            seats.entry(&member.serial).or_insert(["-"; 2])[side] = seat(member);
        }
    }
    seats.retain(|_, [before, after]| before != after);
    let rows = seats.iter().take(MAX_LISTED_CHANGES);
    let rows =
        rows.map(|(serial, [before, after])| [serial.as_str(), *before, *after].map(Cell::plain));
    let table = table(["SERIAL", "WAS", "IS"], rows, Stream::Stdout.has_colour());
    match seats.len() {
        0 => String::new(),
        1..=MAX_LISTED_CHANGES => format!("{table}\n"),
        all => format!("{table}and {} more\n\n", all - MAX_LISTED_CHANGES),
    }
}

fn seat(member: &MemberStatus) -> &'static str {
    if member.control_plane { "control plane" } else { "worker" }
}

pub(crate) fn status(status: &InventoryStatus) -> String {
    let mut text = summary(status);
    if let Some(time) = status.last_pass {
        let failure = status.problem.as_ref().map(|why| format!("failed: {}", escape(why)));
        text += &format!("Last pass {time}, {}\n", failure.as_deref().unwrap_or("succeeded"));
    }
    for call in &status.leaving {
        text += &format!("Leaving   {}: {}\n", escape(&call.serial), escape(&hook(call)));
    }
    if status.members.is_empty() {
        return text;
    }
    let rows = status.members.iter().map(|member| {
        let joined = match (member.joined, member.server) {
            (true, true) => "agent, server",
            (true, false) => "agent",
            (false, true) => "server",
            (false, false) => "no",
        };
        [
            Cell::plain(&member.serial),
            Cell::plain(seat(member)),
            Cell::plain(&member.role),
            Cell::optional(member.rack),
            Cell::optional(member.address),
            Cell::plain(member.state.map_or("missing", |state| state.as_str())),
            Cell::plain(joined),
            Cell::optional(member.host.as_ref()),
            Cell::optional(member.hook.as_ref().map(hook)),
        ]
    });
    let heads = ["SERIAL", "MEMBER", "ROLE", "RACK", "ADDRESS", "STATE", "JOINED", "HOST", "HOOK"];
    format!("{text}\n{}", table(heads, rows, Stream::Stdout.has_colour()))
}

pub(crate) fn plan(plan: &InventoryPlan) -> String {
    let mut text =
        plan.waiting.as_ref().map(|it| waiting(it) + "\nAfter that:\n").unwrap_or_default();
    for decision in &plan.decisions {
        text += &format!("{}: {}\n", decision.operation, escape(&decision.reason));
        for change in decision.changes.iter().take(MAX_LISTED_CHANGES) {
            let seat = match change.seat {
                Seat::ControlPlane => "control plane",
                other => other.as_str(),
            };
            let taint = change.taint.map(|state| format!(", tainted {state}")).unwrap_or_default();
            text += &format!("  {}  {seat}{taint}\n", escape(&change.serial));
        }
        if let more @ 1.. = decision.changes.len().saturating_sub(MAX_LISTED_CHANGES) {
            text += &format!("  and {more} more\n");
        }
    }
    if plan.decisions.is_empty() {
        text += "Nothing would change.\n";
    }
    text += &format!("Members: {}. Unused machines: {}.\n", chosen(&plan.members), plan.unused);
    text.extend(plan.problem.as_ref().map(|why| format!("Problem: {}\n", escape(why))));
    text
}

fn chosen(members: &[MemberStatus]) -> String {
    let control_plane = members.iter().filter(|member| member.control_plane).count();
    format!("{} chosen ({control_plane} for the control plane)", members.len())
}

fn hook(call: &PendingCall) -> String {
    match (&call.waits_for, &call.failure) {
        (Some(what), _) => format!("{} waits for {what}", call.action),
        (None, Some(why)) => format!("{} failed, and is tried again: {why}", call.action),
        (None, None) => format!("{} is under way", call.action),
    }
}
