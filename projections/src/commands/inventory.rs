//! The inventory's commands. Whatever is no news appends nothing.

use std::sync::Arc;

use orch_core::{
    Actor, FormatVersion, InventoryAccepted, InventoryCommand, InventoryConfigured,
    InventoryEnabled, InventoryUnread, MachinesChanged, MemberProvisioned, OpenRow, Refusal,
    RefusalKind, Seq,
    model::inventory::{InventoryConfig, MAX_MACHINES, MAX_PART_BYTES},
    state::Inventory,
};

use crate::{
    bounded,
    controllers::membership::{brake, reading::staged_before},
    engine::context::Context,
};

const NEEDS_UPGRADE: &str = "that has to wait until all servers and agents are upgraded";

pub(crate) fn decide(
    context: &mut Context,
    actor: &Actor,
    command: &InventoryCommand,
) -> Result<(), Refusal> {
    let inventory = context.state().inventory();
    match command {
        InventoryCommand::Configure(config) => return configure(context, actor, config),
        _ if inventory.config().is_none() => {
            let message = "there is no inventory; declare one with `orch inventory apply FILE`";
            return Err(Refusal::new(RefusalKind::NotFound, message));
        }
        InventoryCommand::Enable(enabled) if *enabled == inventory.disabled => {
            context.emit(actor, None, InventoryEnabled { enabled: *enabled });
        }
        InventoryCommand::Enable(_) => {}
        InventoryCommand::Accept { missing } => return accept(context, actor, *missing),
        InventoryCommand::Observe(part) => return observe(context, actor, part, None),
        InventoryCommand::ObserveOpenEnded(part, row) => {
            return observe(context, actor, part, Some(row));
        }
        InventoryCommand::Confirm(reading) => {
            let held = inventory.held().filter(|hold| hold.reading == *reading);
            if held.is_some_and(|hold| context.leap().defer(hold.until()) <= context.now()) {
                release(context, actor);
            }
        }
        InventoryCommand::ReportFailure { configured, problem } => {
            check_configuration(inventory, *configured)?;
            report_failure(context, actor, problem.clone());
        }
        InventoryCommand::ReportHook(report) if is_news(inventory, report) => {
            let failure = report.failure.clone().map(bounded);
            context.emit(actor, None, MemberProvisioned { failure, ..report.clone() });
        }
        InventoryCommand::ReportHook(_) => {}
    }
    Ok(())
}

fn report_failure(context: &mut Context, actor: &Actor, problem: String) {
    let problem = bounded(problem);
    if context.state().inventory().source_problem.as_ref() != Some(&problem) {
        context.emit(actor, None, InventoryUnread { problem });
    }
}

fn observe(
    context: &mut Context,
    actor: &Actor,
    part: &MachinesChanged,
    last_row: Option<&OpenRow>,
) -> Result<(), Refusal> {
    let inventory = context.state().inventory();
    check_part(inventory, part)?;
    let parts = staged_before(inventory, part).chain([part]);
    let held =
        (!part.more).then(|| brake::hold(inventory, parts, last_row, context.now())).flatten();
    if context.state().format() < FormatVersion::SECOND {
        let rackless = part.changed.iter().find(|machine| machine.rack_unknown);
        let rackless = rackless.map(|machine| format!("the rack of {} is empty", machine.serial));
        if let Some(why) = rackless.or(held.as_ref().map(|held| held.reason.clone())) {
            report_failure(context, actor, format!("{why}; {NEEDS_UPGRADE}"));
            return Ok(());
        }
    }
    let seq = context.emit(
        actor,
        None,
        MachinesChanged { more: part.more || held.is_some(), ..part.clone() },
    );
    if let Some(held) = held {
        context.emit(actor, Some(seq), held);
    }
    Ok(())
}

/// Ends the held reading, if there is one.
fn release(context: &mut Context, actor: &Actor) {
    let inventory = context.state().inventory();
    let Some(follows) = inventory.held().map(|hold| hold.reading) else { return };
    let (configured, (changed, removed)) = (inventory.configured_seq, Default::default());
    context.emit(
        actor,
        Some(follows),
        MachinesChanged { configured, follows, changed, removed, more: false },
    );
}

fn accept(context: &mut Context, actor: &Actor, meant: Option<u32>) -> Result<(), Refusal> {
    let inventory = context.state().inventory();
    let conflict = |why: String| Err(Refusal::new(RefusalKind::Conflict, why));
    if let Some(problem) = &inventory.source_problem {
        return conflict(format!("there is no reading to accept: {problem}"));
    }
    if inventory.hold.is_some() && inventory.held().is_none() {
        return Err(overtaken());
    }
    let Some(waiting) = brake::waiting(context.state()) else { return Ok(()) };
    if let Some(meant) = meant.filter(|meant| *meant != waiting.missing) {
        let (missing, reason) = (waiting.missing, waiting.reason);
        return conflict(format!("the number missing is {missing}, not {meant}: {reason}"));
    }
    release(context, actor);
    let reading = context.state().inventory().read_seq;
    context.emit(actor, Some(reading), InventoryAccepted { reading });
    Ok(())
}

fn configure(
    context: &mut Context,
    actor: &Actor,
    config: &Arc<InventoryConfig>,
) -> Result<(), Refusal> {
    config.check().map_err(|why| Refusal::new(RefusalKind::Invalid, why))?;
    if config.removal_grace.is_some() && context.state().format() < FormatVersion::SECOND {
        let message = format!("`removal_grace` is set; {NEEDS_UPGRADE}");
        return Err(Refusal::new(RefusalKind::Conflict, message));
    }
    let inventory = context.state().inventory();
    if inventory.config() != Some(config) {
        let is_new = inventory.config().is_none_or(|old| old.template != config.template);
        let revision = inventory.revision() + u32::from(is_new);
        context.emit(actor, None, InventoryConfigured { revision, config: config.clone() });
    }
    Ok(())
}

fn check_configuration(inventory: &Inventory, configured: Seq) -> Result<(), Refusal> {
    if configured == inventory.configured_seq { Ok(()) } else { Err(overtaken()) }
}

fn overtaken() -> Refusal {
    Refusal::new(RefusalKind::Conflict, "the inventory changed while its source was read")
}

/// A part is a difference from one reading, so it must follow that reading or its own sibling.
fn check_part(inventory: &Inventory, part: &MachinesChanged) -> Result<(), Refusal> {
    check_configuration(inventory, part.configured)?;
    let staged = match inventory.staged().next_back() {
        _ if part.follows == inventory.read_seq => 0,
        Some((last, _)) if *last == part.follows => {
            inventory.staged().map(|(_, part)| part.changed.len()).sum()
        }
        _ => return Err(overtaken()),
    };
    let changed = part.changed.iter().map(|machine| machine.stored_bytes());
    let bytes: usize = changed.chain(part.removed.iter().map(|serial| serial.len())).sum();
    if bytes > MAX_PART_BYTES || staged + part.changed.len() > MAX_MACHINES {
        return Err(Refusal::new(RefusalKind::Invalid, "the reading is too large"));
    }
    Ok(())
}

/// Of a call that keeps failing, only the first failure is logged.
fn is_news(inventory: &Inventory, report: &MemberProvisioned) -> bool {
    let Some(last) = inventory.provision(&report.call.machine.serial) else {
        return !report.forget;
    };
    report.forget
        || last.failure.is_some() != report.failure.is_some()
        || last.call.action != report.call.action
        || !last.call.sets_up_like(&report.call)
}
