//! The cluster is one region. A request for another is meant for another cluster, unless it is
//! about a job whose file names that region: such a job runs where it is sent.

use axum::http::Method;
use orch_core::spec::JobSpec;

use super::{call::Call, form::field};

pub(super) const REGION: &str = "global";

/// The region that a request asks for, if it is not to be answered here. `route` has its `*`.
pub(super) fn foreign<'a>(call: &'a Call, route: &str) -> Option<&'a str> {
    let mut asked = [call.param("region"), field(&call.body, "Region").as_str()].into_iter();
    asked.find_map(|it| it.filter(|it| !["", REGION].contains(it) && !is_here(call, route, it)))
}

fn is_here(call: &Call, route: &str, region: &str) -> bool {
    let reads = call.parts.method == Method::GET;
    match route {
        "jobs" | "validate/job" | "job/*" | "job/*/plan" if takes_a_job(call) => {
            field(field(&call.body, "Job"), "Region") == region
        }
        // Nomad forwards none of these.
        "regions" | "jobs/parse" => true,
        _ if route.starts_with("agent/") => true,
        // `nomad job run` follows its job with these. Another cluster's IDs are not found.
        _ if route.starts_with("evaluation/") || route.starts_with("deployment/") => reads,
        _ if route.starts_with("job/*") => {
            let fold = call.node.committed();
            let job = call.job().and_then(|key| call.viewer().job(&fold.state, &key));
            // nomad-pack asks for a job before it registers it.
            job.map_or(reads && route == "job/*", |job| names(job.spec(), region))
        }
        _ => false,
    }
}

fn takes_a_job(call: &Call) -> bool {
    [Method::PUT, Method::POST].contains(&call.parts.method)
}

/// That variable is all that the reader makes of a file's `region`.
fn names(spec: &JobSpec, region: &str) -> bool {
    let mut tasks = spec.groups.values().flat_map(|group| group.tasks.values());
    tasks.any(|task| task.env.get("NOMAD_REGION").is_some_and(|own| own == region))
}
