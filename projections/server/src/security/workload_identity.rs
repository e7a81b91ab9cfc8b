//! The JWTs that name a task, with the claims of Nomad's, so that roles written for those hold.
//!
//! The key comes from the cluster key, Ed25519 uses no randomness, and a token's times follow from
//! its attempt's. So every server gives a task the same token, and a failover changes none.

use std::sync::OnceLock;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use orch_core::{
    AttemptId, Hash, Millis, Name, State, Timestamp,
    protocol::subscription::{Found, Plaintext, TaskOf, VaultLogin, VaultServer},
    spec::{Identity, JobSpec, TaskSpec},
    state::{Attempt, Grant, Token, TokenAction, TokenRole},
};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde_json::{Value, json};

use crate::security::keyring::Keyring;

/// It is needed only for a login, and a host that is cut off soon loses the means for one.
const LOGIN_TTL: Millis = Millis::seconds(600);
/// What Nomad calls the identity with which a task logs in.
const LOGIN_NAME: &str = "vault_default";
const DEFAULT_REGION: &str = "global";

/// The Vault or OpenBao at which tasks log in.
#[derive(Clone, Debug)]
pub struct VaultConfig {
    pub server: VaultServer,
    /// Of the JWT, unless a task names its own.
    pub audience: Vec<String>,
}

impl VaultConfig {
    /// Without a login or a query, which a message could show.
    pub fn is_url(text: &str) -> bool {
        reqwest::Url::parse(text).is_ok_and(|url| {
            ["http", "https"].contains(&url.scheme())
                && url.username().is_empty()
                && url.password().or(url.query()).or(url.fragment()).is_none()
        })
    }
}

pub(crate) struct Signer {
    keys: Keyring,
    /// Set before the first session, if at all.
    pub(crate) vault: OnceLock<VaultConfig>,
}

/// A token before it is signed.
pub(crate) struct Unsigned {
    claims: Value,
    /// Of the cluster key, since a rotation replaces every token.
    key_number: u32,
    /// For a login.
    server: Option<VaultServer>,
    /// When the next one follows, if it expires.
    pub(crate) replaced: Option<Timestamp>,
}

impl Unsigned {
    pub(crate) fn hash(&self) -> Hash {
        Hash::of(format!("{} {}", self.key_number, self.claims).as_bytes())
    }
}

fn task_of<'a>(
    state: &'a State,
    attempt: &Attempt,
    of: &TaskOf,
) -> Option<(&'a JobSpec, &'a TaskSpec)> {
    let version = match of.preflight {
        None => attempt.version,
        Some(version) => attempt.preflight.filter(|own| *own == version)?,
    };
    let spec: &JobSpec = &state.job(&attempt.job)?.version(version)?.spec;
    Some((spec, spec.groups.get(&attempt.group)?.tasks.get(&of.task)?))
}

impl Signer {
    pub(crate) fn new(keys: &Keyring) -> Signer {
        Signer { keys: keys.clone(), vault: OnceLock::new() }
    }

    /// With its ID.
    fn pair(&self) -> (Ed25519KeyPair, String) {
        let seed = self.keys.current().derive("orch workload identity, version 1");
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed");
        let key_id = format!("{:.32}", Hash::of(pair.public_key().as_ref()));
        (pair, key_id)
    }

    /// As RFC 8037 has it.
    pub(crate) fn key_set(&self) -> Value {
        let (pair, key_id) = self.pair();
        let public = BASE64.encode(pair.public_key());
        json!({"keys": [
            {"use": "sig", "kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "kid": key_id, "x": public},
        ]})
    }

    /// One of the task's identities, or without a name its login. The error is the answer to give.
    pub(crate) fn draft(
        &self,
        (state, attempt): (&State, &Attempt),
        of: &TaskOf,
        name: Option<&Name>,
        now: Timestamp,
    ) -> Result<Unsigned, Found> {
        let unasked = || Found::Unavailable("the job does not ask for it".into());
        let (job, task) = task_of(state, attempt, of).ok_or_else(unasked)?;
        let (audience, ttl, mut claims, server) = match name {
            Some(name) => {
                let own = task.files.identities.get(name).ok_or_else(unasked)?;
                (&own.audience, own.ttl_ms, json!({}), None)
            }
            None => {
                let own = task.files.vault.as_ref().ok_or_else(unasked)?;
                let VaultConfig { server, audience } =
                    self.vault.get().ok_or(Found::Vault(None))?;
                let role = own.role.clone().or(server.role.clone());
                let namespace = own.namespace.clone().or(server.namespace.clone());
                let named = [("vault_role", &own.role), ("vault_namespace", &own.namespace)];
                let claims = named
                    .into_iter()
                    .filter_map(|(claim, it)| Some((claim, it.clone()?)))
                    .collect();
                let audience = if own.audience.is_empty() { audience } else { &own.audience };
                (
                    audience,
                    LOGIN_TTL,
                    claims,
                    Some(VaultServer { role, namespace, ..server.clone() }),
                )
            }
        };
        // A run has the rights of the job that it is a run of.
        let job_id = job.origin.as_ref().map_or(&job.name, |origin| &origin.template);
        let region = task.env.get("NOMAD_REGION").filter(|it| !it.contains([':', '$']));
        let region = region.map_or(DEFAULT_REGION, String::as_str);
        let name = name.map_or(LOGIN_NAME, Name::as_str);
        let subject =
            format!("{region}:{}:{job_id}:{}:{}:{name}", job.namespace, attempt.group, of.task);
        let (start, period) =
            (Timestamp(attempt.placed_time.min(now).0 / 1000 * 1000), ttl.0 / 2000 * 1000);
        let issued = start + Millis(now.since(start).0.checked_div(period).unwrap_or(0) * period);
        let id = Hash::of(format!("{subject} {} {}", attempt.id.uuid(), issued.0).as_bytes());
        let own = [
            ("sub", json!(subject)),
            ("aud", if let [one] = &audience[..] { json!(one) } else { json!(audience) }),
            ("iat", json!(issued.0 / 1000)),
            ("nbf", json!(issued.0 / 1000)),
            ("jti", json!(format!("{id:.32}"))),
            ("nomad_namespace", json!(job.namespace)),
            ("nomad_job_id", json!(job_id)),
            ("nomad_allocation_id", json!(attempt.id.uuid())),
            ("nomad_task", json!(of.task)),
        ];
        let expiry = (period > 0).then(|| ("exp", json!((issued + ttl).0 / 1000)));
        own.into_iter().chain(expiry).for_each(|(claim, value)| claims[claim] = value);
        let replaced = (period > 0).then(|| issued + Millis(period));
        Ok(Unsigned { claims, key_number: self.keys.current().number(), server, replaced })
    }

    pub(crate) fn sign(&self, Unsigned { claims, server, .. }: Unsigned) -> Found {
        let (pair, key_id) = self.pair();
        let header = json!({"alg": "EdDSA", "kid": key_id, "typ": "JWT"});
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = BASE64.encode(pair.sign(signed.as_bytes()));
        let jwt = Plaintext(format!("{signed}.{signature}").into());
        match server {
            Some(server) => Found::Vault(Some(Box::new(VaultLogin { server, jwt }))),
            None => Found::Secret(Some(jwt)),
        }
    }

    /// What an identity may do in the API while its attempt lives: no more than its templates can.
    pub(crate) fn as_token(&self, state: &State, jwt: &str, now: Timestamp) -> Option<Token> {
        let attempt = state.attempt(self.attempt_of(jwt, now)?).filter(|it| it.is_live())?;
        let namespace = Some(attempt.job.namespace.clone());
        Some(Token {
            name: Name::new(&format!("attempt {}", attempt.id)).ok()?,
            secret_hash: Hash::of(jwt.as_bytes()),
            grant: Grant {
                namespace,
                actions: [TokenAction::Discovery].into(),
                ..Grant::of(TokenRole::Read)
            },
            created: attempt.placed_time,
            expires: None,
            lapsed: false,
        })
    }

    /// The attempt of which this is an identity for the API, if it has not expired.
    fn attempt_of(&self, jwt: &str, now: Timestamp) -> Option<AttemptId> {
        let (signed, signature) = jwt.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&ED25519, *self.pair().0.public_key());
        key.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        let claims: Value =
            serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()?;
        let audience = &claims["aud"];
        let audience = audience.as_array().map_or(std::slice::from_ref(audience), Vec::as_slice);
        let is_valid = audience.iter().any(|it| it == Identity::API_AUDIENCE)
            && claims["exp"].as_u64().is_none_or(|end| now.0 / 1000 < end);
        AttemptId::from_uuid(claims["nomad_allocation_id"].as_str().filter(|_| is_valid)?)
    }
}
