//! Where a file's contents go: a server that a client calls, or the one that was sent the file.

use orch_api::{Accepted, ChangeQueue, SubmissionOrder, Submissions};
use orch_core::Name;

use crate::{Client, ClientError};

pub trait Destination: Sync {
    fn check_submissions(
        &self,
        all: &Submissions,
    ) -> impl Future<Output = Result<SubmissionOrder, ClientError>> + Send;

    fn change_queue(
        &self,
        name: &Name,
        change: &ChangeQueue,
    ) -> impl Future<Output = Result<Accepted, ClientError>> + Send;

    fn secret_names(
        &self,
        namespace: &Name,
    ) -> impl Future<Output = Result<Vec<Name>, ClientError>> + Send;

    fn set_secret(
        &self,
        namespace: &Name,
        name: &Name,
        value: &[u8],
    ) -> impl Future<Output = Result<Accepted, ClientError>> + Send;
}

impl Destination for Client {
    async fn check_submissions(&self, all: &Submissions) -> Result<SubmissionOrder, ClientError> {
        Client::check_submissions(self, all).await
    }

    async fn change_queue(
        &self,
        name: &Name,
        change: &ChangeQueue,
    ) -> Result<Accepted, ClientError> {
        Client::change_queue(self, name, change).await
    }

    async fn secret_names(&self, namespace: &Name) -> Result<Vec<Name>, ClientError> {
        Ok(self.secrets(namespace).await?.into_iter().map(|secret| secret.name).collect())
    }

    async fn set_secret(
        &self,
        namespace: &Name,
        name: &Name,
        value: &[u8],
    ) -> Result<Accepted, ClientError> {
        Client::set_secret(self, namespace, name, value).await
    }
}
