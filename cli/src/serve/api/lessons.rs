//! The lessons of the served repository, and the global ones.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use bogie_harness::without_keys;
use bogie_reflections::{Access, Lesson};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::serve::desk::{Desk, Shared};
use crate::serve::failure::{Failure, Result};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Only the lessons that match these words, best first.
    pub search: String,
}

#[derive(Deserialize, IntoParams)]
pub struct Id {
    /// The lesson's id.
    id: i64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Lesson)]
pub struct Kept {
    /// The fields of `bogie reflections export`.
    #[serde(flatten)]
    #[schema(value_type = crate::serve::shapes::LessonFields)]
    pub lesson: Lesson,
    pub retired: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Advice {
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

impl From<Lesson> for Kept {
    fn from(lesson: Lesson) -> Self {
        Self { retired: lesson.is_retired(), lesson }
    }
}

pub fn lessons(desk: &Desk, Search { search }: &Search) -> Result<Vec<Kept>> {
    let (mut store, scope) = bogie_harness::lessons(&desk.home, &desk.place(), Access::Read)?;
    let found = match search.trim() {
        "" => store.list(Some(&scope)).map(|all| all.into_iter().rev().collect()),
        words => store.search(&scope, words),
    };
    Ok(found.map_err(Failure::machine)?.into_iter().map(Into::into).collect())
}

/// List the lessons, newest first
#[utoipa::path(get, path = "/api/lessons", operation_id = "list_lessons", params(Search),
    responses((status = OK, body = Vec<Kept>), (status = "4XX", body = Failure)))]
pub async fn list(State(desk): State<Shared>, Query(search): Query<Search>) -> Result<Json<Vec<Kept>>> {
    desk.work(move |desk| lessons(desk, &search).map(Json)).await
}

/// Add a lesson of your own
#[utoipa::path(post, path = "/api/lessons", operation_id = "add_lesson", request_body = Advice,
    responses((status = CREATED, body = Kept), (status = "4XX", body = Failure)))]
pub async fn add(
    State(desk): State<Shared>,
    Json(Advice { advice, when, examples, global }): Json<Advice>,
) -> Result<(StatusCode, Json<Kept>)> {
    desk.work(move |desk| {
        let (mut store, scope) = bogie_harness::lessons(&desk.home, &desk.place(), Access::Write)?;
        let scope = if global { Lesson::GLOBAL } else { &scope };
        let mut lesson = Lesson::new(scope, &without_keys(&when), &without_keys(&advice));
        lesson.examples = examples.iter().map(|example| without_keys(example)).collect();
        let added = store.add([lesson.cleaned().map_err(Failure::bad)?]).map_err(Failure::machine)?.pop();
        Ok((StatusCode::CREATED, Json(added.ok_or_else(|| Failure::machine("nothing was stored"))?.into())))
    })
    .await
}

/// Remove a lesson
#[utoipa::path(delete, path = "/api/lessons/{id}", operation_id = "forget_lesson", params(Id),
    responses((status = OK, body = Kept), (status = "4XX", body = Failure)))]
pub async fn forget(State(desk): State<Shared>, Path(Id { id }): Path<Id>) -> Result<Json<Kept>> {
    desk.work(move |desk| {
        let (mut store, scope) = bogie_harness::lessons(&desk.home, &desk.place(), Access::Write)?;
        let is_here = |lesson: &Lesson| [&*scope, Lesson::GLOBAL].contains(&&*lesson.scope);
        let lesson = store.get(id).map_err(Failure::machine)?.filter(is_here);
        let lesson = lesson.ok_or_else(|| Failure::missing(format!("there is no lesson {id} here")))?;
        store.forget(&[id]).map_err(Failure::machine)?;
        Ok(Json(lesson.into()))
    })
    .await
}
