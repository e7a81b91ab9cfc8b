//! The machine inventory.

use axum::{
    Json,
    extract::{FromRequest, Request},
};
use orch_client::api::{
    AcceptInventory, Accepted, DeclareInventory, InventoryPlan, InventoryStatus,
};
use orch_core::{Command, InventoryCommand, inventory::MAX_SOURCE_BYTES};

use super::{
    Shared,
    extract::{Answer, ApiError, Body, Caller, MAX_BODY_BYTES, large_body},
    off_thread,
    openapi::{Input, Inputs},
};
use crate::inventory;

/// With a source's file in base64.
const MAX_DECLARATION_BYTES: usize = MAX_BODY_BYTES + MAX_SOURCE_BYTES / 3 * 4;

pub(super) async fn status(node: Shared) -> Answer<Json<InventoryStatus>> {
    off_thread(move || Ok(Json(inventory::status(&node)))).await
}

pub(super) async fn apply(
    node: Shared,
    caller: Caller,
    Declaration(declared): Declaration,
) -> Answer<Json<Accepted>> {
    let outcome = inventory::declare(&node, declared, |command| caller.request(command)).await?;
    Ok(Json(Accepted { seq: outcome.seq, job: None }))
}

pub(super) async fn plan(
    node: Shared,
    Declaration(declared): Declaration,
) -> Answer<Json<InventoryPlan>> {
    Ok(Json(inventory::preview(&node, declared).await?))
}

pub(super) async fn accept(
    node: Shared,
    caller: Caller,
    Body(AcceptInventory { missing }): Body<AcceptInventory>,
) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::Inventory(InventoryCommand::Accept { missing })).await
}

pub(super) async fn enable(node: Shared, caller: Caller) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::Inventory(InventoryCommand::Enable(true))).await
}

pub(super) async fn disable(node: Shared, caller: Caller) -> Answer<Json<Accepted>> {
    caller.give(&node, Command::Inventory(InventoryCommand::Enable(false))).await
}

/// A body that may be much larger than others.
pub(super) struct Declaration(DeclareInventory);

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
