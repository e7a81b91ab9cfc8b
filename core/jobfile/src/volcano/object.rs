//! Kubernetes' objects, read field by field. A field that nobody asked for is reported when its
//! object is dropped, so none is ignored in silence.

use std::cell::{Cell, RefCell};

use orch_core::{Millis, Name};

use crate::{
    import::Remarks,
    problem::{Fault, Faults, Position, quoted},
    read::{
        fields::entries,
        scalars,
        yaml::{Entry, Node, Value},
    },
};

/// What references, ConfigMaps and lists of hosts may expand to in one file.
const MAX_EXPANDED_BYTES: usize = 16 << 20;

/// Labels and annotations that ask another program in the cluster to change a job.
const FOR_CONTROLLERS: [(&str, &str); 4] = [
    ("k8s.v1.cni.cncf.io/networks", "adds a second network"),
    ("fault-scheduling", "watches the NPUs for faults"),
    ("sidecar.istio.io/inject", "adds a proxy"),
    ("vault.hashicorp.com/agent-inject", "adds Vault's agent"),
];

/// What has been found in a file.
#[derive(Default)]
pub(super) struct Notes {
    faults: RefCell<Faults>,
    remarks: RefCell<Remarks>,
    fault_count: Cell<usize>,
    expanded_bytes: Cell<usize>,
}

impl Notes {
    pub(super) fn new(faults: Faults) -> Self {
        Notes { faults: faults.into(), ..Notes::default() }
    }

    pub(super) fn finish(self) -> (Faults, Remarks) {
        (self.faults.into_inner(), self.remarks.into_inner())
    }

    pub(super) fn fault(&self, fault: Fault) {
        self.fault_count.set(self.fault_count.get() + 1);
        self.faults.borrow_mut().add(fault);
    }

    pub(super) fn fault_count(&self) -> usize {
        self.fault_count.get()
    }

    pub(super) fn ok<T>(&self, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.fault(fault)).ok()
    }

    pub(super) fn warn(&self, at: Position, message: impl ToString) {
        self.remarks.borrow_mut().warnings.push(Fault::new(at, message));
    }

    pub(super) fn unsupported(&self, at: Position, what: &str, instead: &str) {
        let fault = Fault::new(at, format!("{what} is not supported")).suggest(instead);
        self.remarks.borrow_mut().unsupported.push(fault);
    }

    /// Whether there is room for this much more text. The first refusal is a fault.
    pub(super) fn has_room(&self, at: Position, bytes: usize) -> bool {
        let before = self.expanded_bytes.get();
        self.expanded_bytes.set(before.saturating_add(bytes));
        let has_room = self.expanded_bytes.get() <= MAX_EXPANDED_BYTES;
        if !has_room && before <= MAX_EXPANDED_BYTES {
            let most = MAX_EXPANDED_BYTES >> 20;
            self.fault(Fault::new(at, format!("the file expands to more than {most} MiB")));
        }
        has_room
    }

    pub(super) fn name(&self, at: Position, text: &str) -> Option<Name> {
        let fault = |error| Fault::new(at, format!("{} cannot be used: {error}", quoted(text)));
        self.ok(Name::new(text).map_err(fault))
    }

    pub(super) fn object<'a>(&'a self, node: &'a Node) -> Object<'a> {
        let entries = self.ok(entries(node, "a map of `field: value`"));
        self.over(node.at, entries)
    }

    fn over<'a>(&'a self, at: Position, entries: Option<&'a [Entry]>) -> Object<'a> {
        let (is_written, entries) = (entries.is_some(), entries.unwrap_or_default());
        Object { notes: self, at, is_written, entries, asked: RefCell::default() }
    }
}

pub(super) struct Object<'a> {
    pub(super) notes: &'a Notes,
    pub(super) at: Position,
    pub(super) is_written: bool,
    entries: &'a [Entry],
    asked: RefCell<Vec<&'static str>>,
}

impl<'a> Object<'a> {
    /// As in Kubernetes, a field without a value is not there.
    pub(super) fn get(&self, name: &'static str) -> Option<&'a Node> {
        self.asked.borrow_mut().push(name);
        let node = &self.entries.iter().find(|entry| *entry.key == *name)?.value;
        (!node.is_null() && !node.is_blank()).then_some(node)
    }

    /// Where the field is, or else where the object is.
    pub(super) fn place(&self, name: &str) -> Position {
        self.entries.iter().find(|entry| *entry.key == *name).map_or(self.at, |entry| entry.at)
    }

    pub(super) fn read<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(&'a Node) -> Result<T, Fault>,
    ) -> Option<T> {
        self.notes.ok(read(self.get(name)?))
    }

    pub(super) fn required<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(&'a Node) -> Result<T, Fault>,
    ) -> Option<T> {
        if self.get(name).is_none() {
            self.fault(name, format!("`{name}` is missing"));
        }
        self.read(name, read)
    }

    /// None if it is empty, too.
    pub(super) fn text(&self, name: &'static str) -> Option<&'a str> {
        self.read(name, scalars::text).filter(|text| !text.is_empty())
    }

    pub(super) fn flag(&self, name: &'static str) -> bool {
        self.read(name, scalars::flag).unwrap_or(false)
    }

    pub(super) fn whole(&self, name: &'static str) -> Option<u32> {
        self.read(name, scalars::whole)
    }

    pub(super) fn seconds(&self, name: &'static str) -> Option<Millis> {
        self.whole(name).map(|seconds| Millis::seconds(seconds.into()))
    }

    pub(super) fn word(&self, name: &'static str, words: &[&'static str]) -> Option<&'static str> {
        self.text(name)?;
        self.read(name, |node| word(node, name, words))
    }

    pub(super) fn object(&self, name: &'static str) -> Object<'a> {
        self.get(name).map_or_else(|| self.notes.over(self.at, None), |it| self.notes.object(it))
    }

    pub(super) fn present(&self, name: &'static str) -> Option<Object<'a>> {
        Some(self.object(name)).filter(|object| object.is_written)
    }

    pub(super) fn items(&self, name: &'static str) -> &'a [Node] {
        self.read(name, items).unwrap_or_default()
    }

    pub(super) fn objects(&self, name: &'static str) -> impl Iterator<Item = Object<'a>> + use<'a> {
        let notes = self.notes;
        self.items(name).iter().map(|item| notes.object(item)).filter(|it| it.is_written)
    }

    pub(super) fn texts(&self, name: &'static str) -> Vec<&'a str> {
        self.items(name).iter().filter_map(|item| self.notes.ok(scalars::text(item))).collect()
    }

    /// A map whose keys the user names.
    pub(super) fn entries(&self, name: &'static str) -> &'a [Entry] {
        self.read(name, |node| entries(node, "a map")).unwrap_or_default()
    }

    pub(super) fn pairs(&self, name: &'static str) -> Vec<(&'a str, &'a str)> {
        let pair = |it: &'a Entry| Some((&*it.key, self.notes.ok(scalars::text(&it.value))?));
        self.entries(name).iter().filter_map(pair).collect()
    }

    pub(super) fn fault(&self, name: &str, message: impl ToString) {
        self.notes.fault(Fault::new(self.place(name), message));
    }

    /// Fields that say nothing about how a job runs, in Kubernetes either.
    pub(super) fn skip(&self, names: &[&'static str]) {
        self.asked.borrow_mut().extend(names);
    }

    /// For an object that has been reported as a whole.
    pub(super) fn skip_all(mut self) {
        self.entries = &[];
    }

    pub(super) fn no_effect(&self, names: &[&'static str], why: &str) {
        for name in names.iter().filter(|name| self.asks_for(name)) {
            self.notes.warn(self.place(name), format!("`{name}` has no effect: {why}"));
        }
    }

    pub(super) fn unsupported(&self, names: &[&'static str], instead: &str) {
        for name in names.iter().filter(|name| self.asks_for(name)) {
            self.notes.unsupported(self.place(name), &format!("`{name}`"), instead);
        }
    }

    /// Whether the field holds more than `false` or nothing.
    fn asks_for(&self, name: &'static str) -> bool {
        self.get(name).is_some_and(|node| match &node.value {
            Value::Scalar { text, .. } => !["", "false"].contains(&&**text),
            Value::List(items) => !items.is_empty(),
            Value::Map(entries) => !entries.is_empty(),
        })
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        let known = self.asked.get_mut();
        known.sort_unstable();
        known.dedup();
        for Entry { key, at, .. } in self.entries.iter().filter(|it| !known.contains(&&*it.key)) {
            if self.notes.faults.borrow().is_full() {
                return;
            }
            let fault = Fault::new(*at, format!("unknown field {}", quoted(key)));
            self.notes.fault(fault.suggest_among(key, known));
        }
    }
}

pub(super) fn items(node: &Node) -> Result<&[Node], Fault> {
    match &node.value {
        Value::List(items) => Ok(items),
        _ if node.is_blank() || node.is_null() => Ok(&[]),
        _ => Err(node.expected("a list")),
    }
}

pub(super) fn word(node: &Node, what: &str, words: &[&'static str]) -> Result<&'static str, Fault> {
    let written: String = scalars::word(node, what, words)?;
    Ok(words.iter().find(|word| **word == written).copied().unwrap_or_default())
}

/// Looks ahead at a value whose faults are reported when its turn comes.
pub(super) fn peek<'n>(node: &'n Node, path: &[&str]) -> Option<&'n Node> {
    path.iter().try_fold(node, |node, step| {
        let entry = entries(node, "").ok()?.iter().find(|entry| *entry.key == **step)?;
        Some(&entry.value).filter(|value| !value.is_null())
    })
}

pub(super) fn peek_items<'n>(node: &'n Node, path: &[&str]) -> &'n [Node] {
    peek(node, path).and_then(|list| items(list).ok()).unwrap_or_default()
}

pub(super) fn peek_text<'n>(node: &'n Node, path: &[&str]) -> Option<&'n str> {
    scalars::text(peek(node, path)?).ok().filter(|text| !text.is_empty())
}

/// Reads the fields of `metadata` that only describe an object, or that a cluster has added.
pub(super) fn skip_description(metadata: &Object) {
    for field in ["labels", "annotations"] {
        let written = metadata.get(field).and_then(|it| entries(it, "").ok()).unwrap_or_default();
        for Entry { key, at, .. } in written {
            if let Some((_, lacking)) = FOR_CONTROLLERS.iter().find(|(known, _)| *known == &**key) {
                metadata.notes.warn(*at, format!("`{key}` has no effect: nothing {lacking}"));
            }
        }
    }
    metadata.skip(&["name", "namespace", "labels", "annotations", "generateName", "uid"]);
    metadata.skip(&["creationTimestamp", "generation", "resourceVersion", "selfLink"]);
    metadata.skip(&["managedFields", "ownerReferences", "finalizers"]);
}
