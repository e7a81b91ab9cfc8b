//! Reading allocations, and acting on one.

use std::time::Duration;

use axum::response::Response;
use orch_api::AttemptSummary;
use orch_core::{
    AttemptId, FormatVersion, InstanceState, JobKey, JobOrder, Name, Refusal, State,
    protocol::query::{Question, Reply, TaskUsage},
    spec::{Action, Signal},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    call::{Call, conflict, not_found, unsupported},
    deployments::parts_of_job,
    form::from_spec::mhz,
    orders::{order, refuse_haste},
    registration::evaluated,
    view::{Viewer, allocation::Allocation, nanos, node},
};
use crate::{
    http::extract::Answer,
    runtime::{clock, refusals::unavailable},
};

/// Beyond a task's kill timeout and its group's shutdown delay.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);

pub(super) fn stubs(viewer: &Viewer, state: &State, all: &[Allocation]) -> Value {
    all.iter().map(|it| it.stub(viewer, state)).collect()
}

pub(super) async fn list(call: Call) -> Answer<Response> {
    let (listing, has_resources) = (call.listing()?, call.flag("resources")?);
    let has_states = call.param("task_states").is_none() || call.flag("task_states")?;
    call.read(move |viewer, state| {
        let all = Allocation::starting_with(viewer, state, &listing.prefix).into_iter();
        let short = |it: &Allocation| {
            let mut stub = it.stub(viewer, state);
            stub["AllocatedResources"] = has_resources.then(|| it.resources(state)).into();
            stub["TaskStates"] = has_states.then(|| stub["TaskStates"].take()).into();
            stub
        };
        let all = all.map(|it| (format!("{:020}", it.own.seq), it));
        listing.page_of(all, |it| it.whole(viewer, state), short)
    })
    .await
}

pub(super) async fn of_job(call: Call) -> Answer<Response> {
    parts_of_job(call, |viewer, state, job| {
        stubs(viewer, state, &Allocation::all_of(viewer, state, job))
    })
    .await
}

/// Those that are in the state. One that has been replaced is listed with its job.
pub(super) async fn of_node(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read(move |viewer, state| {
        let host = node::find(state, &id)?;
        let own = state.attempts().filter(|it| it.host == host.name && viewer.reaches(&it.job));
        let own = own.filter_map(|it| Some(Allocation::of(state.job(&it.job)?, it)));
        Ok(Value::from_iter(own.map(|it| it.whole(viewer, state))).into())
    })
    .await
}

pub(super) async fn read(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read(move |viewer, state| {
        Ok(Allocation::find(viewer, state, &id)?.whole(viewer, state).into())
    })
    .await
}

/// A host reports the worst of an attempt's checks, so the others are known only when all pass.
pub(super) async fn checks(call: Call) -> Answer<Response> {
    let id = call.id.clone();
    call.read(move |viewer, state| {
        let found = Allocation::find(viewer, state, &id)?;
        let Some((attempt, group)) = found.attempt.filter(|it| it.is_live()).zip(found.group())
        else {
            return Ok(json!({}).into());
        };
        let message = attempt.status.message.as_deref().unwrap_or_default();
        let checks = group.checks.iter().enumerate().map(|(at, check)| {
            let (status, output) = match message.strip_prefix(&format!("{check} fails: ")) {
                _ if attempt.status.is_healthy() => ("success", ""),
                Some(why) => ("failure", why),
                None => ("pending", message),
            };
            let mut services = group.services.iter();
            let service = services.find(|it| it.port.as_ref() == check.probe.port());
            let id = orch_core::model::uuid::of_name(&format!("{id}{at}")).replace('-', "");
            let shown = json!({
                "ID": id,
                "Check": check.name.as_ref().map_or(check.to_string(), Name::to_string),
                "Group": found.name(),
                "Mode": "healthiness",
                "Output": output,
                "Service": service.or(group.services.first()).map_or("", |it| it.name.as_str()),
                "Task": check.task.as_deref().unwrap_or_default(),
                "Status": status,
                "Timestamp": attempt.health_time.0 / 1000,
            });
            (id, shown)
        });
        Ok(Value::Object(checks.collect()).into())
    })
    .await
}

/// The allocation that a request names, for whatever is to be asked of its host.
pub(super) struct Target {
    pub job: JobKey,
    pub own: AttemptSummary,
    pub is_privileged: bool,
    time_to_stop: Duration,
}

impl Target {
    pub(super) async fn of(call: &Call) -> Answer<Target> {
        let id = call.id.clone();
        call.look(move |viewer, state| {
            let found = Allocation::find(viewer, state, &id)?;
            let version = found.job.version(found.own.version);
            let is_privileged = version.is_none_or(|it| !it.spec.unprivileged);
            let stops = found.group().into_iter().flat_map(|group| {
                let delay = Duration::from(group.shutdown_delay_ms);
                group.tasks.values().map(move |it| delay + Duration::from(it.kill_timeout_ms))
            });
            let time_to_stop = stops.max().unwrap_or_default();
            Ok(Target { job: found.job.key.clone(), own: found.own, is_privileged, time_to_stop })
        })
        .await
    }

    /// Its position in its group.
    pub(super) fn task(&self, name: &str) -> Result<u32, Refusal> {
        let found = self.own.tasks.iter().position(|it| *it.name == *name);
        found.map(|at| at as u32).ok_or_else(|| not_found(&format!("task {name:?}")))
    }

    /// The one with this name, or without a name all that run.
    fn running(&self, name: &str) -> Result<Vec<u32>, Refusal> {
        let only = (!name.is_empty()).then(|| self.task(name)).transpose()?;
        let tasks = (0..).zip(&self.own.tasks).filter(|(at, task)| {
            task.state == InstanceState::Running && only.is_none_or(|only| only == *at)
        });
        let found = Vec::from_iter(tasks.map(|(at, _)| at));
        if found.is_empty() { Err(conflict("Task not running")) } else { Ok(found) }
    }

    /// For the questions that format 2 has brought.
    pub(super) async fn ask(&self, call: &Call, question: Question) -> Result<Reply, Refusal> {
        if call.node.committed().state.format() < FormatVersion::SECOND {
            return Err(conflict("this needs every server and host to be upgraded"));
        }
        call.node.ask_host(&self.own.host, question).await
    }
}

pub(super) async fn usage(
    call: &Call,
    host: &Name,
    attempts: Vec<AttemptId>,
) -> Result<Vec<(AttemptId, u32, TaskUsage)>, Refusal> {
    match call.node.ask_host(host, Question::Usage(attempts)).await? {
        Reply::Usage(measured) => Ok(measured),
        _ => Err(unavailable(format!("the reply of host {host} does not fit the question"))),
    }
}

pub(super) async fn stats(call: Call) -> Answer<Response> {
    let Target { own, .. } = Target::of(&call).await?;
    let measured = usage(&call, &own.host, vec![own.attempt]).await?;
    let now = nanos(clock::now());
    let sum = |task: Option<u32>| {
        let own = || measured.iter().filter(|it| task.is_none_or(|at| at == it.1)).map(|it| it.2);
        let cpu = own().fold(0, |sum, it| it.cpu_millis.saturating_add(sum));
        let memory = own().fold(0, |sum, it| it.memory_bytes.saturating_add(sum));
        json!({
            "CpuStats": {"TotalTicks": mhz(cpu), "Percent": cpu as f64 / 10.0, "Measured": ["Percent"]},
            "MemoryStats": {"RSS": memory, "Usage": memory, "Measured": ["RSS", "Usage"]},
        })
    };
    let tasks = measured.iter().filter_map(|(_, at, _)| {
        let shown = json!({"ResourceUsage": sum(Some(*at)), "Timestamp": now});
        Some((own.tasks.get(*at as usize)?.name.as_str(), shown))
    });
    call.done(
        json!({"ResourceUsage": sum(None), "Tasks": Value::from_iter(tasks), "Timestamp": now}),
    )
}

/// Its instance gets a new attempt, as it does in Nomad.
pub(super) async fn stop(mut call: Call) -> Answer<Response> {
    refuse_haste(&call)?;
    let Target { job, own, .. } = Target::of(&call).await?;
    // The order is about the instance, and must not hit an attempt that has taken this one's place.
    let is_latest = |it: &orch_core::state::Attempt| {
        !it.superseded && it.eviction.is_none() && it.status.state != InstanceState::Succeeded
    };
    let mut seq = None;
    if call.node.committed().state.attempt(own.attempt).is_some_and(|it| is_latest(it)) {
        let (action, group, index) = (Action::RestartInstance, Some(own.group), Some(own.index));
        seq = order(&mut call, &job, JobOrder::Act { action, group, index }).await?;
    }
    call.done(evaluated(&call, &job, seq)?)
}

/// In place. It answers once the tasks have stopped, so that a script can go on to the next.
pub(super) async fn restart(call: Call) -> Answer<Response> {
    let target = Target::of(&call).await?;
    let tasks = target.running(&call.given::<String>("TaskName")?)?;
    if call.given("AllTasks")? && tasks.len() < target.own.tasks.len() {
        let what = "restarting tasks that have ended or are yet to start";
        return Err(unsupported(what, "stop the allocation, which replaces it"));
    }
    let (attempt, by) = (target.own.attempt, call.identity.actor());
    let tasks =
        Vec::from_iter(tasks.iter().map(|at| (*at, target.own.tasks[*at as usize].restarts)));
    tracing::info!("{} restarts tasks of attempt {attempt} of {}", by.as_str(), target.job);
    target.ask(&call, Question::Restart { attempt, tasks: tasks.clone(), by }).await?;
    let (mut commits, patience) = (call.node.commits(), RESTART_PATIENCE + target.time_to_stop);
    let has_restarted = commits.wait_for(|fold| {
        let status = fold.state.attempt(attempt).filter(|it| it.is_live()).map(|it| &it.status);
        tasks.iter().all(|(at, before)| {
            let task = status.and_then(|it| it.tasks.get(*at as usize));
            task.is_none_or(|it| it.restarts > *before || it.state.has_ended())
        })
    });
    let is_done = timeout(patience, has_restarted).await.is_ok_and(|seen| seen.is_ok());
    match is_done {
        true => call.done(json!({})),
        false => Err(unavailable("its host has been asked, and has reported no restart").into()),
    }
}

pub(super) async fn signal(call: Call) -> Answer<Response> {
    let written = call.given::<String>("Signal")?.to_uppercase();
    let signal = match written.trim_start_matches("SIG") {
        "" => Signal::Kill,
        name => format!("SIG{name}").parse().map_err(|_| {
            let known = format!("it can send {}", Signal::WORDS.join(", "));
            unsupported(&format!("the signal {written}"), &known)
        })?,
    };
    let target = Target::of(&call).await?;
    let (attempt, tasks) = (target.own.attempt, target.running(&call.given::<String>("Task")?)?);
    let by = call.identity.actor();
    tracing::info!("{} sends {signal} to attempt {attempt} of {}", by.as_str(), target.job);
    target.ask(&call, Question::Signal { attempt, tasks, signal }).await?;
    call.done(json!({}))
}
