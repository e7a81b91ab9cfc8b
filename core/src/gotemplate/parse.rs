//! Builds the tree, and checks functions, their numbers of arguments and variables.

use std::{collections::BTreeMap, iter::Peekable, vec::IntoIter};

use super::{
    Parsed, Reads,
    functions::{self, Function, Kind},
    lex::{Piece, Token},
    lookups,
    value::Value,
};

const MAX_DEPTH: usize = 48;
/// Of patterns and pipelines in quotes, which take time. Any more are found when it is rendered.
const MAX_CHECKS: usize = 32;
const MAX_VARIABLES: usize = 256;

#[derive(Debug)]
pub(super) enum Node {
    Text {
        line: usize,
        text: String,
    },
    Print(Action),
    Block {
        kind: Block,
        head: Action,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
    /// Of one that is defined under this name, with the value of its dot.
    Template(String, Action),
    Break,
    Continue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Block {
    If,
    With,
    Range,
}

#[derive(Debug)]
pub(super) struct Action {
    pub line: usize,
    pub variables: Vec<String>,
    pub declares: bool,
    pub value: Term,
}

#[derive(Debug)]
pub(super) enum Term {
    Literal(Value),
    Dot,
    Variable(String),
    Fields(Box<Term>, Vec<String>),
    /// `a | f b` is stored as `f b a`.
    Call(&'static Function, Vec<Term>),
}

type Tokens = Peekable<IntoIter<Token>>;

/// What ended a list of nodes.
enum Ending {
    Input,
    End,
    Else(Tokens),
}

struct Parser {
    pieces: IntoIter<Piece>,
    line: usize,
    variables: Vec<String>,
    loops: usize,
    reads: Reads,
    defined: BTreeMap<String, Vec<Node>>,
    /// The line on which each template is first used.
    used: BTreeMap<String, usize>,
    reads_a_node: bool,
    checks: usize,
}

pub(super) fn parse(pieces: Vec<Piece>) -> Result<Parsed, String> {
    let mut parser = Parser {
        pieces: pieces.into_iter(),
        line: 1,
        variables: vec![String::new()],
        loops: 0,
        reads: Reads::default(),
        defined: BTreeMap::new(),
        used: BTreeMap::new(),
        reads_a_node: false,
        checks: 0,
    };
    let nodes = parser.nodes(0).and_then(|(nodes, ending)| match ending {
        Ending::Input => Ok(nodes),
        _ => Err("there is no `if`, `with` or `range` to end here".into()),
    });
    let Parser { line, reads, defined, used, .. } = parser;
    let nodes = nodes.map_err(|why| format!("line {line}: {why}"))?;
    if let Some((name, line)) = used.iter().find(|(name, _)| !defined.contains_key(*name)) {
        return Err(format!("line {line}: no template {name:?} is defined"));
    }
    Ok(Parsed { nodes, defined, reads })
}

fn deeper(depth: usize) -> Result<usize, String> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(format!("it nests over {MAX_DEPTH} deep")) }
}

fn block_kind(tokens: &mut Tokens) -> Option<Block> {
    let kinds = [("if", Block::If), ("with", Block::With), ("range", Block::Range)];
    kinds.into_iter().find(|(word, _)| eat_word(tokens, word)).map(|(_, kind)| kind)
}

fn eat_word(tokens: &mut Tokens, word: &str) -> bool {
    tokens.next_if(|token| matches!(token, Token::Word(own) if own == word)).is_some()
}

fn finished(tokens: &mut Tokens) -> Result<(), String> {
    tokens.peek().map_or(Ok(()), |_| Err("there is more in this action than it can take".into()))
}

fn template_name(tokens: &mut Tokens) -> Result<String, String> {
    match tokens.next() {
        Some(Token::Literal(Value::Text(name))) => Ok(name.to_string()),
        _ => Err("a template's name stands in quotes".into()),
    }
}

impl Parser {
    fn nodes(&mut self, depth: usize) -> Result<(Vec<Node>, Ending), String> {
        let (mut nodes, outer) = (Vec::new(), self.variables.len());
        let ending = loop {
            let tokens = &mut match self.pieces.next() {
                None => break Ending::Input,
                Some(Piece::Text { line, text }) => {
                    nodes.push(Node::Text { line, text });
                    continue;
                }
                Some(Piece::Action { line, tokens }) => {
                    self.line = line;
                    tokens.into_iter().peekable()
                }
            };
            if eat_word(tokens, "end") {
                finished(tokens)?;
                break Ending::End;
            } else if eat_word(tokens, "else") {
                break Ending::Else(tokens.clone());
            } else if let Some(kind) = block_kind(tokens) {
                nodes.push(self.block(kind, tokens, deeper(depth)?)?);
            } else if depth == 0 && eat_word(tokens, "define") {
                let name = template_name(tokens)?;
                self.define(name, deeper(depth)?)?;
            } else if eat_word(tokens, "template") {
                nodes.push(self.template(template_name(tokens)?, tokens)?);
            } else if eat_word(tokens, "block") {
                let name = template_name(tokens)?;
                nodes.push(self.template(name.clone(), tokens)?);
                self.define(name, deeper(depth)?)?;
            } else if self.loops > 0 && eat_word(tokens, "break") {
                nodes.push(Node::Break);
            } else if self.loops > 0 && eat_word(tokens, "continue") {
                nodes.push(Node::Continue);
            } else {
                nodes.push(Node::Print(self.action(tokens, 1)?));
            }
            finished(tokens)?;
        };
        self.variables.truncate(outer);
        Ok((nodes, ending))
    }

    /// Its body sees none of the variables and loops around it.
    fn define(&mut self, name: String, depth: usize) -> Result<(), String> {
        let (line, loops) = (self.line, std::mem::take(&mut self.loops));
        let variables = std::mem::replace(&mut self.variables, vec![String::new()]);
        let (body, Ending::End) = self.nodes(depth)? else {
            return Err(format!("the template of line {line} needs an `end`"));
        };
        (self.variables, self.loops) = (variables, loops);
        self.defined.insert(name, body);
        Ok(())
    }

    fn template(&mut self, name: String, tokens: &mut Tokens) -> Result<Node, String> {
        self.used.entry(name.clone()).or_insert(self.line);
        let value = match tokens.peek() {
            None => Term::Literal(Value::Nil),
            Some(_) => self.pipeline(tokens, 0)?,
        };
        let action = Action { line: self.line, variables: Vec::new(), declares: false, value };
        Ok(Node::Template(name, action))
    }

    fn block(&mut self, kind: Block, tokens: &mut Tokens, depth: usize) -> Result<Node, String> {
        let (outer, loops) = (self.variables.len(), usize::from(kind == Block::Range));
        let head = self.action(tokens, 1 + loops)?;
        self.loops += loops;
        let (body, ending) = self.nodes(depth)?;
        self.loops -= loops;
        let (otherwise, ending) = match ending {
            Ending::Else(mut rest) => match block_kind(&mut rest) {
                Some(kind) => (vec![self.block(kind, &mut rest, deeper(depth)?)?], Ending::End),
                None => finished(&mut rest).and_then(|()| self.nodes(depth))?,
            },
            ending => (Vec::new(), ending),
        };
        self.variables.truncate(outer);
        match ending {
            Ending::End => Ok(Node::Block { kind, head, body, otherwise }),
            _ => Err(format!("the block of line {} needs an `end`", head.line)),
        }
    }

    fn action(&mut self, tokens: &mut Tokens, most_variables: usize) -> Result<Action, String> {
        let (mut variables, mut declares) = (Vec::new(), false);
        if tokens.clone().any(|token| matches!(token, Token::Declare | Token::Assign)) {
            loop {
                match (tokens.next(), tokens.next()) {
                    (Some(Token::Path(Some(name), fields)), Some(next))
                        if fields.is_empty() && variables.len() < most_variables =>
                    {
                        variables.push(name);
                        declares = next == Token::Declare;
                        match next {
                            Token::Comma => {}
                            Token::Declare | Token::Assign => break,
                            _ => return Err("write `$name := VALUE`".into()),
                        }
                    }
                    _ => return Err("write `$name := VALUE`".into()),
                }
            }
        }
        let value = self.pipeline(tokens, 0)?;
        finished(tokens)?;
        if !declares {
            variables.iter().try_for_each(|name| self.declared(name))?;
        } else if self.variables.len() < MAX_VARIABLES {
            self.variables.extend(variables.iter().cloned());
        } else {
            return Err(format!("there can be at most {MAX_VARIABLES} variables at once"));
        }
        Ok(Action { line: self.line, variables, declares, value })
    }

    fn declared(&self, name: &String) -> Result<(), String> {
        if self.variables.contains(name) { Ok(()) } else { Err(format!("${name} is not declared")) }
    }

    fn pipeline(&mut self, tokens: &mut Tokens, mut depth: usize) -> Result<Term, String> {
        let mut piped = None;
        loop {
            let term = match tokens.next_if(|token| matches!(token, Token::Word(_))) {
                Some(Token::Word(name)) => {
                    let mut arguments = Vec::new();
                    while !matches!(tokens.peek(), None | Some(Token::Pipe | Token::Close(_))) {
                        arguments.push(self.operand(tokens, depth)?);
                    }
                    arguments.extend(piped);
                    self.call(&name, arguments)?
                }
                _ if piped.is_some() => return Err("a function must follow `|`".into()),
                _ => self.operand(tokens, depth)?,
            };
            if tokens.next_if_eq(&Token::Pipe).is_none() {
                return Ok(term);
            }
            (piped, depth) = (Some(term), deeper(depth)?);
        }
    }

    fn operand(&mut self, tokens: &mut Tokens, depth: usize) -> Result<Term, String> {
        let (term, fields) = match tokens.next() {
            Some(Token::Literal(value)) => return Ok(Term::Literal(value)),
            Some(Token::Word(name)) => return self.call(&name, Vec::new()),
            Some(Token::Chain(name, fields)) => (self.call(&name, Vec::new())?, fields),
            Some(Token::Path(None, fields)) => (Term::Dot, fields),
            Some(Token::Path(Some(name), fields)) => {
                self.declared(&name)?;
                (Term::Variable(name), fields)
            }
            Some(Token::Open) => match (self.pipeline(tokens, deeper(depth)?)?, tokens.next()) {
                (term, Some(Token::Close(fields))) => (term, fields),
                _ => return Err("a closing ) is missing".into()),
            },
            _ => return Err("a value is missing".into()),
        };
        if self.reads_a_node && fields.iter().any(|field| field == "Services") {
            return Err("a node's Services are not supported; use `services` and `service`".into());
        }
        Ok(if fields.is_empty() { term } else { Term::Fields(Box::new(term), fields) })
    }

    fn call(&mut self, name: &str, arguments: Vec<Term>) -> Result<Term, String> {
        let function = functions::find(name)?;
        if !function.arguments.contains(&arguments.len()) {
            return Err(format!("{name} cannot take {} arguments", arguments.len()));
        }
        let written = match arguments.first() {
            Some(Term::Literal(Value::Text(written))) => Some(&**written),
            Some(_) => None,
            None => Some(""),
        };
        let reads = &mut self.reads;
        match (function.kind, written) {
            (Kind::Secret | Kind::VaultSecret, Some(it)) => {
                reads.secrets.extend(lookups::spellings(it))
            }
            (Kind::Prefix | Kind::VaultPrefix, Some(it)) => {
                // A slash at the end keeps other folders that start alike out of its reach.
                reads.prefixes.extend(lookups::spellings(it).into_iter().take(2));
            }
            (Kind::Secret | Kind::Prefix, None) => reads.computes_secret_names = true,
            (Kind::VaultSecret | Kind::VaultPrefix, None) => reads.computes_vault_paths = true,
            (_, Some(it))
                if name == "sockaddr" && arguments.len() == 1 && self.checks < MAX_CHECKS =>
            {
                self.checks += 1;
                lookups::sockaddr::check(it).map_err(|why| format!("{name}: {why}"))?;
            }
            (_, Some(it)) if name.contains("regex") && self.checks < MAX_CHECKS => {
                self.checks += 1;
                functions::text::regex(&it.into()).map_err(|why| format!("{name}: {why}"))?;
            }
            _ => self.reads_a_node |= name == "node",
        }
        Ok(Term::Call(function, arguments))
    }
}
