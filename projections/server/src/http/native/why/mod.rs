//! Why a job waits, from the code that places; and how its instances came to their hosts, from the
//! log.

mod auction;
mod event;
mod sentence;
mod story;
mod trail;

use std::collections::{BTreeMap, btree_map::Entry};

use auction::Auction;
pub(crate) use event::explain_event;
use orch_api::{Instance, JobDetail, Placed, Position, Waiting, Why, WhyQuery};
use orch_core::{
    AttemptStatus, Event, Fact, InstanceState, JobEvicted, Name, Refusal, RefusalKind, Seq, State,
    spec::JobKind, state::Job,
};
use orch_log::RocksLog;
use orch_projections::Wait;
use sentence::{Narrator, Sight};
use story::Story;
use trail::{Trail, unexpected};

use crate::runtime::node::Node;

/// Of the log, for the answers to all the offers in one explanation.
const MAX_READ_BYTES: usize = 64 << 20;
const SHOWN_CANDIDATES: usize = 8;
const NAMED_HOSTS: usize = 5;
/// Leaving attempts whose eviction is looked up, to see whether it is for the job.
const MAX_EVICTIONS: usize = 256;
/// Up to this many hosts and attempts of the job, a fresh look is cheap enough for every `status`.
const SMALL_STATE: usize = 5000;

/// `detail` has all of the job's placed instances.
pub(crate) fn explain(
    node: &Node,
    (state, job): (&State, &Job),
    sees: Sight,
    detail: JobDetail,
    purged: Option<Seq>,
    query: &WhyQuery,
) -> Result<Why, Refusal> {
    let JobDetail { summary, mut instances, phase_seq, .. } = detail;
    let (mut trail, narrator) =
        (Trail::new(&node.store), Narrator { state, sees, home: &job.key.namespace });
    // A job that runs needs no more explanation than its instances give.
    let ending = (!summary.phase.is_active()).then_some(phase_seq);
    let versions = job.versions.iter().map(|version| version.seq);
    let orders = job.life.bookmarks.all().iter().copied();
    let landmarks: Vec<_> = versions.chain(orders).chain(ending).chain(purged).collect();
    let story = Story::of(&mut trail, narrator).behind(&landmarks)?;
    let mut reader =
        Reader { trail, narrator, job, auctions: BTreeMap::new(), budget_bytes: MAX_READ_BYTES };
    let is_asked = |group: &Name| query.group.as_ref().is_none_or(|asked| asked == group);
    let (mut waiting, mut under_way) = (Vec::new(), Vec::new());
    if job.phase.is_active() {
        let waits = node.views.explainer(state, query.at, |it| it.waits(&job.key)).into_iter();
        let explained = waits.filter(|wait| is_asked(&wait.group)).map(|mut wait| {
            wait.reason = wait.reason.or_else(|| job.blocked.get(&wait.group).cloned());
            self::waiting(wait, "there is room for it, and it is next to be offered")
        });
        waiting = explained.collect();
        under_way = on_offer(state, job);
        under_way.extend(held_back(job));
        if !waiting.is_empty() {
            let victims =
                node.views.jobs(state, query.at, |it| it.victims().take(MAX_EVICTIONS).collect());
            under_way.extend(reader.evictions_among(victims)?);
        }
    }
    instances.retain(|instance| {
        is_asked(&instance.group)
            && query.index.is_none_or(|index| index == instance.index)
            && (query.host.is_none() || query.host == instance.host)
    });
    instances.sort_by_key(|instance| {
        let has_failed = matches!(instance.state, InstanceState::Failed | InstanceState::Lost);
        let has_a_past = instance
            .attempt
            .and_then(|id| state.attempt(id))
            .is_some_and(|it| !it.bookmarks.all().is_empty());
        (!has_failed, !instance.evicted && instance.message.is_none(), !has_a_past)
    });
    let placed = instances.iter().take(query.limit).map(|instance| reader.placed(instance));
    let placed = placed.filter_map(Result::transpose).collect::<Result<_, _>>()?;
    Ok(Why { job: summary, story, waiting, under_way, placed, total_placed: instances.len() })
}

pub(crate) fn waiting(wait: Wait, otherwise: &str) -> Waiting {
    Waiting {
        group: wait.group,
        instances: wait.instances,
        needs: wait.each.amounts().collect(),
        reason: wait.reason.unwrap_or_else(|| otherwise.into()),
        fits_nowhere: wait.fits_nowhere,
    }
}

/// Replaces the reasons that were logged when the job began to wait with those that hold now.
pub(crate) fn freshen(
    node: &Node,
    detail: &mut JobDetail,
    (state, at): (&State, Option<Position>),
    job: &Job,
) {
    // The past has no view that is kept up.
    let others = at.map_or(0, |_| state.jobs().len() + state.attempts().len());
    let size = state.hosts().len() + job.tally.total() as usize + others;
    if job.blocked.is_empty() || job.message.is_some() || size > SMALL_STATE {
        return;
    }
    let mut reasons = job.blocked.clone();
    for wait in node.views.explainer(state, at, |it| it.waits(&job.key)) {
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

/// Why instances that are still to run ask for no room.
fn held_back(job: &Job) -> Option<String> {
    let (spec, live) = (job.spec(), job.tally.live());
    let rest = spec.instances().checked_sub((job.tally.total() + job.retired_successes()).into());
    let rest = rest.filter(|rest| *rest > 0)?;
    if (1..=live).contains(&spec.scheduling.max_parallel) {
        return Some(format!(
            "{live} placed, which is all that max_parallel allows; {rest} to follow"
        ));
    }
    let followed: Vec<String> = spec.life.followed().map(ToString::to_string).collect();
    (!followed.is_empty()).then(|| {
        format!("{rest} to follow, each once its index has succeeded in {}", listed(followed))
    })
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
    narrator: Narrator<'a>,
    job: &'a Job,
    auctions: BTreeMap<Seq, Auction>,
    budget_bytes: usize,
}

impl Reader<'_> {
    /// The victims go unnamed, since they may be of another namespace.
    fn evictions_among(&mut self, victims: Vec<Seq>) -> Result<Option<String>, Refusal> {
        let mut hosts = Vec::new();
        for last in victims {
            if let Some((eviction, Some(cause))) = self.trail.eviction_before(last)?
                && self.trail.event(cause)?.fact.job() == Some(&self.job.key)
            {
                hosts.push(eviction.host.to_string());
            }
        }
        let count = hosts.len();
        Ok((count > 0).then(|| format!("{count} being evicted to make room, on {}", listed(hosts))))
    }

    fn placed(&mut self, instance: &Instance) -> Result<Option<Placed>, Refusal> {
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
        let story = match self.narrator.state.attempt(attempt) {
            Some(latest) => Story::of(&mut self.trail, self.narrator).of_instance(latest)?,
            None => Vec::new(),
        };
        let mut placed = Placed {
            group: instance.group.clone(),
            index: instance.index,
            host: host.clone(),
            state: instance.state,
            trouble: eviction.transpose()?.flatten().map(|(it, _)| evicted(&it)).or(trouble),
            story,
            tasks: instance.tasks.clone(),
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
        if self.job.spec().kind == JobKind::System {
            placed.verdict = "a system job runs on every host that qualifies".into();
            candidates.truncate(1);
        }
        (placed.offer, placed.candidates) = (Some(offer), candidates);
        Ok(())
    }
}

/// Those of these events that the log still has.
pub(crate) fn logged(
    store: &RocksLog,
    seqs: impl IntoIterator<Item = Seq>,
) -> Result<BTreeMap<Seq, Event>, Refusal> {
    let mut trail = Trail::new(store);
    let events =
        seqs.into_iter().map(|seq| unless_gone(trail.event(seq).map(|it| Some((seq, it.clone())))));
    events.filter_map(Result::transpose).collect()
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
