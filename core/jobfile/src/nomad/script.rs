//! Lets a shell read from its environment what Nomad would have written into its script.

use std::collections::BTreeSet;

/// A shell replaces nothing in single quotes, so those are ended around each `${NAME}` of `names`.
pub(super) fn unquoted(script: &str, names: &BTreeSet<String>) -> String {
    // The quotes and the `$(` that are open, the innermost last.
    let (mut written, mut open, mut rest) = (String::new(), Vec::new(), script);
    while let Some(c) = rest.chars().next() {
        let (inside, after) = (open.last().copied(), &rest[c.len_utf8()..]);
        let is_quoted = matches!(inside, Some('\'' | '"'));
        let name = after.strip_prefix('{').filter(|_| c == '$').and_then(|it| {
            let end = it.find(['}', '$'])?;
            names.get(&it[..end]).filter(|_| it[end..].starts_with('}'))
        });
        let mut taken = c.len_utf8();
        match (c, inside) {
            ('$', Some('\'')) if name.is_some() => {
                let name = name.map_or("", String::as_str);
                written += &format!("'\"${{{name}}}\"'");
                rest = &rest["${}".len() + name.len()..];
                continue;
            }
            ('\'', Some('\'')) | ('"', Some('"')) | (')', Some('(')) => drop(open.pop()),
            (_, Some('\'')) => {}
            ('\\', _) => taken += after.chars().next().map_or(0, char::len_utf8),
            ('$', _) if after.starts_with('(') => {
                open.push('(');
                taken += 1;
            }
            _ if is_quoted => {}
            ('\'' | '"' | '(', _) => open.push(c),
            ('#', _) if written.is_empty() || written.ends_with(char::is_whitespace) => {
                taken = rest.find('\n').unwrap_or(rest.len());
            }
            ('<', _) if after.starts_with('<') => taken = through_document(rest),
            _ => {}
        }
        written += &rest[..taken];
        rest = &rest[taken..];
    }
    written
}

/// The length of a here-document from its `<<`. Quotes mean nothing in one.
fn through_document(text: &str) -> usize {
    let start = text["<<".len()..].trim_start_matches(['-', ' ', '\'', '"']);
    let end = start.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(start.len());
    if end == 0 {
        return "<<".len();
    }
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        length += line.len();
        if line.trim() == &start[..end] {
            break;
        }
    }
    length
}
