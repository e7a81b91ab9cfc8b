//! The tree in which log shippers find output by name:
//! `logs/NAMESPACE/JOB/GROUP/INDEX/TASK.ATTEMPT.stdout.0`, beside the tasks folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use orch_core::{AttemptId, Hash};
use orch_reconciler::run::OutputNames;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_util::sync::CancellationToken;

use crate::supervisor::folders::Folders;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');
/// With an attempt, a stream and a number after it, a name still has at most 255 bytes.
const MAX_STEP_BYTES: usize = 180;
const LEVELS: usize = 4;

/// One step of a path, which no other name gives.
pub(super) fn step(name: &str) -> String {
    let mut step = utf8_percent_encode(name, ESCAPED).to_string();
    // It would be hidden from a pattern, or lead elsewhere.
    if step.starts_with('.') {
        step.replace_range(..1, "%2E");
    }
    if step.len() > MAX_STEP_BYTES {
        step.truncate(MAX_STEP_BYTES - 17);
        step += &format!("~{:.16}", Hash::of(name.as_bytes()));
    }
    step
}

/// An instance's folder, from the top of the tree.
pub(in crate::supervisor) fn branch(names: &OutputNames) -> String {
    let steps = [&names.job.namespace, &names.job.name, &names.group].map(|name| step(name));
    format!("{}/{}", steps.join("/"), names.index)
}

/// Removes an attempt's files from its branch, and then the folders that are left empty.
pub(in crate::supervisor) fn remove(folders: &Folders, branch: &str, attempt: AttemptId) {
    if branch.split('/').any(|step| step.is_empty() || step.starts_with('.')) {
        return;
    }
    let leaf = folders.tree().join(branch);
    remove_files(&leaf, |id| id == attempt);
    let _others_are_in_use = leaf.ancestors().take(LEVELS).try_for_each(fs::remove_dir);
}

/// Removes the files of attempts whose folders went without them, as in a crash or by hand.
pub(in crate::supervisor) fn sweep(folders: &Folders, closing: &CancellationToken) {
    let is_gone = |id| folders.attempt(id).try_exists().is_ok_and(|exists| !exists);
    let mut open: Vec<(PathBuf, usize)> = vec![(folders.tree(), 0)];
    while let Some((folder, level)) = open.pop().filter(|_| !closing.is_cancelled()) {
        if level == LEVELS {
            remove_files(&folder, is_gone);
            let _in_use = folder.ancestors().take(LEVELS).try_for_each(fs::remove_dir);
        } else {
            let inner = entries(&folder).filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
            open.extend(inner.map(|it| (it.path(), level + 1)));
        }
    }
}

fn remove_files(leaf: &Path, is_gone: impl Fn(AttemptId) -> bool) {
    for entry in entries(leaf) {
        let attempt = entry.file_name().to_str().and_then(|it| it.rsplit('.').nth(2)?.parse().ok());
        if attempt.is_some_and(&is_gone) {
            let _: io::Result<()> = fs::remove_file(entry.path());
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_is_one_short_visible_step_of_its_own() {
        let steps = ["web-1.0_a@b", "..", "a/b c*", "%2E"].map(step);
        assert_eq!(steps, ["web-1.0_a@b", "%2E.", "a%2Fb%20c%2A", "%252E"]);
        let [one, other] = ["a", "b"].map(|last| step(&("ö".repeat(63) + last)));
        assert!(one != other && one.len() == MAX_STEP_BYTES, "{one}");
    }
}
