//! A place in a text, and the smallest things that are read there.

use crate::problem::{Fault, Position, quoted};

/// Of blocks, brackets and strings together.
pub(super) const MAX_DEPTH: usize = 48;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'t> {
    pub(super) rest: &'t str,
    pub(super) at: Position,
    depth: usize,
    /// Inside brackets, a line break ends nothing.
    in_brackets: bool,
}

impl<'t> Cursor<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Cursor { rest: text, at: Position::START, depth: 0, in_brackets: true }
    }

    pub(super) fn advance(&mut self, bytes: usize) -> &'t str {
        let (passed, rest) = self.rest.split_at(bytes);
        for c in passed.chars() {
            self.at = match c {
                '\n' => Position { line: self.at.line + 1, column: 1 },
                _ => Position { column: self.at.column + 1, ..self.at },
            };
        }
        self.rest = rest;
        passed
    }

    pub(super) fn advance_while(&mut self, keep: impl Fn(char) -> bool) -> &'t str {
        self.advance(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()))
    }

    /// Passes spaces and comments, and with `lines` line breaks too.
    pub(super) fn skip(&mut self, lines: bool) {
        loop {
            self.advance_while(|c| c.is_whitespace() && (lines || c != '\n'));
            if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.advance_while(|c| c != '\n');
            } else if let Some(end) = self.rest.strip_prefix("/*").and_then(|it| it.find("*/")) {
                self.advance(end + 4);
            } else {
                return;
            }
        }
    }

    /// What comes next in an expression.
    pub(super) fn peek(&mut self) -> &'t str {
        self.skip(self.in_brackets);
        self.rest
    }

    pub(super) fn eat(&mut self, mark: &str) -> bool {
        self.peek();
        self.eat_adjacent(mark)
    }

    pub(super) fn eat_adjacent(&mut self, mark: &str) -> bool {
        let found = self.rest.starts_with(mark);
        if found {
            self.advance(mark.len());
        }
        found
    }

    pub(super) fn expect(&mut self, mark: &str) -> Result<(), Fault> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&quoted(mark))) }
    }

    pub(super) fn name(&mut self) -> Option<&'t str> {
        let starts = self.peek().starts_with(|c: char| c.is_alphabetic() || c == '_');
        starts.then(|| self.advance_while(is_in_name))
    }

    pub(super) fn expect_name(&mut self) -> Result<String, Fault> {
        self.name().map(str::to_owned).ok_or_else(|| self.expected("a name"))
    }

    pub(super) fn eat_word(&mut self, word: &str) -> bool {
        let after = self.peek().strip_prefix(word);
        after.is_some_and(|after| !after.starts_with(is_in_name)) && self.eat_adjacent(word)
    }

    pub(super) fn expected(&self, wanted: &str) -> Fault {
        let found = match self.rest.chars().next() {
            None => "the end of the file".into(),
            Some('\n') => "the end of the line".into(),
            _ if self.rest.starts_with("/*") => "a comment that is never closed".into(),
            Some(c) => quoted(&c.to_string()),
        };
        let fault = Fault::new(self.at, format!("expected {wanted}, found {found}"));
        match self.rest.starts_with(['\'', '‘', '’', '“', '”']) {
            true => fault.suggest("HCL puts text in straight double quotes"),
            false => fault,
        }
    }

    /// Reads something one level deeper.
    pub(super) fn nested<T>(
        &mut self,
        in_brackets: bool,
        read: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep(self.at));
        }
        let outer = std::mem::replace(&mut self.in_brackets, in_brackets);
        self.depth += 1;
        let read = read(self);
        (self.depth, self.in_brackets) = (self.depth - 1, outer);
        read
    }

    /// The same, where line breaks mean what they meant outside.
    pub(super) fn deeper<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.nested(self.in_brackets, read)
    }
}

pub(super) fn too_deep(at: Position) -> Fault {
    Fault::new(at, format!("this is nested more than {MAX_DEPTH} levels deep"))
}

pub(super) fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}
