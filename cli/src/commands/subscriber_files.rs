//! What `orch token create --nats-dir` writes for a program that uses NATS.

use std::{
    fs::{self, DirBuilder},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use orch_client::{Client, Token};
use tempfile::NamedTempFile;

use crate::{exit::usage, render::shell_word};

const VARIABLES_FILE: &str = "nats.env";
const CA_FILE: &str = "ca.pem";

/// Written before the token is made, and given their names after, so no token is left without them.
pub(super) struct SubscriberFiles {
    folder: PathBuf,
    variables: NamedTempFile,
    ca: String,
}

impl SubscriberFiles {
    pub(super) async fn prepare(folder: &Path, client: &Client, token: &Token) -> Result<Self> {
        let folder =
            std::path::absolute(folder).map_err(|why| usage(format!("--nats-dir: {why}")))?;
        if let Some(taken) = [VARIABLES_FILE, CA_FILE]
            .iter()
            .map(|it| folder.join(it))
            .find(|it| it.symlink_metadata().is_ok())
        {
            return Err(usage(format!(
                "{} exists, and may be in use; name another folder",
                taken.display()
            )));
        }
        let (addresses, ca) =
            (client.nats_addresses().await?.addresses, client.authority().await?.pem);
        let login =
            format!("{}:{}", orch_client::nats_user(token.secret_hash()), token.nats_password());
        let urls =
            Vec::from_iter(addresses.iter().map(|address| format!("tls://{login}@{address}")));
        // `docker run --env-file` takes quotes as part of a value, so there are none unless needed.
        let value = |text: &str| match text
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || "/:@,._-".contains(it))
        {
            true => text.to_owned(),
            false => shell_word(text),
        };
        let (urls, ca_file) =
            (value(&urls.join(",")), value(&folder.join(CA_FILE).to_string_lossy()));
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let mut file = NamedTempFile::new_in(&folder)?;
            writeln!(file, "NATS_URL={urls}\nNATS_CA={ca_file}\nORCH_TOKEN={token}").map(|()| file)
        };
        let variables = write().with_context(|| format!("cannot write to {}", folder.display()))?;
        Ok(SubscriberFiles { folder, variables, ca })
    }

    /// Gives the file of variables.
    pub(super) fn finish(self) -> Result<PathBuf> {
        let (variables, ca) = (self.folder.join(VARIABLES_FILE), self.folder.join(CA_FILE));
        self.variables
            .persist(&variables)
            .with_context(|| format!("cannot write {}", variables.display()))?;
        fs::write(&ca, self.ca).with_context(|| format!("cannot write {}", ca.display()))?;
        Ok(variables)
    }
}
