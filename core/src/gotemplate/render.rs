//! Walks the tree. Every value that is made is paid for from one budget, so no template can spin or
//! fill the agent's memory.

use serde_json::Value;

use super::{
    Halt, MAX_BYTES, Sources, functions,
    parse::{Action, Block, Node, Term},
    trace::{Span, Trace},
    value::{self, is_true},
};

const MAX_WORK_BYTES: usize = 128 << 20;
const MAX_VALUE_DEPTH: u32 = 128;

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

type Traced = (Value, Trace);

struct Renderer<'a> {
    sources: &'a mut dyn Sources,
    variables: Vec<(String, Traced)>,
    output: String,
    /// The output again, with its lines in the template, if that is asked for.
    spans: Option<&'a mut Vec<(usize, Span)>>,
    work_left: usize,
    line: usize,
}

pub(super) fn render(
    nodes: &[Node],
    sources: &mut dyn Sources,
    spans: Option<&mut Vec<(usize, Span)>>,
) -> Result<String, Halt> {
    let (variables, output) = (vec![Default::default()], String::new());
    let mut renderer =
        Renderer { sources, variables, output, spans, work_left: MAX_WORK_BYTES, line: 1 };
    match renderer.nodes(nodes, &Traced::default()) {
        Ok(_) => Ok(renderer.output),
        Err(Halt::Failed(why)) => Err(Halt::Failed(format!("line {}: {why}", renderer.line))),
        Err(waiting) => Err(waiting),
    }
}

impl Renderer<'_> {
    fn pay_for(&mut self, value: &Value) -> Result<(), Halt> {
        let weight = value::weight(value, MAX_VALUE_DEPTH).ok_or("a value nests too deep")?;
        self.pay(weight)
    }

    fn pay(&mut self, weight: usize) -> Result<(), Halt> {
        self.work_left = self.work_left.checked_sub(weight).ok_or("it takes too much work")?;
        Ok(())
    }

    fn write(&mut self, text: &str) -> Result<(), Halt> {
        if self.output.len() + text.len() > MAX_BYTES {
            return Err("the result can be at most 1 MiB".into());
        }
        self.output.push_str(text);
        self.pay_for(&Value::Null)
    }

    fn note(&mut self, spans: impl Iterator<Item = (usize, Span)>) -> Result<(), Halt> {
        let Some(noted) = &mut self.spans else { return Ok(()) };
        let before = noted.len();
        noted.extend(spans);
        let added = size_of_val(&noted[before..]);
        self.pay(added)
    }

    fn nodes(&mut self, nodes: &[Node], dot: &Traced) -> Result<Flow, Halt> {
        for node in nodes {
            match node {
                Node::Text { line, text } => {
                    self.write(text)?;
                    let lines = text.split_inclusive('\n').map(|it| Span::Written(it.into()));
                    self.note((*line..).zip(lines))?;
                }
                Node::Print(action) => {
                    let value = self.action(action, dot)?;
                    match action.variables.first() {
                        Some(name) => self.set(action, name, value),
                        None => {
                            self.write(&value::text(&value.0))?;
                            let spans = std::iter::once_with(|| value.1.spans(&value.0)).flatten();
                            self.note(spans.map(|span| (action.line, span)))?;
                        }
                    }
                }
                Node::Block { kind, head, body, otherwise } => {
                    let outer = self.variables.len();
                    let flow = self.block(*kind, head, (body, otherwise), dot)?;
                    self.variables.truncate(outer);
                    if flow != Flow::Next {
                        return Ok(flow);
                    }
                }
                Node::Break => return Ok(Flow::Break),
                Node::Continue => return Ok(Flow::Continue),
            }
        }
        Ok(Flow::Next)
    }

    fn block(
        &mut self,
        kind: Block,
        head: &Action,
        (body, otherwise): (&[Node], &[Node]),
        dot: &Traced,
    ) -> Result<Flow, Halt> {
        let traced = self.action(head, dot)?;
        let (value, trace) = &traced;
        if kind != Block::Range || !is_true(value) {
            head.variables.iter().for_each(|name| self.set(head, name, traced.clone()));
            return match kind {
                _ if !is_true(value) => self.nodes(otherwise, dot),
                Block::With => self.nodes(body, &traced),
                _ => self.nodes(body, dot),
            };
        }
        let items: Box<dyn Iterator<Item = (Value, Value)>> = match value {
            Value::Array(items) => Box::new((0..).map(Value::from).zip(items.iter().cloned())),
            Value::Object(map) => {
                Box::new(value::sorted(map).map(|(key, item)| (key.as_str().into(), item.clone())))
            }
            Value::Number(_) => Box::new((0..value::whole(value)?).map(|n| (n.into(), n.into()))),
            _ => return Err("range needs a list, a map or a number".into()),
        };
        let outer = self.variables.len();
        for (key, item) in items {
            self.pay_for(&item)?;
            self.variables.truncate(outer);
            let (key, item) = ((key, trace.part()), (item, trace.part()));
            for (name, value) in head.variables.iter().rev().zip([&item, &key]) {
                self.set(head, name, value.clone());
            }
            if self.nodes(body, &item)? == Flow::Break {
                break;
            }
        }
        Ok(Flow::Next)
    }

    fn set(&mut self, action: &Action, name: &str, value: Traced) {
        match self.variables.iter_mut().rfind(|(own, _)| !action.declares && own == name) {
            Some((_, held)) => *held = value,
            None => self.variables.push((name.into(), value)),
        }
    }

    fn action(&mut self, action: &Action, dot: &Traced) -> Result<Traced, Halt> {
        self.line = action.line;
        self.term(&action.value, dot)
    }

    fn term(&mut self, term: &Term, dot: &Traced) -> Result<Traced, Halt> {
        let passed_on = |(value, trace): &Traced| (value.clone(), trace.passed_on());
        let (value, trace) = match term {
            Term::Literal(value) => (value.clone(), Trace::literal()),
            Term::Dot => passed_on(dot),
            Term::Variable(name) => {
                let found = self.variables.iter().rfind(|(own, _)| own == name);
                found.map(|(_, value)| passed_on(value)).unwrap_or_default()
            }
            Term::Fields(of, fields) => {
                let (of, trace) = self.term(of, dot)?;
                (fields.iter().try_fold(of, |of, name| value::field(of, name))?, trace.part())
            }
            Term::Call(function, terms) => {
                let (mut arguments, mut traces) = (Vec::new(), Vec::new());
                for term in terms {
                    let (argument, trace) = self.term(term, dot)?;
                    let decides = function.name == if is_true(&argument) { "or" } else { "and" };
                    arguments.push(argument);
                    traces.push(trace);
                    if decides {
                        break;
                    }
                }
                self.pay(functions::work(function.name, &arguments, self.work_left))?;
                let result =
                    (function.call)(&arguments, self.sources).map_err(|halt| match halt {
                        Halt::Failed(why) => Halt::Failed(format!("{}: {why}", function.name)),
                        waiting => waiting,
                    })?;
                let follow = |_| Trace::of_call(function.name, &arguments, &traces, &result);
                let trace = self.spans.as_ref().map(follow).unwrap_or_default();
                (result, trace)
            }
        };
        self.pay_for(&value)?;
        self.pay(trace.weight())?;
        Ok((value, trace))
    }
}
