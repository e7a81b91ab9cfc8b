//! The real host, as the reconciler sees it.

use std::path::PathBuf;

use orch_core::{AttemptId, Name};
use orch_reconciler::Host;

use super::folders::Folders;
use crate::{
    drivers::{Driver, Drivers},
    host::{cores, disk::Disk, fingerprint, gpus::HostGpus},
    supervisor::Processes,
};

pub(super) struct Machine {
    pub dir: PathBuf,
    pub processes: Processes,
    pub drivers: Drivers,
    pub folders: Folders,
    pub gpus: HostGpus,
}

impl Host for Machine {
    fn port_is_free(&self, port: u16) -> bool {
        fingerprint::port_is_free(port)
    }

    fn disk_has_room(&self) -> bool {
        Disk::of(&self.dir).is_some_and(Disk::has_room)
    }

    fn available_memory_bytes(&self) -> Option<u64> {
        fingerprint::available_memory_bytes()
    }

    fn has_image(&self, image: &str) -> bool {
        self.drivers.has_image(image)
    }

    fn cores_near(&self, gpus: &[&Name]) -> Vec<u32> {
        cores::nearest(&Vec::from_iter(gpus.iter().filter_map(|id| self.gpus.numa_node(id))))
    }

    fn has_traces_of(&self, attempt: AttemptId) -> bool {
        self.folders.contains(attempt)
    }

    fn task_dir(&self, attempt: AttemptId, task: u32) -> String {
        self.processes.task_dir(attempt, task).to_string_lossy().into_owned()
    }
}
