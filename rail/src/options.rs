//! A rail's `[rails.NAME]` table, checked against the type that it is read as.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{check_placeholders, clip, suggest};

/// The options of a rail that has none.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct NoOptions {}

/// Describes and checks a rail's options without naming their Rust type.
#[derive(Clone, Copy, Debug)]
pub struct OptionsType {
    schema: fn() -> Value,
    defaults: fn() -> Map<String, Value>,
    check: fn(&Map<String, Value>) -> Result<(), OptionError>,
}

/// A key of `[rails.NAME]` that is unknown or has a wrong value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct OptionError {
    /// The key.
    pub key: String,
    /// What is wrong with the key, and what would be right.
    pub message: String,
}

impl OptionsType {
    /// The options that are the fields of `O`.
    pub fn of<O: Default + Serialize + DeserializeOwned + JsonSchema>() -> Self {
        Self { schema: schema::<O>, defaults: defaults::<O>, check: |table| parse::<O>(table).map(drop) }
    }

    /// The table's JSON Schema, with no references in it.
    pub fn schema(&self) -> Value {
        (self.schema)()
    }

    /// Each option's default.
    pub fn defaults(&self) -> Map<String, Value> {
        (self.defaults)()
    }

    /// Fails on the first key of `table` that is unknown or has a wrong value.
    pub fn check(&self, table: &Map<String, Value>) -> Result<(), OptionError> {
        (self.check)(table)
    }
}

fn schema<O: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<O>();
    schema.remove("title");
    schema.remove("required");
    schema.insert("additionalProperties".into(), false.into());
    schema.to_value()
}

fn defaults<O: Default + Serialize>() -> Map<String, Value> {
    match serde_json::to_value(O::default()) {
        Ok(Value::Object(defaults)) => defaults,
        _ => Map::new(),
    }
}

/// Reads `table` over the defaults of `O`.
pub(crate) fn parse<O: Default + Serialize + DeserializeOwned + JsonSchema>(
    table: &Map<String, Value>,
) -> Result<O, OptionError> {
    if table.is_empty() {
        return Ok(O::default());
    }
    let schema = schema::<O>();
    let no_options = Map::new();
    let known = schema["properties"].as_object().unwrap_or(&no_options);
    let mut merged = defaults::<O>();
    for (key, value) in table {
        let error = |message| OptionError { key: key.clone(), message };
        let Some(option) = known.get(key) else {
            return Err(error(unknown_option(key, known)));
        };
        if let Some(wanted) = unmet_requirement(option, value) {
            return Err(error(format!("`{key}` must be {wanted}, not {}", clip(&value.to_string(), 100))));
        }
        if let Some((text, default)) = value.as_str().zip(merged.get(key).and_then(Value::as_str)) {
            check_placeholders(text, default).map_err(|cause| error(format!("`{key}`: {cause}")))?;
        }
        let is_only_entry = option["type"] == "array" && value.is_string();
        merged.insert(key.clone(), if is_only_entry { vec![value.clone()].into() } else { value.clone() });
    }
    serde_path_to_error::deserialize(Value::Object(merged)).map_err(|error| {
        let key = error.path().iter().next().map(ToString::to_string).unwrap_or_default();
        OptionError { message: format!("`{key}`: {}", clip(&error.inner().to_string(), 400)), key }
    })
}

fn unknown_option(key: &str, known: &Map<String, Value>) -> String {
    let names: Vec<_> = known.keys().map(String::as_str).collect();
    let unknown = format!("unknown option `{}`", clip(key, 100));
    match suggest(key, names.iter().copied()) {
        _ if names.is_empty() => format!("{unknown}; this rail has no options"),
        hint if hint.ends_with('?') => format!("{unknown}; {hint} The choices are {}", names.join(", ")),
        choices => format!("{unknown}; {choices}"),
    }
}

/// What the `schema` of a plain option asks for, if `value` is not that.
fn unmet_requirement(schema: &Value, value: &Value) -> Option<String> {
    let documented =
        schema["oneOf"].as_array().into_iter().flatten().filter_map(|choice| choice.get("const"));
    let choices: Vec<_> = schema["enum"].as_array().into_iter().flatten().chain(documented).collect();
    if !choices.is_empty() && value.is_string() {
        let names: Vec<_> = choices.iter().map(ToString::to_string).collect();
        return (!choices.contains(&value)).then(|| format!("one of {}", names.join(", ")));
    }
    let (kind, is_of_kind) = match schema["type"].as_str().or(schema["type"][0].as_str())? {
        "integer" => ("a whole number", value.is_i64() || value.is_u64()),
        "number" => ("a number", value.is_number()),
        "boolean" => return (!value.is_boolean()).then(|| "true or false".into()),
        "string" => return unmet_by_text(schema, value.as_str()),
        _ => return None,
    };
    let most_for_type = Value::from(
        Some(u32::MAX).filter(|_| schema["format"] == "uint32" && value.as_u64() > Some(u32::MAX.into())),
    );
    let (min, max) = (&schema["minimum"], schema.get("maximum").unwrap_or(&most_for_type));
    let is_in_range = value.as_f64().is_some_and(|number| {
        min.as_f64().is_none_or(|min| number >= min) && max.as_f64().is_none_or(|max| number <= max)
    });
    (!is_of_kind || !is_in_range).then(|| match (min.is_null(), max.is_null()) {
        (false, false) => format!("{kind} from {min} to {max}"),
        (false, true) => format!("{kind} of at least {min}"),
        (true, false) => format!("{kind} of at most {max}"),
        (true, true) => kind.into(),
    })
}

fn unmet_by_text(schema: &Value, text: Option<&str>) -> Option<String> {
    match text {
        None => Some("a string".into()),
        Some(text) if text.trim().is_empty() && schema["minLength"].as_u64() > Some(0) => {
            Some("some text".into())
        }
        Some(_) => None,
    }
}

/// An option that is a length of time, written as `"90s"`, `"2h"` or a number of seconds. It is more than 0 and at most a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Timeout(pub Duration);

impl Timeout {
    /// This many seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<Value> for Timeout {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match crate::duration::of_value(&value) {
            Ok(time) if !time.is_zero() && time <= Duration::from_hours(24) => Ok(Self(time)),
            _ => {
                Err(format!("write a time above 0 and up to \"24h\", such as \"90s\" or \"5m\", not {value}"))
            }
        }
    }
}

impl From<Timeout> for String {
    fn from(timeout: Timeout) -> Self {
        timeout.to_string()
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl JsonSchema for Timeout {
    fn schema_name() -> Cow<'static, str> {
        "Timeout".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "string"}, {"type": "number", "minimum": 0}], "examples": ["90s", "5m"]})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "snake_case")]
    enum Style {
        /// Few words.
        #[default]
        Short,
        /// Many words.
        Long,
    }

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    struct Options {
        #[schemars(range(max = 9))]
        count: u32,
        style: Style,
        timeout: Option<Timeout>,
        #[schemars(length(min = 1))]
        prompt: String,
    }

    fn read(table: Value) -> Result<Options, String> {
        parse(table.as_object().unwrap()).map_err(|error| error.message)
    }

    #[test]
    fn keys_that_are_left_out_keep_their_defaults() {
        assert_eq!(read(json!({"style": "long"})), Ok(Options { style: Style::Long, ..Options::default() }));
    }

    #[test]
    fn an_error_names_the_key_and_the_choices() {
        let cases = [
            (
                json!({"cuont": 1}),
                "unknown option `cuont`; did you mean `count`? The choices are count, style, timeout, prompt",
            ),
            (json!({"count": 10}), "`count` must be a whole number from 0 to 9, not 10"),
            (json!({"count": "3"}), "`count` must be a whole number from 0 to 9, not \"3\""),
            (json!({"prompt": " "}), "`prompt` must be some text, not \" \""),
            (
                json!({"timeout": true}),
                "`timeout`: write a time above 0 and up to \"24h\", such as \"90s\" or \"5m\", not true",
            ),
            (json!({"style": "loud"}), "`style` must be one of \"short\", \"long\", not \"loud\""),
            (
                json!({"timeout": "0s"}),
                "`timeout`: write a time above 0 and up to \"24h\", such as \"90s\" or \"5m\", not \"0s\"",
            ),
        ];
        for (table, message) in cases {
            assert_eq!(read(table), Err(message.into()));
        }
    }
}
