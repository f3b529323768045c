//! Listing, checking, exporting, importing and editing flows.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::attachment;
use crate::serve::catalogue::{FlowCatalogue, FlowInfo, FlowSource};
use crate::serve::error::{ApiError, Result};
use crate::serve::run_view::now;
use crate::serve::state::SharedState;

#[derive(Deserialize, IntoParams)]
pub struct FlowName {
    /// The flow's name.
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EditRequest {
    source: String,
    /// The revision of the text that was edited. If the file has changed since, it is left as it is.
    revision: String,
}

/// List the built-in flows, yours and the repository's
#[utoipa::path(get, path = "/api/flows", operation_id = "list_flows",
    responses((status = OK, body = Vec<FlowInfo>), (status = "4XX", body = ApiError)))]
pub async fn list(State(app): State<SharedState>) -> Result<Json<Vec<FlowInfo>>> {
    app.blocking(|app| Ok(Json(FlowCatalogue::new(app)?.all()))).await
}

/// One flow
#[utoipa::path(get, path = "/api/flows/{name}", operation_id = "get_flow", params(FlowName),
    responses((status = OK, body = FlowInfo), (status = "4XX", body = ApiError)))]
pub async fn one(
    State(app): State<SharedState>,
    Path(FlowName { name }): Path<FlowName>,
) -> Result<Json<FlowInfo>> {
    app.blocking(move |app| FlowCatalogue::new(app)?.get(&name).map(Json)).await
}

/// Export a flow's file
#[utoipa::path(get, path = "/api/flows/{name}/file", operation_id = "export_flow", params(FlowName),
    responses((status = OK, body = String, content_type = "text/plain"), (status = "4XX", body = ApiError)))]
pub async fn export(
    State(app): State<SharedState>,
    Path(FlowName { name }): Path<FlowName>,
) -> Result<Response> {
    let flow = app.blocking(move |app| FlowCatalogue::new(app)?.get(&name)).await?;
    Ok(attachment(&flow.file, "text/plain; charset=utf-8", flow.source))
}

/// Export a flow with the files that it needs, as a tar archive
///
/// Those are the files that a script imports, and the flows that a graph calls by path or finds beside itself.
#[utoipa::path(get, path = "/api/flows/{name}/archive", operation_id = "export_flow_archive", params(FlowName),
    responses((status = OK, body = String, content_type = "application/x-tar"), (status = "4XX", body = ApiError)))]
pub async fn archive(
    State(app): State<SharedState>,
    Path(FlowName { name }): Path<FlowName>,
) -> Result<Response> {
    app.blocking(move |app| {
        let catalogue = FlowCatalogue::new(app)?;
        let flow = catalogue.get(&name)?;
        let mut archive = tar::Builder::new(Vec::new());
        for (path, text) in catalogue.files(&flow)? {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(now() / 1000);
            archive.append_data(&mut header, path, text.as_bytes()).map_err(ApiError::internal)?;
        }
        let bytes = archive.into_inner().map_err(ApiError::internal)?;
        Ok(attachment(&format!("{}.tar", flow.name), "application/x-tar", bytes))
    })
    .await
}

/// Import a flow into the repository's `.bogie/flows`
///
/// A name that is taken gets 409, and a flow with a problem 400. Nothing is ever overwritten.
#[utoipa::path(post, path = "/api/flows", operation_id = "import_flow", request_body = FlowSource,
    responses((status = CREATED, body = FlowInfo), (status = "4XX", body = ApiError)))]
pub async fn import(
    State(app): State<SharedState>,
    Json(text): Json<FlowSource>,
) -> Result<(StatusCode, Json<FlowInfo>)> {
    app.blocking(move |app| Ok((StatusCode::CREATED, Json(FlowCatalogue::new(app)?.save(&text, None)?))))
        .await
}

/// Save an edit of a flow
#[utoipa::path(put, path = "/api/flows/{name}", operation_id = "edit_flow", params(FlowName),
    request_body = EditRequest,
    responses((status = OK, body = FlowInfo), (status = "4XX", body = ApiError)))]
pub async fn edit(
    State(app): State<SharedState>,
    Path(FlowName { name }): Path<FlowName>,
    Json(EditRequest { source, revision }): Json<EditRequest>,
) -> Result<Json<FlowInfo>> {
    app.blocking(move |app| {
        let catalogue = FlowCatalogue::new(app)?;
        catalogue.save(&FlowSource { file: catalogue.get(&name)?.file, source }, Some(&revision)).map(Json)
    })
    .await
}

/// Check a flow's text without storing it
#[utoipa::path(post, path = "/api/flow-checks", operation_id = "check_flow", request_body = FlowSource,
    responses((status = OK, body = FlowInfo), (status = "4XX", body = ApiError)))]
pub async fn check(State(app): State<SharedState>, Json(text): Json<FlowSource>) -> Result<Json<FlowInfo>> {
    app.blocking(move |app| FlowCatalogue::new(app)?.check(&text).map(Json)).await
}
