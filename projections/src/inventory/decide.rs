//! The inventory's commands. Whatever is no news appends nothing.

use std::sync::Arc;

use orch_core::{
    Actor, InventoryCommand, InventoryConfigured, InventoryEnabled, InventoryUnread,
    MachinesChanged, MemberProvisioned, Refusal, RefusalKind, Seq,
    inventory::{InventoryConfig, MAX_MACHINES, MAX_PART_BYTES},
    state::Inventory,
};

use crate::{bounded, draft::Draft};

pub(crate) fn decide(
    draft: &mut Draft,
    actor: &Actor,
    command: &InventoryCommand,
) -> Result<(), Refusal> {
    let inventory = draft.state().inventory();
    match command {
        InventoryCommand::Configure(config) => return configure(draft, actor, config),
        _ if inventory.config().is_none() => {
            let message = "there is no inventory; declare one with `orch inventory apply FILE`";
            return Err(Refusal::new(RefusalKind::NotFound, message));
        }
        InventoryCommand::Enable(enabled) if *enabled == inventory.disabled => {
            draft.emit(actor, None, InventoryEnabled { enabled: *enabled });
        }
        InventoryCommand::Enable(_) => {}
        InventoryCommand::Observe(part) => {
            check_part(inventory, part)?;
            draft.emit(actor, None, part.clone());
        }
        InventoryCommand::ReportFailure { configured, problem } => {
            check_configuration(inventory, *configured)?;
            let problem = bounded(problem.clone());
            if inventory.source_problem.as_ref() != Some(&problem) {
                draft.emit(actor, None, InventoryUnread { problem });
            }
        }
        InventoryCommand::ReportHook(report) if is_news(inventory, report) => {
            let failure = report.failure.clone().map(bounded);
            draft.emit(actor, None, MemberProvisioned { failure, ..report.clone() });
        }
        InventoryCommand::ReportHook(_) => {}
    }
    Ok(())
}

fn configure(
    draft: &mut Draft,
    actor: &Actor,
    config: &Arc<InventoryConfig>,
) -> Result<(), Refusal> {
    config.check().map_err(|why| Refusal::new(RefusalKind::Invalid, why))?;
    let inventory = draft.state().inventory();
    if inventory.config() != Some(config) {
        let is_new = inventory.config().is_none_or(|old| old.template != config.template);
        let revision = inventory.revision() + u32::from(is_new);
        draft.emit(actor, None, InventoryConfigured { revision, config: config.clone() });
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
