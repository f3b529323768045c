//! Small pieces of JSON that the wires have in common.

use std::borrow::Cow;

use bogie_rail::{Call, Extra, Image, Message, Usage, Usd};
use serde_json::Value;

/// What a person or the harness said, as the text of a user message.
pub(super) fn user_text(message: &Message) -> Option<Cow<'_, str>> {
    match message {
        Message::User(text) => Some(text.into()),
        Message::Note(text) => Some([Message::NOTE_MARK, text].concat().into()),
        _ => None,
    }
}

/// A call's arguments as they go back to a provider. Many reject a history that holds broken JSON; the
/// call's result quotes what the model wrote.
pub(super) fn replayable_arguments(call: &Call) -> &str {
    if call.arguments.trim().is_empty() || call.parsed().is_err() { "{}" } else { &call.arguments }
}

pub(super) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

/// The string in `value`, or an empty one.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items in `value`, or none.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Arguments as text. Some servers send the object itself.
pub(super) fn arguments(value: &Value) -> Cow<'_, str> {
    if value.is_object() { value.to_string().into() } else { text(value).into() }
}

/// Adds `more` to the string in `slot`.
pub(super) fn append(slot: &mut Value, more: &str) {
    match slot {
        Value::String(text) => text.push_str(more),
        other => *other = more.into(),
    }
}

/// Puts the fields of `upper` over those of `lower`. An object that both have is merged in the same way.
pub(super) fn merge(lower: &mut Extra, upper: Extra) {
    for (name, value) in upper {
        match (lower.get_mut(&name), value) {
            (Some(Value::Object(below)), Value::Object(above)) => merge(below, above),
            (_, value) => drop(lower.insert(name, value)),
        }
    }
}

/// `body` with the user's `extra` fields.
pub(super) fn with_extra(mut body: Value, extra: &Extra) -> Value {
    if let Some(fields) = body.as_object_mut() {
        merge(fields, extra.clone());
    }
    body
}

/// What a gateway such as OpenRouter says that it billed. With the user's own upstream key, that is only its fee.
pub(super) fn billed(counts: &Value) -> Option<Usd> {
    let upstream = match counts["is_byok"] == true {
        true => counts["cost_details"]["upstream_inference_cost"].as_f64()?,
        false => 0.0,
    };
    (counts["cost"].as_f64()? + upstream).try_into().ok()
}

/// Usage in OpenAI's manner, where the count under the name `input` includes cached tokens.
pub(super) fn usage(counts: &Value, input: &str, output: &str) -> Option<Usage> {
    let mut usage =
        Usage::new(counts[input].as_u64().filter(|&tokens| tokens > 0)?, counts[output].as_u64()?);
    let details = &counts[format!("{input}_details")];
    usage.cached_tokens =
        details["cached_tokens"].as_u64().or(counts["prompt_cache_hit_tokens"].as_u64()).unwrap_or(0);
    usage.cache_write_tokens = details["cache_write_tokens"].as_u64().unwrap_or(0);
    // Gemini counts reasoning tokens only in `total_tokens`.
    let rest = counts["total_tokens"].as_u64().unwrap_or(0).saturating_sub(usage.input_tokens);
    usage.output_tokens = usage.output_tokens.max(rest);
    Some(usage)
}

/// A call's id or name in the characters that every API accepts. The model or another provider chose it,
/// and one bad name in the history would fail every later request.
pub(super) fn sanitize_name(name: &str) -> String {
    let sanitize = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    if name.is_empty() { "_".into() } else { name.chars().map(sanitize).take(64).collect() }
}
