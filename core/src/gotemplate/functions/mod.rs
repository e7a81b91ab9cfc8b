//! Every function that a template can call. Arguments are in consul-template's order.

mod builtins;
mod collections;
mod json;
pub(super) mod printf;
mod sprig;
pub(super) mod text;
mod time;
mod toml;
mod yaml;

use std::ops::RangeInclusive;

use super::{
    Dialect, Halt, MAX_BYTES, Sources, lookups,
    value::{Entries, Value},
};

const MAX_LIST_ITEMS: usize = 65_536;
pub(super) const MANY: usize = 64;

pub(super) struct Context<'a> {
    pub sources: &'a mut dyn Sources,
    pub dialect: Dialect,
    pub scratch: Entries,
}

type Call = fn(&[Value], &mut Context) -> Result<Value, Halt>;

#[derive(Debug)]
pub(super) struct Function {
    pub name: &'static str,
    pub arguments: RangeInclusive<usize>,
    pub call: Call,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Its result follows from its arguments, which may be of any type.
    Pure,
    /// Likewise, but in Go a missing value is an error here.
    OnText,
    /// Its first argument names a secret, or is the start of the names of several.
    Secret,
    Prefix,
    /// The same, unless the task has Vault to ask.
    VaultSecret,
    VaultPrefix,
    /// It reads something else that the author does not decide.
    Outside,
}

pub(super) const fn function(
    name: &'static str,
    arguments: RangeInclusive<usize>,
    call: Call,
) -> Function {
    of_kind(Kind::Pure, name, arguments, call)
}

pub(super) const fn of_kind(
    kind: Kind,
    name: &'static str,
    arguments: RangeInclusive<usize>,
    call: Call,
) -> Function {
    Function { name, arguments, call, kind }
}

fn all() -> impl Iterator<Item = &'static Function> {
    let tables = [
        builtins::FUNCTIONS,
        lookups::FUNCTIONS,
        text::FUNCTIONS,
        collections::FUNCTIONS,
        sprig::FUNCTIONS,
    ];
    tables.into_iter().flatten()
}

pub fn function_names() -> impl Iterator<Item = &'static str> {
    all().map(|function| function.name)
}

pub(super) fn find(name: &str) -> Result<&'static Function, String> {
    all().find(|function| function.name == name).ok_or_else(|| {
        let instead = match name {
            "connect" | "caRoots" | "caLeaf" => "Consul Connect is not supported; use `service`",
            "executeTemplate" => "use the action `template`",
            "file" => "give the file as the `source` of a template of its own",
            "plugin" | "writeToFile" => "do that in a prestart task",
            "scratch" => "call its methods on it directly, as in `scratch.Get`",
            _ => return format!("unknown function {name}"),
        };
        format!("the function {name} is not supported: {instead}")
    })
}

fn short_list(items: impl Iterator<Item = impl Into<Value>>) -> Result<Value, Halt> {
    let items: Vec<Value> = items.take(MAX_LIST_ITEMS + 1).map(Into::into).collect();
    match items.len() > MAX_LIST_ITEMS {
        true => Err("the list is too long".into()),
        false => Ok(Value::List(items.into())),
    }
}

fn push(text: &mut String, more: &str) -> Result<(), Halt> {
    if text.len() + more.len() > MAX_BYTES {
        return Err("a text can be at most 1 MiB".into());
    }
    text.push_str(more);
    Ok(())
}

fn join(parts: impl Iterator<Item = impl AsRef<str>>, separator: &str) -> Result<Value, Halt> {
    let mut joined = String::new();
    for (position, part) in parts.enumerate() {
        push(&mut joined, if position == 0 { "" } else { separator })?;
        push(&mut joined, part.as_ref())?;
    }
    Ok(joined.into())
}
