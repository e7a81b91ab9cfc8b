//! The name that an agent's folder belongs to.
//!
//! Under another name the agent would be a new host that is owed none of the folder's tasks: it
//! would stop them, and the old host's batch work would run again. A damaged name is often still a
//! name, so there is a copy that says it twice, and so shows its own damage.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use orch_core::Name;

use crate::{AgentError, host_name};

/// Each file, and how often it has the name. The more trusted comes first.
const COPIES: [(&str, usize); 2] = [("name.copy", 2), ("name", 1)];

/// The name for the agent of this folder: the one it had, or else `asked`, or else the machine's.
/// Asking for another name than the one it had is an error.
pub fn name_for(dir: &Path, asked: Option<Name>) -> Result<Name, AgentError> {
    let mut stored = Vec::new();
    for (file, times) in COPIES {
        stored.extend(read(&dir.join(file), times).map_err(AgentError::folder(dir))?);
    }
    match (&stored[..], asked) {
        ([], Some(asked)) => Ok(asked),
        (_, Some(asked)) if stored.contains(&asked) => Ok(asked),
        ([], None) if !has_held_a_task(dir) => Ok(host_name()),
        ([], None) => Err(AgentError::UnknownName(dir.into())),
        ([stored, ..], None) => Ok(stored.clone()),
        ([stored, ..], Some(asked)) => {
            Err(AgentError::OtherName { dir: dir.into(), stored: stored.clone(), asked })
        }
    }
}

/// Ties the folder, which must be locked, to this name.
pub(crate) fn remember(dir: &Path, name: &Name) -> Result<(), AgentError> {
    name_for(dir, Some(name.clone()))?;
    for (path, times) in COPIES.map(|(file, times)| (dir.join(file), times)) {
        // On a full disk the agent still starts.
        if read(&path, times).map_err(AgentError::folder(dir))?.as_ref() != Some(name)
            && let Err(error) = store(dir, &path, &text(name, times))
        {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }
    Ok(())
}

/// Lets a folder that has never held a task take another name, as after its name was refused.
pub fn forget_unused_name(dir: &Path) {
    if !has_held_a_task(dir) {
        COPIES.iter().for_each(|(file, _)| drop(fs::remove_file(dir.join(file))));
    }
}

fn has_held_a_task(dir: &Path) -> bool {
    let mut entries = fs::read_dir(dir.join("tasks")).into_iter().flatten().flatten();
    entries.any(|entry| entry.path().is_dir())
}

fn text(name: &Name, times: usize) -> String {
    format!("{name}\n").repeat(times)
}

/// `None` unless the file is whole.
fn read(path: &Path, times: usize) -> io::Result<Option<Name>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    let line = str::from_utf8(&bytes).ok().and_then(|text| text.lines().next());
    let name = line.and_then(|line| Name::new(line).ok());
    Ok(name.filter(|name| text(name, times).as_bytes() == bytes))
}

fn store(dir: &Path, path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(dir)?.sync_all()
}
