//! A host's slice of the log: the events that concern it, narrowed to what its agent needs.
//!
//! A server derives [`FeedUpdate`]s from committed records, and the agent folds them into a
//! [`Slice`].

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    AttemptId, AttemptStatus, DeviceGrant, FormatVersion, Generation, Hash, Millis, Name, Obstacle,
    Ports, Resources, Seq,
    spec::{GroupSpec, JobSpec},
};

/// A position in a log: everything before `next_seq` has been seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub generation: Generation,
    pub next_seq: Seq,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedUpdate {
    /// The events rebuild the slice from nothing, instead of continuing it.
    pub reset: bool,
    /// Where the slice stands after this update.
    pub cursor: Cursor,
    /// The specs of the attempts that this update schedules.
    pub specs: BTreeMap<Hash, Arc<JobSpec>>,
    pub events: Vec<FeedEvent>,
    /// For the record that the cursor follows.
    #[serde(default)]
    pub receipt: Option<crate::Receipt>,
    /// That of the log, which says what a report may hold.
    #[serde(default)]
    pub format: FormatVersion,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FeedEvent {
    Offered(Invite),
    /// The host's answer is in the log.
    Answered {
        offer: Seq,
        group: Name,
    },
    OfferClosed {
        offer: Seq,
    },
    Scheduled(Placement),
    /// An attempt that has ended leaves the slice.
    StateUpdated {
        attempt: AttemptId,
        revision: u32,
        status: AttemptStatus,
    },
    Evicted {
        attempt: AttemptId,
    },
    /// The eviction that follows is one of which the attempt's group asks to be warned.
    Warned {
        attempt: AttemptId,
    },
    /// It takes the place of the one in the attempt's spec.
    TimeLimitChanged {
        attempt: AttemptId,
        limit: Option<Millis>,
    },
    /// The version to try for the attempt's replacement, with its spec. None calls that off.
    PreflightChanged {
        attempt: AttemptId,
        version: Option<(u32, Hash)>,
    },
    ObstacleRaised(Obstacle),
    ObstacleCleared(Obstacle),
}

/// An invitation, with what one instance needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    pub offer: Seq,
    pub group: Name,
    pub count: u32,
    pub resources: Resources,
    pub static_ports: Vec<u16>,
    pub dynamic_ports: u32,
    /// As the job file writes them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub images: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub attempt: AttemptId,
    pub spec_hash: Hash,
    pub group: Name,
    pub index: u32,
    pub ports: Ports,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DeviceGrant>,
    /// The instance's row, if its group has items.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub item: Vec<String>,
    /// On its group's overlay network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<std::net::Ipv4Addr>,
}

/// A live attempt, as the log has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub placement: Placement,
    pub spec: Arc<JobSpec>,
    pub evicted: bool,
    pub warned: bool,
    pub time_limit: Option<Millis>,
    pub preflight: Option<(u32, Arc<JobSpec>)>,
    pub revision: u32,
    pub status: AttemptStatus,
}

impl Assignment {
    pub fn group(&self) -> &GroupSpec {
        &self.spec.groups[&self.placement.group]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    /// None until the first update.
    pub cursor: Option<Cursor>,
    pub format: FormatVersion,
    /// Those that await an answer, by offer and group.
    pub invites: BTreeMap<(Seq, Name), Invite>,
    pub assignments: BTreeMap<AttemptId, Assignment>,
    pub obstacles: BTreeSet<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("attempt {0} arrived without its group's spec")]
pub struct MissingSpec(AttemptId);

impl Slice {
    /// Folds an update. One that the slice has already passed changes nothing.
    pub fn apply(&mut self, update: &FeedUpdate) -> Result<(), MissingSpec> {
        let passed = |own: Cursor| {
            own.generation == update.cursor.generation && own.next_seq >= update.cursor.next_seq
        };
        if self.cursor.is_some_and(passed) {
            return Ok(());
        }
        if update.reset {
            *self = Slice::default();
        }
        for event in &update.events {
            self.apply_event(event, &update.specs)?;
        }
        (self.cursor, self.format) = (Some(update.cursor), update.format);
        Ok(())
    }

    fn apply_event(
        &mut self,
        event: &FeedEvent,
        specs: &BTreeMap<Hash, Arc<JobSpec>>,
    ) -> Result<(), MissingSpec> {
        match event {
            FeedEvent::Offered(invite) => {
                self.invites.insert((invite.offer, invite.group.clone()), invite.clone());
            }
            FeedEvent::Answered { offer, group } => {
                self.invites.remove(&(*offer, group.clone()));
            }
            FeedEvent::OfferClosed { offer } => self.invites.retain(|(id, _), _| id != offer),
            FeedEvent::Scheduled(placement) => {
                let spec = specs
                    .get(&placement.spec_hash)
                    .filter(|spec| spec.groups.contains_key(&placement.group));
                let spec = spec.ok_or(MissingSpec(placement.attempt))?;
                let assignment = Assignment {
                    time_limit: spec.groups[&placement.group].time_limit_ms,
                    spec: spec.clone(),
                    placement: placement.clone(),
                    evicted: false,
                    warned: false,
                    preflight: None,
                    revision: 0,
                    status: AttemptStatus::default(),
                };
                self.assignments.insert(placement.attempt, assignment);
            }
            FeedEvent::StateUpdated { attempt, status, .. } if status.state.has_ended() => {
                self.assignments.remove(attempt);
            }
            FeedEvent::StateUpdated { attempt, revision, status } => {
                if let Some(assignment) = self.assignments.get_mut(attempt) {
                    (assignment.revision, assignment.status) = (*revision, status.clone());
                }
            }
            FeedEvent::Evicted { attempt } => {
                if let Some(assignment) = self.assignments.get_mut(attempt) {
                    assignment.evicted = true;
                }
            }
            FeedEvent::Warned { attempt } => {
                if let Some(assignment) = self.assignments.get_mut(attempt) {
                    assignment.warned = true;
                }
            }
            FeedEvent::TimeLimitChanged { attempt, limit } => {
                if let Some(assignment) = self.assignments.get_mut(attempt) {
                    assignment.time_limit = *limit;
                }
            }
            FeedEvent::PreflightChanged { attempt, version } => {
                if let Some(assignment) = self.assignments.get_mut(attempt) {
                    assignment.preflight = version
                        .and_then(|(number, hash)| Some((number, specs.get(&hash)?.clone())));
                }
            }
            FeedEvent::ObstacleRaised(obstacle) => {
                self.obstacles.insert(obstacle.clone());
            }
            FeedEvent::ObstacleCleared(obstacle) => {
                self.obstacles.remove(obstacle);
            }
        }
        Ok(())
    }
}
