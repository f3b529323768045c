//! The lessons of the served repository, and the global ones.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use bogie_harness::without_keys;
use bogie_reflections::{Access, Lesson};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::serve::error::{ApiError, Result};
use crate::serve::state::{AppState, SharedState};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct LessonSearch {
    /// Only the lessons that match these words, best first.
    pub search: String,
}

#[derive(Deserialize, IntoParams)]
pub struct LessonId {
    /// The lesson's id.
    id: i64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Lesson)]
pub struct StoredLesson {
    /// The fields of `bogie reflections export`.
    #[serde(flatten)]
    #[schema(value_type = crate::serve::schemas::LessonFields)]
    pub lesson: Lesson,
    pub retired: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLesson {
    /// What to do, in up to 700 bytes.
    advice: String,
    /// The situation in which it applies.
    #[serde(default)]
    when: String,
    /// Up to 24 tasks or errors for which it matters, to find it by.
    #[serde(default)]
    examples: Vec<String>,
    /// Whether it is for every repository.
    #[serde(default)]
    global: bool,
}

impl From<Lesson> for StoredLesson {
    fn from(lesson: Lesson) -> Self {
        Self { retired: lesson.is_retired(), lesson }
    }
}

pub fn lessons(app: &AppState, LessonSearch { search }: &LessonSearch) -> Result<Vec<StoredLesson>> {
    let (mut store, scope) = bogie_harness::lessons(&app.home, &app.launch(), Access::Read)?;
    let found = match search.trim() {
        "" => store.list(Some(&scope)).map(|all| all.into_iter().rev().collect()),
        words => store.search_all(&scope, words),
    };
    Ok(found.map_err(ApiError::internal)?.into_iter().map(Into::into).collect())
}

/// List the lessons, newest first
#[utoipa::path(get, path = "/api/lessons", operation_id = "list_lessons", params(LessonSearch),
    responses((status = OK, body = Vec<StoredLesson>), (status = "4XX", body = ApiError)))]
pub async fn list(
    State(app): State<SharedState>,
    Query(search): Query<LessonSearch>,
) -> Result<Json<Vec<StoredLesson>>> {
    app.blocking(move |app| lessons(app, &search).map(Json)).await
}

/// Add a lesson of your own
#[utoipa::path(post, path = "/api/lessons", operation_id = "add_lesson", request_body = NewLesson,
    responses((status = CREATED, body = StoredLesson), (status = "4XX", body = ApiError)))]
pub async fn add(
    State(app): State<SharedState>,
    Json(NewLesson { advice, when, examples, global }): Json<NewLesson>,
) -> Result<(StatusCode, Json<StoredLesson>)> {
    app.blocking(move |app| {
        let (mut store, scope) = bogie_harness::lessons(&app.home, &app.launch(), Access::Write)?;
        let scope = if global { Lesson::GLOBAL } else { &scope };
        let mut lesson = Lesson::new(scope, &without_keys(&when), &without_keys(&advice));
        lesson.examples = examples.iter().map(|example| without_keys(example)).collect();
        let added =
            store.add([lesson.cleaned().map_err(ApiError::bad_request)?]).map_err(ApiError::internal)?.pop();
        Ok((StatusCode::CREATED, Json(added.ok_or_else(|| ApiError::internal("nothing was stored"))?.into())))
    })
    .await
}

/// Remove a lesson
#[utoipa::path(delete, path = "/api/lessons/{id}", operation_id = "forget_lesson", params(LessonId),
    responses((status = OK, body = StoredLesson), (status = "4XX", body = ApiError)))]
pub async fn forget(
    State(app): State<SharedState>,
    Path(LessonId { id }): Path<LessonId>,
) -> Result<Json<StoredLesson>> {
    app.blocking(move |app| {
        let (mut store, scope) = bogie_harness::lessons(&app.home, &app.launch(), Access::Write)?;
        let is_here = |lesson: &Lesson| [&*scope, Lesson::GLOBAL].contains(&&*lesson.scope);
        let lesson = store.get(id).map_err(ApiError::internal)?.filter(is_here);
        let lesson = lesson.ok_or_else(|| ApiError::not_found(format!("there is no lesson {id} here")))?;
        store.forget(&[id]).map_err(ApiError::internal)?;
        Ok(Json(lesson.into()))
    })
    .await
}
