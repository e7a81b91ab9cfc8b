//! Prints a tree as YAML that a person would write.

use serde_json::Value;

/// A list or map that fits in this many characters stays on its line.
const MAX_INLINE_CHARS: usize = 72;

pub(super) fn document(value: &Value) -> String {
    block(value, 0)
}

/// The lines of a list or map.
fn block(value: &Value, indent: usize) -> String {
    let margin = " ".repeat(indent);
    let item = |item: &Value| match (item, inline_if_short(item)) {
        (Value::Object(_), None) => format!("{margin}- {}", &block(item, indent + 2)[indent + 2..]),
        _ => format!("{margin}-{}", after_key(item, indent + 2)),
    };
    let entry = |(name, value): (&String, &Value)| {
        format!("{margin}{}:{}", key(name), after_key(value, indent + 2))
    };
    match value {
        Value::Array(items) => items.iter().map(item).collect(),
        Value::Object(entries) => entries.iter().map(entry).collect(),
        _ => format!("{margin}{}\n", inline(value)),
    }
}

fn after_key(value: &Value, indent: usize) -> String {
    match value {
        Value::String(text) if suits_literal(text) => {
            let line =
                |line: &str| format!("{:1$}{line}\n", "", if line.is_empty() { 0 } else { indent });
            let chomp = if text.ends_with('\n') { "" } else { "-" };
            format!(" |{chomp}\n{}", text.lines().map(line).collect::<String>())
        }
        Value::String(text) => format!(" {}", scalar(text, false)) + "\n",
        _ => inline_if_short(value)
            .map_or_else(|| format!("\n{}", block(value, indent)), |it| format!(" {it}\n")),
    }
}

fn inline_if_short(value: &Value) -> Option<String> {
    let line = inline(value);
    let is_scalar = !(value.is_array() || value.is_object());
    (is_scalar || (line.chars().count() <= MAX_INLINE_CHARS && !line.contains("\\n")))
        .then_some(line)
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text, true),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(entries) => {
            let entries =
                entries.iter().map(|(name, value)| format!("{}: {}", key(name), inline(value)));
            format!("{{{}}}", Vec::from_iter(entries).join(", "))
        }
        _ => value.to_string(),
    }
}

fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether `|` keeps it exactly, also in an editor that trims the ends of lines.
fn suits_literal(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| line.trim_end() == line)
        && !text.contains(|c| is_hidden(c) && c != '\n' && c != '\t')
}

fn key(name: &str) -> String {
    if name == "on" { name.into() } else { scalar(name, true) }
}

fn scalar(text: &str, in_brackets: bool) -> String {
    let is_word = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"]
        .iter()
        .any(|it| text.eq_ignore_ascii_case(it));
    let is_number = text.starts_with(|c: char| c.is_ascii_digit())
        && (text.starts_with("0x")
            || text.starts_with("0o")
            || text.chars().all(|c| c.is_ascii_digit() || "._:+-eE".contains(c)));
    let starts_well = text
        .trim_start_matches('-')
        .starts_with(|c: char| c.is_ascii_alphabetic() || "/_$".contains(c))
        || text.starts_with(|c: char| c.is_ascii_digit());
    let is_plain = starts_well
        && !(is_word
            || is_number
            || ["---", "//", "/*"].iter().any(|start| text.starts_with(start))
            || text.ends_with([' ', ':']))
        && !(text.contains(": ") || text.contains(" #"))
        && text
            .chars()
            .all(|c| (c == ' ' || c.is_ascii_graphic()) && !(in_brackets && ",[]{}?".contains(c)));
    if is_plain {
        return text.into();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        '\t' => "\\t".into(),
        _ if is_hidden(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
