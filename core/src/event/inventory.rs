//! The facts about the inventory and the membership.

use std::sync::Arc;

use crate::{
    Hash, HostMarks, Millis, Name, Seq, is_default,
    model::{
        inventory::{HookCall, InventoryConfig, Machine, MachineState},
        stored::stored,
        string_enum::worded_enum,
    },
};

worded_enum! {
    /// What one pass of the generator does. The seven updates stand in the order they are tried.
    pub enum MembershipOperation {
        Generate = "generate",
        RemoveMissing = "remove_missing",
        AddControlPlane = "add_control_plane",
        DemoteControlPlane = "demote_control_plane",
        ReplaceControlPlane = "replace_control_plane",
        AddWorker = "add_worker",
        RemoveRetired = "remove_retired",
        Taint = "taint",
        Regenerate = "regenerate",
    }
}

worded_enum! {
    pub enum Seat {
        ControlPlane = "control_plane",
        Worker = "worker",
        /// No longer a member.
        Removed = "removed",
    }
}

worded_enum! {
    /// How far the inventory has gone in emptying a host.
    pub enum EnrolmentStage {
        Serving = "serving",
        Retiring = "retiring",
        Removed = "removed",
    }
}

stored! {
    /// The inventory is declared, or its declaration changes.
    pub struct InventoryConfigured {
        /// Of the template. It rises when the template changes.
        pub revision: u32,
        pub config: Arc<InventoryConfig>,
    }

    /// orch follows the inventory again, or no longer.
    pub struct InventoryEnabled {
        /// False when it is disabled.
        pub enabled: bool,
    }

    /// A part of the difference between the source and the known machines. Parts are put aside
    /// until the last, so nothing sees half a reading.
    pub struct MachinesChanged {
        /// The `seq` of the configuration that it was read for.
        pub configured: Seq,
        /// The `seq` of the part before; for a first part, that of the last whole reading's end.
        pub follows: Seq,
        #[serde(default, skip_serializing_if = "is_default")]
        pub changed: Vec<Arc<Machine>>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub removed: Vec<Name>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub more: bool,
    }

    /// The reading whose parts are put aside may be half written. Nothing sees it until it has stayed
    /// so for a while, and a last part then ends it.
    pub struct InventoryHeld {
        pub reason: String,
        pub wait: Millis,
        /// Of the serials that it lacks.
        pub lacks: Hash,
        /// How many those are.
        pub missing: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        pub last_row: Option<OpenRow>,
        /// The wait counts from that of the reading which this one replaces.
        #[serde(default, skip_serializing_if = "is_default")]
        pub continues: bool,
    }

    /// A file's last row, which has no line break after it.
    #[serde(rename_all = "snake_case")]
    pub enum OpenRow {
        /// It says less of this machine than is known.
        Shorter(Name),
        New(Name),
    }

    /// An operator means the last reading, so the members that it lacks all leave at once.
    pub struct InventoryAccepted {
        /// The `seq` of its end.
        pub reading: Seq,
    }

    /// The source cannot be read. No pass runs until the next whole reading.
    pub struct InventoryUnread {
        pub problem: String,
    }

    /// Passes cannot meet the constraints, or can again.
    pub struct MembershipChecked {
        #[serde(default, skip_serializing_if = "is_default")]
        pub problem: Option<String>,
    }

    /// One pass's decision. From here on, all members are made from the template of this revision.
    pub struct MembershipChanged {
        pub operation: MembershipOperation,
        pub reason: String,
        pub revision: u32,
        pub changes: Vec<MemberChange>,
        /// How many of its removals count against the limited rate.
        #[serde(default, skip_serializing_if = "is_default")]
        pub paced: u32,
    }

    pub struct MemberChange {
        pub serial: Name,
        pub seat: Seat,
        /// The state that its taint names.
        #[serde(default, skip_serializing_if = "is_default")]
        pub taint: Option<MachineState>,
    }

    /// A host is matched with a member, or what the inventory has done to it changes.
    pub struct HostEnrolled {
        pub host: Name,
        /// None when the inventory lets go of it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub enrolment: Option<Arc<Enrolment>>,
    }

    /// What the inventory has done to a host, so that it undoes that and nothing else.
    pub struct Enrolment {
        pub serial: Name,
        pub stage: EnrolmentStage,
        pub marks: HostMarks,
        #[serde(default, skip_serializing_if = "is_default")]
        pub cordoned: bool,
    }

    /// A call of the hook has succeeded, has failed for the first time, or is given up.
    pub struct MemberProvisioned {
        pub call: Arc<HookCall>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub failure: Option<String>,
        /// The hook has nothing more to do for the machine.
        #[serde(default, skip_serializing_if = "is_default")]
        pub forget: bool,
    }
}
