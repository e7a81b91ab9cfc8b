//! How two specs differ, field by field.
//!
//! No field is named here. Each change is made alone to the old spec's JSON, and what that reads
//! back as tells whether it is only a default spelled out, and whether it restarts anything.

use std::collections::BTreeSet;

use orch_core::spec::{JobKind, JobSpec};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Each costs a reading of the whole spec.
const MAX_FIELDS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldChange {
    pub path: Vec<String>,
    /// Null for a field that is absent, or at a default that is not stored.
    pub old: Value,
    pub new: Value,
    /// Running instances are replaced for it.
    pub restarts: bool,
}

impl FieldChange {
    /// The first of them, if there are very many.
    pub fn between(old: &JobSpec, new: &JobSpec) -> Vec<Self> {
        between(old, new).0
    }
}

/// The changes, and whether they are all of them.
pub(crate) fn between(old: &JobSpec, new: &JobSpec) -> (Vec<FieldChange>, bool) {
    // Its ciphertext would tell a reader nothing.
    let [old, new] = &[old, new].map(|spec| JobSpec { source: None, ..spec.clone() });
    let [old_json, new_json] =
        [old, new].map(|spec| serde_json::to_value(spec).expect("a spec always encodes"));
    let mut walk = Walk { old, old_json: &old_json, changes: Vec::new() };
    walk.compare(&mut Vec::new(), &old_json, &new_json);
    let is_whole = walk.changes.len() <= MAX_FIELDS;
    walk.changes.truncate(MAX_FIELDS);
    (walk.changes, is_whole)
}

struct Walk<'a> {
    old: &'a JobSpec,
    old_json: &'a Value,
    changes: Vec<FieldChange>,
}

impl Walk<'_> {
    fn compare(&mut self, path: &mut Vec<String>, old: &Value, new: &Value) {
        if old == new || self.changes.len() > MAX_FIELDS {
            return;
        }
        let has_fields = match (old, new) {
            (Value::Object(_), Value::Object(_)) => true,
            // What cannot be empty, such as a task, comes or goes as a whole.
            (Value::Object(_), Value::Null) | (Value::Null, Value::Object(_)) => {
                self.old_with(path, &Map::new().into()).is_some()
            }
            _ => false,
        };
        if has_fields {
            let maps = [old, new].into_iter().filter_map(Value::as_object);
            for key in maps.flat_map(Map::keys).collect::<BTreeSet<_>>() {
                path.push(key.clone());
                self.compare(path, &old[key], &new[key]);
                path.pop();
            }
            return;
        }
        let changed = self.old_with(path, new);
        if changed.as_ref() != Some(self.old) {
            let restarts = changed.is_none_or(|changed| restarts(self.old, &changed));
            let (path, old, new) = (path.clone(), old.clone(), new.clone());
            self.changes.push(FieldChange { path, old, new, restarts });
        }
    }

    /// The old spec with one field set, or removed if the value is null.
    fn old_with(&self, path: &[String], value: &Value) -> Option<JobSpec> {
        let mut json = self.old_json.clone();
        let (field, parents) = path.split_last()?;
        let parent = parents.iter().try_fold(json.as_object_mut()?, |map, key| {
            map.entry(key).or_insert_with(|| Map::new().into()).as_object_mut()
        })?;
        match value {
            Value::Null => parent.remove(field),
            value => parent.insert(field.clone(), value.clone()),
        };
        JobSpec::deserialize(&json).ok()
    }
}

fn restarts(old: &JobSpec, new: &JobSpec) -> bool {
    let mut kept = old.groups.iter().filter_map(|(name, old)| Some((old, new.groups.get(name)?)));
    (old.unprivileged, old.kind) != (new.unprivileged, new.kind)
        || kept.any(|(was, is)| match new.kind {
            JobKind::Batch => !was.goes_on_as(is),
            JobKind::Service | JobKind::System => !was.runs_like(is),
        })
}
