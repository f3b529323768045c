//! The routes that read runs.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use bogie_harness::{RunStatus, Summary};
use serde::Deserialize;
use utoipa::IntoParams;

use super::attachment;
use crate::serve::error::{ApiError, Result};
use crate::serve::export;
use crate::serve::run_view::{
    DecisionReport, DiagnosticsNote, RunOverview, RunView, Step, TranscriptEntry, UsagePoint, search_phrase,
};
use crate::serve::state::{AppState, SharedState};

const MAX_ENTRIES: usize = 1000;

#[derive(Deserialize, IntoParams)]
pub struct RunAddress {
    /// A run's id, or `ID%2FAGENT` for an agent that it started, or the `run` of a benchmark's attempt.
    pub id: String,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    /// Only runs with this status, or with `attention` those that need a person.
    pub status: String,
    /// Only runs whose id, task, flow or workspace holds these words.
    pub search: String,
}

impl RunFilter {
    pub fn predicate(&self) -> Result<impl Fn(&RunOverview) -> bool> {
        let known = RunStatus::NAMES.into_iter().chain([RunStatus::ATTENTION]);
        if !self.status.is_empty() && !known.clone().any(|name| name == self.status) {
            return Err(ApiError::bad_request(format!(
                "unknown status; {}",
                bogie_rail::suggest(&self.status, known)
            )));
        }
        let words = search_phrase(&self.search);
        Ok(move |RunOverview { summary, attention, .. }: &RunOverview| {
            let [workspace, origin] =
                [&summary.workspace, &summary.origin].map(|path| path.to_string_lossy().into());
            let mut texts =
                [&summary.id, &summary.task, &workspace, &origin].into_iter().chain(&summary.flow);
            (self.status.is_empty()
                || self.status == summary.status.name()
                || (self.status == RunStatus::ATTENTION && attention.is_some()))
                && texts.any(|text| text.to_lowercase().contains(&words))
        })
    }
}

#[derive(Deserialize, IntoParams)]
pub struct EntryRange {
    /// The index of the first entry.
    from: Option<usize>,
    /// How many entries, up to 1,000, which is the default.
    limit: Option<usize>,
}

async fn read<T: Send + 'static>(
    app: &SharedState,
    RunAddress { id }: RunAddress,
    read_view: impl FnOnce(&mut RunView) -> Result<T> + Send + 'static,
) -> Result<T> {
    app.blocking(move |app| app.with_run(&id, read_view)).await
}

/// List the runs, newest first
#[utoipa::path(get, path = "/api/runs", operation_id = "list_runs", params(RunFilter),
    responses((status = OK, body = Vec<RunOverview>), (status = "4XX", body = ApiError)))]
pub async fn list(
    State(app): State<SharedState>,
    Query(filter): Query<RunFilter>,
) -> Result<Json<Vec<RunOverview>>> {
    app.blocking(move |app| {
        let matches = filter.predicate()?;
        Ok(Json(app.run_index().runs().into_iter().filter(|run| matches(run)).cloned().collect()))
    })
    .await
}

/// One run at a glance, with its changed files
#[utoipa::path(get, path = "/api/runs/{id}", operation_id = "get_run", params(RunAddress),
    responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn one(
    State(app): State<SharedState>,
    Path(address): Path<RunAddress>,
) -> Result<Json<RunOverview>> {
    read(&app, address, |view| {
        let mut run = view.run()?.clone();
        if AppState::is_controllable(&view.address) {
            let Summary { changed_files, changed_tests, .. } = view.history().summary()?;
            run.summary.changed_files = changed_files;
            run.summary.changed_tests = changed_tests;
        }
        Ok(Json(run))
    })
    .await
}

/// What was said and done, with each call beside its result
#[utoipa::path(get, path = "/api/runs/{id}/transcript", params(RunAddress, EntryRange),
    responses((status = OK, body = Vec<TranscriptEntry>), (status = "4XX", body = ApiError)))]
pub async fn transcript(
    State(app): State<SharedState>,
    Path(address): Path<RunAddress>,
    Query(EntryRange { from, limit }): Query<EntryRange>,
) -> Result<Json<Vec<TranscriptEntry>>> {
    let from = from.unwrap_or(0);
    let limit = limit.unwrap_or(MAX_ENTRIES);
    if limit > MAX_ENTRIES {
        return Err(ApiError::bad_request(format!(
            "`limit` may be {MAX_ENTRIES} at the most; go on with `from`"
        )));
    }
    read(&app, address, move |view| {
        Ok(Json(view.transcript.entries.iter().skip(from).take(limit).cloned().collect()))
    })
    .await
}

/// A flow's steps, or an agent's subagents and judges
#[utoipa::path(get, path = "/api/runs/{id}/steps", params(RunAddress),
    responses((status = OK, body = Vec<Step>), (status = "4XX", body = ApiError)))]
pub async fn steps(
    State(app): State<SharedState>,
    Path(address): Path<RunAddress>,
) -> Result<Json<Vec<Step>>> {
    read(&app, address, |view| Ok(Json(view.steps.all().to_vec()))).await
}

/// Context and spend after each reply
#[utoipa::path(get, path = "/api/runs/{id}/usage", operation_id = "usage", params(RunAddress),
    responses((status = OK, body = Vec<UsagePoint>), (status = "4XX", body = ApiError)))]
pub async fn usage_history(
    State(app): State<SharedState>,
    Path(address): Path<RunAddress>,
) -> Result<Json<Vec<UsagePoint>>> {
    read(&app, address, |view| Ok(Json(view.usage_history.points.clone()))).await
}

/// What language servers told the run and its agents
#[utoipa::path(get, path = "/api/runs/{id}/diagnostics", params(RunAddress),
    responses((status = OK, body = Vec<DiagnosticsNote>), (status = "4XX", body = ApiError)))]
pub async fn diagnostics(
    State(app): State<SharedState>,
    Path(address): Path<RunAddress>,
) -> Result<Json<Vec<DiagnosticsNote>>> {
    read(&app, address, |view| Ok(Json(view.diagnostics()))).await
}

/// What policies decided about the calls of the run and its agents
#[utoipa::path(get, path = "/api/runs/{id}/decisions", operation_id = "decisions", params(RunAddress),
    responses((status = OK, body = Vec<DecisionReport>), (status = "4XX", body = ApiError)))]
pub async fn decisions(
    State(app): State<SharedState>,
    Path(address): Path<RunAddress>,
) -> Result<Json<Vec<DecisionReport>>> {
    read(&app, address, |view| Ok(Json(view.decisions()))).await
}

/// The agent's changes, as a patch for `git apply`
#[utoipa::path(get, path = "/api/runs/{id}/diff", params(RunAddress),
    responses((status = OK, body = String, content_type = "text/x-diff"), (status = "4XX", body = ApiError)))]
pub async fn diff(State(app): State<SharedState>, Path(address): Path<RunAddress>) -> Result<Response> {
    read(&app, address, |view| {
        Ok(attachment(&format!("{}.diff", view.address), "text/x-diff", view.changes()?.patch))
    })
    .await
}

/// The page that `bogie show ID --html` prints
#[utoipa::path(get, path = "/api/runs/{id}/html", operation_id = "html", params(RunAddress),
    responses((status = OK, body = String, content_type = "text/html"), (status = "4XX", body = ApiError)))]
pub async fn page(State(app): State<SharedState>, Path(address): Path<RunAddress>) -> Result<Response> {
    read(&app, address, |view| {
        Ok(attachment(&format!("{}.html", view.address), "text/html; charset=utf-8", export::page(view)?))
    })
    .await
}
