//! The states of an allocation's tasks, with the events that their last reports imply.

use orch_api::TaskSummary;
use orch_core::{EndReason, InstanceState, Timestamp};
use serde_json::{Value, json};

use super::{allocation::Allocation, date, nanos};

/// A shell's way of telling a signal from an exit code.
const SIGNALLED: i32 = 128;

/// Null until its host has taken it up.
pub(super) fn states(allocation: &Allocation) -> Value {
    if allocation.own.state == InstanceState::Pending {
        return Value::Null;
    }
    let tasks = allocation.own.tasks.iter();
    tasks.map(|task| (task.name.as_str(), state(allocation, task))).collect()
}

fn state(allocation: &Allocation, task: &TaskSummary) -> Value {
    let word = match task.state {
        InstanceState::Running => "running",
        state if state.has_ended() => "dead",
        _ => "pending",
    };
    let finished = task.ended_at.unwrap_or(allocation.times().1);
    json!({
        "State": word,
        "Failed": matches!(task.state, InstanceState::Failed | InstanceState::Lost),
        "Restarts": task.restarts,
        "LastRestart": date(task.started_at.filter(|_| task.restarts > 0)),
        "StartedAt": date(task.started_at),
        "FinishedAt": date(task.state.has_ended().then_some(finished)),
        "Events": events(allocation, task),
    })
}

fn events(allocation: &Allocation, task: &TaskSummary) -> Vec<Value> {
    use InstanceState::*;
    let ((placed, changed), reason) = (allocation.times(), allocation.own.reason);
    let why = |otherwise: &str| allocation.own.message.as_deref().unwrap_or(otherwise).to_owned();
    let (started, ended) = (task.started_at.unwrap_or(placed), task.ended_at.unwrap_or(changed));
    let has_failed_to_start = task.state == Failed && reason == Some(EndReason::StartFailed);
    let start = event("Started", started, "Task started by client".into());
    let is_out_of_memory = task.state == Failed && reason == Some(EndReason::OutOfMemory);
    let exit = task.exit_code.map(|code| terminated(code, ended, is_out_of_memory));
    let restart = |why| event("Restarting", ended, why);

    let mut events = vec![event("Received", placed.min(started), "Task received by client".into())];
    match task.state {
        _ if has_failed_to_start => {
            let mut failure = event("Driver Failure", ended, why("The task could not start"));
            failure["DriverError"] = failure["DisplayMessage"].clone();
            events.push(failure);
        }
        Running if exit.is_some() => {
            events.extend(exit.into_iter().chain([restart("Task restarting".into()), start]));
        }
        Running => events.push(start),
        _ if exit.is_some() => events.extend([start].into_iter().chain(exit)),
        _ => events.extend(task.started_at.map(|_| start)),
    }
    events.extend(match task.state {
        Starting if task.exit_code.is_some() => Some(restart(why("Task restarting"))),
        Pending | Starting => Some(event("Task Setup", changed, why("Preparing the task"))),
        Failed | Lost => {
            let mut last = event("Not Restarting", ended, why("Its policy allows no restart"));
            last["FailsTask"] = true.into();
            Some(last)
        }
        Stopped => Some(event("Killed", ended, "Task successfully killed".into())),
        Running | Succeeded | Returned => None,
    });
    events
}

fn event(kind: &str, time: Timestamp, message: String) -> Value {
    json!({
        "Type": kind,
        "Time": nanos(time),
        "DisplayMessage": message,
        "Message": "",
        "Details": {},
        "FailsTask": false,
        "ExitCode": 0,
        "Signal": 0,
    })
}

fn terminated(code: i32, time: Timestamp, is_out_of_memory: bool) -> Value {
    let signal = if (SIGNALLED + 1..SIGNALLED + 65).contains(&code) { code - SIGNALLED } else { 0 };
    let message = if is_out_of_memory { "OOM Killed" } else { "" };
    let mut shown = format!("Exit Code: {code}");
    shown.extend((signal > 0).then(|| format!(", Signal: {signal}")));
    shown.extend(is_out_of_memory.then(|| format!(", Exit Message: {message:?}")));
    let mut event = event("Terminated", time, shown);
    (event["ExitCode"], event["Signal"]) = (code.into(), signal.into());
    event["Message"] = message.into();
    event["Details"] = json!({
        "exit_code": code.to_string(),
        "signal": signal.to_string(),
        "oom_killed": is_out_of_memory.to_string(),
    });
    event
}
