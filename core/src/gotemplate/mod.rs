//! Templates in the syntax of Go's `text/template`, with the functions of consul-template.
//!
//! Parsing and rendering are bounded in depth, work and size. A message says where and what, and
//! never quotes a computed value: it goes to the log, and the value may be a secret.

mod env;
mod functions;
mod lex;
mod lookups;
mod parse;
mod render;
#[cfg(test)]
mod tests;
mod trace;
mod value;

use std::collections::{BTreeMap, BTreeSet};

pub use env::Variables;
pub use functions::function_names;
pub use lookups::{Interface, VaultQuery};
use parse::Node;

use crate::{
    Name, Timestamp,
    protocol::subscription::{Found, Input},
};

/// Of a template, of its result, and of any text on the way.
pub const MAX_BYTES: usize = 1 << 20;

/// What a template reads. Something that is not known yet is a [`Halt::Waiting`].
pub trait Sources {
    fn env(&self, name: &str) -> Option<&str>;
    fn read(&mut self, input: Input) -> Result<Found, Halt>;
    /// The body of Vault's answer. None if the task has no Vault.
    fn vault(&mut self, query: VaultQuery) -> Result<Option<serde_json::Value>, Halt>;
    fn interfaces(&self) -> Vec<Interface>;
    fn namespace(&self) -> &Name;
    fn host(&self) -> &Name;
    fn now(&self) -> Timestamp;
}

/// Whose rules hold where those of a native file and of a Nomad file part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Native,
    Nomad,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub dialect: Dialect,
    pub error_on_missing_key: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("waiting for {0}")]
    Waiting(String),
    #[error("{0}")]
    Failed(String),
}

impl Halt {
    pub fn missing_secret(name: &Name) -> Halt {
        Halt::Waiting(format!("secret {name}, which is not set"))
    }

    /// Says where a failure is.
    pub fn within(self, place: impl std::fmt::Display) -> Halt {
        match self {
            Halt::Failed(why) => Halt::Failed(format!("{place}: {why}")),
            waiting => waiting,
        }
    }
}

impl From<&str> for Halt {
    fn from(message: &str) -> Halt {
        Halt::Failed(message.into())
    }
}

/// What can be told from a template's text of the things that it reads.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// The secrets that it names in quotes, in each spelling that may be meant.
    pub secrets: BTreeSet<String>,
    /// Likewise the starts of the names of those that it lists.
    pub prefixes: BTreeSet<String>,
    /// Whether it reads a secret whose name is known only when it is rendered.
    pub computes_secret_names: bool,
    /// The same, where the task has Vault to ask.
    pub computes_vault_paths: bool,
}

#[derive(Debug)]
pub struct Parsed {
    nodes: Vec<Node>,
    /// By `define` and `block`.
    defined: BTreeMap<String, Vec<Node>>,
    pub reads: Reads,
}

impl Parsed {
    pub fn new(text: &str, delimiters: (&str, &str)) -> Result<Parsed, String> {
        if delimiters.0.is_empty() || delimiters.1.is_empty() {
            return Err("a delimiter cannot be empty".into());
        }
        parse::parse(lex::split(text, delimiters)?)
    }

    /// The secrets that it names in quotes, as a Nomad file means them.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.reads.secrets.iter().map(String::as_str).filter(|it| lookups::spellings(it)[2] == *it)
    }

    /// Whether it may read one of orch's secrets whose name is known only when it is rendered.
    pub fn computes_secret_names(&self) -> bool {
        self.reads.computes_secret_names || self.reads.computes_vault_paths
    }

    pub fn render(&self, sources: &mut dyn Sources, options: Options) -> Result<String, Halt> {
        render::render(self, sources, options, None)
    }

    /// The result, and the variables that its lines set.
    pub fn render_env(
        &self,
        sources: &mut dyn Sources,
        options: Options,
    ) -> Result<(String, Variables), Halt> {
        let mut spans = Vec::new();
        let text = render::render(self, sources, options, Some(&mut spans))?;
        Ok((text, env::read(&spans, options.dialect).map_err(Halt::Failed)?))
    }
}
