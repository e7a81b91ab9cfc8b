//! Artifacts that could not be fetched.

use super::{Findings, check_text, refuse_secrets};
use crate::spec::{Artifact, Checksum, GitSource, GroupSpec, JobSpec, S3Source, Unpack};

const WEB: [&str; 2] = ["http://", "https://"];
const GIT: [&str; 4] = ["http://", "https://", "ssh://", "git://"];

pub(super) fn check_artifact(
    found: &mut Findings,
    job: &JobSpec,
    group: &GroupSpec,
    it: &Artifact,
) {
    let visible = |found: &mut Findings, at: &[&str], text: &str| {
        check_text(found, at, group, text, 0);
        refuse_secrets(found, at, text);
    };
    // A variable may stand for the whole of it.
    let starts = |url: &str, schemes: &[&str]| {
        url.starts_with("${") || schemes.iter().any(|scheme| url.starts_with(scheme))
    };
    let problem = match (&it.git, &it.s3) {
        (Some(_), Some(_)) => Some("an artifact has `git` or `s3`, not both"),
        (Some(_), _) if !starts(&it.url, &GIT) && !is_like_scp(&it.url) => {
            Some("a repository's URL starts with https://, http://, ssh://, git:// or USER@HOST:")
        }
        (None, Some(_)) if !starts(&it.url, &WEB) && !it.url.starts_with("s3://") => {
            Some("an object's URL starts with s3://, https:// or http://")
        }
        (None, None) if !starts(&it.url, &WEB) => {
            Some("an artifact's URL starts with http:// or https://, unless it has `git` or `s3`")
        }
        _ => None,
    };
    problem.into_iter().for_each(|why| found.add(&["url"], why));
    visible(found, &["url"], &it.url);
    match (it.checksum_url(), &it.checksum) {
        (Some(url), _) if !starts(url, &WEB) => {
            found.add(&["checksum"], "after `file:` comes an http:// or https:// URL");
        }
        (None, Some(checksum)) if !checksum.contains("${") => {
            Checksum::parse(checksum).err().into_iter().for_each(|it| found.add(&["checksum"], it));
        }
        _ => it.checksum.iter().for_each(|it| visible(found, &["checksum"], it)),
    }
    for (name, value) in &it.headers {
        check_text(found, &["headers", name], group, value, 0);
    }
    for (field, path) in [("name", &it.name), ("subdir", &it.subdir)] {
        let Some(path) = path else { continue };
        visible(found, &[field], path);
        if path.is_empty() || path.starts_with('/') || path.split('/').any(|step| step == "..") {
            found.add(&[field], format!("`{field}` is a relative path without `..`"));
        }
    }
    if let Some(GitSource { reference, ssh_key, known_hosts, .. }) = &it.git {
        reference.iter().chain(known_hosts).for_each(|it| visible(found, &["git"], it));
        ssh_key.iter().for_each(|it| check_text(found, &["git"], group, it, 0));
        if reference.as_ref().is_some_and(|it| it.is_empty() || it.starts_with('-')) {
            found.add(&["git"], "`ref` is a branch, a tag or a commit");
        }
        if it.checksum.is_some() || !matches!(it.unpack, Unpack::Auto | Unpack::None) {
            found.add(
                &["git"],
                "a repository has no `checksum` or `unpack`; give a commit as `ref`",
            );
        }
    }
    if let Some(S3Source { region, version, access_key, secret_key, session_token, profile }) =
        &it.s3
    {
        [region, version, profile].into_iter().flatten().for_each(|it| visible(found, &["s3"], it));
        for key in [access_key, secret_key, session_token].into_iter().flatten() {
            check_text(found, &["s3"], group, key, 0);
        }
        if access_key.is_some() != secret_key.is_some() {
            found.add(&["s3"], "`access_key` and `secret_key` go together");
        }
        if profile.is_some() && job.unprivileged {
            found.add(&["s3"], "an unprivileged job cannot use the agent's `profile`");
        }
    }
}

/// `git@example.com:team/app.git`.
fn is_like_scp(url: &str) -> bool {
    let host = url.split_once(':').map(|(host, _)| host);
    host.is_some_and(|it| it.contains('@') && !it.contains('/') && !it.starts_with('-'))
}
