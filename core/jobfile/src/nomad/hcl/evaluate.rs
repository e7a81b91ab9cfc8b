//! From expressions to values. Every value that is made is paid for from one allowance, so no file
//! can take long or much memory.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    cursor::too_deep,
    syntax::{Comprehension, Expr, Form, Loop, Part, Step},
    value::{self, VALUE_BYTES},
};
use crate::{
    Options,
    problem::{Fault, Faults, Position, quoted},
};

const MAX_WORK_BYTES: usize = 32 << 20;
/// Of expressions, and of the locals that they lead through.
const MAX_EVALUATION_DEPTH: usize = 128;

pub(super) enum Stop {
    /// `try` and `can` catch this.
    Failed(Fault),
    /// The cause is among the file's faults.
    Reported,
}

pub(super) type Outcome<T = Value> = Result<T, Stop>;

/// Gives a message its position.
pub(super) trait At<T> {
    fn at(self, at: Position) -> Outcome<T>;
}

impl<T> At<T> for Result<T, String> {
    fn at(self, at: Position) -> Outcome<T> {
        self.map_err(|message| Stop::Failed(Fault::new(at, message)))
    }
}

/// A variable or a local.
pub(super) enum Slot<'f> {
    Known(Value),
    Waiting(&'f Expr),
    Evaluating,
    /// A fault only if it is used.
    Unset(Fault),
    Broken,
}

pub(super) struct Evaluator<'f> {
    pub(super) options: &'f Options<'f>,
    pub(super) faults: &'f mut Faults,
    pub(super) warnings: &'f mut Vec<Fault>,
    /// By `var.NAME` and `local.NAME`.
    pub(super) slots: BTreeMap<String, Slot<'f>>,
    /// The declared type of each variable, and the expression of each local.
    pub(super) sources: BTreeMap<String, &'f Expr>,
    /// What the next random value is made from.
    pub(super) seed: String,
    /// The names that loops bind, innermost last.
    pub(super) scope: Vec<(String, Value)>,
    work_bytes: usize,
    depth: usize,
}

impl<'f> Evaluator<'f> {
    pub(super) fn new(
        options: &'f Options<'f>,
        faults: &'f mut Faults,
        warnings: &'f mut Vec<Fault>,
    ) -> Self {
        let (slots, sources, scope, work_bytes, depth) = Default::default();
        let seed = options.random.map(|it| it.to_string()).unwrap_or_default();
        Evaluator { options, faults, warnings, slots, sources, seed, scope, work_bytes, depth }
    }

    pub(super) fn report<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        if let Err(Stop::Failed(fault)) = &outcome {
            self.faults.add(fault.clone());
        }
        outcome.ok()
    }

    pub(super) fn abort(&mut self, fault: Fault) -> Stop {
        self.faults.add(fault);
        Stop::Reported
    }

    pub(super) fn spend(&mut self, bytes: usize, at: Position) -> Outcome<()> {
        if self.work_bytes > MAX_WORK_BYTES {
            return Err(Stop::Reported);
        }
        self.work_bytes += bytes;
        if self.work_bytes > MAX_WORK_BYTES {
            let limit = orch_core::format_bytes(MAX_WORK_BYTES as u64);
            let message = format!("the file's expressions make more than {limit} of values");
            return Err(self.abort(Fault::new(at, message)));
        }
        Ok(())
    }

    fn pay_for(&mut self, value: Value, at: Position) -> Outcome {
        let bytes = value::weight(&value, 0).ok_or_else(|| self.abort(too_deep(at)))?;
        self.spend(bytes, at).map(|()| value)
    }

    pub(super) fn deeper<T>(
        &mut self,
        at: Position,
        work: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        self.spend(VALUE_BYTES, at)?;
        if self.depth == MAX_EVALUATION_DEPTH {
            let message = format!("this leads through over {MAX_EVALUATION_DEPTH} expressions");
            return Err(self.abort(Fault::new(at, message)));
        }
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    pub(super) fn value(&mut self, expr: &Expr) -> Outcome {
        let mut value = self.deeper(expr.at, |this| this.unpaid(expr))?;
        // Every text of HCL's is in Unicode's composed form.
        if let Some(text) = value.as_str().filter(|text| !text.is_ascii()) {
            value = icu_normalizer::ComposingNormalizerBorrowed::new_nfc().normalize(text).into();
        }
        self.pay_for(value, expr.at)
    }

    pub(super) fn flag(&mut self, expr: &Expr) -> Outcome<bool> {
        value::flag(&self.value(expr)?).at(expr.at)
    }

    pub(super) fn text(&mut self, expr: &Expr) -> Outcome<String> {
        let value = self.value(expr)?;
        self.mind_digits(&value, expr.at);
        value::text(&value).at(expr.at)
    }

    pub(super) fn mind_digits(&mut self, value: &Value, at: Position) {
        if value.is_f64() && value.as_f64().is_some_and(|it| value::shortened(it).is_none()) {
            let warning = Fault::new(at, "this fraction has 16 digits, and 155 in Nomad");
            self.warnings.push(warning.suggest("round it with `floor` or `format`"));
        }
    }

    fn unpaid(&mut self, expr: &Expr) -> Outcome {
        match &*expr.form {
            Form::Literal(value) => Ok(value.clone()),
            Form::Template(parts) => self.template(parts, expr.at),
            Form::List(items) => items.iter().map(|item| self.value(item)).collect(),
            Form::Object(entries) => entries
                .iter()
                .map(|(key, value)| Ok((self.text(key)?, self.value(value)?)))
                .collect(),
            Form::Name(name, steps) => self.name(name, steps, expr.at),
            Form::Path(start, steps) => {
                self.value(start).and_then(|start| self.follow(&start, steps, expr.at))
            }
            Form::Call { name, arguments, spread } => self.call(name, arguments, *spread, expr.at),
            Form::Not(inner) => self.flag(inner).map(|flag| (!flag).into()),
            Form::Negative(inner) => {
                value::operate("-", &0.into(), &self.value(inner)?).at(expr.at)
            }
            Form::Operations(first, rest) => self.operations(first, rest),
            Form::Conditional([condition, then, otherwise]) => match self.flag(condition)? {
                true => self.chosen(then, otherwise),
                false => self.chosen(otherwise, then),
            },
            Form::For(comprehension) => self.comprehension(comprehension),
        }
    }

    fn operations(&mut self, first: &Expr, rest: &[(&str, Expr)]) -> Outcome {
        let mut left = self.value(first)?;
        for (operator, right) in rest {
            if !matches!((*operator, left.as_bool()), ("&&", Some(false)) | ("||", Some(true))) {
                left = value::operate(operator, &left, &self.value(right)?).at(right.at)?;
            }
        }
        Ok(left)
    }

    fn name(&mut self, name: &str, steps: &[Step], at: Position) -> Outcome {
        if let Some((_, bound)) = self.scope.iter().rfind(|(bound, _)| bound == name) {
            let bound = self.pay_for(bound.clone(), at)?;
            return self.follow(&bound, steps, at);
        }
        if let ("var" | "local", [first, rest @ ..]) = (name, steps) {
            let name = format!("{name}.{}", value::text(&self.key(first, at)?).at(at)?);
            let value = self.slot(&name, at)?;
            return self.follow(&value, rest, at);
        }
        // Any other name is for the host that runs the task.
        let mut path = name.to_owned();
        for step in steps {
            path += &format!(".{}", value::text(&self.key(step, at)?).at(at)?);
        }
        Ok(format!("${{{path}}}").into())
    }

    pub(super) fn slot(&mut self, name: &str, at: Position) -> Outcome {
        let expr = match self.slots.get(name) {
            Some(Slot::Known(value)) => return self.pay_for(value.clone(), at),
            Some(Slot::Waiting(expr)) => *expr,
            Some(Slot::Unset(fault)) => return Err(self.abort(fault.clone())),
            Some(Slot::Broken) => return Err(Stop::Reported),
            Some(Slot::Evaluating) => {
                return Err(self.abort(Fault::new(at, format!("{name} depends on itself"))));
            }
            None => return Err(self.undeclared(name, at)),
        };
        self.slots.insert(name.into(), Slot::Evaluating);
        let outer = std::mem::take(&mut self.scope);
        let outcome = self.value(expr);
        self.scope = outer;
        let value = self.report(outcome);
        self.slots.insert(name.into(), value.clone().map_or(Slot::Broken, Slot::Known));
        value.ok_or(Stop::Reported)
    }

    fn undeclared(&mut self, name: &str, at: Position) -> Stop {
        let fault = Fault::new(at, format!("{} is not declared", quoted(name)));
        if let Err(stop) = self.spend(self.slots.len() * 16 * VALUE_BYTES, at) {
            return stop;
        }
        let known: Vec<&str> = self.slots.keys().map(String::as_str).collect();
        Stop::Failed(fault.suggest(match crate::problem::closest(name, &known) {
            Some(close) => format!("did you mean `{close}`?"),
            None => "add a `variable` or `locals` block for it".into(),
        }))
    }

    fn key(&mut self, step: &Step, at: Position) -> Outcome {
        match step {
            Step::Field(name) => self.pay_for(name.as_str().into(), at),
            Step::Index(index) => self.value(index),
            Step::Each | Step::EachField => Err("expected a name before `*`".to_owned()).at(at),
        }
    }

    fn follow(&mut self, mut value: &Value, steps: &[Step], at: Position) -> Outcome {
        for (position, step) in steps.iter().enumerate() {
            if matches!(step, Step::Each | Step::EachField) {
                let items = value::list(value).unwrap_or(std::slice::from_ref(value));
                let rest = &steps[position + 1..];
                let is_inside =
                    |it: &&Step| matches!((step, it), (Step::Each, _) | (_, Step::Field(_)));
                let (inside, after) = rest.split_at(rest.iter().take_while(is_inside).count());
                let each = |item| self.deeper(at, |this| this.follow(item, inside, at));
                let all =
                    items.iter().filter(|_| !value.is_null()).map(each).collect::<Outcome>()?;
                return self.deeper(at, |this| this.follow(&all, after, at));
            }
            value = value::item(value, &self.key(step, at)?).at(at)?;
        }
        Ok(value.clone())
    }

    fn each(
        &mut self,
        over: &Loop,
        mut visit: impl FnMut(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        let (outer, at) = (self.scope.len(), over.collection.at);
        for (key, item) in self.entries(&over.collection)? {
            self.spend(over.item.len() + over.key.as_ref().map_or(0, String::len), at)?;
            self.scope.extend(over.key.clone().map(|name| (name, key)));
            self.scope.push((over.item.clone(), item));
            let outcome = visit(self);
            self.scope.truncate(outer);
            outcome?;
        }
        Ok(())
    }

    fn comprehension(&mut self, comprehension: &Comprehension) -> Outcome {
        let Comprehension { over, key, value, grouped, condition } = comprehension;
        let (mut items, mut fields) = (Vec::new(), Map::new());
        self.each(over, |this| {
            if !condition.as_ref().map_or(Ok(true), |condition| this.flag(condition))? {
                return Ok(());
            }
            let value = this.value(value)?;
            let Some(key) = key else {
                items.push(value);
                return Ok(());
            };
            let name = this.text(key)?;
            match fields.get_mut(&name) {
                Some(Value::Array(group)) if *grouped => group.push(value),
                Some(_) => {
                    return Err(format!("two items have the key {}", quoted(&name))).at(key.at);
                }
                None => {
                    drop(fields.insert(name, if *grouped { vec![value].into() } else { value }))
                }
            }
            Ok(())
        })?;
        Ok(if key.is_some() { fields.into() } else { items.into() })
    }

    fn template(&mut self, parts: &[Part], at: Position) -> Outcome {
        if let [Part::Value(only)] = parts {
            return self.value(only);
        }
        let mut text = String::new();
        self.render(parts, at, &mut text).map(|()| text.into())
    }

    fn render(&mut self, parts: &[Part], at: Position, into: &mut String) -> Outcome<()> {
        for part in parts {
            match part {
                Part::Text(text) => {
                    self.spend(text.len() + 8, at)?;
                    into.push_str(text);
                }
                Part::Value(expr) => into.push_str(&self.text(expr)?),
                Part::If(condition, then, otherwise) => {
                    let chosen = if self.flag(condition)? { then } else { otherwise };
                    self.deeper(at, |this| this.render(chosen, at, into))?;
                }
                Part::For(over, body) => {
                    self.each(over, |this| this.deeper(at, |this| this.render(body, at, into)))?;
                }
            }
        }
        Ok(())
    }
}
