//! The named volumes that are folders of this host.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use orch_core::{model::named_volume::VolumeKey, protocol::storage::Chore};

use super::make_private;
use crate::{host::disk::check_unmounted, prepare::layout::SHARED_MODE, supervisor::remove_folder};

/// It follows from the name, so a volume that a restored log has forgotten can be created again.
pub(super) fn path(dir: &Path, key: &VolumeKey, given: Option<&String>) -> PathBuf {
    given.map_or_else(|| dir.join("folders").join(key.id()), PathBuf::from)
}

/// Blocks.
pub(super) fn carry_out(chore: &Chore, folder: &Path, is_own: bool) -> io::Result<()> {
    match chore {
        Chore::Create if folder.is_dir() => Ok(()),
        Chore::Create if is_own => {
            make_private(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(SHARED_MODE))?;
            folder.ancestors().take(4).try_for_each(|it| File::open(it)?.sync_all())
        }
        Chore::Create => Err(io::Error::other("there is no such folder")),
        Chore::Delete if is_own => check_unmounted(folder).and_then(|()| remove_folder(folder)),
        _ => Err(io::Error::other("that is not done to a folder")),
    }
}
