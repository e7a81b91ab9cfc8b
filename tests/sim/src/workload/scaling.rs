//! A service that scales by its load, and a load that jumps about or cannot be measured.

use std::sync::Arc;

use orch_core::{
    Command, JobKey, LoadReport, Millis, Name, State,
    spec::{
        Aggregate, JobKind, JobSpec, Metric, Number, Scaling, ScalingRule, Strategy, UsageMetric,
    },
};

use super::lifecycle;
use crate::{names::name, timeline::Timeline};

pub(crate) fn commands(state: &State, time: &mut Timeline) -> Vec<Command> {
    let key = JobKey { namespace: Name::DEFAULT, name: name("scaled") };
    let job = state.job(&key).filter(|job| job.phase.is_active());
    let Some(job) = job.filter(|_| time.rng.u32(..12) > 0) else {
        return vec![Command::submit(Arc::new(service(key.name, time)), false)];
    };
    let group = name("main");
    let attempts = state.attempts_of_job(job).filter(|it| it.is_healthy() && !job.is_surplus(it));
    let healthy = (attempts.count() as u32).min(job.spec().groups[&group].count);
    let metric = match time.pick(&[0.0, 20.0, 50.0, 90.0, 400.0, -1.0]) {
        ..0.0 => Err("a host does not answer".into()),
        value => Ok(vec![Number(value)]),
    };
    let version = job.current().number;
    let load = LoadReport { job: key, group, version, healthy, metrics: vec![metric] };
    // As a server repeats it while the load stays.
    vec![Command::ReportLoad(Box::new(load)); time.pick(&[1, 4])]
}

fn service(job: Name, time: &mut Timeline) -> JobSpec {
    let command = vec!["serve".into(), time.fresh_id().to_string()];
    let mut spec = JobSpec::of_one_task(name("main"), JobKind::Service, command);
    let metric = Metric::Usage { of: UsageMetric::Cpu, across: Aggregate::Avg };
    let target = Strategy::Target { value: Number(50.0), tolerance: Scaling::TOLERANCE };
    let scaling = Scaling {
        rules: vec![ScalingRule::new(metric, target)],
        cooldown_ms: Millis::seconds(2),
        ..Scaling::between(1, 4)
    };
    for group in spec.groups.values_mut() {
        group.count = 2;
        group.life.update = lifecycle::strategy(JobKind::Service, time);
        group.life.scaling = Some(Box::new(scaling.clone()));
    }
    JobSpec { name: job, ..spec }
}
