//! Why a job waits, from the code that places; and how its instances came to their hosts, from the
//! log.

mod auction;
mod story;
mod trail;

use std::collections::{BTreeMap, btree_map::Entry};

use auction::Auction;
use orch_api::{Instance, JobDetail, Placed, Waiting, Why, WhyQuery};
use orch_core::{
    AttemptStatus, EvictionReason, Fact, InstanceState, JobEvicted, JobKey, Name, Refusal,
    RefusalKind, Seq, State, spec::JobKind, state::Job,
};
use orch_log::RocksLog;
use orch_projections::{Explainer, Wait};
use story::Story;
use trail::{Trail, unexpected};

/// Of the log, for the answers to all the offers in one explanation.
const MAX_READ_BYTES: usize = 64 << 20;
const SHOWN_CANDIDATES: usize = 8;
const NAMED_HOSTS: usize = 5;
/// Leaving attempts whose eviction is looked up, to see whether it is for the job.
const MAX_EVICTIONS: usize = 256;
/// Up to this many jobs, hosts and attempts, a survey is cheap enough for every `status`.
const SMALL_STATE: usize = 5000;

/// `detail` has all of the job's placed instances.
pub(crate) fn explain(
    store: &RocksLog,
    state: &State,
    detail: JobDetail,
    purged: Option<Seq>,
    query: &WhyQuery,
) -> Result<Why, Refusal> {
    let JobDetail { summary, mut instances, first_seq, phase_seq, .. } = detail;
    let (mut trail, kind, key) = (Trail::new(store), summary.kind, summary.key());
    // A job that runs needs no more explanation than its instances give.
    let ending = (!summary.phase.is_active()).then_some(phase_seq);
    let submission = state.job(&key).map_or(first_seq, |job| job.current().seq);
    let landmarks: Vec<_> = [purged, ending, Some(submission)].into_iter().flatten().collect();
    let story = Story::of(&mut trail, &key).behind(&landmarks)?;
    let mut reader =
        Reader { trail, kind, auctions: BTreeMap::new(), budget_bytes: MAX_READ_BYTES };
    let is_asked = |group: &Name| query.group.as_ref().is_none_or(|asked| asked == group);
    let (mut waiting, mut under_way) = (Vec::new(), Vec::new());
    if let Some(job) = state.job(&summary.key()).filter(|job| job.phase.is_active()) {
        let waits = Explainer::of(state).waits(&job.key).into_iter();
        let explained = waits.filter(|wait| is_asked(&wait.group)).map(|mut wait| {
            wait.reason = wait.reason.or_else(|| job.blocked.get(&wait.group).cloned());
            self::waiting(wait, "there is room for it, and it is next to be offered")
        });
        waiting = explained.collect();
        under_way = on_offer(state, job);
        if !waiting.is_empty() {
            under_way.extend(reader.evictions_for(state, job)?);
        }
    }
    instances.retain(|instance| {
        is_asked(&instance.group)
            && query.index.is_none_or(|index| index == instance.index)
            && (query.host.is_none() || query.host == instance.host)
    });
    instances.sort_by_key(|instance| {
        let has_failed = matches!(instance.state, InstanceState::Failed | InstanceState::Lost);
        (!has_failed, !instance.evicted && instance.message.is_none())
    });
    let placed = instances.iter().take(query.limit).map(|instance| reader.placed(&key, instance));
    let placed = placed.filter_map(Result::transpose).collect::<Result<_, _>>()?;
    Ok(Why { job: summary, story, waiting, under_way, placed, total_placed: instances.len() })
}

pub(crate) fn waiting(wait: Wait, otherwise: &str) -> Waiting {
    Waiting {
        group: wait.group,
        instances: wait.instances,
        needs: wait.each.amounts().collect(),
        reason: wait.reason.unwrap_or_else(|| otherwise.into()),
    }
}

/// Replaces the reasons that were logged when the job began to wait with those that hold now.
pub(crate) fn freshen(detail: &mut JobDetail, state: &State, job: &Job) {
    let size = state.jobs().len() + state.hosts().len() + state.attempts().len();
    if job.blocked.is_empty() || job.message.is_some() || size > SMALL_STATE {
        return;
    }
    let mut reasons = job.blocked.clone();
    for wait in Explainer::of(state).waits(&job.key) {
        if let Some((logged, fresh)) = reasons.get_mut(&wait.group).zip(wait.reason) {
            *logged = fresh;
        }
    }
    for instance in detail.instances.iter_mut().filter(|instance| instance.attempt.is_none()) {
        instance.message = reasons.get(&instance.group).cloned();
    }
    detail.summary.message = reasons.into_values().next();
}

fn on_offer(state: &State, job: &Job) -> Vec<String> {
    let offers = job.offers.iter().filter_map(|id| state.offer(*id));
    let sentences = offers.map(|offer| {
        let count: u32 = offer.first_choices().map(|to| to.count).sum();
        let hosts = listed(offer.first_choices().map(|to| to.host.to_string()).collect());
        format!("{count} on offer to {hosts}; bids are due by {}", offer.deadline)
    });
    sentences.collect()
}

fn listed(mut names: Vec<String>) -> String {
    names.sort();
    names.dedup();
    match names.len().saturating_sub(NAMED_HOSTS) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..NAMED_HOSTS].join(", ")),
    }
}

struct Reader<'a> {
    trail: Trail<'a>,
    kind: JobKind,
    auctions: BTreeMap<Seq, Auction>,
    budget_bytes: usize,
}

impl Reader<'_> {
    /// The victims go unnamed, since they may be of another namespace.
    fn evictions_for(&mut self, state: &State, job: &Job) -> Result<Option<String>, Refusal> {
        use EvictionReason::{Preempted, Reclaimed};
        let leaving = state
            .attempts()
            .filter(|it| it.is_live() && matches!(it.eviction, Some(Preempted | Reclaimed)));
        let mut hosts = Vec::new();
        for attempt in leaving.take(MAX_EVICTIONS) {
            let cause =
                self.trail.eviction_before(attempt.updated_seq)?.and_then(|(_, cause)| cause);
            if let Some(cause) = cause
                && self.trail.event(cause)?.fact.job() == Some(&job.key)
            {
                hosts.push(attempt.host.to_string());
            }
        }
        let count = hosts.len();
        Ok((count > 0).then(|| format!("{count} being evicted to make room, on {}", listed(hosts))))
    }

    fn placed(&mut self, job: &JobKey, instance: &Instance) -> Result<Option<Placed>, Refusal> {
        let (Some(attempt), Some(host), Some(last)) =
            (instance.attempt, &instance.host, instance.changed_seq)
        else {
            return Ok(None);
        };
        let status = AttemptStatus {
            state: instance.state,
            exit_code: instance.exit_code,
            reason: instance.reason,
            message: instance.message.clone(),
            ..AttemptStatus::default()
        };
        let eviction = instance.evicted.then(|| unless_gone(self.trail.eviction_before(last)));
        let trouble = trouble(&status).map(|cause| format!("{}: {cause}", instance.state));
        let mut placed = Placed {
            group: instance.group.clone(),
            index: instance.index,
            host: host.clone(),
            state: instance.state,
            trouble: eviction.transpose()?.flatten().map(|(it, _)| evicted(&it)).or(trouble),
            story: Story::of(&mut self.trail, job).of_instance(last)?,
            offer: None,
            verdict: "the log no longer has its offer".into(),
            candidates: Vec::new(),
            invited: 0,
        };
        if let Some(award) = self.trail.placement_of(attempt)? {
            unless_gone(self.add_auction(&mut placed, award))?;
        }
        Ok(Some(placed))
    }

    fn add_auction(&mut self, placed: &mut Placed, award: Seq) -> Result<(), Refusal> {
        let bid = self.trail.event(award)?.cause.unwrap_or(award);
        let Fact::JobBid(bid) = &self.trail.event(bid)?.fact else {
            return Err(unexpected(bid, "a bid"));
        };
        let offer = bid.offer;
        let auction = match self.auctions.entry(offer) {
            Entry::Occupied(read) => read.into_mut(),
            Entry::Vacant(unread) => {
                unread.insert(Auction::read(&mut self.trail, offer, award, &mut self.budget_bytes)?)
            }
        };
        let mut candidates = auction.candidates(&placed.group, &placed.host);
        (placed.invited, placed.verdict) = (candidates.len(), auction::verdict(&candidates));
        candidates.truncate(SHOWN_CANDIDATES);
        if self.kind == JobKind::System {
            placed.verdict = "a system job runs on every host that qualifies".into();
            candidates.truncate(1);
        }
        (placed.offer, placed.candidates) = (Some(offer), candidates);
        Ok(())
    }
}

/// What retention has removed is left out of an explanation.
fn unless_gone<T: Default>(read: Result<T, Refusal>) -> Result<T, Refusal> {
    match read {
        Err(refusal) if refusal.kind == RefusalKind::NotFound => Ok(T::default()),
        read => read,
    }
}

fn evicted(eviction: &JobEvicted) -> String {
    let (reason, message) = (eviction.reason.as_str().replace('_', " "), &eviction.message);
    let detail = message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    format!("evicted ({reason}){detail}")
}

fn trouble(status: &AttemptStatus) -> Option<String> {
    (status.message.clone())
        .or_else(|| status.obstacle.as_ref().map(ToString::to_string))
        .or_else(|| status.reason.map(|reason| reason.as_str().replace('_', " ")))
        .or_else(|| {
            status.exit_code.filter(|code| *code != 0).map(|code| format!("exit code {code}"))
        })
}
