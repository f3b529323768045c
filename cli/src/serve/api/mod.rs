//! The HTTP API. Its OpenAPI document is made from the same declarations as its routes.

mod backlogs;
mod benchmarks;
mod control;
mod events;
mod flows;
mod lessons;
mod messages;
mod questions;
mod runs;

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::state::SharedState;
pub use lessons::{LessonSearch, lessons};
pub use runs::RunFilter;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Bogie",
        description = "Look at runs, flows, lessons and benchmarks, and start, steer, answer and stop runs.",
    ),
    security(("token" = [])),
)]
struct ApiDoc;

pub fn routes() -> Router<SharedState> {
    let (routes, mut document) = OpenApiRouter::with_openapi(ApiDoc::openapi())
        .routes(routes!(runs::list, control::start))
        .routes(routes!(runs::one))
        .routes(routes!(runs::transcript))
        .routes(routes!(runs::steps))
        .routes(routes!(runs::usage_history))
        .routes(routes!(runs::diagnostics))
        .routes(routes!(runs::decisions))
        .routes(routes!(runs::diff))
        .routes(routes!(runs::page))
        .routes(routes!(messages::tell))
        .routes(routes!(messages::list))
        .routes(routes!(messages::withdraw))
        .routes(routes!(control::stop))
        .routes(routes!(control::resume))
        .routes(routes!(questions::answer))
        .routes(routes!(questions::abandon))
        .routes(routes!(backlogs::start))
        .routes(routes!(backlogs::answer))
        .routes(routes!(backlogs::retry))
        .routes(routes!(backlogs::diff))
        .routes(routes!(events::of_all))
        .routes(routes!(events::of_run))
        .routes(routes!(flows::list, flows::import))
        .routes(routes!(flows::one, flows::edit))
        .routes(routes!(flows::export))
        .routes(routes!(flows::archive))
        .routes(routes!(flows::check))
        .routes(routes!(lessons::list, lessons::add))
        .routes(routes!(lessons::forget))
        .routes(routes!(benchmarks::list))
        .routes(routes!(benchmarks::one))
        .split_for_parts();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    routes.route("/api/openapi.json", axum::routing::get(async move || Json(document)))
}

/// Makes a response that a browser downloads as the file `name`, instead of showing it.
fn attachment(name: &str, kind: &'static str, body: impl IntoResponse) -> Response {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "-");
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(CONTENT_TYPE, kind)], [(CONTENT_DISPOSITION, disposition)], body).into_response()
}
