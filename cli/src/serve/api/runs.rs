//! Looking at runs.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use bogie_harness::Summary;
use serde::Deserialize;
use utoipa::IntoParams;

use super::attachment;
use crate::serve::desk::{Desk, Shared};
use crate::serve::export;
use crate::serve::failure::{Failure, Result};
use crate::serve::story::{Diagnostics, Entry, Point, Ruled, Run, Step, Story};

const MOST_ENTRIES: usize = 1000;

#[derive(Deserialize, IntoParams)]
pub struct Address {
    /// A run's id, or `ID%2FAGENT` for an agent that it started, or the `run` of a benchmark's attempt.
    pub id: String,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Only runs with this status.
    pub status: String,
    /// Only runs whose id, task, flow or workspace holds these words.
    pub search: String,
}

impl Filter {
    pub const STATUSES: [&str; 8] =
        ["running", "waiting", "complete", "failed", "blocked", "exhausted", "cancelled", "interrupted"];

    pub fn test(&self) -> Result<impl Fn(&Run) -> bool> {
        if !self.status.is_empty() && !Self::STATUSES.contains(&&*self.status) {
            return Err(Failure::bad(format!(
                "unknown status; {}",
                bogie_rail::suggest(&self.status, Self::STATUSES)
            )));
        }
        let words = self.search.trim().to_lowercase();
        Ok(move |Run { summary, .. }: &Run| {
            let workspace = summary.workspace.to_string_lossy().into();
            let mut texts = [&summary.id, &summary.task, &workspace].into_iter().chain(&summary.flow);
            (self.status.is_empty() || self.status == summary.status)
                && texts.any(|text| text.to_lowercase().contains(&words))
        })
    }
}

#[derive(Deserialize, IntoParams)]
pub struct Window {
    /// The index of the first entry.
    from: Option<usize>,
    /// How many entries, up to 1,000, which is the default.
    limit: Option<usize>,
}

async fn read<T: Send + 'static>(
    desk: &Shared,
    Address { id }: Address,
    look: impl FnOnce(&mut Story) -> Result<T> + Send + 'static,
) -> Result<T> {
    desk.work(move |desk| desk.story(&id, look)).await
}

/// List the runs, newest first
#[utoipa::path(get, path = "/api/runs", operation_id = "list_runs", params(Filter),
    responses((status = OK, body = Vec<Run>), (status = "4XX", body = Failure)))]
pub async fn list(State(desk): State<Shared>, Query(filter): Query<Filter>) -> Result<Json<Vec<Run>>> {
    desk.work(move |desk| {
        let test = filter.test()?;
        Ok(Json(desk.board().runs().into_iter().filter(|run| test(run)).cloned().collect()))
    })
    .await
}

/// One run at a glance, with its changed files
#[utoipa::path(get, path = "/api/runs/{id}", operation_id = "get_run", params(Address),
    responses((status = OK, body = Run), (status = "4XX", body = Failure)))]
pub async fn one(State(desk): State<Shared>, Path(address): Path<Address>) -> Result<Json<Run>> {
    read(&desk, address, |story| {
        let mut run = story.run()?.clone();
        if Desk::is_own(&story.address) {
            let Summary { changed_files, changed_tests, .. } = story.history().summary()?;
            (run.summary.changed_files, run.summary.changed_tests) = (changed_files, changed_tests);
        }
        Ok(Json(run))
    })
    .await
}

/// What was said and done, with each call beside its result
#[utoipa::path(get, path = "/api/runs/{id}/transcript", params(Address, Window),
    responses((status = OK, body = Vec<Entry>), (status = "4XX", body = Failure)))]
pub async fn transcript(
    State(desk): State<Shared>,
    Path(address): Path<Address>,
    Query(Window { from, limit }): Query<Window>,
) -> Result<Json<Vec<Entry>>> {
    let (from, limit) = (from.unwrap_or(0), limit.unwrap_or(MOST_ENTRIES));
    if limit > MOST_ENTRIES {
        return Err(Failure::bad(format!("`limit` may be {MOST_ENTRIES} at the most; go on with `from`")));
    }
    read(&desk, address, move |story| {
        Ok(Json(story.transcript.entries.iter().skip(from).take(limit).cloned().collect()))
    })
    .await
}

/// A flow's steps, or an agent's subagents and judges
#[utoipa::path(get, path = "/api/runs/{id}/steps", params(Address),
    responses((status = OK, body = Vec<Step>), (status = "4XX", body = Failure)))]
pub async fn steps(State(desk): State<Shared>, Path(address): Path<Address>) -> Result<Json<Vec<Step>>> {
    read(&desk, address, |story| Ok(Json(story.steps.all().to_vec()))).await
}

/// Context and spend after each reply
#[utoipa::path(get, path = "/api/runs/{id}/usage", operation_id = "usage", params(Address),
    responses((status = OK, body = Vec<Point>), (status = "4XX", body = Failure)))]
pub async fn course(State(desk): State<Shared>, Path(address): Path<Address>) -> Result<Json<Vec<Point>>> {
    read(&desk, address, |story| Ok(Json(story.course.points.clone()))).await
}

/// What language servers told the run and its agents
#[utoipa::path(get, path = "/api/runs/{id}/diagnostics", params(Address),
    responses((status = OK, body = Vec<Diagnostics>), (status = "4XX", body = Failure)))]
pub async fn diagnostics(
    State(desk): State<Shared>,
    Path(address): Path<Address>,
) -> Result<Json<Vec<Diagnostics>>> {
    read(&desk, address, |story| Ok(Json(story.diagnostics()))).await
}

/// What policies decided about the calls of the run and its agents
#[utoipa::path(get, path = "/api/runs/{id}/decisions", operation_id = "decisions", params(Address),
    responses((status = OK, body = Vec<Ruled>), (status = "4XX", body = Failure)))]
pub async fn rulings(State(desk): State<Shared>, Path(address): Path<Address>) -> Result<Json<Vec<Ruled>>> {
    read(&desk, address, |story| Ok(Json(story.rulings()))).await
}

/// The agent's changes, as a patch for `git apply`
#[utoipa::path(get, path = "/api/runs/{id}/diff", params(Address),
    responses((status = OK, body = String, content_type = "text/x-diff"), (status = "4XX", body = Failure)))]
pub async fn diff(State(desk): State<Shared>, Path(address): Path<Address>) -> Result<Response> {
    read(&desk, address, |story| {
        Ok(attachment(&format!("{}.diff", story.address), "text/x-diff", story.changes()?.patch))
    })
    .await
}

/// The page that `bogie show ID --html` prints
#[utoipa::path(get, path = "/api/runs/{id}/html", operation_id = "html", params(Address),
    responses((status = OK, body = String, content_type = "text/html"), (status = "4XX", body = Failure)))]
pub async fn page(State(desk): State<Shared>, Path(address): Path<Address>) -> Result<Response> {
    read(&desk, address, |story| {
        Ok(attachment(&format!("{}.html", story.address), "text/html; charset=utf-8", export::page(story)?))
    })
    .await
}
