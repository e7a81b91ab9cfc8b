//! YAML and JSON as a tree that knows its positions and nothing of jobs.
//!
//! Scalars stay text: whoever reads a field decides what `010` or `no` means there. Aliases share
//! their anchor's node, and what they would expand to is bounded, so the tree is safe to walk.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};

use crate::problem::{Fault, Faults, Position, quoted};

const MAX_DEPTH: usize = 32;
/// What all of a file's aliases may stand for together.
const MAX_ALIASED_BYTES: usize = 4 << 20;
/// What a node counts for towards that, beside its text.
const NODE_BYTES: usize = 32;
/// [`indent_brackets`] parses the text again for each line that it indents.
const MAX_INDENTED_LINES: usize = 256;
const MAX_REPARSED_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) at: Position,
    pub(crate) value: Value,
    expanded_bytes: usize,
    height: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    /// `plain` if it has neither quotes nor a `!!str` tag.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[Node]>),
    /// Without duplicates, and with merge keys resolved.
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) key: Rc<str>,
    pub(crate) at: Position,
    pub(crate) value: Node,
}

impl Node {
    /// Whether nothing at all was written.
    pub(crate) fn is_blank(&self) -> bool {
        self.plain() == Some("")
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.plain(), Some("~" | "null" | "Null" | "NULL"))
    }

    /// The fault of being something other than `wanted`.
    pub(crate) fn expected(&self, wanted: &str) -> Fault {
        let found = match &self.value {
            _ if self.is_blank() => "nothing".into(),
            Value::Scalar { text, .. } => quoted(text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
        };
        Fault::new(self.at, format!("expected {wanted}, found {found}"))
    }

    fn plain(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, plain: true } => Some(text),
            _ => None,
        }
    }
}

/// The documents that hold something. Faults that reading can go on after are added to `faults`.
pub(crate) fn parse(text: &str, faults: &mut Faults) -> Result<Vec<Node>, Fault> {
    let text = json_as_yaml(text);
    // The parser would take a NUL for the end of the file.
    let forbidden = |c: char| c.is_ascii_control() && !"\t\n".contains(c);
    if let Some((index, c)) = text.match_indices(forbidden).next() {
        let message = format!("the control character {} cannot stand in a file", quoted(c));
        return Err(Fault::new(Position::after(&text[..index]), message)
            .suggest("remove it, or write it as an escape such as \"\\x1b\""));
    }
    let text = indent_brackets(&text).map_or(text, Cow::Owned);
    let mut builder = Builder {
        text: &text,
        lines: text.lines().map(|line| line.chars().collect()).collect(),
        events: Parser::new_from_str(&text),
        anchors: BTreeMap::new(),
        aliased_bytes: 0,
        faults,
    };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::DocumentStart(_), _) => {
                documents.extend(builder.node(0)?.filter(|node| !node.is_blank()));
            }
            _ => {}
        }
    }
}

/// Most tools let the lines inside brackets, and above all the closing one, start as far left as
/// their key. YAML's own rules do not. None unless indenting such lines is all that the text needs.
fn indent_brackets(text: &str) -> Option<String> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..(MAX_REPARSED_BYTES / text.len().max(1)).min(MAX_INDENTED_LINES) {
        let mut events = Parser::new_from_str(&text);
        let Some(error) = events.find_map(Result::err) else {
            return if let Cow::Owned(text) = text { Some(text) } else { None };
        };
        let causes = ["invalid indentation", "invalid indentation in flow construct"];
        causes.contains(&error.info()).then_some(())?;
        let above = text.split_inclusive('\n').take(error.marker().line().saturating_sub(1));
        let start = above.map(str::len).sum();
        text.to_mut().insert_str(start, "  ");
    }
    None
}

/// Rewrites the little in valid JSON that a YAML parser refuses: tabs, DEL and surrogate pairs.
fn json_as_yaml(text: &str) -> Cow<'_, str> {
    if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return text.into();
    }
    let mut yaml = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, escape)) = rest.split_once('\\') {
        yaml.push_str(before);
        let unit = |at: usize| u16::from_str_radix(escape.get(at..at + 4)?, 16).ok();
        let pair = || {
            (escape.starts_with('u') && escape.get(5..7)? == "\\u").then_some(())?;
            char::decode_utf16([unit(1)?, unit(7)?]).next()?.ok().filter(|c| c.len_utf16() == 2)
        };
        let (written, taken) = match pair() {
            Some(c) => (format!("\\U{:08x}", u32::from(c)), "ud83d\\ude00".len()),
            None => (format!("\\{}", &escape[..1]), 1),
        };
        yaml.push_str(&written);
        rest = &escape[taken..];
    }
    (yaml + rest).replace('\t', " ").replace('\x7f', "\\x7f").into()
}

struct Builder<'a> {
    text: &'a str,
    lines: Vec<Box<[char]>>,
    events: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Node>,
    aliased_bytes: usize,
    faults: &'a mut Faults,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Fault> {
        let end = || Ok((Event::StreamEnd, Span::default()));
        self.events.next().unwrap_or_else(end).map_err(|error| syntax_fault(self.text, &error))
    }

    /// The next node, or none at the end of a list or map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        let (event, span) = self.next()?;
        let at = position(&span.start);
        let (value, anchor, tag, children) = match event {
            Event::Alias(anchor) => return self.alias(anchor, at, depth).map(Some),
            Event::Scalar(text, style, anchor, tag) => {
                let plain = style == ScalarStyle::Plain
                    && tag.as_ref().is_none_or(|tag| tag.suffix != "str");
                (Value::Scalar { text: text.into(), plain }, anchor, tag, (0, 0))
            }
            Event::SequenceStart(anchor, tag) => {
                let items = self.children(at, depth)?;
                let measure = measure(&items);
                (Value::List(items.into()), anchor, tag, measure)
            }
            Event::MappingStart(anchor, tag) => {
                let items = self.children(at, depth)?;
                items.iter().step_by(2).try_for_each(|key| self.check_key(key))?;
                (Value::Map(self.entries(&items).into()), anchor, tag, measure(&items))
            }
            _ => return Ok(None),
        };
        if let Some(tag) = tag.filter(|tag| !is_known(tag)) {
            let message = format!("the tag {} is not supported", quoted(&tag.to_string()));
            self.faults.add(Fault::new(at, message).suggest("quote text that starts with `!`"));
        }
        let text_bytes = if let Value::Scalar { text, .. } = &value { text.len() } else { 0 };
        let expanded_bytes = NODE_BYTES + text_bytes + children.0;
        let node = Node { at, value, expanded_bytes, height: children.1 };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn children(&mut self, at: Position, depth: usize) -> Result<Vec<Node>, Fault> {
        if depth >= MAX_DEPTH {
            return Err(too_deep(at));
        }
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn alias(&mut self, anchor: usize, at: Position, depth: usize) -> Result<Node, Fault> {
        let circular = || Fault::new(at, "an alias cannot stand inside its own anchor");
        let node = self.anchors.get(&anchor).ok_or_else(circular)?;
        self.aliased_bytes += node.expanded_bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            let limit = orch_core::format_bytes(MAX_ALIASED_BYTES as u64);
            return Err(Fault::new(at, format!("aliases expand past the limit of {limit}")));
        }
        if depth + node.height > MAX_DEPTH {
            return Err(too_deep(at));
        }
        Ok(Node { at, ..node.clone() })
    }

    /// A `//` comment or an indent of no-break spaces would pass for the start of the next key.
    fn check_key(&self, key: &Node) -> Result<(), Fault> {
        let text = key.plain().unwrap_or_default();
        if ["//", "/*", "\u{a0}"].iter().any(|start| text.starts_with(start)) {
            let unclear = || key.expected("a key").suggest("start a comment with `#`, or quote it");
            return Err(foreign_syntax(self.text, key.at).unwrap_or_else(unclear));
        }
        Ok(())
    }

    fn entries(&mut self, keys_and_values: &[Node]) -> Vec<Entry> {
        let (mut entries, mut merged, mut lines) = (Vec::new(), Vec::new(), BTreeMap::new());
        for [key, value] in keys_and_values.as_chunks().0 {
            let Value::Scalar { text, .. } = &key.value else {
                let fault = key.expected("a key").suggest("quote text that starts with `{` or `[`");
                self.faults.add(fault);
                continue;
            };
            if self.lacks_colon(value) {
                self.faults.add(without_value(text, key.at));
                continue;
            }
            if let Some(line) = lines.get(text) {
                let message = format!("duplicate key {}", quoted(text));
                let first = format!("it is already set on line {line}");
                self.faults.add(Fault::new(key.at, message).suggest(first));
                continue;
            }
            lines.insert(text.clone(), key.at.line);
            if key.plain() == Some("<<") {
                merged = self.merged(value);
            } else {
                // A missing value has no place of its own.
                let at = if value.is_blank() { key.at } else { value.at };
                entries.push(Entry {
                    key: text.clone(),
                    at: key.at,
                    value: Node { at, ..value.clone() },
                });
            }
        }
        let mut seen: BTreeSet<_> = lines.into_keys().collect();
        entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone())));
        entries
    }

    /// `{a:b}` and `{a: b,c}` are valid YAML for keys `a:b` and `c` without a value, which nobody
    /// means. The parser puts such a value at the next comma or brace, and any other at its colon.
    fn lacks_colon(&self, value: &Node) -> bool {
        let line = self.lines.get(value.at.line - 1);
        value.is_blank() && matches!(line.and_then(|l| l.get(value.at.column - 1)), Some(',' | '}'))
    }

    /// The entries that `<<` brings in, strongest first.
    fn merged(&mut self, source: &Node) -> Vec<Entry> {
        let maps = match &source.value {
            Value::List(maps) => maps,
            _ => std::slice::from_ref(source),
        };
        let mut merged = Vec::new();
        for map in maps {
            match &map.value {
                Value::Map(entries) => merged.extend_from_slice(entries),
                _ => self.faults.add(map.expected("a map to merge")),
            }
        }
        merged
    }
}

/// The expanded bytes of these nodes, and the height of their parent.
fn measure(children: &[Node]) -> (usize, usize) {
    let height = children.iter().map(|child| child.height).max().unwrap_or(0);
    (children.iter().map(|child| child.expanded_bytes).sum(), height + 1)
}

fn is_known(tag: &Tag) -> bool {
    let known = ["str", "int", "float", "bool", "null", "seq", "map", "merge"];
    tag.is_yaml_core_schema() && known.contains(&tag.suffix.as_str())
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}

fn without_value(key: &str, at: Position) -> Fault {
    Fault::new(at, format!("{} has no value", quoted(key))).suggest(
        match key.split_once([':', '=']) {
            Some((key, value)) => format!("write {}", quoted(&format!("{key}: {value}"))),
            None => "write `key: value`, and put a value that holds a comma in quotes".into(),
        },
    )
}

fn too_deep(at: Position) -> Fault {
    Fault::new(at, format!("lists and maps are nested deeper than the limit of {MAX_DEPTH}"))
}

fn syntax_fault(text: &str, error: &ScanError) -> Fault {
    let (at, info) = (position(error.marker()), error.info());
    // The parser looks ahead through brackets, and so may meet its own limit first.
    if info.contains("recursion limit") {
        return too_deep(at);
    }
    if let Some(fault) = foreign_syntax(text, at) {
        return fault;
    }
    if info.contains("tab")
        && let Some(tab) = indenting_tab(text, at.line)
    {
        return Fault::new(tab, "a tab in an indent is not valid YAML")
            .suggest("indent with spaces, not tabs");
    }
    let line = text.lines().nth(at.line - 1).unwrap_or_default();
    let indent = &line[..line.len() - line.trim_start().len()];
    let fault = Fault::new(at, format!("this is not valid YAML: {info}"));
    if indent.contains('\t') {
        fault.suggest("indent with spaces, not tabs")
    } else if info.contains("flow") && line.contains("${") {
        fault.suggest("inside brackets, put text that holds `${...}` in quotes")
    } else if info.contains("flow") || info.contains("node content") {
        fault.suggest("look for a missing comma or closing bracket, here or above")
    } else if info.contains("mapping values") {
        fault.suggest("check the indentation, and put text that holds `: ` in quotes")
    } else if info.contains("escape") {
        fault.suggest("a backslash stays as it is only in 'single quotes'")
    } else {
        fault
    }
}

/// The parser blames a tab on the value before it, which may be some lines up.
fn indenting_tab(text: &str, from_line: usize) -> Option<Position> {
    text.lines().zip(1..).skip(from_line - 1).find_map(|(text, line)| {
        let content = text.trim_start_matches([' ', '\t']);
        let index = text[..text.len() - content.len()].find('\t')?;
        (!content.is_empty()).then_some(Position { line, column: index + 1 })
    })
}

/// What pasting brings along. The parser takes it for text, and may stumble only a line later.
fn foreign_syntax(text: &str, stumbled: Position) -> Option<Fault> {
    let mut nearby = text.lines().zip(1..=stumbled.line).skip(stumbled.line.saturating_sub(2));
    nearby.find_map(|(text, line)| {
        let indent = text.len() - text.trim_start_matches([' ', '\t']).len();
        let (index, what, fix) = match &text[indent..] {
            rest if rest.starts_with("```") => (indent, "a Markdown fence", "remove the line"),
            rest if rest.starts_with("//") || rest.starts_with("/*") => {
                (indent, "this kind of comment", "start a comment with `#`")
            }
            rest if rest.starts_with('\u{a0}') => (indent, "a no-break space", "use a plain space"),
            _ => (text.find(":\u{a0}")? + 1, "a no-break space", "use a plain space"),
        };
        let at = Position { line, ..Position::after(&text[..index]) };
        Some(Fault::new(at, format!("{what} is not valid YAML")).suggest(fix))
    })
}
