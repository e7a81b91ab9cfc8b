//! HCL as it is written. Runs of operators and of steps are flat, so a tree is no deeper than the
//! brackets in its text.

use serde_json::Value;

use crate::problem::Position;

#[derive(Debug, Default)]
pub(super) struct Body {
    pub(super) attributes: Vec<Attribute>,
    pub(super) blocks: Vec<Block>,
}

#[derive(Debug)]
pub(super) struct Attribute {
    pub(super) at: Position,
    pub(super) name: String,
    pub(super) value: Expr,
}

#[derive(Debug)]
pub(super) struct Block {
    pub(super) at: Position,
    pub(super) kind: String,
    pub(super) labels: Vec<String>,
    pub(super) body: Body,
}

#[derive(Debug)]
pub(super) struct Expr {
    pub(super) at: Position,
    pub(super) form: Box<Form>,
}

#[derive(Debug)]
pub(super) enum Form {
    Literal(Value),
    Template(Vec<Part>),
    List(Vec<Expr>),
    Object(Vec<(Expr, Expr)>),
    /// A name and the steps into its value.
    Name(String, Vec<Step>),
    Path(Expr, Vec<Step>),
    /// With `spread`, the last argument is a list of further ones.
    Call {
        name: String,
        arguments: Vec<Expr>,
        spread: bool,
    },
    Not(Expr),
    Negative(Expr),
    /// Applied from left to right.
    Operations(Expr, Vec<(&'static str, Expr)>),
    Conditional([Expr; 3]),
    For(Comprehension),
}

#[derive(Debug)]
pub(super) enum Step {
    Field(String),
    Index(Expr),
    /// `[*]`: the steps after it apply to each item.
    Each,
    /// `.*`: only the fields after it do.
    EachField,
}

/// `for key, item in collection`.
#[derive(Debug)]
pub(super) struct Loop {
    pub(super) key: Option<String>,
    pub(super) item: String,
    pub(super) collection: Expr,
}

#[derive(Debug)]
pub(super) struct Comprehension {
    pub(super) over: Loop,
    /// With one, it makes an object.
    pub(super) key: Option<Expr>,
    pub(super) value: Expr,
    /// Values of one key are collected in a list.
    pub(super) grouped: bool,
    pub(super) condition: Option<Expr>,
}

#[derive(Debug)]
pub(super) enum Part {
    Text(String),
    Value(Expr),
    If(Expr, Vec<Part>, Vec<Part>),
    For(Loop, Vec<Part>),
}

impl Expr {
    pub(super) fn new(at: Position, form: Form) -> Self {
        Expr { at, form: Box::new(form) }
    }

    /// The name, if it is nothing more.
    pub(super) fn word(&self) -> Option<&str> {
        match &*self.form {
            Form::Name(name, steps) if steps.is_empty() => Some(name),
            _ => None,
        }
    }
}

impl Body {
    pub(super) fn attribute(&self, name: &str) -> Option<&Expr> {
        self.attributes.iter().find(|it| it.name == name).map(|it| &it.value)
    }
}
