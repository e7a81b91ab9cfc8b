//! The machine inventory.

use bytes::Bytes;
use http::Method;

use super::{Client, json, to_json};
use crate::{
    ClientError,
    api::{Accepted, DeclareInventory, InventoryPlan, InventoryStatus},
};

impl Client {
    pub async fn inventory(&self) -> Result<InventoryStatus, ClientError> {
        json(self.get("/v1/inventory", &()).await?.1).await
    }

    /// Returns once the source has been read, or has failed to be.
    pub async fn apply_inventory(&self, new: &DeclareInventory) -> Result<Accepted, ClientError> {
        self.post("/v1/inventory".into(), to_json(new)).await
    }

    pub async fn plan_inventory(
        &self,
        new: &DeclareInventory,
    ) -> Result<InventoryPlan, ClientError> {
        let request = self.request(Method::POST, "/v1/inventory/plan".into());
        let request = request.body(to_json(new).into()).expect("it is a valid request");
        json(self.send_to_any(&request).await?.1).await
    }

    pub async fn enable_inventory(&self, enabled: bool) -> Result<Accepted, ClientError> {
        let verb = if enabled { "enable" } else { "disable" };
        self.post(format!("/v1/inventory/{verb}"), Bytes::new()).await
    }
}
