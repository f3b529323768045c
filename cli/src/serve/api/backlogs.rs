//! The routes that start a backlog, and that read, answer and retry its items.

use std::io::Write;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use bogie_harness::ReplyStatus;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::attachment;
use super::control::{RunSettings, current_overview, resume_after_answer};
use super::questions::as_typed;
use crate::serve::error::{ApiError, Result};
use crate::serve::run_view::RunOverview;
use crate::serve::state::{AppState, SharedState, expand_home};

#[derive(Deserialize, IntoParams)]
pub struct ItemAddress {
    /// The run's id.
    id: String,
    /// The item's number.
    item: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceKind {
    #[default]
    Backlog,
    Plan,
    Issues,
}

/// Each field from `id` on is the flag of `bogie work` that has its name.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BacklogRequest {
    kind: SourceKind,
    /// The path of the list, the folder or the specification, from the workspace; or the label of the issues.
    source: String,
    /// The text of the list, which is then saved as the new file `source`.
    items: Option<String>,
    /// The folder to work in, if it is not the served one.
    workspace: Option<String>,
    id: Option<String>,
    jobs: Option<u64>,
    flow: Option<String>,
    into: Option<String>,
    item_cost: Option<f64>,
    setup: Option<String>,
    pr: bool,
    settings: RunSettings,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ItemAnswer {
    /// The item's `revision`. If it has another by now, nothing is recorded.
    revision: Option<u64>,
    /// One of the options of the item's `question`, if it has one.
    choice: Option<String>,
    /// The answer itself, or the comments that go with the choice.
    text: String,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ItemRetry {
    /// The item's `revision`. If it has another by now, nothing is recorded.
    revision: Option<u64>,
}

/// Work off a backlog, or go on with its run
#[utoipa::path(post, path = "/api/backlogs", operation_id = "start_backlog", request_body = BacklogRequest,
    responses((status = CREATED, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn start(
    State(app): State<SharedState>,
    Json(request): Json<BacklogRequest>,
) -> Result<(StatusCode, Json<RunOverview>)> {
    let BacklogRequest {
        kind,
        source,
        items,
        workspace,
        id,
        jobs,
        flow,
        into,
        item_cost,
        setup,
        pr,
        settings,
    } = request;
    if source.trim().is_empty() || (items.is_some() && kind != SourceKind::Backlog) {
        return Err(ApiError::bad_request("give a `source`, and `items` only for a list"));
    }
    let folder = app.folder(workspace.as_deref());
    let path = folder.join(expand_home(&source));
    let (jobs, item_cost) = (jobs.map(|jobs| jobs.to_string()), item_cost.map(|cost| cost.to_string()));
    let path_text = path.display().to_string();
    let named = [
        ("-C", Some(folder.display().to_string())),
        ("--plan", (kind == SourceKind::Plan).then(|| path_text.clone())),
        ("--issues", (kind == SourceKind::Issues).then_some(source)),
        ("--id", id),
        ("--jobs", jobs),
        ("--flow", flow.map(|flow| expand_home(&flow).display().to_string())),
        ("--into", into),
        ("--item-cost", item_cost),
        ("--setup", setup),
    ];
    let mut flags = settings.flags();
    flags.extend(named.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?))));
    flags.extend(pr.then(|| "--pr".into()));
    if let Some(items) = &items {
        let saved =
            std::fs::File::create_new(&path).and_then(|mut file| writeln!(file, "{}", items.trim_end()));
        saved.map_err(|error| {
            ApiError::conflict(format!(
                "{path_text} cannot be made: {error}. Name a new file, or leave the items out"
            ))
        })?;
    }
    let operands = Vec::from_iter((kind == SourceKind::Backlog).then_some(&*path_text));
    let launched = app.launcher.launch(&["work"], &flags, &operands, "").await;
    // The form still has the items, and its next try must be able to save them.
    if let Some(Err(error)) = (launched.is_err() && items.is_some()).then(|| std::fs::remove_file(&path)) {
        tracing::debug!(%error, "cannot remove a backlog that was refused");
    }
    let id = launched?;
    Ok((StatusCode::CREATED, Json(app.blocking(move |app| current_overview(app, &id)).await?)))
}

/// Answer a parked item, and go on with the run
#[utoipa::path(post, path = "/api/runs/{id}/items/{item}/answer", operation_id = "answer_item", params(ItemAddress),
    request_body = ItemAnswer, responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn answer(
    State(app): State<SharedState>,
    Path(address): Path<ItemAddress>,
    Json(answer): Json<ItemAnswer>,
) -> Result<Json<RunOverview>> {
    let words = as_typed(answer.choice.as_deref(), &answer.text)?;
    reply(&app, address, answer.revision, Some(words)).await.map(Json)
}

/// Have a parked item tried again, and go on with the run
#[utoipa::path(post, path = "/api/runs/{id}/items/{item}/retry", operation_id = "retry_item", params(ItemAddress),
    request_body = Option<ItemRetry>, responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn retry(
    State(app): State<SharedState>,
    Path(address): Path<ItemAddress>,
    retry: Option<Json<ItemRetry>>,
) -> Result<Json<RunOverview>> {
    reply(&app, address, retry.unwrap_or_default().revision, None).await.map(Json)
}

async fn reply(
    app: &SharedState,
    ItemAddress { id, item }: ItemAddress,
    revision: Option<u64>,
    text: Option<String>,
) -> Result<RunOverview> {
    let record = move |app: &AppState| {
        let run = app.controllable_run(&id)?;
        let item = run.item(&item.to_string()).map_err(ApiError::not_found)?;
        if revision.is_some_and(|seen| seen != item.revision) {
            return Err(ApiError::conflict("the item has changed since you saw it"));
        }
        run.reply_to_item(&item, text.as_deref())?;
        Ok((run.wait_for_replies(), id))
    };
    match app.blocking(record).await? {
        (ReplyStatus::NeedsResume, id) => resume_after_answer(app, id).await,
        (_, id) => app.blocking(move |app| current_overview(app, &id)).await,
    }
}

/// One item's change, as a patch for `git apply`
#[utoipa::path(get, path = "/api/runs/{id}/items/{item}/diff", operation_id = "item_diff", params(ItemAddress),
    responses((status = OK, body = String, content_type = "text/x-diff"), (status = "4XX", body = ApiError)))]
pub async fn diff(
    State(app): State<SharedState>,
    Path(ItemAddress { id, item }): Path<ItemAddress>,
) -> Result<Response> {
    app.blocking(move |app| {
        let found = app.controllable_run(&id)?.item(&item.to_string()).map_err(ApiError::not_found)?;
        let changes = app.with_run(&id, |view| Ok(view.item_changes(&found)?))?;
        Ok(attachment(&format!("{id}-{item}.diff"), "text/x-diff", changes.patch))
    })
    .await
}
