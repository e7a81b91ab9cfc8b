//! Quoted strings and heredocs, with their `${...}` and `%{...}`.

use super::{
    cursor::{Cursor, MAX_DEPTH, is_in_name, too_deep},
    parse,
    syntax::{Expr, Loop, Part},
};
use crate::problem::{Fault, Position, quoted};

enum Token {
    /// In a heredoc, no more than a line.
    Text(String),
    Value(Expr),
    If(Expr),
    For(Loop),
    /// `else`, `endif` or `endfor`.
    End(Position, &'static str),
}

#[derive(Default)]
struct Tokens {
    done: Vec<Token>,
    text: String,
    /// A `~}` came before `text`.
    strips_text: bool,
}

pub(super) fn in_quotes(cursor: &mut Cursor) -> Result<Vec<Part>, Fault> {
    let (start, mut tokens) = (cursor.at, Tokens::default());
    cursor.advance(1);
    while !cursor.eat_adjacent("\"") {
        if cursor.rest.is_empty() || cursor.rest.starts_with('\n') {
            let fault = Fault::new(start, "this text has no closing quote on its line");
            return Err(fault.suggest("for several lines, use a heredoc such as <<EOF"));
        } else if cursor.rest.starts_with('\\') {
            tokens.text.push(escape(cursor)?);
        } else {
            tokens.read(cursor)?;
        }
    }
    tokens.end_text();
    nest(tokens.done, start)
}

pub(super) fn heredoc(cursor: &mut Cursor) -> Result<Vec<Part>, Fault> {
    let (start, mut tokens) = (cursor.at, Tokens::default());
    cursor.advance(2);
    let indented = cursor.eat_adjacent("-");
    let marker = cursor.advance_while(is_in_name);
    cursor.advance_while(|c| c == ' ' || c == '\t');
    if marker.is_empty() || !cursor.eat_adjacent("\n") {
        return Err(cursor.expected("a word such as EOF, and then a new line"));
    }
    loop {
        let line = cursor.rest.split('\n').next().unwrap_or_default();
        if line.trim() == marker {
            cursor.advance(line.len());
            break;
        }
        while !cursor.eat_adjacent("\n") {
            if cursor.rest.is_empty() {
                let message = format!("no line of just {} ends this heredoc", quoted(marker));
                return Err(Fault::new(start, message));
            }
            tokens.read(cursor)?;
        }
        tokens.text.push('\n');
        tokens.end_text();
    }
    if indented {
        remove_indent(&mut tokens.done);
    }
    nest(tokens.done, start)
}

fn escape(cursor: &mut Cursor) -> Result<char, Fault> {
    let coded = |digits: usize| {
        let code = u32::from_str_radix(cursor.rest.get(2..2 + digits)?, 16).ok()?;
        Some((char::from_u32(code)?, 2 + digits))
    };
    let found = match cursor.rest.chars().nth(1) {
        Some('n') => Some(('\n', 2)),
        Some('r') => Some(('\r', 2)),
        Some('t') => Some(('\t', 2)),
        Some(c @ ('"' | '\\')) => Some((c, 2)),
        Some('u') => coded(4),
        Some('U') => coded(8),
        _ => None,
    };
    let unknown = || Fault::new(cursor.at, "HCL has no such escape").suggest("write \\\\ for a \\");
    let (c, bytes) = found.ok_or_else(unknown)?;
    cursor.advance(bytes);
    Ok(c)
}

impl Tokens {
    /// One character, or one `${...}` or `%{...}`.
    fn read(&mut self, cursor: &mut Cursor) -> Result<(), Fault> {
        if cursor.rest.starts_with("$${") || cursor.rest.starts_with("%%{") {
            self.text.push_str(&cursor.advance(3)[1..]);
        } else if cursor.rest.starts_with("${") || cursor.rest.starts_with("%{") {
            let is_value = cursor.advance(2) == "${";
            self.end_text();
            if cursor.eat_adjacent("~")
                && let Some(Token::Text(text)) = self.done.last_mut()
            {
                text.truncate(text.trim_end().len());
            }
            cursor.nested(true, |cursor| self.read_braces(cursor, is_value))?;
        } else {
            self.text.push_str(cursor.advance(cursor.rest.ceil_char_boundary(1)));
        }
        Ok(())
    }

    fn read_braces(&mut self, cursor: &mut Cursor, is_value: bool) -> Result<(), Fault> {
        let at = cursor.at;
        let keep = |fault: Fault| fault.suggest("write $${ or %%{ to keep a ${ or %{ as it is");
        self.done.push(if is_value {
            Token::Value(parse::expression(cursor).map_err(keep)?)
        } else if cursor.eat_word("if") {
            Token::If(parse::expression(cursor)?)
        } else if cursor.eat_word("for") {
            Token::For(parse::loop_head(cursor)?)
        } else {
            let word = ["else", "endif", "endfor"].into_iter().find(|word| cursor.eat_word(word));
            Token::End(at, word.ok_or_else(|| keep(cursor.expected("`if` or `for`")))?)
        });
        self.strips_text = cursor.eat("~");
        cursor.expect("}").map_err(keep)
    }

    fn end_text(&mut self) {
        let (text, strips) =
            (std::mem::take(&mut self.text), std::mem::take(&mut self.strips_text));
        if !text.is_empty() {
            self.done.push(Token::Text(if strips { text.trim_start().into() } else { text }));
        }
    }
}

/// Blank lines neither count nor change.
fn remove_indent(tokens: &mut [Token]) {
    let (mut least, mut starts_line, mut lines) = (usize::MAX, true, Vec::new());
    for token in tokens {
        let ends_line = matches!(token, Token::Text(text) if text.ends_with('\n'));
        match token {
            _ if !starts_line => {}
            Token::Text(text) if ends_line && text.trim().is_empty() => {}
            Token::Text(text) => {
                least = least.min(text.chars().take_while(|c| c.is_whitespace()).count());
                lines.push(text);
            }
            _ => least = 0,
        }
        starts_line = ends_line;
    }
    lines.into_iter().for_each(|text| *text = text.chars().skip(least).collect());
}

fn nest(tokens: Vec<Token>, start: Position) -> Result<Vec<Part>, Fault> {
    parts_until(&mut tokens.into_iter(), &[], start, 0).map(|(parts, _)| parts)
}

/// Also gives the one of `ends` that ended them.
fn parts_until(
    tokens: &mut std::vec::IntoIter<Token>,
    ends: &[&str],
    start: Position,
    depth: usize,
) -> Result<(Vec<Part>, &'static str), Fault> {
    if depth > MAX_DEPTH {
        return Err(too_deep(start));
    }
    let mut parts = Vec::new();
    while let Some(token) = tokens.next() {
        let mut inner = |ends, at| parts_until(tokens, ends, at, depth + 1);
        parts.push(match token {
            Token::Text(text) => Part::Text(text),
            Token::Value(value) => Part::Value(value),
            Token::If(condition) => {
                let (then, end) = inner(&["else", "endif"], condition.at)?;
                let otherwise = (end == "else").then(|| inner(&["endif"], condition.at));
                Part::If(condition, then, otherwise.transpose()?.unwrap_or_default().0)
            }
            Token::For(over) => {
                let (body, _) = inner(&["endfor"], over.collection.at)?;
                Part::For(over, body)
            }
            Token::End(_, word) if ends.contains(&word) => return Ok((parts, word)),
            Token::End(at, word) => {
                return Err(Fault::new(at, format!("this {word} ends nothing")));
            }
        });
    }
    match ends.last() {
        Some(end) => Err(Fault::new(start, format!("this needs a %{{{end}}}"))),
        None => Ok((parts, "")),
    }
}
