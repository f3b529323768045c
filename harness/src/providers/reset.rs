//! Finds how long a provider asks to be left alone. Each says so in a way of its own.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lazy_regex::regex_captures;
use reqwest::header::HeaderMap;
use serde_json::Value;

/// A larger number of seconds is a time since 1970, and a thousand times that is one in milliseconds.
const LONGEST_SECONDS: f64 = 1e9;

/// The wait that a failure's `headers`, its `json` or its `words` ask for.
pub(super) fn wait(headers: &HeaderMap, json: &Value, words: &str) -> Option<Duration> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let milliseconds = header("retry-after-ms")
        .and_then(|text| Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? / 1000.0).ok());
    let asked = milliseconds.or_else(|| parse(header("retry-after")?));
    let in_body = || field(json, 0).or_else(|| in_words(words));
    // Gemini sends `Retry-After: 0` or none, and the real wait in the body.
    asked.filter(|wait| !wait.is_zero()).or_else(in_body).or(asked)
}

/// The wait until a rate limit is reset. These headers come with every response, so they count only for a 429.
pub(super) fn rate_limit_reset(headers: &HeaderMap) -> Option<Duration> {
    let names = ["anthropic-ratelimit-unified-reset", "x-ratelimit-reset", "ratelimit-reset"];
    names.into_iter().find_map(|name| parse(headers.get(name)?.to_str().ok()?))
}

fn field(json: &Value, depth: usize) -> Option<Duration> {
    const NAMES: [&str; 7] = [
        "retrydelay",
        "quotaresetdelay",
        "retry_after",
        "resets_in_seconds",
        "resets_at",
        "reset_at",
        "x-ratelimit-reset",
    ];
    match json {
        _ if depth > 5 => None,
        Value::Array(items) => items.iter().find_map(|item| field(item, depth + 1)),
        Value::Object(fields) => {
            fields.iter().find_map(|(name, value)| match NAMES.contains(&&*name.to_lowercase()) {
                true => parse(&value.as_str().map_or_else(|| value.to_string(), Into::into)),
                false => field(value, depth + 1),
            })
        }
        _ => None,
    }
}

fn in_words(words: &str) -> Option<Duration> {
    if let Some((_, span)) = regex_captures!(
        r"(?i-u)(?:try again|retry|resets?) (?:in|after) ~?((?:[0-9.]+ ?(?:ms|[smhd]|sec|min|(?:second|minute|hour|day)s?) ?)+)\b",
        words
    ) {
        return parse(&span.to_lowercase().replace(' ', ""));
    }
    let (_, day, time) = regex_captures!(r"(?-u)regain access on ([0-9-]{10}) at ([0-9:]{5}) UTC", words)?;
    parse(&format!("{day}T{time}:00Z"))
}

/// A number of seconds, a span such as `1m30.5s`, or a moment, as the time from now.
fn parse(text: &str) -> Option<Duration> {
    let text = text.trim();
    let from_now = |moment: SystemTime| moment.duration_since(SystemTime::now()).unwrap_or_default();
    if let Ok(number) = text.parse::<f64>() {
        let seconds = if number > LONGEST_SECONDS * 1000.0 { number / 1000.0 } else { number };
        let span = Duration::try_from_secs_f64(seconds).ok()?;
        return if seconds > LONGEST_SECONDS {
            UNIX_EPOCH.checked_add(span).map(from_now)
        } else {
            Some(span)
        };
    }
    let moment = httpdate::parse_http_date(text).ok().or_else(|| humantime::parse_rfc3339_weak(text).ok());
    moment.map(from_now).or_else(|| humantime::parse_duration(text).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_way_of_naming_a_wait_is_read() {
        let in_an_hour = SystemTime::now() + Duration::from_millis(3_601_500);
        let epoch = in_an_hour.duration_since(UNIX_EPOCH).unwrap();
        let cases = [
            (json!([{"error": {"details": [{}, {"retryDelay": "37.5s"}]}}]), "", 37),
            (json!({"error": {"resets_in_seconds": 10800}}), "", 10800),
            (json!({"error": {"resets_at": epoch.as_secs()}}), "", 3600),
            (
                json!({"error": {"metadata": {"headers": {"X-RateLimit-Reset": epoch.as_millis().to_string()}}}}),
                "",
                3600,
            ),
            (json!({"reset_at": humantime::format_rfc3339(in_an_hour).to_string()}), "", 3600),
            (json!(null), "Limit reached. Please try again in 7m12.5s. Visit", 432),
            (json!(null), "Please retry after 60 seconds.", 60),
            (json!(null), "Your quota resets in 3 hours", 10800),
        ];
        for (json, words, seconds) in cases {
            let found = wait(&HeaderMap::new(), &json, words).unwrap().as_secs();
            assert!(found.abs_diff(seconds) <= seconds / 60, "{json} {words}: {found}");
        }
        assert_eq!(wait(&HeaderMap::new(), &json!({"retry_after": -1}), "try again in a moment"), None);
    }
}
