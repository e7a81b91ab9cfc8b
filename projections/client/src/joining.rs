//! How an agent on another machine gets its own credential, and then its sessions.
//!
//! The credential is on disk before any server hears of it, so neither a crash nor a lost reply
//! can leave a host's name with a secret that nobody has.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use orch_api::{Join, Pin};
use orch_core::{
    Name, Receipt, RefusalKind,
    protocol::session::{FromAgent, ToAgent},
};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::{Address, Client, ClientError, Token};

const FILE: &str = "credential.json";

#[derive(Serialize, Deserialize)]
struct Credential {
    host: Name,
    secret: Token,
    /// A server has confirmed it.
    joined: bool,
    /// The control plane, as a server last told of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    servers: Vec<String>,
    /// The pin that it joined with, once a rotation has replaced that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_pin: Option<Pin>,
}

/// A host's way to its servers.
pub struct Joiner {
    path: PathBuf,
    credential: Credential,
    /// Dropped with the first session: a host that is revoked while it runs stays out.
    join_token: Option<Token>,
    client: Client,
    /// On the command line. They are tried after the ones that it has learnt.
    given: Vec<Address>,
    /// The token has another pin than the credential. Only a server can tell whether that is of
    /// another cluster, or a rotation of the key lies between them.
    is_in_doubt: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// The only one that waiting may cure.
    #[error("{0}")]
    Passing(String),
    #[error("this host has joined another cluster than the token's; to move it, remove {}", .0.display())]
    OtherCluster(PathBuf),
    #[error("give --token; `orch token create --role agent` makes one")]
    NoToken,
    #[error("cannot join as {0}")]
    Refused(Name, #[source] ClientError),
    #[error("{} is damaged; remove it, run `orch token revoke --host`, and join again", .0.display())]
    Damaged(PathBuf),
    #[error("cannot {} {}", .0, .1.display())]
    Io(&'static str, PathBuf, #[source] io::Error),
}

impl Joiner {
    /// The caller holds the lock on `dir`.
    pub fn new(
        dir: &Path,
        host: Name,
        servers: &[Address],
        join_token: Option<Token>,
    ) -> Result<Joiner, JoinError> {
        let path = dir.join(FILE);
        let pin = join_token.as_ref().map(Token::pin);
        let is_unknown = |saved: &Credential| {
            pin.is_some_and(|pin| pin != saved.secret.pin() && Some(pin) != saved.first_pin)
        };
        let credential = match (Credential::load(&path)?, pin) {
            (Some(saved), _) if saved.host == host && (saved.joined || !is_unknown(&saved)) => {
                saved
            }
            (Some(saved), _) if saved.joined && is_unknown(&saved) => {
                return Err(JoinError::OtherCluster(path));
            }
            (_, Some(pin)) => Credential {
                host,
                secret: Token::generate(pin),
                joined: false,
                servers: vec![],
                first_pin: None,
            },
            (_, None) => return Err(JoinError::NoToken),
        };
        let (client, is_in_doubt) = (credential.client(servers), is_unknown(&credential));
        Ok(Joiner { path, credential, join_token, client, given: servers.to_vec(), is_in_doubt })
    }

    /// Joins first, if it has to. `receipt` is the last that the host was given.
    pub async fn open_session(
        &mut self,
        receipt: Option<Receipt>,
    ) -> Result<(mpsc::Sender<FromAgent>, mpsc::Receiver<ToAgent>), JoinError> {
        self.settle_doubt().await?;
        if !self.credential.joined {
            self.save()?;
        }
        let opened = match self.client.open_session_showing(receipt).await {
            Err(error) if error.refusal() == Some(RefusalKind::Unauthenticated) => {
                self.join().await?;
                self.client.open_session().await
            }
            opened => opened,
        };
        let session = opened.map_err(|error| self.judge(error))?;
        if !std::mem::replace(&mut self.credential.joined, true) {
            self.save()?;
            tracing::info!("joined as {}", self.credential.host);
        }
        self.join_token = None;
        Ok(session)
    }

    /// The two are of one cluster if a given server satisfies both pins.
    async fn settle_doubt(&mut self) -> Result<(), JoinError> {
        let Some(token) = self.join_token.as_ref().filter(|_| self.is_in_doubt) else {
            return Ok(());
        };
        for pin in [self.credential.secret.pin(), token.pin()] {
            match Client::remote(&self.given, &Token::generate(pin)).authority().await {
                Err(error) if error.is_transient() && error.is_unheard() => {
                    return Err(JoinError::Passing(error.to_string()));
                }
                Err(error) if error.is_unheard() => {
                    return Err(JoinError::OtherCluster(self.path.clone()));
                }
                Err(error) if error.refusal().is_none() => {
                    return Err(JoinError::Passing(error.to_string()));
                }
                _ => {}
            }
        }
        self.is_in_doubt = false;
        Ok(())
    }

    async fn join(&mut self) -> Result<(), JoinError> {
        let Some(token) = self.join_token.clone() else {
            let advice = "the host's credential is revoked, or the server has lost the log that \
                          holds it; restore that, or start the agent again with a new token";
            return Err(JoinError::Passing(advice.into()));
        };
        if self.credential.joined {
            // The credential is kept from a server that knows neither: its log may yet come back.
            if let Err(error) = self.client.with_token(&token).authority().await {
                return Err(match error.refusal() {
                    Some(RefusalKind::Unauthenticated) => self.cannot_join(error),
                    _ => JoinError::Passing(error.to_string()),
                });
            }
            tracing::warn!("the host's credential is revoked; joining again with the token");
            // It may have been revoked because it leaked.
            (self.credential.secret, self.credential.joined) =
                (Token::generate(self.credential.secret.pin()), false);
            self.client = self.client.with_token(&self.credential.secret);
            self.save()?;
        }
        let Credential { host, secret, .. } = &self.credential;
        let join = Join { host: host.clone(), secret_hash: secret.secret_hash() };
        self.client
            .with_token(&token)
            .join(&join)
            .await
            .map(drop)
            .map_err(|error| self.judge(error))
    }

    /// A host that has joined may have tasks to look after, so it never gives up.
    fn judge(&self, error: ClientError) -> JoinError {
        let may_pass = error.is_transient() || error.refusal() == Some(RefusalKind::Storage);
        if may_pass || self.credential.joined {
            JoinError::Passing(error.to_string())
        } else {
            self.cannot_join(error)
        }
    }

    fn cannot_join(&self, error: ClientError) -> JoinError {
        JoinError::Refused(self.credential.host.clone(), error)
    }

    fn save(&self) -> Result<(), JoinError> {
        let saved = self.credential.save(&self.path);
        saved.map_err(|cause| JoinError::Io("save", self.path.clone(), cause))
    }

    /// From then on, whoever has an earlier cluster key cannot pose as a server to this host.
    pub fn learn_pin(&mut self, pin: Pin) {
        let Credential { secret, first_pin, .. } = &mut self.credential;
        if pin != secret.pin() {
            tracing::info!("the cluster has a new CA");
            first_pin.get_or_insert(secret.pin());
            *secret = secret.with_pin(pin);
            self.client = self.credential.client(&self.given);
        }
        if let Err(error) = self.credential.save(&self.path) {
            tracing::warn!("cannot save the new CA in {}: {error}", self.path.display());
        }
    }

    pub fn learn_servers(&mut self, addresses: Vec<String>) {
        if addresses == self.credential.servers {
            return;
        }
        tracing::info!("the cluster's servers are at {}", addresses.join(", "));
        self.credential.servers = addresses;
        self.client = self.credential.client(&self.given);
        if let Err(error) = self.credential.save(&self.path) {
            tracing::warn!("cannot save the servers in {}: {error}", self.path.display());
        }
    }
}

impl Credential {
    fn client(&self, given: &[Address]) -> Client {
        let learnt: Vec<Address> = self.servers.iter().flat_map(|text| text.parse()).collect();
        let others = given.iter().filter(|address| !learnt.contains(address));
        Client::remote(&learnt.iter().chain(others).cloned().collect::<Vec<_>>(), &self.secret)
    }

    fn load(path: &Path) -> Result<Option<Self>, JoinError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|cause| JoinError::Io("read", path.into(), cause))?,
        };
        serde_json::from_slice(&bytes).map(Some).map_err(|_| JoinError::Damaged(path.into()))
    }

    fn save(&self, path: &Path) -> io::Result<()> {
        let bytes = serde_json::to_vec(self)?;
        if fs::read(path).is_ok_and(|saved| saved == bytes) {
            return Ok(());
        }
        let unfinished = path.with_extension("new");
        let _ = fs::remove_file(&unfinished);
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(&unfinished)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(unfinished, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    }
}
