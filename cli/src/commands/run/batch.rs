//! Following a batch job to its end.

use anyhow::Result;
use orch_api::{DetailQuery, Instance, JobDetail, JobSummary};
use orch_client::Client;
use orch_core::{EndReason, InstanceState, JobPhase, Seq};

use super::{Submitted, WaitNotice, cause_of, patience::BatchPatience, purged};
use crate::{
    exit::Exit,
    follow::{self, Format, JobWatch, OutputFollower},
    input::args::Globals,
    render::{self, job_words, progress::Progress, views},
};

/// For a job of one task: its output and its exit code become this process's.
pub(super) async fn stream(
    client: &Client,
    submitted: &Submitted,
    globals: &Globals,
) -> Result<(JobDetail, Exit)> {
    let key = submitted.spec.key();
    let format = if globals.json { Format::RawToStderr } else { Format::Raw };
    let ran_earlier = submitted.seq.is_none() && submitted.summary.phase.is_finished();
    // An attempt from before the submission is this run's only if it was left to run on.
    let is_being_replaced = |instance: &Instance| {
        let is_before = |seq: Option<Seq>| seq.zip(submitted.seq).is_some_and(|(it, own)| it < own);
        let had_ended = instance.state.has_ended() && is_before(instance.changed_seq);
        is_before(instance.attempt.map(|id| id.seq)) && (instance.evicted || had_ended)
    };
    let mut watch = JobWatch::new(client, &key);
    let mut output = OutputFollower::of_run(client, &key, submitted.seq);
    let (mut notice, mut patience) = (WaitNotice::default(), BatchPatience::of(&submitted.spec));
    let job = loop {
        let job = match patience.or_give_up(output.until_change(&mut watch)).await {
            Some(changed) => changed?,
            None => watch.detail_now().await?,
        };
        let job = job.ok_or_else(|| purged(&key))?;
        submitted.check_run(&job.summary)?;
        notice.consider(client, &job.summary).await;
        if let Err(why) = patience.check(client, &job.summary).await {
            return Ok(give_up(job, why));
        }
        let own = own_instance(submitted, &job).filter(|it| !is_being_replaced(it));
        if let Some(instance) = own.filter(|_| !ran_earlier) {
            output.include(std::slice::from_ref(instance), format).await?;
        }
        if job.summary.phase.is_finished() {
            break job;
        }
    };
    let exit = output.settle(|| task_outcome(&job, own_instance(submitted, &job))).await?;
    Ok((job, exit))
}

fn give_up(job: JobDetail, why: String) -> (JobDetail, Exit) {
    render::error(why);
    render::note(format!("It goes on waiting until: orch stop {}", job_words(&job.summary.key())));
    (job, Exit::FAILED)
}

/// A later version may have added others beside it.
fn own_instance<'a>(submitted: &Submitted, job: &'a JobDetail) -> Option<&'a Instance> {
    let is_own = |it: &&Instance| {
        submitted.spec.groups.get(&it.group).is_some_and(|group| it.index < group.count)
    };
    job.instances.iter().find(is_own)
}

/// The exit code after `SIGKILL`, which is not the task's own choice.
const KILLED: u8 = 137;

/// A task that merely exits with a code has said all there is to say.
fn task_outcome(job: &JobDetail, instance: Option<&Instance>) -> Exit {
    let (key, phase) = (job.summary.key(), job.summary.phase);
    let instance = instance.filter(|instance| instance.state != InstanceState::Succeeded);
    let code = instance.and_then(|instance| u8::try_from(instance.exit_code?).ok());
    let code = code.filter(|code| *code != 0);
    match instance {
        _ if phase == JobPhase::Completed => return Exit::DONE,
        _ if phase == JobPhase::Stopped => render::error(format!("{key} was stopped")),
        Some(instance) if instance.reason.is_some() || code.is_none_or(|it| it == KILLED) => {
            render::error(format!("{key} failed: {}", cause_of(instance)));
        }
        Some(_) => {}
        None => {
            let why = job.summary.message.as_ref().map_or(String::new(), |why| format!(": {why}"));
            render::error(format!("{key} failed{why}"));
        }
    }
    code.map_or(Exit::FAILED, Exit)
}

/// For a larger job: progress, and then which instances failed.
pub(super) async fn count(
    client: &Client,
    submitted: &Submitted,
    globals: &Globals,
) -> Result<(JobDetail, Exit)> {
    let key = submitted.spec.key();
    let mut watch = JobWatch::new(client, &key);
    let (mut notice, mut progress) = (WaitNotice::default(), Progress::of("instances"));
    let mut patience = BatchPatience::of(&submitted.spec);
    let mut summary = submitted.summary.clone();
    let job = loop {
        submitted.check_run(&summary)?;
        if summary.phase.is_finished() {
            let job = watch.outline_now().await?.ok_or_else(|| purged(&key))?;
            submitted.check_run(&job.summary)?;
            if job.summary.phase.is_finished() {
                break job;
            }
        }
        notice.consider(client, &summary).await;
        if let Err(why) = patience.check(client, &summary).await {
            drop(progress);
            return Ok(give_up(watch.outline_now().await?.ok_or_else(|| purged(&key))?, why));
        }
        let counts = summary.counts;
        let remark = format!("({} running, {} failed)", counts.running, counts.failed);
        progress.show((counts.succeeded + counts.failed).into(), counts.wanted, remark);
        if let Some(changed) =
            patience.or_give_up(progress.or_tick(watch.summary())).await.flatten()
        {
            summary = changed?.ok_or_else(|| purged(&key))?;
        }
    };
    drop(progress);
    let outcome = format!("{key} {}: {}", job.summary.phase, views::counts(&job.summary));
    if job.summary.phase != JobPhase::Completed {
        render::error(outcome);
        sum_up_failures(client, &job.summary).await;
        return Ok((job, Exit::FAILED));
    }
    if !globals.json {
        render::print_line(outcome)?;
        if submitted.spec.tasks().any(|task| task.redirects.stdout.is_none()) {
            render::note(format!("See the output with: orch logs {}", job_words(&key)));
        }
    }
    Ok((job, Exit::DONE))
}

/// Says why instances failed, with a few of each cause, and how to run them again.
async fn sum_up_failures(client: &Client, job: &JobSummary) {
    let (namespace, words) = (job.namespace.clone(), job_words(&job.key()));
    let query = DetailQuery { namespace, limit: 0, failures: true, ..DetailQuery::default() };
    // The outcome has been told, so a server that cannot tell more is not worth a word.
    let detail = client.job_part(&job.name, &query).await;
    let failures = detail.map(|it| it.failures).unwrap_or_default();
    if let Some(why) = job.message.as_ref().filter(|_| failures.is_empty()) {
        render::note(format!("  {why}"));
    }
    for alike in &failures {
        let cause = match (alike.reason, alike.exit_code) {
            (Some(reason), _) => reason.as_str().replace('_', " "),
            (None, Some(code)) => format!("exit code {code}"),
            (None, None) => "another cause".into(),
        };
        let host = alike.host.as_ref().filter(|_| alike.count > 1);
        let host = host.map(|host| format!(", all on {host}")).unwrap_or_default();
        render::note(format!(
            "  {cause} ({}{host}):",
            render::counted(alike.count.into(), "instance")
        ));
        for instance in &alike.examples {
            let name = views::instance_name(&job.name, instance);
            let item = instance.item.as_ref().map(|it| format!(" ({})", views::brief(it)));
            render::note(format!("    {name}{}: {}", item.unwrap_or_default(), cause_of(instance)));
        }
        if let more @ 1.. = (alike.count as usize).saturating_sub(alike.examples.len()) {
            render::note(format!("    and {more} more; see: orch status --state failed {words}"));
        }
    }
    follow::say_last_words(client, job, None).await;
    let examples = || failures.iter().flat_map(|alike| &alike.examples);
    if job.counts.succeeded > 0 || examples().any(follow::has_output) {
        render::note(format!("See the output with: orch logs {words}"));
    }
    let lacks =
        [(EndReason::OutOfMemory, " --memory SIZE"), (EndReason::TimedOut, " --time-limit D")];
    let lacked = lacks.iter().filter(|(reason, _)| examples().any(|it| it.reason == Some(*reason)));
    let more: String = lacked.map(|(_, option)| *option).collect();
    if !failures.is_empty() {
        render::note(format!("Run what failed again with: orch job retry{more} {words}"));
    }
}
