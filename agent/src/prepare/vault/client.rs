//! The calls of Vault's HTTP API, which OpenBao shares.

use std::{collections::BTreeMap, error::Error, time::Duration};

use http::{Method, StatusCode, header::LOCATION};
use orch_core::{gotemplate::VaultQuery, protocol::subscription::VaultServer};
use reqwest::redirect::Policy;
use serde_json::{Value, json};
use tokio_rustls::rustls::{
    ClientConfig,
    pki_types::{CertificateDer, pem::PemObject},
};
use url::Url;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 2 << 20;
const MAX_MESSAGE_CHARS: usize = 300;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("there is nothing at that path")]
    Missing,
    /// Vault has understood, and says no.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

pub(super) struct Client {
    pub(super) server: VaultServer,
    http: reqwest::Client,
    /// Whether each mount that has been met is version 2 of KV.
    mounts: BTreeMap<String, bool>,
}

impl Client {
    pub(super) fn new(server: &VaultServer) -> Result<Client, Failure> {
        let tls = match &server.authorities {
            None => ClientConfig::clone(&crate::checks::tls::VERIFYING),
            Some(pem) => {
                let trusted = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten();
                orch_trust::trusting(trusted.collect()).with_no_client_auth()
            }
        };
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent("orch")
            .no_proxy()
            .redirect(Policy::none())
            .timeout(PATIENCE)
            .build();
        Ok(Client {
            server: server.clone(),
            http: http.map_err(unreachable)?,
            mounts: BTreeMap::new(),
        })
    }

    /// Gives the answer's `auth`.
    pub(super) async fn log_in(&self, jwt: &str) -> Result<Value, Failure> {
        let path = format!("auth/{}/login", self.server.auth_path);
        let body = json!({"jwt": jwt, "role": self.server.role.as_deref().unwrap_or_default()});
        Ok(self.call(Method::POST, &path, None, Some(body)).await?["auth"].take())
    }

    /// Gives the seconds that are granted.
    pub(super) async fn renew_token(&self, token: &str, seconds: u64) -> Result<u64, Failure> {
        let body = Some(json!({"increment": seconds}));
        let answer = self.call(Method::POST, "auth/token/renew-self", Some(token), body).await?;
        Ok(answer["auth"]["lease_duration"].as_u64().unwrap_or(0))
    }

    /// Likewise, for the secret in this answer.
    pub(super) async fn renew(
        &self,
        token: &str,
        secret: &Value,
        seconds: u64,
    ) -> Result<u64, Failure> {
        if let Some(own) = secret["auth"]["client_token"].as_str() {
            return self.renew_token(own, seconds).await;
        }
        let body = Some(json!({"lease_id": secret["lease_id"], "increment": seconds}));
        let answer = self.call(Method::PUT, "sys/leases/renew", Some(token), body).await?;
        Ok(answer["lease_duration"].as_u64().unwrap_or(0))
    }

    pub(super) async fn revoke(&self, token: &str) -> Result<(), Failure> {
        self.call(Method::POST, "auth/token/revoke-self", Some(token), None).await.map(drop)
    }

    /// As with Vault's own command, a path in KV 2 may leave out `data/` or `metadata/`.
    pub(super) async fn ask(&mut self, token: &str, query: &VaultQuery) -> Result<Value, Failure> {
        let path = query.path();
        let mount = self.versioned_mount(token, path).await?;
        let under = |kind: &str, own: &[&str]| {
            let Some(mount) = &mount else { return path.to_owned() };
            let rest = path.get(mount.len()..).unwrap_or_default();
            let is_whole = own.iter().any(|it| rest.starts_with(&format!("{it}/")) || rest == *it);
            if is_whole { path.to_owned() } else { format!("{mount}{kind}/{rest}") }
        };
        let (of_data, token) = (under("data", &["data", "metadata", "subkeys"]), Some(token));
        match query {
            VaultQuery::Read(_) => self.call(Method::GET, &of_data, token, None).await,
            VaultQuery::Write(_, data) => {
                let body = if mount.is_some() { json!({"data": data}) } else { json!(data) };
                self.call(Method::PUT, &of_data, token, Some(body)).await
            }
            VaultQuery::List(_) => {
                let path = format!("{}?list=true", under("metadata", &["metadata"]));
                match self.call(Method::GET, &path, token, None).await {
                    Err(Failure::Missing) => Ok(Value::Null),
                    answer => answer,
                }
            }
        }
    }

    /// The path's mount, with its slash, if that is version 2 of KV.
    async fn versioned_mount(
        &mut self,
        token: &str,
        path: &str,
    ) -> Result<Option<String>, Failure> {
        let path = format!("{}/", path.split('?').next().unwrap_or_default());
        if !self.mounts.keys().any(|mount| path.starts_with(mount)) {
            let question = format!("sys/internal/ui/mounts/{}", path.trim_end_matches('/'));
            match self.call(Method::GET, &question, Some(token), None).await {
                Ok(Value::Object(answer)) => {
                    let data = answer.get("data").unwrap_or(&Value::Null);
                    let is_versioned = data["type"] == "kv" && data["options"]["version"] == "2";
                    let mount = data["path"].as_str().filter(|it| it.ends_with('/'));
                    self.mounts.extend(mount.map(|mount| (mount.into(), is_versioned)));
                }
                Err(failure @ Failure::Unavailable(_)) => return Err(failure),
                // The call itself will say what is wrong.
                _ => {}
            }
        }
        let mut versioned = self.mounts.iter().filter(|(_, is_versioned)| **is_versioned);
        Ok(versioned.find(|(mount, _)| path.starts_with(*mount)).map(|(mount, _)| mount.clone()))
    }

    fn url_of(&self, path: &str) -> Option<Url> {
        let (path, query) = path.split_once('?').map_or((path, None), |(a, b)| (a, Some(b)));
        let mut url = Url::parse(&self.server.url).ok()?;
        url.path_segments_mut()
            .ok()?
            .pop_if_empty()
            .push("v1")
            .extend(path.split('/').filter(|it| !it.is_empty()));
        url.set_query(query);
        Some(url)
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        token: Option<&str>,
        body: Option<Value>,
    ) -> Result<Value, Failure> {
        let url = self.url_of(path).ok_or(Failure::Refused("its address is not a URL".into()))?;
        let send = |url: Url| {
            let mut request =
                self.http.request(method.clone(), url).header("x-vault-request", "true");
            let namespace = self.server.namespace.as_deref();
            for (name, value) in [("x-vault-token", token), ("x-vault-namespace", namespace)] {
                if let Some(value) = value {
                    request = request.header(name, value);
                }
            }
            request.body(body.as_ref().map(Value::to_string).unwrap_or_default()).send()
        };
        let mut reply = send(url.clone()).await.map_err(unreachable)?;
        // A standby sends its callers to the active server.
        let next = reply.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
        let next = next.filter(|next| [url.scheme(), "https"].contains(&next.scheme()));
        if let Some(next) = next.filter(|_| reply.status() == StatusCode::TEMPORARY_REDIRECT) {
            reply = send(next).await.map_err(unreachable)?;
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(unreachable)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_ANSWER_BYTES {
                return Err(Failure::Refused("Vault's answer is over 2 MiB".into()));
            }
        }
        understood(reply.status(), serde_json::from_slice(&bytes).ok())
    }
}

fn understood(status: StatusCode, answer: Option<Value>) -> Result<Value, Failure> {
    let errors = answer.iter().filter_map(|it| it["errors"].as_array()).flatten();
    let words = errors.filter_map(Value::as_str).flat_map(str::split_whitespace);
    let said = words.flat_map(|word| [" ", word]).flat_map(str::chars).filter(|c| !c.is_control());
    let said: String = said.take(MAX_MESSAGE_CHARS).collect();
    let why = format!(
        "Vault answered {}{}{said}",
        status.as_u16(),
        if said.is_empty() { "" } else { ":" }
    );
    match status {
        StatusCode::NO_CONTENT => Ok(Value::Null),
        StatusCode::OK => {
            answer.ok_or(Failure::Unavailable("the answer is not Vault's JSON".into()))
        }
        StatusCode::NOT_FOUND if said.is_empty() => Err(Failure::Missing),
        // A standby that is behind, and a rate limit.
        StatusCode::PRECONDITION_FAILED | StatusCode::TOO_MANY_REQUESTS => {
            Err(Failure::Unavailable(why))
        }
        _ if status.is_client_error() => Err(Failure::Refused(why)),
        _ => Err(Failure::Unavailable(why)),
    }
}

/// Gives the innermost cause alone, since reqwest's own message says little but the URL.
fn unreachable(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Failure::Unavailable(format!("cannot reach Vault: {cause}"))
}
