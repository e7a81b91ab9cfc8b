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

use anyhow::{Context, Result, anyhow};
use orch_agent::{Connector, Session};
use orch_api::Join;
use orch_client::{Address, Client, ClientError, Token};
use orch_core::{Name, Refusal, RefusalKind};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::exit::usage;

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
}

pub(crate) struct Remote {
    path: PathBuf,
    credential: Credential,
    /// Dropped with the first session: a host that is revoked while it runs stays out.
    join_token: Option<Token>,
    client: Client,
    /// On the command line. They are tried after the ones that it has learnt.
    given: Vec<Address>,
    fatal: mpsc::Sender<anyhow::Error>,
}

enum Failure {
    Passing(String),
    Fatal(anyhow::Error),
}

impl Remote {
    /// The caller holds the lock on `dir`. A failure that waiting cannot cure goes to `fatal`.
    pub(crate) fn new(
        dir: &Path,
        host: Name,
        servers: &[Address],
        join_token: Option<Token>,
        fatal: mpsc::Sender<anyhow::Error>,
    ) -> Result<Remote> {
        let path = dir.join(FILE);
        let pin = join_token.as_ref().map(Token::pin);
        let is_other_cluster =
            |saved: &Credential| pin.is_some_and(|pin| pin != saved.secret.pin());
        let credential = match (Credential::load(&path)?, pin) {
            (Some(saved), _) if saved.joined && is_other_cluster(&saved) => {
                return Err(usage(format!(
                    "this host has joined another cluster than the token's; to move it, remove {}",
                    path.display()
                )));
            }
            (Some(saved), _) if saved.host == host && !is_other_cluster(&saved) => saved,
            (_, Some(pin)) => {
                Credential { host, secret: Token::generate(pin), joined: false, servers: vec![] }
            }
            (_, None) => {
                return Err(usage("give --token; `orch token create --role agent` makes one"));
            }
        };
        let client = credential.client(servers);
        Ok(Remote { path, credential, join_token, client, given: servers.to_vec(), fatal })
    }

    async fn open(&mut self) -> Result<Session, Failure> {
        if !self.credential.joined {
            self.save()?;
        }
        let receipt = self.path.parent().and_then(orch_agent::last_receipt);
        let opened = match self.client.open_session_showing(receipt).await {
            Err(error) if error.refusal() == Some(RefusalKind::Unauthenticated) => {
                self.join().await?;
                self.client.open_session().await
            }
            opened => opened,
        };
        let (to_server, from_server) = opened.map_err(|error| self.judge(error))?;
        if !std::mem::replace(&mut self.credential.joined, true) {
            self.save()?;
            tracing::info!("joined as {}", self.credential.host);
        }
        self.join_token = None;
        Ok(Session { to_server, from_server })
    }

    async fn join(&mut self) -> Result<(), Failure> {
        let Some(token) = self.join_token.clone() else {
            let advice = "the host's credential is revoked, or the server has lost the log that \
                          holds it; restore that, or start the agent again with a new token";
            return Err(Failure::Passing(advice.into()));
        };
        if self.credential.joined {
            // The credential is kept from a server that knows neither: its log may yet come back.
            if let Err(error) = self.client.with_token(&token).authority().await {
                return Err(match error.refusal() {
                    Some(RefusalKind::Unauthenticated) => self.cannot_join(error),
                    _ => Failure::Passing(error.to_string()),
                });
            }
            tracing::warn!("the host's credential is revoked; joining again with the token");
            // It may have been revoked because it leaked.
            (self.credential.secret, self.credential.joined) =
                (Token::generate(token.pin()), false);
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
    fn judge(&self, error: ClientError) -> Failure {
        let may_pass = error.is_transient() || error.refusal() == Some(RefusalKind::Storage);
        if may_pass || self.credential.joined {
            Failure::Passing(error.to_string())
        } else {
            self.cannot_join(error)
        }
    }

    fn cannot_join(&self, error: ClientError) -> Failure {
        Failure::Fatal(anyhow!(error).context(format!("cannot join as {}", self.credential.host)))
    }

    fn save(&self) -> Result<(), Failure> {
        let saved = self.credential.save(&self.path);
        saved
            .with_context(|| format!("cannot save {}", self.path.display()))
            .map_err(Failure::Fatal)
    }
}

impl Connector for Remote {
    fn learn_servers(&mut self, addresses: Vec<String>) {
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

    async fn connect(&mut self) -> Result<Session, Refusal> {
        match self.open().await {
            Ok(session) => Ok(session),
            Err(Failure::Passing(why)) => Err(Refusal::new(RefusalKind::Unavailable, why)),
            Err(Failure::Fatal(error)) => {
                let _ = self.fatal.send(error).await;
                std::future::pending().await
            }
        }
    }
}

impl Credential {
    fn client(&self, given: &[Address]) -> Client {
        let learnt: Vec<Address> = self.servers.iter().flat_map(|text| text.parse()).collect();
        let others = given.iter().filter(|address| !learnt.contains(address));
        Client::remote(&learnt.iter().chain(others).cloned().collect::<Vec<_>>(), &self.secret)
    }

    fn load(path: &Path) -> Result<Option<Self>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        serde_json::from_slice(&bytes).map(Some).map_err(|_| {
            let fix = "remove it, run `orch token revoke --host`, and join again";
            anyhow!("{} is damaged; {fix}", path.display())
        })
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
