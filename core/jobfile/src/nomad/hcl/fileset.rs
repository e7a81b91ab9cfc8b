//! `fileset`: the files below a folder that match a pattern.

use std::{collections::BTreeSet, io};

use glob::Pattern;

use super::{
    calls::SLOW_CALL_BYTES,
    evaluate::{At, Evaluator, Outcome},
    functions::clean_path,
};
use crate::{
    ListFolder,
    problem::{Fault, Position, quoted},
};

/// Links can make a folder its own child.
const MAX_FOLDER_DEPTH: usize = 32;

impl Evaluator<'_> {
    pub(super) fn fileset(&mut self, root: &str, pattern: &str, at: Position) -> Outcome {
        let Some(list) = self.options.list_folder else {
            let message = format!("the folder {} cannot be read from here", quoted(root));
            return Err(self.abort(Fault::new(at, message)));
        };
        let from_working_folder = self.in_working_folder(root).filter(|it| list(it).is_ok());
        let root = from_working_folder.as_deref().unwrap_or(root);
        let (mut patterns, mut found) = (vec![pattern.to_owned()], BTreeSet::new());
        while let Some(pattern) = patterns.pop() {
            self.spend(SLOW_CALL_BYTES / 16 + pattern.len(), at)?;
            match alternatives(&pattern) {
                Some((before, choices, after)) => {
                    self.spend(choices.len() * pattern.len(), at)?;
                    patterns.extend(choices.split(',').map(|it| format!("{before}{it}{after}")));
                }
                None => found.append(&mut self.walk(list, root, &clean_path(&pattern), at)?),
            }
        }
        Ok(found.into_iter().collect())
    }

    fn walk(
        &mut self,
        list: &ListFolder,
        root: &str,
        pattern: &str,
        at: Position,
    ) -> Outcome<BTreeSet<String>> {
        let mut parts: Vec<&str> = pattern.split('/').filter(|it| !it.is_empty()).collect();
        parts.extend((parts.last() == Some(&"**")).then_some("*"));
        let (mut ahead, mut found) = (vec![(String::new(), &parts[..])], BTreeSet::new());
        while let Some((folder, parts)) = ahead.pop() {
            let Some((part, rest)) = parts.split_first() else { continue };
            if !rest.is_empty() && !part.contains(['*', '?', '[']) {
                self.spend(folder.len(), at)?;
                ahead.push((format!("{folder}{part}/"), rest));
                continue;
            }
            self.spend(SLOW_CALL_BYTES, at)?;
            let path = format!("{}/{folder}", if root.is_empty() { "." } else { root });
            let entries = match list(&path) {
                Err(why)
                    if matches!(
                        why.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                    ) =>
                {
                    continue;
                }
                other => other
                    .map_err(|why| format!("cannot read the folder {}: {why}", quoted(&path)))
                    .at(at)?,
            };
            self.spend(entries.iter().map(|(name, _)| 32 + folder.len() + name.len()).sum(), at)?;
            let wanted = part_pattern(part).at(at)?;
            for (name, is_folder) in entries.into_iter().filter(|(name, _)| wanted.matches(name)) {
                if is_folder && folder.matches('/').count() < MAX_FOLDER_DEPTH {
                    ahead.push((
                        format!("{folder}{name}/"),
                        if *part == "**" { parts } else { rest },
                    ));
                } else if !is_folder && rest.is_empty() {
                    found.insert(format!("{folder}{name}"));
                }
            }
            ahead.extend((*part == "**").then_some((folder, rest)));
        }
        Ok(found)
    }
}

/// What stands before, in and after the first of the innermost braces.
fn alternatives(pattern: &str) -> Option<(&str, &str, &str)> {
    let (start, after) = pattern.split_once('}')?;
    start.rsplit_once('{').map(|(before, choices)| (before, choices, after))
}

fn part_pattern(part: &str) -> Result<Pattern, String> {
    let mut plain = part.replace("[^", "[!");
    while plain.contains("**") {
        plain = plain.replace("**", "*");
    }
    Pattern::new(&plain)
        .map_err(|why| format!("in fileset, {} is no pattern: {}", quoted(part), why.msg))
}
