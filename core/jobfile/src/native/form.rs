//! One map of fields, which the table goes through to read it, to write it or to describe it.
//!
//! Each line of the table names a field, its kind, its place in the spec and its default. Reading
//! fills the place. Writing gets a copy of the spec, and leaves out what is at its default.

use std::collections::BTreeMap;

use orch_core::Name;
use serde_json::{Map, Value, json};

use super::kinds::{Kind, some};
use crate::{
    problem::{Fault, Position},
    read::{
        fields::{Fields, Reading},
        yaml::Node,
    },
};

pub(super) enum Form<'x, 'a, 'f> {
    Reading(Reader<'x, 'a, 'f>),
    Writing(Map<String, Value>),
    /// Each field's schema.
    Describing(Map<String, Value>),
}

pub(super) struct Reader<'x, 'a, 'f> {
    fields: &'x mut Fields<'a, 'f>,
    at: Position,
    /// The one field whose value was written in place of the map.
    alone: Option<(&'static str, &'x Node)>,
    /// What makes the whole map useless.
    fault: Option<Fault>,
}

type About = &'static str;

impl<'x, 'a, 'f> Form<'x, 'a, 'f> {
    pub(super) fn reading(fields: &'x mut Fields<'a, 'f>, at: Position) -> Self {
        Form::Reading(Reader { fields, at, alone: None, fault: None })
    }

    pub(super) fn read(
        reading: &mut Reading,
        node: &Node,
        alone: Option<&'static str>,
        table: &mut dyn FnMut(&mut Form),
    ) -> Result<(), Fault> {
        let read = |fields: &mut Fields| {
            let alone = alone.map(|name| (name, node));
            let mut form = Form::Reading(Reader { fields, at: node.at, alone, fault: None });
            table(&mut form);
            match form {
                Form::Reading(Reader { fault: Some(fault), .. }) => Err(fault),
                _ => Ok(()),
            }
        };
        if alone.is_some() { reading.among(&[], read) } else { reading.fields(node, read)? }
    }

    pub(super) fn write(table: impl FnOnce(&mut Form)) -> Map<String, Value> {
        Form::Writing(Map::new()).filled_by(table)
    }

    pub(super) fn describe(table: impl FnOnce(&mut Form)) -> Value {
        let properties = Form::Describing(Map::new()).filled_by(table);
        json!({"type": "object", "properties": properties, "additionalProperties": false})
    }

    fn filled_by(mut self, table: impl FnOnce(&mut Form)) -> Map<String, Value> {
        table(&mut self);
        match self {
            Form::Writing(map) | Form::Describing(map) => map,
            Form::Reading(_) => Map::new(),
        }
    }

    pub(super) fn names_in(table: impl FnOnce(&mut Form)) -> Vec<&'static str> {
        Fields::names_in(|fields| table(&mut Form::reading(fields, Position::START)))
    }

    /// Gives what is read, and writes `value`.
    fn visit<T>(
        &mut self,
        name: &'static str,
        kind: &dyn Kind<T>,
        value: Option<&T>,
        about: About,
    ) -> Option<T> {
        match self {
            Form::Reading(Reader { fields, alone: Some((only, node)), fault, .. })
                if *only == name =>
            {
                return kind.read(fields.reading, node).map_err(|it| *fault = Some(it)).ok();
            }
            Form::Reading(it) => {
                return it.fields.walk(name, |reading, node| kind.read(reading, node));
            }
            Form::Writing(map) => map.extend(value.map(|it| (name.into(), kind.write(it)))),
            Form::Describing(map) => describe(map, name, kind.schema(), about),
        }
        None
    }

    pub(super) fn field<T: PartialEq>(
        &mut self,
        name: &'static str,
        kind: impl Kind<T>,
        place: &mut T,
        default: T,
        about: About,
    ) {
        let read = self.visit(name, &kind, Some(&*place).filter(|it| **it != default), about);
        if let Form::Reading(_) = self {
            *place = read.unwrap_or(default);
        }
    }

    /// By default it is empty, 0 or false.
    pub(super) fn plain<T: Default + PartialEq>(
        &mut self,
        name: &'static str,
        kind: impl Kind<T>,
        place: &mut T,
        about: About,
    ) {
        self.field(name, kind, place, T::default(), about);
    }

    pub(super) fn optional<T: PartialEq>(
        &mut self,
        name: &'static str,
        kind: impl Kind<T>,
        place: &mut Option<T>,
        about: About,
    ) {
        self.plain(name, some(kind), place, about);
    }

    /// It is always written. If a file leaves it out, its place stays as it is.
    pub(super) fn always<T>(
        &mut self,
        name: &'static str,
        kind: impl Kind<T>,
        place: &mut T,
        about: About,
    ) {
        if let Some(read) = self.visit(name, &kind, Some(place), about) {
            *place = read;
        }
    }

    /// Another way to say what other fields can, so it is never written.
    pub(super) fn alias<T>(
        &mut self,
        name: &'static str,
        kind: impl Kind<T>,
        about: About,
    ) -> Option<T> {
        self.visit(name, &kind, None, about)
    }

    /// A map whose fields belong to the same part of the spec as this one's.
    pub(super) fn section(
        &mut self,
        name: &'static str,
        about: About,
        mut table: impl FnMut(&mut Form),
    ) {
        match self {
            Form::Reading(it) => {
                it.fields.walk(name, |reading, node| Form::read(reading, node, None, &mut table));
            }
            Form::Writing(map) => {
                let written = Some(Form::write(table)).filter(|it| !it.is_empty());
                map.extend(written.map(|it| (name.into(), it.into())));
            }
            Form::Describing(map) => describe(map, name, Form::describe(table), about),
        }
    }

    /// The short form of `field`: the fields of its one entry stand in this map.
    pub(super) fn inline<T>(
        &mut self,
        (field, name): (&str, &Name),
        entries: &mut BTreeMap<Name, T>,
        blank: T,
        table: impl FnOnce(&mut Form, &mut T),
    ) {
        self.while_reading(|fields| fields.enter(field, name));
        table(self, entries.entry(name.clone()).or_insert(blank));
        self.while_reading(|fields| fields.leave());
    }

    pub(super) fn written_if(&mut self, is_written: bool, table: impl FnOnce(&mut Form)) {
        if is_written || !matches!(self, Form::Writing(_)) {
            table(self);
        }
    }

    /// Fields that are refused unless they apply.
    pub(super) fn only_if(&mut self, applies: bool, why: &str, table: impl FnOnce(&mut Form)) {
        match applies || matches!(self, Form::Describing(_)) {
            true => table(self),
            false => self.refuse(Form::names_in(table), why, "leave it out"),
        }
    }

    /// Whether the file has the field, or has been given it so far.
    pub(super) fn has(&self, name: &str) -> bool {
        match self {
            Form::Reading(it) => it.fields.has(name) || it.alone.is_some_and(|it| it.0 == name),
            Form::Writing(map) => map.contains_key(name),
            Form::Describing(_) => false,
        }
    }

    pub(super) fn refuse(
        &mut self,
        names: impl IntoIterator<Item = &'static str>,
        why: &str,
        suggestion: &str,
    ) {
        self.while_reading(|it| {
            names.into_iter().for_each(|name| it.refuse(name, why, suggestion))
        });
    }

    /// Refuses the whole map. The first reason is the one that is given.
    pub(super) fn fail(&mut self, message: impl ToString, suggestion: Option<&str>) {
        if let Form::Reading(it) = self {
            let fault = Fault::new(it.at, message);
            it.fault.get_or_insert(suggestion.into_iter().fold(fault, Fault::suggest));
        }
    }

    pub(super) fn while_reading(&mut self, read: impl FnOnce(&mut Fields)) {
        if let Form::Reading(it) = self {
            read(it.fields);
        }
    }
}

fn describe(properties: &mut Map<String, Value>, name: &str, mut schema: Value, about: About) {
    schema["description"] = about.into();
    properties.insert(name.into(), schema);
}
