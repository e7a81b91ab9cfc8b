//! Waiting for a server that is only just starting, as after `orch up &`.

use std::{
    fs::File,
    io::ErrorKind,
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use orch_api::SOCKET_FILE;
use orch_log::RocksLog;

use crate::render;

/// For a server to take its folder's lock.
const LAUNCH_TIME: Duration = Duration::from_secs(1);
/// For one that holds the lock to fold its log.
const FOLD_TIME: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);

/// Returns once a server listens, or none is about to. The first request then tells which.
pub(crate) fn await_server(data_dir: &Path) {
    let (started, mut announced) = (Instant::now(), false);
    while nobody_listens(data_dir) {
        if started.elapsed() > LAUNCH_TIME {
            if started.elapsed() > FOLD_TIME || !RocksLog::is_in_use(data_dir) {
                return;
            }
            if !std::mem::replace(&mut announced, true) {
                render::note("Waiting for the server to start.");
            }
        }
        thread::sleep(PAUSE);
    }
}

fn nobody_listens(data_dir: &Path) -> bool {
    // The folder's own path may not fit in a socket's address.
    let connected = File::open(data_dir).and_then(|folder| {
        UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd()))
    });
    connected.is_err_and(|error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
    })
}
