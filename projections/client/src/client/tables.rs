//! Questions to the tables that a server keeps of its log.

use orch_api::*;

use super::Client;
use crate::ClientError;

impl Client {
    /// Waits while the server builds its tables, and tells `building` how far it has got.
    pub async fn sql(
        &self,
        query: &SqlQuery,
        building: impl FnMut(&str),
    ) -> Result<SqlResult, ClientError> {
        once_built(async || self.read("/v1/sql", query).await, building).await
    }

    /// Waits as [`Self::sql`] does.
    pub async fn usage(
        &self,
        query: &UsageQuery,
        building: impl FnMut(&str),
    ) -> Result<UsageReport, ClientError> {
        once_built(async || self.read("/v1/usage", query).await, building).await
    }
}

/// It needs no pause, since the server builds for some seconds before each such refusal.
async fn once_built<T>(
    ask: impl AsyncFn() -> Result<T, ClientError>,
    mut building: impl FnMut(&str),
) -> Result<T, ClientError> {
    loop {
        match ask().await {
            Err(ClientError::Refused(it)) if it.message.starts_with(BUILDING_TABLES) => {
                building(&it.message);
            }
            settled => return settled,
        }
    }
}
