use std::{
    fmt, fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_nats::{
    Auth, Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr,
    rustls::{
        ClientConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use orch_record::LogError;
use percent_encoding::percent_decode_str;

use super::until_available;
use crate::io_error;

/// Before it, killing servers could erase a stream, and replicas could disagree.
const OLDEST_VERSION: [u64; 3] = [2, 10, 27];
/// The client gives up on a connection after three of these in silence.
const PING_INTERVAL: Duration = Duration::from_millis(700);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_STEP: Duration = Duration::from_millis(25);
const MAX_RECONNECT_STEPS: usize = 20;

/// Where NATS is, and how to prove who we are.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct NatsConfig {
    /// `user:password@` or `token@` in one of them serves for all, and is never printed.
    pub urls: Vec<String>,
    /// A `.creds` file, with a user's JWT and seed.
    pub credentials: Option<PathBuf>,
    /// A file with a user's nkey seed.
    pub nkey: Option<PathBuf>,
    /// The CA to trust instead of the system's. This and `cert` make TLS compulsory.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// What stands before the `@` of a URL: a user and a password, or a token alone.
type Login = (String, Option<String>);

type LoginSource = Arc<dyn Fn() -> (String, String) + Send + Sync>;

impl NatsConfig {
    /// Waits for a NATS that is not up yet. The client reconnects for ever, to these URLs alone.
    pub async fn connect(&self) -> Result<Client, LogError> {
        self.connect_with(None, None).await
    }

    /// The same, for a user and a password that change: it asks for them at each connection.
    /// A client that is dropped while it has no connection tries on, unless `reconnects` ends that.
    pub async fn connect_as(
        &self,
        login: impl Fn() -> (String, String) + Send + Sync + 'static,
        reconnects: Option<usize>,
    ) -> Result<Client, LogError> {
        self.connect_with(Some(Arc::new(login)), reconnects).await
    }

    async fn connect_with(
        &self,
        source: Option<LoginSource>,
        reconnects: Option<usize>,
    ) -> Result<Client, LogError> {
        let (servers, login) = self.servers()?;
        let options = || {
            Ok::<_, LogError>(
                self.options(login.clone(), source.clone())?.max_reconnects(reconnects),
            )
        };
        let client = until_available(|| async {
            let mut connected = options()?.connect(servers.as_slice()).await;
            if connected.as_ref().is_err_and(|it| it.to_string().contains("CaUsedAsEndEntity"))
                && let Some(ca) = &self.ca
            {
                let options = options()?.tls_client_config(self.self_signed(ca)?);
                connected = options.connect(servers.as_slice()).await;
            }
            connected.map_err(|error| self.explain(&error))
        })
        .await?;
        let server = client.server_info();
        check_version(&server.version)?;
        if servers.len() > 1 && server.cluster.is_none() {
            tracing::warn!("{self} names several NATS servers, but they are not a cluster");
        }
        Ok(client)
    }

    /// The addresses without their logins, so that the client cannot print one.
    fn servers(&self) -> Result<(Vec<ServerAddr>, Option<Login>), LogError> {
        let (mut servers, mut login) = (Vec::new(), None);
        for (position, text) in self.urls.iter().enumerate() {
            let (server, own) = split_url(text).ok_or_else(|| {
                LogError::nats(format!(
                    "URL {} is not of the form nats://[USER:PASSWORD@]HOST[:PORT] or tls://...; \
                     write signs such as / ? # , in a password as %2F %3F %23 %2C",
                    position + 1
                ))
            })?;
            if own.is_some() && login.is_some() && own != login {
                return Err(LogError::nats("the URLs hold different users, passwords or tokens"));
            }
            login = login.or(own);
            servers.push(server);
        }
        if servers.is_empty() {
            return Err(LogError::nats("no URL was given"));
        }
        Ok((servers, login))
    }

    fn options(
        &self,
        login: Option<Login>,
        source: Option<LoginSource>,
    ) -> Result<ConnectOptions, LogError> {
        let asking = |source: LoginSource| {
            ConnectOptions::with_auth_callback(move |_nonce| {
                let (mut auth, (user, password)) = (Auth::new(), source());
                (auth.username, auth.password) = (Some(user), Some(password));
                std::future::ready(Ok(auth))
            })
        };
        let mut options = source
            .map_or_else(ConnectOptions::new, asking)
            .name("orch")
            .ignore_discovered_servers()
            .event_callback(|event| async move { report(&event) })
            .ping_interval(PING_INTERVAL)
            .connection_timeout(CONNECT_TIMEOUT)
            .reconnect_delay_callback(|attempts| {
                RECONNECT_STEP * attempts.saturating_sub(1).min(MAX_RECONNECT_STEPS) as u32
            });
        options = match login {
            Some((user, Some(password))) => options.user_and_password(user, password),
            Some((token, None)) => options.token(token),
            None => options,
        };
        if let Some(path) = &self.credentials {
            let parsed = options.credentials(&read(path)?);
            options = parsed.map_err(|_| io_error(path, "it is no NATS credentials file"))?;
        }
        if let Some(path) = &self.nkey {
            let text = read(path)?;
            let seed = text.lines().map(str::trim).find(|line| line.starts_with("SU"));
            let seed = seed.ok_or_else(|| io_error(path, "it holds no user's nkey seed"))?;
            options = options.nkey(seed.to_owned());
        }
        if let Some(ca) = &self.ca {
            options = options.add_root_certificates(pem_file(ca)?).require_tls(true);
        }
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Ok(options
                .add_client_certificate(pem_file(cert)?, pem_file(key)?)
                .require_tls(true)),
            (None, None) => Ok(options),
            _ => Err(LogError::nats("a client certificate and its key go together")),
        }
    }

    /// For a server whose own certificate is in `ca`. The client's usual settings refuse it, and are
    /// kept for other servers because they read renewed files at each connection.
    fn self_signed(&self, ca: &Path) -> Result<ClientConfig, LogError> {
        let certificates = |path: &Path| {
            let all = CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            all.map_err(|error| io_error(path, error))
        };
        let config = orch_trust::trusting(certificates(ca)?);
        let Some((cert, key)) = self.cert.as_ref().zip(self.key.as_ref()) else {
            return Ok(config.with_no_client_auth());
        };
        let secret =
            PrivateKeyDer::from_pem_file(key).map_err(|_| io_error(key, "it holds no key"))?;
        config
            .with_client_auth_cert(certificates(cert)?, secret)
            .map_err(|error| io_error(key, error))
    }

    fn explain(&self, error: &ConnectError) -> LogError {
        use ConnectErrorKind::*;
        let problem = error.to_string();
        // A certificate that either side refuses arrives as a failure of I/O.
        let is_about_tls = ["certificate", "alert"].iter().any(|word| problem.contains(word));
        match error.kind() {
            Authentication | AuthorizationViolation => {
                LogError::nats(format!("{self} refused the credentials ({problem})"))
            }
            Io | Dns | TimedOut if !is_about_tls => {
                LogError::unavailable(format!("cannot connect to {self} ({problem})"))
            }
            _ => LogError::nats(format!("cannot connect to {self} ({problem})")),
        }
    }
}

fn report(event: &Event) {
    match event {
        Event::Connected => tracing::info!("connected to NATS"),
        Event::Disconnected => tracing::warn!("lost the connection to NATS"),
        Event::ServerError(error) => tracing::warn!("NATS says: {error}"),
        other => tracing::debug!("NATS: {other}"),
    }
}

fn split_url(text: &str) -> Option<(ServerAddr, Option<Login>)> {
    let mut url = text.trim().parse::<ServerAddr>().ok()?.into_inner();
    // A password with an unescaped sign would spill into these parts.
    let has_more = url.path().len() > 1 || url.query().is_some() || url.fragment().is_some();
    if has_more || !["nats", "tls"].contains(&url.scheme()) || url.host_str()?.is_empty() {
        return None;
    }
    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let login = (decode(url.username()), url.password().map(decode));
    url.set_password(None).and(url.set_username("")).ok()?;
    Some((ServerAddr::from_url(url).ok()?, (login != Login::default()).then_some(login)))
}

fn read(path: &Path) -> Result<String, LogError> {
    fs::read_to_string(path).map_err(|error| io_error(path, error))
}

/// The client reads these files at each connection, and would not name the one at fault.
fn pem_file(path: &Path) -> Result<PathBuf, LogError> {
    let is_pem = read(path)?.contains("-----BEGIN ");
    is_pem.then(|| path.to_owned()).ok_or_else(|| io_error(path, "it is no PEM file"))
}

/// Refuses a release that cannot keep a log safely.
pub fn check_version(version: &str) -> Result<(), LogError> {
    let numbers =
        version.trim_start_matches('v').split(['.', '-']).map_while(|n| n.parse::<u64>().ok());
    if numbers.ge(OLDEST_VERSION) {
        return Ok(());
    }
    let [major, minor, patch] = OLDEST_VERSION;
    Err(LogError::nats(format!(
        "the server has version {}, which is too old to keep a log safely; orch needs \
         {major}.{minor}.{patch} or later, and 2.15 is best",
        version.escape_debug()
    )))
}

/// The URLs, without passwords and tokens.
impl fmt::Display for NatsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.servers() {
            Ok((servers, _)) => f.write_str(
                &servers.iter().map(ServerAddr::as_url_str).collect::<Vec<_>>().join(","),
            ),
            Err(_) => f.write_str("(a bad URL)"),
        }
    }
}

impl fmt::Debug for NatsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NatsConfig({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::check_version;

    #[test]
    fn versions_are_compared_by_number() {
        for old in ["2.9.10", "2.10.26", "2.10.3", "1.99.99", "2.10", "", "dev"] {
            assert!(check_version(old).is_err(), "{old}");
        }
        for current in ["2.10.27", "2.10.100", "2.11.0-RC.1", "2.15.1", "v3.0.0"] {
            assert_eq!(check_version(current), Ok(()), "{current}");
        }
    }
}
