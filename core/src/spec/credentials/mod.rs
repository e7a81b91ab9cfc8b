//! Keeps the credentials that are written into a job out of the log.
//!
//! A server puts `${secret.auto-HASH}` in the place of each, and stores its value as that secret.
//! The agent puts the value back, so the task gets exactly the text that was submitted.

mod find;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{GroupSpec, JobSpec, OnChange, Probe, TaskSpec, Template, variables};
use crate::{Hash, Name, gotemplate::Parsed};

const PREFIX: &str = "auto-";
const HASH_DIGITS: usize = 24;
const REFERENCE: &str = "${secret.auto-";
/// Different ones in a job. A task can read 512 secrets and services.
pub const MAX_CREDENTIALS_PER_JOB: usize = 256;
/// A shorter value, found again in another text, is as likely to be there by chance.
const MIN_COPY_BYTES: usize = 6;
/// The same, for an argument or variable that holds nothing else.
const MIN_WHOLE_COPY_BYTES: usize = 4;
/// In the place of a value that its reader may not see.
pub const HIDDEN: &str = "<hidden>";

/// Whether this is the name of a secret that a server has made of a credential.
pub fn is_extracted(secret: &str) -> bool {
    let hash = secret.strip_prefix(PREFIX).filter(|hash| hash.len() == HASH_DIGITS);
    hash.is_some_and(|hash| hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// Of the secret that holds this value. `key` must be secret.
pub fn name_for(key: &[u8; 32], value: &str) -> Name {
    let hash = Hash(*blake3::keyed_hash(key, value.as_bytes()).as_bytes());
    Name::new(&format!("{PREFIX}{hash:.HASH_DIGITS$}")).expect("it is plain")
}

fn references(text: &str) -> impl Iterator<Item = (Range<usize>, Name)> {
    text.match_indices(REFERENCE).filter_map(|(start, _)| {
        let whole = start..start + REFERENCE.len() + HASH_DIGITS + 1;
        let name = text.get(whole.clone())?.strip_prefix("${secret.")?.strip_suffix('}')?;
        Some((whole, Name::new(name).ok().filter(|name| is_extracted(name))?))
    })
}

/// The secrets that stand in a text for its credentials.
pub fn named_in(text: &str) -> impl Iterator<Item = Name> {
    references(text).map(|(_, name)| name)
}

/// The text as it was submitted. None if a value is not known.
pub fn restored<'a>(text: &str, value_of: impl Fn(&Name) -> Option<&'a str>) -> Option<String> {
    let (mut whole, mut done) = (String::new(), 0);
    for (place, name) in references(text) {
        whole.extend([&text[done..place.start], value_of(&name)?]);
        done = place.end;
    }
    Some(whole + &text[done..])
}

impl JobSpec {
    /// Gives the values by the names of their secrets. `key` must be secret, or those names would
    /// let a guess be tested. The same spec always comes out the same.
    pub fn extract_credentials(&mut self, key: &[u8; 32]) -> BTreeMap<Name, String> {
        let key = *blake3::keyed_hash(key, self.namespace.as_bytes()).as_bytes();
        let mut extractor = Extractor { key, values: BTreeMap::new() };
        for group in self.groups.values_mut() {
            group.tasks.values_mut().for_each(|task| extractor.task(task));
            group.checks.iter_mut().for_each(|check| extractor.probe(&mut check.probe));
        }
        // The readers of Nomad's and Volcano's files copy a variable's value to where it is used.
        let copied = extractor.values.values().filter(|value| value.len() >= MIN_WHOLE_COPY_BYTES);
        let copied: Vec<_> = copied.take(MAX_CREDENTIALS_PER_JOB).cloned().collect();
        for group in self.groups.values_mut() {
            for task in group.tasks.values_mut() {
                let arguments = task.command.iter_mut().skip(usize::from(task.container.is_none()));
                arguments
                    .chain(task.pre_stop.iter_mut().skip(1))
                    .chain(task.env.values_mut())
                    .for_each(|it| extractor.copies(it, &copied));
            }
            for check in &mut group.checks {
                if let Probe::Command(command) = &mut check.probe {
                    command.iter_mut().skip(1).for_each(|it| extractor.copies(it, &copied));
                }
            }
        }
        extractor.values
    }

    pub fn extracted_secrets(&self) -> BTreeSet<Name> {
        let groups = self.groups.values();
        let of_tasks = groups.clone().flat_map(|it| it.tasks.values()).flat_map(TaskSpec::texts);
        names_in(of_tasks.chain(groups.flat_map(GroupSpec::check_texts)))
    }

    /// For a reader who may see what runs, and not what it is given.
    pub fn hide_values(&mut self) {
        self.source = None;
        for group in self.groups.values_mut() {
            for task in group.tasks.values_mut() {
                let TaskSpec { env, files, unit, container, .. } = task;
                let options = container.iter_mut().flat_map(|it| it.engine.driver_options_mut());
                let keys = files.artifacts.iter_mut().flat_map(|it| it.keys_mut());
                keys.chain(options.map(|(_, it)| it)).for_each(|text| *text = HIDDEN.into());
                let headers = files.artifacts.iter_mut().flat_map(|it| it.headers.values_mut());
                let templates = files.templates.iter_mut().map(|it| &mut it.text);
                let login = container.iter_mut().flat_map(|it| &mut it.login);
                (env.values_mut().chain(headers).chain(templates))
                    .chain(login.map(|it| &mut it.password))
                    .chain(unit.iter_mut().flat_map(|it| it.texts_mut()))
                    .filter(|text| !text.is_empty())
                    .for_each(|text| *text = HIDDEN.into());
            }
            for check in &mut group.checks {
                if let Probe::Http(http) = &mut check.probe {
                    http.headers.values_mut().for_each(|text| *text = HIDDEN.into());
                }
            }
        }
    }
}

fn names_in<'a>(texts: impl Iterator<Item = &'a String>) -> BTreeSet<Name> {
    texts.flat_map(|text| named_in(text)).collect()
}

impl GroupSpec {
    /// Those that its checks need.
    pub fn extracted_secrets(&self) -> BTreeSet<Name> {
        names_in(self.check_texts())
    }

    fn check_texts(&self) -> impl Iterator<Item = &String> {
        self.checks.iter().flat_map(|check| check.probe.texts())
    }
}

impl Probe {
    fn texts(&self) -> Vec<&String> {
        match self {
            Probe::Http(it) => it.headers.values().chain([&it.path, &it.body]).collect(),
            Probe::Command(command) => command.iter().collect(),
            Probe::Tcp { .. } | Probe::Grpc(_) => Vec::new(),
        }
    }

    /// Those that may hold a credential.
    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        match self {
            Probe::Http(it) => {
                it.headers.values_mut().chain([&mut it.path, &mut it.body]).collect()
            }
            Probe::Command(command) => command.iter_mut().collect(),
            Probe::Tcp { .. } | Probe::Grpc(_) => Vec::new(),
        }
    }
}

impl TaskSpec {
    pub fn extracted_secrets(&self) -> BTreeSet<Name> {
        names_in(self.texts())
    }

    /// All that [`Extractor::task`] may change.
    fn texts(&self) -> impl Iterator<Item = &String> {
        let TaskSpec { command, pre_stop, env, container, files, unit, .. } = self;
        let of_container = container.iter().flat_map(|it| {
            let login = it.login.iter().map(|login| &login.password);
            let options = it.engine.driver_options().map(|(_, value)| value);
            it.entrypoint.iter().flatten().chain(it.labels.values()).chain(login).chain(options)
        });
        let scripts = files.answers().flat_map(|answer| match answer {
            OnChange::Script { command, .. } => command.as_slice(),
            _ => &[],
        });
        (command.iter().chain(pre_stop).chain(env.values()).chain(of_container).chain(scripts))
            .chain(
                files
                    .artifacts
                    .iter()
                    .flat_map(|it| it.texts_with_secrets().chain([&it.url]).chain(&it.checksum)),
            )
            .chain(files.templates.iter().map(|it| &it.text))
            .chain(unit.iter().flat_map(|it| it.companions.values().chain([&it.text])))
    }
}

struct Extractor {
    key: [u8; 32],
    values: BTreeMap<Name, String>,
}

impl Extractor {
    fn task(
        &mut self,
        TaskSpec { command, pre_stop, env, container, files, unit, .. }: &mut TaskSpec,
    ) {
        self.command(command);
        self.command(pre_stop);
        // A variable that a registry's password is made of is a credential, whatever its name.
        let logins = container.iter().flat_map(|it| &it.login);
        let used = logins.flat_map(|login| variables::used_in(&login.password));
        let in_password: Vec<String> =
            used.filter_map(|it| it.strip_prefix("env.").map(String::from)).collect();
        for (name, value) in env {
            self.named(if in_password.contains(name) { "password" } else { name }, value);
        }
        if let Some(container) = container {
            container.entrypoint.iter_mut().for_each(|it| self.command(it));
            container.labels.iter_mut().for_each(|(name, value)| self.named(name, value));
            container.login.iter_mut().for_each(|it| self.named("password", &mut it.password));
            container.engine.driver_options_mut().for_each(|(name, it)| self.named(name, it));
        }
        for artifact in &mut files.artifacts {
            self.text(&mut artifact.url, false);
            artifact.checksum.iter_mut().for_each(|it| self.text(it, false));
            artifact.keys_mut().for_each(|it| self.named("password", it));
            artifact.headers.iter_mut().for_each(|(name, value)| self.named(name, value));
        }
        files.templates.iter_mut().for_each(|it| self.template(it, &in_password));
        for answer in files.answers_mut() {
            if let OnChange::Script { command, .. } = answer {
                self.command(command);
            }
        }
        unit.iter_mut().flat_map(|it| it.texts_mut()).for_each(|it| self.text(it, false));
    }

    fn probe(&mut self, probe: &mut Probe) {
        match probe {
            Probe::Http(it) => it.headers.iter_mut().for_each(|(name, it)| self.named(name, it)),
            Probe::Command(command) => self.command(command),
            Probe::Tcp { .. } | Probe::Grpc(_) => {}
        }
        probe.texts_mut().into_iter().for_each(|it| self.argument(it));
    }

    /// The server has to be able to tell which secrets the template reads.
    fn template(&mut self, template: &mut Template, credentials: &[String]) {
        let named =
            |it: &Template| Parsed::new(&it.text, it.delimiters()).ok().map(|parsed| parsed.reads);
        let mut places = find::in_text(&template.text, template.env);
        places.extend(find::set_by_lines(&template.text, credentials).filter(|_| template.env));
        let (left, right) = template.delimiters();
        places
            .retain(|it| ![left, right].iter().any(|end| template.text[it.clone()].contains(end)));
        if places.is_empty() {
            return;
        }
        let (mut changed, mut own) =
            (template.clone(), Extractor { values: BTreeMap::new(), ..*self });
        own.take(&mut changed.text, places);
        if named(&changed) == named(template) {
            *template = changed;
            self.values.extend(own.values);
        }
    }

    fn named(&mut self, name: &str, value: &mut String) {
        match find::names_a_credential(name) {
            true => self.take(value, std::iter::once(0..value.len()).collect()),
            false => self.text(value, false),
        }
    }

    fn command(&mut self, words: &mut [String]) {
        if words.first().is_some_and(|program| program.rsplit('/').next() == Some("curl")) {
            for at in 1..words.len() {
                let is_login = find::CURL_LOGIN_OPTIONS.contains(&words[at - 1].as_str());
                let colon = words[at].find(':').filter(|_| is_login);
                let password = colon.map(|colon| colon + 1..words[at].len());
                self.take(&mut words[at], password.into_iter().collect());
            }
        }
        let mut is_credential = false;
        for word in words {
            let follows = std::mem::replace(&mut is_credential, find::takes_a_credential(word));
            match follows && !word.starts_with(['-', '$']) {
                true => self.named("password", word),
                false => self.argument(word),
            }
        }
    }

    /// An option's value goes on to the argument's end, and a script's assignment does not.
    fn argument(&mut self, text: &mut String) {
        self.text(text, text.starts_with('-'));
    }

    fn text(&mut self, text: &mut String, by_line: bool) {
        self.take(text, find::in_text(text, by_line));
    }

    fn copies(&mut self, text: &mut String, values: &[String]) {
        let values = values.iter().filter(|it| it.len() >= MIN_COPY_BYTES || *it == text);
        let places = values.flat_map(|value| text.match_indices(value.as_str()));
        let places = places.take(text.len()).map(|(start, value)| start..start + value.len());
        self.take(text, places.collect());
    }

    /// Variables stay where they are, since each run has its own values for them.
    fn take(&mut self, text: &mut String, mut places: Vec<Range<usize>>) {
        places.retain(|it| !it.is_empty() && !text[it.clone()].contains("${secret."));
        if places.is_empty() {
            return;
        }
        let mut is_taken = vec![false; text.len()];
        for Range { start, end } in places {
            is_taken[start..end].fill(true);
        }
        // A `$` is read together with the one beside it, so a run of them is not parted.
        let bytes = text.as_bytes();
        for at in (1..bytes.len()).rev().filter(|at| bytes[at - 1] == b'$') {
            is_taken[at - 1] |= is_taken[at];
        }
        for at in (1..bytes.len()).filter(|at| bytes[at - 1..=*at] == *b"$$") {
            is_taken[at] |= is_taken[at - 1];
        }
        variables::places_in(text).for_each(|place| is_taken[place].fill(false));
        let (mut changed, mut start) = (String::new(), 0);
        for run in is_taken.chunk_by(|a, b| a == b) {
            let piece = &text[start..start + run.len()];
            start += run.len();
            match run[0] {
                true => changed += &format!("${{secret.{}}}", self.name_for(piece)),
                false => changed += piece,
            }
        }
        *text = changed;
    }

    fn name_for(&mut self, value: &str) -> Name {
        let name = name_for(&self.key, value);
        self.values.insert(name.clone(), value.into());
        name
    }
}
