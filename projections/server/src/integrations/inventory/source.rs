//! Reads the source, and logs what is new in it.
//!
//! The leader polls sabakan. A file is polled by the one server that was seen to have it, since
//! another's copy at the same path might be old, and would then turn the membership back.

use std::{
    io::{self, Read},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use orch_api::{DeclareInventory, InventoryPlan};
use orch_core::{
    Command, InventoryCommand, OpenRow, Outcome, Refusal, RefusalKind, Request, Seq,
    model::inventory::{
        Endpoint, Hook, HookTarget, InventoryConfig, MAX_SOURCE_BYTES, Machine, MachineFilter,
        Source,
    },
    state::Hold,
};
use orch_projections::controllers::membership::{
    admitted, difference, last_read, plan, repeats_held,
};
use serde_json::{Value, json};
use tokio::{task::spawn_blocking, time::sleep};

use super::{tell, view};
use crate::{
    integrations::webhooks::{Post, seal_url, unseal_url},
    runtime::{
        clock::{now, now_in},
        node::Node,
        refusals::{invalid, stopping},
    },
};

const QUERY: &str = "query orchSearch($having: MachineParams, $notHaving: MachineParams) { \
    searchMachines(having: $having, notHaving: $notHaving) { \
    spec { serial labels { name value } rack indexInRack role ipv4 registerDate retireDate } \
    status { state duration } } }";
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);
/// Changes of the configuration within this time cause one reading.
const BURST: Duration = Duration::from_millis(250);
/// A file that is younger may still be being written, and half a CSV is a valid one.
const FILE_REST: Duration = Duration::from_millis(500);
/// Against other servers' readings.
const MAX_TRIES: usize = 3;

/// Between readings that could confirm a held one, once its time has come.
const CONFIRM_EVERY: Duration = Duration::from_secs(2);

struct Reading {
    machines: Vec<Arc<Machine>>,
    last_row: Option<OpenRow>,
}

type Machines = Result<Reading, String>;

/// Runs until it is dropped.
pub(super) async fn poll(node: &Arc<Node>) {
    let (mut commits, mut elected) = (node.commits(), node.tenure.elected.subscribe());
    loop {
        let (mut interval, leads) = (Duration::MAX, *elected.borrow_and_update());
        let turn = node.inventory.reading.lock().await;
        let inventory = node.committed().state.inventory().clone();
        let polled = inventory.config().filter(|config| match &config.source {
            _ if inventory.disabled => false,
            Source::Sabakan(_) => leads,
            Source::File { .. } => reads_file(node, config),
        });
        if let Some(config) = polled {
            interval = config.interval.into();
            if is_being_written(config).await {
                interval = interval.min(FILE_REST);
            } else {
                let machines = read(node, config, None).await;
                if let Err(refusal) = record(node, inventory.configured_seq, machines).await {
                    tracing::warn!("cannot log the inventory: {refusal}");
                    interval = interval.min(BURST);
                }
            }
        }
        // Nobody can read such a file again, so its wait ends by time alone.
        let is_unpolled = |config: &Arc<InventoryConfig>| {
            leads
                && !inventory.disabled
                && matches!(config.source, Source::File { reader: None, .. })
        };
        let is_unpolled = inventory.config().is_some_and(is_unpolled);
        if let Some(hold) = inventory.held().filter(|_| is_unpolled) {
            let _ = tell(node, InventoryCommand::Confirm(hold.reading)).await;
        }
        let until = node.committed().state.inventory().hold.as_ref().map(Hold::until);
        if let Some(until) = until.filter(|_| is_unpolled || polled.is_some()) {
            let left = Duration::from(until.since(now_in(&node.committed().state)));
            interval = interval.min(if left.is_zero() { CONFIRM_EVERY } else { left });
        }
        drop(turn);
        let was = (inventory.configured_seq, inventory.disabled, until);
        let reconfigured = commits.wait_for(|committed| {
            let inventory = committed.state.inventory();
            let until = inventory.hold.as_ref().map(Hold::until);
            (inventory.configured_seq, inventory.disabled, until) != was
        });
        tokio::select! {
            () = sleep(interval) => {}
            _ = elected.changed() => {}
            () = async { drop(reconfigured.await); sleep(BURST).await } => {}
        }
    }
}

fn reads_file(node: &Node, config: &InventoryConfig) -> bool {
    matches!(&config.source, Source::File { reader: Some(reader), .. }
        if *reader == node.name || node.cluster.is_none())
}

async fn is_being_written(config: &InventoryConfig) -> bool {
    let Source::File { path, .. } = &config.source else { return false };
    let modified = tokio::fs::metadata(path).await.and_then(|file| file.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < FILE_REST))
}

/// Logs the configuration, and then what its source says or why it does not.
pub(crate) async fn declare(
    node: &Arc<Node>,
    DeclareInventory { config, file }: DeclareInventory,
    request: impl FnOnce(Command) -> Result<Request, Refusal>,
) -> Result<Outcome, Refusal> {
    let file = file.map(|file| file.0);
    let config =
        prepared(node, config.ok_or_else(|| invalid("there is no `config`"))?, &file).await?;
    let _turn = node.inventory.reading.lock().await;
    let command = Command::Inventory(InventoryCommand::Configure(config.clone()));
    let outcome = node.command(request(command)?).await?;
    let inventory = node.committed().state.inventory().clone();
    if inventory.config() != Some(&config) {
        return Err(Refusal::new(RefusalKind::Conflict, "another inventory was applied meanwhile"));
    }
    record(node, inventory.configured_seq, read(node, &config, file).await).await?;
    Ok(outcome)
}

/// Appends nothing. A file that this server cannot read counts as it was last read.
pub(crate) async fn preview(
    node: &Arc<Node>,
    DeclareInventory { config, file }: DeclareInventory,
) -> Result<InventoryPlan, Refusal> {
    let (file, state) = (file.map(|file| file.0), node.committed().state.clone());
    let config = match config {
        Some(config) => prepared(node, config, &file).await?,
        None => state.inventory().config().cloned().ok_or_else(|| {
            Refusal::new(RefusalKind::NotFound, "there is no inventory yet; name its file")
        })?,
    };
    let Reading { machines, last_row } = match config.source {
        Source::File { .. } if file.is_none() && !reads_file(node, &config) => {
            let last_row = state.inventory().held().and_then(|hold| hold.why.last_row.clone());
            Reading { machines: last_read(state.inventory()), last_row }
        }
        _ => read(node, &config, file).await.map_err(invalid)?,
    };
    let planned = spawn_blocking(move || {
        plan(&state, config, &machines, last_row.as_ref(), now()).map(view::plan)
    });
    planned.await.map_err(|_| stopping())?
}

/// Seals the URLs, and names this server as a file's reader if it sees what the caller saw.
async fn prepared(
    node: &Node,
    mut config: InventoryConfig,
    file: &Option<Bytes>,
) -> Result<Arc<InventoryConfig>, Refusal> {
    let seal = |endpoint: &mut Endpoint, what: &str| {
        let sealed = seal_url(&node.key(), &endpoint.url);
        let sealed = sealed.map_err(|why| invalid(why.replace("a webhook", what)))?;
        (endpoint.url, endpoint.sealed) = sealed;
        Ok::<_, Refusal>(())
    };
    match &mut config.source {
        Source::Sabakan(endpoint) => seal(endpoint, "sabakan")?,
        Source::File { path, reader, .. } => {
            let sent = file.as_ref().ok_or_else(|| invalid("the source's `file` is not sent"))?;
            let is_here = read_file(path).await.is_ok_and(|own| own == *sent);
            *reader = is_here.then(|| node.name.clone());
        }
    }
    if let Some(Hook { target: HookTarget::Webhook(endpoint), .. }) = &mut config.hook {
        seal(endpoint, "the hook")?;
    }
    for server in &config.servers {
        server.parse::<orch_client::Address>().map_err(|why| invalid(format!("servers: {why}")))?;
    }
    Ok(Arc::new(config))
}

/// `sent` stands in for a file.
async fn read(node: &Node, config: &Arc<InventoryConfig>, sent: Option<Bytes>) -> Machines {
    let (name, bytes) = match (&config.source, sent) {
        (Source::Sabakan(at), _) => {
            (format!("sabakan at {}", at.url), query(node, at, config).await)
        }
        (Source::File { path, .. }, Some(sent)) => (path.clone(), Ok(sent)),
        (Source::File { path, .. }, None) => {
            (path.clone(), read_file(path).await.map_err(|why| why.to_string()))
        }
    };
    let (config, inventory) = (config.clone(), node.committed().state.inventory().clone());
    let parsed = spawn_blocking(move || {
        let listing = match config.source {
            Source::Sabakan(_) => orch_jobfile::read_reply(&bytes?, &config, now()),
            Source::File { .. } => orch_jobfile::read_machines(&bytes?, &config, now()),
        };
        let (machines, mut last_row) = listing?.completed(|serial| {
            let member = inventory.member(serial).map(|member| &member.machine);
            inventory.machine(serial).or(member).map(Arc::as_ref)
        });
        let machines = admitted(&config, machines, now())?;
        // A row that the filters leave out is new at every reading.
        last_row.take_if(|row| {
            matches!(row, OpenRow::New(serial) if machines.iter().all(|it| it.serial != *serial))
        });
        Ok(Reading { machines, last_row })
    });
    let machines = parsed.await.unwrap_or_else(|error| Err(error.to_string()));
    machines.map_err(|why| format!("cannot use {name}: {why}"))
}

async fn read_file(path: &str) -> io::Result<Bytes> {
    let path = path.to_owned();
    let read = move || {
        // Opening a pipe would wait for ever.
        if !std::fs::metadata(&path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    };
    spawn_blocking(read).await?
}

async fn query(node: &Node, at: &Endpoint, config: &InventoryConfig) -> Result<Bytes, String> {
    let mut url = unseal_url(&node.key(), &at.sealed)?;
    if url.path() == "/" && url.query().is_none() {
        url.set_path("/graphql");
    }
    let variables =
        json!({"having": parameters(&config.having), "notHaving": parameters(&config.not_having)});
    let body = json!({"query": QUERY, "variables": variables}).to_string().into();
    let post = Post { url, headers: Vec::new(), body, timeout: QUERY_TIMEOUT };
    let (status, answer) = post.send(MAX_SOURCE_BYTES).await?;
    if status.is_success() {
        return Ok(answer);
    }
    // A query that fails validation gets its GraphQL error with such a status.
    let reply: Value = serde_json::from_slice(&answer).unwrap_or_default();
    let error = reply["errors"][0]["message"].as_str().map(|message| format!(": {message:?}"));
    Err(format!("it answered {status}{}", error.unwrap_or_default()))
}

/// As sabakan's `MachineParams`, with only the parts that say something.
fn parameters(filter: &MachineFilter) -> Value {
    let labels = filter.labels.iter().map(|(name, value)| json!({"name": name, "value": value}));
    let parts = [
        ("labels", labels.collect()),
        ("racks", json!(filter.racks)),
        ("roles", json!(filter.roles)),
        ("states", filter.states.iter().map(|state| state.as_str().to_uppercase()).collect()),
        ("minDaysBeforeRetire", json!(filter.min_days_before_retire)),
    ];
    let given = parts.into_iter().filter(|(_, part)| !part.is_null() && *part != json!([]));
    if *filter == MachineFilter::default() { Value::Null } else { given.collect() }
}

async fn record(node: &Node, configured: Seq, machines: Machines) -> Result<(), Refusal> {
    node.inventory.last_read_ms.store(now().0, Relaxed);
    let machines = match machines {
        Ok(reading) => Arc::new(reading),
        Err(problem) => {
            let failure = InventoryCommand::ReportFailure { configured, problem };
            return tell(node, failure).await.map(drop);
        }
    };
    for _ in 1..MAX_TRIES {
        match record_difference(node, configured, machines.clone()).await {
            Err(refusal) if refusal.kind == RefusalKind::Conflict => {}
            recorded => return recorded,
        }
    }
    record_difference(node, configured, machines).await
}

async fn record_difference(
    node: &Node,
    configured: Seq,
    reading: Arc<Reading>,
) -> Result<(), Refusal> {
    let inventory = node.committed().state.inventory().clone();
    let (mut follows, last_row) = (inventory.read_seq, reading.last_row.clone());
    let parts = spawn_blocking(move || {
        let parts = difference(&inventory, &reading.machines);
        (repeats_held(&inventory, &parts, reading.last_row.as_ref()), parts)
    });
    let (held, parts) = parts.await.map_err(|_| stopping())?;
    if let Some(held) = held {
        return tell(node, InventoryCommand::Confirm(held)).await.map(drop);
    }
    for mut part in parts {
        (part.configured, part.follows) = (configured, follows);
        let command = match &last_row {
            Some(row) if !part.more => InventoryCommand::ObserveOpenEnded(part, row.clone()),
            _ => InventoryCommand::Observe(part),
        };
        // A leader of an older format may have logged a problem instead, or had logged it before.
        let Some(logged) = tell(node, command).await?.seq else { break };
        follows = logged;
    }
    Ok(())
}
