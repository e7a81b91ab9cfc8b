//! The series that name a job. Their number is bounded, whatever the number of jobs.

use std::collections::VecDeque;

use orch_core::{JobPhase, Name, RolloutState, Timestamp, metrics::Exposition, state::Job};

use super::job_index::{Class, JobIndex};

/// How many groups get series on one page, for each class of job.
const BUDGETS: [(Class, &str, usize); 2] =
    [(Class::Lasting, "lasting", 5000), (Class::Batch, "batch", 1000)];

/// Of one namespace, or of all.
pub fn write_job_metrics(page: &mut Exposition, index: &JobIndex, namespace: Option<&Name>) {
    let mut jobs = Vec::new();
    let mut family =
        page.gauge("jobs_without_series", "Jobs beyond the limit of series, by class.");
    for (class, word, budget) in BUDGETS {
        let (chosen, left_out) = choose(index, namespace, class, budget);
        family.sample(&[("class", word)], left_out as u64);
        jobs.extend(chosen);
    }
    let (templates, jobs): (Vec<_>, Vec<_>) = jobs.iter().partition(|it| it.spec().is_template());
    write_groups(page, index, &jobs);
    write_rollouts(page, &jobs);
    write_schedules(page, index, &templates);
}

/// Namespaces take turns, each with its oldest job, so that a flood of new jobs displaces no other
/// team's. Also gives how many jobs are left out.
fn choose<'a>(
    index: &'a JobIndex,
    namespace: Option<&'a Name>,
    class: Class,
    mut budget: usize,
) -> (Vec<&'a Job>, usize) {
    let lists = index.within(namespace).map(|it| it.measured[class as usize].values());
    let mut turns: VecDeque<_> = lists.collect();
    let (all, mut chosen) = (turns.iter().map(|it| it.len()).sum::<usize>(), Vec::new());
    while let Some(mut list) = turns.pop_front() {
        let job = list.next().and_then(|key| index.state.job(key));
        if let Some(job) = job.filter(|job| job.spec().groups.len() <= budget) {
            budget -= job.spec().groups.len();
            chosen.push(job.as_ref());
            turns.push_back(list);
        }
    }
    let left_out = all - chosen.len();
    (chosen, left_out)
}

/// Prometheus takes `job` for the target that it scrapes.
fn labels(job: &Job) -> [(&str, &str); 2] {
    [("namespace", &job.key.namespace), ("job_name", &job.key.name)]
}

fn write_groups(page: &mut Exposition, index: &JobIndex, jobs: &[&Job]) {
    let groups = jobs.iter().flat_map(|job| job.spec().groups.keys().map(move |it| (*job, it)));
    let rows = groups.map(|(job, group)| {
        let ([namespace, name], counts) = (labels(job), index.group(&job.key, group));
        let kind = job.spec().kind;
        let is_meant_to_run =
            job.phase.is_active() || matches!(job.phase, JobPhase::Restarting | JobPhase::Failed);
        let wanted = match kind {
            _ if !is_meant_to_run => 0,
            _ if job.spec().is_per_host() => counts.placed as u64,
            _ => job.spec().groups[group].count.into(),
        };
        let restarts = job.life.restarts.get(group).copied().unwrap_or(0);
        let values =
            [wanted, counts.running as u64, job.group_tally(group).healthy.into(), restarts];
        ([namespace, name, ("group", group.as_str()), ("kind", kind.as_str())], values)
    });
    let rows: Vec<_> = rows.collect();
    let families = [
        ("job_wanted_instances", "A group's count; 0 while its job is suspended or ending."),
        ("job_running_instances", "A group's instances that run."),
        ("job_healthy_instances", "Those that pass their checks, and have not been told to stop."),
        ("job_restarts_total", "A group's restarts in place, and attempts after a failed one."),
    ];
    for (column, (name, help)) in families.into_iter().enumerate() {
        let mut family = if name.ends_with("_total") {
            page.counter(name, help)
        } else {
            page.gauge(name, help)
        };
        rows.iter().for_each(|(labels, values)| family.sample(labels, values[column]));
    }
}

fn write_rollouts(page: &mut Exposition, jobs: &[&Job]) {
    let mut family = page.gauge("job_rollout_state", "1 for the state of a job's last rollout.");
    for (job, rollout) in jobs.iter().filter_map(|job| Some((job, job.rollout()?))) {
        let is_undone = rollout.reverts.is_some() && rollout.state == RolloutState::Succeeded;
        let state = if is_undone { "reverted" } else { rollout.state.as_str() };
        let [namespace, name] = labels(job);
        family.sample(&[namespace, name, ("state", state)], 1);
    }
}

fn write_schedules(page: &mut Exposition, index: &JobIndex, templates: &[&Job]) {
    let runs = || templates.iter().filter_map(|job| Some((job, index.state.runs().of(&job.key)?)));
    let mut family = page
        .gauge("schedule_last_success_timestamp_seconds", "When a template's run last completed.");
    for (job, runs) in runs() {
        runs.last_success.iter().for_each(|time| family.sample_thousandths(&labels(job), time.0));
    }
    let mut family = page.gauge(
        "schedule_success_due_timestamp_seconds",
        "The second tick after the last success, or after the schedule came in force.",
    );
    for (job, runs) in runs() {
        let second_tick = || -> Option<Timestamp> {
            let calendar = runs.schedule.as_ref()?.calendar().ok()?;
            calendar.next(calendar.next(runs.last_success.max(runs.scheduled_since)?)?)
        };
        second_tick().iter().for_each(|time| family.sample_thousandths(&labels(job), time.0));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use orch_core::{Actor, Event, Fact, JobStopped, JobSubmitted, State, spec::JobSpec};

    use super::*;
    use crate::View;

    fn apply(state: &mut State, fact: impl Into<Fact>) {
        let event = Event::new(Actor::LEADER, fact);
        state.apply(Timestamp(1), &event).unwrap();
    }

    #[test]
    fn a_flood_of_jobs_adds_no_series_and_displaces_no_other_namespace() {
        let (mut state, mut index) = (State::default(), JobIndex::default());
        let model =
            JobSpec::of_one_task(Name::DEFAULT, orch_core::spec::JobKind::Batch, vec!["x".into()]);
        let (hash, mut keys) = (model.hash(), Vec::new());
        for (namespace, number) in (0..1200).map(|it| ("flood", it)).chain([("late", 0)]) {
            let (namespace, name) =
                (namespace.parse().unwrap(), format!("j{number}").parse().unwrap());
            let spec = JobSpec { namespace, name, ..model.clone() };
            keys.push(spec.key());
            apply(&mut state, JobSubmitted::of(Arc::new(spec), hash, 1));
        }
        let mut scrape = |state: &State| {
            let mut page = Exposition::default();
            index.advance(state);
            write_job_metrics(&mut page, &index, None);
            page.finish()
        };
        let page = scrape(&state);
        assert_eq!(page.matches("orch_job_wanted_instances{").count(), 1000);
        assert!(page.contains("orch_jobs_without_series{class=\"batch\"} 201\n"));
        assert!(
            page.contains("\"late\"") && page.contains("\"j998\"") && !page.contains("\"j999\"")
        );

        keys.into_iter().for_each(|job| apply(&mut state, JobStopped { job }));
        assert!(!scrape(&state).contains("job_name"));
    }
}
