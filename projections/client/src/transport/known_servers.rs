//! The addresses that a cluster's servers give of each other. They are only hints: whoever answers
//! there must show a certificate of the cluster's CA.

use std::{fs, path::PathBuf, sync::Mutex};

use orch_core::MAX_CLUSTER_MEMBERS;

use crate::{Address, endpoint::lock};

#[derive(Debug)]
pub(crate) struct KnownServers {
    file: Option<PathBuf>,
    /// As the header has it.
    list: Mutex<String>,
}

impl KnownServers {
    pub(crate) fn in_file(file: Option<PathBuf>) -> Self {
        let list = file.as_ref().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
        KnownServers { file, list: Mutex::new(list) }
    }

    pub(crate) fn addresses(&self) -> Vec<Address> {
        lock(&self.list).split(',').take(MAX_CLUSTER_MEMBERS).flat_map(str::parse).collect()
    }

    /// True if it is news. A file that cannot be written only costs the next run its hints.
    pub(crate) fn note(&self, list: &str) -> bool {
        let mut known = lock(&self.list);
        if *known == list {
            return false;
        }
        *known = list.into();
        if let Some(file) = &self.file {
            let unfinished = file.with_extension(std::process::id().to_string());
            let _ = fs::create_dir_all(file.parent().unwrap_or(file))
                .and_then(|()| fs::write(&unfinished, list))
                .and_then(|()| fs::rename(&unfinished, file));
        }
        true
    }
}
