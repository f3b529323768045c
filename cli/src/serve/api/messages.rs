//! The routes that queue a message for an agent, list what is queued, and take a message back.

use axum::Json;
use axum::extract::{Path, State};
use bogie_harness::Delivery;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::control::{RunId, current_overview, refusal_as_conflict};
use crate::serve::error::{ApiError, Result};
use crate::serve::run_view::RunOverview;
use crate::serve::state::SharedState;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TellRequest {
    message: String,
    /// Whether the message waits until the agent has answered, instead of steering its next turn.
    #[serde(default)]
    after: bool,
}

#[derive(Deserialize, IntoParams)]
pub struct MessageAddress {
    /// The run's id.
    id: String,
    /// The `id` of the queued message.
    message: String,
}

#[derive(Serialize, ToSchema)]
pub struct QueuedMessage {
    id: String,
    message: String,
    /// Whether the message waits until the agent has answered.
    after: bool,
}

/// Send a message to a running agent
#[utoipa::path(post, path = "/api/runs/{id}/tell", params(RunId), request_body = TellRequest,
    responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn tell(
    State(app): State<SharedState>,
    Path(RunId { id }): Path<RunId>,
    Json(TellRequest { message, after }): Json<TellRequest>,
) -> Result<Json<RunOverview>> {
    if message.trim().is_empty() {
        return Err(ApiError::bad_request("the message is empty"));
    }
    app.blocking(move |app| {
        let delivery = if after { Delivery::AfterAnswer } else { Delivery::NextTurn };
        app.controllable_run(&id)?.tell(&message, delivery).map_err(refusal_as_conflict)?;
        current_overview(app, &id).map(Json)
    })
    .await
}

/// List the messages that the agent has not taken yet, oldest first
#[utoipa::path(get, path = "/api/runs/{id}/messages", operation_id = "list_messages", params(RunId),
    responses((status = OK, body = Vec<QueuedMessage>), (status = "4XX", body = ApiError)))]
pub async fn list(
    State(app): State<SharedState>,
    Path(RunId { id }): Path<RunId>,
) -> Result<Json<Vec<QueuedMessage>>> {
    let queued = app.blocking(move |app| app.with_run(&id, |view| Ok(view.queued_messages()?))).await?;
    let listed = queued.into_iter().map(|each| QueuedMessage {
        after: each.delivery == Delivery::AfterAnswer,
        id: each.id,
        message: each.text,
    });
    Ok(Json(listed.collect()))
}

/// Withdraw a queued message
///
/// A message that the agent has taken in the meantime gets 409.
#[utoipa::path(delete, path = "/api/runs/{id}/messages/{message}", operation_id = "withdraw_message",
    params(MessageAddress), responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn withdraw(
    State(app): State<SharedState>,
    Path(MessageAddress { id, message }): Path<MessageAddress>,
) -> Result<Json<RunOverview>> {
    app.blocking(move |app| {
        app.controllable_run(&id)?.withdraw_message(&message).map_err(refusal_as_conflict)?;
        current_overview(app, &id).map(Json)
    })
    .await
}
