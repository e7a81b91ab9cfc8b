//! The machine inventory.

use bytes::Bytes;
use orch_api::{AcceptInventory, Accepted, DeclareInventory, InventoryPlan, InventoryStatus};

use super::{Client, to_json};
use crate::ClientError;

impl Client {
    pub async fn inventory(&self) -> Result<InventoryStatus, ClientError> {
        self.read("/v1/inventory", &()).await
    }

    /// Returns once the source has been read, or has failed to be.
    pub async fn apply_inventory(&self, new: &DeclareInventory) -> Result<Accepted, ClientError> {
        self.post("/v1/inventory".into(), to_json(new)).await
    }

    pub async fn plan_inventory(
        &self,
        new: &DeclareInventory,
    ) -> Result<InventoryPlan, ClientError> {
        self.ask("/v1/inventory/plan", to_json(new)).await
    }

    pub async fn accept_inventory(&self, missing: Option<u32>) -> Result<Accepted, ClientError> {
        self.post("/v1/inventory/accept".into(), to_json(&AcceptInventory { missing })).await
    }

    pub async fn enable_inventory(&self, enabled: bool) -> Result<Accepted, ClientError> {
        let verb = if enabled { "enable" } else { "disable" };
        self.post(format!("/v1/inventory/{verb}"), Bytes::new()).await
    }
}
