//! Listing, checking, exporting, importing and editing flows.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::attachment;
use crate::serve::catalogue::{Catalogue, Flow, Text};
use crate::serve::desk::Shared;
use crate::serve::failure::{Failure, Result};

#[derive(Deserialize, IntoParams)]
pub struct Name {
    /// The flow's name.
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    source: String,
    /// That of the text which was edited. If the file has changed since, it is left as it is.
    revision: String,
}

/// List the built-in flows, yours and the repository's
#[utoipa::path(get, path = "/api/flows", operation_id = "list_flows",
    responses((status = OK, body = Vec<Flow>), (status = "4XX", body = Failure)))]
pub async fn list(State(desk): State<Shared>) -> Result<Json<Vec<Flow>>> {
    desk.work(|desk| Ok(Json(Catalogue::new(desk)?.all()))).await
}

/// One flow
#[utoipa::path(get, path = "/api/flows/{name}", operation_id = "get_flow", params(Name),
    responses((status = OK, body = Flow), (status = "4XX", body = Failure)))]
pub async fn one(State(desk): State<Shared>, Path(Name { name }): Path<Name>) -> Result<Json<Flow>> {
    desk.work(move |desk| Catalogue::new(desk)?.get(&name).map(Json)).await
}

/// Export a flow's file
#[utoipa::path(get, path = "/api/flows/{name}/file", operation_id = "export_flow", params(Name),
    responses((status = OK, body = String, content_type = "text/plain"), (status = "4XX", body = Failure)))]
pub async fn export(State(desk): State<Shared>, Path(Name { name }): Path<Name>) -> Result<Response> {
    let flow = desk.work(move |desk| Catalogue::new(desk)?.get(&name)).await?;
    Ok(attachment(&flow.file, "text/plain; charset=utf-8", flow.source))
}

/// Import a flow into the repository's `.bogie/flows`
///
/// A name that is taken gets 409, and a flow with a problem 400. Nothing is ever overwritten.
#[utoipa::path(post, path = "/api/flows", operation_id = "import_flow", request_body = Text,
    responses((status = CREATED, body = Flow), (status = "4XX", body = Failure)))]
pub async fn import(State(desk): State<Shared>, Json(text): Json<Text>) -> Result<(StatusCode, Json<Flow>)> {
    desk.work(move |desk| Ok((StatusCode::CREATED, Json(Catalogue::new(desk)?.save(&text, None)?)))).await
}

/// Save an edit of a flow
#[utoipa::path(put, path = "/api/flows/{name}", operation_id = "edit_flow", params(Name), request_body = Edit,
    responses((status = OK, body = Flow), (status = "4XX", body = Failure)))]
pub async fn edit(
    State(desk): State<Shared>,
    Path(Name { name }): Path<Name>,
    Json(Edit { source, revision }): Json<Edit>,
) -> Result<Json<Flow>> {
    desk.work(move |desk| {
        let catalogue = Catalogue::new(desk)?;
        catalogue.save(&Text { file: catalogue.get(&name)?.file, source }, Some(&revision)).map(Json)
    })
    .await
}

/// Check a flow's text without storing it
#[utoipa::path(post, path = "/api/flow-checks", operation_id = "check_flow", request_body = Text,
    responses((status = OK, body = Flow), (status = "4XX", body = Failure)))]
pub async fn check(State(desk): State<Shared>, Json(text): Json<Text>) -> Result<Json<Flow>> {
    desk.work(move |desk| Catalogue::new(desk)?.check(&text).map(Json)).await
}
