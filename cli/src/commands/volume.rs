use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use clap::Subcommand;
use orch_api::{DetachVolume, RenameVolume, VolumeState, VolumeSummary};
use orch_client::Client;
use orch_core::{Name, model::volume::VolumeName};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::named_volume::{self, Definition};
use crate::{
    exit::{Exit, usage},
    input::{
        args::{Globals, namespace_or_own},
        position::now,
    },
    render::{escape, volumes},
};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch volume create pgdata                     A named volume that is a folder on one host
  orch volume create sets --nfs filer:/sets     One that is an NFS export
  orch volume create db --plugin ebs --size 50GiB
  orch volume create db.hcl                     From one of Nomad's volume files
  orch volume list                              Each volume, with its host and whether it is in use
  orch volume rename db/db/data db/main/data    Keep the data when the group db becomes main
  orch volume create db/main/data               Or let that group start empty
  orch volume delete 3fa1c2d0e4b7               One volume and its data, by its ID
  orch volume delete --job db                   All that a job has left

Any other name is of a volume that a job claims: JOB/GROUP/VOLUME for an `instance` volume,
and JOB/VOLUME for a `job` volume.";

/// For hosts to confirm a deletion. It goes on without a client.
const PATIENCE: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_millis(100);

/// List, create, rename and delete volumes
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Volume {
    #[command(subcommand)]
    action: Action,
    /// The namespace [default: $ORCH_NAMESPACE, the token's, or else default]
    #[arg(long, short, global = true, value_name = "NAME")]
    namespace: Option<Name>,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List a namespace's volumes, also those whose jobs are gone
    #[command(after_help = EXAMPLES)]
    List {
        /// Only those of this job, and of its runs
        #[arg(long)]
        job: Option<Name>,
    },
    /// Create a named volume, or let a job start on a new, empty one although it has data in another
    #[command(after_help = EXAMPLES, visible_alias = "register")]
    Create {
        /// A name, one of Nomad's volume files (- for standard input), or JOB/GROUP/VOLUME
        name: String,
        #[command(flatten)]
        definition: Box<Definition>,
        /// Return once the request is in the log
        #[arg(long, short)]
        detach: bool,
    },
    /// Take a named volume from a host that is off, so that another can have it
    #[command(after_help = EXAMPLES)]
    Detach {
        volume: Name,
        /// If it still writes to the volume, the data may be damaged
        host: Name,
    },
    /// Give volumes that are not in use to another name, group or job, with their data
    #[command(after_help = EXAMPLES)]
    Rename {
        /// An ID, or a name for all the volumes that have it
        volume: Name,
        to: String,
        /// The instance that is to have it, if not the same
        #[arg(long, value_name = "N")]
        index: Option<u32>,
    },
    /// Delete volumes that are not in use, and their data, for good
    #[command(after_help = EXAMPLES)]
    Delete {
        /// An ID, or a name for all the volumes that have it
        #[arg(value_name = "VOLUME", required_unless_present = "job", conflicts_with = "job")]
        volumes: Vec<String>,
        /// All those of this job, and of its runs
        #[arg(long)]
        job: Option<Name>,
        /// Remove only a named volume's name, and leave its storage
        #[arg(long, conflicts_with = "job")]
        keep_data: bool,
        /// Return once the request is in the log
        #[arg(long, short)]
        detach: bool,
    },
}

impl Volume {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let is_claimed = |name: &str| name.contains('/') && !named_volume::is_file(name);
        let action = match self.action {
            Action::Create { name, definition, detach }
                if !(is_claimed(&name) && definition.is_empty()) =>
            {
                return named_volume::create(globals, (&name, *definition), self.namespace, detach)
                    .await;
            }
            other => other,
        };
        let client = globals.client()?;
        let namespace = namespace_or_own(self.namespace, &client).await;
        let check = |name: &str| VolumeName::parse(&namespace, name).map_err(usage);
        let (seq, name, said) = match action {
            Action::List { job } => {
                let listed = client.volumes(&namespace, job.as_ref()).await?;
                let mut named = client.named_volumes(&namespace).await?;
                named.retain(|it| {
                    job.as_ref().is_none_or(|job| it.uses.iter().any(|it| it.job == *job))
                });
                let json = json!({"volumes": listed, "named": named});
                return globals.print(&json, || volumes::list(&listed, &named, now()));
            }
            Action::Delete { volumes, job, keep_data, detach } => {
                let named = client.named_volumes(&namespace).await?;
                let named: Vec<_> = named
                    .iter()
                    .filter(|it| volumes.iter().any(|word| **word == *it.name))
                    .collect();
                let other = volumes.iter().find(|word| !named.iter().any(|it| ***word == *it.name));
                if let Some(word) = other.filter(|_| keep_data || !named.is_empty()) {
                    bail!("there is no named volume {word:?}, so none is deleted");
                } else if !named.is_empty() {
                    return named_volume::delete(globals, &client, &named, (keep_data, detach))
                        .await;
                }
                let listed = client.volumes(&namespace, job.as_ref()).await?;
                let chosen = choose(listed, &volumes, job.as_ref())?;
                return delete(globals, (&client, &namespace), &chosen, detach).await;
            }
            Action::Detach { volume, host } => {
                let said = format!("{volume} is taken from {host}.");
                let seq =
                    client.detach_volume(&namespace, &volume, &DetachVolume { host }).await?.seq;
                (seq, volume.to_string(), said)
            }
            Action::Create { name, .. } => {
                check(&name)?;
                let seq = client.create_volume(&namespace, &name).await?.seq;
                let said = match seq {
                    Some(_) => {
                        format!("Created {name}. It is empty, and gets a host when its job starts.")
                    }
                    None => format!("{name} exists already, and is left as it is."),
                };
                (seq, name, said)
            }
            Action::Rename { volume, to, index } => {
                check(&to)?;
                let rename = RenameVolume { to: to.clone(), index };
                let seq = client.rename_volume(&namespace, &volume, &rename).await?.seq;
                let said = format!("{volume} is now {to}.");
                (seq, to, said)
            }
        };
        let json = json!({"seq": seq, "namespace": namespace, "name": name});
        globals.print(&json, || format!("{}\n", escape(&said)))
    }
}

/// Refuses them all if one is unknown or is surely in use, so that none is deleted.
fn choose(
    listed: Vec<VolumeSummary>,
    words: &[String],
    job: Option<&Name>,
) -> Result<Vec<VolumeSummary>> {
    let is_named =
        |volume: &VolumeSummary, word: &String| [&volume.id, &volume.name].contains(&word);
    if let Some(word) = words.iter().find(|word| !listed.iter().any(|it| is_named(it, word))) {
        let alike = listed.iter().filter(|it| *it.job == **word || *it.volume == **word);
        match alike.map(|it| &it.name).next() {
            Some(name) => bail!("there is no volume {word:?}; did you mean {name:?}?"),
            None => {
                bail!("there is no volume {word:?}; `orch volume list` has their IDs and names")
            }
        }
    }
    if let Some(job) = job.filter(|_| listed.is_empty()) {
        bail!("{job} has no volumes");
    }
    let is_chosen =
        |it: &VolumeSummary| job.is_some() || words.iter().any(|word| is_named(it, word));
    let chosen: Vec<_> = listed.into_iter().filter(is_chosen).collect();
    // Of a single one the leader is the judge, since one that is out of reach can be given up.
    if let Some(held) = chosen.iter().find(|it| chosen.len() > 1 && it.state == VolumeState::InUse)
    {
        bail!("{} is in use; stop {} first", volumes::described(held), held.job);
    }
    Ok(chosen)
}

async fn delete(
    globals: &Globals,
    (client, namespace): (&Client, &Name),
    chosen: &[VolumeSummary],
    detach: bool,
) -> Result<Exit> {
    for volume in chosen {
        client.delete_volume(namespace, &volume.id.parse()?).await?;
    }
    let deadline = Instant::now() + if detach { Duration::ZERO } else { PATIENCE };
    let (pending, deleted): (Vec<_>, Vec<_>) = loop {
        let left: BTreeSet<_> =
            client.volumes(namespace, None).await?.into_iter().map(|it| it.id).collect();
        let is_left = |it: &&VolumeSummary| left.contains(&it.id);
        if Instant::now() >= deadline || !chosen.iter().any(|it| is_left(&it)) {
            break chosen.iter().partition(is_left);
        }
        sleep(ASK_EVERY).await;
    };
    let ids = |of: &[&VolumeSummary]| of.iter().map(|it| it.id.clone()).collect::<Vec<_>>();
    let json = json!({"namespace": namespace, "deleted": ids(&deleted), "deleting": ids(&pending)});
    globals.print(&json, || volumes::deletions(&deleted, &pending))
}
