//! Cuts a template into text and actions, and actions into tokens.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Word(String),
    Literal(Value),
    /// `$name.A.B`, or without a name `.A.B`.
    Path(Option<String>, Vec<String>),
    Open,
    /// With the fields that follow it.
    Close(Vec<String>),
    Pipe,
    Comma,
    Declare,
    Assign,
}

pub(super) enum Piece {
    Text { line: usize, text: String },
    Action { line: usize, tokens: Vec<Token> },
}

fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\r' | '\n')
}

pub(super) fn split(text: &str, (left, right): (&str, &str)) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut rest, mut line) = (Vec::new(), text, 1);
    while let Some((before, inside)) = rest.split_once(left) {
        let first_line = line;
        line += before.matches('\n').count();
        let trimmed = inside.strip_prefix('-').filter(|inside| inside.starts_with(is_space));
        let before = if trimmed.is_some() { before.trim_end_matches(is_space) } else { before };
        pieces.push(Piece::Text { line: first_line, text: before.into() });
        let mut lexer = Lexer(trimmed.unwrap_or(inside));
        let tokens = lexer.action(right).map_err(|why| format!("line {line}: {why}"))?;
        pieces.extend(tokens.map(|tokens| Piece::Action { line, tokens }));
        rest = lexer.0;
        line += inside[..inside.len() - rest.len()].matches('\n').count();
    }
    pieces.push(Piece::Text { line, text: rest.into() });
    Ok(pieces)
}

struct Lexer<'a>(&'a str);

impl<'a> Lexer<'a> {
    fn eat(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| !wanted(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn take_until(&mut self, end: &str) -> Result<&'a str, String> {
        let (taken, rest) = self.0.split_once(end).ok_or(format!("a closing {end} is missing"))?;
        self.0 = rest;
        Ok(taken)
    }

    /// None for a comment.
    fn action(&mut self, right: &str) -> Result<Option<Vec<Token>>, String> {
        let (mut tokens, mut is_comment, trimming) = (Vec::new(), false, format!("-{right}"));
        loop {
            let spaced = !self.take_while(is_space).is_empty();
            if spaced && self.eat(&trimming) {
                self.take_while(is_space);
                break;
            } else if self.eat(right) {
                break;
            } else if self.0.is_empty() || is_comment {
                return Err(format!("a closing {right} is missing"));
            } else if tokens.is_empty() && self.eat("/*") {
                self.take_until("*/")?;
                is_comment = true;
            } else {
                tokens.push(self.token()?);
            }
        }
        Ok((!is_comment).then_some(tokens))
    }

    fn word(&mut self) -> String {
        self.take_while(|c| c.is_alphanumeric() || c == '_').into()
    }

    fn fields(&mut self) -> Vec<String> {
        let mut fields = Vec::new();
        while self.eat(".") {
            fields.extend(Some(self.word()).filter(|field| !field.is_empty()));
        }
        fields
    }

    fn token(&mut self) -> Result<Token, String> {
        Ok(match self.0.chars().next().unwrap_or_default() {
            _ if self.eat("(") => Token::Open,
            _ if self.eat(")") => Token::Close(self.fields()),
            _ if self.eat("|") => Token::Pipe,
            _ if self.eat(",") => Token::Comma,
            _ if self.eat(":=") => Token::Declare,
            _ if self.eat("=") => Token::Assign,
            _ if self.eat("$") => Token::Path(Some(self.word()), self.fields()),
            _ if self.eat("`") => Token::Literal(self.take_until("`")?.into()),
            _ if self.eat("\"") => Token::Literal(self.quoted()?.into()),
            '.' => Token::Path(None, self.fields()),
            '0'..='9' | '-' => {
                let digits = self.take_while(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
                let number = digits.parse().map_err(|_| format!("{digits} is not a number"))?;
                Token::Literal(Value::Number(number))
            }
            first if first.is_alphabetic() => match self.word().as_str() {
                "true" => Token::Literal(true.into()),
                "false" => Token::Literal(false.into()),
                "nil" => Token::Literal(Value::Null),
                word => Token::Word(word.into()),
            },
            other => return Err(format!("unexpected {other:?}")),
        })
    }

    fn quoted(&mut self) -> Result<String, String> {
        let (mut text, mut chars) = (String::new(), self.0.chars());
        loop {
            text.push(match chars.next() {
                None | Some('\n') => return Err("a closing \" is missing".into()),
                Some('"') => break,
                Some('\\') => match chars.next() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some('r') => '\r',
                    Some(plain @ ('"' | '\\')) => plain,
                    Some('u') => {
                        let digits: String = chars.by_ref().take(4).collect();
                        let code = u32::from_str_radix(&digits, 16).ok();
                        code.and_then(char::from_u32).ok_or("\\u needs four hex digits")?
                    }
                    _ => return Err("unknown escape in quotes".into()),
                },
                Some(plain) => plain,
            });
        }
        self.0 = chars.as_str();
        Ok(text)
    }
}
