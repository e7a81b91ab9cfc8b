//! The machine inventory.

use axum::{
    Json,
    extract::{FromRequest, Request},
};
use orch_api::{AcceptInventory, Accepted, DeclareInventory, InventoryPlan, InventoryStatus};
use orch_core::{Command, InventoryCommand, model::inventory::MAX_SOURCE_BYTES};

use crate::{
    http::{
        Shared,
        extract::{Answer, ApiError, Body, Caller, MAX_BODY_BYTES, large_body},
        off_thread,
        openapi::{Input, Inputs},
    },
    integrations::inventory,
};

/// With a source's file in base64.
const MAX_DECLARATION_BYTES: usize = MAX_BODY_BYTES + MAX_SOURCE_BYTES / 3 * 4;

pub(crate) async fn status(node: Shared) -> Answer<Json<InventoryStatus>> {
    off_thread(move || Ok(Json(inventory::status(&node)))).await
}

pub(crate) async fn apply(
    node: Shared,
    caller: Caller,
    Declaration(declared): Declaration,
) -> Answer<Json<Accepted>> {
    let outcome = inventory::declare(&node, declared, |command| caller.request(command)).await?;
    Ok(Json(Accepted { seq: outcome.seq, job: None }))
}

pub(crate) async fn plan(
    node: Shared,
    Declaration(declared): Declaration,
) -> Answer<Json<InventoryPlan>> {
    Ok(Json(inventory::preview(&node, declared).await?))
}

pub(crate) async fn accept(
    node: Shared,
    caller: Caller,
    Body(AcceptInventory { missing }): Body<AcceptInventory>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::Inventory(InventoryCommand::Accept { missing })).await
}

pub(crate) async fn enable(node: Shared, caller: Caller) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::Inventory(InventoryCommand::Enable(true))).await
}

pub(crate) async fn disable(node: Shared, caller: Caller) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::Inventory(InventoryCommand::Enable(false))).await
}

/// A body that may be much larger than others.
pub(crate) struct Declaration(DeclareInventory);

impl<S: Send + Sync> FromRequest<S> for Declaration {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        large_body(request, MAX_DECLARATION_BYTES).await.map(Declaration)
    }
}

impl Input for Declaration {
    fn describe(inputs: &mut Inputs) {
        Body::<DeclareInventory>::describe(inputs);
    }
}
