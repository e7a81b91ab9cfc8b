//! The tokens that a task is given: its identities, and that of its login to Vault.

use bytes::Bytes;
use orch_core::{
    Hash,
    gotemplate::Halt,
    spec::{Folder, OnChange, Place, TaskFiles, Vault},
};

use super::{known::Reader, layout::Layout, render::Part};

/// A task with `vault` has a part for it also where there is no Vault, so that parts keep their
/// positions.
pub(super) fn parts(
    files: &TaskFiles,
    layout: &Layout,
    reader: &mut Reader,
) -> Result<Vec<Part>, Halt> {
    let part = |token: &str, variable: Option<&str>, place: Option<Place>, on_change: &OnChange| {
        let file = |place| (place, Bytes::from(token.to_owned()), layout.secret_mode().into());
        Part {
            files: place.into_iter().map(file).collect(),
            env: variable.into_iter().map(|name| (name.into(), token.into())).collect(),
            is_token: true,
            ..Part::of_secrets(Hash::of(token.as_bytes()), on_change)
        }
    };
    let mut parts = Vec::new();
    for (name, it) in &files.identities {
        let place = it.file.as_deref().map(Place::parse).transpose().map_err(Halt::Failed)?;
        let jwt = reader.identity(name);
        parts.push(jwt.map(|jwt| part(&jwt, it.env.as_deref(), place, &it.on_change)));
    }
    if let Some(vault) = &files.vault {
        parts.push(reader.vault_token().map(|token| {
            let Some(token) = token else { return part("", None, None, &vault.on_change) };
            let place = Place { folder: Folder::Secrets, path: Vault::TOKEN_FILE.into() };
            let variable = (!vault.without_env).then_some(Vault::TOKEN_VARIABLE);
            let mut part =
                part(&token, variable, (!vault.without_file).then_some(place), &vault.on_change);
            let namespace = vault.namespace.clone().filter(|_| !vault.without_env);
            part.env.extend(namespace.map(|it| (Vault::NAMESPACE_VARIABLE.into(), it)));
            part
        }));
    }
    // All are asked for before it waits for any.
    parts.into_iter().collect()
}
