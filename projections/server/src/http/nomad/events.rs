//! The event stream. It folds the log on from the client's index, and tells what each record has
//! changed in Nomad's view of the state.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    time::Duration,
};

use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use orch_api::Position;
use orch_core::{
    JobKey, Refusal, State,
    state::{Change, Host, Job, TokenAction},
};
use orch_record::Fold;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    call::{Call, unsupported},
    discovery,
    view::{
        Viewer,
        allocation::Allocation,
        deployment::{Deployment, RUNNING},
        evaluation::Evaluation,
        job, node,
    },
};
use crate::{
    http::{
        access::Scope,
        extract::{Answer, ApiError},
        off_thread, pools,
    },
    runtime::refusals::{invalid, storage},
};

const TOPICS: [&str; 6] = ["Job", "Evaluation", "Allocation", "Deployment", "Node", "Service"];
const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);
/// A deployment can end by the passing of time alone.
const TICK: Duration = Duration::from_millis(500);
const PAGE_BYTES: usize = 128 * 1024;

struct Follower {
    viewer: Viewer,
    /// Each with a key, or `*`.
    topics: Vec<(&'static str, String)>,
    state: State,
    next_record: u64,
    /// The evaluations and deployments that are under way, as they were last told.
    open: BTreeMap<JobKey, BTreeMap<String, Value>>,
    services: Vec<Value>,
    /// Those of the batch that is being made.
    events: Vec<Value>,
}

pub(super) async fn stream(call: Call) -> Answer<Response> {
    let (mut viewer, mut topics) = (call.viewer(), Vec::new());
    let asked = call.query.iter().filter(|(key, _)| key == "topic").map(|(_, it)| it.as_str());
    for asked in Some(Vec::from_iter(asked)).filter(|it| !it.is_empty()).unwrap_or(vec!["*"]) {
        let (name, key) = asked.split_once(':').unwrap_or((asked, "*"));
        let named = Vec::from_iter(TOPICS.into_iter().filter(|it| [*it, "*"].contains(&name)));
        if named.is_empty() {
            let instead = format!("it has {}", TOPICS.join(", "));
            return Err(unsupported(&format!("the topic {name:?}"), &instead));
        }
        let before = topics.len();
        let allowed = named.into_iter().filter(|topic| match *topic {
            "Service" => viewer.may(Some(TokenAction::Discovery), Scope::AllJobs),
            _ => viewer.may(None, Scope::OwnJobs),
        });
        topics.extend(allowed.map(|topic| (topic, key.to_owned())));
        if topics.len() == before {
            return Err(call.identity.may_not(&format!("follow the topic {name}")).into());
        }
    }
    viewer.is_replaying = true;
    let (from, commits) = (call.number("index")?.unwrap_or(0), call.node.commits());
    let follower = off_thread(move || Follower::starting(viewer, topics, from)).await?;
    let held_to = call.identity.namespace().cloned();
    let lines =
        stream::try_unfold((follower, commits, true), move |(follower, mut commits, is_first)| {
            pools::on_behalf_of(held_to.clone(), async move {
                let next = follower.lines(&mut commits, is_first).await;
                let (follower, lines) =
                    next.map_err(|ApiError(refusal)| io::Error::other(refusal))?;
                io::Result::Ok(Some((lines, (follower, commits, false))))
            })
        });
    let headers = call.done(Value::Null)?.headers().clone();
    Ok((headers, [(CONTENT_TYPE, "application/json")], Body::from_stream(lines)).into_response())
}

impl Follower {
    /// With the record that has this index, or the oldest that is kept. From now, for 0.
    fn starting(
        viewer: Viewer,
        topics: Vec<(&'static str, String)>,
        from: u64,
    ) -> Result<Self, Refusal> {
        let (node, mut fold) = (&viewer.node, viewer.node.committed());
        if (1..=fold.head.next_seq).contains(&from) {
            let seq = node.store.oldest().map_err(storage)?.next_seq.max(from - 1);
            let number = node.store.record_at_seq(seq).map_err(storage)?;
            if let Some(record) = node.store.read_blocking(number, 0).map_err(storage)?.first() {
                let before = record.decode().map_err(storage)?.first_seq.checked_sub(1);
                let before = before.map(|seq| node.fold_at(Some(Position::Seq(seq))));
                fold = before.transpose()?.unwrap_or_default();
            }
        }
        let (state, next_record) = (fold.state.clone(), fold.head.records);
        let (open, services, events) = Default::default();
        Ok(Follower { viewer, topics, state, next_record, open, services, events })
    }

    /// Some batches, or else a heartbeat.
    async fn lines(
        mut self,
        commits: &mut watch::Receiver<Arc<Fold>>,
        is_first: bool,
    ) -> Answer<(Self, String)> {
        let heartbeat = Instant::now() + if is_first { Duration::ZERO } else { HEARTBEAT_EVERY };
        loop {
            let end = commits.borrow_and_update().head.records;
            let (moved, lines) = off_thread(move || self.advance(end)).await?;
            self = moved;
            if !lines.is_empty() {
                return Ok((self, lines));
            } else if Instant::now() >= heartbeat {
                return Ok((self, "{}\n".into()));
            } else if self.next_record >= end {
                let wait = if self.open.is_empty() { heartbeat - Instant::now() } else { TICK };
                drop(timeout(wait, commits.changed()).await);
            }
        }
    }

    /// By a page of the records before `end`. Blocks.
    fn advance(mut self, end: u64) -> Result<(Self, String), Refusal> {
        let (mut page, mut lines) = (Vec::new(), String::new());
        if self.next_record < end {
            let store = &self.viewer.node.store;
            page = store.read_blocking(self.next_record, PAGE_BYTES).map_err(storage)?;
            page.truncate((end - self.next_record) as usize);
            if page.is_empty() {
                return Err(invalid("the log no longer has the events that were to follow"));
            }
        }
        for record in page {
            let (record, before) = (record.decode().map_err(storage)?, self.state.clone());
            for event in &record.events {
                self.state.apply(record.time, event).map_err(|why| invalid(why.to_string()))?;
            }
            self.next_record += 1;
            self.tell_changes(&before);
            lines.extend(self.batch());
        }
        if self.next_record >= end {
            let (state, keys) = (self.state.clone(), Vec::from_iter(self.open.keys().cloned()));
            self.viewer.is_replaying = false;
            keys.iter().for_each(|key| self.tell_progress(&state, key));
            self.viewer.is_replaying = true;
            self.tell_services();
            lines.extend(self.batch());
        }
        Ok((self, lines))
    }

    fn batch(&mut self) -> Option<String> {
        let (index, events) = (self.state.next_seq(), std::mem::take(&mut self.events));
        (!events.is_empty()).then(|| format!("{}\n", json!({"Index": index, "Events": events})))
    }

    fn wants(&self, topic: &str) -> bool {
        self.topics.iter().any(|(own, _)| *own == topic)
    }

    /// `others` are the fields of the payload that can also be a topic's key.
    fn tell(&mut self, topic: &str, kind: &str, payload: Value, others: &[&str]) {
        let others = Vec::from_iter(others.iter().map(|it| &payload[it]));
        let is_key =
            |key: &String| key == "*" || payload["ID"] == *key || others.contains(&&json!(key));
        if self.topics.iter().any(|(own, key)| *own == topic && is_key(key)) {
            self.events.push(json!({
                "Topic": topic,
                "Type": kind,
                "Key": payload["ID"],
                "Namespace": payload["Namespace"].as_str().unwrap_or_default(),
                "FilterKeys": others,
                "Index": self.state.next_seq(),
                "Payload": {topic: payload},
            }));
        }
    }

    fn tell_changes(&mut self, before: &State) {
        let (state, mut touched) = (self.state.clone(), BTreeSet::new());
        for change in state.jobs_changed_since(before) {
            if self.viewer.lists(&change.either().key) {
                touched.insert(change.either().key.clone());
                self.tell_job(&state, change);
            }
        }
        for Change { old, new } in state.attempts_changed_since(before) {
            let new = new.filter(|it| self.wants("Allocation") && self.viewer.lists(&it.job));
            let Some((attempt, job)) = new.and_then(|it| Some((it, state.job(&it.job)?))) else {
                continue;
            };
            let kind = if old.is_some() { "AllocationUpdated" } else { "PlanResult" };
            let shown = Allocation::of(job, attempt).without_job(&self.viewer, &state);
            self.tell("Allocation", kind, shown, &["JobID", "DeploymentID"]);
        }
        for key in touched {
            if !self.open.contains_key(&key) {
                let known = self.progress(before, &key).map(|(_, it)| (it["ID"].to_string(), it));
                self.open.insert(key.clone(), known.collect());
            }
            self.tell_progress(&state, &key);
        }
        if self.wants("Node") {
            state.hosts_changed_since(before).for_each(|change| self.tell_node(change));
        }
    }

    fn tell_job(&mut self, state: &State, change: Change<Job>) {
        let outline = |it: &Job| (it.current().number, job::is_stopped(it), job::status(it));
        let kind = match (change.old.map(outline), change.new.map(outline)) {
            (old, new) if old == new || !self.wants("Job") => return,
            (_, None) | (Some((_, false, _)), Some((_, true, _))) => "JobDeregistered",
            (Some(old), Some(new)) if old.0 == new.0 => "AllocationUpdated",
            _ => "JobRegistered",
        };
        let own = change.either();
        self.tell("Job", kind, job::whole(&self.viewer, state, own, own.current()), &[]);
    }

    /// A job's latest evaluation and its last two deployments, each after its topic.
    fn progress(
        &self,
        state: &State,
        key: &JobKey,
    ) -> impl Iterator<Item = (&'static str, Value)> + use<> {
        let (viewer, mut all) = (&self.viewer, Vec::new());
        if let Some(job) = state.job(key).filter(|_| self.wants("Evaluation")) {
            let latest = Evaluation::all_of(job).into_iter().take(2);
            all.extend(latest.map(|it| ("Evaluation", it.shown(viewer, state))));
        }
        if let Some(job) = state.job(key).filter(|_| self.wants("Deployment")) {
            let latest = Deployment::all_of(job).take(2);
            all.extend(latest.map(|it| ("Deployment", it.shown(viewer, state))));
        }
        all.into_iter().rev()
    }

    fn tell_progress(&mut self, state: &State, key: &JobKey) {
        let (known, mut now) = (self.open.remove(key).unwrap_or_default(), BTreeMap::new());
        for (topic, shown) in self.progress(state, key) {
            let id = shown["ID"].to_string();
            let outline = |it: &Value| match it["Status"] == RUNNING {
                true => job::only(it, "StatusDescription TaskGroups"),
                false => job::only(it, "Status"),
            };
            if known.get(&id).map(outline) != Some(outline(&shown)) {
                let kind = if topic == "Deployment" {
                    "DeploymentStatusUpdate"
                } else {
                    "EvaluationUpdated"
                };
                self.tell(topic, kind, shown.clone(), &["JobID"]);
            }
            now.insert(id, shown);
        }
        if now.values().any(|it| it["Status"] == RUNNING || it["Status"] == "pending") {
            self.open.insert(key.clone(), now);
        }
    }

    fn tell_node(&mut self, change: Change<Host>) {
        let shown = |host: Option<&Host>| host.filter(|it| !it.removed).map(node::whole);
        let (kind, shown) = match (shown(change.old), shown(change.new)) {
            (old, new) if old == new => return,
            (Some(old), None) => ("NodeDeregistration", old),
            (Some(old), Some(new)) if old["Drain"] != new["Drain"] => ("NodeDrain", new),
            (Some(old), Some(new))
                if old["SchedulingEligibility"] != new["SchedulingEligibility"] =>
            {
                ("NodeEligibility", new)
            }
            (_, new) => ("NodeRegistration", new.unwrap_or_default()),
        };
        self.tell("Node", kind, shown, &[]);
    }

    /// The first batch has every instance that is listed, so that none is missed.
    fn tell_services(&mut self) {
        if !self.wants("Service") {
            return;
        }
        let now = discovery::registrations(&self.state, self.viewer.namespace.as_ref());
        let known = std::mem::replace(&mut self.services, now.clone());
        let mut gone = BTreeMap::from_iter(known.into_iter().map(|it| (it["ID"].to_string(), it)));
        for own in now {
            if gone.remove(&own["ID"].to_string()).as_ref() != Some(&own) {
                self.tell("Service", "ServiceRegistration", own, &["JobID", "ServiceName"]);
            }
        }
        for own in gone.into_values() {
            self.tell("Service", "ServiceDeregistration", own, &["JobID", "ServiceName"]);
        }
    }
}
