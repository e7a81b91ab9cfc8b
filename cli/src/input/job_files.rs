//! Reading the job files named on a command line.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use clap::Args;
use orch_client::Client;
use orch_core::{Name, protocol::subscription::Plaintext};
use orch_jobfile::{Contents, MAX_FILE_BYTES, Options, UnitGoal};
use serde_json::{Value, json};

use crate::{
    input::{self, args::namespace_or_own, includes::Includes},
    render,
};

/// What is read of a folder that holds other files too.
const JOB_FILE_ENDINGS: [&str; 10] =
    ["yaml", "yml", "json", "nomad", "hcl", "service", "timer", "socket", "mount", "path"];

/// The flags of every command that reads job files.
#[derive(Debug, Args)]
pub(crate) struct ReadFlags {
    /// Leave out what orch has no counterpart for, and list it, instead of refusing the file
    #[arg(long)]
    skip_unsupported: bool,
    /// Set a variable of a Nomad file, over --var-file and NOMAD_VAR_NAME
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
    /// Read variables of a Nomad file from HCL or JSON; later files win
    #[arg(long = "var-file", value_name = "FILE", value_parser = variable_file)]
    variable_files: Vec<(String, Vec<u8>)>,
    /// Let the job files read this file or folder, beside their own folder or repository
    #[arg(long = "allow-read", value_name = "PATH", value_parser = |it: &str| fs::canonicalize(it))]
    readable: Vec<PathBuf>,
    /// How far to take a fleet unit: submitted, loaded or started
    #[arg(long, value_name = "STATE", default_value = "started", value_parser = unit_goal)]
    unit_state: UnitGoal,
    /// Name a fleet unit, in place of its file's name
    #[arg(long, value_name = "NAME")]
    unit_name: Option<String>,
}

pub(crate) struct JobFile {
    pub name: String,
    pub contents: Result<Contents, Problems>,
}

/// What is wrong with a file, for people and for programs.
pub(crate) struct Problems {
    text: String,
    pub json: Value,
}

impl Problems {
    fn whole_file(file: &str, message: String) -> Self {
        let text = format!("{file}: {message}");
        Problems {
            text,
            json: json!([{"file": file, "line": null, "column": null, "message": message, "suggestion": null}]),
        }
    }
}

impl JobFile {
    /// Prints its problems, or else its warnings and what was dropped from it.
    pub(crate) fn report(&self) {
        let contents = match &self.contents {
            Ok(contents) => contents,
            Err(problems) => return problems.text.lines().for_each(render::note),
        };
        let first_line = |text: String| text.lines().next().unwrap_or_default().to_owned();
        for warning in &contents.warnings {
            render::warn(first_line(warning.to_string()));
        }
        for dropped in &contents.dropped {
            render::note(format!("dropped: {}", first_line(dropped.to_string())));
        }
    }
}

/// Reads every file, also after a bad one. `namespace` replaces the files' own.
pub(crate) fn read_all(
    paths: &[PathBuf],
    namespace: Option<&Name>,
    flags: &ReadFlags,
) -> Vec<JobFile> {
    let (mut files, mut declared) = (Vec::new(), Declared::default());
    for path in paths {
        let paths = files_at(path).unwrap_or_else(|message| {
            let name = path.display().to_string();
            files.push(JobFile { contents: Err(Problems::whole_file(&name, message)), name });
            Vec::new()
        });
        for path in paths {
            let (path, instance) = template_for(with_unit_ending(path));
            let name = if is_stdin(&path) { "<stdin>".into() } else { path.display().to_string() };
            let contents = parse(&path, &name, instance, flags).and_then(|mut contents| {
                namespace.into_iter().for_each(|namespace| contents.move_to(namespace));
                let added = declared.add(&name, &contents);
                added.map(|()| contents).map_err(|message| Problems::whole_file(&name, message))
            });
            files.push(JobFile { name, contents });
        }
    }
    files
}

/// Reports on the files, and gives what they declare together. None if some file is bad.
pub(crate) fn contents_or_report(files: Vec<JobFile>) -> Option<Contents> {
    files.iter().for_each(JobFile::report);
    let mut all = Contents::default();
    for file in files {
        let contents = file.contents.ok()?;
        all.jobs.extend(contents.jobs);
        all.uncounted.extend(contents.uncounted);
        all.queues.extend(contents.queues);
        all.secrets.extend(contents.secrets);
        all.ssh_keys.extend(contents.ssh_keys);
    }
    leave_to_their_timers(&mut all.jobs);
    Some(all)
}

/// Files that keep to the default namespace go to the one that the token is held to.
pub(crate) async fn move_to_own_namespace(contents: &mut Contents, client: &Client) {
    let jobs = contents.jobs.iter().map(|job| &job.namespace);
    if jobs.chain(contents.secrets.iter().map(|it| &it.namespace)).all(|it| *it == Name::DEFAULT) {
        contents.move_to(&namespace_or_own(None, client).await);
    }
}

/// A service that is installed with its timer, socket or path is no job of its own.
fn leave_to_their_timers(jobs: &mut Vec<orch_core::spec::JobSpec>) {
    let mut owners = BTreeMap::new();
    for job in jobs.iter() {
        let tasks = job.groups.values().flat_map(|group| group.tasks.values());
        for name in tasks.flat_map(|task| &task.unit).flat_map(|unit| unit.companions.keys()) {
            owners.insert((job.namespace.clone(), name.clone()), job.name.clone());
        }
    }
    jobs.retain(|job| {
        let owner = owners.get(&(job.namespace.clone(), job.name.to_string()));
        let owner = owner.filter(|owner| **owner != job.name);
        owner
            .inspect(|owner| render::note(format!("{}: runs as a part of {owner}", job.name)))
            .is_none()
    });
}

/// Where each thing was first seen. Files may repeat a queue or a secret if they agree on it.
#[derive(Default)]
struct Declared {
    jobs: BTreeMap<orch_core::JobKey, String>,
    queues: BTreeMap<Name, (String, orch_core::QueueSpec)>,
    secrets: BTreeMap<(Name, Name), (String, Plaintext)>,
}

impl Declared {
    fn add(&mut self, file: &str, contents: &Contents) -> Result<(), String> {
        for job in &contents.jobs {
            if let Some(other) = self.jobs.insert(job.key(), file.into()) {
                return Err(format!("job {} is already defined in {other}", job.key()));
            }
        }
        for (name, queue) in &contents.queues {
            let (other, first) =
                self.queues.entry(name.clone()).or_insert_with(|| (file.into(), queue.clone()));
            if first != queue {
                return Err(format!("queue {name} has other settings in {other}"));
            }
        }
        for secret in &contents.secrets {
            let entry = self.secrets.entry((secret.namespace.clone(), secret.name.clone()));
            let (other, first) = entry.or_insert_with(|| (file.into(), secret.value.clone()));
            if *first != secret.value {
                return Err(format!("secret {} has another value in {other}", secret.name));
            }
        }
        Ok(())
    }
}

/// The path itself, or the job files that are directly in a folder, by name.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, String> {
    if is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listed = fs::read_dir(path).and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
    let mut files: Vec<PathBuf> =
        listed.map_err(|error| format!("cannot read the folder: {error}"))?;
    let is_hidden =
        |file: &Path| file.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    // A broken link stays, to be reported.
    files.retain(|file| !is_hidden(file) && (file.is_file() || !file.exists()));
    files.sort();
    let (known, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| {
        let ending = file.extension().unwrap_or_default();
        JOB_FILE_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known))
    });
    match (known.is_empty(), others.is_empty()) {
        (true, true) => {
            Err("the folder holds no files; those in folders below are not read".into())
        }
        (true, false) => Ok(others),
        (false, _) => {
            for other in others {
                let other = other.display();
                render::note(format!("{other}: skipped for its ending; name it to read it"));
            }
            Ok(known)
        }
    }
}

/// As with fleetctl, a `web@1` that is not there stands for `web@1.service`, if that can be read.
fn with_unit_ending(path: PathBuf) -> PathBuf {
    let mut unit = path.clone();
    unit.as_mut_os_string().push(".service");
    let is_bare = !is_stdin(&path) && path.extension().is_none() && !path.exists();
    let is_unit = is_bare && template_for(unit.clone()).0.is_file();
    if is_unit { unit } else { path }
}

/// `web@.service` and the instance's name for a `web@1.service` that is not there, or else the path.
fn template_for(path: PathBuf) -> (PathBuf, Option<String>) {
    let name = path.file_name().and_then(|name| name.to_str()).map(String::from);
    let template = name.as_deref().and_then(orch_jobfile::unit_template);
    match template.map(|template| path.with_file_name(template)) {
        Some(template) if !path.exists() && template.exists() => (template, name),
        _ => (path, None),
    }
}

fn unit_goal(written: &str) -> Result<UnitGoal, &'static str> {
    match written {
        "submitted" | "inactive" => Ok(UnitGoal::Submitted),
        "loaded" => Ok(UnitGoal::Loaded),
        "started" | "launched" => Ok(UnitGoal::Started),
        _ => Err("it is submitted, loaded or started"),
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn parse(
    path: &Path,
    name: &str,
    instance: Option<String>,
    flags: &ReadFlags,
) -> Result<Contents, Problems> {
    let bytes =
        if is_stdin(path) { bounded(io::stdin()) } else { File::open(path).and_then(bounded) };
    let bytes = bytes.map_err(|error| {
        let is_missing_word = error.kind() == io::ErrorKind::NotFound && !name.contains(['.', '/']);
        let hint = if is_missing_word { "; to run a command, put -- before it" } else { "" };
        Problems::whole_file(name, format!("cannot read the file: {error}{hint}"))
    })?;
    let includes = Includes::of(path, &flags.readable);
    let include = |included: &str| includes.open(included).and_then(bounded);
    let (list_folder, mut random) = (|folder: &str| includes.list(folder), [0; 16]);
    let filled = rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty());
    let options = Options {
        include: Some(&include),
        list_folder: Some(&list_folder),
        random: filled.ok().map(|_| u128::from_ne_bytes(random)),
        variables: flags.variables.clone(),
        variable_files: flags.variable_files.clone(),
        environment: std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(name, _)| name.starts_with("NOMAD_VAR_"))
            .collect(),
        working_folder: std::env::current_dir().ok().map(|it| it.display().to_string()),
        home_folder: std::env::var("HOME").ok(),
        unit_name: flags.unit_name.clone().or(instance),
        unit_goal: flags.unit_state,
        skip_unsupported: flags.skip_unsupported,
    };
    orch_jobfile::read_with(name, &bytes, &options)
        .map_err(|problems| Problems { text: problems.to_string(), json: json!(problems.0) })
}

fn variable(written: &str) -> Result<(String, String), &'static str> {
    let (name, value) = written.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn variable_file(path: &str) -> io::Result<(String, Vec<u8>)> {
    Ok((path.into(), File::open(path).and_then(bounded)?))
}

fn bounded(source: impl Read) -> io::Result<Vec<u8>> {
    input::up_to(MAX_FILE_BYTES, source)
}
