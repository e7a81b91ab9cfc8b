//! Variables and locals: their declarations, their types, and the values given from outside.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    evaluate::{At, Evaluator, Outcome, Slot, Stop},
    parse,
    syntax::{Block, Body, Expr, Form},
    value,
};
use crate::problem::{Fault, Faults, Position, closest, quoted};

const FIELDS: [&str; 4] = ["type", "default", "description", "sensitive"];

struct Declaration<'f> {
    at: Position,
    name: &'f str,
    default: Option<&'f Expr>,
    kind: Option<&'f Expr>,
    validations: &'f [Block],
}

impl<'f> Evaluator<'f> {
    pub(super) fn declare(&mut self, file: &'f Body) {
        let declarations: Vec<_> =
            file.blocks.iter().flat_map(|it| self.declarations(it)).collect();
        let from_files = self.variable_files();
        let names: Vec<&str> = declarations.iter().map(|it| it.name).collect();
        for (name, _) in self.options.variables.iter().filter(|it| !names.contains(&&*it.0)) {
            let message = format!("--var sets {}, which the file does not declare", quoted(name));
            let fix = closest(name, &names).map(|close| format!("did you mean `{close}`?"));
            let fix = fix.unwrap_or("add a `variable` block for it".into());
            self.faults.add(Fault::new(Position::START, message).suggest(fix));
        }
        for declaration in &declarations {
            self.sources
                .extend(declaration.kind.map(|it| (format!("var.{}", declaration.name), it)));
            let outcome = self.variable(declaration, &from_files);
            let slot = self.report(outcome).unwrap_or(Slot::Broken);
            self.add_slot(format!("var.{}", declaration.name), slot, declaration.at);
        }
        for name in from_files.keys().filter(|it| !self.slots.contains_key(&format!("var.{it}"))) {
            let message =
                format!("--var-file sets {}, which the file does not declare", quoted(name));
            self.warnings.push(Fault::new(Position::START, message));
        }
        for declaration in &declarations {
            for validation in declaration.validations {
                let outcome = self.validate(declaration.name, validation);
                self.report(outcome);
            }
        }
        for block in file.blocks.iter().filter(|block| block.kind == "locals") {
            for local in &block.body.attributes {
                self.sources.insert(format!("local.{}", local.name), &local.value);
                self.add_slot(
                    format!("local.{}", local.name),
                    Slot::Waiting(&local.value),
                    local.at,
                );
            }
        }
    }

    fn add_slot(&mut self, name: String, slot: Slot<'f>, at: Position) {
        if self.slots.insert(name.clone(), slot).is_some() {
            self.faults.add(Fault::new(at, format!("{} is declared twice", quoted(&name))));
        }
    }

    fn declarations(&mut self, block: &'f Block) -> Vec<Declaration<'f>> {
        let Block { at, body, .. } = block;
        match (block.kind.as_str(), &block.labels[..]) {
            ("variable", [name]) => {
                for field in body.attributes.iter().filter(|it| !FIELDS.contains(&&*it.name)) {
                    let fault =
                        Fault::new(field.at, format!("unknown field {}", quoted(&field.name)));
                    self.faults.add(fault.suggest_among(&field.name, &FIELDS));
                }
                if let Some(sensitive) = body.attribute("sensitive") {
                    let warning = Fault::new(sensitive.at, "`sensitive` hides nothing in the log");
                    self.warnings.push(warning.suggest("read a secret with `nomadVar` or `key`"));
                }
                let (default, kind) = (body.attribute("default"), body.attribute("type"));
                return vec![Declaration {
                    at: *at,
                    name,
                    default,
                    kind,
                    validations: &body.blocks,
                }];
            }
            ("variable", _) => self.faults.add(Fault::new(*at, "a variable needs one name")),
            ("variables" | "locals", labels) if !(labels.is_empty() && body.blocks.is_empty()) => {
                let message = format!("`{}` holds only lines of `name = value`", block.kind);
                self.faults.add(Fault::new(*at, message));
            }
            _ => {}
        }
        let short_forms = body.attributes.iter().filter(|_| block.kind == "variables");
        let declared = short_forms.map(|it| Declaration {
            at: it.at,
            name: &it.name,
            default: Some(&it.value),
            kind: None,
            validations: &[],
        });
        declared.collect()
    }

    fn variable(
        &mut self,
        declared: &Declaration,
        files: &BTreeMap<String, Value>,
    ) -> Outcome<Slot<'f>> {
        let Declaration { at, name, kind, .. } = *declared;
        let default = declared.default.map(|default| self.value(default)).transpose()?;
        let is_plain = match kind {
            Some(kind) => matches!(kind.word(), Some("string" | "number" | "bool")),
            None => !matches!(default, Some(Value::Array(_) | Value::Object(_))),
        };
        let options = self.options;
        let from_flag = options.variables.iter().rfind(|it| it.0 == name).map(|it| &it.1);
        let from_environment = options.environment.get(&format!("NOMAD_VAR_{name}"));
        let value = match from_flag.or(from_environment.filter(|_| !files.contains_key(name))) {
            Some(written) if is_plain => Some(like(default.as_ref(), written)),
            Some(written) => {
                let parsed = parse::lone_expression(written).ok();
                let value = parsed.and_then(|expr| self.value(&expr).ok());
                let wanted = "must be written in HCL, as in [\"a\", \"b\"]";
                Some(value.ok_or(format!("the value given for {name} {wanted}")).at(at)?)
            }
            None => files.get(name).cloned().or(default),
        };
        let Some(value) = value else {
            let fix =
                format!("give it one with --var {name}=VALUE, --var-file or NOMAD_VAR_{name}");
            let fault = Fault::new(at, format!("variable {} has no value", quoted(name)));
            return Ok(Slot::Unset(fault.suggest(fix)));
        };
        kind.map_or(Ok(value.clone()), |kind| self.convert(value, kind, at)).map(Slot::Known)
    }

    fn validate(&mut self, name: &str, block: &Block) -> Outcome<()> {
        let parts = block.body.attribute("condition").zip(block.body.attribute("error_message"));
        let wanted = "expected a `validation` block with `condition` and `error_message`";
        let (condition, message) =
            parts.filter(|_| block.kind == "validation").ok_or(wanted.to_owned()).at(block.at)?;
        if self.flag(condition)? {
            return Ok(());
        }
        Err(format!("variable {} is not valid: {}", quoted(name), self.text(message)?)).at(block.at)
    }

    /// Later files win.
    fn variable_files(&mut self) -> BTreeMap<String, Value> {
        let mut values = BTreeMap::new();
        for (name, bytes) in &self.options.variable_files {
            let (mut faults, mut warnings) = (Faults::default(), Vec::new());
            let mut inner = Evaluator::new(self.options, &mut faults, &mut warnings);
            let outcome = inner.variable_file(bytes);
            values.extend(inner.report(outcome).unwrap_or_default());
            for problem in faults.into_problems(name, "").0 {
                self.faults.add(Fault::new(Position::START, format!("in --var-file {problem}")));
            }
        }
        values
    }

    fn variable_file(&mut self, bytes: &[u8]) -> Outcome<Map<String, Value>> {
        let text = crate::read::text::decode(bytes).map_err(Stop::Failed)?;
        if text.trim_start().starts_with('{') {
            return serde_json::from_str(&text).map_err(|why| why.to_string()).at(Position::START);
        }
        let body = parse::file(&text).map_err(Stop::Failed)?;
        if let Some(block) = body.blocks.first() {
            return Err("expected `name = value`, found a block".to_owned()).at(block.at);
        }
        body.attributes.iter().map(|it| Ok((it.name.clone(), self.value(&it.value)?))).collect()
    }

    pub(super) fn convert(&mut self, given: Value, kind: &Expr, at: Position) -> Outcome {
        self.spend(value::VALUE_BYTES, at)?;
        let (name, arguments) = match &*kind.form {
            Form::Call { name, arguments, .. } => (name.as_str(), &arguments[..]),
            _ => (kind.word().unwrap_or_default(), &[][..]),
        };
        let inner = arguments.first().map(|inner| (inner, &*inner.form));
        match (name, inner) {
            ("optional", Some(_)) if given.is_null() && arguments.len() > 1 => {
                self.value(&arguments[1])
            }
            ("any", None) => Ok(given),
            _ if given.is_null() => Ok(given),
            ("optional", Some((inner, _))) => self.convert(given, inner, at),
            ("string", None) => value::text(&given).map(Value::from).at(at),
            ("number", None) => value::text(&given).and_then(|it| value::parse_number(&it)).at(at),
            ("bool", None) => value::flag(&given).map(Value::from).at(at),
            ("list" | "set", Some((inner, _))) => {
                let items = value::list(&given).at(at)?.iter();
                let items: Outcome<Vec<_>> =
                    items.map(|it| self.convert(it.clone(), inner, at)).collect();
                items.map(|items| if name == "set" { value::as_set(items) } else { items.into() })
            }
            ("map", Some((inner, _))) => {
                let fields = value::map(&given).at(at)?.iter();
                fields.map(|(key, it)| Ok((key, self.convert(it.clone(), inner, at)?))).collect()
            }
            ("tuple", Some((_, Form::List(kinds)))) => {
                let item = |index: usize| value::item(&given, &index.into()).cloned().at(at);
                kinds
                    .iter()
                    .enumerate()
                    .map(|(index, it)| self.convert(item(index)?, it, at))
                    .collect()
            }
            ("object", Some((_, Form::Object(kinds)))) => {
                kinds.iter().map(|(key, kind)| self.convert_field(&given, key, kind, at)).collect()
            }
            _ => Err("expected a type such as string or list(number)".to_owned()).at(kind.at),
        }
    }

    fn convert_field(
        &mut self,
        of: &Value,
        key: &Expr,
        kind: &Expr,
        at: Position,
    ) -> Outcome<(String, Value)> {
        let key = self.text(key)?;
        let is_optional = matches!(&*kind.form, Form::Call { name, .. } if name == "optional");
        let found =
            value::map(of).at(at)?.get(&key).cloned().or(is_optional.then_some(Value::Null));
        let found = found.ok_or(format!("the value needs the field {}", quoted(&key))).at(at)?;
        Ok((key, self.convert(found, kind, at)?))
    }
}

/// Text from the command line, in the type of the default that it replaces.
fn like(default: Option<&Value>, written: &str) -> Value {
    let converted = match default {
        Some(Value::Number(_)) => value::parse_number(written).ok(),
        Some(Value::Bool(_)) => value::flag(&written.into()).ok().map(Value::from),
        _ => None,
    };
    converted.unwrap_or_else(|| written.into())
}
