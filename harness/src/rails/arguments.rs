//! Reads a call's arguments, with errors that tell the model what to send instead.

use bogie_rail::{ToolError, ToolSpec, suggest};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Checks `arguments` against the tool's schema and converts them. A null counts as left out, and a number
/// or a boolean may come as a string: models send both.
pub(super) fn parse<T: DeserializeOwned>(spec: &ToolSpec, mut arguments: Value) -> Result<T, ToolError> {
    let no_properties = serde_json::Map::new();
    let properties = spec.parameters["properties"].as_object().unwrap_or(&no_properties);
    let names = || properties.keys().map(String::as_str);
    if let Some(fields) = arguments.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
        // Models that learnt on other harnesses say `file_path`, and describe their commands.
        if let Some(path) = fields.remove("file_path") {
            fields.entry("path").or_insert(path);
        }
        fields.remove("description");
        for (name, value) in fields {
            let unknown = || format!("`{}` has no argument `{name}`; {}", spec.name, suggest(name, names()));
            let kind = properties.get(name).ok_or_else(unknown)?["type"].as_str().unwrap_or_default();
            if kind != "string"
                && let Some(Ok(inner)) = value.as_str().map(serde_json::from_str)
            {
                *value = inner;
            }
            let (fits, wanted) = match kind {
                "string" => (value.is_string(), "a string"),
                "integer" => (value.is_u64(), "a whole number, not below 0"),
                "number" => (value.is_number(), "a number"),
                "boolean" => (value.is_boolean(), "true or false"),
                _ => (true, ""),
            };
            fits.then_some(()).ok_or_else(|| format!("`{name}` must be {wanted}"))?;
        }
    }
    let listed = || names().collect::<Vec<_>>().join(", ");
    T::deserialize(arguments)
        .map_err(|error| format!("{error}. The arguments of `{}` are: {}.", spec.name, listed()).into())
}
