//! Answers to invitations, and the watch on the obstacles that this host has named.

pub(crate) mod room;

use orch_core::{
    Millis, Obstacle, Report, Timestamp, model::limits::MAX_PORTS_PER_GROUP, protocol::feed::Invite,
};

use super::{Host, REPEAT_AFTER, Reconciler};

const OBSTACLE_CHECK_EVERY: Millis = Millis(500);
/// Taken off the host's score when an instance would have to swap, or be killed.
const LOW_MEMORY_PENALTY: u16 = 500;
/// Small, so that it settles near ties and overrides no preference of the job's.
const PULL_PENALTY: u16 = 20;

impl Reconciler {
    pub(super) fn answer_invites(&mut self, now: Timestamp, host: &impl Host) {
        let mut due = std::mem::take(&mut self.new_invites);
        while let Some((_, key)) = self.answered.pop_front_if(|(repeat_at, _)| *repeat_at <= now) {
            due.insert(key);
        }
        for key in due {
            let Some(invite) = self.slice.invites.get(&key).cloned() else { continue };
            let (offer, group) = key.clone();
            let report = match self.bid(&invite, host) {
                Ok((count, ports)) => {
                    let available = host.available_memory_bytes();
                    let is_short =
                        available.is_some_and(|bytes| bytes < invite.resources.memory_bytes);
                    let must_pull = !invite.images.iter().all(|image| host.has_image(image));
                    let penalty = u16::from(is_short) * LOW_MEMORY_PENALTY
                        + u16::from(must_pull) * PULL_PENALTY;
                    Report::Bid { offer, group, count, ports, penalty }
                }
                Err(obstacle) => Report::Decline { offer, group, obstacle },
            };
            self.effects.reports.push(report);
            self.answered.push_back((now + REPEAT_AFTER, key));
        }
    }

    fn bid(&mut self, invite: &Invite, host: &impl Host) -> Result<(u32, Vec<u16>), Obstacle> {
        if let Some(obstacle) = self.obstacle_to(invite.static_ports.iter().copied(), host) {
            return Err(obstacle);
        }
        let each = invite.dynamic_ports as usize;
        let wanted = each.saturating_mul(invite.count as usize);
        let mut ports = self.room.free_ports(wanted, &invite.static_ports, host);
        match ports.len().checked_div(each) {
            None => Ok((invite.count, ports)),
            Some(0) => Err(Obstacle::NoDynamicPorts),
            Some(count) => {
                ports.truncate(count * each);
                Ok((count as u32, ports))
            }
        }
    }

    /// What stands in the way of an instance that needs these ports.
    pub(super) fn obstacle_to(
        &self,
        mut ports: impl Iterator<Item = u16>,
        host: &impl Host,
    ) -> Option<Obstacle> {
        if self.disk_is_full(host) {
            return Some(Obstacle::DiskFull);
        }
        ports.find(|port| self.room.is_taken_outside(*port, host)).map(Obstacle::PortInUse)
    }

    fn disk_is_full(&self, host: &impl Host) -> bool {
        self.saves.is_failing() || !host.disk_has_room()
    }

    pub(super) fn check_obstacles(&mut self, now: Timestamp, host: &impl Host) {
        if self.slice.obstacles.is_empty() || now < self.next_obstacle_check {
            return;
        }
        self.next_obstacle_check = now + OBSTACLE_CHECK_EVERY;
        for obstacle in self.slice.obstacles.clone() {
            let stands = match obstacle {
                Obstacle::PortInUse(port) => self.room.is_taken_outside(port, host),
                Obstacle::DiskFull => self.disk_is_full(host),
                // Enough for any group, or the next offer would only raise it again.
                Obstacle::NoDynamicPorts => {
                    self.room.free_ports(MAX_PORTS_PER_GROUP, &[], host).len() < MAX_PORTS_PER_GROUP
                }
            };
            if !stands {
                self.effects.reports.push(Report::ObstacleCleared { obstacle });
            }
        }
    }
}
