//! Walks the tree. Every value that is made is paid for from one budget, so no template can spin or
//! fill the agent's memory.

use super::{
    Dialect, Halt, MAX_BYTES, Options, Parsed, Sources,
    functions::{self, Context, Function, Kind},
    parse::{Action, Block, Node, Term},
    trace::{Span, Trace},
    value::{self, Entries, STEP_BYTES, Value, is_true},
};

const MAX_WORK_BYTES: usize = 128 << 20;
const MAX_VALUE_DEPTH: u32 = 128;
/// Of blocks and of templates that use each other.
const MAX_DEPTH: usize = 100;

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

type Traced = (Value, Trace);

struct Renderer<'a> {
    parsed: &'a Parsed,
    context: Context<'a>,
    options: Options,
    depth: usize,
    variables: Vec<(String, Traced)>,
    output: String,
    /// The output again, with its lines in the template, if that is asked for.
    spans: Option<&'a mut Vec<(usize, Span)>>,
    work_left: usize,
    line: usize,
}

pub(super) fn render<'a>(
    parsed: &'a Parsed,
    sources: &'a mut dyn Sources,
    options: Options,
    spans: Option<&'a mut Vec<(usize, Span)>>,
) -> Result<String, Halt> {
    let mut renderer = Renderer {
        parsed,
        context: Context { sources, dialect: options.dialect, scratch: Entries::new() },
        options,
        depth: 0,
        variables: vec![Default::default()],
        output: String::new(),
        spans,
        work_left: MAX_WORK_BYTES,
        line: 1,
    };
    match renderer.nodes(&parsed.nodes, &Traced::default()) {
        Ok(_) => Ok(renderer.output),
        Err(halt) => Err(halt.within(format!("line {}", renderer.line))),
    }
}

impl Renderer<'_> {
    fn pay_for(&mut self, value: &Value) -> Result<(), Halt> {
        value::weigh(value, MAX_VALUE_DEPTH, &mut self.work_left)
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
        self.pay(STEP_BYTES)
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
                            self.pay_for(&value.0)?;
                            self.write(&value::text(&value.0))?;
                            let spans = std::iter::once_with(|| value.1.spans(&value.0)).flatten();
                            self.note(spans.map(|span| (action.line, span)))?;
                        }
                    }
                }
                Node::Block { kind, head, body, otherwise } => {
                    let outer = self.variables.len();
                    let flow = self.deeper(|it| it.block(*kind, head, (body, otherwise), dot))?;
                    self.variables.truncate(outer);
                    if flow != Flow::Next {
                        return Ok(flow);
                    }
                }
                Node::Template(name, action) => {
                    let (dot, parsed) = (self.action(action, dot)?, self.parsed);
                    let own = vec![(String::new(), dot.clone())];
                    let outer = std::mem::replace(&mut self.variables, own);
                    self.deeper(|it| it.nodes(&parsed.defined[name], &dot))?;
                    self.variables = outer;
                }
                Node::Break => return Ok(Flow::Break),
                Node::Continue => return Ok(Flow::Continue),
            }
        }
        Ok(Flow::Next)
    }

    fn deeper(&mut self, walk: impl FnOnce(&mut Self) -> Result<Flow, Halt>) -> Result<Flow, Halt> {
        if self.depth == MAX_DEPTH {
            return Err("its templates nest too deep".into());
        }
        self.depth += 1;
        let flow = walk(self);
        self.depth -= 1;
        flow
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
            Value::List(items) => Box::new((0_i64..).map(Value::from).zip(items.iter().cloned())),
            Value::Map(map) => {
                Box::new(map.entries.iter().map(|(key, item)| (key.as_str().into(), item.clone())))
            }
            Value::Int(_) | Value::Float(_) => {
                Box::new((0..value::whole(value)?).map(|n| (n.into(), n.into())))
            }
            _ => return Err("range needs a list, a map or a number".into()),
        };
        let outer = self.variables.len();
        for (key, item) in items {
            self.pay(STEP_BYTES)?;
            self.pay_for(&key)?;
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
                let (mut value, trace) = self.term(of, dot)?;
                for name in fields {
                    let is_computed = value::is_computed(&value, name);
                    value = value::field(&value, name, self.options)?;
                    if is_computed {
                        self.pay_for(&value)?;
                    }
                }
                (value, trace.part())
            }
            Term::Call(function, terms) => self.call(function, terms, dot)?,
        };
        self.pay(STEP_BYTES + trace.weight())?;
        Ok((value, trace))
    }

    fn call(&mut self, function: &Function, terms: &[Term], dot: &Traced) -> Result<Traced, Halt> {
        let (mut arguments, mut traces) = (Vec::new(), Vec::new());
        // These look at no more of a list or a map than they give.
        let is_shallow = ["len", "index", "and", "or", "not"].contains(&function.name);
        for term in terms {
            let (argument, trace) = self.term(term, dot)?;
            if !is_shallow || (function.name == "index" && !arguments.is_empty()) {
                self.pay_for(&argument)?;
            }
            let decides = function.name == if is_true(&argument) { "or" } else { "and" };
            arguments.push(argument);
            traces.push(trace);
            if decides {
                break;
            }
        }
        let is_strict = self.options.dialect == Dialect::Nomad && function.kind == Kind::OnText;
        if is_strict && arguments.contains(&Value::Nil) {
            return Err(Halt::from("its argument is missing").within(function.name));
        }
        self.pay(functions::text::work(function.name, &arguments, self.work_left))?;
        // Setting a key may copy the map.
        if function.name.starts_with("scratch.MapSet") {
            let held = self.context.scratch.get(&value::text(&arguments[0]));
            let size = held.and_then(|it| value::entries(it).ok()).map_or(0, Entries::len);
            self.pay(size * size_of::<Value>())?;
        }
        let result = (function.call)(&arguments, &mut self.context);
        let result = result.map_err(|halt| halt.within(function.name))?;
        self.pay_for(&result)?;
        let follow = |_| Trace::of_call(function, &arguments, &traces, &result);
        let trace = self.spans.as_ref().map(follow).unwrap_or_default();
        Ok((result, trace))
    }
}
