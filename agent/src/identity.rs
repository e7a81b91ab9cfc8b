//! The name that an agent's folder belongs to.
//!
//! Under another name the agent would be a new host that is owed none of the folder's tasks: it
//! would stop them, and the old host's batch work would run again.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use orch_core::Name;

use crate::{AgentError, host_name};

const FILE_NAME: &str = "name";

/// The name for the agent of this folder: the one it had, or else `asked`, or else the machine's.
/// Asking for another name than the one it had is an error.
pub fn name_for(dir: &Path, asked: Option<Name>) -> Result<Name, AgentError> {
    match (stored(dir)?, asked) {
        (Some(stored), Some(asked)) if stored != asked => {
            Err(AgentError::OtherName { dir: dir.into(), stored, asked })
        }
        (stored, asked) => Ok(stored.or(asked).unwrap_or_else(host_name)),
    }
}

/// Ties the folder, which must be locked, to this name.
pub(crate) fn remember(dir: &Path, name: &Name) -> Result<(), AgentError> {
    name_for(dir, Some(name.clone()))?;
    // On a full disk the agent still starts.
    if stored(dir)?.is_none()
        && let Err(error) = store(dir, name)
    {
        tracing::warn!("cannot write {}: {error}", dir.join(FILE_NAME).display());
    }
    Ok(())
}

/// Lets a folder that has never held a task take another name, as after its name was refused.
pub fn forget_unused_name(dir: &Path) {
    let mut entries = fs::read_dir(dir.join("tasks")).into_iter().flatten().flatten();
    if !entries.any(|entry| entry.path().is_dir()) {
        let _ = fs::remove_file(dir.join(FILE_NAME));
    }
}

fn stored(dir: &Path) -> Result<Option<Name>, AgentError> {
    let text = match fs::read_to_string(dir.join(FILE_NAME)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(AgentError::folder(dir))?,
    };
    Name::new(text.trim_end_matches('\n')).map(Some).map_err(|error| {
        let problem = format!("its file `{FILE_NAME}` must hold the host's name: {error}");
        AgentError::folder(dir)(io::Error::other(problem))
    })
}

fn store(dir: &Path, name: &Name) -> io::Result<()> {
    let draft = dir.join(FILE_NAME).with_extension("new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{name}")?;
    file.sync_all()?;
    fs::rename(draft, dir.join(FILE_NAME))?;
    File::open(dir)?.sync_all()
}
