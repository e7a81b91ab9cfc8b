//! What is wrong with a file, and how that is shown.

use std::fmt;

use serde::Serialize;

/// More problems than this are left unlisted.
const MAX_PROBLEMS: usize = 100;
const MAX_MESSAGE_CHARS: usize = 400;
const MAX_QUOTED_CHARS: usize = 60;
/// How much of a long line is shown on each side of a problem.
const EXCERPT_CHARS: usize = 60;
/// What other tools call orch's fields.
const SYNONYMS: [(&str, &str); 5] = [
    ("replicas", "count"),
    ("instances", "count"),
    ("cmd", "command"),
    ("environment", "env"),
    ("type", "kind"),
];

/// Everything that is wrong with a file, from top to bottom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problems(pub Vec<Problem>);

/// Its texts hold no control characters, and so are safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub message: String,
    /// What to do about it, such as "did you mean `count`?".
    pub suggestion: Option<String>,
    /// The source line and a pointer under it, or nothing.
    #[serde(skip)]
    excerpt: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}: {}", self.file, self.line, self.column, self.message)?;
        if let Some(suggestion) = &self.suggestion {
            write!(f, "; {suggestion}")?;
        }
        self.excerpt.lines().try_for_each(|line| write!(f, "\n{line}"))
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) line: usize,
    pub(crate) column: usize,
}

impl Position {
    pub(crate) const START: Position = Position { line: 1, column: 1 };

    /// Of the character that comes after `text`.
    pub(crate) fn after(text: &str) -> Position {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Position { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
    }
}

/// A problem before it is tied to its file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fault {
    pub(crate) at: Position,
    message: String,
    suggestion: Option<String>,
}

impl Fault {
    pub(crate) fn new(at: Position, message: impl ToString) -> Self {
        Fault { at, message: message.to_string(), suggestion: None }
    }

    pub(crate) fn suggest(self, suggestion: impl Into<String>) -> Self {
        Fault { suggestion: Some(suggestion.into()), ..self }
    }

    /// Suggests the one of `words` that `word` may be a slip for, or else lists them.
    pub(crate) fn suggest_among(self, word: &str, words: &[&str]) -> Self {
        self.suggest(match closest(word, words) {
            Some(close) => format!("did you mean `{close}`?"),
            None => format!("expected one of {}", words.join(", ")),
        })
    }
}

/// Collects a file's faults. One that is met again, through an alias, counts once.
#[derive(Default)]
pub(crate) struct Faults(std::collections::BTreeSet<Fault>);

impl Faults {
    pub(crate) fn add(&mut self, fault: Fault) {
        self.0.insert(fault);
        if self.0.len() > MAX_PROBLEMS + 1 {
            self.0.pop_last();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether further faults are unlikely to be shown.
    pub(crate) fn is_full(&self) -> bool {
        self.0.len() > MAX_PROBLEMS
    }

    pub(crate) fn into_problems(self, file: &str, text: &str) -> Problems {
        let lines: Vec<&str> = text.lines().collect();
        let problem = |(index, mut fault): (usize, Fault)| {
            if index == MAX_PROBLEMS {
                let message = format!("there are more problems than the {MAX_PROBLEMS} listed");
                fault = Fault::new(fault.at, message);
            }
            let Position { line, column } = fault.at;
            Problem {
                file: printable(file.chars()),
                line,
                column,
                message: printable(clipped(&fault.message, MAX_MESSAGE_CHARS).chars()),
                suggestion: fault.suggestion.map(|text| printable(text.chars())),
                excerpt: lines
                    .get(line - 1)
                    .map(|text| excerpt(text, fault.at))
                    .unwrap_or_default(),
            }
        };
        Problems(self.0.into_iter().enumerate().map(problem).collect())
    }
}

pub(crate) fn closest<'w>(word: &str, words: &[&'w str]) -> Option<&'w str> {
    if word.len() > MAX_QUOTED_CHARS {
        return None;
    }
    let word = word.to_lowercase();
    let synonym = SYNONYMS.iter().find(|(other, _)| *other == word).map(|(_, own)| *own);
    if let Some(own) = words.iter().find(|known| Some(**known) == synonym) {
        return Some(own);
    }
    let distance = |known: &str| strsim::osa_distance(&word, &known.to_lowercase());
    let best = words.iter().copied().min_by_key(|known| distance(known))?;
    (distance(best) <= best.len().div_ceil(3)).then_some(best)
}

/// The user's text, for a message.
pub(crate) fn quoted(text: &str) -> String {
    format!("`{}`", printable(clipped(text, MAX_QUOTED_CHARS).chars()))
}

fn clipped(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Spells out what a terminal would obey or hide.
fn printable(text: impl Iterator<Item = char>) -> String {
    let mut shown = String::new();
    for c in text {
        let invisible = matches!(c, '\u{a0}' | '\u{61c}' | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202f}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
        if c.is_control() || invisible {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

fn excerpt(line: &str, at: Position) -> String {
    if line.trim().is_empty() {
        return String::new();
    }
    let skipped = (at.column - 1).saturating_sub(EXCERPT_CHARS);
    let mut rest = line.chars().skip(skipped).map(|c| if c == '\t' { ' ' } else { c });
    let before = printable(rest.by_ref().take(at.column - 1 - skipped));
    let after = printable(rest.by_ref().take(EXCERPT_CHARS));
    let dots = |cut: bool| if cut { "..." } else { "" };
    let (start, end) = (dots(skipped > 0), dots(rest.next().is_some()));
    let number = format!("{:>4}", at.line);
    let (margin, indent) = (number.len(), start.len() + before.chars().count());
    format!("{number} | {start}{before}{after}{end}\n{:margin$} | {:indent$}^", "", "")
}
