//! The server's errors. Each is answered with JSON that names the cause.

use std::fmt::Display;

use axum::Json;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use bogie_harness::{Error, without_keys};
use bogie_rail::clip;
use serde::Serialize;
use utoipa::ToSchema;

const CAUSE_BYTES: usize = 16 * 1024;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// The cause, and the way out if there is one.
    pub error: String,
}

impl ApiError {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, error: clip(&without_keys(&cause.to_string()), CAUSE_BYTES).into() }
    }

    pub fn bad_request(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    /// The request is valid, but conflicts with the current state.
    pub fn conflict(cause: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, cause)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        if error.is_refusal() { Self::bad_request(error) } else { Self::internal(error) }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

pub async fn no_route(uri: Uri) -> ApiError {
    if uri.path().starts_with("/pages/") {
        return ApiError::not_found("There is no such page.");
    }
    ApiError::not_found(format!("there is nothing at {}; /api/openapi.json lists the routes", uri.path()))
}

pub async fn no_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}

/// Rewrites axum's own rejections, such as that of a malformed body, as the JSON of an [`ApiError`].
pub async fn as_json(response: Response) -> Response {
    let status = response.status();
    let kind = response.headers().get(header::CONTENT_TYPE);
    if !status.is_client_error() || kind.is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let cause = if body.is_empty() { status.to_string() } else { String::from_utf8_lossy(&body).into() };
    ApiError::new(status, cause).into_response()
}
