//! The routes that start, steer, answer, stop and resume runs. Each does what the command of the same name
//! does.

use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use bogie_harness::{Delivery, Error, Flows};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::serve::error::{ApiError, Result};
use crate::serve::run_view::RunOverview;
use crate::serve::state::{AppState, SharedState};

const GATE_CHOICES: [&str; 3] = ["accept", "reject", "revise"];
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize, IntoParams)]
pub struct RunId {
    /// The run's id.
    id: String,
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

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TellRequest {
    message: String,
    /// Whether the message waits until the agent has answered, instead of steering its next turn.
    #[serde(default)]
    after: bool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResumeRequest {
    /// What to tell the agent first.
    message: String,
    settings: RunSettings,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerRequest {
    /// The `key` of the question to answer. If that is not the oldest open question, nothing is recorded.
    key: Option<String>,
    /// One of the question's options, or at a gate `accept`, `reject` or `revise`.
    choice: Option<String>,
    /// The answer itself, or the comments that go with `revise`, `reject` or `no`.
    #[serde(default)]
    text: String,
    /// Whether the run goes on once it has no open question. It does by default.
    resume: Option<bool>,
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

/// Returns a `choice` and its `text` as they would be typed after `bogie answer ID`.
pub(super) fn as_typed(choice: Option<&str>, text: &str) -> Result<String> {
    match (choice, text.trim()) {
        (None, words) | (Some(words), "") => Ok(words.into()),
        (Some(choice @ ("revise" | "reject" | "no")), comments) => Ok(format!("{choice}: {comments}")),
        (Some(choice), _) => Err(ApiError::bad_request(format!(
            "`{choice}` takes no comments, and nobody would read them; clear them or choose another answer"
        ))),
    }
}

pub(super) fn current_overview(app: &AppState, id: &str) -> Result<RunOverview> {
    app.with_run(id, |view| Ok(view.run()?.clone()))
}

/// Waits until the process of the ended run `id` has released it, and returns the run. A run that is still
/// running is a conflict.
fn wait_until_released(app: &AppState, id: &str) -> Result<RunOverview> {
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
    launch.workspace = launch.workspace.map(|served| served.join(workspace.unwrap_or_default()));
    let opened = |flows: Flows| tokio::runtime::Handle::current().block_on(flows.open(flow));
    Flows::new(&app.home, &launch).and_then(opened).is_ok_and(|flow| flow.prepares())
}

fn refusal_as_conflict(error: Error) -> ApiError {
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
        flags.push(format!("-C={folder}"));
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

/// Cancel a run, and wait until it has ended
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

/// Answer a run's oldest open question
#[utoipa::path(post, path = "/api/runs/{id}/answer", params(RunId), request_body = AnswerRequest,
    responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn answer(
    State(app): State<SharedState>,
    Path(RunId { id }): Path<RunId>,
    Json(answer): Json<AnswerRequest>,
) -> Result<Json<RunOverview>> {
    let words = as_typed(answer.choice.as_deref(), &answer.text)?;
    let resumes = answer.resume != Some(false);
    let record = move |app: &AppState| {
        let _write_guard = app.lock_writes();
        let run = wait_until_released(app, &id)?;
        match (run.open_questions.first(), answer.key) {
            (None, _) => return Err(ApiError::conflict(format!("the run `{id}` has no open question"))),
            (Some(oldest), Some(meant)) if oldest.key != meant => {
                return Err(ApiError::conflict(
                    "that question has been answered, or an older one comes first",
                ));
            }
            (Some(oldest), _)
                if oldest.gate && answer.choice.is_some_and(|choice| !GATE_CHOICES.contains(&&*choice)) =>
            {
                return Err(ApiError::bad_request("at a gate, `choice` is accept, reject or revise"));
            }
            _ => app.controllable_run(&id)?.answer(&words)?,
        };
        current_overview(app, &id).map(|run| (id, run))
    };
    let (id, run) = app.blocking(record).await?;
    if run.is_waiting() || !resumes {
        return Ok(Json(run));
    }
    resume_after_answer(&app, id).await.map(Json)
}

pub(super) async fn resume_after_answer(app: &SharedState, id: String) -> Result<RunOverview> {
    let cannot_resume = |failure: ApiError| {
        ApiError::conflict(format!("the answer is recorded, but the run cannot go on: {}", failure.error))
    };
    resume_run(app, id, ResumeRequest::default()).await.map_err(cannot_resume)
}
