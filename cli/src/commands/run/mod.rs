mod batch;
mod caller;
mod gpus;
mod inline;
mod patience;
mod service;
mod sweep;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use clap::Args;
use orch_api::{Instance, JobDetail, JobSummary, SubmissionTurn, SubmitJob, WhyQuery};
use orch_client::{Client, files};
use orch_core::{
    JobKey, JobPhase, Name, Seq,
    spec::{GroupSpec, HOST_NAME, ItemPage, JobKind, JobSpec, Operator},
};
use orch_jobfile::Contents;
use serde::Serialize;
pub(crate) use service::Goal;

use crate::{
    exit::{self, Exit},
    input::{args::Globals, job_files, selection::Field},
    render::{self, PipeClosed, job_words},
};

const EXAMPLES: &str = "\
Examples:
  orch run web.yaml                        Follow a service until it is rolled out
  orch run --detach jobs/*.yaml            Check all the files, submit them and return
  orch run -- sh -c 'echo hi; exit 7'      Print hi and exit with 7
  orch run --image alpine -- uname -a      Run in a container
  orch run --count 100 --cpu 0.5 -- sh -c 'render $ORCH_INDEX'
  orch run --each runs.csv --here --stdout 'out/{index}.txt' --max-parallel 20 --script fit.sh

Without --here, a task starts in an empty folder of its own. A program such as ./build.sh is found
from here if the server is on this machine; give other files by their full paths.

Ctrl-C stops following, and leaves the job running.";

/// Run job files, or a command as a batch job
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES, about = "Run job files, or a command as a batch job")]
#[command(
    override_usage = "orch run [OPTIONS] <FILE>...\n       orch run [OPTIONS] -- <COMMAND>..."
)]
pub(crate) struct Run {
    /// Job files, folders of them, or - for standard input
    #[arg(value_name = "FILE", required_unless_present_any = ["command", "image", "script"])]
    #[arg(conflicts_with_all = ["command", "name", "count", "image", "cpu", "memory", "queue", "priority"])]
    files: Vec<PathBuf>,
    /// Return once the job is in the log, instead of following it
    #[arg(long, short)]
    detach: bool,
    /// Detach, and print only this of each job
    #[arg(long, value_name = "FIELD", conflicts_with = "json")]
    print: Option<Field>,
    /// Run a batch job again although it has completed
    #[arg(long)]
    again: bool,
    /// Refuse unless the job is at this version, as `orch plan` prints it; 0 for no job
    #[arg(long, value_name = "N")]
    if_version: Option<u32>,
    /// Run in this namespace, whatever a file says
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    #[command(flatten)]
    reading: job_files::ReadFlags,
    #[command(flatten)]
    inline: inline::InlineJob,
}

/// A job that the server has accepted.
struct Submitted {
    spec: Arc<JobSpec>,
    /// None if nothing changed.
    seq: Option<Seq>,
    summary: JobSummary,
    /// It runs anew because this job does.
    stale_for: Option<Name>,
}

/// The JSON of one job, or of whatever else a command was about.
#[derive(Serialize)]
pub(crate) struct Printed<T> {
    pub seq: Option<Seq>,
    #[serde(flatten)]
    pub job: T,
}

impl Run {
    pub(crate) async fn run(mut self, globals: &Globals) -> Result<Exit> {
        self.detach |= self.print.is_some();
        let Some((mut contents, pages)) = self.contents(globals)? else { return Ok(Exit::USAGE) };
        if self.if_version.is_some() && contents.jobs.len() > 1 {
            return Err(exit::usage("--if-version is about one job, and these files have several"));
        }
        files::own_order(&contents.jobs)?;
        let client = globals.client()?;
        if self.namespace.is_none() {
            job_files::move_to_own_namespace(&mut contents, &client).await;
        }
        let jobs = self.submit_all(&client, contents, &pages, globals).await?;
        if self.detach {
            // Printing waits until all are in, so that a closed pipe cannot leave some out.
            jobs.iter().try_for_each(|job| self.print_detached(job, globals))?;
            return Ok(Exit::DONE);
        }
        exit::on_interrupt(farewell(&jobs))?;
        let mut exit = Exit::DONE;
        for job in &jobs {
            match follow(&client, job, globals).await {
                // The outcome is unknown, and 0 would claim success.
                Err(error) if error.is::<PipeClosed>() => return Ok(Exit::PIPE_CLOSED),
                Err(error) if error.is::<Replaced>() => {
                    render::error(error.to_string());
                    exit = if exit == Exit::DONE { Exit::FAILED } else { exit };
                }
                outcome if exit == Exit::DONE => exit = outcome?,
                outcome => drop(outcome?),
            }
        }
        Ok(exit)
    }

    fn print_detached(&self, job: &Submitted, globals: &Globals) -> Result<()> {
        let only = |field: Field| field.print(&job.summary.name, job.summary.phase);
        self.print.map_or_else(|| print_detached(job, globals), only)
    }

    /// They come back in the files' order. `pages` are the items of a command's job.
    async fn submit_all(
        &self,
        client: &Client,
        contents: Contents,
        pages: &[ItemPage],
        globals: &Globals,
    ) -> Result<Vec<Submitted>> {
        let again = self.again || self.files.is_empty();
        let turns = files::turns(client, &contents, again).await?;
        files::store(client, &contents, &|it| render::note(format!("Set {it}."))).await?;
        let specs: Vec<_> = contents.jobs.iter().cloned().map(Arc::new).collect();
        let mut jobs: BTreeMap<usize, Submitted> = BTreeMap::new();
        for SubmissionTurn { position, after, stale_for, .. } in turns {
            let spec = specs.get(position).context("the server named a job that was not sent")?;
            for page in pages {
                let stored = client.store_items(&spec.key(), page).await;
                stored.with_context(|| format!("cannot store the items of {}", spec.key()))?;
            }
            let submission = SubmitJob {
                if_version: self.if_version,
                if_finished: self.inline.is_named(),
                after,
                uncounted: contents.uncounted_in(spec),
                ..SubmitJob::new(spec.clone(), again)
            };
            let job = submit(client, submission, stale_for.filter(|_| !again)).await;
            if job.is_err() && !jobs.is_empty() {
                let unannounced = jobs.values().filter(|_| self.detach);
                unannounced.for_each(|job| drop(self.print_detached(job, globals)));
                let (done, all) = (jobs.len(), specs.len());
                render::note(format!(
                    "Only {done} of the {all} jobs are submitted. The same command submits the rest."
                ));
            }
            let job = jobs.entry(position).or_insert(job?);
            if !self.detach && !job.starts_nothing() {
                announce(job);
            }
        }
        Ok(jobs.into_values().collect())
    }

    /// None if some file is bad, which has then been reported.
    fn contents(&self, globals: &Globals) -> Result<Option<(Contents, Vec<ItemPage>)>> {
        if self.files.is_empty() {
            let mut contents = Contents::default();
            let (spec, pages) = self.inline.spec(self.namespace.as_ref(), globals.is_local())?;
            contents.jobs.push(spec);
            return Ok(Some((contents, pages)));
        }
        let files = job_files::read_all(&self.files, self.namespace.as_ref(), &self.reading);
        Ok(job_files::contents_or_report(files).map(|contents| (contents, Vec::new())))
    }
}

async fn submit(
    client: &Client,
    submission: SubmitJob,
    stale_for: Option<Name>,
) -> Result<Submitted> {
    let accepted = client.submit(&submission).await;
    let spec = submission.spec;
    let accepted = accepted.with_context(|| format!("cannot submit {}", spec.key()))?;
    let summary = accepted.job.ok_or_else(|| purged(&spec.key()))?;
    Ok(Submitted { spec, seq: accepted.seq, summary, stale_for })
}

impl Submitted {
    /// There is then nothing to follow.
    fn starts_nothing(&self) -> bool {
        let is_parked = |group: &GroupSpec| {
            let fits_no_host = (group.rules.constraints.iter())
                .any(|it| it.attribute == HOST_NAME && it.operator == Operator::IsNotSet);
            let is_unit = group.tasks.values().all(|task| task.unit.is_some());
            group.hold || (is_unit && (group.count == 0 || fits_no_host))
        };
        self.spec.is_template() || self.spec.groups.values().all(is_parked)
    }

    /// Whether the submission changed a run that was there, and began none.
    fn keeps_results(&self) -> bool {
        self.seq.is_some_and(|seq| (1..seq).contains(&self.summary.run_seq))
    }

    /// Fails once the job is at another run than the one that was submitted, or found.
    fn check_run(&self, now: &JobSummary) -> Result<()> {
        check_run(self.seq.unwrap_or(self.summary.run_seq), now)
    }

    fn is_one_batch_task(&self) -> bool {
        let tasks = self.spec.groups.values().map(|group| group.tasks.len() * group.count as usize);
        self.spec.kind == JobKind::Batch && !self.spec.is_per_host() && tasks.sum::<usize>() == 1
    }

    fn news(&self) -> String {
        let (key, JobSummary { version, phase, .. }) = (self.spec.key(), &self.summary);
        match self.seq {
            Some(_) if self.keeps_results() && *phase == JobPhase::Completed => format!(
                "{key}: version {version} alters no result; it has completed, and --again reruns it"
            ),
            Some(_) if self.keeps_results() => {
                format!("{key}: submitted version {version}, which keeps what has succeeded")
            }
            Some(_) => match &self.stale_for {
                Some(other) => {
                    format!("{key}: submitted version {version}, for the new run of {other}")
                }
                None => format!("{key}: submitted version {version}"),
            },
            None if *phase == JobPhase::Completed => format!(
                "{key}: nothing changed; version {version} has completed, and --again reruns it"
            ),
            None => format!("{key}: nothing changed; version {version} is {phase}"),
        }
    }
}

/// A job of one task is to feel like running that task, so its start goes unsaid.
fn announce(job: &Submitted) {
    if job.seq.is_none()
        || job.keeps_results()
        || job.stale_for.is_some()
        || !job.is_one_batch_task()
    {
        render::note(job.news());
    }
}

fn print_detached(job: &Submitted, globals: &Globals) -> Result<()> {
    if !globals.json {
        return render::print_line(job.news());
    }
    if job.seq.is_none() {
        render::note(job.news());
    }
    render::print_json(&Printed { seq: job.seq, job: &job.summary })
}

fn farewell(jobs: &[Submitted]) -> String {
    match jobs {
        [job] => {
            let (key, words) = (job.spec.key(), job_words(&job.spec.key()));
            format!("{key} keeps running. Stop it with: orch stop {words}")
        }
        _ => "The jobs keep running. See them with: orch status".into(),
    }
}

/// Follows a template's child, which was submitted as event `seq`.
pub(crate) async fn follow_child(
    client: &Client,
    seq: Seq,
    spec: JobSpec,
    globals: &Globals,
) -> Result<Exit> {
    let summary = crate::follow::JobWatch::new(client, &spec.key()).summary().await?;
    let summary = summary.ok_or_else(|| purged(&spec.key()))?;
    let job = Submitted { spec: Arc::new(spec), seq: Some(seq), summary, stale_for: None };
    announce(&job);
    match follow(client, &job, globals).await {
        Err(error) if error.is::<PipeClosed>() => Ok(Exit::PIPE_CLOSED),
        outcome => outcome,
    }
}

async fn follow(client: &Client, job: &Submitted, globals: &Globals) -> Result<Exit> {
    if job.starts_nothing() {
        return print_detached(job, globals).map(|()| Exit::DONE);
    }
    let (detail, exit) = match job.spec.kind {
        JobKind::Batch if job.is_one_batch_task() => batch::stream(client, job, globals).await?,
        JobKind::Batch => batch::count(client, job, globals).await?,
        JobKind::Service | JobKind::System => {
            return follow_service(client, Goal::submitted(&job.summary, job.seq), globals).await;
        }
    };
    print_whole(client, job.seq, detail, globals).await.map(|()| exit)
}

pub(crate) async fn follow_service(client: &Client, goal: Goal, globals: &Globals) -> Result<Exit> {
    let (detail, exit) = service::roll_out(client, &goal, globals).await?;
    print_whole(client, goal.seq, detail, globals).await.map(|()| exit)
}

async fn print_whole(
    client: &Client,
    seq: Option<Seq>,
    detail: JobDetail,
    globals: &Globals,
) -> Result<()> {
    if globals.json {
        // A follower knows only the instances that were placed.
        let is_whole = detail.instances.len() >= detail.total;
        let detail = if is_whole { detail } else { client.job(&detail.summary.key()).await? };
        render::print_json(&Printed { seq, job: detail })?;
    }
    Ok(())
}

/// Fails if the job's present run began after event `seq`.
pub(crate) fn check_run(seq: Seq, now: &JobSummary) -> Result<()> {
    if now.run_seq > seq {
        let (key, version) = (now.key(), now.version);
        return Err(Replaced(format!(
            "{key} was changed, submitted anew or restarted meanwhile, so this run of it was replaced; \
             it is at version {version}"
        ))
        .into());
    }
    Ok(())
}

/// It ends the following of one job, and not of the others.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Replaced(String);

pub(crate) fn purged(job: &JobKey) -> anyhow::Error {
    Replaced(format!("{job} was stopped and purged")).into()
}

/// Says once why a job waits, and what is being done about it.
#[derive(Default)]
struct WaitNotice {
    said: bool,
}

impl WaitNotice {
    /// How an agent words the waits that do not end by themselves: for a secret, and for Docker.
    /// The last is the leader's, for a dependency that may be mistyped.
    const NEEDS_SOMEONE: [&str; 3] = [", which is not set", "waiting, because", " to be submitted"];

    async fn consider(&mut self, client: &Client, job: &JobSummary) {
        let Some(message) = job.message.as_ref().filter(|_| !self.said) else { return };
        if job.blocked {
            render::note(format!("{} is waiting: {message}", job.key()));
            let query =
                WhyQuery { namespace: job.namespace.clone(), limit: 0, ..Default::default() };
            // The wait goes on the same without this, so a failure is not worth a word.
            if let Ok(why) = client.why(&job.name, &query).await {
                why.under_way.iter().for_each(|news| render::note(format!("Now: {news}")));
            }
        } else if Self::NEEDS_SOMEONE.iter().any(|words| message.contains(words)) {
            render::note(message);
        } else {
            return;
        }
        self.said = true;
    }
}

/// Why an instance ended or is restarting, as far as is known.
fn cause_of(instance: &Instance) -> String {
    let code = instance.exit_code.or_else(|| instance.tasks.iter().find_map(|task| task.exit_code));
    (instance.message.clone())
        .or_else(|| instance.reason.map(|reason| reason.as_str().replace('_', " ")))
        .or_else(|| code.map(|code| format!("exit code {code}")))
        .unwrap_or_else(|| instance.state.to_string())
}
