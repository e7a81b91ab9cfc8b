//! From a job in a request to the spec that orch is to run.

use std::{collections::BTreeMap, sync::Arc};

use orch_core::{
    FormatVersion, JobKey, Refusal, State,
    spec::JobSpec,
    state::{Job, JobVersion},
};
use orch_jobfile::{Options, Problem};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    call::{Call, name},
    form::{
        Checked,
        defaults::{completed, inherit},
        field,
        from_spec::MARK,
        is_zero, items, items_mut, take,
    },
    routes,
    source::{self, Source},
    view::{Viewer, job},
};
use crate::{
    ClusterKey,
    http::extract::Answer,
    runtime::{
        prevalidation::{check_count, credentials_key, has, key_for},
        refusals::invalid,
    },
};

/// A request's job, with only the fields that are set.
pub(super) struct Sent {
    pub key: JobKey,
    job: Value,
    warnings: Vec<String>,
}

pub(super) struct Submitted {
    pub spec: Arc<JobSpec>,
    /// With its defaults, as it would be read back.
    pub job: Value,
    pub warnings: String,
}

/// What a request adds to its job.
#[derive(Default)]
pub(super) struct Extras {
    pub submission: Value,
    pub preserves_counts: bool,
    pub preserves_resources: bool,
}

impl Sent {
    pub(super) fn of(call: &Call) -> Result<Sent, Refusal> {
        let given = field(&call.body, "Job");
        if given.is_null() {
            return Err(invalid("Job must be specified"));
        } else if field(given, "Stop") == true {
            return Err(invalid(
                "orch does not support a job with `Stop`; stop it once it is there",
            ));
        } else if !is_zero(field(given, "ParentID")) {
            return Err(invalid("a run cannot be submitted; dispatch or force its parent"));
        }
        let Checked { mut job, unknown } = Checked::of(given).map_err(invalid)?;
        let id = job["ID"].as_str().or(job["Name"].as_str()).or(Some(&*call.id));
        let id = id.filter(|it| !it.is_empty()).ok_or_else(|| invalid("Missing job ID"))?;
        if !call.id.is_empty() && call.id != id {
            return Err(invalid("Job ID does not match name"));
        }
        let named = [field(&call.body, "Namespace").as_str(), job["Namespace"].as_str()];
        let named = [call.param("namespace"), named[0], named[1]];
        let named = named.into_iter().flatten().find(|it| !["", "*"].contains(it));
        let namespace = routes::namespace(&call.identity, named)?;
        let namespace = namespace.unwrap_or_else(|| call.own_namespace());
        let key = JobKey { namespace, name: name(id)? };
        (job["ID"], job["Namespace"]) = (json!(key.name), json!(key.namespace));
        let warnings =
            unknown.iter().map(|it| format!("{it} is no field of a job, and is left out"));
        Ok(Sent { key, job, warnings: warnings.collect() })
    }

    /// A job that was read back has references in the place of its credentials. The caller could
    /// name those secrets in any job.
    pub(super) async fn prepared(mut self, call: &Call, extras: Extras) -> Answer<Submitted> {
        if !call.viewer().reaches(&self.key) {
            return Err(call.identity.may_not(&format!("reach the job {}", self.key)).into());
        }
        source::reveal(&call.node, &self.key.namespace, &mut self.job).await?;
        call.look(move |viewer, state| self.read(viewer, state, extras)).await
    }

    /// Blocks.
    pub(super) fn read(
        mut self,
        viewer: &Viewer,
        state: &State,
        Extras { mut submission, preserves_counts, preserves_resources }: Extras,
    ) -> Result<Submitted, Refusal> {
        let running = viewer.job(state, &self.key).ok();
        let shown = running.map(|it| job::definition(viewer, state, it.spec())).unwrap_or_default();
        let is_service = self.job["Type"].as_str().is_none_or(|it| it == "service");
        let scaled = running.filter(|_| is_service).map_or(&[][..], |it| &it.life.scaled);
        for group in items_mut(&mut self.job, "TaskGroups") {
            let Some(old) = namesake(&shown["TaskGroups"], group) else { continue };
            if preserves_counts {
                group["Count"] = old["Count"].clone();
            } else if group["Count"].is_null()
                && scaled.iter().any(|it| group["Name"] == it.as_str())
            {
                keep_count(group, old["Count"].as_u64().unwrap_or(1));
            }
            for task in items_mut(group, "Tasks").filter(|_| preserves_resources) {
                if let Some(old) = namesake(&old["Tasks"], task) {
                    task["Resources"] = old["Resources"].clone();
                }
            }
        }
        let mut whole = completed(self.job.clone());
        if !whole["Meta"][MARK].is_null() {
            return sent_back(viewer, state, running, whole);
        }
        // The defaults ask for nothing, so the warnings are of the job as it was written.
        let (mut spec, _) = spec_of(&whole)?;
        self.warnings.extend(spec_of(&self.job).map(|(_, warnings)| warnings).unwrap_or_default());

        // Its source is part of the spec, and a retired job that seemed changed would run again.
        let is_retired_under = |key: &ClusterKey| {
            let (mut spec, mut whole, mut submission) =
                (spec.clone(), whole.clone(), submission.clone());
            let credentials = spec.extract_credentials(&credentials_key(key));
            source::conceal(&mut whole, &credentials);
            source::conceal(&mut submission, &credentials);
            spec.source =
                Some(Source { job: uncounted(&whole), submission }.sealed(key, &self.key));
            has(state, &spec)
        };
        let (current, is_retired) =
            (viewer.node.key(), running.is_none() && state.knows(&self.key));
        let former = current.recent().filter(|_| is_retired).find(is_retired_under);
        let naming = former.clone().unwrap_or_else(|| key_for(&viewer.node, state, &spec));
        let credentials = spec.clone().extract_credentials(&credentials_key(&naming));
        check_count(&credentials)?;
        source::conceal(&mut whole, &credentials);
        source::conceal(&mut submission, &credentials);
        if state.format() >= FormatVersion::SECOND {
            let (key, source) =
                (&former.unwrap_or(current), Source { job: uncounted(&whole), submission });
            // A file that has changed only in its comments makes no new version.
            let is_same = |it: &&JobVersion| {
                Source::of(key, &it.spec).is_some_and(|old| old.job == source.job)
            };
            let kept =
                running.map(Job::current).filter(is_same).and_then(|it| it.spec.source.clone());
            spec.source = kept.or_else(|| Some(source.sealed(key, &self.key)));
        }
        Ok(Submitted { spec: spec.into(), job: whole, warnings: listed(&self.warnings) })
    }
}

/// As `orch run` does, within the group's new bounds.
fn keep_count(group: &mut Value, mut count: u64) {
    if let Some(scaling) = group.get_mut("Scaling") {
        // It would otherwise default to the count.
        inherit(scaling, &json!({"Min": 1}));
        let [min, max] = ["Min", "Max"].map(|it| scaling[it].as_u64());
        count = count.min(max.unwrap_or(count)).max(min.unwrap_or(0));
    }
    group["Count"] = count.into();
}

fn namesake<'a>(list: &'a Value, item: &Value) -> Option<&'a Value> {
    items(list).iter().find(|it| it["Name"] == item["Name"])
}

fn uncounted(job: &Value) -> Value {
    let mut job = job.clone();
    items_mut(&mut job, "TaskGroups").for_each(|group| group["Count"] = Value::Null);
    job
}

/// `nomad job start` sends back what it has read. That was only a part of this job, so the whole is
/// taken from the state.
fn sent_back(
    viewer: &Viewer,
    state: &State,
    running: Option<&Job>,
    sent: Value,
) -> Result<Submitted, Refusal> {
    let plain = |job: &Value| Checked::of(job).map(|it| uncounted(&completed(it.job))).ok();
    let is_same = |it: &&Job| plain(&job::definition(viewer, state, it.spec())) == plain(&sent);
    let running = running.filter(is_same).ok_or_else(|| {
        invalid(format!(
            "this is a partial view of a job (it has the meta key {MARK}), and the rest of the job \
             would be lost; submit its own file"
        ))
    })?;
    let mut spec = JobSpec::clone(running.spec());
    for group in items(&sent["TaskGroups"]) {
        let count = u32::deserialize(&group["Count"]).map_err(|_| invalid("Count is too large"))?;
        let own = group["Name"].as_str().and_then(|name| spec.groups.get_mut(name));
        own.into_iter().for_each(|own| own.count = count);
    }
    Ok(Submitted { spec: spec.into(), job: sent, warnings: String::new() })
}

/// With its warnings.
fn spec_of(job: &Value) -> Result<(JobSpec, Vec<String>), Refusal> {
    let mut job = job.clone();
    // So that it is known for a Nomad job even without any.
    job["TaskGroups"] = take(&mut job, "TaskGroups").unwrap_or_else(|| json!([]));
    let text = format!("{:#}", json!({"Job": job}));
    let told = |problems: &[Problem]| Vec::from_iter(problems.iter().map(|it| located(&text, it)));
    match orch_jobfile::read_with("job.json", text.as_bytes(), &Options::default()) {
        Ok(mut contents) => {
            let spec = contents.jobs.pop().ok_or_else(|| invalid("Job must be specified"))?;
            Ok((spec, told(&contents.warnings)))
        }
        Err(problems) => Err(invalid(listed(&told(&problems.0)))),
    }
}

/// The client has never seen this text, so a problem's line gives way to the names around it.
fn located(text: &str, problem: &Problem) -> String {
    const LABELLED: [(&str, &str); 2] = [("\"TaskGroups\": [", "group"), ("\"Tasks\": [", "task")];
    let lines = Vec::from_iter(text.lines());
    let indent = |at: usize| lines[at].len() - lines[at].trim_start().len();
    let (mut names, mut inner) = (BTreeMap::new(), problem.line.clamp(1, lines.len()) - 1);
    while let Some(outer) = (0..inner).rfind(|at| indent(*at) < indent(inner)) {
        if let Some((_, kind)) = LABELLED.iter().find(|(list, _)| lines[outer].trim() == *list) {
            let name = lines.get(inner + 1).and_then(|it| it.trim().strip_prefix("\"Name\": "));
            names.extend(name.map(|it| (outer, format!("{kind} {}: ", it.trim_end_matches(',')))));
        }
        inner = outer;
    }
    let advice = problem.suggestion.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
    format!("{}{}{advice}", String::from_iter(names.into_values()), problem.message)
}

fn listed(lines: &[String]) -> String {
    match lines {
        [only] => only.clone(),
        _ => Vec::from_iter(lines.iter().map(|line| format!("* {line}"))).join("\n"),
    }
}
