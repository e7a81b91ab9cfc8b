//! Templates in the syntax of Go's `text/template`, with the common functions of consul-template.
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

use std::collections::BTreeSet;

pub use env::{EnvSyntax, Variables};
use parse::Node;

use crate::{Name, Timestamp, model::service_instance::ServiceInstance};

/// Of a template, of its result, and of any text on the way.
pub const MAX_BYTES: usize = 1 << 20;

/// What a template reads. Something that is not known yet is a [`Halt::Waiting`].
pub trait Sources {
    fn env(&self, name: &str) -> Option<&str>;
    fn secret(&mut self, name: &Name) -> Result<Option<Vec<u8>>, Halt>;
    fn service(&mut self, name: &Name) -> Result<Vec<ServiceInstance>, Halt>;
    /// Each service's name and tags.
    fn services(&mut self) -> Result<Vec<(Name, Vec<String>)>, Halt>;
    fn now(&self) -> Timestamp;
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
}

impl From<&str> for Halt {
    fn from(message: &str) -> Halt {
        Halt::Failed(message.into())
    }
}

#[derive(Debug)]
pub struct Parsed {
    nodes: Vec<Node>,
    secrets: BTreeSet<String>,
    computes_secret_names: bool,
}

impl Parsed {
    pub fn new(text: &str, delimiters: (&str, &str)) -> Result<Parsed, String> {
        if delimiters.0.is_empty() || delimiters.1.is_empty() {
            return Err("a delimiter cannot be empty".into());
        }
        parse::parse(lex::split(text, delimiters)?)
    }

    /// The secrets that it names in quotes.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(String::as_str)
    }

    /// Whether it reads a secret whose name is known only when it is rendered.
    pub fn computes_secret_names(&self) -> bool {
        self.computes_secret_names
    }

    pub fn render(&self, sources: &mut dyn Sources) -> Result<String, Halt> {
        render::render(&self.nodes, sources, None)
    }

    /// The result, and the variables that its lines set.
    pub fn render_env(
        &self,
        sources: &mut dyn Sources,
        syntax: EnvSyntax,
    ) -> Result<(String, Variables), Halt> {
        let mut spans = Vec::new();
        let text = render::render(&self.nodes, sources, Some(&mut spans))?;
        Ok((text, env::read(&spans, syntax).map_err(Halt::Failed)?))
    }
}
