//! The dashboard's pages, as HTML that its script puts into the frame. `#/runs` in the browser is `/pages/runs` here.
//!
//! A page's root says with `data-follows` which run's changes make it stale, or `*` for any run's. A form says with
//! `data-api` which request it makes, and with `data-then` where to go afterwards. One that answers or destroys
//! something is `data-guarded`, as `clicks.js` explains. `data-draft` names a form's draft, if its request does not.

mod backlogs;
mod benchmarks;
mod editor;
mod flows;
mod forms;
mod lessons;
mod paging;
mod questions;
mod run;
mod runs;
mod tabs;

use axum::Router;
use axum::response::Html;
use axum::routing::{get, post};
use maud::Markup;

use super::error::Result;
use super::state::{AppState, SharedState};

type PageResult = Result<Html<String>>;

pub fn routes() -> Router<SharedState> {
    Router::new()
        .route("/pages/runs", get(runs::list))
        .route("/pages/runs/{address}", get(run::page))
        .route("/pages/new-run", get(runs::new))
        .route("/pages/new-backlog", get(backlogs::new))
        .route("/pages/questions", get(questions::page))
        .route("/pages/flows", get(flows::list))
        .route("/pages/flows/{name}", get(flows::one))
        .route("/pages/editor", get(editor::page))
        .route("/pages/preview", post(editor::preview))
        .route("/pages/lessons", get(lessons::page))
        .route("/pages/benchmarks", get(benchmarks::page))
}

async fn render_page(
    app: &SharedState,
    page: impl FnOnce(&AppState) -> Result<Markup> + Send + 'static,
) -> PageResult {
    app.blocking(|app| Ok(Html(page(app)?.into_string()))).await
}
