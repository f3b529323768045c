//! The reports of the benchmarks that `--bench` names.

use axum::Json;
use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::serve::benchmarks::Benchmark;
use crate::serve::desk::Shared;
use crate::serve::failure::{Failure, Result};

#[derive(Deserialize, Serialize, IntoParams, ToSchema)]
#[schema(as = BenchmarkName)]
pub struct Name {
    /// The benchmark's name, which is that of its folder.
    name: String,
}

/// List the benchmarks' names
#[utoipa::path(get, path = "/api/benchmarks", operation_id = "list_benchmarks",
    responses((status = OK, body = Vec<Name>), (status = "4XX", body = Failure)))]
pub async fn list(State(desk): State<Shared>) -> Json<Vec<Name>> {
    Json(desk.benchmarks.names().map(|name| Name { name: name.into() }).collect())
}

/// A benchmark's report, and each attempt with its run
#[utoipa::path(get, path = "/api/benchmarks/{name}", operation_id = "get_benchmark", params(Name),
    responses((status = OK, body = Benchmark), (status = "4XX", body = Failure)))]
pub async fn one(State(desk): State<Shared>, Path(Name { name }): Path<Name>) -> Result<Json<Benchmark>> {
    desk.work(move |desk| desk.benchmarks.read(&name).map(Json)).await
}
