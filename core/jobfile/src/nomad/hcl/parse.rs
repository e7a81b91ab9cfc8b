//! From HCL's text to its syntax. It also takes the quoted keys and the commas of HCL 1.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    cursor::Cursor,
    strings,
    syntax::{Attribute, Block, Body, Comprehension, Expr, Form, Loop, Part, Step},
    value,
};
use crate::problem::{Fault, Position, quoted};

/// With how tightly each binds. A longer one comes before its prefix.
const OPERATORS: [(&str, u8); 13] = [
    ("||", 1),
    ("&&", 2),
    ("==", 3),
    ("!=", 3),
    ("<=", 4),
    (">=", 4),
    ("<", 4),
    (">", 4),
    ("+", 5),
    ("-", 5),
    ("*", 6),
    ("/", 6),
    ("%", 6),
];

pub(super) fn file(text: &str) -> Result<Body, Fault> {
    Cursor::new(text).nested(false, |cursor| body(cursor, None))
}

pub(super) fn lone_expression(text: &str) -> Result<Expr, Fault> {
    let mut cursor = Cursor::new(text);
    let read = expression(&mut cursor)?;
    if cursor.peek().is_empty() { Ok(read) } else { Err(cursor.expected("nothing more")) }
}

fn body(cursor: &mut Cursor, opened: Option<Position>) -> Result<Body, Fault> {
    let (mut found, mut lines) = (Body::default(), BTreeMap::new());
    loop {
        cursor.skip(true);
        match opened {
            None if cursor.rest.is_empty() => return Ok(found),
            Some(at) if cursor.rest.is_empty() => {
                return Err(Fault::new(at, "this block is never closed").suggest("add a `}`"));
            }
            Some(_) if cursor.eat("}") => return Ok(found),
            _ => {}
        }
        let at = cursor.at;
        let name = label(cursor, "a field or a block")?;
        if cursor.eat("=") {
            if let Some(line) = lines.insert(name.clone(), at.line) {
                let message = format!("{} is already set on line {line}", quoted(&name));
                return Err(Fault::new(at, message));
            }
            found.attributes.push(Attribute { at, name, value: expression(cursor)? });
            let ends = cursor.eat(",") || cursor.rest.starts_with(['\n', '}']);
            if !ends && !cursor.rest.is_empty() {
                return Err(cursor.expected("the end of the line"));
            }
        } else {
            let mut labels = Vec::new();
            while !cursor.eat("{") {
                labels.push(label(cursor, "`=` or `{`")?);
            }
            let body = cursor.nested(false, |cursor| body(cursor, Some(at)))?;
            found.blocks.push(Block { at, kind: name, labels, body });
        }
    }
}

fn label(cursor: &mut Cursor, wanted: &str) -> Result<String, Fault> {
    if !cursor.peek().starts_with('"') {
        return cursor.name().map(str::to_owned).ok_or_else(|| cursor.expected(wanted));
    }
    let at = cursor.at;
    let text = |part| match part {
        Part::Text(text) => Ok(text),
        _ => Err(Fault::new(at, "a label cannot be computed")
            .suggest("set `name` inside a job, or use a `dynamic` block with `labels`")),
    };
    strings::in_quotes(cursor)?.into_iter().map(text).collect()
}

pub(super) fn expression(cursor: &mut Cursor) -> Result<Expr, Fault> {
    let condition = operations(cursor, 1)?;
    if !cursor.eat("?") {
        return Ok(condition);
    }
    let then = cursor.deeper(expression)?;
    cursor.expect(":")?;
    let otherwise = cursor.deeper(expression)?;
    Ok(Expr::new(condition.at, Form::Conditional([condition, then, otherwise])))
}

fn operations(cursor: &mut Cursor, loosest: u8) -> Result<Expr, Fault> {
    let (first, mut rest) = (unary(cursor)?, Vec::new());
    loop {
        let next = cursor.peek();
        let found = OPERATORS.iter().find(|(mark, _)| next.starts_with(mark));
        let Some((mark, binding)) = found.filter(|(_, binding)| *binding >= loosest) else { break };
        cursor.advance(mark.len());
        rest.push((*mark, cursor.deeper(|cursor| operations(cursor, binding + 1))?));
    }
    Ok(if rest.is_empty() { first } else { Expr::new(first.at, Form::Operations(first, rest)) })
}

fn unary(cursor: &mut Cursor) -> Result<Expr, Fault> {
    cursor.peek();
    let at = cursor.at;
    if cursor.eat("!") {
        return Ok(Expr::new(at, Form::Not(cursor.deeper(unary)?)));
    }
    if cursor.eat("-") {
        return Ok(Expr::new(at, Form::Negative(cursor.deeper(unary)?)));
    }
    let form = match (term(cursor)?, steps(cursor)?) {
        (form, steps) if steps.is_empty() => form,
        (Form::Name(name, _), steps) => Form::Name(name, steps),
        (form, steps) => Form::Path(Expr::new(at, form), steps),
    };
    Ok(Expr::new(at, form))
}

fn steps(cursor: &mut Cursor) -> Result<Vec<Step>, Fault> {
    let mut steps = Vec::new();
    loop {
        if cursor.eat("[*]") {
            steps.push(Step::Each);
        } else if cursor.eat(".*") {
            steps.push(Step::EachField);
        } else if cursor.eat("[") {
            steps.push(Step::Index(enclosed(cursor, "]")?));
        } else if !cursor.rest.starts_with("...") && cursor.eat(".") {
            match cursor.advance_while(super::cursor::is_in_name) {
                "" => return Err(cursor.expected("a name")),
                name => steps.push(Step::Field(name.into())),
            }
        } else {
            return Ok(steps);
        }
    }
}

fn enclosed(cursor: &mut Cursor, end: &str) -> Result<Expr, Fault> {
    cursor.nested(true, |cursor| {
        let inside = expression(cursor)?;
        cursor.expect(end).map(|()| inside)
    })
}

fn term(cursor: &mut Cursor) -> Result<Form, Fault> {
    if cursor.rest.starts_with('"') {
        strings::in_quotes(cursor).map(Form::Template)
    } else if cursor.rest.starts_with("<<") {
        strings::heredoc(cursor).map(Form::Template)
    } else if cursor.rest.starts_with(|c: char| c.is_ascii_digit()) {
        number(cursor)
    } else if cursor.eat("(") {
        enclosed(cursor, ")").map(|inside| Form::Path(inside, Vec::new()))
    } else if cursor.eat("[") {
        cursor.nested(true, list)
    } else if cursor.eat("{") {
        cursor.nested(false, object)
    } else {
        Ok(match cursor.name().ok_or_else(|| cursor.expected("a value"))? {
            "true" => Form::Literal(true.into()),
            "false" => Form::Literal(false.into()),
            "null" => Form::Literal(Value::Null),
            name if cursor.eat("(") => cursor.nested(true, |cursor| call(cursor, name))?,
            name => Form::Name(name.into(), Vec::new()),
        })
    }
}

fn number(cursor: &mut Cursor) -> Result<Form, Fault> {
    let start = *cursor;
    let is_digit = |c: char| c.is_ascii_digit();
    cursor.advance_while(is_digit);
    for marks in [&["."][..], &["e", "E", "e+", "E+", "e-", "E-"]] {
        let rest = cursor.rest;
        let leads_on =
            |mark: &&&str| rest.strip_prefix(**mark).is_some_and(|it| it.starts_with(is_digit));
        if let Some(mark) = marks.iter().find(leads_on) {
            cursor.advance(mark.len());
            cursor.advance_while(is_digit);
        }
    }
    let written = &start.rest[..start.rest.len() - cursor.rest.len()];
    if cursor.rest.starts_with(char::is_alphabetic) {
        let fault = Fault::new(start.at, "a number cannot have letters after it");
        return Err(fault.suggest("put an amount with a unit in quotes, as in \"30s\""));
    }
    value::parse_number(written).map(Form::Literal).map_err(|why| Fault::new(start.at, why))
}

fn call(cursor: &mut Cursor, name: &str) -> Result<Form, Fault> {
    let (mut arguments, mut spread) = (Vec::new(), false);
    while !cursor.eat(")") {
        arguments.push(expression(cursor)?);
        spread = cursor.eat("...");
        if spread || !cursor.eat(",") {
            cursor.expect(")")?;
            break;
        }
    }
    Ok(Form::Call { name: name.into(), arguments, spread })
}

fn list(cursor: &mut Cursor) -> Result<Form, Fault> {
    if cursor.eat_word("for") {
        return comprehension(cursor, "]");
    }
    let mut items = Vec::new();
    while !cursor.eat("]") {
        items.push(expression(cursor)?);
        if !cursor.eat(",") && !cursor.rest.starts_with(']') {
            return Err(cursor.expected("`,` or `]`"));
        }
    }
    Ok(Form::List(items))
}

fn object(cursor: &mut Cursor) -> Result<Form, Fault> {
    cursor.skip(true);
    if cursor.eat_word("for") {
        return cursor.nested(true, |cursor| comprehension(cursor, "}"));
    }
    let mut entries = Vec::new();
    while !cursor.eat("}") {
        let mut key = expression(cursor)?;
        if let Some(word) = key.word() {
            key = Expr::new(key.at, Form::Literal(word.into()));
        }
        if !cursor.eat(":") {
            cursor.expect("=")?;
        }
        entries.push((key, expression(cursor)?));
        if !cursor.eat(",") && !cursor.rest.starts_with(['\n', '}']) {
            return Err(cursor.expected("`,`, `}` or a new line"));
        }
        cursor.skip(true);
    }
    Ok(Form::Object(entries))
}

/// What follows the word `for`.
pub(super) fn loop_head(cursor: &mut Cursor) -> Result<Loop, Fault> {
    let first = cursor.expect_name()?;
    let (key, item) =
        if cursor.eat(",") { (Some(first), cursor.expect_name()?) } else { (None, first) };
    if !cursor.eat_word("in") {
        return Err(cursor.expected("`in`"));
    }
    Ok(Loop { key, item, collection: expression(cursor)? })
}

fn comprehension(cursor: &mut Cursor, end: &str) -> Result<Form, Fault> {
    let over = loop_head(cursor)?;
    cursor.expect(":")?;
    let (mut key, mut value) = (None, expression(cursor)?);
    if end == "}" {
        cursor.expect("=>")?;
        key = Some(std::mem::replace(&mut value, expression(cursor)?));
    }
    let grouped = key.is_some() && cursor.eat("...");
    let condition = cursor.eat_word("if").then(|| expression(cursor)).transpose()?;
    cursor.expect(end)?;
    Ok(Form::For(Comprehension { over, key, value, grouped, condition }))
}
