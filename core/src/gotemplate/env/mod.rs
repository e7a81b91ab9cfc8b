//! Reads a rendered template as lines of `NAME=value`.
//!
//! Only what the author wrote is syntax. What was put in is never looked into, so it ends no
//! quote, value or line. A message never quotes any of it.

use super::{
    Dialect,
    trace::{Origin, Span},
    value::NO_VALUE,
};

pub type Variables = Vec<(String, String)>;

#[derive(Clone, Copy)]
enum Token<'a> {
    Written(char),
    Put(&'a Span),
}

use Token::{Put, Written};

const BYTE_ORDER_MARK: char = '\u{feff}';
const NOT_A_PAIR: &str = "it is not NAME=value";

/// Each span comes with its line in the template.
pub(super) fn read(spans: &[(usize, Span)], dialect: Dialect) -> Result<Variables, String> {
    read_lines(spans, Reading { dialect, is_loaded: false })
}

#[derive(Clone, Copy)]
struct Reading {
    dialect: Dialect,
    /// The lines are a secret's, whose writer may never have thought of comments.
    is_loaded: bool,
}

fn read_lines(spans: &[(usize, Span)], reading: Reading) -> Result<Variables, String> {
    let (mut variables, mut tokens, mut number) = (Vec::new(), Vec::new(), None);
    let end = (0, Span::Written("\n".into()));
    for (line, span) in spans.iter().chain([&end]) {
        let Span::Written(text) = span else {
            number.get_or_insert(*line);
            tokens.push(Put(span));
            continue;
        };
        for c in text.chars() {
            if matches!(c, '\n' | '\r') {
                let number = number.take().unwrap_or(*line);
                let read = read_line(&std::mem::take(&mut tokens), reading);
                variables.extend(read.map_err(|why| format!("line {number}: {why}"))?);
            } else if c != BYTE_ORDER_MARK || !tokens.is_empty() {
                number = number.or((!c.is_whitespace()).then_some(*line));
                tokens.push(Written(c));
            }
        }
    }
    Ok(variables)
}

impl Token<'_> {
    fn is_blank(&self) -> bool {
        matches!(self, Written(c) if c.is_whitespace())
    }

    fn is_empty(&self) -> bool {
        matches!(self, Put(span) if span.text().is_empty())
    }
}

fn trimmed<'a, 'b>(tokens: &'a [Token<'b>]) -> &'a [Token<'b>] {
    let counts = |token: &Token| !token.is_blank() && !token.is_empty();
    let start = tokens.iter().position(counts).unwrap_or(0);
    &tokens[start..tokens.iter().rposition(counts).map_or(0, |last| last + 1)]
}

fn read_line(tokens: &[Token], reading: Reading) -> Result<Variables, String> {
    match trimmed(tokens) {
        [] | [Written('#'), ..] => Ok(Vec::new()),
        [Put(Span::Value(text, _))] if text.trim().is_empty() => Ok(Vec::new()),
        [Put(Span::Value(_, Origin::Other))] => {
            Err("only a secret can stand for whole lines; write NAME= before any other value"
                .into())
        }
        [Put(Span::Value(file, _))] => {
            let lines = file.split_inclusive('\n').map(|line| Span::Written(line.into()));
            let lines: Vec<_> = (1..).zip(lines).collect();
            read_lines(&lines, Reading { is_loaded: true, ..reading })
                .map_err(|why| format!("in the text that it loads, {why}"))
        }
        line => {
            let at = line.iter().position(|it| matches!(it, Written('='))).ok_or(NOT_A_PAIR)?;
            let (name, value) = (name(trimmed(&line[..at]))?, value(&line[at + 1..], reading)?);
            let is_missing = |it: &Token| matches!(it, Put(span) if span.text() == NO_VALUE);
            // In Nomad it is that text, which its files may count on.
            if reading.dialect == Dialect::Native
                && value.contains(NO_VALUE)
                && line.iter().any(is_missing)
            {
                return Err("a field that it puts in is missing; correct it, or use default".into());
            }
            if value.contains('\0') {
                return Err("a variable cannot hold a NUL byte; give the value as a file".into());
            }
            Ok(vec![(name, value)])
        }
    }
}

fn name(tokens: &[Token]) -> Result<String, &'static str> {
    let is_unfit = |c: char| c.is_whitespace() || c.is_control() || "=#'\"".contains(c);
    let mut name = String::new();
    for token in tokens {
        match token {
            Written(c) => name.push(*c),
            Put(span) if span.text().contains(is_unfit) => {
                return Err("a name that is put in cannot hold a space, a quote, # or =");
            }
            Put(span) => name.push_str(span.text()),
        }
    }
    let name = name.strip_prefix("export ").unwrap_or(&name).trim_start();
    let is_name = !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control());
    is_name.then(|| name.into()).ok_or(NOT_A_PAIR)
}

/// Nomad reads a value that is put in as syntax too, so its users store one with the line break or
/// the quotes that they wrote around it. Only such a frame is taken off; nothing inside it is lost.
fn unframed(secret: &str) -> Option<String> {
    let line = Some(secret.trim()).filter(|it| !it.contains(['\n', '\r']))?;
    let single = line.strip_prefix('\'').and_then(|it| it.strip_suffix('\''));
    let single = single.filter(|inside| !inside.contains('\'')).map(String::from);
    single.or_else(|| serde_json::from_str(line).ok()).or(Some(line.into()))
}

/// In a native file, quotes count only in a value that starts with one, and a comment follows a
/// space. In Nomad's, quotes count anywhere, and every `#` outside them starts a comment.
fn value(tokens: &[Token], reading: Reading) -> Result<String, &'static str> {
    if let (Dialect::Nomad, [Put(Span::Value(secret, Origin::Secret))]) =
        (reading.dialect, trimmed(tokens))
    {
        return Ok(unframed(secret).unwrap_or_else(|| secret.clone()));
    }
    let start = tokens.iter().position(|it| !it.is_blank()).unwrap_or(tokens.len());
    let is_nomads = reading.dialect == Dialect::Nomad;
    let first = tokens.get(start);
    let has_quotes =
        is_nomads || matches!(first, Some(Written('"' | '\'') | Put(Span::Json { .. })));
    let is_json = !has_quotes && matches!(first, Some(Written('[' | '{')));
    // The author's spaces count only between other things.
    let (mut value, mut kept, mut at) = (String::new(), 0, start);
    while let Some(token) = tokens.get(at) {
        let (before, rest) = (value.len(), &tokens[at + 1..]);
        match token {
            Written('\'') if has_quotes => at += single_quoted(rest, &mut value)?,
            Written('"') if has_quotes => at += double_quoted(rest, &mut value)?,
            Written('#') => {
                let follows_blank = at > 0 && tokens[at - 1].is_blank();
                let stands_apart = follows_blank && rest.first().is_none_or(Token::is_blank);
                let is_plain_comment = (follows_blank || !reading.is_loaded)
                    && rest.iter().all(|it| matches!(it, Written(_)));
                if !(has_quotes || stands_apart || (follows_blank && at > start)) {
                    value.push('#');
                } else if stands_apart || is_plain_comment {
                    break;
                } else {
                    return Err("a # would cut off a value; put it in quotes, or spaces around it");
                }
            }
            Written(c) if c.is_whitespace() && value.is_empty() => {}
            Written(c) => value.push(*c),
            Put(Span::Json { plain, .. }) if !is_json => value.push_str(plain),
            Put(span) => value.push_str(span.text()),
        }
        if value.len() > before && !token.is_blank() {
            kept = value.len();
        }
        at += 1;
    }
    value.truncate(kept);
    Ok(value)
}

/// Gives the number of tokens that it took.
fn single_quoted(tokens: &[Token], value: &mut String) -> Result<usize, &'static str> {
    for (taken, token) in (1..).zip(tokens) {
        match token {
            Written('\'') => return Ok(taken),
            Written(c) => value.push(*c),
            Put(span) => value.push_str(span.text()),
        }
    }
    Err("a closing ' is missing")
}

/// Likewise. The author's text has JSON's escapes.
fn double_quoted(tokens: &[Token], value: &mut String) -> Result<usize, &'static str> {
    let unescaped = |written: &str| {
        serde_json::from_str::<String>(&format!("\"{}\"", written.replace('\t', "\\t")))
            .map_err(|_| "in double quotes, a backslash starts one of JSON's escapes")
    };
    let (mut written, mut is_escaped) = (String::new(), false);
    for (taken, token) in (1..).zip(tokens) {
        match token {
            Written(c) if *c != '"' || is_escaped => {
                written.push(*c);
                is_escaped = *c == '\\' && !is_escaped;
                continue;
            }
            _ => value.push_str(&unescaped(&std::mem::take(&mut written))?),
        }
        match token {
            Written(_) => return Ok(taken),
            Put(Span::Escape(escape)) => value.push_str(&unescaped(escape)?),
            Put(Span::Json { plain, .. }) => value.push_str(plain),
            Put(span) => value.push_str(span.text()),
        }
    }
    Err("a closing \" is missing")
}

#[cfg(test)]
mod tests;
