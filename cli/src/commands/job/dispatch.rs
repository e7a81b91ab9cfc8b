use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Args;
use orch_api::{Dispatched, EventsQuery, Position};
use orch_client::{Client, ClientError};
use orch_core::{Blob, JobKey, Seq, format_bytes, model::limits::MAX_PAYLOAD_BYTES, spec::JobSpec};
use serde_json::Value;

use crate::{
    commands::run,
    exit::{self, Exit, usage},
    follow::Outage,
    input::{
        self,
        args::{Globals, JobArg, key_value},
    },
    render::{self, did_you_mean, escape},
};

const EXAMPLES: &str = "\
Examples:
  orch job dispatch backup                 Run a scheduled job now
  orch job dispatch encode --meta size=720 --payload clip.json
  orch job dispatch encode --meta size=720 --idempotency-key order-17 --detach";

/// A run that has not started by then is said to wait.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Start one run of a job that has parameters or a schedule
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Dispatch {
    #[command(flatten)]
    job: JobArg,
    /// A parameter's value
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    meta: Vec<(String, String)>,
    /// A file of up to 16 KiB for the run's tasks, or - for standard input
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,
    /// Dispatches with the same key make one run
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Return once the request is in the log, instead of following the run
    #[arg(long, short)]
    detach: bool,
}

impl Dispatch {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let request = orch_api::Dispatch {
            meta: self.meta.into_iter().collect(),
            payload: self.payload.as_deref().map(read_payload).transpose()?,
            idempotency_key: self.idempotency_key,
        };
        let (client, key) = self.job.resolve(globals).await?;
        let run = did_you_mean::or_hint(&client, &key, client.dispatch(&key, &request)).await?;
        if self.detach {
            return globals.print(&run, || format!("{}\n", escape(&run.name)));
        }
        exit::on_interrupt(format!("No longer following; {} goes on.", run.name))?;
        let mut turn = std::pin::pin!(await_turn(&client, &key, &run));
        let (seq, spec) = match tokio::time::timeout(QUIET_WAIT, &mut turn).await {
            Ok(started) => started?,
            Err(_) => {
                render::note(format!("{} waits for its turn", run.name));
                turn.await?
            }
        };
        run::follow_child(&client, seq, spec, globals).await
    }
}

fn read_payload(path: &Path) -> Result<Blob> {
    let read = if path == "-" {
        input::up_to(MAX_PAYLOAD_BYTES, io::stdin())
    } else {
        File::open(path).and_then(|file| input::up_to(MAX_PAYLOAD_BYTES, file))
    };
    let bytes = read.map_err(|why| usage(format!("cannot read {}: {why}", path.display())))?;
    if bytes.len() > MAX_PAYLOAD_BYTES {
        let most = format_bytes(MAX_PAYLOAD_BYTES as u64);
        return Err(usage(format!("a payload can be at most {most}")));
    }
    Ok(Blob(bytes.into()))
}

/// The `seq` and the spec with which the run's job is submitted.
async fn await_turn(
    client: &Client,
    template: &JobKey,
    run: &Dispatched,
) -> Result<(Seq, JobSpec)> {
    let (mut from, mut outage) = (run.seq, Outage::default());
    let mut fate = loop {
        match find_fate(client, template, run, &mut from).await {
            Ok(Some(event)) => break event,
            Ok(None) => outage.pause().await,
            Err(error) => outage.sit_out(error).await?,
        }
    };
    if fate["kind"] != "job_submitted" {
        let why = fate["message"].as_str().unwrap_or("its template was purged");
        bail!("{} will not run: {why}", run.name);
    }
    Ok((from, serde_json::from_value(fate["spec"].take())?))
}

/// The event that ends the run's wait. `from` follows the stream.
async fn find_fate(
    client: &Client,
    template: &JobKey,
    run: &Dispatched,
    from: &mut Seq,
) -> Result<Option<Value>, ClientError> {
    let query = EventsQuery {
        from: Some(Position::Seq(*from)),
        namespace: Some(run.namespace.clone()),
        kind: Some("job_submitted,job_run_dropped,job_purged".into()),
        follow: true,
        ..EventsQuery::default()
    };
    let mut events = client.events(&query).await?;
    while let Some(event) = events.next().await? {
        *from = event["seq"].as_u64().unwrap_or(*from);
        let is_purged = event["kind"] == "job_purged" && event["job"] == *template.name;
        if is_purged || event["cause"] == run.seq {
            return Ok(Some(event));
        }
    }
    Ok(None)
}
