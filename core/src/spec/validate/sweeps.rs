//! Items, labels, and what sweeps and gangs ask of a job.

use std::collections::BTreeMap;

use super::{Findings, check_text, refuse_secrets};
use crate::{
    Millis,
    model::limits::*,
    spec::{GroupSpec, ItemPage, JobCondition, JobKind, JobSpec, Signal, variables},
};

/// A task that is preempted holds its room for this long.
const MAX_WARNING: Millis = Millis::seconds(3600);
const MAX_PATH_BYTES: usize = 4095;

pub(super) fn check(found: &mut Findings, spec: &JobSpec) {
    let (life, is_gang) = (&spec.life, spec.gang_size() > 0);
    let is_plain_batch = spec.kind == JobKind::Batch && !spec.is_per_host();
    if spec.scheduling.max_parallel > 0 && (is_gang || !is_plain_batch) {
        let message = "max_parallel is for a batch job that is no gang and not on every host";
        found.add(&["max_parallel"], message);
    }
    for (field, is_set) in [("fail_together", life.fails_together), ("ranks", life.ranks)] {
        if is_set && !(is_plain_batch && is_gang) {
            found.add(&[field], format!("{field} is for a batch job with `min_available`"));
        }
    }
    if life.ranks {
        found.at_most(&["ranks"], "ranks", spec.instances() as usize, MAX_RANKS as usize);
    }
    for (job, condition) in &life.conditions {
        if !life.depends_on.contains(job) {
            found.add(&["depends_on"], format!("it has a condition for {job}, and no dependency"));
        } else if *condition == JobCondition::SameIndex && (is_gang || !is_plain_batch) {
            let message = "same_index is for a batch job that is no gang and not on every host";
            found.add(&["depends_on"], message);
        }
    }
    check_labels(found, &spec.labels);
    for (name, group) in &spec.groups {
        found.inside(&["groups", name], |found| {
            check_items(found, is_plain_batch && !spec.is_template(), group);
            check_warning(found, spec.kind, group);
            check_redirects(found, group);
        });
    }
}

fn check_labels(found: &mut Findings, labels: &BTreeMap<String, String>) {
    found.at_most(&["job_labels"], "labels", labels.len(), MAX_RULES);
    for (key, value) in labels {
        let is_bad = |text: &str| text.len() > MAX_NAME_BYTES || text.contains(char::is_control);
        if key.is_empty() || key.contains('=') || is_bad(key) || is_bad(value) {
            let message = format!(
                "a label is a key without = and a value, each one line of at most {MAX_NAME_BYTES} bytes"
            );
            found.add(&["job_labels", key], message);
        }
    }
}

fn check_items(found: &mut Findings, may_have_them: bool, group: &GroupSpec) {
    let Some(items) = &group.items else { return };
    if !may_have_them {
        found.add(&["items"], "items are for a batch job with instances of its own");
    } else if group.count > items.rows {
        found.add(&["count"], format!("the group has only {} items", items.rows));
    }
    found.at_most(&["items"], "columns", items.columns.len(), MAX_ITEM_COLUMNS);
    let mut names = BTreeMap::new();
    for column in &items.columns {
        let name = variables::item_env_name(column);
        if let Some(other) = names.insert(name.clone(), column) {
            found.add(
                &["items"],
                format!("the columns {other:?} and {column:?} would both be {name}"),
            );
        }
    }
    for (task_name, task) in &group.tasks {
        let used = task.command.iter().flat_map(|word| variables::used_in(word));
        for name in used.filter_map(|it| Some(it.strip_prefix("env.")?.to_owned())) {
            let is_set = names.contains_key(&name) || task.env.contains_key(&name);
            if name.starts_with("ORCH_ITEM_") && !is_set {
                let known = Vec::from_iter(names.keys().map(String::as_str).chain(["ORCH_ITEM"]));
                let message =
                    format!("no column gives {name}; the items give {}", known.join(", "));
                found.add(&["tasks", task_name, "command"], message);
            }
        }
    }
}

fn check_warning(found: &mut Findings, kind: JobKind, group: &GroupSpec) {
    let Some(warning) = group.warning else { return };
    let message = if kind != JobKind::Batch {
        "a warning is for batch work; a service has `shutdown_delay` and `pre_stop`".into()
    } else if warning.signal == Signal::Kill {
        "no task can act on SIGKILL".into()
    } else if !(Millis(1)..=MAX_WARNING).contains(&warning.before_ms) {
        format!("a warning comes from 1ms to {MAX_WARNING} before the stop")
    } else if group.time_limit_ms.is_some_and(|limit| limit <= warning.before_ms) {
        "a warning must come after the start, so make it shorter than the time limit".into()
    } else {
        return;
    };
    found.add(&["warning"], message);
}

fn check_redirects(found: &mut Findings, group: &GroupSpec) {
    for (name, task) in &group.tasks {
        for (field, path) in
            [("stdout", &task.redirects.stdout), ("stderr", &task.redirects.stderr)]
        {
            let (at, Some(path)) = (["tasks", name.as_str(), field], path) else { continue };
            if task.container.is_some() || task.unit.is_some() {
                found
                    .add(&at, format!("{field} is for a process; redirect in the command instead"));
            } else if path.is_empty() || path.ends_with('/') || path.len() > MAX_PATH_BYTES {
                found.add(&at, format!("{field} is the path of a file"));
            }
            check_text(found, &at, group, path, 0);
            refuse_secrets(found, &at, path);
        }
    }
}

impl ItemPage {
    /// Why no list could have it, if none could.
    pub fn problem(&self) -> Option<String> {
        let (bytes, width) = (&self.values.0, self.width as usize);
        if bytes.len() > MAX_ITEM_PAGE_BYTES || !(1..=MAX_ITEM_COLUMNS).contains(&width) {
            return Some(format!(
                "a page has at most {MAX_ITEM_PAGE_BYTES} bytes, and 1 to {MAX_ITEM_COLUMNS} values in a row"
            ));
        }
        let sizes: Vec<_> = bytes.split_inclusive(|byte| *byte == 0).map(<[u8]>::len).collect();
        let rows = sizes.len() / width;
        if bytes.last() != Some(&0) || rows * width != sizes.len() || str::from_utf8(bytes).is_err()
        {
            Some("a page is whole rows of UTF-8, with a NUL byte after each value".into())
        } else if rows > MAX_ITEM_PAGE_ROWS {
            Some(format!("a page has at most {MAX_ITEM_PAGE_ROWS} rows"))
        } else if u64::from(self.first) + rows as u64 > MAX_INSTANCES_PER_JOB {
            Some(format!("a list has at most {MAX_INSTANCES_PER_JOB} items"))
        } else if sizes.chunks(width).any(|row| row.iter().sum::<usize>() > MAX_ITEM_BYTES) {
            Some(format!("an item has at most {MAX_ITEM_BYTES} bytes"))
        } else {
            None
        }
    }
}
