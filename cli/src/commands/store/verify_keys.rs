//! The part of `orch store verify` that is about the key and the secrets.

use std::path::Path;

use anyhow::Result;
use orch_client::ClientError;
use orch_core::RefusalKind;
use orch_log::RocksLog;
use orch_record::Fold;
use orch_server::{Checked, Folder, FolderError};

use crate::{input::args::Globals, render::counted};

/// `log` is the folder's, if no server runs. None for a caller who may not read the secrets.
pub(super) fn check(
    globals: &Globals,
    key_file: Option<&Path>,
    log: Option<&RocksLog>,
    fold: &Fold,
) -> Result<Option<Checked>> {
    let data_dir = globals.is_local().then(|| globals.data_dir()).transpose()?;
    let folder = data_dir.as_deref().map(|data_dir| Folder { data_dir, key_file });
    if let Some((folder, log)) = folder.zip(log) {
        return Ok(Some(folder.verify(log, fold)?));
    }
    // The server opens each one to answer this.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let sealed = match runtime.block_on(globals.client_now()?.sealed_secrets()) {
        Err(error) if error.refusal() == Some(RefusalKind::Forbidden) => return Ok(None),
        Err(ClientError::Refused(it)) if it.kind == RefusalKind::Storage => {
            return Err(FolderError::Secret(it.message).into());
        }
        sealed => sealed?,
    };
    // It has its key in memory, and needs the file at its next start.
    let folder = folder.or(key_file.map(|_| Folder { data_dir: Path::new(""), key_file }));
    if let Some(folder) = folder
        && let Some(key) = folder.key_if_at_hand()?
    {
        if key.id() != sealed.cluster {
            return Err(FolderError::OtherKey(folder.key_path()).into());
        }
        key.check_is_current(&fold.state, &folder.key_path())?;
    }
    Ok(Some(Checked { secrets: sealed.secrets.len(), key_checked: true }))
}

pub(super) fn describe(checked: Option<Checked>) -> String {
    let Some(Checked { secrets, key_checked }) = checked else {
        return "The key and the secrets were not checked, which takes an admin.\n".into();
    };
    let secrets = counted(secrets as u64, "secret");
    match key_checked {
        true => format!("The key fits, and opens {secrets}.\n"),
        false => format!(
            "Found {secrets}. The key was not checked, which takes --cluster-key FILE, and a folder \
             that has a secret or an identity.\n"
        ),
    }
}
