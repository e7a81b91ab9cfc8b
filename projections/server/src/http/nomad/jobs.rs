//! Reading jobs.

use axum::response::Response;
use orch_core::{
    State,
    state::{Job, JobVersion},
};
use serde_json::{Value, json};

use super::{
    call::{Call, Listing, Seen, not_found, unsupported},
    form::diff,
    source::{self, Source},
    view::{Viewer, deployment, job},
};
use crate::http::extract::{Answer, invalid};

pub(super) async fn list(call: Call) -> Answer<Response> {
    let (listing, has_meta) = (call.listing()?, call.flag("meta")?);
    call.read(move |viewer, state| page(viewer, state, &listing, has_meta, |_| true)).await
}

pub(super) fn page(
    viewer: &Viewer,
    state: &State,
    listing: &Listing,
    has_meta: bool,
    is_wanted: impl Fn(&Job) -> bool,
) -> Seen {
    // Nomad lists a forced run among the periodic ones, and orch names it as a dispatch.
    let scheduled = listing.prefix.strip_suffix("/periodic-");
    let is_forced = |job: &Job| {
        let template = job.spec().origin.as_ref().map(|it| &it.template);
        let template = template.filter(|it| Some(it.as_str()) == scheduled);
        let template = template.and_then(|it| state.job(&job.key.sibling(it)));
        template.is_some_and(|it| it.spec().parameters.is_none())
    };
    let has_prefix = |job: &Job| job.key.name.starts_with(&listing.prefix) || is_forced(job);
    let jobs = viewer.jobs(state).filter(|job| !job.purge && has_prefix(job) && is_wanted(job));
    listing.page_of(
        jobs.map(|job| (format!("{}\n{}", job.key.name, job.key.namespace), job)),
        |job| job::whole(viewer, state, job, job.current()),
        |job| job::stub(viewer, state, job, has_meta),
    )
}

fn judged(viewer: &Viewer, state: &State, job: &Job, version: &JobVersion) -> Value {
    let mut shown = job::whole(viewer, state, job, version);
    shown["Stable"] = deployment::is_stable(viewer, state, job, version).into();
    shown
}

/// Gives a caller who may read secrets the credentials at `part`, a JSON pointer.
async fn read_revealing(
    call: Call,
    part: &str,
    view: impl Fn(&Viewer, &State) -> Seen + Send + Sync + 'static,
) -> Answer<Response> {
    let (index, mut seen) = call.watch(view).await?;
    let shown = seen.as_mut().ok().and_then(|found| found.body.pointer_mut(part));
    if let Some(shown) = shown.filter(|_| call.identity.may_read_secrets()) {
        // One whose secret has been deleted by force stays a reference.
        let _ = source::reveal(&call.node, &call.own_namespace(), shown).await;
    }
    Ok(call.answer(index, seen))
}

pub(super) async fn read(call: Call) -> Answer<Response> {
    let key = call.job()?;
    read_revealing(call, "", move |viewer, state| {
        let job = viewer.job(state, &key)?;
        Ok(judged(viewer, state, job, job.current()).into())
    })
    .await
}

pub(super) async fn summary(call: Call) -> Answer<Response> {
    let key = call.job()?;
    call.read(move |viewer, state| Ok(job::summary(viewer, state, viewer.job(state, &key)?).into()))
        .await
}

pub(super) async fn versions(call: Call) -> Answer<Response> {
    if call.param("diff_tag").is_some() {
        return Err(unsupported("tags of versions", "name the version by its number"));
    }
    let (key, has_diffs, base) = (call.job()?, call.flag("diffs")?, call.number("diff_version")?);
    read_revealing(call, "/Versions", move |viewer, state| {
        let job = viewer.job(state, &key)?;
        let all =
            Vec::from_iter(job.versions.iter().rev().map(|it| judged(viewer, state, job, it)));
        let diffs: Vec<_> = match base.filter(|_| has_diffs) {
            Some::<u64>(number) => {
                let base = all.iter().find(|it| it["Version"] == number);
                let base = base.ok_or_else(|| not_found(&format!("version {number}")))?;
                all.iter().map(|it| diff::of_jobs(base, it)).collect()
            }
            None if has_diffs => all.windows(2).map(|it| diff::of_jobs(&it[1], &it[0])).collect(),
            None => Vec::new(),
        };
        let diffs = Some(diffs).filter(|it| !it.is_empty());
        Ok(json!({"Versions": all, "Diffs": diffs}).into())
    })
    .await
}

pub(super) async fn submission(call: Call) -> Answer<Response> {
    let number: u32 = call.number("version")?.ok_or_else(|| invalid("give the job's `version`"))?;
    let key = call.job()?;
    read_revealing(call, "", move |viewer, state| {
        let version = viewer.job(state, &key)?.version(number.saturating_add(1));
        let source = version.and_then(|it| Source::of(&viewer.node.key(), &it.spec));
        let kept = source.map(|it| it.submission).filter(Value::is_object);
        let mut shown = kept.ok_or_else(|| not_found("job source"))?;
        // Terraform would take the references for a change that it has to undo.
        if !source::concealed_in(&mut shown).is_empty() && !viewer.identity.may_read_secrets() {
            return Err(viewer.identity.may_not("read a job's file that holds credentials"));
        }
        let notes = json!({"JobID": key.name, "Namespace": key.namespace, "Version": number});
        job::extend(&mut shown, notes);
        Ok(shown.into())
    })
    .await
}
