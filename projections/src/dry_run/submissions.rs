//! Jobs that are submitted together: their order, and whether the leader would take them all.

use std::collections::BTreeSet;

use orch_core::{
    Command, JobKey, Name, Refusal, RefusalKind, Request, State,
    spec::{JobSpec, submission_order},
};

use crate::{
    Settings, commands::decide, controllers::lifecycle::dependencies, engine::context::Context,
};

/// One job's submission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Turn {
    /// Among the requests.
    pub position: usize,
    pub job: JobKey,
    /// The jobs among them that it depends on.
    pub after: Vec<Name>,
    /// It runs anew because this one does, or has since the job began.
    pub stale_for: Option<Name>,
}

/// Decides the submissions on a fork of the state, each after those that it depends on.
pub fn rehearse(
    state: &State,
    settings: &Settings,
    requests: &[Request],
) -> Result<Vec<Turn>, Refusal> {
    let invalid = |message| Refusal::new(RefusalKind::Invalid, message);
    let (mut specs, mut keys) = (Vec::<&JobSpec>::new(), BTreeSet::new());
    for request in requests {
        let Command::SubmitJob { spec, .. } = &request.command else {
            return Err(invalid("only submissions can be checked together".into()));
        };
        if !keys.insert(spec.key()) {
            return Err(invalid(format!("{} is among the jobs twice", spec.key())));
        }
        specs.push(spec);
    }
    let unfinished = |key: &JobKey| {
        state.job(key).filter(|job| !job.phase.is_finished()).map(|job| job.spec().as_ref())
    };
    let order = submission_order(&specs, unfinished).map_err(invalid)?;

    let mut context = Context::new(state.clone(), state.time());
    context.limit_jobs(settings.max_jobs, settings.max_jobs_bytes);
    let turn = |position: usize| {
        let (spec, job) = (specs[position], specs[position].key());
        let mut after = spec.life.depends_on.clone();
        after.retain(|name| keys.contains(&job.sibling(name)));
        let had_results = context
            .state()
            .job(&job)
            .is_none_or(|it| it.tally.total() > 0 || it.retired_successes() > 0);
        let stale_for =
            dependencies::stale_for(context.state(), spec, &after).filter(|_| had_results).cloned();
        let mut request = Request { key: None, ..requests[position].clone() };
        if let Command::SubmitJob { after: named, .. } = &mut request.command {
            named.clone_from(&after);
        }
        decide(&mut context, &request)
            .map_err(|refusal| Refusal::new(refusal.kind, format!("{job}: {refusal}")))?;
        context.seal();
        Ok(Turn { position, job, after, stale_for })
    };
    order.into_iter().map(turn).collect()
}
