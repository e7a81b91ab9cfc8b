//! Sends a task's output to files of its own choice.
//!
//! The task's process opens them once it has its user, its view and its working folder, so it
//! reaches no file that its program could not. That process may share the supervisor's memory, so
//! nothing is allocated there.

use std::{ffi::CString, os::fd::OwnedFd, path::Path};

use orch_reconciler::run::{Launch, RunEnd};
use rustix::{
    fs::{FileType, Mode, OFlags, fcntl_setfl, fstat, mkdir, open},
    io::Errno,
};

use super::spawn::to_c_strings;

pub(super) struct Redirect {
    /// The folders above the file, from the top, and then the file.
    steps: Vec<CString>,
    /// An attempt begins the file anew, and a restart in place adds to it.
    is_first_run: bool,
}

impl Redirect {
    /// For standard output and standard error.
    pub(super) fn both(launch: &Launch) -> Result<[Option<Redirect>; 2], RunEnd> {
        let of = |path: &String| {
            let steps = Path::new(path).ancestors().filter(|it| !it.as_os_str().is_empty());
            let mut steps = to_c_strings(steps.map(|it| it.to_string_lossy().into_owned()))?;
            steps.reverse();
            Ok(Redirect { steps, is_first_run: launch.id.run == 0 })
        };
        let [stdout, stderr] = [&launch.redirects.stdout, &launch.redirects.stderr];
        Ok([stdout.as_ref().map(of).transpose()?, stderr.as_ref().map(of).transpose()?])
    }

    /// Both streams append, so that they can share a file.
    pub(super) fn open(&self) -> Result<OwnedFd, Errno> {
        let (path, folders) = self.steps.split_last().ok_or(Errno::NOENT)?;
        let mut unmade = None;
        for folder in folders {
            let made = mkdir(folder.as_c_str(), Mode::from_raw_mode(0o777));
            unmade = unmade.or(made.err().filter(|errno| *errno != Errno::EXIST));
        }
        // The supervisor waits for this, and a pipe without a reader would keep it for ever.
        let mut flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NONBLOCK | OFlags::NOCTTY;
        flags.set(OFlags::TRUNC, self.is_first_run);
        let file = open(path.as_c_str(), flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
        let file =
            file.map_err(|errno| unmade.filter(|_| errno == Errno::NOENT).unwrap_or(errno))?;
        if FileType::from_raw_mode(fstat(&file)?.st_mode) == FileType::Fifo {
            return Err(Errno::NXIO);
        }
        fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(file)
    }
}
