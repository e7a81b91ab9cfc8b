//! How the ranks of a gang reach each other. A caller proves that it has the gang's key, which is
//! never sent.

use std::{env, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use orch_client::frames;
use orch_core::{Hash, protocol::session::OutputStream, spec::variables};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::TcpStream,
    time::timeout,
};

use super::PORT;
use crate::exit::usage;

/// Above the longest argument that a shell can be given.
const MAX_MESSAGE_BYTES: usize = 256 * 1024;
const CHUNK_BYTES: usize = 32 * 1024;
const GREETING_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Challenge(Hash),
    /// Without a command, the caller is rank 0, and keeps this rank until it says `Done`.
    Request {
        proof: Hash,
        command: Option<String>,
    },
    Welcome,
    /// Empty at its end.
    Input(Bytes),
    Output(OutputStream, Bytes),
    Exited(u8),
    Done,
}

pub(super) async fn send(to: &mut (impl AsyncWrite + Unpin), message: &Message) -> Result<()> {
    Ok(frames::write(to, message).await?)
}

pub(super) async fn receive(from: &mut (impl AsyncRead + Unpin)) -> Result<Message> {
    Ok(frames::read(from, MAX_MESSAGE_BYTES).await?)
}

/// Empty at the end.
pub(super) async fn chunk(from: &mut (impl AsyncRead + Unpin)) -> Bytes {
    let mut bytes = Vec::with_capacity(CHUNK_BYTES);
    let _a_failure_is_an_end_too = from.read_buf(&mut bytes).await;
    bytes.into()
}

/// The gang of the task that this process is in.
pub(super) struct Ranks {
    pub own: usize,
    pub addresses: Vec<(String, u16)>,
    /// Where this rank listens, which in a container is not the port that the others call.
    pub port: u16,
    key: String,
}

impl Ranks {
    pub(super) fn from_env() -> Result<Ranks> {
        let read = || {
            let get = |name: &str| env::var(name).ok();
            let (hosts, ports) = (get("ORCH_PEERS")?, get(&variables::peer_ports_env_name(PORT))?);
            let pairs = hosts.split(',').zip(ports.split(','));
            let addresses = pairs.map(|(host, port)| Some((host.to_owned(), port.parse().ok()?)));
            let addresses: Vec<_> = addresses.collect::<Option<_>>()?;
            Some(Ranks {
                own: get("ORCH_RANK")?.parse().ok().filter(|own| *own < addresses.len())?,
                port: get(&variables::port_env_name(PORT))?.parse().ok()?,
                key: get("ORCH_GANG_KEY")?,
                addresses,
            })
        };
        read().ok_or_else(|| {
            usage(format!(
                "this is for the tasks of a gang; use `orch run --gang`, or give a batch job \
                 `min_available` and each of its groups `ports: {{{PORT}: dynamic}}`"
            ))
        })
    }

    /// It names the rank, so that no other can pass it on.
    fn proof(&self, rank: usize, challenge: Hash, command: &Option<String>) -> Hash {
        Hash::of(format!("{}\n{rank}\n{challenge}\n{command:?}", self.key).as_bytes())
    }

    pub(super) async fn connect(&self, rank: usize) -> std::io::Result<TcpStream> {
        let (host, port) = &self.addresses[rank];
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true).map(|()| stream)
    }

    pub(super) async fn ask(
        &self,
        stream: &mut TcpStream,
        rank: usize,
        command: Option<String>,
    ) -> Result<()> {
        let greet = async {
            let Message::Challenge(challenge) = receive(stream).await? else {
                bail!("it is no rank")
            };
            let proof = self.proof(rank, challenge, &command);
            send(stream, &Message::Request { proof, command }).await?;
            match receive(stream).await {
                Ok(Message::Welcome) => Ok(()),
                _ => bail!("it does not take this task for one of its gang"),
            }
        };
        timeout(GREETING_TIME, greet).await.context("it does not answer")?
    }

    /// What a caller asks for, if it is of this gang.
    pub(super) async fn admit(&self, stream: &mut TcpStream) -> Result<Option<String>> {
        let mut challenge = Hash::default();
        getrandom(&mut challenge.0[..], GetRandomFlags::empty())?;
        stream.set_nodelay(true)?;
        send(stream, &Message::Challenge(challenge)).await?;
        match timeout(GREETING_TIME, receive(stream)).await?? {
            // A challenge is good for one try, so the time that this comparison takes tells nothing.
            Message::Request { proof, command }
                if proof == self.proof(self.own, challenge, &command) =>
            {
                send(stream, &Message::Welcome).await.map(|()| command)
            }
            _ => bail!("the caller is not of this gang"),
        }
    }
}
