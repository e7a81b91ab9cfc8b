use orch_core::Name;

use super::{Client, json, path};
use crate::{
    ClientError,
    api::{NamespaceServices, Registration, ServicesQuery},
};

impl Client {
    pub async fn services(
        &self,
        query: &ServicesQuery,
    ) -> Result<Vec<NamespaceServices>, ClientError> {
        json(self.get("/v1/services", query).await?.1).await
    }

    pub async fn service(
        &self,
        name: &Name,
        query: &ServicesQuery,
    ) -> Result<Vec<Registration>, ClientError> {
        json(self.get(&path("service", name, ""), query).await?.1).await
    }
}
