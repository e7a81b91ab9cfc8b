//! A task's command and environment, as its process gets them.

use orch_core::spec::variables;

use super::{Claim, Settings};
use crate::process::{Launch, RunId};

pub(super) fn launch(id: RunId, claim: &Claim, settings: &Settings, task_dir: &str) -> Launch {
    let placement = &claim.progress.placement;
    let (task_name, task) =
        claim.group().tasks.iter().nth(id.task as usize).expect("a run belongs to a task");
    let index = placement.index.to_string();
    let fixed = [
        ("job.name", "ORCH_JOB", claim.spec.name.as_str()),
        ("job.namespace", "ORCH_NAMESPACE", &claim.spec.namespace),
        ("group.name", "ORCH_GROUP", &placement.group),
        ("instance.index", "ORCH_INDEX", &index),
        ("host.name", "ORCH_HOST", &settings.host),
        ("task.name", "ORCH_TASK", task_name),
        ("task.dir", "ORCH_TASK_DIR", task_dir),
    ];
    let expand = |text: &String| {
        variables::expand(text, |name| match name.strip_prefix("port.") {
            Some(label) => placement.ports.get(label).map(u16::to_string),
            None => {
                fixed.iter().find(|(known, ..)| *known == name).map(|(.., value)| (*value).into())
            }
        })
    };
    let mut env = settings.base_env.clone();
    if claim.spec.unprivileged {
        env.insert("HOME".into(), task_dir.into());
    }
    env.extend(task.env.iter().map(|(name, value)| (name.clone(), expand(value))));
    env.extend(fixed.map(|(_, name, value)| (name.to_owned(), value.to_owned())));
    for (label, port) in &placement.ports {
        env.insert(variables::port_env_name(label), port.to_string());
    }
    Launch {
        id,
        command: task.command.iter().map(expand).collect(),
        env,
        stop_signal: task.stop_signal,
        kill_timeout: task.kill_timeout_ms,
        output: task.output,
        leased: claim.is_leased(),
        unprivileged: claim.spec.unprivileged,
    }
}
