//! Where HCL's types show, though a value here has none beyond JSON's: a set's items are their own
//! keys, and two results that could stand in one place get one type.

use serde_json::Value;

use super::{
    evaluate::{At, Evaluator, Outcome, Slot},
    syntax::{Expr, Form, Part, Step},
    value,
};

const GIVE_SETS: [&str; 3] = ["fileset", "setintersection", "setunion"];
const GIVE_TEXT: &str = "abspath base64decode base64encode basename chomp cidrhost cidrnetmask \
    cidrsubnet dirname file filebase64 format formatdate indent join jsonencode lower md5 \
    pathexpand regex_replace replace sha1 sha256 sha512 strrev substr timeadd title trim \
    trimprefix trimspace trimsuffix upper urlencode uuidv4 uuidv5 yamlencode";

impl Evaluator<'_> {
    /// What a loop goes over.
    pub(super) fn entries(&mut self, collection: &Expr) -> Outcome<Vec<(Value, Value)>> {
        let mut entries = value::entries(self.value(collection)?).at(collection.at)?;
        if self.is_set(collection)? {
            entries.iter_mut().for_each(|(key, item)| key.clone_from(item));
        }
        Ok(entries)
    }

    fn is_set(&mut self, expr: &Expr) -> Outcome<bool> {
        self.deeper(expr.at, |this| match &*expr.form {
            Form::Call { name, arguments, .. } => Ok(match &arguments[..] {
                [_, kind] if name == "convert" => leads_to_set(kind, &[]),
                _ => GIVE_SETS.contains(&name.as_str()),
            }),
            Form::Template(parts) => match &parts[..] {
                [Part::Value(only)] => this.is_set(only),
                _ => Ok(false),
            },
            Form::Name(root, steps) => {
                let [Step::Field(name), rest @ ..] = &steps[..] else { return Ok(false) };
                match this.sources.get(&format!("{root}.{name}")).copied() {
                    Some(kind) if root == "var" => Ok(leads_to_set(kind, rest)),
                    Some(local) if rest.is_empty() => this.is_set(local),
                    _ => Ok(false),
                }
            }
            _ => Ok(false),
        })
    }

    /// One result of a conditional, in the type that it shares with the other.
    pub(super) fn chosen(&mut self, chosen: &Expr, other: &Expr) -> Outcome {
        let mut value = self.value(chosen)?;
        if !value.is_string() {
            unify(&mut value, &self.sample(other)?);
        }
        Ok(value)
    }

    /// A value of the expression's type, or null if that is not plain to see. Nothing is evaluated,
    /// since a result that is not chosen may be one that would fail.
    fn sample(&mut self, expr: &Expr) -> Outcome {
        self.deeper(expr.at, |this| match &*expr.form {
            Form::Literal(Value::String(_)) => Ok("".into()),
            Form::Template(parts) => match &parts[..] {
                [Part::Value(only)] => this.sample(only),
                _ => Ok("".into()),
            },
            Form::List(items) => items.iter().map(|item| this.sample(item)).collect(),
            Form::Object(entries) => {
                let named = entries.iter().filter_map(|(key, it)| Some((fixed_text(key)?, it)));
                named.map(|(key, it)| Ok((key, this.sample(it)?))).collect()
            }
            Form::Call { name, .. } if GIVE_TEXT.split(' ').any(|it| it == name) => Ok("".into()),
            Form::Conditional([_, then, otherwise]) => match this.sample(then)? {
                Value::Null => this.sample(otherwise),
                known => Ok(known),
            },
            Form::Name(root, steps) => this.sample_of_name(root, steps, expr),
            _ => Ok(Value::Null),
        })
    }

    fn sample_of_name(&mut self, root: &str, steps: &[Step], expr: &Expr) -> Outcome {
        let bound = self.scope.iter().rfind(|(name, _)| name == root).map(|(_, value)| value);
        let (known, rest) = match (bound, steps) {
            (Some(value), _) => (value, steps),
            (None, [Step::Field(name), rest @ ..]) => {
                match self.slots.get(&format!("{root}.{name}")) {
                    Some(Slot::Known(value)) => (value, rest),
                    Some(&Slot::Waiting(local)) if rest.is_empty() => return self.sample(local),
                    _ => return Ok(Value::Null),
                }
            }
            _ => return Ok(Value::Null),
        };
        let found = rest.iter().try_fold(known, |value, step| match step {
            Step::Field(name) => value.get(name),
            _ => None,
        });
        let found = found.cloned().unwrap_or_default();
        self.spend(value::weight(&found, 0).unwrap_or(0), expr.at).map(|()| found)
    }
}

fn fixed_text(key: &Expr) -> Option<String> {
    match &*key.form {
        Form::Literal(value) => value::text(value).ok(),
        Form::Template(parts) => match &parts[..] {
            [Part::Text(text)] => Some(text.clone()),
            _ => None,
        },
        _ => None,
    }
}

/// Whether these steps lead from a value of that type to a set.
fn leads_to_set(kind: &Expr, steps: &[Step]) -> bool {
    let Form::Call { name, arguments, .. } = &*kind.form else { return false };
    let Some(inner) = arguments.first() else { return false };
    match (name.as_str(), &*inner.form, steps) {
        ("optional", ..) => leads_to_set(inner, steps),
        (name, _, []) => name == "set",
        ("list" | "map", _, [Step::Field(_) | Step::Index(_), rest @ ..]) => {
            leads_to_set(inner, rest)
        }
        ("object", Form::Object(fields), [Step::Field(wanted), rest @ ..]) => {
            (fields.iter()).any(|(key, kind)| {
                fixed_text(key).as_ref() == Some(wanted) && leads_to_set(kind, rest)
            })
        }
        _ => false,
    }
}

fn unify(value: &mut Value, other: &Value) {
    match (value, other) {
        (value, Value::String(_)) => make_text(value),
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter_mut().zip(others).for_each(|(item, other)| unify(item, other));
        }
        (Value::Object(fields), Value::Object(others))
            if fields.len() == others.len() && fields.keys().all(|it| others.contains_key(it)) =>
        {
            fields.iter_mut().for_each(|(name, field)| unify(field, &others[name]));
        }
        // They become a list or a map, whose items all have one type.
        (Value::Array(items), Value::Array(others))
            if items.iter().chain(others).any(Value::is_string) =>
        {
            items.iter_mut().for_each(make_text);
        }
        (Value::Object(fields), Value::Object(others))
            if fields.values().chain(others.values()).any(Value::is_string) =>
        {
            fields.values_mut().for_each(make_text);
        }
        _ => {}
    }
}

fn make_text(value: &mut Value) {
    if let Ok(text) = value::text(value) {
        *value = text.into();
    }
}

/// As the items of one list: beside a text, numbers and flags are texts too.
pub(super) fn unified(items: &[Value]) -> Vec<Value> {
    let mut items = items.to_vec();
    if items.iter().any(Value::is_string) {
        items.iter_mut().for_each(make_text);
    }
    items
}
