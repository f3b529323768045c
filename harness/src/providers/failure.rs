//! Sorts a provider's error by what can be done about it. The body decides before the status does: a spent
//! quota comes as a 429 and an overflow can come as a 500.

use bogie_rail::{ModelError, ModelErrorKind, clip};
use lazy_regex::regex_replace_all;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::reset;

/// No such list is whole. A refusal in other words is found to be an overflow when a smaller request is accepted.
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceeds the context window",
    "prompt is too long",
    "prompt too long",
    "exceed_context_size",
    "context size has been exceeded",
    "exceeds the available context size",
    "exceeds the maximum number of tokens",
    "request_too_large",
    "context length",
    "maximum prompt length",
    "input is too long",
];
/// Only a payment cures these.
const BILLING: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credits",
    "out of credits",
    "credits are depleted",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
    "payment required",
    "budget_exceeded",
];
/// These are waited out if the provider says for how long.
const QUOTA: &[&str] = &[
    "usage_limit",
    "usage limit",
    "spend_limit",
    "spend limit",
    "quota is used up",
    "quota exhausted",
    "quota has been exhausted",
    "perday",
];
const POLICY: &[&str] = &[
    "_policy",
    "policy_",
    "policyviolation",
    "policy violation",
    "usage polic",
    "content polic",
    "use polic",
    "content_filter",
    "content filter",
    "content management",
    "invalid_prompt",
    "prohibited",
    "moderation",
    "guardrail",
    "safety",
    "flagged",
    "inappropriate content",
    "sensitive content",
    "content exists risk",
    "data_inspection_failed",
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
const SPENT: &str = "the account's quota or credit is spent; ";
/// Error types that an event can carry after a 200, and the status that each stands for.
const STATUS_OF_TYPE: &[(&str, u16)] = &[
    ("authentication_error", 401),
    ("invalid_api_key", 401),
    ("permission_error", 403),
    ("not_found_error", 404),
    ("invalid_request_error", 400),
    ("rate_limit_error", 429),
    ("rate_limit_exceeded", 429),
    ("overloaded_error", 529),
    ("server_is_overloaded", 529),
];

/// Classifies an HTTP error response.
pub(super) fn of_response(status: u16, headers: &HeaderMap, body: &str) -> ModelError {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let mut error = classify(Some(status), headers, body, &format!("HTTP {status}"));
    match (error.kind, header("x-should-retry")) {
        // A wait that is too long for an SDK comes with this header too.
        (ModelErrorKind::Transient, Some("false")) if error.retry_after.is_none_or(|wait| wait.is_zero()) => {
            error.kind = ModelErrorKind::Rejected;
        }
        (ModelErrorKind::Rejected, Some("true")) => error.kind = ModelErrorKind::Transient,
        _ => {}
    }
    if let Some(location) = header("location") {
        error.message += &format!(" (it redirects to {location}; give that as --base-url if you trust it)");
    }
    error
}

/// Classifies an error object inside a stream. An error of no known type counts as transient.
pub(super) fn of_event(error: &Value) -> ModelError {
    let named = STATUS_OF_TYPE.iter().find(|(name, _)| error["type"] == *name || error["code"] == *name);
    let coded = error["code"]
        .as_u64()
        .and_then(|code| u16::try_from(code).ok())
        .filter(|code| (400..600).contains(code));
    let is_about_image = error["code"].as_str().is_some_and(|code| code.contains("image"));
    let status = coded.or(named.map(|&(_, status)| status)).or(is_about_image.then_some(400));
    classify(status, &HeaderMap::new(), &error.to_string(), "an error in the stream")
}

fn classify(status: Option<u16>, headers: &HeaderMap, body: &str, heading: &str) -> ModelError {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let places = ["/error/message", "/0/error/message", "/message", "/error", "/detail"];
    let words = places.iter().find_map(|place| json.pointer(place)?.as_str()).unwrap_or(body);
    let lower = body.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let own_words = own_words(status, &json, words).unwrap_or_else(|| lower.clone());
    let states = |phrases: &[&str]| phrases.iter().any(|phrase| own_words.contains(phrase));
    let is_rate_limit = status == Some(429);
    let wait = reset::wait(headers, &json, words)
        .or_else(|| reset::rate_limit_reset(headers).filter(|_| is_rate_limit));
    let is_policy = !matches!(status, Some(429 | 502..)) && (status == Some(451) || states(POLICY));
    let (kind, advice) = match status.unwrap_or(500) {
        status if status == 402 || states(BILLING) => (ModelErrorKind::Quota, SPENT),
        _ if is_policy => (ModelErrorKind::Policy, "the provider's policy forbids the request; "),
        _ if states(QUOTA) && wait.is_some_and(|wait| !wait.is_zero()) => {
            (ModelErrorKind::Transient, "a quota is used up for now; ")
        }
        _ if states(QUOTA) => (ModelErrorKind::Quota, SPENT),
        status if status == 413 || (mentions(OVERFLOW) && !is_rate_limit) => {
            (ModelErrorKind::Overflow, "the context no longer fits the model's window; ")
        }
        401 | 403 => (ModelErrorKind::Auth, "the provider refused the key; "),
        400 | 422 if mentions(REASONING) => (ModelErrorKind::Reasoning, ""),
        408 | 409 | 429 | 500.. => (ModelErrorKind::Transient, ""),
        _ => (ModelErrorKind::Rejected, ""),
    };
    // Of a proxy's page, only the words are shown.
    let page = regex_replace_all!(r"(?-u)(?:<[\x00-\x3d\x3f-\x7f]*>|\s)+", words, " ");
    let words = if words.trim_start().starts_with('<') { &page } else { words };
    let mut error = ModelError::new(kind, format!("{advice}{heading}: {}", clip(words.trim(), 600)));
    error.status = status;
    error.retry_after = wait;
    // llama.cpp names its window.
    error.window = json.get("error").unwrap_or(&json)["n_ctx"].as_u64().filter(|&tokens| tokens > 0);
    error
}

/// What the provider itself says, in lower case, if the rest of its error may quote the prompt or the reply. A run that
/// works on code about billing or safety must not be taken to be refused for those.
fn own_words(status: Option<u16>, json: &Value, message: &str) -> Option<String> {
    let error = json.get("error").or(json.pointer("/0/error")).unwrap_or(json);
    let codes = format!("{} {} {}", error["type"], error["code"], error["innererror"]["code"]);
    let message = match status? {
        500 => "",
        // A validator repeats what it was given after the word `input`.
        400 | 422 => {
            let quotes = ["'input'", "\"input\"", "input_value"].iter().filter_map(|mark| message.find(mark));
            &message[..quotes.min().unwrap_or(message.len())]
        }
        _ => return None,
    };
    Some(format!("{codes} {message}").to_lowercase())
}
