//! The log, and states that were or might be.

use orch_api::*;
use serde_json::Value;

use super::{Client, to_json};
use crate::{ClientError, Lines, Records};

impl Client {
    /// Events in the flat form of [`orch_core::Event::to_json`].
    pub async fn events(&self, query: &EventsQuery) -> Result<Lines<Value>, ClientError> {
        self.stream("/v1/events", query).await.map(Lines::new)
    }

    pub async fn records(&self, query: &RecordsQuery) -> Result<Records, ClientError> {
        self.stream("/v1/records", query).await.map(Records)
    }

    pub async fn diff(&self, query: &DiffQuery) -> Result<Diff, ClientError> {
        self.read("/v1/diff", query).await
    }

    /// Nothing is appended.
    pub async fn what_if(&self, what_if: &WhatIf) -> Result<Forecast, ClientError> {
        self.ask("/v1/whatif", to_json(what_if)).await
    }
}
