//! The kinds of value that are maps of fields, and their short forms.

use serde_json::Value;

use super::{
    form::Form,
    kinds::{Kind, any_of},
};
use crate::{
    problem::Fault,
    read::{
        fields::Reading,
        yaml::{self, Node},
    },
};

pub(super) struct Record<'t, T> {
    blank: T,
    table: Box<Table<'t, T>>,
    alone: Option<&'static str>,
}

type Table<'t, T> = dyn Fn(&mut Form, &mut T) + 't;

/// Reading starts from `blank`.
pub(super) fn record<'t, T>(blank: T, table: impl Fn(&mut Form, &mut T) + 't) -> Record<'t, T> {
    Record { blank, table: Box::new(table), alone: None }
}

impl<T> Record<'_, T> {
    /// This field's value may stand in place of a map that has no other.
    pub(super) fn or_only(self, field: &'static str) -> Self {
        Record { alone: Some(field), ..self }
    }
}

fn is_map(node: &Node) -> bool {
    matches!(node.value, yaml::Value::Map(_))
}

impl<T: Clone> Kind<T> for Record<'_, T> {
    fn read(&self, reading: &mut Reading, node: &Node) -> Result<T, Fault> {
        let (mut value, alone) = (self.blank.clone(), self.alone.filter(|_| !is_map(node)));
        Form::read(reading, node, alone, &mut |form| (self.table)(form, &mut value))?;
        Ok(value)
    }

    fn write(&self, value: &T) -> Value {
        let mut map = Form::write(|form| (self.table)(form, &mut value.clone()));
        let alone = self.alone.filter(|_| map.len() == 1);
        alone.and_then(|field| map.remove(field)).unwrap_or(map.into())
    }

    fn schema(&self) -> Value {
        let whole = Form::describe(|form| (self.table)(form, &mut self.blank.clone()));
        match self.alone {
            Some(field) => any_of(whole["properties"][field].clone(), whole),
            None => whole,
        }
    }
}

/// A map, or else a short form. That writes null for a value that it cannot say.
pub(super) fn either<T>(short: impl Kind<T>, map: impl Kind<T>) -> impl Kind<T> {
    Either(short, map)
}

struct Either<S, M>(S, M);

impl<T, S: Kind<T>, M: Kind<T>> Kind<T> for Either<S, M> {
    fn read(&self, reading: &mut Reading, node: &Node) -> Result<T, Fault> {
        if is_map(node) { self.1.read(reading, node) } else { self.0.read(reading, node) }
    }

    fn write(&self, value: &T) -> Value {
        Some(self.0.write(value)).filter(|it| !it.is_null()).unwrap_or_else(|| self.1.write(value))
    }

    fn schema(&self) -> Value {
        any_of(self.0.schema(), self.1.schema())
    }
}
