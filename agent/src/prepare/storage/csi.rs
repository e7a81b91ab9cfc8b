//! The calls that orch makes to a CSI plugin.

use std::{
    fs::File,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    time::Duration,
};

use orch_core::{
    Name,
    model::named_volume::{
        Capability, CsiOrigin, CsiVolume, NewStorage, Provisioned, TextMap, VolumeSecrets,
        VolumeUse,
    },
    protocol::storage::{Chore, ChoreResult},
    spec::{AccessMode, CsiPlugin, FileSystem, PluginRole},
};
use prost::Message;
use tokio::{net::UnixStream, time::timeout};

use super::{Failure, messages::*};
use crate::grpc::{self, Status};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The specification has the caller try these again.
const TRANSIENT: [&str; 4] = ["UNAVAILABLE", "ABORTED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"];

// Of the specification's enumerations of capabilities.
const CONTROLLER_SERVICE: i32 = 1;
const CREATE_DELETE_VOLUME: i32 = 1;
const PUBLISH_UNPUBLISH_VOLUME: i32 = 2;
const PUBLISH_READONLY: i32 = 8;
const STAGE_UNSTAGE_VOLUME: i32 = 1;

/// A run that serves a plugin, and has answered as ready.
pub(super) struct Plugin {
    pub(super) id: Name,
    socket: Socket,
    /// Where it finds the host's folder of its mounts.
    pub(super) mounts_dir: PathBuf,
    pub(super) node: Option<NodeInfo>,
    pub(super) stages: bool,
    /// None if it leaves the chores to a controller elsewhere. Empty if it needs no controller.
    pub(super) controller: Option<Vec<i32>>,
}

/// The folder that holds it.
#[derive(Clone)]
pub(super) struct Socket(pub(super) PathBuf);

/// What every call about one volume needs.
pub(super) struct Subject<'a> {
    pub(super) csi: &'a CsiVolume,
    pub(super) made: Option<&'a Provisioned>,
    pub(super) hidden: &'a VolumeSecrets,
}

impl Socket {
    async fn call<Reply: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
        limit: Duration,
    ) -> Result<Reply, Status> {
        let calling = async {
            // A socket's path can have only 107 bytes, which the agent's folder may exceed.
            let folder = File::open(&self.0).map_err(Status::unavailable)?;
            let path = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), CsiPlugin::SOCKET);
            let stream = UnixStream::connect(path).await.map_err(Status::unavailable)?;
            grpc::call(stream, &format!("http://localhost/csi.v1.{method}"), request).await
        };
        let late = |_| Err(Status::unavailable(format!("no answer in {} s", limit.as_secs())));
        timeout(limit, calling).await.unwrap_or_else(late)
    }

    pub(super) async fn probe(&self) -> Result<(), Status> {
        let probed: ProbeResponse = self.call("Identity/Probe", &(), PROBE_TIMEOUT).await?;
        if probed.ready == Some(false) {
            Err(Status::unavailable("it is not ready"))
        } else {
            Ok(())
        }
    }

    async fn capabilities(&self, method: &str) -> Result<Vec<i32>, Status> {
        let listed: Capabilities = self.call(method, &(), PROBE_TIMEOUT).await?;
        Ok(listed.all.into_iter().filter_map(|it| it.kind).collect())
    }

    pub(super) async fn inspect(
        &self,
        spec: &CsiPlugin,
        mounts_dir: &Path,
    ) -> Result<Plugin, Status> {
        self.probe().await?;
        let services = self.capabilities("Identity/GetPluginCapabilities").await?;
        let controller = match (services.contains(&CONTROLLER_SERVICE), spec.role) {
            (false, _) => Some(Vec::new()),
            (true, PluginRole::Node) => None,
            (true, _) => Some(self.capabilities("Controller/ControllerGetCapabilities").await?),
        };
        let (mut node, mut stages) = (None, false);
        if spec.serves_node() {
            stages = self
                .capabilities("Node/NodeGetCapabilities")
                .await?
                .contains(&STAGE_UNSTAGE_VOLUME);
            let info: NodeInfo = self.call("Node/NodeGetInfo", &(), CALL_TIMEOUT).await?;
            // An empty one would have a later detachment take the volume from every host.
            if info.node_id.is_empty() {
                return Err(Status::unavailable("NodeGetInfo gave no node ID"));
            }
            node = Some(info);
        }
        let (id, socket, mounts_dir) = (spec.id.clone(), self.clone(), mounts_dir.into());
        Ok(Plugin { id, socket, mounts_dir, node, stages, controller })
    }
}

impl Subject<'_> {
    fn id(&self) -> String {
        self.made.map(|it| it.external_id.clone()).unwrap_or_default()
    }

    fn context(&self) -> TextMap {
        let given = self.made.iter().flat_map(|it| it.context.clone());
        self.csi.context.clone().into_iter().chain(given).collect()
    }

    fn secrets(&self) -> TextMap {
        self.hidden.secrets.clone()
    }

    fn capability(
        &self,
        Capability { access, block }: Capability,
        own: &FileSystem,
    ) -> VolumeCapability {
        let fs_type = own.fs_type.clone().or(self.csi.fs_type.clone()).unwrap_or_default();
        let flags =
            if own.mount_flags.is_empty() { &self.hidden.mount_flags } else { &own.mount_flags };
        // orch keeps the finer modes of one node itself, so a plugin need not know them.
        let mode = match access {
            AccessMode::SingleNodeWriter
            | AccessMode::SingleNodeSingleWriter
            | AccessMode::SingleNodeMultiWriter => 1,
            AccessMode::SingleNodeReaderOnly => 2,
            AccessMode::MultiNodeReaderOnly => 3,
            AccessMode::MultiNodeSingleWriter => 4,
            AccessMode::MultiNodeMultiWriter => 5,
        };
        VolumeCapability {
            block: block.then_some(()),
            mount: (!block).then(|| MountVolume { fs_type, mount_flags: flags.clone() }),
            access_mode: Some(mode),
        }
    }

    /// A plugin may quote its request.
    pub(super) fn scrub(&self, message: &str) -> String {
        let flags = self.hidden.mount_flags.iter().flat_map(|it| it.split(','));
        let of_flags = flags.filter_map(|flag| Some(flag.split_once('=')?.1));
        let values = self.hidden.secrets.values().map(String::as_str).chain(of_flags);
        crate::prepare::secrets::scrubbed(message, values.map(str::as_bytes))
    }
}

impl Plugin {
    async fn call<Reply: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<Reply, Failure> {
        self.socket
            .call(method, &request, CALL_TIMEOUT)
            .await
            .map_err(|status| self.failure(method, &status))
    }

    fn failure(&self, method: &str, status: &Status) -> Failure {
        let method = method.rsplit('/').next().unwrap_or(method);
        let message = format!("the plugin {} failed {method} with {status}", self.id);
        Failure { message, is_transient: TRANSIENT.contains(&status.name()) }
    }

    fn can(&self, capability: i32) -> bool {
        self.controller.as_ref().is_some_and(|all| all.contains(&capability))
    }

    pub(super) async fn carry_out(
        &self,
        chore: &Chore,
        it: &Subject<'_>,
        capabilities: &[Capability],
    ) -> Result<ChoreResult, Failure> {
        let (volume_id, secrets) = (it.id(), it.secrets());
        match chore {
            Chore::Create => {
                let all =
                    capabilities.iter().map(|own| it.capability(*own, &FileSystem::default()));
                let mut made = match &it.csi.origin {
                    CsiOrigin::New(new) => self.create(it, new, all.collect()).await?,
                    CsiOrigin::Existing(id) => self.validate(it, id, all.collect()).await?,
                };
                made.attaches = self.can(PUBLISH_UNPUBLISH_VOLUME);
                return Ok(ChoreResult::Provisioned(Box::new(made)));
            }
            Chore::Attach { node, capability, file_system } => {
                let request = ControllerPublish {
                    volume_id,
                    node_id: node.clone(),
                    volume_capability: Some(it.capability(*capability, file_system)),
                    readonly: capability.access.is_reader_only() && self.can(PUBLISH_READONLY),
                    secrets,
                    volume_context: it.context(),
                };
                let given: Published =
                    self.call("Controller/ControllerPublishVolume", request).await?;
                return Ok(ChoreResult::Attached(given.publish_context));
            }
            Chore::Detach { node } => {
                let request = ControllerUnpublish { volume_id, node_id: node.clone(), secrets };
                self.call::<()>("Controller/ControllerUnpublishVolume", request).await?;
            }
            Chore::Delete => {
                self.call("Controller/DeleteVolume", DeleteVolume { volume_id, secrets }).await?
            }
        }
        Ok(ChoreResult::Done)
    }

    async fn create(
        &self,
        it: &Subject<'_>,
        new: &NewStorage,
        volume_capabilities: Vec<VolumeCapability>,
    ) -> Result<Provisioned, Failure> {
        if !self.can(CREATE_DELETE_VOLUME) {
            let why = format!(
                "the plugin {} cannot create volumes; give the external ID of one",
                self.id
            );
            return Err(why.into());
        }
        let all =
            |of: &[TextMap]| Vec::from_iter(of.iter().map(|it| Topology { segments: it.clone() }));
        let (requisite, preferred) = (all(&it.csi.required_topology), all(&new.preferred_topology));
        let (snapshot, volume) = (new.from_snapshot.clone(), new.from_volume.clone());
        let (required_bytes, limit_bytes) = (new.min_bytes as i64, new.max_bytes as i64);
        let request = CreateVolume {
            name: new.name.clone(),
            capacity_range: (required_bytes.max(limit_bytes) > 0)
                .then_some(CapacityRange { required_bytes, limit_bytes }),
            volume_capabilities,
            parameters: it.csi.parameters.clone(),
            secrets: it.secrets(),
            volume_content_source: (snapshot.is_some() || volume.is_some())
                .then_some(ContentSource { snapshot, volume }),
            accessibility_requirements: (requisite.len() + preferred.len() > 0)
                .then_some(TopologyRequirement { requisite, preferred }),
        };
        let created: Created = self.call("Controller/CreateVolume", request).await?;
        let made = created.volume.filter(|it| !it.volume_id.is_empty());
        let made = made.ok_or_else(|| format!("the plugin {} gave no volume ID", self.id))?;
        Ok(Provisioned {
            external_id: made.volume_id,
            capacity_bytes: made.capacity_bytes.try_into().unwrap_or(0),
            context: made.volume_context,
            topology: made.accessible_topology.into_iter().map(|it| it.segments).collect(),
            attaches: false,
        })
    }

    /// A plugin that confirms nothing and gives no reason has only declined to check.
    async fn validate(
        &self,
        it: &Subject<'_>,
        id: &str,
        volume_capabilities: Vec<VolumeCapability>,
    ) -> Result<Provisioned, Failure> {
        const METHOD: &str = "Controller/ValidateVolumeCapabilities";
        let request = ValidateVolume {
            volume_id: id.into(),
            volume_context: it.context(),
            volume_capabilities,
            parameters: it.csi.parameters.clone(),
            secrets: it.secrets(),
        };
        if self.controller.as_ref().is_some_and(|all| !all.is_empty()) {
            match self.socket.call(METHOD, &request, CALL_TIMEOUT).await {
                Ok(Validated { confirmed: None, message }) if !message.is_empty() => {
                    return Err(format!("the plugin {} refuses it: {message}", self.id).into());
                }
                Err(status) if status.name() != "UNIMPLEMENTED" => {
                    return Err(self.failure(METHOD, &status));
                }
                _ => {}
            }
        }
        let topology = it.csi.required_topology.clone();
        Ok(Provisioned { external_id: id.into(), topology, ..Provisioned::default() })
    }

    fn sees(&self, path: &str) -> String {
        self.mounts_dir.join(path).to_string_lossy().into_owned()
    }

    /// The paths are below the folder of its mounts.
    pub(super) async fn publish(
        &self,
        it: &Subject<'_>,
        held: &VolumeUse,
        (staging, target): (Option<&str>, &str),
    ) -> Result<(), Failure> {
        let volume_capability = Some(it.capability(held.capability, &held.file_system));
        let staging_target_path = staging.map(|path| self.sees(path)).unwrap_or_default();
        if staging.is_some() {
            let request = NodeStage {
                volume_id: it.id(),
                publish_context: held.context.clone(),
                staging_target_path: staging_target_path.clone(),
                volume_capability: volume_capability.clone(),
                secrets: it.secrets(),
                volume_context: it.context(),
            };
            self.call::<()>("Node/NodeStageVolume", request).await?;
        }
        let request = NodePublish {
            volume_id: it.id(),
            publish_context: held.context.clone(),
            staging_target_path,
            target_path: self.sees(target),
            volume_capability,
            readonly: !held.writes,
            secrets: it.secrets(),
            volume_context: it.context(),
        };
        self.call("Node/NodePublishVolume", request).await
    }

    /// Unpublishes or unstages. The caller looks whether it is still mounted.
    pub(super) async fn undo(
        &self,
        method: &str,
        volume_id: &str,
        path: &str,
    ) -> Result<(), Failure> {
        let request = NodeUndo { volume_id: volume_id.into(), path: self.sees(path) };
        match self.socket.call(method, &request, CALL_TIMEOUT).await {
            Err(status) if status.name() != "NOT_FOUND" => Err(self.failure(method, &status)),
            Ok(()) | Err(_) => Ok(()),
        }
    }
}
