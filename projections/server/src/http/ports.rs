//! The TCP ports that a server has bound. They stay open while it starts again.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::{Mutex, MutexGuard, PoisonError},
};

use orch_client::Address;
use tokio::net::{TcpSocket, lookup_host};

use crate::ListenError;

const BACKLOG: u32 = 4096;

/// Each with the API that it serves.
#[derive(Default)]
pub(crate) struct Ports(Mutex<Vec<(Api, TcpListener)>>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Api {
    Own,
    Nomad,
    Consul,
}

impl Ports {
    fn bound(&self) -> MutexGuard<'_, Vec<(Api, TcpListener)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn bind(
        &self,
        api: Api,
        address: &Address,
    ) -> Result<(SocketAddr, tokio::net::TcpListener), ListenError> {
        let bind = async {
            let kept =
                self.bound().iter().find(|(its, _)| *its == api).map(|(_, it)| it.try_clone());
            let listener = match kept {
                Some(kept) => kept?,
                None => {
                    let new = listen(address).await?;
                    self.bound().push((api, new.try_clone()?));
                    new
                }
            };
            Ok((listener.local_addr()?, listener.try_into()?))
        };
        bind.await.map_err(|cause: io::Error| ListenError::Bind(address.clone(), cause))
    }

    pub(crate) fn close(&self) {
        self.bound().clear();
    }
}

async fn listen(address: &Address) -> io::Result<TcpListener> {
    let mut found = lookup_host((address.host.as_str(), address.port)).await?;
    let first = found.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if first.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(first)?;
    socket.listen(BACKLOG)?.into_std()
}
