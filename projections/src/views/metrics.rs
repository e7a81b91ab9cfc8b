//! The metrics that follow from the log alone. Every server, and a replay, gives the same text for
//! the same state.
//!
//! No label here names a job, a namespace or a host, so the number of series does not grow with them.

use orch_core::{
    EvictionReason, Fact, HostState, InstanceState, JobPhase, Load, Obstacle, State,
    metrics::{Counters, Counts, Exposition},
};

use crate::{Explainer, JobIndex, QueueShare, View, write_job_metrics};

/// It costs a pass over the state.
pub fn write_metrics(page: &mut Exposition, state: &State, counters: &Counters) {
    let mut index = JobIndex::default();
    index.advance(state);
    write_cluster_metrics(page, &index, counters);
    write_queue_metrics(page, state, &Explainer::of(state));
}

/// All but the queues'.
pub fn write_cluster_metrics(page: &mut Exposition, index: &JobIndex, counters: &Counters) {
    write_events(page, &index.state, counters);
    write_auctions(page, &index.state, counters);
    write_jobs(page, index, counters);
    write_job_metrics(page, index, None);
    write_hosts(page, &index.state);
}

fn all(words: &'static [&'static str]) -> impl Iterator<Item = &'static str> {
    words.iter().copied()
}

fn tally(words: impl Iterator<Item = &'static str>) -> Counts {
    let mut counts = Counts::default();
    words.for_each(|word| counts.add(word));
    counts
}

fn write_events(page: &mut Exposition, state: &State, counters: &Counters) {
    let events = &counters.events;
    page.counter("events_total", "Events in the log, by kind.").by(
        "kind",
        all(Fact::KINDS),
        |kind| events.of(kind),
    );
    page.gauge("last_event_timestamp_seconds", "When the last event was logged.")
        .is_thousandths(state.time().0);
}

fn write_auctions(page: &mut Exposition, state: &State, counters: &Counters) {
    for (name, kind, help) in [
        ("offers_total", "job_offered", "Waves of instances offered to hosts."),
        ("bids_total", "job_bid", "Bids from hosts."),
        ("placements_total", "job_scheduled", "Attempts placed on hosts."),
    ] {
        page.counter(name, help).is(counters.events.of(kind));
    }
    page.counter("invitations_total", "Invitations in offers.").is(counters.invitations);
    page.counter("declines_total", "Invitations that hosts declined, by reason.").by(
        "reason",
        all(Obstacle::KINDS),
        |reason| counters.declines.of(reason),
    );
    page.counter("silences_total", "Times that a host let an offer's deadline pass.")
        .is(counters.silences);
    page.gauge("open_offers", "Offers that wait for answers.").is(state.offers().len() as u64);
    let durations = [
        ("offer_duration_seconds", "From an offer to its close.", &counters.offer_duration),
        (
            "placement_latency_seconds",
            "From when an instance needs a place until it has one.",
            &counters.placement_latency,
        ),
        (
            "start_latency_seconds",
            "From an attempt's placement until it first runs.",
            &counters.start_latency,
        ),
    ];
    durations.into_iter().for_each(|(name, help, histogram)| page.histogram(name, help, histogram));
}

fn write_jobs(page: &mut Exposition, index: &JobIndex, counters: &Counters) {
    let jobs = index.counts(None);
    page.gauge("jobs", "Jobs in the live state, by phase.").by(
        "phase",
        all(JobPhase::WORDS),
        |phase| phase.parse().map_or(0, |phase| jobs.of(phase) as u64),
    );
    page.gauge("blocked_jobs", "Jobs with instances that cannot be placed.")
        .is(jobs.blocked as u64);
    let finished =
        all(JobPhase::WORDS).filter(|word| word.parse().is_ok_and(JobPhase::is_finished));
    page.counter("jobs_finished_total", "Jobs that finished, by phase.").by(
        "phase",
        finished,
        |phase| counters.finished_jobs.of(phase),
    );

    let (ended, live): (Vec<_>, Vec<_>) = all(InstanceState::WORDS)
        .partition(|word| word.parse().is_ok_and(InstanceState::has_ended));
    page.gauge("attempts", "Attempts that have not ended, by state.").by("state", live, |word| {
        word.parse().map_or(0, |it: InstanceState| index.attempts[it as usize] as u64)
    });
    page.gauge("unhealthy_attempts", "Attempts whose checks fail or have yet to pass.")
        .is(index.unhealthy_attempts as u64);
    page.counter("attempts_ended_total", "Attempts that ended, by state.").by(
        "state",
        ended,
        |word| counters.ended_attempts.of(word),
    );
    page.counter("evictions_total", "Attempts that were told to stop, by reason.").by(
        "reason",
        all(EvictionReason::WORDS),
        |reason| counters.evictions.of(reason),
    );
    page.counter("task_restarts_total", "Restarts of tasks in place.").is(counters.task_restarts);
}

fn write_hosts(page: &mut Exposition, state: &State) {
    let states = tally(state.listed_hosts().map(|host| host.state.as_str()));
    page.gauge("hosts", "Hosts, by state.").by("state", all(HostState::WORDS), |it| states.of(it));
    page.gauge("obstructed_hosts", "Hosts that have reported an obstacle, such as a full disk.")
        .is(state.listed_hosts().filter(|host| !host.obstacles.is_empty()).count() as u64);
    let [mut capacity, mut allocated] =
        [(); 2].map(|()| vec![Load::default(); HostState::WORDS.len()]);
    for host in state.listed_hosts() {
        capacity[host.state as usize].add(&host.info.size(), 1);
        allocated[host.state as usize].add(&host.promised, 1);
    }
    for (prefix, help, loads) in [
        ("capacity", "What hosts in each state have", capacity),
        ("allocated", "What attempts and open offers hold of hosts in each state", allocated),
    ] {
        let labels = all(HostState::WORDS).map(|word| [("state", word)]);
        page.loads(prefix, help, &labels.zip(&loads).collect::<Vec<_>>());
    }
}

pub fn write_queue_metrics(page: &mut Exposition, state: &State, survey: &Explainer) {
    let queues: Vec<_> =
        state.queues().map(|(name, spec)| (survey.queue(&name), spec.weight, name)).collect();
    let mut weights = page.gauge("queue_weight", "A queue's part of what is fought over.");
    for (_, weight, name) in &queues {
        weights.sample(&[("queue", name)], (*weight).into());
    }
    let mut write = |prefix, help, part: fn(&QueueShare) -> &Load| {
        let rows = queues.iter().map(|(share, _, name)| ([("queue", name.as_str())], part(share)));
        page.loads(prefix, help, &rows.collect::<Vec<_>>());
    };
    write("queue_used", "What a queue's jobs hold", |share| &share.used);
    write("queue_waiting", "What a queue's jobs wait for", |share| &share.waiting);
    write("queue_deserved", "A queue's fair share", |share| &share.deserved);
}
