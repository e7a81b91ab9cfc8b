//! Tells which word of a command a shell would run as code.

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];

/// The position of the script, if the command is a shell that has `-c` among its options.
pub fn shell_script<'a>(command: impl IntoIterator<Item = &'a String>) -> Option<usize> {
    let mut words = command.into_iter().map(String::as_str).enumerate();
    let (_, program) = words.next()?;
    SHELLS.contains(&program.rsplit('/').next()?).then_some(())?;
    let mut has_script = false;
    while let Some((position, word)) = words.next() {
        let takes_value = match word {
            "-" | "--" => return has_script.then_some(words.next()?.0),
            _ if word.starts_with("--") => ["--rcfile", "--init-file"].contains(&word),
            _ if word.starts_with(['-', '+']) => {
                has_script |= word.contains('c');
                word.contains(['o', 'O'])
            }
            _ => return has_script.then_some(position),
        };
        if takes_value {
            words.next();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_the_first_word_after_the_options() {
        for (command, position) in [
            ("/bin/sh -c script argument", Some(2)),
            ("sh -ce script", Some(2)),
            ("sh -e -c -- script", Some(4)),
            ("bash --login -euo pipefail -c script", Some(5)),
            ("bash --norc file", None),
            ("sh file -c argument", None),
            ("sh -c", None),
            ("grep -c word", None),
        ] {
            let words: Vec<String> = command.split(' ').map(String::from).collect();
            assert_eq!(shell_script(&words), position, "{command}");
        }
    }
}
