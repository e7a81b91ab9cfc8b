//! Keeps the values of a dispatch or an item from becoming code.
//!
//! Any argument may be a script to the program that gets it, and orch cannot tell which. So a value
//! is put among the author's text only if no language could read it as more than a word.

use std::collections::BTreeSet;

use orch_core::spec::{ITEM_VARIABLE, shell_script, variables};

/// Why the command cannot be given these `values`, if it cannot. `value_of` looks up a variable.
pub(crate) fn check<'a>(
    words: &[&String],
    values: impl Iterator<Item = &'a String>,
    value_of: impl Fn(&str) -> Option<String>,
) -> Result<(), String> {
    let active: Vec<_> = values.filter(|value| !is_inert(value)).collect();
    if active.is_empty() {
        return Ok(());
    }
    let script = shell_script(words.iter().copied());
    let embedded = words.iter().enumerate().flat_map(|(position, word)| {
        let names = variables::used_in(word).into_iter();
        names.filter(move |name| script == Some(position) || !is_whole_argument(word, name))
    });
    let embedded: BTreeSet<_> =
        embedded.filter(|name| name.starts_with("meta.") || name.starts_with("env.")).collect();
    let carries_one = |name: &&String| {
        value_of(name).is_some_and(|it| active.iter().any(|own| it.contains(*own)))
    };
    embedded.iter().find(carries_one).map_or(Ok(()), |name| {
        let (whose, example) = match name.strip_prefix("env.") {
            Some(variable) if variable.starts_with(ITEM_VARIABLE) => ("an item", variable),
            _ => ("a dispatch", "ORCH_META_KEY"),
        };
        Err(format!(
            "${{{name}}} holds {whose}'s value that could be read as code where it is put; make \
             it a whole argument, or read it from the environment, as in \"${example}\""
        ))
    })
}

fn is_inert(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "_-.,:/@%+=".contains(c))
}

/// Alone, or as in `--size=${meta.size}`.
fn is_whole_argument(word: &str, name: &str) -> bool {
    word.strip_suffix(&format!("${{{name}}}")).is_some_and(|flag| {
        flag.is_empty() || (flag.starts_with('-') && flag.ends_with('=') && is_inert(flag))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(command: &[&str], value: &str) -> bool {
        let words: Vec<String> = command.iter().map(ToString::to_string).collect();
        let value_of = |name: &str| match name {
            "meta.x" => Some(value.to_owned()),
            "env.X" => Some(format!("before {value}")),
            _ => Some("the author's own; text".into()),
        };
        check(&words.iter().collect::<Vec<_>>(), [value.to_owned()].iter(), value_of).is_ok()
    }

    #[test]
    fn among_the_authors_text_only_a_plain_word_is_put() {
        for command in [
            &["timeout", "5", "sh", "-c", "echo \"${meta.x}\""][..],
            &["python3", "-c", "print('${env.X}')"],
            &["env", "fish", "-c", "./run-${meta.x}"],
            &["sh", "-c", "${env.X}"],
        ] {
            for value in ["$(id)", "a;b", "a b", "'", "\"", "`", "\n", "*", "a>b", "\\"] {
                assert!(!is_allowed(command, value), "{command:?} with {value:?}");
            }
            assert!(["", "s3://b/é_1.csv", "a@b.c"].iter().all(|it| is_allowed(command, it)));
        }
    }

    #[test]
    fn a_whole_argument_takes_any_value() {
        let script = "echo \"$0\" ${env.OWN}";
        assert!(is_allowed(&["sh", "-c", script, "${meta.x}", "--name=${env.X}"], "$(id); 'a b'"));
    }
}
