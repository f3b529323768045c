//! Starting, steering, answering, stopping and resuming runs. Each is what the command of the same name does.

use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use bogie_harness::{Delivery, Error, Flows};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::serve::desk::{Desk, Shared};
use crate::serve::failure::{Failure, Result};
use crate::serve::story::Run;

const RULINGS: [&str; 3] = ["accept", "reject", "revise"];
const TO_LET_GO: Duration = Duration::from_secs(30);

#[derive(Deserialize, IntoParams)]
pub struct Id {
    /// The run's id.
    id: String,
}

/// Give `task` for one agent, or `flow` with its `input` or `args`.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Start {
    task: Option<String>,
    /// A flow's name or path.
    flow: Option<String>,
    /// The flow's input.
    #[schema(value_type = Option<Object>)]
    input: Option<Map<String, Value>>,
    /// The words of a command line, in the place of `input`.
    args: Vec<String>,
    /// A name for the run.
    id: Option<String>,
    /// Another folder than the served one.
    workspace: Option<String>,
    worktree: bool,
    settings: Settings,
}

/// Each is the flag of the same name, with `-` for `_`.
#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    model: Option<String>,
    base_url: Option<String>,
    role: Option<String>,
    check: Vec<String>,
    goal: Option<String>,
    protect: Vec<String>,
    max_turns: Option<u64>,
    max_tokens: Option<u64>,
    max_cost: Option<f64>,
    max_attempts: Option<u64>,
    max_agents: Option<u64>,
    timeout: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tell {
    message: String,
    /// Whether it waits until the agent has answered, instead of steering its next turn.
    #[serde(default)]
    after: bool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resume {
    /// What to tell the agent first.
    message: String,
    settings: Settings,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    /// The `key` of the question that is meant. If another is the oldest by now, nothing is recorded.
    key: Option<String>,
    /// One of the question's options, or at a gate `accept`, `reject` or `revise`.
    choice: Option<String>,
    /// The answer itself, or the comments that go with `revise`, `reject` or `no`.
    #[serde(default)]
    text: String,
    /// Whether the run goes on once it has no open question. It does by default.
    resume: Option<bool>,
}

impl Settings {
    /// Each value is joined to its flag, so none can be taken for another.
    fn flags(&self) -> Vec<String> {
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

impl Answer {
    /// What would be typed after `bogie answer ID`.
    fn words(&self) -> Result<String> {
        match (self.choice.as_deref(), self.text.trim()) {
            (None, words) | (Some(words), "") => Ok(words.into()),
            (Some(choice @ ("revise" | "reject" | "no")), comments) => Ok(format!("{choice}: {comments}")),
            (Some(choice), _) => Err(Failure::bad(format!(
                "`{choice}` takes no comments, and nobody would read them; clear them or choose another answer"
            ))),
        }
    }
}

fn current(desk: &Desk, id: &str) -> Result<Run> {
    desk.story(id, |story| Ok(story.run()?.clone()))
}

/// The run `id`, which must have ended, once its process has let go of it.
fn at_rest(desk: &Desk, id: &str) -> Result<Run> {
    let (history, began) = (desk.own_run(id)?, Instant::now());
    loop {
        let run = current(desk, id)?;
        if !history.is_live() && !run.is_running() {
            return Ok(run);
        }
        if run.is_running() || began.elapsed() > TO_LET_GO {
            return Err(Failure::conflict(format!(
                "the run `{id}` is still running; wait for it, or stop it"
            )));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A flow that cannot be opened is left for the run to refuse.
fn prepares(desk: &Desk, flow: &str, workspace: Option<String>) -> bool {
    let mut place = desk.place();
    place.workspace = place.workspace.map(|served| served.join(workspace.unwrap_or_default()));
    let opened = |flows: Flows| tokio::runtime::Handle::current().block_on(flows.open(flow));
    Flows::new(&desk.home, &place).and_then(opened).is_ok_and(|flow| flow.prepares())
}

fn untimely(error: Error) -> Failure {
    if matches!(error, Error::Refused(_)) { Failure::conflict(error) } else { error.into() }
}

async fn go_on(desk: &Shared, id: String, Resume { message, settings }: Resume) -> Result<Run> {
    desk.launcher.launch(&["resume"], &settings.flags(), &[&id, "-"], &message).await?;
    desk.work(move |desk| current(desk, &id)).await
}

/// Start a run, in a process that outlives the server
#[utoipa::path(post, path = "/api/runs", request_body = Start,
    responses((status = CREATED, body = Run), (status = "4XX", body = Failure)))]
pub async fn start(State(desk): State<Shared>, Json(start): Json<Start>) -> Result<(StatusCode, Json<Run>)> {
    let Start { task, flow, input, mut args, id, workspace, worktree, settings } = start;
    if let Some(id) = id.as_ref().filter(|id| desk.own_run(id).is_ok()) {
        return Err(Failure::conflict(format!("there is already a run `{id}`; choose another id")));
    }
    if let Some(flow) = flow.clone().filter(|_| input.is_some()) {
        let place = workspace.clone();
        if desk.work(move |desk| Ok(prepares(desk, &flow, place))).await? {
            return Err(Failure::bad("this flow reads its own words; give `args` in the place of `input`"));
        }
    }
    let mut flags = settings.flags();
    flags.extend(id.map(|id| format!("--id={id}")));
    flags.extend(workspace.map(|folder| format!("-C={folder}")));
    flags.extend(worktree.then(|| "--worktree".into()));
    let id = match (task, flow) {
        (Some(task), None) if input.is_none() && args.is_empty() => {
            desk.launcher.launch(&["run"], &flags, &["-"], &task).await?
        }
        (None, Some(flow)) if input.is_none() || args.is_empty() => {
            args.extend(input.map(|input| Value::from(input).to_string()));
            let words = Vec::from_iter([&flow].into_iter().chain(&args).map(String::as_str));
            desk.launcher.launch(&["flow", "run"], &flags, &words, "").await?
        }
        _ => return Err(Failure::bad("give either `task`, or `flow` with one of `input` and `args`")),
    };
    Ok((StatusCode::CREATED, Json(desk.work(move |desk| current(desk, &id)).await?)))
}

/// Send a message to a running agent
#[utoipa::path(post, path = "/api/runs/{id}/tell", params(Id), request_body = Tell,
    responses((status = OK, body = Run), (status = "4XX", body = Failure)))]
pub async fn tell(
    State(desk): State<Shared>,
    Path(Id { id }): Path<Id>,
    Json(Tell { message, after }): Json<Tell>,
) -> Result<Json<Run>> {
    if message.trim().is_empty() {
        return Err(Failure::bad("the message is empty"));
    }
    desk.work(move |desk| {
        let delivery = if after { Delivery::AfterAnswer } else { Delivery::NextTurn };
        desk.own_run(&id)?.tell(&message, delivery).map_err(untimely)?;
        current(desk, &id).map(Json)
    })
    .await
}

/// Cancel a run, and wait until it has ended
#[utoipa::path(post, path = "/api/runs/{id}/stop", params(Id),
    responses((status = OK, body = Run), (status = "4XX", body = Failure)))]
pub async fn stop(State(desk): State<Shared>, Path(Id { id }): Path<Id>) -> Result<Json<Run>> {
    desk.work(move |desk| {
        desk.own_run(&id)?.stop().map_err(untimely)?;
        current(desk, &id).map(Json)
    })
    .await
}

/// Go on with a run that has ended or was interrupted
#[utoipa::path(post, path = "/api/runs/{id}/resume", params(Id), request_body = Option<Resume>,
    responses((status = OK, body = Run), (status = "4XX", body = Failure)))]
pub async fn resume(
    State(desk): State<Shared>,
    Path(Id { id }): Path<Id>,
    resume: Option<Json<Resume>>,
) -> Result<Json<Run>> {
    let id = desk.work(move |desk| at_rest(desk, &id).map(|_| id)).await?;
    go_on(&desk, id, resume.unwrap_or_default().0).await.map(Json)
}

/// Answer a run's oldest open question
#[utoipa::path(post, path = "/api/runs/{id}/answer", params(Id), request_body = Answer,
    responses((status = OK, body = Run), (status = "4XX", body = Failure)))]
pub async fn answer(
    State(desk): State<Shared>,
    Path(Id { id }): Path<Id>,
    Json(answer): Json<Answer>,
) -> Result<Json<Run>> {
    let (words, resumes) = (answer.words()?, answer.resume != Some(false));
    let record = move |desk: &Desk| {
        let _pen = desk.pen();
        let run = at_rest(desk, &id)?;
        match (run.open_questions.first(), answer.key) {
            (None, _) => return Err(Failure::conflict(format!("the run `{id}` has no open question"))),
            (Some(oldest), Some(meant)) if oldest.key != meant => {
                return Err(Failure::conflict(
                    "that question has been answered, or an older one comes first",
                ));
            }
            (Some(oldest), _)
                if oldest.gate && answer.choice.is_some_and(|choice| !RULINGS.contains(&&*choice)) =>
            {
                return Err(Failure::bad("at a gate, `choice` is accept, reject or revise"));
            }
            _ => desk.own_run(&id)?.answer(&words)?,
        };
        current(desk, &id).map(|run| (id, run))
    };
    let (id, run) = desk.work(record).await?;
    if run.is_waiting() || !resumes {
        return Ok(Json(run));
    }
    let stuck = |failure: Failure| {
        Failure::conflict(format!("the answer is recorded, but the run cannot go on: {}", failure.error))
    };
    go_on(&desk, id, Resume::default()).await.map(Json).map_err(stuck)
}
