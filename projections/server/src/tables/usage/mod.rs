//! Adds up what attempts reserved and used in a period. Each counts for the part of its run that
//! lies within the period, and its measured use is spread evenly over its run.

mod live;
mod sizing;

use std::collections::HashMap;

use orch_api::{UsageReport, UsageRow};
use orch_core::{AttemptId, Refusal, Timestamp};

use self::sizing::Sizing;
use super::{
    Failure, Reader, Sight,
    schema::UNSETTLED,
    spans::{self, Owner, Span},
};
use crate::runtime::{node::Node, refusals::invalid};

const UNKNOWN_USER: &str = "unknown";
const GIB: f64 = (1u64 << 30) as f64;

/// The keys of the rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct By {
    user: bool,
    namespace: bool,
    queue: bool,
    job: bool,
}

impl std::str::FromStr for By {
    type Err = Refusal;

    fn from_str(list: &str) -> Result<Self, Refusal> {
        let mut by = By::default();
        for key in list.split(',') {
            match key.trim() {
                "user" => by.user = true,
                "namespace" => by.namespace = true,
                "queue" => by.queue = true,
                // Jobs of two namespaces may share a name.
                "job" => (by.namespace, by.job) = (true, true),
                other => {
                    let keys = "user, namespace, queue and job";
                    return Err(invalid(format!("{other:?} is no key; there are {keys}")));
                }
            }
        }
        Ok(by)
    }
}

/// A report that lacks only the attempts that still run.
pub(crate) struct Tally {
    by: By,
    since: Option<Timestamp>,
    until: Timestamp,
    rows: Keyed<Sums>,
    sizing: Sizing,
    running: Vec<(AttemptId, Owner<'static>, Span)>,
}

/// The sums are of whole numbers, so their order does not matter. Each is an amount times
/// milliseconds.
#[derive(Default)]
struct Sums {
    attempts: u64,
    cpu_millis: u128,
    gpu_millis: u128,
    memory_bytes: u128,
    used_cpu_millis: u128,
    measured_cpu_millis: u128,
    peak_bytes: u128,
    measured_bytes: u128,
}

/// By four names. No name holds a line break.
#[derive(Default)]
struct Keyed<T> {
    values: HashMap<Box<str>, T>,
    key: String,
}

impl<T: Default> Keyed<T> {
    fn change(&mut self, names: [&str; 4], change: impl FnOnce(&mut T)) {
        self.key.clear();
        names.iter().for_each(|name| self.key.extend([*name, "\n"]));
        match self.values.get_mut(self.key.as_str()) {
            Some(value) => change(value),
            None => change(self.values.entry(self.key.as_str().into()).or_default()),
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.values.iter().map(|(key, value)| (&**key, value))
    }
}

fn names_in(key: &str) -> [String; 4] {
    let mut names = key.split('\n');
    std::array::from_fn(|_| names.next().unwrap_or_default().to_owned())
}

impl Tally {
    /// `until` is no later than `now`.
    pub(crate) fn read(
        Reader { connection, horizon, .. }: Reader,
        (sight, by): (&Sight, By),
        (since, until, now): (Option<Timestamp>, Timestamp, Timestamp),
    ) -> Result<Self, Failure> {
        let (since, running) = (since.max(horizon), Vec::new());
        let mut tally =
            Tally { by, since, until, rows: Keyed::default(), sizing: Sizing::default(), running };
        spans::each(&connection, (since.unwrap_or_default(), until), |owner, spans| {
            if sight.sees(&owner.namespace, &owner.job) {
                tally.add(owner, spans, false);
            }
        })?;
        let mut select = connection.prepare(&format!(
            "SELECT namespace, job, template, group_name, queue, coalesce(user, ''), cpu_millis,
                memory_bytes, gpu_millis, started, ended, attempt
             FROM orch$attempts INDEXED BY orch$unsettled WHERE {UNSETTLED} AND started < ?"
        ))?;
        let mut rows = select.query([until.0])?;
        while let Some(row) = rows.next()? {
            let text = |column| row.get::<_, String>(column).map(Into::into);
            let owner = Owner {
                namespace: text(0)?,
                job: text(1)?,
                template: text(2)?,
                group: text(3)?,
                queue: text(4)?,
                user: text(5)?,
                cpu_millis: row.get(6)?,
                memory_bytes: row.get(7)?,
                gpu_millis: row.get(8)?,
            };
            let (started, lost) = (Timestamp(row.get(9)?), row.get::<_, Option<u64>>(10)?);
            let ended = lost.map_or(now, Timestamp);
            let span = Span { started, ended, cpu_ms: None, peak_bytes: None, has_failed: false };
            let id = row.get::<_, String>(11)?.parse().map_err(Failure::Damaged)?;
            match lost {
                _ if !sight.sees(&owner.namespace, &owner.job) => {}
                Some(_) => tally.add(&owner, &[span], false),
                None => tally.running.push((id, owner, span)),
            }
        }
        Ok(tally)
    }

    /// Asks the hosts what their attempts have used so far.
    pub(crate) async fn measure_running(&mut self, node: &Node) {
        let measured = live::measure(node, self.running.iter().map(|(id, ..)| *id).collect()).await;
        for (id, _, span) in &mut self.running {
            (span.cpu_ms, span.peak_bytes) = measured.get(id).copied().unzip();
        }
    }

    fn add(&mut self, owner: &Owner, spans: &[Span], still_runs: bool) {
        let (since, until) = (self.since.unwrap_or_default(), self.until);
        let touches = |it: &&Span| it.started < until && (it.ended > since || it.started >= since);
        let mut within = spans.iter().filter(touches).peekable();
        if within.peek().is_none() {
            return;
        }
        self.sizing.add(owner, within.clone(), still_runs);
        let user = if owner.user.is_empty() { UNKNOWN_USER } else { &owner.user };
        let By { user: by_user, namespace, queue, job } = self.by;
        let keys: [(bool, &str); 4] = [
            (by_user, user),
            (namespace, &owner.namespace),
            (queue, &owner.queue),
            (job, &owner.job),
        ];
        self.rows.change(keys.map(|(is_key, name)| if is_key { name } else { "" }), |sums| {
            within.for_each(|it| {
                sums.add(owner, it, it.ended.min(until).since(it.started.max(since)).0)
            });
        });
    }

    pub(crate) fn report(mut self) -> UsageReport {
        for (_, owner, span) in std::mem::take(&mut self.running) {
            self.add(&owner, &[span], true);
        }
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_unstable_by_key(|(key, sums)| (std::cmp::Reverse(sums.cpu_millis), *key));
        let rows = rows.into_iter().map(|(key, sums)| sums.row(key)).collect();
        let (oversized, oversized_total) = self.sizing.oversized();
        UsageReport { since: self.since, until: self.until, rows, oversized, oversized_total }
    }
}

impl Sums {
    /// `ms` of the span lie within the period.
    fn add(&mut self, owner: &Owner, span: &Span, ms: u64) {
        let times_ms = |amount: u64| u128::from(amount) * u128::from(ms);
        self.attempts += 1;
        self.cpu_millis += times_ms(owner.cpu_millis);
        self.gpu_millis += times_ms(owner.gpu_millis);
        self.memory_bytes += times_ms(owner.memory_bytes);
        if let Some(cpu_ms) = span.cpu_ms {
            self.measured_cpu_millis += times_ms(owner.cpu_millis);
            self.used_cpu_millis += match span.ended.since(span.started).0 {
                ran if ran == ms => u128::from(cpu_ms) * 1000,
                ran => times_ms(cpu_ms) * 1000 / u128::from(ran),
            };
        }
        if let Some(peak_bytes) = span.peak_bytes {
            self.measured_bytes += times_ms(owner.memory_bytes);
            self.peak_bytes += times_ms(peak_bytes);
        }
    }

    fn row(&self, key: &str) -> UsageRow {
        let [user, namespace, queue, job] = names_in(key).map(|it| (!it.is_empty()).then_some(it));
        let share = |used: u128, of: u128| (of > 0).then(|| used as f64 / of as f64);
        UsageRow {
            user,
            namespace,
            queue,
            job,
            attempts: self.attempts,
            core_seconds: self.cpu_millis as f64 / 1e6,
            gpu_seconds: self.gpu_millis as f64 / 1e6,
            gib_seconds: self.memory_bytes as f64 / GIB / 1e3,
            cpu_seconds: self.used_cpu_millis as f64 / 1e6,
            cpu_efficiency: share(self.used_cpu_millis, self.measured_cpu_millis),
            memory_efficiency: share(self.peak_bytes, self.measured_bytes),
        }
    }
}
