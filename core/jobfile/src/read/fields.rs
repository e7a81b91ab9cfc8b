//! Reads the maps of a YAML tree field by field.
//!
//! Asking for a field is all that makes it known: whatever nobody asked for is reported, with the
//! closest name that somebody did. Each field's place is noted under its path in the spec, so that
//! the spec's own problems can be traced back to lines.

use std::collections::{BTreeMap, BTreeSet};

use orch_core::{Name, spec::SpecProblem};

use crate::{
    problem::{Fault, Faults, Position, closest, quoted},
    read::yaml::{Entry, Node, Value},
};

type Path = Vec<String>;

/// The reading of one document.
pub(crate) struct Reading<'f> {
    faults: &'f mut Faults,
    start: Position,
    path: Path,
    places: BTreeMap<Path, Position>,
    /// What has been reported already. The spec holds a stand-in there.
    failed: BTreeSet<Path>,
}

impl<'f> Reading<'f> {
    pub(crate) fn new(faults: &'f mut Faults, start: Position) -> Self {
        let (path, places, failed) = Default::default();
        Reading { faults, start, path, places, failed }
    }

    /// Reports what is wrong with the finished spec, each at the nearest place that was written.
    pub(crate) fn trace(&mut self, problems: Vec<SpecProblem>) {
        for SpecProblem { path, message } in problems {
            let outwards = || (0..=path.len()).rev().map(|steps| &path[..steps]);
            if !outwards().any(|outer| self.failed.contains(outer)) {
                // The job's own placement rules are written above its groups.
                let of_job = || self.places.get(path.get(2..3)?);
                let at = outwards().find_map(|outer| self.places.get(outer)).or_else(of_job);
                self.faults.add(Fault::new(*at.unwrap_or(&self.start), message));
            }
        }
    }

    /// Reads a value one step down the path.
    pub(crate) fn value<T>(
        &mut self,
        step: &str,
        at: Position,
        read: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Option<T> {
        self.path.push(step.into());
        self.places.insert(self.path.clone(), at);
        let value = read(self).map_err(|fault| self.fail(fault)).ok();
        self.path.pop();
        value
    }

    /// Reads a map of known fields.
    pub(crate) fn fields<T>(
        &mut self,
        node: &Node,
        read: impl FnOnce(&mut Fields<'_, 'f>) -> T,
    ) -> Result<T, Fault> {
        Ok(self.among(entries(node, "a map of `field: value`")?, read))
    }

    pub(crate) fn among<T>(
        &mut self,
        entries: &[Entry],
        read: impl FnOnce(&mut Fields<'_, 'f>) -> T,
    ) -> T {
        let mut fields = Fields { reading: self, entries, asked: Vec::new(), refused: Vec::new() };
        let value = read(&mut fields);
        fields.report_unknown();
        value
    }

    /// Reads a map whose keys the user names.
    pub(crate) fn named<T>(
        &mut self,
        node: &Node,
        wanted: &str,
        mut read: impl FnMut(&mut Self, &Name, &Node) -> Result<T, Fault>,
    ) -> Result<BTreeMap<Name, T>, Fault> {
        let mut named = BTreeMap::new();
        for Entry { key, at, value } in entries(node, wanted)? {
            let entry = self.value(key, *at, |reading| {
                let name = Name::new(key).map_err(|error| Fault::new(*at, error))?;
                read(reading, &name, value).map(|value| (name, value))
            });
            if entry.is_none() {
                self.failed.insert(self.path.clone());
            }
            named.extend(entry);
        }
        Ok(named)
    }

    /// Reads a list, or one item that stands for a list of it.
    pub(crate) fn list<T>(
        &mut self,
        node: &Node,
        mut read: impl FnMut(&mut Self, &Node) -> Result<T, Fault>,
    ) -> Vec<T> {
        let items = match &node.value {
            Value::List(items) => items.iter().collect(),
            _ => vec![node],
        };
        let item = |(position, item): (usize, &Node)| {
            self.value(&position.to_string(), item.at, |reading| read(reading, item))
        };
        items.into_iter().enumerate().filter_map(item).collect()
    }

    /// Reports a fault in the value being read.
    pub(crate) fn fail(&mut self, fault: Fault) {
        self.failed.insert(self.path.clone());
        self.faults.add(fault);
    }

    /// Reports a fault whose stand-in is valid, so that the checks around it go on.
    pub(crate) fn add(&mut self, fault: Fault) {
        self.faults.add(fault);
    }
}

pub(crate) fn entries<'n>(node: &'n Node, wanted: &str) -> Result<&'n [Entry], Fault> {
    match &node.value {
        Value::Map(entries) => Ok(entries),
        _ if node.is_blank() || node.is_null() => Ok(&[]),
        _ => Err(node.expected(wanted)),
    }
}

/// A map being read.
pub(crate) struct Fields<'a, 'f> {
    pub(crate) reading: &'a mut Reading<'f>,
    entries: &'a [Entry],
    /// Each known field, and its path in the spec.
    asked: Vec<(&'static str, Path)>,
    /// Keys that are dealt with, and are not to be suggested.
    refused: Vec<&'a str>,
}

impl<'a, 'f> Fields<'a, 'f> {
    /// The fields that `read` asks for.
    pub(crate) fn names_in<T>(read: impl FnOnce(&mut Fields) -> T) -> Vec<&'static str> {
        let mut faults = Faults::default();
        let reading = &mut Reading::new(&mut faults, Position::START);
        let mut fields = Fields { reading, entries: &[], asked: Vec::new(), refused: Vec::new() };
        read(&mut fields);
        fields.asked.into_iter().map(|(name, _)| name).collect()
    }

    /// Whether the field is there. One set to `null` is not.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// Reads a field that has parts. None if it is missing or at fault.
    pub(crate) fn walk<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Reading<'f>, &Node) -> Result<T, Fault>,
    ) -> Option<T> {
        self.asked.push((name, [&self.reading.path[..], &[name.to_owned()]].concat()));
        let node = &self.find(name)?.value;
        self.reading.value(name, node.at, |reading| read(reading, node))
    }

    /// Reads a field over its default.
    pub(crate) fn set<T>(
        &mut self,
        name: &'static str,
        target: &mut T,
        read: impl FnOnce(&Node) -> Result<T, Fault>,
    ) {
        if let Some(value) = self.walk(name, |_, node| read(node)) {
            *target = value;
        }
    }

    /// Reads a field that is a list, or one item of it. Empty if it is missing.
    pub(crate) fn list<T>(
        &mut self,
        name: &'static str,
        read: impl FnMut(&mut Reading<'f>, &Node) -> Result<T, Fault>,
    ) -> Vec<T> {
        self.walk(name, |reading, node| Ok(reading.list(node, read))).unwrap_or_default()
    }

    /// Reads a field that is a map of known fields.
    pub(crate) fn section(&mut self, name: &'static str, read: impl FnOnce(&mut Fields<'_, 'f>)) {
        self.walk(name, |reading, node| reading.fields(node, read));
    }

    /// Until [`leave`](Self::leave), this map stands for the entry `name` of the long form's `field`.
    pub(crate) fn enter(&mut self, field: &str, name: &Name) {
        self.reading.path.extend([field.to_owned(), name.to_string()]);
    }

    pub(crate) fn leave(&mut self) {
        self.reading.path.truncate(self.reading.path.len() - 2);
    }

    /// Reports a missing field, unless a slip for it is going to be.
    pub(crate) fn require(&mut self, name: &str, message: &str, suggestion: &str) {
        let slip = |entry: &Entry| {
            *entry.key != *name
                && self.asked.iter().all(|(asked, _)| **asked != *entry.key)
                && closest(&entry.key, &[name]).is_some()
        };
        if !self.has(name) && !self.entries.iter().any(slip) {
            self.reading.add(Fault::new(self.reading.start, message).suggest(suggestion));
        }
    }

    /// Reports a field that does not belong here, if it is there.
    pub(crate) fn refuse(&mut self, name: &'static str, why: &str, suggestion: &str) {
        if let Some(entry) = self.find(name).filter(|_| !self.refused.contains(&name)) {
            self.reading.add(Fault::new(entry.at, format!("`{name}` {why}")).suggest(suggestion));
        }
        self.refused.push(name);
    }

    /// Lets the keys with this prefix be.
    pub(crate) fn allow_prefix(&mut self, prefix: &str) {
        let keys = self.entries.iter().map(|entry| &*entry.key);
        self.refused.extend(keys.filter(|key| key.starts_with(prefix)));
    }

    fn find(&self, name: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| *entry.key == *name && !entry.value.is_null())
    }

    fn report_unknown(self) {
        let known: Vec<&str> = self.asked.iter().map(|(name, _)| *name).collect();
        let dealt_with: BTreeSet<&str> = known.iter().chain(&self.refused).copied().collect();
        let mut listed = false;
        for Entry { key, at, .. } in self.entries {
            if dealt_with.contains(&**key) || self.reading.faults.is_full() {
                continue;
            }
            let meant = closest(key, &known);
            // The list of all fields is long, and once is enough.
            let repeats = meant.is_none() && std::mem::replace(&mut listed, true);
            let meant = self.asked.iter().filter(|(name, _)| Some(*name) == meant);
            self.reading.failed.extend(meant.map(|(_, path)| path.clone()));
            let fault = Fault::new(*at, format!("unknown field {}", quoted(key)));
            self.reading.add(if repeats { fault } else { fault.suggest_among(key, &known) });
        }
    }
}
