//! What is fetched for a task.

use orch_core::spec::{Artifact, GitSource, S3Source, Unpack};

use super::files::DESTINATION;
use crate::native::{form::Form, kinds::*, record::record};

pub(super) fn artifact(form: &mut Form, it: &mut Artifact) {
    form.always("url", text(), &mut it.url, "What to fetch");
    form.plain("destination", text(), &mut it.destination, DESTINATION);
    form.plain("as_file", flag(), &mut it.as_file, "The destination is the file's own path");
    form.optional("checksum", text(), &mut it.checksum, "sha256:HEX, or file:URL of a list");
    form.plain("unpack", word("format", Unpack::WORDS), &mut it.unpack, "The archive's format");
    form.plain("headers", text_map(), &mut it.headers, "Of the request");
    form.optional("name", text(), &mut it.name, "What a lone file is called");
    form.optional("subdir", text(), &mut it.subdir, "The one folder of it that is wanted");
    form.plain("skip_verify", flag(), &mut it.skip_verify, "Take any certificate");
    form.optional("git", record(GitSource::default(), git), &mut it.git, "It is a repository");
    form.optional("s3", record(S3Source::default(), s3), &mut it.s3, "It is in an object store");
}

fn git(form: &mut Form, it: &mut GitSource) {
    form.optional("ref", text(), &mut it.reference, "A branch, a tag or a commit");
    form.plain("depth", whole(), &mut it.depth, "How many commits; all by default");
    form.optional("ssh_key", text(), &mut it.ssh_key, "A private key, as ${secret.NAME}");
    form.optional("known_hosts", text(), &mut it.known_hosts, "The server's public keys");
}

fn s3(form: &mut Form, it: &mut S3Source) {
    form.optional("region", text(), &mut it.region, "If the URL does not tell it");
    form.optional("version", text(), &mut it.version, "Of the object");
    form.optional("access_key", text(), &mut it.access_key, "The key's ID");
    form.optional("secret_key", text(), &mut it.secret_key, "As ${secret.NAME}");
    form.optional("session_token", text(), &mut it.session_token, "Of a temporary key");
    form.optional("profile", text(), &mut it.profile, "In the agent's file of credentials");
}
