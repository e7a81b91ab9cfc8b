//! The process that stands in for a service on a host without systemd. There is one only if every
//! directive of the unit can be carried out.

use orch_core::{
    Millis, Name,
    model::limits::{MAX_ARGUMENT_BYTES, MAX_DURATION_MS},
    spec::{RestartOn, RestartPolicy, Signal, TaskSpec, variables},
};

use super::{
    checks::COMMANDS,
    name::UnitName,
    syntax::{self, Directive, UnitFile, time_span},
};

pub(super) const REQUIREMENTS: [&str; 5] = ["Requires", "Requisite", "BindsTo", "BindTo", "PartOf"];
const OF_ANY_SECTION: [&str; 3] =
    ["StartLimitBurst", "StartLimitInterval", "StartLimitIntervalSec"];
const OF_UNIT: [&str; 6] =
    ["Description", "Documentation", "After", "Before", "Wants", "DefaultDependencies"];
const OF_SERVICE: [&str; 15] = [
    "Type",
    "Environment",
    "EnvironmentFile",
    "User",
    "Group",
    "WorkingDirectory",
    "Restart",
    "RestartSec",
    "RemainAfterExit",
    "TimeoutSec",
    "TimeoutStartSec",
    "TimeoutStopSec",
    "KillSignal",
    "SyslogIdentifier",
    "ExecReload",
];
const MAX_COMMANDS: usize = 64;
/// An environment file is data, so it is not given to the shell to run. systemd would read escapes,
/// and quotes that join parts or span lines, so such a value fails the start.
const LOAD: &str = r#"orch_load() {
  while read -r orch_line || [ -n "$orch_line" ]; do
    case $orch_line in [\#\;]*) continue ;; *=*) ;; *) continue ;; esac
    orch_name=${orch_line%%=*} orch_value=${orch_line#*=}
    orch_name=${orch_name%"${orch_name##*[![:space:]]}"}
    orch_value=${orch_value#"${orch_value%%[![:space:]]*}"}
    orch_value=${orch_value%"${orch_value##*[![:space:]]}"}
    case $orch_value in
      \'*\'*\'* | \"*\"*\"* | \"*\\*) false ;;
      \'*\' | \"*\") orch_value=${orch_value#?}; orch_value=${orch_value%?} ;;
      [\'\"]* | *\\*) false ;;
    esac || { printf '%s: the value of %s needs systemd, or one pair of single quotes\n' "$1" "$orch_name" >&2; exit 1; }
    case $orch_name in '' | [0-9]* | *[!A-Za-z0-9_]*) continue ;; esac
    export "$orch_name=$orch_value"
  done < "$1"
}"#;
const REMAIN: &str = "sleep 2147483647";

/// The task, without its unit, and the restarts that `Restart=` asks for. `peers` share its host.
pub(super) fn stand_in(
    file: &UnitFile,
    name: &UnitName,
    peers: &[Name],
) -> Option<(TaskSpec, RestartPolicy)> {
    let is_plain =
        matches!(file.setting("Type"), None | Some("simple" | "exec" | "idle" | "oneshot"));
    if name.kind() != "service"
        || !is_plain
        || !file.directives.iter().all(|it| allows(it, name, peers))
    {
        return None;
    }
    let service = Service { file, name };
    let mut task = TaskSpec::native(service.command()?);
    let fits =
        |word: &String| word.len() < MAX_ARGUMENT_BYTES && variables::used_in(word).is_empty();
    task.command.iter().all(fits).then_some(())?;
    task.user = match (service.text("User")?, service.text("Group")?) {
        (user, None) => user,
        (user, Some(group)) => Some(format!("{}:{group}", user.as_deref().unwrap_or("root"))),
    };
    let folder = service.text("WorkingDirectory")?.unwrap_or("/".into());
    task.workdir = Some(folder.starts_with('/').then_some(folder)?);
    task.stop_signal = service.stop_signal()?;
    task.kill_timeout_ms =
        match service.span(&["TimeoutStopSec", "TimeoutSec"], super::STOP_TIMEOUT)? {
            Millis(0) => Millis(MAX_DURATION_MS),
            timeout => timeout,
        };
    Some((task, service.restart()?))
}

fn allows(
    Directive { section, key, value, .. }: &Directive,
    name: &UnitName,
    peers: &[Name],
) -> bool {
    let key = key.as_str();
    let is_there =
        |unit: &str| unit.ends_with(".target") || peers.iter().any(|it| it.as_str() == unit);
    match section.as_str() {
        _ if key.starts_with("X-") || OF_ANY_SECTION.contains(&key) => true,
        "Unit" if REQUIREMENTS.contains(&key) => {
            name.expand(value, |_| None).is_ok_and(|units| units.split_whitespace().all(is_there))
        }
        "Unit" => OF_UNIT.contains(&key),
        "Service" if ["StandardOutput", "StandardError"].contains(&key) => {
            ["journal", "syslog", "inherit"].contains(&value.trim_end_matches("+console"))
        }
        "Service" if key == "KillMode" => ["control-group", "mixed"].contains(&value.as_str()),
        "Service" => OF_SERVICE.contains(&key) || COMMANDS.contains(&key),
        _ => true,
    }
}

struct Service<'a> {
    file: &'a UnitFile,
    name: &'a UnitName,
}

struct Command {
    words: Vec<String>,
    may_fail: bool,
}

/// Each method gives none if a process cannot do what the unit says.
impl Service<'_> {
    fn text(&self, key: &str) -> Option<Option<String>> {
        self.file.setting(key).map(|it| self.name.expand(it, |_| None)).transpose().ok()
    }

    fn last_of(&self, keys: &[&str]) -> Option<&str> {
        let mut all = self.file.directives.iter().filter(|it| keys.contains(&it.key.as_str()));
        all.next_back().map(|it| it.value.as_str())
    }

    fn span(&self, keys: &[&str], default: Millis) -> Option<Millis> {
        self.last_of(keys).map_or(Some(default), time_span).filter(|it| it.0 <= MAX_DURATION_MS)
    }

    fn stop_signal(&self) -> Option<Signal> {
        let word = self.file.setting("KillSignal").unwrap_or("TERM");
        format!("SIG{}", word.trim_start_matches("SIG")).parse().ok()
    }

    fn restart(&self) -> Option<RestartPolicy> {
        let on = match self.file.setting("Restart") {
            None | Some("no") => return Some(super::NO_RESTART),
            Some("always") if !super::is_oneshot(self.file) => RestartOn::Always,
            Some("on-failure") => RestartOn::Failure,
            Some(_) => return None,
        };
        let delay_ms = self.span(&["RestartSec"], Millis(100))?;
        let interval_ms = self.span(&OF_ANY_SECTION[1..], Millis::seconds(10))?;
        let starts: u32 = self.last_of(&["StartLimitBurst"]).unwrap_or("5").parse().ok()?;
        let policy = RestartPolicy {
            delay_ms,
            max_delay_ms: delay_ms,
            on: Some(on),
            ..RestartPolicy::default()
        };
        Some(match starts == 0 || interval_ms == Millis(0) {
            true => RestartPolicy { unlimited: true, ..policy },
            false => RestartPolicy { attempts: starts - 1, interval_ms, ..policy },
        })
    }

    fn commands(&self, key: &str) -> Option<Vec<Command>> {
        let mut commands = Vec::new();
        for directive in self.file.all("Service", key) {
            let words = syntax::words(&directive.value).ok()?;
            // Quotes are gone by now, so a `;` in them would pass for one between commands.
            (!["\";\"", "';'"].iter().any(|it| directive.value.contains(it))).then_some(())?;
            for words in words.split(|word| word == ";").filter(|words| !words.is_empty()) {
                let expand = |word: &String| {
                    let word = if word == "\\;" { ";" } else { word };
                    self.name.expand(word, |letter| (letter == 'H').then_some("${ORCH_HOST}")).ok()
                };
                let mut words = words.iter().map(expand).collect::<Option<Vec<_>>>()?;
                let may_fail = words[0].starts_with('-');
                words[0].drain(..usize::from(may_fail));
                (!words[0].is_empty()
                    && !words[0].starts_with(['@', '+', '!', ':', '|', '-', '$']))
                .then_some(())?;
                commands.push(Command { words, may_fail });
            }
        }
        (commands.len() <= MAX_COMMANDS).then_some(commands)
    }

    /// The lines that set the variables, and those that read the files again before each command.
    fn environment(&self) -> Option<(Vec<String>, String)> {
        let (mut lines, mut loads) = (Vec::new(), String::new());
        for directive in self.file.all("Service", "Environment") {
            for word in syntax::words(&directive.value).ok()? {
                let word = self.name.expand(&word, |_| None).ok()?;
                word.split_once('=').filter(|(name, _)| is_variable(name))?;
                lines.push(format!("export {}", literal(&word)));
            }
        }
        for directive in self.file.all("Service", "EnvironmentFile") {
            let written = self.name.expand(&directive.value, |_| None).ok()?;
            (!written.contains(['*', '?', '[']) && loads.len() < MAX_ARGUMENT_BYTES)
                .then_some(())?;
            loads += &match written.strip_prefix('-').map(literal) {
                Some(path) => format!("[ ! -e {path} ] || orch_load {path}\n"),
                None => format!("orch_load {} || exit\n", literal(&written)),
            };
        }
        lines.extend((!loads.is_empty()).then(|| LOAD.into()));
        Some((lines, loads))
    }

    fn command(&self) -> Option<Vec<String>> {
        let [before, starts, after, stops, last] = COMMANDS.map(|key| self.commands(key));
        let (mut before, mut starts, after, stops, last) =
            (before?, starts?, after?, stops?, last?);
        let (mut script, loads) = self.environment()?;
        let remains = super::remains(self.file);
        let limit = self.span(&["TimeoutStartSec", "TimeoutSec"], Millis(0))?.0.div_ceil(1000);
        let limit = if limit == 0 { String::new() } else { format!("timeout {limit} ") };
        let is_last_word = after.is_empty() && stops.is_empty() && last.is_empty() && !remains;
        let runs_through = super::is_oneshot(self.file) && !(is_last_word && limit.is_empty());
        let main = if runs_through { None } else { starts.pop() };
        before.append(&mut starts);
        let step = |command: &Command, otherwise: &str| {
            format!(
                "{loads}{limit}{} || {}",
                command.line(),
                if command.may_fail { ":" } else { otherwise }
            )
        };
        if let Some(main) = main.as_ref().filter(|main| is_last_word && !main.may_fail) {
            if script.is_empty()
                && before.is_empty()
                && !main.words.iter().any(|it| it.contains('$'))
            {
                return Some(main.words.clone());
            }
            script.extend(before.iter().map(|it| step(it, "exit")));
            script.push(format!("{loads}exec {}", main.line()));
            return Some(in_shell(&script));
        }
        // A shell's background process ignores some of the other signals.
        (self.stop_signal()? == Signal::Term).then_some(())?;
        let ending = |commands: &[Command]| {
            let line = |it: &Command| {
                format!("{loads}{}{}\n", it.line(), if it.may_fail { "" } else { " || return" })
            };
            commands.iter().map(line).collect::<String>()
        };
        script.push(format!(
            "orch_stop() {{\n{}:\n}}\norch_last() {{\n{}:\n}}",
            ending(&stops),
            ending(&last)
        ));
        // As in systemd, a command that fails after the main one fails the unit, and the first
        // failure is the result.
        let call = |function: &str, commands: &[Command]| match commands.is_empty() {
            true => function.to_owned(),
            false => format!("{function} || orch_code=$((orch_code ? orch_code : $?))"),
        };
        script.push(match last.is_empty() {
            true => "trap orch_last EXIT".into(),
            false => {
                format!("trap 'orch_code=$?; {}; exit $orch_code' EXIT", call("orch_last", &last))
            }
        });
        script.push("trap 'exit 143' TERM".into());
        script.extend(before.iter().map(|it| step(it, "exit")));
        let rest = if remains { format!("exec {REMAIN}") } else { ":".into() };
        script.push(match &main {
            Some(main) if main.may_fail => format!("{loads}({}; {rest}) &", main.line()),
            Some(main) if remains => format!("{loads}({} && {rest}) &", main.line()),
            Some(main) => format!("{loads}{} &", main.line()),
            None => format!("({rest}) &"),
        });
        // A one-shot unit that is ended early has not done its work.
        let code = if super::is_oneshot(self.file) && !remains { 143 } else { 0 };
        script.push(format!(
            "export MAINPID=$!\ntrap 'orch_stop; kill $MAINPID 2>/dev/null; wait; exit {code}' TERM"
        ));
        script.extend(after.iter().map(|it| step(it, "{ kill $MAINPID; exit 1; }")));
        script.push(format!(
            "wait $MAINPID\norch_code=$?\ntrap : TERM\nunset MAINPID\n{}\nexit $orch_code",
            call("orch_stop", &stops)
        ));
        Some(in_shell(&script))
    }
}

fn in_shell(lines: &[String]) -> Vec<String> {
    vec!["/bin/sh".into(), "-c".into(), format!("set -f\n{}\n", lines.join("\n"))]
}

impl Command {
    fn line(&self) -> String {
        let line = self.words.iter().map(|word| argument(word)).collect::<Vec<_>>().join(" ");
        // A bare name must not be taken for one of the shell's own commands.
        if self.words[0].starts_with('/') { line } else { format!("env {line}") }
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// `$X` as a whole word is split, `${X}` anywhere is not, and `$$` is a dollar.
fn argument(word: &str) -> String {
    if word.strip_prefix('$').is_some_and(is_variable) {
        return word.into();
    }
    let (mut written, mut text, mut rest) = (String::new(), String::new(), word);
    while let Some((before, after)) = rest.split_once('$') {
        text += before;
        let braced = after.strip_prefix('{').and_then(|it| Some(it.split_at(it.find(['}', '$'])?)));
        if let Some((name, after)) =
            braced.filter(|(name, end)| is_variable(name) && end.starts_with('}'))
        {
            written.extend((!text.is_empty()).then(|| literal(&std::mem::take(&mut text))));
            written += &format!("\"${name}\"");
            rest = &after[1..];
        } else {
            text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    text += rest;
    if text.is_empty() && !written.is_empty() { written } else { written + &literal(&text) }
}

fn literal(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "/-_.=:,@+".contains(c);
    match !text.is_empty() && text.chars().all(is_safe) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', "'\\''")),
    }
}
