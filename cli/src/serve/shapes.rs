//! The main fields of the libraries' types, for the OpenAPI document. The libraries know nothing of OpenAPI.
#![expect(dead_code, reason = "these only describe")]

use serde_json::Value;
use utoipa::ToSchema;

#[derive(ToSchema)]
pub struct Summary {
    id: String,
    /// The status of its ending, or else `running` or `interrupted`.
    status: String,
    /// Why it is not complete.
    reason: Option<String>,
    /// What a success rests on.
    evidence: String,
    /// The final answer, or what a flow returned.
    result: Value,
    flow: Option<String>,
    turns: u64,
    /// A list of runs leaves this empty.
    changed_files: Vec<String>,
    usage: Spent,
    model: String,
    role: String,
    workspace: String,
    task: String,
    /// Milliseconds since 1970.
    started: u64,
}

#[derive(ToSchema)]
pub struct Spent {
    /// Cached ones included.
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    /// Null unless the price of every call is known.
    cost_usd: Option<f64>,
}

#[derive(ToSchema)]
pub struct LessonFields {
    id: i64,
    /// `global`, or a repository's identity.
    scope: String,
    when: String,
    advice: String,
    evidence: String,
    keywords: Vec<String>,
    /// Left out if it has none.
    #[schema(nullable = false)]
    examples: Option<Vec<String>>,
}

#[derive(ToSchema)]
pub struct AttemptFields {
    arm: String,
    instance_id: String,
    repeat: u32,
    result: String,
}
