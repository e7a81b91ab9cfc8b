//! The part of `orch volume` that is about named volumes.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use orch_api::{NamedVolumeSummary, RemoveVolume, SetVolume};
use orch_client::Client;
use orch_core::{
    Name,
    model::named_volume::*,
    spec::{AccessMode, NfsExport},
};
use orch_jobfile::{MAX_FILE_BYTES, VolumeFile, parse_size, read_volume};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    exit::{Exit, usage},
    input::args::{Globals, key_value, namespace_or_own},
    render::{escape, volumes},
};

/// For the storage to be made or deleted. That goes on without a client.
const PATIENCE: Duration = Duration::from_secs(120);
/// For a plugin whose job has just been submitted.
const PLUGIN_PATIENCE: Duration = Duration::from_secs(15);
const ASK_EVERY: Duration = Duration::from_millis(100);
const FILE_ENDINGS: [&str; 4] = [".hcl", ".json", ".volume", ".nomad"];

#[derive(Debug, Default, PartialEq, clap::Args)]
pub(crate) struct Definition {
    /// A folder on this host [default: the host with the fewest]
    #[arg(long, conflicts_with_all = ["nfs", "plugin"])]
    host: Option<Name>,
    /// A folder that the host has already
    #[arg(long, requires = "host")]
    path: Option<String>,
    /// An NFS export
    #[arg(long, value_name = "SERVER:/PATH", value_parser = NfsExport::parse, group = "mounted")]
    nfs: Option<NfsExport>,
    /// A volume of this CSI plugin
    #[arg(long, value_name = "ID", group = "mounted")]
    plugin: Option<Name>,
    /// One that the plugin has already
    #[arg(long, value_name = "ID", requires = "plugin", conflicts_with = "size")]
    external_id: Option<String>,
    /// The least capacity of a new CSI volume
    #[arg(long, value_parser = parse_size, requires = "plugin")]
    size: Option<u64>,
    /// For the plugin, when it creates the volume
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value, requires = "plugin")]
    parameter: Vec<(String, String)>,
    /// For the plugin, whenever it attaches or mounts the volume
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value, requires = "plugin")]
    context: Vec<(String, String)>,
    /// A secret for the plugin, with the value of this environment variable
    #[arg(long, value_name = "KEY=VARIABLE", value_parser = key_value, requires = "plugin")]
    secret: Vec<(String, String)>,
    /// The file system of a CSI volume
    #[arg(long, value_name = "TYPE", requires = "plugin")]
    fs_type: Option<String>,
    /// Such as vers=4.1 or noatime
    #[arg(long, value_name = "FLAG", requires = "mounted")]
    mount_flag: Vec<String>,
    /// A mode in which jobs may use it; the first is their default
    #[arg(long, value_name = "MODE")]
    access: Vec<AccessMode>,
    /// A block device, and not a file system
    #[arg(long, requires = "plugin", conflicts_with_all = ["fs_type", "mount_flag"])]
    block: bool,
}

impl Definition {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Definition::default()
    }

    fn into_request(self, namespace: &Name, name: &Name) -> Result<SetVolume> {
        use AccessMode::*;
        let on_one_host =
            [SingleNodeMultiWriter, SingleNodeWriter, SingleNodeSingleWriter, SingleNodeReaderOnly];
        let mut hidden = VolumeSecrets::default();
        let (storage, usual) = if let Some(plugin) = self.plugin {
            for (key, variable) in self.secret {
                let unset = |_| {
                    usage(format!(
                        "--secret {key}= takes the name of an environment variable that is set"
                    ))
                };
                hidden.secrets.insert(key.clone(), std::env::var(variable).map_err(unset)?);
            }
            hidden.mount_flags = self.mount_flag;
            let name = if *namespace == Name::DEFAULT {
                name.to_string()
            } else {
                format!("{namespace}.{name}")
            };
            let new =
                NewStorage { name, min_bytes: self.size.unwrap_or(0), ..NewStorage::default() };
            let csi = CsiVolume {
                plugin,
                origin: self.external_id.map_or(CsiOrigin::New(new), CsiOrigin::Existing),
                parameters: self.parameter.into_iter().collect(),
                context: self.context.into_iter().collect(),
                fs_type: self.fs_type,
                required_topology: Vec::new(),
                secret: None,
            };
            (Storage::Csi(Box::new(csi)), vec![SingleNodeWriter])
        } else if let Some(export) = self.nfs {
            let shared = [MultiNodeMultiWriter, MultiNodeSingleWriter, MultiNodeReaderOnly];
            (
                Storage::Nfs(NfsExport { mount_flags: self.mount_flag, ..export }),
                [&shared[..], &on_one_host].concat(),
            )
        } else {
            (Storage::Folder { host: self.host, path: self.path }, on_one_host.into())
        };
        let modes = if self.access.is_empty() { usual } else { self.access };
        let capabilities = modes.into_iter().map(|access| Capability { access, block: self.block });
        let spec = VolumeSpec { storage, capabilities: capabilities.collect() };
        spec.check().map_err(usage)?;
        Ok(SetVolume { spec, hidden, constraints: Vec::new() })
    }
}

pub(crate) fn is_file(word: &str) -> bool {
    word == "-" || FILE_ENDINGS.iter().any(|it| word.ends_with(it)) || Path::new(word).is_file()
}

fn read(path: &str) -> Result<VolumeFile> {
    let cannot = |error| usage(format!("cannot read {path}: {error}"));
    let source: Box<dyn Read> = match path {
        "-" => Box::new(io::stdin()),
        _ => Box::new(File::open(path).map_err(cannot)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(cannot)?;
    let file = read_volume(path, &bytes).map_err(|problems| {
        problems.to_string().lines().for_each(crate::render::note);
        usage(format!("{path} does not define a volume"))
    })?;
    for warning in &file.warnings {
        crate::render::warn(warning.to_string().lines().next().unwrap_or_default());
    }
    Ok(file)
}

pub(crate) async fn create(
    globals: &Globals,
    (word, definition): (&str, Definition),
    given: Option<Name>,
    detach: bool,
) -> Result<Exit> {
    let file = (definition.is_empty() && is_file(word)).then(|| read(word)).transpose()?;
    let client = globals.client()?;
    let namespace = given.or_else(|| file.as_ref()?.namespace.clone());
    let namespace = namespace_or_own(namespace, &client).await;
    let (name, request) = match file {
        Some(VolumeFile { name, spec, secrets, constraints, .. }) => {
            (name, SetVolume { spec, hidden: secrets, constraints })
        }
        None if is_file(word) && word.contains(['.', '/']) => {
            return Err(usage("a volume's file takes no further options"));
        }
        None => {
            let name = Name::new(word).map_err(|why| usage(why.to_string()))?;
            let request = definition.into_request(&namespace, &name)?;
            (name, request)
        }
    };
    let seq = client.set_volume(&namespace, &name, &request).await?.seq;
    let volume = settled(&client, (&namespace, &name), detach).await?;
    let volume = volume.with_context(|| format!("{name} has been deleted meanwhile"))?;
    let json = json!({"seq": seq, "namespace": namespace, "name": name, "volume": volume});
    globals.print(&json, || {
        let said = match (seq, volume.state) {
            (_, NamedStage::Creating) => "is being created as",
            (Some(_), _) => "is ready:",
            (None, _) => "exists already, and is left as it is:",
        };
        format!("{}\n", escape(&format!("{name} {said} {}.", volumes::storage_of(&volume))))
    })
}

/// Waits until it is ready or gone.
async fn settled(
    client: &Client,
    (namespace, name): (&Name, &Name),
    detach: bool,
) -> Result<Option<NamedVolumeSummary>> {
    let since = Instant::now();
    loop {
        let found = client.named_volumes(namespace).await?.into_iter().find(|it| it.name == *name);
        let Some(busy) = found.as_ref().filter(|it| it.state != NamedStage::Ready && !detach)
        else {
            return Ok(found);
        };
        let (problem, patience) = match busy.problem.as_deref() {
            Some(problem @ NamedVolumeSummary::NO_CONTROLLER) => (problem, PLUGIN_PATIENCE),
            Some(problem) => (problem, Duration::ZERO),
            None => ("its host has not answered", PATIENCE),
        };
        if since.elapsed() >= patience {
            bail!("{name} is still {}, and orch goes on trying: {problem}", busy.state);
        }
        sleep(ASK_EVERY).await;
    }
}

pub(crate) async fn delete(
    globals: &Globals,
    client: &Client,
    chosen: &[&NamedVolumeSummary],
    (keep_data, detach): (bool, bool),
) -> Result<Exit> {
    if let Some(held) = chosen.iter().find(|it| chosen.len() > 1 && !it.uses.is_empty()) {
        bail!("{} is in use; stop {} first", held.name, held.uses[0].job);
    }
    let (mut deleted, mut deleting, mut said) = (Vec::new(), Vec::new(), String::new());
    for volume @ NamedVolumeSummary { namespace, name, .. } in chosen {
        client.remove_volume(namespace, name, &RemoveVolume { keep_data }).await?;
        let is_left = settled(client, (namespace, name), detach).await?.is_some();
        let is_kept =
            keep_data || !volume.spec.owns_storage() || volume.state == NamedStage::Creating;
        let line = match (is_left, is_kept) {
            (true, _) => format!("{name} is being deleted."),
            (false, true) => format!("Removed {name}, and left its storage as it is."),
            (false, false) => format!("Deleted {name} and its data."),
        };
        said += &format!("{}\n", escape(&line));
        if is_left { &mut deleting } else { &mut deleted }.push(name);
    }
    let namespace = chosen.first().map(|it| &it.namespace);
    globals
        .print(&json!({"namespace": namespace, "deleted": deleted, "deleting": deleting}), || said)
}
