//! How long simulated hosts and tasks take, and what is assumed where the workload does not say.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{InstanceState, Millis, Name, Timestamp};

use super::{
    ledger::{Mean, Outcome, RunId, Task, TaskKey, tasks_of},
    noted,
    workload::Workload,
};

/// For a task of which nothing at all is known.
const LAST_RESORT: Millis = Millis::seconds(60);

pub(super) struct Timings<'a> {
    workload: &'a Workload,
    /// How many of each task's logged outcomes have come to pass.
    used: BTreeMap<TaskKey, usize>,
    /// The mean run time of each group that has been asked for.
    usual: BTreeMap<(RunId, Name), Option<Millis>>,
    overall: Millis,
    cut_short: BTreeSet<TaskKey>,
    never_run: BTreeSet<TaskKey>,
}

fn mean_run_time<'a>(tasks: impl Iterator<Item = &'a Task>) -> Option<Millis> {
    let mut mean = Mean::default();
    tasks.filter_map(|it| it.outcomes.last()).for_each(|it| mean.add(it.ran));
    mean.get()
}

impl<'a> Timings<'a> {
    pub(super) fn of(workload: &'a Workload) -> Self {
        let mut traced = Mean::default();
        workload.traced.iter().for_each(|ran| traced.add(*ran));
        let overall = traced.get().or_else(|| mean_run_time(workload.logged.tasks.values()));
        Timings {
            workload,
            used: BTreeMap::new(),
            usual: BTreeMap::new(),
            overall: overall.unwrap_or(LAST_RESORT),
            cut_short: BTreeSet::new(),
            never_run: BTreeSet::new(),
        }
    }

    /// A busy cluster answers more slowly, so this is what the offer nearest in time took. After the
    /// last, the log's offers come round again.
    pub(super) fn round_trip(&self, time: Timestamp) -> Millis {
        let all = &self.workload.logged.round_trips;
        let Some((first, last)) = all.keys().next().zip(all.keys().next_back()) else {
            return Millis(0);
        };
        let time = *first + Millis(time.since(*first).0 % (last.since(*first).0 + 1));
        let around = all.range(..time).next_back().into_iter().chain(all.range(time..).next());
        let nearest = around.min_by_key(|(other, _)| other.0.abs_diff(time.0));
        nearest.and_then(|(_, mean)| mean.get()).unwrap_or_default()
    }

    /// The task's own part, such as a download, and a round trip at the pace of that time.
    pub(super) fn launching(&self, task: Option<&TaskKey>, placed: Timestamp) -> Millis {
        let logged = &self.workload.logged;
        match task.and_then(|task| logged.tasks.get(task)?.launch) {
            Some((then, took)) => {
                Millis((took.0 + self.round_trip(placed).0).saturating_sub(self.round_trip(then).0))
            }
            None => logged.launching.get().unwrap_or_default(),
        }
    }

    pub(super) fn stopping(&self) -> Millis {
        self.workload.logged.stopping.get().unwrap_or_default()
    }

    /// Of a batch task's next attempt, if nothing stops it.
    pub(super) fn outcome(&mut self, key: &TaskKey, limit: Option<Millis>) -> Outcome {
        let success = |ran| Outcome {
            ran,
            state: InstanceState::Succeeded,
            exit_code: Some(0),
            reason: None,
        };
        if let Some(ran) = self.workload.traced.get(key.0) {
            return success(*ran);
        }
        let tasks = &self.workload.logged.tasks;
        let outcomes = tasks.get(key).map_or(&[][..], |it| &it.outcomes);
        // A failure is not repeated, or a job that is retried without limit would never end.
        let last = outcomes.last().filter(|it| it.state == InstanceState::Succeeded);
        if let Some(outcome) = outcomes.get(self.used.get(key).copied().unwrap_or(0)).or(last) {
            return *outcome;
        }
        let usual = *self.usual.entry((key.0, key.1.clone())).or_insert_with(|| {
            let of_group = tasks.range(tasks_of(key.0)).filter(|(other, _)| other.1 == key.1);
            mean_run_time(of_group.map(|(_, task)| task))
        });
        let ran = match tasks.get(key).filter(|it| it.has_started) {
            Some(task) => {
                self.cut_short.insert(key.clone());
                task.longest_cut.max(usual.unwrap_or_default())
            }
            None => {
                self.never_run.insert(key.clone());
                usual.or(limit).unwrap_or(self.overall)
            }
        };
        success(limit.map_or(ran, |limit| ran.min(limit)))
    }

    /// An attempt has ended by itself.
    pub(super) fn use_outcome(&mut self, key: &TaskKey) {
        if !self.workload.is_trace() {
            *self.used.entry(key.clone()).or_default() += 1;
        }
    }

    pub(super) fn assumptions(&self) -> impl Iterator<Item = String> {
        let cut_short = "Tasks that never ended by themselves run as long as they did, or for \
                         their group's mean if that is longer";
        let never_run = format!(
            "Tasks that never ran take their group's mean, else their time limit, else {}",
            self.overall
        );
        noted([(self.cut_short.len(), cut_short.into()), (self.never_run.len(), never_run)])
    }
}
