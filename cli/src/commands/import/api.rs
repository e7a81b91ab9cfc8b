//! Reads from Nomad's API, with the settings that its own command takes. It sends only GET.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, builder::BoolishValueParser};
use reqwest::{Client, StatusCode, Url, header::HeaderValue, redirect::Policy};
use serde::de::DeserializeOwned;
use tokio_rustls::rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::exit::usage;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 64 << 20;
const PAGE: &str = "200";

#[derive(Args)]
#[command(next_help_heading = "Nomad")]
pub(crate) struct Connection {
    /// Nomad's URL; its token is read from $NOMAD_TOKEN
    #[arg(long, value_name = "URL", env = "NOMAD_ADDR", hide_env_values = true)]
    address: String,
    /// The region to read [default: that of the agent at the URL]
    #[arg(long, value_name = "NAME", env = "NOMAD_REGION")]
    region: Option<String>,
    /// The authority of Nomad's certificate [default: the system's]
    #[arg(long, value_name = "FILE", env = "NOMAD_CACERT")]
    ca_cert: Option<PathBuf>,
    /// A certificate to show to Nomad
    #[arg(long, value_name = "FILE", env = "NOMAD_CLIENT_CERT", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", env = "NOMAD_CLIENT_KEY", requires = "client_cert")]
    client_key: Option<PathBuf>,
    /// The name that Nomad's certificate has, if not the URL's
    #[arg(long, value_name = "NAME", env = "NOMAD_TLS_SERVER_NAME")]
    tls_server_name: Option<String>,
    /// Take any certificate
    #[arg(long, env = "NOMAD_SKIP_VERIFY", value_parser = BoolishValueParser::new())]
    tls_skip_verify: bool,
}

/// The address may hold a password.
impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connection(..)")
    }
}

pub(super) struct Nomad {
    client: Client,
    url: Url,
    token: Option<HeaderValue>,
    /// The address without a password.
    pub shown: String,
}

/// An answer other than 200.
#[derive(Debug, thiserror::Error)]
#[error("Nomad answered {status}: {text}")]
pub(super) struct Refused {
    pub status: StatusCode,
    text: String,
}

impl Connection {
    pub(super) async fn open(self) -> Result<Nomad> {
        let url =
            Url::parse(&self.address).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let mut url = url.ok_or_else(|| {
            usage("write Nomad's address as http://HOST:4646 or https://HOST:4646")
        })?;
        let shown = url.origin().ascii_serialization();
        if let Some(region) = self.region.as_ref().filter(|it| !it.is_empty()) {
            url.query_pairs_mut().append_pair("region", region);
        }
        let mut client = Client::builder()
            .tls_backend_preconfigured(self.tls()?)
            .user_agent(concat!("orch/", env!("CARGO_PKG_VERSION")))
            .timeout(TIMEOUT)
            .no_proxy()
            // The token would go along.
            .redirect(Policy::none());
        let name = self.tls_server_name.filter(|it| !it.is_empty() && url.scheme() == "https");
        if let Some(name) = name {
            let addresses =
                url.socket_addrs(|| None).with_context(|| format!("cannot find {shown}"))?;
            url.set_host(Some(&name)).ok().filter(|()| url.domain().is_some()).ok_or_else(
                || usage("--tls-server-name takes a name such as server.global.nomad"),
            )?;
            client = client.resolve_to_addrs(&name.to_ascii_lowercase(), &addresses);
        }
        let token = std::env::var("NOMAD_TOKEN").ok().filter(|it| !it.trim().is_empty());
        let token = token.map(|it| HeaderValue::try_from(it.trim())).transpose();
        let token = token.map_err(|_| usage("$NOMAD_TOKEN is not a token"))?;
        Ok(Nomad { client: client.build()?, url, token, shown })
    }

    fn tls(&self) -> Result<ClientConfig> {
        let builder = match &self.ca_cert {
            _ if self.tls_skip_verify => orch_trust::trusting_anything(),
            Some(file) => orch_trust::trusting(certificates(file)?),
            None => orch_trust::trusting(rustls_native_certs::load_native_certs().certs),
        };
        let Some((chain, key)) = self.client_cert.as_ref().zip(self.client_key.as_ref()) else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|why| usage(format!("cannot read a key from {}: {why}", key.display())))?;
        let config = builder.with_client_auth_cert(certificates(chain)?, key);
        config.map_err(|why| usage(format!("cannot use the client's certificate: {why}")))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match all {
        Ok(all) if all.is_empty() => Err(usage(format!("{} has no certificate", file.display()))),
        all => all.map_err(|why| usage(format!("cannot read {}: {why}", file.display()))),
    }
}

impl Nomad {
    /// `route` follows `/v1/`. Each part is sent as it is, a `/` in it included.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        route: &[&str],
        namespace: &str,
    ) -> Result<T> {
        Ok(self.page(route, &[("namespace", namespace)]).await?.0)
    }

    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        what: &str,
        namespace: &str,
    ) -> Result<Vec<T>> {
        let (mut all, mut from) = (Vec::new(), String::new());
        loop {
            let query = [("namespace", namespace), ("per_page", PAGE), ("next_token", &from)];
            let (page, next) = self.page::<Option<Vec<T>>>(&[what], &query).await?;
            all.extend(page.into_iter().flatten());
            match next {
                Some(next) if next == from => bail!("Nomad gives the same page again and again"),
                Some(next) => from = next,
                None => return Ok(all),
            }
        }
    }

    /// With the token of the next page.
    async fn page<T: DeserializeOwned>(
        &self,
        route: &[&str],
        query: &[(&str, &str)],
    ) -> Result<(T, Option<String>)> {
        // A URL cannot carry these, and another route would answer.
        ensure!(!route.iter().any(|it| [".", ".."].contains(it)), "no URL can name it");
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(route);
        }
        url.query_pairs_mut().extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
        let mut request = self.client.get(url);
        if let Some(token) = &self.token {
            request = request.header("x-nomad-token", token);
        }
        let lost = |error: reqwest::Error| {
            let cause = anyhow::Error::from(error.without_url());
            anyhow!("cannot reach {}: {}", self.shown, cause.root_cause())
        };
        let (mut reply, mut body) = (request.send().await.map_err(lost)?, Vec::new());
        while let Some(piece) = reply.chunk().await.map_err(lost)? {
            body.extend(piece);
            ensure!(body.len() <= MAX_ANSWER_BYTES, "Nomad's answer is too large");
        }
        if reply.status() != StatusCode::OK {
            let text = format!("{:.200}", String::from_utf8_lossy(&body).trim());
            bail!(Refused { status: reply.status(), text });
        }
        let next = reply.headers().get("x-nomad-nexttoken").and_then(|it| it.to_str().ok());
        // The parser's own message could quote a secret.
        let read = serde_json::from_slice(&body);
        let read = read.map_err(|_| anyhow!("{} does not answer as Nomad does", self.shown))?;
        Ok((read, next.filter(|it| !it.is_empty()).map(str::to_owned)))
    }
}
