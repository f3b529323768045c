//! The routes that start, stop and resume runs. Each does what the command of the same name does.

use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use bogie_harness::{Error, Flows};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::serve::error::{ApiError, Result};
use crate::serve::run_view::RunOverview;
use crate::serve::state::{AppState, SharedState, expand_home};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize, IntoParams)]
pub struct RunId {
    /// The run's id.
    pub id: String,
}

/// Give `task` for one agent, or `flow` with its `input` or `args`.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartRequest {
    task: Option<String>,
    /// A flow's name or path.
    flow: Option<String>,
    /// The flow's input.
    #[schema(value_type = Option<Object>)]
    input: Option<Map<String, Value>>,
    /// The flow's command-line arguments, in the place of `input`.
    args: Vec<String>,
    /// A name for the run.
    id: Option<String>,
    /// The folder to work in, if it is not the served one.
    workspace: Option<String>,
    worktree: bool,
    settings: RunSettings,
}

/// A run's settings. Each field is the command-line flag of the same name, with `-` for `_`.
#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunSettings {
    model: Option<String>,
    base_url: Option<String>,
    role: Option<String>,
    check: Vec<String>,
    goal: Option<String>,
    protect: Vec<String>,
    protect_existing: Vec<String>,
    max_turns: Option<u64>,
    max_tokens: Option<u64>,
    max_cost: Option<f64>,
    max_attempts: Option<u64>,
    max_agents: Option<u64>,
    timeout: Option<String>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResumeRequest {
    /// What to tell the agent first.
    message: String,
    settings: RunSettings,
}

impl RunSettings {
    /// Returns the settings as `--NAME=VALUE`. The `=` keeps a value from being read as another flag.
    pub(super) fn flags(&self) -> Vec<String> {
        let Value::Object(fields) = serde_json::json!(self) else { return Vec::new() };
        let flags = fields.into_iter().flat_map(|(name, value)| {
            let values = match value {
                Value::Null => Vec::new(),
                Value::Array(values) => values,
                one => vec![one],
            };
            let word = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
            values.into_iter().map(move |value| format!("--{}={}", name.replace('_', "-"), word(value)))
        });
        flags.collect()
    }
}

pub(super) fn current_overview(app: &AppState, id: &str) -> Result<RunOverview> {
    app.with_run(id, |view| Ok(view.run()?.clone()))
}

/// Waits until the process of the ended run `id` has released it, and returns the run. A run that is still
/// running is a conflict.
pub(super) fn wait_until_released(app: &AppState, id: &str) -> Result<RunOverview> {
    let history = app.controllable_run(id)?;
    let began = Instant::now();
    loop {
        let run = current_overview(app, id)?;
        if !history.is_live() && !run.is_running() {
            return Ok(run);
        }
        if run.is_running() || began.elapsed() > RELEASE_TIMEOUT {
            return Err(ApiError::conflict(format!(
                "the run `{id}` is still running; wait for it, or stop it"
            )));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// True if `flow` parses its own arguments. False if it cannot be opened: starting the run then reports why.
fn parses_own_args(app: &AppState, flow: &str, workspace: Option<String>) -> bool {
    let mut launch = app.launch();
    launch.workspace = Some(app.folder(workspace.as_deref()));
    let opened = |flows: Flows| tokio::runtime::Handle::current().block_on(flows.open(flow));
    Flows::new(&app.home, &launch).and_then(opened).is_ok_and(|flow| flow.prepares())
}

pub(super) fn refusal_as_conflict(error: Error) -> ApiError {
    if error.is_refusal() { ApiError::conflict(error) } else { error.into() }
}

async fn resume_run(
    app: &SharedState,
    id: String,
    ResumeRequest { message, settings }: ResumeRequest,
) -> Result<RunOverview> {
    app.launcher.launch(&["resume"], &settings.flags(), &[&id, "-"], &message).await?;
    app.blocking(move |app| current_overview(app, &id)).await
}

/// Start a run, in a process that outlives the server
#[utoipa::path(post, path = "/api/runs", request_body = StartRequest,
    responses((status = CREATED, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn start(
    State(app): State<SharedState>,
    Json(start): Json<StartRequest>,
) -> Result<(StatusCode, Json<RunOverview>)> {
    let StartRequest { task, flow, input, mut args, id, workspace, worktree, settings } = start;
    let flow = flow.map(|flow| expand_home(&flow).display().to_string());
    if let Some(id) = id.as_ref().filter(|id| app.controllable_run(id).is_ok()) {
        return Err(ApiError::conflict(format!("there is already a run `{id}`; choose another id")));
    }
    if let Some(flow) = flow.clone().filter(|_| input.is_some()) {
        let folder = workspace.clone();
        if app.blocking(move |app| Ok(parses_own_args(app, &flow, folder))).await? {
            return Err(ApiError::bad_request(
                "this flow reads its own words; give `args` in the place of `input`",
            ));
        }
    }
    let mut flags = settings.flags();
    if let Some(id) = id {
        flags.push(format!("--id={id}"));
    }
    if let Some(folder) = workspace {
        flags.push(format!("-C={}", expand_home(&folder).display()));
    }
    if worktree {
        flags.push("--worktree".into());
    }
    let id = match (task, flow) {
        (Some(task), None) if input.is_none() && args.is_empty() => {
            app.launcher.launch(&["run"], &flags, &["-"], &task).await?
        }
        (None, Some(flow)) if input.is_none() || args.is_empty() => {
            args.extend(input.map(|input| Value::from(input).to_string()));
            let words = Vec::from_iter([&flow].into_iter().chain(&args).map(String::as_str));
            app.launcher.launch(&["flow", "run"], &flags, &words, "").await?
        }
        _ => {
            return Err(ApiError::bad_request(
                "give either `task`, or `flow` with one of `input` and `args`",
            ));
        }
    };
    Ok((StatusCode::CREATED, Json(app.blocking(move |app| current_overview(app, &id)).await?)))
}

/// Cancel a run, and wait until it has ended
///
/// A run that waits for an answer is abandoned.
#[utoipa::path(post, path = "/api/runs/{id}/stop", params(RunId),
    responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn stop(
    State(app): State<SharedState>,
    Path(RunId { id }): Path<RunId>,
) -> Result<Json<RunOverview>> {
    app.blocking(move |app| {
        app.controllable_run(&id)?.stop().map_err(refusal_as_conflict)?;
        current_overview(app, &id).map(Json)
    })
    .await
}

/// Go on with a run that has ended or was interrupted
#[utoipa::path(post, path = "/api/runs/{id}/resume", params(RunId), request_body = Option<ResumeRequest>,
    responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn resume(
    State(app): State<SharedState>,
    Path(RunId { id }): Path<RunId>,
    resume: Option<Json<ResumeRequest>>,
) -> Result<Json<RunOverview>> {
    let id = app.blocking(move |app| wait_until_released(app, &id).map(|_| id)).await?;
    resume_run(&app, id, resume.unwrap_or_default().0).await.map(Json)
}

pub(super) async fn resume_after_answer(app: &SharedState, id: String) -> Result<RunOverview> {
    let cannot_resume = |failure: ApiError| {
        ApiError::conflict(format!("the answer is recorded, but the run cannot go on: {}", failure.error))
    };
    resume_run(app, id, ResumeRequest::default()).await.map_err(cannot_resume)
}
