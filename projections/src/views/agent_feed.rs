//! Narrows the log to what each host's agent needs.
//!
//! Events are read together with the state after them. Whatever was opened and closed among them is
//! left out, so an agent never acts on an offer or attempt that is already over.

use std::collections::BTreeMap;

use orch_core::{
    Event, Fact, FormatVersion, Invitation, JobKey, Name, Seq, State,
    protocol::feed::{Cursor, FeedEvent, FeedUpdate, Invite, Placement},
    state::{Attempt, Job, Offer},
};

/// A host's whole slice, for an agent that has nothing to resume from.
pub fn whole(state: &State, host: &Name) -> FeedUpdate {
    let mut update = FeedUpdate { reset: true, ..unchanged(state) };
    let Some(host) = state.host(host) else { return update };
    update.events.extend(host.obstacles.iter().cloned().map(FeedEvent::ObstacleRaised));
    for attempt in state.attempts_on(host) {
        add_placement(&mut update, state, attempt);
        let (id, revision, status) = (attempt.id, attempt.revision, attempt.status.clone());
        update.events.push(FeedEvent::StateUpdated { attempt: id, revision, status });
        if attempt.preflight.is_some() {
            add_preflight(&mut update, state, attempt);
        }
        update.events.extend(warning(state, attempt));
        update.events.extend(attempt.eviction.map(|_| FeedEvent::Evicted { attempt: id }));
    }
    for offer in state.offers() {
        let first = offer.invitations.partition_point(|invitation| invitation.host < host.name);
        let own =
            offer.entries().skip(first).take_while(|(invitation, _)| invitation.host == host.name);
        let awaited = own.filter(|(_, answer)| answer.is_none());
        update
            .events
            .extend(awaited.filter_map(|(invitation, _)| invite(state, offer, invitation)));
    }
    update
}

/// An update that only moves the cursor.
pub fn unchanged(state: &State) -> FeedUpdate {
    let cursor = Cursor { generation: state.generation(), next_seq: state.next_seq() };
    FeedUpdate { cursor, format: state.format(), ..FeedUpdate::default() }
}

/// What a record means to each host that it concerns. `before` and `after` are the states around it.
///
/// An agent whose host is lost in the record must get none of it: its session has to end, so that
/// its next hello can bring its attempts back instead of its stopping them.
pub fn route(before: &State, events: &[Event], after: &State) -> BTreeMap<Name, FeedUpdate> {
    let mut routed = Routed { after, updates: BTreeMap::new() };
    for (seq, event) in (before.next_seq()..).zip(events) {
        routed.add(before, seq, &event.fact);
    }
    routed.updates
}

struct Routed<'a> {
    after: &'a State,
    updates: BTreeMap<Name, FeedUpdate>,
}

impl Routed<'_> {
    fn update(&mut self, host: &Name) -> &mut FeedUpdate {
        self.updates.entry(host.clone()).or_insert_with(|| unchanged(self.after))
    }

    fn push(&mut self, host: &Name, event: FeedEvent) {
        self.update(host).events.push(event);
    }

    fn add_time_limits(&mut self, before: &State, key: &JobKey) {
        let after = self.after;
        let Some((old, job)) = before.job(key).zip(after.job(key)) else { return };
        for (name, group) in &job.spec().groups {
            let old = old.spec().groups.get(name);
            if old.is_some_and(|old| old.time_limit_ms != group.time_limit_ms) {
                for attempt in after.attempts_of_group_from(job, name, 0).filter(|it| it.is_live())
                {
                    if let Some(changed) = time_limit(after, job, attempt) {
                        self.push(&attempt.host, changed);
                    }
                }
            }
        }
    }

    fn add(&mut self, before: &State, seq: Seq, fact: &Fact) {
        let after = self.after;
        match fact {
            Fact::JobSubmitted(submitted) => self.add_time_limits(before, &submitted.job),
            Fact::JobOffered(_) => {
                let Some(offer) = after.offer(seq) else { return };
                for invitation in &offer.invitations {
                    self.update(&invitation.host).events.extend(invite(after, offer, invitation));
                }
            }
            Fact::JobBid(bid) => self.push(
                &bid.host,
                FeedEvent::Answered { offer: bid.offer, group: bid.group.clone() },
            ),
            Fact::JobDeclined(declined) => {
                self.push(
                    &declined.host,
                    FeedEvent::Answered { offer: declined.offer, group: declined.group.clone() },
                );
                self.push(&declined.host, FeedEvent::ObstacleRaised(declined.obstacle.clone()));
            }
            Fact::JobOfferClosed(closed) => {
                let entries =
                    before.offer(closed.offer).into_iter().flat_map(|offer| offer.entries());
                for (invitation, _) in entries.filter(|(_, answer)| answer.is_none()) {
                    self.push(&invitation.host, FeedEvent::OfferClosed { offer: closed.offer });
                }
            }
            Fact::JobScheduled(scheduled) => {
                if let Some(attempt) =
                    after.attempt(scheduled.attempt).filter(|attempt| attempt.is_live())
                {
                    add_placement(self.update(&scheduled.host), after, attempt);
                }
            }
            Fact::JobStateUpdated(updated) => {
                if let Some(obstacle) = &updated.status.obstacle {
                    self.push(&updated.host, FeedEvent::ObstacleRaised(obstacle.clone()));
                }
                let (attempt, revision, status) =
                    (updated.attempt, updated.revision, updated.status.clone());
                self.push(&updated.host, FeedEvent::StateUpdated { attempt, revision, status });
            }
            Fact::JobMoveChanged(it)
                if it.preflight.is_some()
                    || before.attempt(it.attempt).is_some_and(|it| it.preflight.is_some()) =>
            {
                if let Some(attempt) = after.attempt(it.attempt) {
                    add_preflight(self.update(&it.host), after, attempt);
                }
            }
            Fact::JobEvicted(evicted) => {
                let warned = after.attempt(evicted.attempt).and_then(|it| warning(after, it));
                self.update(&evicted.host).events.extend(warned);
                self.push(&evicted.host, FeedEvent::Evicted { attempt: evicted.attempt })
            }
            Fact::HostObstacleCleared(cleared) => {
                self.push(&cleared.host, FeedEvent::ObstacleCleared(cleared.obstacle.clone()));
            }
            _ => {}
        }
    }
}

fn add_placement(update: &mut FeedUpdate, state: &State, attempt: &Attempt) {
    let Some(job) = state.job(&attempt.job) else { return };
    let Some(version) = job.version(attempt.version) else { return };
    update.specs.entry(version.spec_hash).or_insert_with(|| version.spec.clone());
    let items = job.items_of(attempt.version, &attempt.group);
    let item = items.and_then(|items| state.item(&job.key, items, attempt.index));
    update.events.push(FeedEvent::Scheduled(Placement {
        attempt: attempt.id,
        spec_hash: version.spec_hash,
        group: attempt.group.clone(),
        index: attempt.index,
        ports: attempt.ports.clone(),
        devices: attempt.devices.clone(),
        item: item.unwrap_or_default(),
        address: attempt.address,
    }));
    let own_limit = version.spec.groups.get(&attempt.group).and_then(|group| group.time_limit_ms);
    if job.time_limit_of(attempt) != own_limit {
        update.events.extend(time_limit(state, job, attempt));
    }
}

fn warning(state: &State, attempt: &Attempt) -> Option<FeedEvent> {
    attempt.eviction.filter(|reason| reason.interrupts())?;
    let spec = &state.job(&attempt.job)?.version(attempt.version)?.spec;
    spec.groups.get(&attempt.group)?.warning.map(|_| FeedEvent::Warned { attempt: attempt.id })
}

fn add_preflight(update: &mut FeedUpdate, state: &State, attempt: &Attempt) {
    let version = attempt.preflight.and_then(|number| state.job(&attempt.job)?.version(number));
    update.specs.extend(version.map(|it| (it.spec_hash, it.spec.clone())));
    let version = version.map(|it| (it.number, it.spec_hash));
    update.events.push(FeedEvent::PreflightChanged { attempt: attempt.id, version });
}

/// None while some agent may not understand it.
fn time_limit(state: &State, job: &Job, attempt: &Attempt) -> Option<FeedEvent> {
    let (limit, attempt) = (job.time_limit_of(attempt), attempt.id);
    (state.format() >= FormatVersion::SECOND)
        .then_some(FeedEvent::TimeLimitChanged { attempt, limit })
}

fn invite(state: &State, offer: &Offer, invitation: &Invitation) -> Option<FeedEvent> {
    let group =
        state.job(&offer.job)?.version(offer.version)?.spec.groups.get(&invitation.group)?;
    Some(FeedEvent::Offered(Invite {
        offer: offer.id,
        group: invitation.group.clone(),
        count: invitation.count,
        resources: group.resources(),
        static_ports: group.static_ports().collect(),
        dynamic_ports: group.dynamic_ports() as u32,
        images: group.images(),
    }))
}
