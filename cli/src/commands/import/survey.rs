//! Goes through a Nomad, writes what it finds, and judges each job with the reader that would run it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use orch_core::{Name, format_bytes, protocol::subscription::Plaintext};
use orch_jobfile::{Contents, Problem};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    api::{Nomad, Refused},
    folder::{Folder, file_name},
    report::{Job, Namespace, Report, Variable, Verdict},
};

const READS_AT_ONCE: usize = 8;
/// What a server records about a job. Without it, two imports of one job are the same file.
const RECORDED: &str = "Stop Status StatusDescription Stable Version VersionTag SubmitTime \
    CreateIndex ModifyIndex JobModifyIndex NomadTokenID VaultToken ConsulToken";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedJob {
    #[serde(rename = "ID")]
    id: String,
    namespace: String,
    #[serde(default, rename = "ParentID")]
    parent: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedVariable {
    namespace: String,
    path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Items {
    items: Option<BTreeMap<String, String>>,
}

fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref::<Refused>().map(|it| it.status)
}

pub(super) async fn take(
    nomad: &Nomad,
    folder: &Folder,
    only: Option<&str>,
    skips_values: bool,
) -> Result<Report> {
    let within = only.unwrap_or("*");
    let jobs =
        nomad.list::<ListedJob>("jobs", within).await.map_err(|error| match status_of(&error) {
            Some(StatusCode::FORBIDDEN) => {
                error.context("set NOMAD_TOKEN to a token that may read jobs")
            }
            _ => error,
        });
    let (runs, jobs): (Vec<_>, Vec<_>) = jobs?.into_iter().partition(|it| !it.parent.is_empty());
    let mut report = Report {
        source: nomad.shown.clone(),
        folder: folder.name.display().to_string(),
        is_limited_by_token: is_limited(nomad).await,
        runs_left_out: runs.len(),
        ..Report::default()
    };
    namespaces(nomad, folder, only, &mut report).await?;
    let stored = variables(nomad, folder, (within, skips_values), &mut report).await?;
    let read =
        stream::iter(jobs).map(async |it| (nomad.get(&["job", &it.id], &it.namespace).await, it));
    let mut read = read.buffered(READS_AT_ONCE);
    while let Some((found, listed)) = read.next().await {
        match found {
            Ok(found) => report.jobs.push(job(folder, listed, found, &stored)?),
            Err(why) => report.unread.push(unread("job", &listed.namespace, &listed.id, &why)),
        }
    }
    Ok(report)
}

fn unread(what: &str, namespace: &str, name: &str, why: &anyhow::Error) -> String {
    format!("cannot read the {what} {name} of the namespace {namespace}: {why}")
}

/// Nomad leaves out of its lists, without a word, what a token may not see.
async fn is_limited(nomad: &Nomad) -> bool {
    match nomad.get::<Value>(&["acl", "token", "self"], "").await {
        Ok(token) => token["Type"] != "management" && token["AccessorID"] != "acls-disabled",
        Err(why) => !why.to_string().contains("ACL support disabled"),
    }
}

async fn namespaces(
    nomad: &Nomad,
    folder: &Folder,
    only: Option<&str>,
    report: &mut Report,
) -> Result<()> {
    let all = nomad.list::<Value>("namespaces", "").await.context("cannot list the namespaces")?;
    for found in all.iter().filter(|it| only.is_none_or(|only| it["Name"] == only)) {
        let name = found["Name"].as_str().context("Nomad has a namespace without a name")?;
        let file = format!("namespaces/{}.json", file_name(name));
        folder.write(&file, format!("{found:#}\n"))?;
        let is_set = |value: &Value| match value {
            Value::Object(fields) => {
                fields.values().any(|it| it.as_array().is_some_and(|it| !it.is_empty()))
            }
            other => other.as_str().is_some_and(|it| !it.is_empty()),
        };
        let limits = ["Quota", "Capabilities", "NodePoolConfiguration"].into_iter();
        let limits = limits.filter(|it| is_set(&found[it]));
        let notes =
            limits.map(|it| format!("its {it} is not carried over; see `orch namespace set`"));
        report.namespaces.push(Namespace { name: name.into(), file, notes: notes.collect() });
    }
    match only.filter(|_| report.namespaces.is_empty()) {
        Some(name) => anyhow::bail!("Nomad shows no namespace {name}"),
        None => Ok(()),
    }
}

/// Gives the namespace and name of each that becomes a secret.
async fn variables(
    nomad: &Nomad,
    folder: &Folder,
    (within, skips_values): (&str, bool),
    report: &mut Report,
) -> Result<BTreeSet<(String, String)>> {
    let listed = match nomad.list::<ListedVariable>("vars", within).await {
        Ok(listed) => listed,
        // Before 1.4, Nomad has none.
        Err(why) if status_of(&why) == Some(StatusCode::NOT_FOUND) => Vec::new(),
        Err(why) => {
            report.unread.push(format!("cannot list the variables: {why}"));
            Vec::new()
        }
    };
    let read = stream::iter(listed).map(async |it| match skips_values {
        true => (None, it),
        false => (Some(nomad.get::<Items>(&["var", &it.path], &it.namespace).await), it),
    });
    let (mut read, mut stored) = (read.buffered(READS_AT_ONCE), BTreeSet::new());
    while let Some((items, ListedVariable { namespace, path })) = read.next().await {
        let value = match items.transpose() {
            Ok(read) => read.map(|it| json!(it.items.unwrap_or_default()).to_string()),
            Err(why) => {
                report.unread.push(unread("variable", &namespace, &path, &why));
                continue;
            }
        };
        let most = Plaintext::MAX_BYTES;
        let is_too_large = value.as_ref().is_some_and(|it| it.len() > most);
        let refused = Name::new(&path).err().map(|why| why.to_string()).or_else(|| {
            is_too_large.then(|| format!("a secret can have at most {}", format_bytes(most as u64)))
        });
        let file = format!("variables/{}/{}.json", file_name(&namespace), file_name(&path));
        let file = value.map(|value| folder.write(&file, value).map(|()| file)).transpose()?;
        stored.extend(refused.is_none().then(|| (namespace.clone(), path.clone())));
        report.variables.push(Variable { namespace, path, file, refused });
    }
    Ok(stored)
}

fn job(
    folder: &Folder,
    ListedJob { id, namespace, .. }: ListedJob,
    mut found: Map<String, Value>,
    stored: &BTreeSet<(String, String)>,
) -> Result<Job> {
    let text =
        |field: &str| found.get(field).and_then(Value::as_str).unwrap_or_default().to_owned();
    let (kind, status) = (text("Type"), text("Status"));
    let is_active = found.get("Stop") != Some(&true.into()) && status != "dead";
    found.retain(|field, _| !RECORDED.split(' ').any(|it| it == field));
    let mut document = json!({"Job": found});
    // Nomad writes a driver's settings in another order each time.
    document.sort_all_objects();
    let content = format!("{document:#}\n");
    let (verdict, notes) =
        match orch_jobfile::read_with("job", content.as_bytes(), &Default::default()) {
            Ok(contents) => match differences(&contents, stored) {
                notes if notes.is_empty() => (Verdict::Runs, notes),
                notes => (Verdict::Differs, notes),
            },
            Err(problems) => (Verdict::Refused, problems.0.iter().map(described).collect()),
        };
    // So that all of `jobs` can be run, and nothing that has ended starts again with it.
    let place = match verdict {
        _ if !is_active => "inactive",
        Verdict::Refused => "refused",
        Verdict::Runs | Verdict::Differs => "jobs",
    };
    let file = format!("{place}/{}/{}.json", file_name(&namespace), file_name(&id));
    folder.write(&file, content)?;
    Ok(Job { namespace, name: id, kind, is_active, verdict, notes, file })
}

/// Without the line itself, which may hold a password.
fn described(problem: &Problem) -> String {
    let suggestion = problem.suggestion.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
    format!("line {}: {}{suggestion}", problem.line, problem.message)
}

/// What has no effect in orch, and what the job needs that the import does not bring.
fn differences(contents: &Contents, stored: &BTreeSet<(String, String)>) -> Vec<String> {
    let mut needs = BTreeSet::new();
    for spec in &contents.jobs {
        let is_brought = |name: &String| {
            stored.contains(&(spec.namespace.to_string(), name.clone()))
                || contents.secrets.iter().any(|it| it.name.as_str() == name)
        };
        for task in spec.tasks() {
            let in_templates = task.files.templates.iter().flat_map(named_secrets);
            let named = task.secrets().into_iter().map(|it| it.to_string()).chain(in_templates);
            needs.extend(named.filter(|it| !is_brought(it)).map(|name| {
                format!(
                    "it reads the secret {name}, which is no variable here; see `orch secret set`"
                )
            }));
        }
        let volumes = spec.groups.values().flat_map(|group| group.host_volumes());
        needs.extend(
            volumes
                .map(|(name, _)| format!("it needs a host with the volume {name}, and its data")),
        );
        needs.extend(
            spec.queries_prometheus().then(|| "its scaling needs servers with --prometheus".into()),
        );
    }
    contents.warnings.iter().map(described).chain(needs).collect()
}

fn named_secrets(template: &orch_core::spec::Template) -> Vec<String> {
    let parsed = orch_core::gotemplate::Parsed::new(&template.text, template.delimiters());
    parsed.map(|it| it.secrets().map(Into::into).collect()).unwrap_or_default()
}
