use std::{
    fs::File,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::Subcommand;
use orch_api::{DeclareInventory, MemberStatus};
use orch_client::Client;
use orch_core::{
    Blob,
    model::inventory::{InventoryConfig, MAX_SOURCE_BYTES, Source},
};

use crate::{
    exit::{Exit, usage},
    input::{self, args::Globals, position::now},
    render::{self, inventory as view},
};

/// How long `apply` waits for the generator's decisions.
const SETTLING: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch inventory plan inventory.yml        Which machines would be chosen
  orch inventory apply inventory.yml       Choose them, and keep up with the source
  orch inventory status                    Who is chosen, and who has joined
  orch inventory accept 4                  Remove the 4 missing machines without waiting
  orch inventory disable                   Leave the membership as it is for now

An inventory file:
  source: {file: machines.csv}             # or {sabakan: URL}
  template: cke-template.yml
  constraints: {control_plane_count: 3, minimum_workers: 6}";

#[derive(Debug, Subcommand)]
pub(crate) enum Inventory {
    /// Declare the source, template and constraints, and read the source now
    #[command(after_help = EXAMPLES)]
    Apply { file: PathBuf },
    /// Show the chosen members, and which of them have joined
    #[command(after_help = EXAMPLES)]
    Status,
    /// Show the decisions that would follow; changes nothing
    #[command(after_help = EXAMPLES)]
    Plan {
        /// An inventory file [default: the one in force]
        file: Option<PathBuf>,
    },
    /// Act at once on a source that lacks machines
    #[command(after_help = EXAMPLES)]
    Accept {
        /// Refuse unless exactly this many machines are missing
        missing: Option<u32>,
    },
    /// Follow the source again
    #[command(after_help = EXAMPLES)]
    Enable,
    /// Stop polling, deciding and calling the hook; members stay as they are
    #[command(after_help = EXAMPLES)]
    Disable,
}

impl Inventory {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        match self {
            Inventory::Apply { file } => apply(globals, &file).await,
            Inventory::Accept { missing } => {
                let client = globals.client()?;
                let before = client.inventory().await?.members;
                if client.accept_inventory(missing).await?.seq.is_none() {
                    render::note("Nothing waits.");
                }
                report(globals, &client, &before, false).await
            }
            Inventory::Status => {
                let status = globals.client()?.inventory().await?;
                globals.print(&status, || view::status(&status))
            }
            Inventory::Plan { file } => {
                let declared = file.as_deref().map(declaration).transpose()?.unwrap_or_default();
                check_source(&declared)?;
                let plan = globals.client()?.plan_inventory(&declared).await?;
                globals.print(&plan, || view::plan(&plan))?;
                Ok(if plan.problem.is_some() { Exit::FAILED } else { Exit::DONE })
            }
            Inventory::Enable | Inventory::Disable => {
                let enabled = matches!(self, Inventory::Enable);
                let accepted = globals.client()?.enable_inventory(enabled).await?;
                let word = if enabled { "enabled" } else { "disabled" };
                globals.print(&accepted, || format!("The inventory is {word}.\n"))
            }
        }
    }
}

/// A source at fault is declared all the same, so that status shows it and polling goes on.
async fn apply(globals: &Globals, file: &Path) -> Result<Exit> {
    let declared = declaration(file)?;
    let client = globals.client()?;
    let before = client.inventory().await?.members;
    client.apply_inventory(&declared).await?;
    report(globals, &client, &before, declared.file.is_some()).await
}

/// Waits for the generator's decisions, and lists them.
async fn report(
    globals: &Globals,
    client: &Client,
    before: &[MemberStatus],
    sent_a_file: bool,
) -> Result<Exit> {
    let started = Instant::now();
    let mut status = client.inventory().await?;
    while !status.settled && started.elapsed() < SETTLING {
        tokio::time::sleep(LOOK_EVERY).await;
        status = client.inventory().await?;
    }
    let problem = status.problem.clone().filter(|_| status.enabled || !status.read);
    globals.print(&status, || view::changes(before, &status.members) + &view::summary(&status))?;
    if !status.enabled {
        render::warn("nothing is decided until `orch inventory enable`");
    }
    if status.waiting.is_some() {
        render::warn("the source is not in force yet; see `orch inventory status`");
    } else if !status.settled {
        render::warn("the membership is still changing; see `orch inventory status`");
    }
    let Some(problem) = problem else { return Ok(Exit::DONE) };
    render::error(problem);
    Ok(if sent_a_file && !status.read { Exit::USAGE } else { Exit::FAILED })
}

fn declaration(path: &Path) -> Result<DeclareInventory> {
    let bytes = load(path, orch_jobfile::MAX_FILE_BYTES).map_err(usage)?;
    let whole = std::path::absolute(path)?;
    let folder = whole.parent().unwrap_or(&whole);
    let template = |path: &Path| load(path, orch_jobfile::MAX_FILE_BYTES);
    let config = orch_jobfile::read_inventory(&path.to_string_lossy(), &bytes, folder, template);
    let config = config.map_err(|problems| {
        problems.to_string().lines().for_each(render::note);
        let is_source = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv"))
            || bytes.trim_ascii_start().starts_with(b"[");
        let hint = "; a list of machines goes under `source` in an inventory file, as --help shows";
        usage(format!("cannot use {}{}", path.display(), if is_source { hint } else { "" }))
    })?;
    let file = match &config.source {
        Source::File { path, .. } => Some(load(path.as_ref(), MAX_SOURCE_BYTES).map_err(usage)?),
        Source::Sabakan(_) => None,
    };
    Ok(DeclareInventory { config: Some(config), file: file.map(|bytes| Blob(bytes.into())) })
}

fn check_source(declared: &DeclareInventory) -> Result<()> {
    if let (Some(config), Some(file)) = (&declared.config, &declared.file)
        && let InventoryConfig { source: Source::File { path, .. }, .. } = config
    {
        let read = orch_jobfile::read_machines(&file.0, config, now());
        read.map_err(|why| usage(format!("cannot use {path}: {why}")))?;
    }
    Ok(())
}

fn load(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let read = File::open(path).and_then(|file| input::up_to(limit, file));
    read.map_err(|why| format!("cannot read {}: {why}", path.display()))
}
