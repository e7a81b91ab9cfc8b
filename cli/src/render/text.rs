//! Users' text, made safe to show.

use std::{borrow::Cow, collections::BTreeMap};

use orch_core::{JobKey, Millis, Name, Timestamp};

/// Spells out whatever could move the cursor, change colours or reorder the line.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

pub(super) fn line(text: impl AsRef<str>) -> String {
    format!("{}\n", escape(text.as_ref()))
}

/// Quotes a word for a command that the user may paste into a shell.
pub(crate) fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./:".contains(c)) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// The last arguments of a suggested command about a job.
pub(crate) fn job_words(job: &JobKey) -> String {
    let mut words = String::new();
    if job.namespace != Name::DEFAULT {
        words = format!("--namespace={} ", shell_word(&job.namespace));
    }
    if job.name.starts_with('-') {
        words += "-- ";
    }
    words + &shell_word(&job.name)
}

/// `1 job`, `2 jobs`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn age(since: Timestamp, now: Timestamp) -> Millis {
    Millis::seconds(now.since(since).0 / 1000)
}

pub(super) fn pairs(map: &BTreeMap<impl ToString, impl ToString>) -> String {
    let pairs = map.iter().map(|(key, value)| key.to_string() + "=" + &value.to_string());
    pairs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_and_the_rest_is_kept() {
        assert_eq!(escape("größe\n\x1b[31m\u{202e}"), r"größe\n\u{1b}[31m\u{202e}");
    }

    #[test]
    fn suggested_commands_keep_a_name_in_one_word() {
        let words = |namespace: &str, name: &str| {
            job_words(&JobKey {
                namespace: namespace.parse().unwrap(),
                name: name.parse().unwrap(),
            })
        };
        assert_eq!(words("default", "web"), "web");
        assert_eq!(words("default", "it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(words("a b", "-f"), "--namespace='a b' -- -f");
    }
}
