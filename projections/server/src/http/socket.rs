//! The Unix socket. Whoever may write to it may do everything, so only its owner may.

use std::{
    convert::Infallible,
    fs::{self, File, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use axum::Router;
use orch_api::SOCKET_FILE;
use orch_core::Actor;
use tokio::net::{UnixListener, UnixSocket};
use tokio_util::sync::CancellationToken;

const BACKLOG: u32 = 1024;

pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

/// It stays open while the server starts again.
#[derive(Default)]
pub(crate) struct KeptSocket(Mutex<Option<Bound>>);

struct Bound {
    listener: std::os::unix::net::UnixListener,
    path: PathBuf,
}

impl KeptSocket {
    pub(crate) fn open(&self, data_dir: &Path) -> io::Result<Socket> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Bound { listener, path } = match &mut *kept {
            Some(bound) => bound,
            none => none.insert(Bound::new(data_dir)?),
        };
        Ok(Socket { listener: listener.try_clone()?.try_into()?, path: path.clone() })
    }

    pub(crate) fn close(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl Bound {
    fn new(data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(SOCKET_FILE);
        let _ = fs::remove_file(&path);
        let socket = UnixSocket::new_stream()?;
        // A socket's address holds 108 bytes, and a folder's path may not fit.
        let folder = File::open(data_dir)?;
        socket.bind(format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Bound { listener: socket.listen(BACKLOG)?.into_std()?, path })
    }
}

impl Socket {
    pub(crate) async fn serve(&self, routes: Router, close: &CancellationToken) -> Infallible {
        tracing::info!("ready; the socket is {}", self.path.display());
        let mut last_user: Option<(u32, Actor)> = None;
        loop {
            let accepted = self
                .listener
                .accept()
                .await
                .and_then(|(stream, _)| Ok((stream.peer_cred()?.uid(), stream)));
            match accepted {
                Ok((uid, stream)) => {
                    last_user.take_if(|(last, _)| *last != uid);
                    let (_, actor) =
                        last_user.get_or_insert_with(|| (uid, Actor::user(&user_name(uid))));
                    let origin = super::Origin::Socket(actor.clone());
                    super::serve_connection(stream, routes.clone(), origin, close.clone());
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// From the local file alone: a directory service could be slow, or be a host that nobody named.
fn user_name(uid: u32) -> String {
    let (uid, passwd) = (uid.to_string(), fs::read_to_string("/etc/passwd").unwrap_or_default());
    let entry = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    entry.and_then(|line| line.split(':').next()).map_or(uid.clone(), str::to_owned)
}
