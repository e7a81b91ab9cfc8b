use http::Method;

use super::{Client, json, to_json};
use crate::{ClientError, api::*};

impl Client {
    pub async fn diff(&self, query: &DiffQuery) -> Result<Diff, ClientError> {
        json(self.get("/v1/diff", query).await?.1).await
    }

    /// Nothing is appended.
    pub async fn what_if(&self, what_if: &WhatIf) -> Result<Forecast, ClientError> {
        let request = self.request(Method::POST, "/v1/whatif".into()).body(to_json(what_if).into());
        json(self.send_to_any(&request.expect("it is a valid request")).await?.1).await
    }
}
