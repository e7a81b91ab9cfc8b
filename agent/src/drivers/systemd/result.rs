//! How a unit that has come to rest has ended.
//!
//! systemd says `success` of more than finished work: also of a unit that someone stopped, that
//! SIGTERM killed, or that it skipped for a condition.

use orch_reconciler::run::RunEnd;

use super::{files::saved_kills, manager::Properties};
use crate::supervisor::MemoryCgroup;

/// systemd's exit status for a program that it could not execute.
const EXIT_EXEC: u64 = 203;

/// `jobs` are the results of the unit's jobs, starting with the shim's own start.
pub(super) fn end_of(name: &str, unit: &Properties, jobs: &[String], was_stopped: bool) -> RunEnd {
    let status = unit.number("ExecMainStatus").unwrap_or(0);
    let has_exited = unit.number("ExecMainCode").is_none_or(|how| how <= libc::CLD_EXITED as u64);
    let code = if has_exited { status } else { 128 + status } as i32;
    let is_skipped =
        unit.0["ConditionResult"] == false && unit.number("ConditionTimestampMonotonic") > Some(0);
    match (unit.text("Result"), jobs.last().map(String::as_str)) {
        ("success", Some(result @ ("dependency" | "assert" | "timeout" | "unsupported"))) => {
            let message = format!("cannot start {name}: its job ended with the result {result:?}");
            RunEnd::cannot_start(message)
        }
        _ if !tolerates_kills(unit) && saved_kills(name) > Some(0) => out_of_memory(unit),
        ("success", _) if was_stopped || !has_exited => RunEnd::Exited { code },
        ("success", _) if is_skipped => {
            RunEnd::cannot_start(format!("cannot start {name}: one of its conditions is not met"))
        }
        ("success", _) if was_interrupted(unit, jobs) => {
            eprintln!("orch: {name} was stopped from outside, so its end is no success");
            RunEnd::Exited { code: 128 + libc::SIGTERM }
        }
        ("success", _) => RunEnd::Exited { code: 0 },
        ("oom-kill", _) => out_of_memory(unit),
        _ if status == EXIT_EXEC => {
            let program = unit.0["ExecStart"][0][0].as_str().unwrap_or_default();
            let message = format!("cannot start {name}: systemd cannot execute {program:.200}");
            RunEnd::StartFailed { code: 127, message }
        }
        (result, _) if code == 0 => {
            eprintln!("orch: {name} failed with the result {result:?}");
            RunEnd::Exited { code: 1 }
        }
        _ => RunEnd::Exited { code },
    }
}

/// Someone else's job cancelled its start, or took it down while its main process still ran.
fn was_interrupted(unit: &Properties, jobs: &[String]) -> bool {
    let [started, left, exited] = ["ExecMainStart", "ActiveExit", "ExecMainExit"]
        .map(|moment| unit.number(&format!("{moment}TimestampMonotonic")));
    matches!(jobs, [.., before, _] if before == "canceled" || (started < left && left < exited))
}

pub(super) fn out_of_memory(unit: &Properties) -> RunEnd {
    let limit = unit.number("MemoryMax").unwrap_or(0);
    RunEnd::OutOfMemory { limit, peak: unit.number("MemoryPeak").unwrap_or(limit) }
}

/// Where to count the unit's kills for memory, which systemd notices only under cgroup v2.
pub(super) fn memory_cgroup(name: &str, unit: &Properties) -> Option<MemoryCgroup> {
    MemoryCgroup::of_process(unit.main_pid(), name).filter(|_| !tolerates_kills(unit))
}

fn tolerates_kills(unit: &Properties) -> bool {
    unit.text("OOMPolicy") == "continue"
}
