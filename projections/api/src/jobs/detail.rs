//! A job with its instances, a page at a time. Instances that were never placed cost nothing until
//! a page holds them.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{
    AttemptId, EndReason, Hash, InstanceState, Millis, Name, Seq, State,
    spec::JobKind,
    state::{Attempt, Job, RuleChange},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Instance, JobSummary};

/// The most instances in one reply.
pub const MAX_PAGE_INSTANCES: usize = 5000;
/// Of failures, and the instances that are named for each.
const MAX_CAUSES: usize = 50;
const MAX_EXAMPLES: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DetailQuery {
    pub namespace: Name,
    /// How many instances to skip, in the order of group and index.
    pub offset: usize,
    /// At most [`MAX_PAGE_INSTANCES`].
    #[schemars(range(max = MAX_PAGE_INSTANCES))]
    pub limit: usize,
    /// Only instances whose latest attempt has an event at or after this `seq`, also those that an
    /// update has removed. With 0, all that were placed.
    pub changed_from: Option<Seq>,
    /// Only the instance of which this is the latest attempt.
    pub attempt: Option<AttemptId>,
    /// Only the instances in this state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<InstanceState>,
    /// Answer from the state just after this event, or at this time.
    pub at: Option<crate::Position>,
    /// Ask the hosts what each running task uses.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub usage: bool,
    /// Add the failures of all instances, by their cause.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failures: bool,
}

impl Default for DetailQuery {
    fn default() -> Self {
        DetailQuery {
            namespace: Name::DEFAULT,
            offset: 0,
            limit: MAX_PAGE_INSTANCES,
            changed_from: None,
            attempt: None,
            state: None,
            at: None,
            usage: false,
            failures: false,
        }
    }
}

impl DetailQuery {
    fn is_filtered(&self) -> bool {
        self.changed_from.is_some() || self.attempt.is_some()
    }

    fn page<T>(&self, all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        all.skip(self.offset).take(self.limit)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobDetail {
    #[serde(flatten)]
    pub summary: JobSummary,
    pub spec_hash: Hash,
    /// Its first submission.
    pub first_seq: Seq,
    /// The event that began its phase.
    pub phase_seq: Seq,
    #[serde(default)]
    pub groups: BTreeMap<Name, Group>,
    /// How many instances the job has, on all pages and whatever the filters.
    #[serde(default)]
    pub total: usize,
    /// How many of them are in the `state` that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matching: Option<usize>,
    pub instances: Vec<Instance>,
    /// If they were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failures>,
    /// If it has a schedule or parameters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<crate::TemplateDetail>,
}

/// A group of the job's current version.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// 0 in a template, and in a system job, which has the instances that were placed.
    pub count: u32,
    /// It is of a batch job that runs on every host, and its `count` is 0 too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub every_host: bool,
    pub tasks: Vec<Name>,
    /// How long one of its instances may take to come up.
    #[serde(default)]
    pub progress_deadline_ms: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaling: Option<crate::GroupScaling>,
}

/// For each group: how many instances are wanted, and the indexes of those beyond them.
type Layout<'a> = BTreeMap<&'a Name, (u32, BTreeSet<u32>)>;

impl JobDetail {
    pub fn of(state: &State, job: &Job, query: &DetailQuery) -> Self {
        let is_system = job.spec().is_per_host();
        let groups = job.spec().groups.iter().map(|(name, group)| {
            let count = if is_system || job.spec().is_template() { 0 } else { group.count };
            (
                name.clone(),
                Group {
                    count,
                    every_host: job.spec().scheduling.every_host,
                    tasks: group.tasks.keys().cloned().collect(),
                    progress_deadline_ms: group.life.update.progress_deadline_ms,
                    scaling: crate::GroupScaling::of(job, name),
                },
            )
        });
        let mut detail = JobDetail {
            summary: JobSummary::of(job).with_runs(state),
            spec_hash: job.current().spec_hash,
            first_seq: job.id,
            phase_seq: job.phase_seq,
            groups: groups.collect(),
            total: 0,
            matching: None,
            instances: Vec::new(),
            failures: Vec::new(),
            template: crate::TemplateDetail::of(state, job),
        };
        let mut layout = Layout::new();
        for name in job.versions.iter().flat_map(|version| version.spec.groups.keys()) {
            layout.entry(name).or_insert_with(|| {
                let count = detail.count_of(name);
                // What an update has removed is shown only until it has ended.
                let beyond = state.attempts_of_group_from(job, name, count);
                let is_listed = |host: &Name| state.host(host).is_some_and(|it| !it.removed);
                let shown = beyond.filter(|it| it.is_live() || (is_system && is_listed(&it.host)));
                (count, shown.map(|attempt| attempt.index).collect())
            });
        }
        detail.total = size_of_layout(&layout);
        let changes: BTreeMap<_, _> =
            layout.keys().filter_map(|it| Some((*it, RuleChange::in_rollout(job, it)?))).collect();
        let placed = |attempt: &Attempt| {
            let mut instance = Instance::of(job, attempt);
            instance.outdated |=
                changes.get(&attempt.group).is_some_and(|it| it.displaces(state, attempt));
            instance
        };
        let instance = |(group, index): (&Name, u32)| match state
            .attempts_of_instance(job, group, index)
            .last()
        {
            Some(attempt) => placed(attempt),
            None if job.has_retired_result(group, index) => Instance::retired(group, index),
            None => Instance {
                message: job.blocked.get(group).cloned(),
                ..Instance::unplaced(job.phase, group, index)
            },
        };
        let state_of =
            |group: &Name, index| match state.attempts_of_instance(job, group, index).next_back() {
                Some(attempt) => attempt.status.state,
                None if job.has_retired_result(group, index) => InstanceState::Succeeded,
                None => Instance::unplaced_state(job.phase),
            };
        if query.is_filtered() {
            detail.instances = query.page(matching(state, job, query)).map(placed).collect();
        } else {
            let page;
            (page, detail.matching) = page_of_layout(&layout, query, state_of);
            detail.instances = page.into_iter().map(instance).collect();
        }
        if query.failures {
            let ended = state.attempts_of_job(job).filter(|it| !it.is_live() && job.counts(it));
            let others = ended.filter(|it| it.status.state != InstanceState::Succeeded);
            detail.failures = Failures::among(others.map(|it| Instance::of(job, it)));
        }
        // A follower reads every instance, and history keeps all that it is given.
        let is_sparing = query.changed_from.is_some();
        let listed = detail.instances.iter_mut().filter(|it| !is_sparing || it.has_failed());
        for instance in listed.chain(detail.failures.iter_mut().flat_map(|it| &mut it.examples)) {
            let version = instance.version.unwrap_or(job.current().number);
            instance.item = job.items_of(version, &instance.group).and_then(|items| {
                Some(items.line_of(&state.item(&job.key, items, instance.index)?))
            });
        }
        detail
    }

    /// All that there is to keep of a finished job: [`JobDetail::page`] gives back the rest.
    pub fn of_placed(state: &State, job: &Job) -> Self {
        let all = DetailQuery { limit: usize::MAX, changed_from: Some(0), ..Default::default() };
        let mut detail = JobDetail::of(state, job, &all);
        let groups = job.life.retired_results.iter().flat_map(|results| &results.groups);
        let retired = groups.flat_map(|(group, indexes)| {
            indexes.iter().cloned().flatten().map(move |index| Instance::retired(group, index))
        });
        detail.fill_from(retired.collect());
        detail
    }

    /// A page of what [`JobDetail::of_placed`] gave, in which every attempt counts as changed last.
    pub fn page(mut self, query: &DetailQuery) -> Self {
        let placed = std::mem::take(&mut self.instances);
        if query.failures {
            self.failures = Failures::among(placed.iter().filter(|it| !it.outdated).cloned());
        }
        if query.is_filtered() {
            let has_changed = query.changed_from.is_none_or(|seq| seq <= self.summary.changed_seq);
            let matches = |instance: &Instance| {
                has_changed
                    && query.state.is_none_or(|state| instance.state == state)
                    && instance.attempt.is_some_and(|own| query.attempt.is_none_or(|id| own == id))
            };
            self.instances = query.page(placed.into_iter().filter(matches)).collect();
            return self;
        }
        let counts = self.groups.iter().map(|(name, group)| (name, (group.count, BTreeSet::new())));
        let mut layout: Layout = counts.collect();
        for beyond in placed.iter().filter(|placed| placed.index >= self.count_of(&placed.group)) {
            layout.entry(&beyond.group).or_default().1.insert(beyond.index);
        }
        let phase = self.summary.phase;
        let find = |group: &Name, index| {
            let found = placed.binary_search_by_key(&(group, index), |at| (&at.group, at.index));
            found.ok().map(|at| &placed[at])
        };
        let instance = |(group, index): (&Name, u32)| {
            find(group, index).cloned().unwrap_or_else(|| Instance::unplaced(phase, group, index))
        };
        let (page, matching) = page_of_layout(&layout, query, |group, index| {
            find(group, index).map_or(Instance::unplaced_state(phase), |it| it.state)
        });
        let total = size_of_layout(&layout);
        let instances = page.into_iter().map(instance).collect();
        JobDetail { total, matching, instances, ..self }
    }

    /// Adds the instances of an earlier reading that this one, of changes alone, does not replace.
    pub fn fill_from(&mut self, earlier: Vec<Instance>) {
        let all = earlier.into_iter().chain(self.instances.drain(..));
        let latest: BTreeMap<_, _> = all.map(|one| ((one.group.clone(), one.index), one)).collect();
        self.instances = latest.into_values().collect();
        self.drop_removed();
    }

    fn drop_removed(&mut self) {
        let mut instances = std::mem::take(&mut self.instances);
        instances.retain(|instance| {
            self.summary.kind == JobKind::System
                || self.groups.get(&instance.group).is_some_and(|group| group.every_host)
                || !instance.state.has_ended()
                || instance.index < self.count_of(&instance.group)
        });
        self.instances = instances;
    }

    fn count_of(&self, group: &Name) -> u32 {
        self.groups.get(group).map_or(0, |group| group.count)
    }
}

/// The latest attempts that pass the query's filters.
fn matching<'a>(
    state: &'a State,
    job: &Job,
    query: &DetailQuery,
) -> impl Iterator<Item = &'a Attempt> {
    let named = query.attempt.and_then(|id| state.attempt(id)).filter(|one| one.job == job.key);
    let all = query.attempt.is_none().then(|| state.attempts_of_job(job));
    let (from, only) = (query.changed_from.unwrap_or(0), query.state);
    let attempts = named.into_iter().chain(all.into_iter().flatten()).map(|attempt| &**attempt);
    attempts.filter(move |attempt| {
        !attempt.superseded
            && attempt.updated_seq >= from
            && only.is_none_or(|only| attempt.status.state == only)
    })
}

fn size_of_layout(layout: &Layout) -> usize {
    layout.values().map(|(count, beyond)| *count as usize + beyond.len()).sum()
}

/// Also gives how many instances are in the state that the query asks for, if it asks for one.
fn page_of_layout<'a>(
    layout: &Layout<'a>,
    query: &DetailQuery,
    state_of: impl Fn(&Name, u32) -> InstanceState,
) -> (Vec<(&'a Name, u32)>, Option<usize>) {
    if let Some(only) = query.state {
        let all = layout.iter().flat_map(|(group, (count, beyond))| {
            (0..*count).chain(beyond.iter().copied()).map(move |index| (*group, index))
        });
        let found: Vec<_> = all.filter(|(group, index)| state_of(group, *index) == only).collect();
        return (query.page(found.iter().copied()).collect(), Some(found.len()));
    }
    let (mut page, mut to_skip) = (Vec::new(), query.offset);
    for (group, (count, beyond)) in layout {
        let indexes = (0..*count).chain(beyond.iter().copied()).skip(to_skip);
        page.extend(indexes.take(query.limit - page.len()).map(|index| (*group, index)));
        to_skip = to_skip.saturating_sub(*count as usize + beyond.len());
    }
    (page, None)
}

/// Instances that failed alike.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failures {
    pub reason: Option<EndReason>,
    /// None if there is a reason.
    pub exit_code: Option<i32>,
    pub count: u32,
    /// The host that they all ran on, if there is one.
    pub host: Option<Name>,
    /// The first few.
    pub examples: Vec<Instance>,
}

impl Failures {
    /// The most frequent first.
    fn among(instances: impl Iterator<Item = Instance>) -> Vec<Failures> {
        let mut causes: BTreeMap<_, Failures> = BTreeMap::new();
        for instance in instances.filter(Instance::has_failed) {
            let (reason, host) = (instance.reason, instance.host.clone());
            let exit_code = instance.exit_code.filter(|_| reason.is_none());
            let first = Failures { reason, exit_code, count: 0, host, examples: Vec::new() };
            let alike = causes.entry((reason.map(|it| it.as_str()), exit_code)).or_insert(first);
            alike.count += 1;
            alike.host.take_if(|host| Some(&*host) != instance.host.as_ref());
            alike.examples.extend((alike.examples.len() < MAX_EXAMPLES).then_some(instance));
        }
        let mut all: Vec<Failures> = causes.into_values().collect();
        all.sort_by_key(|it| std::cmp::Reverse(it.count));
        all.truncate(MAX_CAUSES);
        all
    }
}

impl Instance {
    pub fn has_failed(&self) -> bool {
        matches!(self.state, InstanceState::Failed | InstanceState::Lost)
    }
}
