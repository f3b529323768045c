//! Sorts a provider's error by what can be done about it. The body decides before the status does: a spent
//! quota comes as a 429 and an overflow can come as a 500.

use std::time::{Duration, SystemTime};

use bogie_rail::{ModelError, ModelErrorKind, clip};
use reqwest::header::HeaderMap;
use serde_json::Value;

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceeds the context window",
    "prompt is too long",
    "prompt too long",
    "maximum context length",
    "exceed_context_size",
    "context size has been exceeded",
    "exceeds the available context size",
    "exceeds the maximum number of tokens",
    "request_too_large",
];
const QUOTA: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credits",
    "usage_limit",
    "usage limit",
    "spend_limit",
    "billing_error",
    "quota is used up",
    "quota exhausted",
    "quota has been exhausted",
    "perday",
];
const REASONING: &[&str] = &[
    "`thinking`",
    "thinking block",
    "thought_signature",
    "thought signature",
    "encrypted",
    "reasoning_content",
    "'reasoning'",
];
/// Error types that an event can carry after a 200, and the status that each stands for.
const STATUS_OF_TYPE: &[(&str, u16)] = &[
    ("authentication_error", 401),
    ("invalid_api_key", 401),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("invalid_request_error", 400),
    ("invalid_prompt", 400),
];

/// Classifies an HTTP error response.
pub(super) fn of_response(status: u16, headers: &HeaderMap, body: &str) -> ModelError {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let mut error = classify(status, body, &format!("HTTP {status}"));
    error.status = Some(status);
    match (error.kind, header("x-should-retry")) {
        (ModelErrorKind::Transient, Some("false")) => error.kind = ModelErrorKind::Rejected,
        (ModelErrorKind::Rejected, Some("true")) => error.kind = ModelErrorKind::Transient,
        _ => {}
    }
    if let Some(location) = header("location") {
        error.message += &format!(" (it redirects to {location}; give that as --base-url if you trust it)");
    }
    let seconds =
        |text: &str, scale: f64| Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? * scale).ok();
    let date = |text| {
        Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
    };
    error.retry_after = header("retry-after-ms")
        .and_then(|text| seconds(text, 0.001))
        .or_else(|| header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| date(text))));
    error
}

/// Classifies an error object inside a stream. An error of no known type counts as transient.
pub(super) fn of_event(error: &Value) -> ModelError {
    let named = STATUS_OF_TYPE.iter().find(|(name, _)| error["type"] == *name || error["code"] == *name);
    let coded = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
    let status = coded.or(named.map(|&(_, status)| status)).unwrap_or(500);
    classify(status, &error.to_string(), "an error in the stream")
}

fn classify(status: u16, body: &str, heading: &str) -> ModelError {
    let lower = body.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let (kind, advice) = match status {
        _ if mentions(OVERFLOW) => {
            (ModelErrorKind::Overflow, "the context no longer fits the model's window; ")
        }
        _ if status == 402 || mentions(QUOTA) => {
            (ModelErrorKind::Quota, "the account's quota or credit is spent; ")
        }
        401 | 403 => (ModelErrorKind::Auth, "the provider refused the key; "),
        400 | 422 if mentions(REASONING) => (ModelErrorKind::Reasoning, ""),
        408 | 409 | 429 | 500.. => (ModelErrorKind::Transient, ""),
        _ => (ModelErrorKind::Rejected, ""),
    };
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let places = ["/error/message", "/0/error/message", "/message", "/error", "/detail"];
    let words = places.iter().find_map(|place| json.pointer(place)?.as_str()).unwrap_or(body);
    ModelError::new(kind, format!("{advice}{heading}: {}", clip(words.trim(), 600)))
}
