//! The routes that answer a run's question, or abandon the run in the place of an answer.

use axum::Json;
use axum::extract::{Path, State};
use serde::Deserialize;
use utoipa::ToSchema;

use super::control::{RunId, current_overview, resume_after_answer, wait_until_released};
use crate::serve::error::{ApiError, Result};
use crate::serve::run_view::{Question, RunOverview};
use crate::serve::state::{AppState, SharedState};

const GATE_CHOICES: [&str; 3] = ["accept", "reject", "revise"];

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

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AbandonRequest {
    /// The `key` of the question that the run waits on. If it waits on another by now, it is left as it is.
    key: Option<String>,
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

/// Refuses a request about the question `key`, unless that is the `oldest` open one.
fn expect_key(oldest: Option<&Question>, key: Option<&str>) -> Result<()> {
    if key.is_none_or(|key| oldest.is_some_and(|oldest| oldest.key == key)) {
        return Ok(());
    }
    Err(ApiError::conflict("that question has been answered or has changed, or an older one comes first"))
}

/// Answer a run's oldest open question
#[utoipa::path(post, path = "/api/runs/{id}/answer", params(RunId), request_body = AnswerRequest,
    responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn answer(
    State(app): State<SharedState>,
    Path(RunId { id }): Path<RunId>,
    Json(AnswerRequest { key, choice, text, resume }): Json<AnswerRequest>,
) -> Result<Json<RunOverview>> {
    let words = as_typed(choice.as_deref(), &text)?;
    let record = move |app: &AppState| {
        let _write_guard = app.lock_writes();
        wait_until_released(app, &id)?;
        app.controllable_run(&id)?.answer_if(&words, |state| {
            let open = Question::open_in(state);
            let oldest = open
                .first()
                .ok_or_else(|| ApiError::conflict(format!("the run `{id}` has no open question")))?;
            expect_key(Some(oldest), key.as_deref())?;
            if oldest.gate && choice.is_some_and(|choice| !GATE_CHOICES.contains(&&*choice)) {
                return Err(ApiError::bad_request("at a gate, `choice` is accept, reject or revise"));
            }
            Ok(())
        })?;
        current_overview(app, &id).map(|run| (id, run))
    };
    let (id, run) = app.blocking(record).await?;
    if run.is_waiting() || resume == Some(false) {
        return Ok(Json(run));
    }
    resume_after_answer(&app, id).await.map(Json)
}

/// Abandon a run that waits for an answer
///
/// The run becomes `cancelled`, and its questions are closed with no answer. It can still be resumed.
#[utoipa::path(post, path = "/api/runs/{id}/abandon", params(RunId), request_body = Option<AbandonRequest>,
    responses((status = OK, body = RunOverview), (status = "4XX", body = ApiError)))]
pub async fn abandon(
    State(app): State<SharedState>,
    Path(RunId { id }): Path<RunId>,
    request: Option<Json<AbandonRequest>>,
) -> Result<Json<RunOverview>> {
    let Json(AbandonRequest { key }) = request.unwrap_or_default();
    app.blocking(move |app| {
        let _write_guard = app.lock_writes();
        let run = wait_until_released(app, &id)?;
        if !run.is_waiting() && !run.is_answered() {
            return Err(ApiError::conflict(format!("the run `{id}` does not wait for an answer")));
        }
        let check = |state: &_| expect_key(Question::open_in(state).first(), key.as_deref());
        app.controllable_run(&id)?.abandon_if(check)?;
        current_overview(app, &id).map(Json)
    })
    .await
}
