//! Tokens and secrets.

use bytes::Bytes;
use orch_api::*;
use orch_core::{Name, NewToken};

use super::{Client, path, to_json, with_query};
use crate::ClientError;

impl Client {
    pub async fn authority(&self) -> Result<Authority, ClientError> {
        self.read("/v1/ca", &()).await
    }

    /// The namespace that the token is held to, or else the default one.
    pub async fn namespace(&self) -> Result<Name, ClientError> {
        if self.authorization.is_none() {
            return Ok(Name::DEFAULT);
        }
        let JobQuery { namespace } = self.read("/v1/namespace", &()).await?;
        Ok(namespace)
    }

    pub async fn tokens(&self) -> Result<Tokens, ClientError> {
        self.read("/v1/tokens", &()).await
    }

    pub async fn create_token(&self, token: &NewToken) -> Result<Accepted, ClientError> {
        self.post("/v1/tokens".into(), to_json(token)).await
    }

    pub async fn revoke_token(&self, name: &Name) -> Result<Accepted, ClientError> {
        self.post(path("tokens", name, "/revoke"), Bytes::new()).await
    }

    /// The reply has no `seq` if the secret had this value already.
    pub async fn set_secret(
        &self,
        namespace: &Name,
        name: &Name,
        value: &[u8],
    ) -> Result<Accepted, ClientError> {
        let query = SecretQuery { namespace: namespace.clone() };
        let body = to_json(&SecretValue::new(value));
        self.post(with_query(&path("secrets", name, ""), &query), body).await
    }

    pub async fn delete_secret(
        &self,
        namespace: &Name,
        name: &Name,
        force: bool,
    ) -> Result<Accepted, ClientError> {
        let query = DeleteSecretQuery { namespace: namespace.clone(), force };
        self.post(with_query(&path("secrets", name, "/delete"), &query), Bytes::new()).await
    }

    pub async fn secrets(&self, namespace: &Name) -> Result<Vec<SecretSummary>, ClientError> {
        let query = SecretQuery { namespace: namespace.clone() };
        self.read("/v1/secrets", &query).await.map(|page: SecretList| page.secrets)
    }
}
