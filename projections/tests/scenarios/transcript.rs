//! One short line for each event.

use orch_core::{Fact, JobKey, Name};

pub(crate) fn line(fact: &Fact) -> String {
    let subject = match (fact.job(), fact.host()) {
        (Some(job), _) => format!(" {}", job.name),
        (None, Some(host)) => format!(" {host}"),
        (None, None) => String::new(),
    };
    format!("{}{subject}{}", fact.kind(), detail(fact))
}

/// The group is left out where it is named after its job.
fn instance(job: &JobKey, group: &Name, index: u32) -> String {
    if *group == job.name { format!("/{index}") } else { format!("/{group}/{index}") }
}

fn detail(fact: &Fact) -> String {
    match fact {
        Fact::JobSubmitted(it) => format!(" v{}", it.version),
        Fact::JobPhaseChanged(it) => {
            format!(
                " {}{}",
                it.phase,
                it.message.as_ref().map_or(String::new(), |why| format!(": {why}"))
            )
        }
        Fact::JobRolloutChanged(it) => {
            let why = it.rollout.message.as_ref().map_or(String::new(), |why| format!(": {why}"));
            format!(" v{} {}{why}", it.rollout.version, it.rollout.state)
        }
        Fact::JobBlocked(it) => format!(": {}", it.message),
        Fact::JobTicksSkipped(it) => format!(": {}", it.message),
        Fact::JobRunDropped(it) => format!(": {}", it.message),
        Fact::JobOffered(it) => {
            let hosts = it.invitations.iter().map(|to| match to.spare {
                true => format!(" ({})", to.host),
                false => format!(" {}×{}", to.host, to.count),
            });
            format!(" to{}", hosts.collect::<String>())
        }
        Fact::JobBid(it) => format!(" by {} for {}", it.host, it.count),
        Fact::JobDeclined(it) => format!(" by {}: {}", it.host, it.obstacle),
        Fact::JobOfferClosed(it) => {
            it.silent.iter().map(|host| format!(", {host} silent")).collect()
        }
        Fact::JobScheduled(it) => {
            let ports: String =
                it.ports.iter().map(|(label, port)| format!(" {label}={port}")).collect();
            format!("{} on {}{ports}", instance(&it.job, &it.group, it.index), it.host)
        }
        Fact::JobStateUpdated(it) => {
            format!("{} {}", instance(&it.job, &it.group, it.index), it.status.state)
        }
        Fact::JobEvicted(it) => {
            format!("{} from {}: {}", instance(&it.job, &it.group, it.index), it.host, it.reason)
        }
        _ => String::new(),
    }
}
