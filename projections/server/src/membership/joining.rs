//! The new server's side of a join.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use orch_api::{JoinCluster, JoinedCluster};
use orch_client::{Address, Client, ClientError, Token};
use orch_log::RocksLog;
use orch_record::LogError;
use tokio::time::{Instant, sleep};

use super::{Site, seat::Seat};
use crate::{
    ClusterKey, ServerConfig, ServerError,
    http::ports::Api,
    nats,
    runtime::{clock, supervisor::Lasting},
    security::secrets,
    store::identity,
};

const RETRY_AFTER: Duration = Duration::from_millis(250);
const REMIND_EVERY: Duration = Duration::from_secs(30);

/// `--join` and `--token`.
pub struct Join {
    pub servers: Vec<Address>,
    pub token: Option<Token>,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("--join needs --token; `orch token create --role server` makes one")]
    NoToken,
    #[error("--join needs --listen, with an address at which the other servers reach this one")]
    NoListen,
    #[error("{0}")]
    NoNats(String),
    #[error(
        "{} holds the log of a server of its own, which cannot be merged into another cluster. \
         Nothing was changed. Give another --data-dir, or move that folder away",
        .0.display()
    )]
    HasOwnLog(PathBuf),
    #[error(
        "this server would listen on {0}, which the server at {1} cannot reach. Give --listen an \
         address of this machine on their network; /etc/hosts may give its name a loopback address"
    )]
    Loopback(IpAddr, Address),
    #[error("cannot join the cluster: {0}")]
    Refused(ClientError),
    #[error("the cluster's key cannot be read; do both servers run the same release?")]
    BadKey,
}

/// Asks until it is let in or refused. A crash at any point leaves a folder that can join again.
pub(crate) async fn join(
    config: &ServerConfig,
    Join { servers, token }: &Join,
    lasting: &Lasting,
) -> Result<(), ServerError> {
    let data_dir = &config.data_dir;
    let failed = |action| move |cause| ServerError::Io { action, path: data_dir.clone(), cause };
    let token = token.as_ref().ok_or(JoinError::NoToken)?;
    let listen = config.listen.address.as_ref().ok_or(JoinError::NoListen)?;
    nats::process::check_program().map_err(JoinError::NoNats)?;
    check_folder(data_dir)?;
    let site = Site::new(listen, lasting.ports.bind(Api::Own, listen).await?.0);
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir);
    created.map_err(failed("create the data folder"))?;
    let mut member =
        site.member(data_dir, &config.name, String::new()).map_err(failed("choose ports in"))?;

    let mut remind_at = Instant::now();
    let JoinedCluster { key, roster } = 'joined: loop {
        for server in servers {
            let asked = async {
                let own_ip = way_to(server).await?;
                if site.ip.is_loopback() && !own_ip.is_loopback() {
                    return Ok(Err(JoinError::Loopback(site.ip, server.clone())));
                }
                member.host = site.host.clone().unwrap_or_else(|| own_ip.to_string());
                let (member, reached) = (member.clone(), server.host.clone());
                let request = JoinCluster { member, reached, has_agent: lasting.has_agent };
                let client = Client::remote(std::slice::from_ref(server), token);
                client.join_cluster(&request).await.map(Ok)
            };
            match asked.await {
                Ok(joined) => break 'joined joined?,
                Err(error) if !ClientError::is_transient(&error) => {
                    return Err(JoinError::Refused(error).into());
                }
                Err(error) if Instant::now() >= remind_at => {
                    tracing::warn!("waiting to join the cluster: {error}");
                    remind_at = Instant::now() + REMIND_EVERY;
                }
                Err(_) => {}
            }
        }
        sleep(RETRY_AFTER).await;
    };

    let key: ClusterKey = key.parse().map_err(|_| JoinError::BadKey)?;
    set_aside(data_dir, &key).map_err(failed("set aside the old log in"))?;
    key.save(data_dir).map_err(failed("save the cluster key in"))?;
    let seat = Seat { own: member, roster, joined_with: Some(token.secret_hash()) };
    seat.save(data_dir).map_err(failed("save the roster in"))?;
    tracing::info!("joined the cluster as {}, at {}", seat.own.name, seat.own.address());
    Ok(())
}

fn check_folder(data_dir: &Path) -> Result<(), ServerError> {
    match RocksLog::open_existing(data_dir) {
        Ok(log) if log.last().records > 0 && !log.is_copy() => {
            Err(JoinError::HasOwnLog(data_dir.into()).into())
        }
        Ok(_) | Err(LogError::NotFound { .. }) => Ok(()),
        Err(error) if error.is_damage() && RocksLog::holds_a_copy(data_dir) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// This machine's address on the route to a server. Nothing is sent.
async fn way_to(server: &Address) -> Result<IpAddr, ClientError> {
    let find = async {
        let mut found = tokio::net::lookup_host((server.host.as_str(), server.port)).await?;
        let from = |target: std::net::SocketAddr| {
            let any: IpAddr = if target.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let socket = UdpSocket::bind((any, 0)).ok()?;
            socket.connect(target).and_then(|()| socket.local_addr()).ok()
        };
        io::Result::Ok(found.find_map(from).ok_or(io::ErrorKind::NetworkUnreachable)?.ip())
    };
    find.await.map_err(|cause| ClientError::Unreachable { address: server.to_string(), cause })
}

/// The copy of a server that was removed may have records that the cluster has not.
fn set_aside(data_dir: &Path, key: &ClusterKey) -> io::Result<()> {
    let aside = data_dir.join(format!("replaced-{}", clock::now().0));
    let has_other_key = ClusterKey::read(&ClusterKey::path_in(data_dir)).ok().as_ref() != Some(key);
    let parts = ["log", secrets::FOLDER, identity::FILE].into_iter();
    let parts = parts.chain(has_other_key.then_some(ClusterKey::FILE)).map(|it| data_dir.join(it));
    let in_nats = fs::read_dir(data_dir.join(nats::FOLDER))?.flatten().map(|entry| entry.path());
    let found: Vec<_> = parts.chain(in_nats.filter(|it| it.is_dir())).collect();
    for part in found.iter().filter(|part| part.symlink_metadata().is_ok()) {
        fs::create_dir_all(&aside)?;
        fs::rename(part, aside.join(part.file_name().unwrap_or_default()))?;
    }
    if aside.exists() {
        tracing::warn!("this folder's earlier copy of a log is now in {}", aside.display());
    }
    Ok(())
}
