//! Lengths of time as users write them: `"90s"`, `"2h"` or a number of seconds.
//!
//! The module also serves as `#[serde(with = "bogie_rail::duration")]` on an `Option<Duration>`.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// Reads a length of time in any letter case. A bare number is in seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
    };
    time.ok_or_else(|| {
        let text = crate::clip(text, 100);
        format!("`{text}` is not a length of time; write \"90s\", \"20m\", \"2h\" or a number of seconds")
    })
}

pub(crate) fn of_value(value: &Value) -> Result<Duration, String> {
    value.as_str().map_or_else(|| parse(&value.to_string()), parse)
}

/// Writes the time as text, such as `"1m 30s"`.
pub fn serialize<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| humantime::format_duration(time).to_string()).serialize(serializer)
}

/// Reads text or a number, as [`parse`] does.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let value = Option::<Value>::deserialize(deserializer)?;
    value.as_ref().map(of_value).transpose().map_err(serde::de::Error::custom)
}
