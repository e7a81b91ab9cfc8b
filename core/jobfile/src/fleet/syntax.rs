//! systemd's syntax: sections of `Key=value`, and the words, flags and time spans in values.

use orch_core::Millis;

use crate::problem::{Fault, Faults, Position, quoted};

pub(super) const FLEET: &str = "X-Fleet";

pub(super) struct Directive {
    pub(super) section: String,
    pub(super) key: String,
    /// With continued lines joined.
    pub(super) value: String,
    /// The same, broken where the file breaks it.
    lines: String,
    pub(super) at: Position,
}

pub(super) struct UnitFile {
    pub(super) directives: Vec<Directive>,
    pub(super) sections: Vec<(String, Position)>,
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', ';'])
}

fn header(line: &str) -> Option<&str> {
    let name = line.trim().strip_prefix('[')?.strip_suffix(']')?;
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    (!name.is_empty() && name.chars().all(fits)).then_some(name)
}

/// Whether it starts with a section, or has one of those that only units have.
pub(super) fn is_unit(text: &str) -> bool {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty() && !is_comment(line));
    let Some(first) = lines.next() else { return false };
    let is_assignment = first.split_once('=').is_some_and(|(key, _)| is_key(key.trim()));
    let is_own = |line| matches!(header(line), Some("Unit" | "Service" | FLEET));
    let has_directives = text.contains('=');
    is_own(first)
        || (has_directives && header(first).is_some())
        || (is_assignment && lines.any(is_own))
}

fn is_key(key: &str) -> bool {
    !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// The line without the backslash that continues it. Two backslashes stand for one.
fn continued(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    (backslashes % 2 == 1).then(|| &line[..line.len() - 1])
}

impl UnitFile {
    pub(super) fn parse(text: &str, faults: &mut Faults) -> UnitFile {
        let mut file = UnitFile { directives: Vec::new(), sections: Vec::new() };
        let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !is_comment(line));
        while let Some((number, line)) = lines.next() {
            let (at, line) = (Position { line: number, column: 1 }, line.trim());
            if line.is_empty() {
                continue;
            }
            if let Some(name) = header(line) {
                file.sections.push((name.into(), at));
                continue;
            }
            let Some((key, first)) = line.split_once('=').filter(|(key, _)| is_key(key.trim()))
            else {
                let message =
                    format!("expected `Key=value` or `[Section]`, found {}", quoted(line));
                faults.add(Fault::new(at, message).suggest("end a line with \\ to continue it"));
                continue;
            };
            let (mut parts, mut last) = (Vec::new(), first.trim_start());
            while let Some(start) = continued(last) {
                parts.push(start);
                last = lines.next().map_or("", |(_, line)| line.trim_end());
            }
            parts.push(last);
            let value = parts.join(" ").trim().to_owned();
            let lines = if last.is_empty() { value.clone() } else { parts.join("\\\n") };
            match file.sections.last() {
                Some((section, _)) => {
                    let (section, key) = (section.clone(), key.trim().into());
                    file.directives.push(Directive { section, key, value, lines, at });
                }
                None => {
                    faults.add(Fault::new(at, "this needs a section above it, such as [Service]"))
                }
            }
        }
        file
    }

    /// What systemd is given. Comments and placement are left out, so they restart nothing.
    pub(super) fn text(&self) -> String {
        let (mut text, mut section) = (String::new(), "");
        for directive in self.directives.iter().filter(|it| it.section != FLEET) {
            if section != directive.section {
                section = &directive.section;
                text += &format!("{}[{section}]\n", if text.is_empty() { "" } else { "\n" });
            }
            text += &format!("{}={}\n", directive.key, directive.lines);
        }
        text
    }

    pub(super) fn section<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Directive> {
        self.directives.iter().filter(move |it| it.section == name)
    }

    /// The assignments that count: an empty one forgets those before it.
    pub(super) fn all(&self, section: &str, key: &str) -> Vec<&Directive> {
        let all = self.directives.iter().rev().filter(|it| it.section == section && it.key == key);
        let mut kept: Vec<_> = all.take_while(|it| !it.value.is_empty()).collect();
        kept.reverse();
        kept
    }

    /// A setting of `[Service]`.
    pub(super) fn setting(&self, key: &str) -> Option<&str> {
        self.all("Service", key).pop().map(|it| it.value.as_str())
    }
}

/// Splits at white space outside quotes, and resolves escapes. An unknown escape stays as written.
pub(super) fn words(value: &str) -> Result<Vec<String>, &'static str> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => {
                let (meant, rest) = escape(chars.as_str());
                word.get_or_insert_default().push_str(&meant);
                chars = rest.chars();
            }
            _ if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            ' ' | '\t' if quote.is_none() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.map_or(Ok(words), |_| Err("a quote is opened and not closed"))
}

/// What the text after a backslash starts with, and the rest of it.
fn escape(text: &str) -> (String, &str) {
    let Some(first) = text.chars().next() else { return ("\\".into(), text) };
    let number = |start: usize, end: usize, radix| {
        let code = u32::from_str_radix(text.get(start..end)?, radix).ok()?;
        Some((char::from_u32(code).filter(|c| *c != '\0')?, end))
    };
    let known = match first {
        'x' => number(1, 3, 16).filter(|(c, _)| c.is_ascii()),
        'u' => number(1, 5, 16),
        'U' => number(1, 9, 16),
        '0'..='1' => number(0, 3, 8),
        _ => "abfnrtvs\\\"'".find(first).map(|at| (b"\x07\x08\x0c\n\r\t\x0b \\\"'"[at].into(), 1)),
    };
    match known {
        Some((meant, taken)) => (meant.into(), &text[taken..]),
        None => (format!("\\{first}"), &text[first.len_utf8()..]),
    }
}

pub(super) fn flag(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Some(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Some(false),
        _ => None,
    }
}

/// A bare number is seconds, and `infinity` is 0.
pub(super) fn time_span(value: &str) -> Option<Millis> {
    let parse = |text: &str| crate::parse_duration(text).ok();
    match value {
        "infinity" => Some(Millis(0)),
        // To systemd that is months.
        _ if value.contains('M') => None,
        _ => parse(value).or_else(|| parse(&format!("{value}s"))),
    }
}
