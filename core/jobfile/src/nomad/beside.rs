//! The commands that run beside a task: those of script checks and of `change_script`.

use orch_core::spec::{shell_script, variables};

use super::{
    runtime::{Scope, bounded, replace},
    section::Section,
};

/// Such a command has the task's environment, and only there are the variables of its templates.
/// So a shell reads them: the command's own, or else one that is put in front of it.
pub(super) fn command(
    scope: &Scope,
    section: &mut Section,
    program: Option<String>,
) -> Vec<String> {
    let written: Vec<String> = program.into_iter().chain(section.texts("args")).collect();
    let (section, script) = (&*section, shell_script(&written));
    let is_late = |name: &str| {
        let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let may_be_set = || scope.has_env_templates && scope.value_of(section, name).is_none();
        is_plain && (scope.tokens.contains(name) || scope.templated.contains(name) || may_be_set())
    };
    let translated =
        |text: &str| replace(text, |name| scope.value_of(section, name).filter(|_| !is_late(name)));
    let (mut line, mut pieces, mut needs_shell) = (String::from("exec"), Vec::new(), false);
    for (position, word) in written.iter().enumerate() {
        let mut done = 0;
        line += " \"";
        for (start, _) in word.match_indices("${").filter(|_| script != Some(position)) {
            let rest = &word[start + "${".len()..];
            let name = &rest[..rest.find(['}', '$']).unwrap_or(rest.len())];
            if rest[name.len()..].starts_with('}') && is_late(name) {
                line += &format!("${{{}}}${{{name}}}", pieces.len());
                pieces.push(&word[done..start]);
                (done, needs_shell) = (start + name.len() + "${}".len(), true);
            }
        }
        line += &format!("${{{}}}\"", pieces.len());
        pieces.push(&word[done..]);
    }
    let shell = ["/bin/sh".into(), "-c".into(), variables::literal(&line)];
    let words = shell.into_iter().filter(|_| needs_shell).chain(pieces.into_iter().map(translated));
    bounded(words, String::len).collect()
}
