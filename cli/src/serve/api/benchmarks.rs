//! The reports of the benchmarks that `--bench` names.

use axum::Json;
use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::serve::benchmarks::Benchmark;
use crate::serve::error::{ApiError, Result};
use crate::serve::state::SharedState;

#[derive(Deserialize, Serialize, IntoParams, ToSchema)]
pub struct BenchmarkName {
    /// The benchmark's name, which is that of its folder.
    name: String,
}

/// List the benchmarks' names
#[utoipa::path(get, path = "/api/benchmarks", operation_id = "list_benchmarks",
    responses((status = OK, body = Vec<BenchmarkName>), (status = "4XX", body = ApiError)))]
pub async fn list(State(app): State<SharedState>) -> Json<Vec<BenchmarkName>> {
    Json(app.benchmarks.names().map(|name| BenchmarkName { name: name.into() }).collect())
}

/// A benchmark's report, and each attempt with its run
#[utoipa::path(get, path = "/api/benchmarks/{name}", operation_id = "get_benchmark", params(BenchmarkName),
    responses((status = OK, body = Benchmark), (status = "4XX", body = ApiError)))]
pub async fn one(
    State(app): State<SharedState>,
    Path(BenchmarkName { name }): Path<BenchmarkName>,
) -> Result<Json<Benchmark>> {
    app.blocking(move |app| app.benchmarks.read(&name).map(Json)).await
}
