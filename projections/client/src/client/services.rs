use orch_api::{NamespaceServices, Registration, ServicesQuery};
use orch_core::Name;

use super::{Client, path};
use crate::ClientError;

impl Client {
    pub async fn services(
        &self,
        query: &ServicesQuery,
    ) -> Result<Vec<NamespaceServices>, ClientError> {
        self.read("/v1/services", query).await
    }

    pub async fn service(
        &self,
        name: &Name,
        query: &ServicesQuery,
    ) -> Result<Vec<Registration>, ClientError> {
        self.read(&path("service", name, ""), query).await
    }
}
