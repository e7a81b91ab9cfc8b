//! The messages of CSI 1.x that orch uses, each with only the fields that it sets or reads.

use orch_core::model::named_volume::TextMap;
use prost::Message;

#[derive(Message)]
pub(super) struct ProbeResponse {
    #[prost(message, optional, tag = "1")]
    pub(super) ready: Option<bool>,
}

/// The three lists of capabilities have one shape: the first case of each holds an enumeration.
#[derive(Message)]
pub(super) struct Capabilities {
    #[prost(message, repeated, tag = "1")]
    pub(super) all: Vec<ServiceCapability>,
}

#[derive(Message)]
pub(super) struct ServiceCapability {
    #[prost(message, optional, tag = "1")]
    pub(super) kind: Option<i32>,
}

#[derive(Message)]
pub(super) struct NodeInfo {
    #[prost(string, tag = "1")]
    pub(super) node_id: String,
    #[prost(int64, tag = "2")]
    pub(super) max_volumes_per_node: i64,
    #[prost(message, optional, tag = "3")]
    pub(super) accessible_topology: Option<Topology>,
}

#[derive(Message)]
pub(super) struct Topology {
    #[prost(btree_map = "string, string", tag = "1")]
    pub(super) segments: TextMap,
}

#[derive(Clone, Message)]
pub(super) struct VolumeCapability {
    #[prost(message, optional, tag = "1")]
    pub(super) block: Option<()>,
    #[prost(message, optional, tag = "2")]
    pub(super) mount: Option<MountVolume>,
    #[prost(message, optional, tag = "3")]
    pub(super) access_mode: Option<i32>,
}

#[derive(Clone, Message)]
pub(super) struct MountVolume {
    #[prost(string, tag = "1")]
    pub(super) fs_type: String,
    #[prost(string, repeated, tag = "2")]
    pub(super) mount_flags: Vec<String>,
}

#[derive(Message)]
pub(super) struct CreateVolume {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(message, optional, tag = "2")]
    pub(super) capacity_range: Option<CapacityRange>,
    #[prost(message, repeated, tag = "3")]
    pub(super) volume_capabilities: Vec<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(super) parameters: TextMap,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(super) secrets: TextMap,
    #[prost(message, optional, tag = "6")]
    pub(super) volume_content_source: Option<ContentSource>,
    #[prost(message, optional, tag = "7")]
    pub(super) accessibility_requirements: Option<TopologyRequirement>,
}

#[derive(Message)]
pub(super) struct CapacityRange {
    #[prost(int64, tag = "1")]
    pub(super) required_bytes: i64,
    #[prost(int64, tag = "2")]
    pub(super) limit_bytes: i64,
}

/// Each case is a message that holds an ID.
#[derive(Message)]
pub(super) struct ContentSource {
    #[prost(message, optional, tag = "1")]
    pub(super) snapshot: Option<String>,
    #[prost(message, optional, tag = "2")]
    pub(super) volume: Option<String>,
}

#[derive(Message)]
pub(super) struct TopologyRequirement {
    #[prost(message, repeated, tag = "1")]
    pub(super) requisite: Vec<Topology>,
    #[prost(message, repeated, tag = "2")]
    pub(super) preferred: Vec<Topology>,
}

#[derive(Message)]
pub(super) struct Created {
    #[prost(message, optional, tag = "1")]
    pub(super) volume: Option<Volume>,
}

#[derive(Message)]
pub(super) struct Volume {
    #[prost(int64, tag = "1")]
    pub(super) capacity_bytes: i64,
    #[prost(string, tag = "2")]
    pub(super) volume_id: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub(super) volume_context: TextMap,
    #[prost(message, repeated, tag = "5")]
    pub(super) accessible_topology: Vec<Topology>,
}

#[derive(Message)]
pub(super) struct ValidateVolume {
    #[prost(string, tag = "1")]
    pub(super) volume_id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) volume_context: TextMap,
    #[prost(message, repeated, tag = "3")]
    pub(super) volume_capabilities: Vec<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(super) parameters: TextMap,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(super) secrets: TextMap,
}

#[derive(Message)]
pub(super) struct Validated {
    #[prost(message, optional, tag = "1")]
    pub(super) confirmed: Option<()>,
    #[prost(string, tag = "2")]
    pub(super) message: String,
}

#[derive(Message)]
pub(super) struct DeleteVolume {
    #[prost(string, tag = "1")]
    pub(super) volume_id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) secrets: TextMap,
}

#[derive(Message)]
pub(super) struct ControllerPublish {
    #[prost(string, tag = "1")]
    pub(super) volume_id: String,
    #[prost(string, tag = "2")]
    pub(super) node_id: String,
    #[prost(message, optional, tag = "3")]
    pub(super) volume_capability: Option<VolumeCapability>,
    #[prost(bool, tag = "4")]
    pub(super) readonly: bool,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(super) secrets: TextMap,
    #[prost(btree_map = "string, string", tag = "6")]
    pub(super) volume_context: TextMap,
}

#[derive(Message)]
pub(super) struct Published {
    #[prost(btree_map = "string, string", tag = "1")]
    pub(super) publish_context: TextMap,
}

#[derive(Message)]
pub(super) struct ControllerUnpublish {
    #[prost(string, tag = "1")]
    pub(super) volume_id: String,
    #[prost(string, tag = "2")]
    pub(super) node_id: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub(super) secrets: TextMap,
}

#[derive(Message)]
pub(super) struct NodeStage {
    #[prost(string, tag = "1")]
    pub(super) volume_id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) publish_context: TextMap,
    #[prost(string, tag = "3")]
    pub(super) staging_target_path: String,
    #[prost(message, optional, tag = "4")]
    pub(super) volume_capability: Option<VolumeCapability>,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(super) secrets: TextMap,
    #[prost(btree_map = "string, string", tag = "6")]
    pub(super) volume_context: TextMap,
}

#[derive(Message)]
pub(super) struct NodePublish {
    #[prost(string, tag = "1")]
    pub(super) volume_id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) publish_context: TextMap,
    #[prost(string, tag = "3")]
    pub(super) staging_target_path: String,
    #[prost(string, tag = "4")]
    pub(super) target_path: String,
    #[prost(message, optional, tag = "5")]
    pub(super) volume_capability: Option<VolumeCapability>,
    #[prost(bool, tag = "6")]
    pub(super) readonly: bool,
    #[prost(btree_map = "string, string", tag = "7")]
    pub(super) secrets: TextMap,
    #[prost(btree_map = "string, string", tag = "8")]
    pub(super) volume_context: TextMap,
}

/// The request of both NodeUnpublishVolume and NodeUnstageVolume.
#[derive(Message)]
pub(super) struct NodeUndo {
    #[prost(string, tag = "1")]
    pub(super) volume_id: String,
    #[prost(string, tag = "2")]
    pub(super) path: String,
}
