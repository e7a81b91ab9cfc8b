//! The files that a job file may read. What it reads goes to the cluster, so a file from someone
//! else must not reach its user's keys.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

pub(crate) struct Includes {
    /// Where relative paths start.
    folder: PathBuf,
    tree: PathBuf,
    allowed: Vec<PathBuf>,
}

impl Includes {
    /// For the job file at this path.
    pub(crate) fn of(file: &Path, allowed: &[PathBuf]) -> Self {
        let folder = Path::new(".").join(file.parent().unwrap_or(file));
        let folder = folder.canonicalize().unwrap_or(folder);
        // A home folder that is kept in git is no job's repository.
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let below_home = |it: &&Path| home.as_ref().is_none_or(|home| !home.starts_with(it));
        let repository =
            folder.ancestors().take_while(below_home).find(|it| it.join(".git").exists());
        Includes { tree: repository.unwrap_or(&folder).into(), folder, allowed: allowed.into() }
    }

    fn allowed_path(&self, written: &str) -> io::Result<PathBuf> {
        let path = self.folder.join(written);
        // Of one that is missing, what exists is judged, so that nothing is learnt of the outside.
        let nearest = path.ancestors().find_map(|it| it.canonicalize().ok()).unwrap_or_default();
        // git's own folder holds the token that a CI checked out with.
        let is_in_tree =
            nearest.strip_prefix(&self.tree).is_ok_and(|rest| rest.iter().all(|it| it != ".git"));
        if !is_in_tree && !self.allowed.iter().any(|it| nearest.starts_with(it)) {
            let tree = self.tree.display();
            return Err(io::Error::other(format!(
                "it is not among the files in {tree}; to let the job have it, name it or its folder \
                 with --allow-read"
            )));
        }
        Ok(path)
    }

    /// The plain files and the folders in one, each with whether it is a folder.
    pub(crate) fn list(&self, written: &str) -> io::Result<Vec<(String, bool)>> {
        let entries = fs::read_dir(self.allowed_path(written)?)?.collect::<io::Result<Vec<_>>>()?;
        let described = entries.into_iter().filter_map(|entry| {
            let (name, found) =
                (entry.file_name().into_string().ok()?, fs::metadata(entry.path()).ok()?);
            (name != ".git" && (found.is_file() || found.is_dir()))
                .then_some((name, found.is_dir()))
        });
        Ok(described.collect())
    }

    pub(crate) fn open(&self, written: &str) -> io::Result<File> {
        let path = self.allowed_path(written)?;
        // A pipe would never answer.
        match fs::metadata(&path)?.is_file() {
            true => File::open(path),
            false => Err(io::Error::other("it is not a plain file")),
        }
    }
}
