//! What a command's tasks take from where `orch run` was called: its folder, its environment and a
//! script.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use orch_core::{
    model::limits::MAX_SPEC_BYTES,
    spec::{ContainerMount, OnChange, Redirects, TaskSpec, Template, variables},
};

use crate::{exit::usage, input, render};

/// In the task's folder.
const SCRIPT: &str = "script";
/// They describe the caller's shell or host, and would mislead a task.
const NOT_INHERITED: [&str; 7] =
    ["PWD", "OLDPWD", "SHLVL", "_", "HOSTNAME", "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"];
const PLACEHOLDERS: [(&str, &str); 4] = [
    ("index", "${instance.index}"),
    ("job", "${job.name}"),
    ("host", "${host.name}"),
    ("attempt", "${attempt.id}"),
];

#[derive(Debug, Args)]
#[group(conflicts_with = "files")]
pub(super) struct FromCaller {
    /// Start the command in this folder, which its host must have too
    #[arg(long)]
    here: bool,
    /// Run this script as it is now, with COMMAND as its arguments; - for standard input
    #[arg(long, value_name = "FILE")]
    pub script: Option<PathBuf>,
    /// Write standard output to a file such as out/{index}.txt; also {job}, {host} and {attempt}
    #[arg(long, value_name = "PATTERN", conflicts_with = "image")]
    stdout: Option<String>,
    /// The same for standard error
    #[arg(long, value_name = "PATTERN", conflicts_with = "image")]
    stderr: Option<String>,
    /// An environment variable for the command; without a value, yours; may be repeated
    #[arg(long, short, value_name = "K[=V]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Pass on your whole environment, but for ORCH_*
    #[arg(long)]
    inherit_env: bool,
}

impl FromCaller {
    /// `count` instances run the task.
    pub(super) fn give(&self, task: &mut TaskSpec, count: u32) -> Result<()> {
        if self.inherit_env {
            task.env.extend(environment());
        }
        if self.here {
            let folder = variables::literal(&folder()?);
            if let Some(container) = &mut task.container {
                let (source, target) = (folder.clone(), folder.clone());
                let (read_only, create, options) = Default::default();
                container.mounts.push(ContainerMount {
                    source,
                    target,
                    read_only,
                    create,
                    options,
                });
            }
            task.env.insert("PWD".into(), folder.clone());
            task.workdir = Some(folder);
        }
        task.env.extend(self.env.iter().cloned());
        let path = |flag, pattern: &Option<String>| {
            pattern.as_deref().map(|pattern| output_path(flag, pattern, count)).transpose()
        };
        task.redirects = Redirects {
            stdout: path("--stdout", &self.stdout)?,
            stderr: path("--stderr", &self.stderr)?,
        };
        if let Some(path) = &self.script {
            add_script(task, read_script(path)?);
        }
        Ok(())
    }
}

fn variable(text: &str) -> Result<(String, String), String> {
    if text.contains('=') {
        return input::args::key_value(text);
    }
    let value = env::var(text).map_err(|why| format!("{why}; write it as KEY=VALUE"))?;
    Ok((text.into(), variables::literal(&value)))
}

/// `ORCH_TOKEN` is among those that stay behind.
fn environment() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| {
        let Some((name, value)) = name.to_str().zip(value.to_str()) else {
            render::warn(format!("{} is not UTF-8, and is not passed on", name.display()));
            return None;
        };
        let stays = name.is_empty() || name.starts_with("ORCH_") || NOT_INHERITED.contains(&name);
        (!stays).then(|| (name.into(), variables::literal(value)))
    })
}

/// As the shell names it, since a link to shared storage may lead elsewhere on each host.
fn folder() -> Result<String> {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let real = env::current_dir().context("cannot tell which folder this is")?;
    let named = env::var_os("PWD").map(PathBuf::from);
    let named = named.filter(|it| it.is_absolute() && identity(it) == identity(&real));
    let path = named.unwrap_or(real).into_os_string().into_string();
    path.map_err(|path| usage(format!("the name of the folder {} is not UTF-8", path.display())))
}

fn output_path(flag: &str, pattern: &str, count: u32) -> Result<String> {
    let is_own = pattern.contains("{index}") || pattern.contains("{attempt}");
    if count > 1 && !is_own && pattern != "/dev/null" {
        return Err(usage(format!(
            "{flag} needs {{index}}, or all {count} instances would write one file"
        )));
    } else if pattern.is_empty() {
        return Err(usage(format!("{flag} needs a path")));
    }
    let mut path = String::new();
    if !pattern.starts_with('/') {
        variables::push_literal(&mut path, &format!("{}/", folder()?.trim_end_matches('/')));
    }
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('{') {
        let (name, after) = after.split_once('}').unwrap_or((after, ""));
        let Some((_, variable)) = PLACEHOLDERS.iter().find(|(known, _)| *known == name) else {
            let known = PLACEHOLDERS.map(|(name, _)| format!("{{{name}}}")).join(", ");
            return Err(usage(format!("{flag} has no {{{name}}}; there are {known}")));
        };
        variables::push_literal(&mut path, text);
        variables::push_with_variables(&mut path, variable);
        rest = after;
    }
    variables::push_literal(&mut path, rest);
    Ok(path)
}

fn read_script(path: &Path) -> Result<String> {
    let name = path.display();
    let bytes = input::file_up_to(MAX_SPEC_BYTES, path)?;
    if bytes.len() > MAX_SPEC_BYTES || bytes.starts_with(b"\x7fELF") {
        let limit = orch_core::format_bytes(MAX_SPEC_BYTES as u64);
        return Err(usage(format!("{name} is no script of up to {limit}; run a program after --")));
    }
    // One that was saved on Unix stays as it is, with any carriage returns in its strings.
    let is_unix = |text: &&str| {
        !text.starts_with('\u{feff}')
            && !text.split('\n').next().is_some_and(|it| it.contains('\r'))
    };
    let script = match str::from_utf8(&bytes).ok().filter(is_unix) {
        Some(text) => text.to_owned(),
        None => {
            orch_jobfile::decode(&name.to_string(), &bytes).map_err(|it| usage(it.to_string()))?
        }
    };
    if script.trim().is_empty() {
        return Err(usage(format!("{name} is empty")));
    }
    Ok(script)
}

/// It is a template without actions, so that credentials in it stay out of the log. Its interpreter
/// is called by name, since the file may lie where nothing can be executed.
fn add_script(task: &mut TaskSpec, script: String) {
    let first_line = script.lines().next().and_then(|line| line.strip_prefix("#!")).map(str::trim);
    let interpreter = first_line.filter(|it| !it.is_empty()).unwrap_or("/bin/sh");
    // Linux passes all that follows the program as one argument.
    let words = interpreter.splitn(2, [' ', '\t']).map(|word| variables::literal(word.trim()));
    task.command.splice(..0, words.chain([format!("${{task.dir}}/{SCRIPT}")]));
    let mut marks = (0u32..).map(|number| format!("<orch{number}|"));
    let left = marks.find(|mark| !script.contains(mark)).unwrap_or_default();
    task.files.templates.push(Template {
        text: script,
        destination: SCRIPT.into(),
        delimiters: Some((left, "|orch>".into())),
        permissions: Some(0o755),
        on_change: OnChange::Nothing,
        ..Template::default()
    });
}
