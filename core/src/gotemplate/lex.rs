//! Cuts a template into text and actions, and actions into tokens.

use super::value::Value;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Word(String),
    /// A function without arguments, and the fields that follow it.
    Chain(String, Vec<String>),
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

const KEYWORDS: [&str; 3] = ["if", "range", "with"];

/// As Go writes one, in any base.
pub(super) fn integer(written: &str) -> Option<i64> {
    let (sign, digits) = written.split_at(usize::from(written.starts_with(['-', '+'])));
    let digits = digits.to_lowercase();
    let bases = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, base) = bases.into_iter().find_map(|(prefix, base)| {
        let rest = digits.strip_prefix(prefix)?;
        rest.starts_with(|c: char| c.is_ascii_alphanumeric()).then_some((rest, base))
    })?;
    i64::from_str_radix(&format!("{sign}{digits}"), base).ok()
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
            _ if self.eat("`") => Token::Literal(self.take_until("`")?.replace('\r', "").into()),
            _ if self.eat("\"") => Token::Literal(self.quoted('"')?.into()),
            _ if self.eat("'") => match self.quoted('\'')?.chars().collect::<Vec<_>>()[..] {
                [one] => Token::Literal(Value::Int(one as i64)),
                _ => return Err("single quotes hold one character".into()),
            },
            '.' if self.0[1..].starts_with(|c: char| c.is_ascii_digit()) => self.number()?,
            '.' => Token::Path(None, self.fields()),
            '0'..='9' | '-' | '+' => self.number()?,
            first if first.is_alphabetic() => match self.word().as_str() {
                "true" => Token::Literal(true.into()),
                "false" => Token::Literal(false.into()),
                "nil" => Token::Literal(Value::Nil),
                "scratch" if self.eat(".") => Token::Word(format!("scratch.{}", self.word())),
                word if self.0.starts_with('.') && !KEYWORDS.contains(&word) => {
                    Token::Chain(word.into(), self.fields())
                }
                word => Token::Word(word.into()),
            },
            other => return Err(format!("unexpected {other:?}")),
        })
    }

    fn number(&mut self) -> Result<Token, String> {
        let written = self.take_while(|c| c.is_ascii_alphanumeric() || "._-+".contains(c));
        let digits = written.replace('_', "");
        let float = || digits.parse().ok().filter(|it: &f64| it.is_finite()).map(Value::Float);
        let number = integer(&digits).map(Value::Int).or_else(float);
        Ok(Token::Literal(number.ok_or(format!("{written} is not a number"))?))
    }

    fn quoted(&mut self, quote: char) -> Result<String, String> {
        let (mut bytes, mut chars) = (Vec::new(), self.0.chars());
        loop {
            let c = match chars.next() {
                None | Some('\n') => return Err(format!("a closing {quote} is missing")),
                Some(c) if c == quote => break,
                Some('\\') => {
                    let (mut digits, kind) = (chars.clone(), chars.next().unwrap_or_default());
                    let (count, base) = match kind {
                        '0'..='7' => (3, 8),
                        'x' => (2, 16),
                        'u' => (4, 16),
                        'U' => (8, 16),
                        _ => {
                            let at = "ntrabfv\\\"'".find(kind).ok_or("unknown escape in quotes")?;
                            bytes.push(b"\n\t\r\x07\x08\x0c\x0b\\\"'"[at]);
                            continue;
                        }
                    };
                    let written: String =
                        digits.by_ref().skip(usize::from(base == 16)).take(count).collect();
                    let code = u32::from_str_radix(&written, base)
                        .map_err(|_| "an escape lacks digits")?;
                    chars = digits;
                    if count < 4 {
                        bytes.push(u8::try_from(code).map_err(|_| "an escape is out of range")?);
                        continue;
                    }
                    char::from_u32(code).ok_or("an escape is out of range")?
                }
                Some(plain) => plain,
            };
            bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
        }
        self.0 = chars.as_str();
        String::from_utf8(bytes).map_err(|_| "what is in quotes is not UTF-8 text".into())
    }
}
