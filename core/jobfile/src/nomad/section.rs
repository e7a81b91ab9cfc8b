//! The taking of fields from a block. Whatever is left in it once it has been read is reported, so
//! no field can be ignored by oversight.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use orch_core::{Millis, Name};
use serde_json::Value;

use super::hcl::{Block, Field, value};
use crate::{
    FileSecret,
    import::Remarks,
    problem::{Fault, Position, closest, quoted},
    read::units::parse_duration,
};

/// What the reading of a job finds beside its spec.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) faults: Vec<Fault>,
    pub(super) remarks: Remarks,
    pub(super) secrets: Vec<FileSecret>,
    /// Where each part of the spec was written, by its path in a native file.
    pub(super) places: BTreeMap<Vec<String>, Position>,
}

/// A block that is being read.
pub(super) struct Section<'f> {
    block: Block,
    path: Vec<String>,
    /// The names that were asked for, and where those that were found stood.
    asked: BTreeMap<&'static str, Option<Position>>,
    /// Those of them that are never accepted.
    refused: BTreeSet<&'static str>,
    /// It is a driver's `config`, or lies in one.
    pub(super) in_config: bool,
    pub(super) findings: &'f RefCell<Findings>,
}

impl<'f> Section<'f> {
    pub(super) fn new(block: Block, path: Vec<String>, findings: &'f RefCell<Findings>) -> Self {
        findings.borrow_mut().places.entry(path.clone()).or_insert(block.at);
        let (asked, refused) = Default::default();
        Section { in_config: block.kind == "config", block, path, asked, refused, findings }
    }

    /// Says which part of the spec it becomes.
    pub(super) fn becomes(&mut self, within: &[String], steps: &[&str]) {
        self.path = within.iter().cloned().chain(steps.iter().map(|it| it.to_string())).collect();
        self.findings.borrow_mut().places.insert(self.path.clone(), self.block.at);
    }

    pub(super) fn path(&self) -> &[String] {
        &self.path
    }

    pub(super) fn position(&self) -> Position {
        self.block.at
    }

    /// Of a field that has been taken, or else of the block.
    fn at(&self, name: &str) -> Position {
        self.asked.get(name).copied().flatten().unwrap_or(self.block.at)
    }

    pub(super) fn fault(&self, field: &str, message: impl ToString) {
        self.findings.borrow_mut().faults.push(Fault::new(self.at(field), message));
    }

    pub(super) fn warn(&self, field: &str, message: impl ToString) {
        self.findings.borrow_mut().remarks.warnings.push(Fault::new(self.at(field), message));
    }

    pub(super) fn refuse(&self, field: &str, what: &str, instead: &str) {
        let fault = Fault::new(self.at(field), format!("{what} is not supported")).suggest(instead);
        self.findings.borrow_mut().remarks.unsupported.push(fault);
    }

    /// Leaves the rest unread, after a remark on the whole block.
    pub(super) fn abandon(mut self) {
        self.block.fields.clear();
        self.block.blocks.clear();
        self.block.labels.clear();
    }

    pub(super) fn label(&mut self) -> Option<String> {
        if self.block.labels.is_empty() {
            self.fault("", format!("this needs a name, as in {} \"main\"", self.block.kind));
            return None;
        }
        Some(self.block.labels.remove(0))
    }

    pub(super) fn label_as_name(&mut self) -> Name {
        let name = self.label().map(|label| Name::new(&label).map_err(|why| self.fault("", why)));
        name.and_then(Result::ok).unwrap_or(Name::DEFAULT)
    }

    fn take(&mut self, name: &'static str) -> Option<Value> {
        let found = self.block.fields.iter().position(|field| field.name == name);
        let field = found.map(|index| self.block.fields.remove(index));
        let seen = self.asked.entry(name).or_default();
        let Field { at, value, .. } = field?;
        *seen = Some(at);
        self.findings.borrow_mut().places.insert([&self.path[..], &[name.into()]].concat(), at);
        value
    }

    pub(super) fn get<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Option<T> {
        read(&self.take(name)?).map_err(|why| self.fault(name, format!("in `{name}`, {why}"))).ok()
    }

    pub(super) fn set<T>(
        &mut self,
        name: &'static str,
        target: &mut T,
        read: impl FnOnce(&Value) -> Result<T, String>,
    ) {
        self.get(name, read).into_iter().for_each(|value| *target = value);
    }

    pub(super) fn require<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Option<T> {
        let found = self.get(name, read);
        if !self.had(name) {
            self.fault("", format!("this `{}` block needs `{name}`", self.block.kind));
        }
        found
    }

    /// Whether a name that has been asked for was there.
    pub(super) fn had(&self, name: &str) -> bool {
        self.asked.get(name).is_some_and(Option::is_some)
    }

    /// None if it is empty, too.
    pub(super) fn text(&mut self, name: &'static str) -> Option<String> {
        self.get(name, value::text).filter(|text| !text.is_empty())
    }

    pub(super) fn texts(&mut self, name: &'static str) -> Vec<String> {
        self.get(name, value::texts).unwrap_or_default()
    }

    pub(super) fn flag(&mut self, name: &'static str) -> bool {
        self.get(name, value::flag).unwrap_or_default()
    }

    /// None if it is 0, too, which is how Nomad spells "not set".
    pub(super) fn positive(&mut self, name: &'static str) -> Option<u32> {
        self.get(name, whole).filter(|number| *number > 0)
    }

    /// The first choice is the default.
    pub(super) fn choice(&mut self, name: &'static str, choices: &[&'static str]) -> &'static str {
        self.get(name, |value| among(value, choices)).unwrap_or(choices[0])
    }

    pub(super) fn sections(&mut self, name: &'static str) -> Vec<Section<'f>> {
        let mut found = Vec::new();
        if let Some(value) = self.take(name) {
            let blocks = Block::of_value(self.at(name), name, value);
            found.extend(blocks.map_err(|why| self.fault(name, why)).unwrap_or_default());
        }
        found.extend(self.block.blocks.extract_if(.., |block| block.kind == name));
        if let Some(first) = found.first() {
            self.asked.insert(name, Some(first.at));
        }
        let path = [&self.path[..], &[name.into()]].concat();
        let inner = found.into_iter().map(|block| Section::new(block, path.clone(), self.findings));
        let mut inner: Vec<_> = inner.collect();
        inner.iter_mut().for_each(|it| it.in_config |= self.in_config);
        inner
    }

    /// Each with its label. As a value, such a block is a map from its label to its fields.
    pub(super) fn labelled(&mut self, name: &'static str) -> Vec<(String, Section<'f>)> {
        let mut found = Vec::new();
        for mut outer in self.sections(name) {
            let is_blocks = |it: &Value| it.is_array() || it.is_object();
            let fields = &outer.block.fields;
            if fields.is_empty() || !fields.iter().all(|it| it.value.iter().all(is_blocks)) {
                found.push((outer.label().unwrap_or_default(), outer));
                continue;
            }
            for Field { at, name: label, value } in std::mem::take(&mut outer.block.fields) {
                let blocks = Block::of_value(at, name, value.unwrap_or_default());
                for block in blocks.map_err(|why| outer.fault("", why)).unwrap_or_default() {
                    let inner = Section::new(block, outer.path.clone(), self.findings);
                    found.push((label.clone(), inner));
                }
            }
        }
        found
    }

    pub(super) fn section(&mut self, name: &'static str) -> Option<Section<'f>> {
        let mut found = self.sections(name).into_iter();
        let first = found.next();
        for another in found {
            another.fault("", format!("there can be only one `{name}` block here"));
            another.abandon();
        }
        first
    }

    /// The fields of all the blocks of this name, whatever they are called.
    pub(super) fn map<T>(
        &mut self,
        name: &'static str,
        read: impl Fn(&Value) -> Result<T, String>,
    ) -> BTreeMap<String, T> {
        let mut all = BTreeMap::new();
        for mut section in self.sections(name) {
            for Field { at, name, value } in std::mem::take(&mut section.block.fields) {
                match value.as_ref().map(&read) {
                    Some(Ok(value)) => drop(all.insert(name, value)),
                    Some(Err(why)) => self.findings.borrow_mut().faults.push(Fault::new(at, why)),
                    None => {}
                }
            }
        }
        all
    }

    /// Takes a field or block out, and says whether it asked for anything.
    fn asks_for(&mut self, name: &'static str) -> bool {
        let is_zero = |value: &Value| {
            [false.into(), 0.into(), "".into(), Value::Array(Vec::new())].contains(value)
        };
        let is_set = self.take(name).is_some_and(|value| !is_zero(&value));
        let blocks: Vec<_> = self.block.blocks.extract_if(.., |it| it.kind == name).collect();
        if let Some(first) = blocks.first() {
            self.asked.insert(name, Some(first.at));
        }
        is_set || !blocks.is_empty()
    }

    pub(super) fn without_effect(&mut self, names: &[&'static str], why: &str) {
        for name in names {
            if self.asks_for(name) {
                self.warn(name, format!("`{name}` has no effect: {why}"));
            }
        }
    }

    pub(super) fn unsupported(&mut self, names: &[&'static str], instead: &str) {
        self.refused.extend(names);
        for name in names {
            if self.asks_for(name) {
                self.refuse(name, &format!("`{name}`"), instead);
            }
        }
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        let Block { kind, fields, blocks, labels, at } = &self.block;
        let known: Vec<&str> = self.asked.keys().copied().collect();
        let fields = fields.iter().map(|field| (field.at, "field", &field.name));
        let left = fields.chain(blocks.iter().map(|block| (block.at, "block", &block.kind)));
        let Findings { faults, remarks, .. } = &mut *self.findings.borrow_mut();
        for (name, seen) in self.asked.iter().filter(|(name, _)| !self.refused.contains(*name)) {
            *remarks.fields.entry(format!("{kind}.{name}")).or_default() |= seen.is_some();
        }
        for (at, what, name) in left {
            let fault = Fault::new(at, format!("unknown {what} {} in `{kind}`", quoted(name)));
            faults.push(match closest(name, &known) {
                Some(close) if close == name => fault.suggest(format!("write `{name} = ...`")),
                Some(close) => fault.suggest(format!("did you mean `{close}`?")),
                None => fault,
            });
        }
        if let Some(label) = labels.first() {
            faults.push(Fault::new(*at, format!("`{kind}` takes no label {}", quoted(label))));
        }
    }
}

pub(super) fn whole<T: TryFrom<i64>>(value: &Value) -> Result<T, String> {
    T::try_from(value::whole(value)?).map_err(|_| format!("{value} is out of range"))
}

pub(super) fn name(value: &Value) -> Result<Name, String> {
    Name::new(&value::text(value)?).map_err(|why| why.to_string())
}

pub(super) fn among(value: &Value, choices: &[&'static str]) -> Result<&'static str, String> {
    let found = choices.iter().find(|choice| value == **choice).copied();
    found.ok_or_else(|| value::expected(&format!("one of {}", choices.join(", ")), value))
}

pub(super) fn word<T: FromStr<Err = String>>(value: &Value) -> Result<T, String> {
    value::text(value)?.parse()
}

pub(super) fn signal(value: &Value) -> Result<orch_core::spec::Signal, String> {
    value::text(value)?.to_uppercase().parse()
}

/// To Nomad, a bare number is nanoseconds.
pub(super) fn duration(value: &Value) -> Result<Millis, String> {
    match value.as_u64() {
        Some(nanoseconds @ 1..1_000_000) => {
            Err(format!("a bare number is nanoseconds; write \"{nanoseconds}s\" for seconds"))
        }
        Some(nanoseconds) => Ok(Millis(nanoseconds / 1_000_000)),
        None => parse_duration(&value::text(value)?),
    }
}
