//! The `artifact` block, whose `source` is written as for go-getter.

use std::collections::BTreeMap;

use orch_core::spec::{Artifact, GitSource, S3Source, Unpack, variables};
use percent_encoding::percent_decode_str;

use super::{
    files::fixed_place,
    hcl::{clean_path, in_query, value::text},
    owners::{Group, Task},
    section::Section,
};
use crate::problem::quoted;

/// An address that starts with one of these names a repository, and then a folder in it.
const FORGES: [&str; 3] = ["github.com/", "gitlab.com/", "bitbucket.org/"];
/// These are for the downloader wherever they stand. The rest are for the server.
const OWN_OPTIONS: [&str; 3] = ["checksum", "archive", "filename"];
const GIT_OPTIONS: [&str; 3] = ["ref", "depth", "sshkey"];

pub(super) fn read(
    mut section: Section,
    task: &Task,
    group: &Group,
    position: &str,
) -> Option<Artifact> {
    let source = section.require("source", text).map(|it| task.scope.translate(&section, &it));
    let destination = section.text("destination").unwrap_or("local".into());
    let mut artifact = Artifact {
        destination: fixed_place(&section, "destination", task, &destination),
        as_file: section.choice("mode", &["any", "file", "dir"]) == "file",
        headers: task.scope.map(&mut section, "headers"),
        skip_verify: section.flag("insecure"),
        ..Artifact::default()
    };
    let mut options = task.scope.map(&mut section, "options");
    section.without_effect(&["chown"], "the files are the task's user's");
    let source = source?;
    let (address, query) = source.split_once('?').unwrap_or((&source, ""));
    let (getter, url, subdir) = locate(address);
    (artifact.url, artifact.subdir) = (url, subdir);
    // Nomad sends the query in the order of its names, and an option goes before what stands there.
    let mut kept = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let decoded =
            |it: &str| percent_decode_str(&it.replace('+', " ")).decode_utf8_lossy().into_owned();
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (name, value) = (decoded(name), decoded(value));
        if getter != "http" || OWN_OPTIONS.contains(&name.as_str()) {
            options.entry(name).or_insert(value);
        } else if !options.contains_key(&name) {
            kept.push((name, value));
        }
    }
    let is_known = |name: &str| GIT_OPTIONS.contains(&name) || OWN_OPTIONS.contains(&name);
    for name in options.keys().filter(|name| getter == "git" && !is_known(name)) {
        let field = if query.contains(name.as_str()) { "source" } else { "options" };
        let known = GIT_OPTIONS.join(", ");
        section
            .fault(field, format!("a Git source has no option {}; it takes {known}", quoted(name)));
    }
    options.retain(|name, value| {
        !value.is_empty() || (getter == "http" && !OWN_OPTIONS.contains(&name.as_str()))
    });
    artifact.checksum = options.remove("checksum");
    artifact.name = options.remove("filename");
    artifact.unpack = unpack(&artifact, options.remove("archive"));
    let keep = |purpose: &str, value| {
        task.keep_secret(&section, group, &format!("artifact-{position}-{purpose}"), value)
    };
    match getter {
        "http" => {
            kept.extend(options);
            kept.sort_by(|(one, _), (other, _)| one.cmp(other));
            let pairs =
                kept.iter().map(|(name, value)| match variables::used_in(name).is_empty() {
                    true => format!("{}={}", in_query(name), encoded(value)),
                    // A variable may hold a whole query.
                    false if value.is_empty() => name.clone(),
                    false => format!("{name}={}", encoded(value)),
                });
            artifact.url.extend(
                (!kept.is_empty()).then(|| format!("?{}", Vec::from_iter(pairs).join("&"))),
            );
        }
        "git" => git(&mut artifact, options, keep),
        "s3" => {
            let s3 = s3(options, keep);
            if s3.access_key.is_none() && s3.profile.is_none() {
                let how = "the agent's AWS keys are used, and its instance's role only if \
                           AWS_EC2_METADATA_SERVICE_ENDPOINT is set";
                section.warn("source", format!("this names no key, so {how}"));
            }
            artifact.s3 = Some(s3);
        }
        "" => {
            section.fault(
                "source",
                "an artifact's source is a URL, such as https://example.com/app.zip",
            );
            return None;
        }
        other => {
            section.refuse("source", &format!("an artifact from `{other}`"), "use HTTP, Git or S3");
            return None;
        }
    }
    for (name, value) in &mut artifact.headers {
        let name = name.to_lowercase();
        if ["auth", "token", "key", "secret", "cookie"].iter().any(|word| name.contains(word)) {
            *value = keep(&name, std::mem::take(value));
        }
    }
    Some(artifact)
}

/// The getter, which is empty if none fits, the URL, and the folder after a `//`.
fn locate(address: &str) -> (&str, String, Option<String>) {
    let is_word = |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric());
    let forced = address.split_once("::").filter(|(getter, _)| is_word(getter));
    let address = forced.map_or(address, |(_, rest)| rest);
    let scheme = address.split_once("://").map(|(scheme, _)| scheme);
    let after_scheme = scheme.map_or(0, |it| it.len() + 3);
    let end = address[after_scheme..].find("//").map_or(address.len(), |it| after_scheme + it);
    let (url, mut folders) = (&address[..end], address[end..].to_owned());
    let is_aws = url.contains(".amazonaws.com/");
    let (getter, url) = match scheme {
        Some("s3") if is_aws => ("s3", url.replacen("s3", "https", 1)),
        Some(scheme) => (scheme, url.into()),
        None if FORGES.iter().any(|forge| url.starts_with(forge)) => {
            let end = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
            folders.insert_str(0, &url[end..]);
            ("git", format!("https://{}.git", url[..end].trim_end_matches(".git")))
        }
        None if url.starts_with("git@") => ("git", url.replacen(":/", ":", 1)),
        None if is_aws => ("s3", format!("https://{url}")),
        None if url.contains(".googleapis.com/") => ("gcs", url.into()),
        None if url.starts_with("${") => ("http", url.into()),
        None => ("", url.into()),
    };
    let getter = forced.map_or(getter, |(getter, _)| getter);
    let folders = clean_path(folders.trim_start_matches('/'));
    let subdir = Some(folders).filter(|it| !it.is_empty() && it != ".");
    (if getter == "https" { "http" } else { getter }, url, subdir)
}

/// Nomad knows more endings than `auto` does, and takes an archive's one file for `mode = "file"`.
fn unpack(artifact: &Artifact, asked: Option<String>) -> Unpack {
    let name = artifact.url.rsplit('/').next().unwrap_or_default();
    let differs = |it: &Unpack| !it.is_found_by_ending() || (artifact.as_file && it.is_archive());
    match asked {
        Some(word) => Unpack::of_word(&word).unwrap_or(Unpack::None),
        None => Unpack::of_name(name).filter(differs).unwrap_or_default(),
    }
}

/// For a query, with its variables left as they are.
fn encoded(value: &str) -> String {
    let (mut whole, mut done) = (String::new(), 0);
    for place in variables::places_in(value) {
        whole.extend([&in_query(&value[done..place.start]), &value[place.clone()]]);
        done = place.end;
    }
    whole + &in_query(&value[done..])
}

fn git(
    artifact: &mut Artifact,
    mut options: BTreeMap<String, String>,
    keep: impl Fn(&str, String) -> String,
) {
    // A lone file is the last part of the URL.
    if let Some((repository, file)) =
        artifact.url.rsplit_once('/').filter(|_| artifact.as_file && artifact.subdir.is_none())
    {
        (artifact.url, artifact.subdir) = (repository.into(), Some(file.into()));
        artifact.unpack = Unpack::Auto;
    }
    artifact.git = Some(GitSource {
        reference: options.remove("ref"),
        depth: options.remove("depth").and_then(|it| it.parse().ok()).unwrap_or(0),
        ssh_key: options.remove("sshkey").map(|key| keep("ssh-key", key)),
        known_hosts: None,
    });
}

fn s3(mut options: BTreeMap<String, String>, keep: impl Fn(&str, String) -> String) -> S3Source {
    S3Source {
        region: options.remove("region"),
        version: options.remove("version"),
        access_key: options.remove("aws_access_key_id"),
        secret_key: options.remove("aws_access_key_secret").map(|it| keep("secret-key", it)),
        session_token: options.remove("aws_access_token").map(|it| keep("session-token", it)),
        profile: options.remove("aws_profile"),
    }
}
