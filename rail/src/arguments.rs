//! A tool's arguments as a Rust type: the schema that the model is shown, and the parser for what it sends.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{ToolError, ToolSpec, suggest};

/// The keywords of a schema that a model is shown, in this order. The rest cost tokens in every request.
const KEYWORDS: [&str; 6] = ["type", "enum", "items", "properties", "required", "description"];

impl ToolSpec {
    /// A tool whose arguments are the fields of `A`. A field's doc comment is shown to the model.
    pub fn of<A: JsonSchema>(name: &str, description: &str) -> Self {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        let schema = shorten(settings.into_generator().into_root_schema_for::<A>().to_value());
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let properties = schema.get("properties").cloned().unwrap_or_else(|| Map::new().into());
        Self::new(name, description, properties, &Vec::from_iter(required))
    }

    /// Checks a call's arguments against the schema and converts them. An error tells the model what to send.
    ///
    /// A null counts as left out, and a number or a boolean may come as a string, because models send both.
    pub fn parse<A: DeserializeOwned>(&self, mut arguments: Value) -> Result<A, ToolError> {
        let no_properties = Map::new();
        let properties = self.parameters["properties"].as_object().unwrap_or(&no_properties);
        let names = || properties.keys().map(String::as_str);
        if let Some(fields) = arguments.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            // Models that learnt on other harnesses say `file_path`, and describe their commands.
            if !properties.contains_key("file_path")
                && let Some(path) = fields.remove("file_path")
            {
                fields.entry("path").or_insert(path);
            }
            if !properties.contains_key("description") {
                fields.remove("description");
            }
            for (name, value) in fields {
                let unknown =
                    || format!("`{}` has no argument `{name}`; {}", self.name, suggest(name, names()));
                let kind = properties.get(name).ok_or_else(unknown)?["type"].as_str().unwrap_or_default();
                if kind != "string"
                    && let Some(Ok(inner)) = value.as_str().map(serde_json::from_str)
                {
                    *value = inner;
                }
                let wanted = match kind {
                    "string" if !value.is_string() => "a string",
                    "integer" if !value.is_u64() && !value.is_i64() => "a whole number, not below 0",
                    "number" if !value.is_number() => "a number",
                    "boolean" if !value.is_boolean() => "true or false",
                    _ => continue,
                };
                return Err(format!("`{name}` must be {wanted}").into());
            }
        }
        serde_path_to_error::deserialize(&arguments).map_err(|error| {
            let name = error.path().to_string();
            if arguments[&name].as_i64().is_some_and(i64::is_negative) {
                return format!("`{name}` must be a whole number, not below 0").into();
            }
            let listed = names().collect::<Vec<_>>().join(", ");
            format!("{}. The arguments of `{}` are: {listed}.", error.inner(), self.name).into()
        })
    }
}

/// Drops what a model does not need from a derived schema: formats, bounds, defaults, and null as a choice.
fn shorten(mut schema: Value) -> Value {
    let Some(keywords) = schema.as_object_mut() else { return Map::new().into() };
    let mut short = Map::new();
    for keyword in KEYWORDS {
        let value = match (keyword, keywords.remove(keyword)) {
            (_, None) => continue,
            ("type", Some(Value::Array(mut kinds))) => {
                kinds.retain(|kind| kind != "null");
                if kinds.len() == 1 { kinds.remove(0) } else { kinds.into() }
            }
            ("enum", Some(Value::Array(choices))) => {
                choices.into_iter().filter(|choice| !choice.is_null()).collect()
            }
            ("items", Some(items)) => shorten(items),
            ("properties", Some(Value::Object(fields))) => {
                fields.into_iter().map(|(name, field)| (name, shorten(field))).collect()
            }
            (_, Some(value)) => value,
        };
        short.insert(keyword.into(), value);
    }
    for keyword in ["oneOf", "anyOf", "const", "additionalProperties"] {
        if let Some(value) = keywords.remove(keyword).filter(|value| !value.is_boolean()) {
            short.insert(keyword.into(), value);
        }
    }
    short.into()
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize, JsonSchema)]
    struct Arguments {
        path: String,
        /// First line
        offset: Option<u64>,
        #[serde(default)]
        all: bool,
    }

    fn spec() -> ToolSpec {
        ToolSpec::of::<Arguments>("read", "Reads.")
    }

    #[test]
    fn a_derived_schema_is_as_short_as_a_written_one() {
        let properties = json!({
            "path": {"type": "string"},
            "offset": {"type": "integer", "description": "First line"},
            "all": {"type": "boolean"},
        });
        let written = ToolSpec::new("read", "Reads.", properties, &["path"]);
        assert_eq!(spec().parameters.to_string(), written.parameters.to_string());
    }

    #[test]
    fn loose_arguments_are_taken_and_wrong_ones_are_explained() {
        let parse = |arguments| spec().parse::<Arguments>(arguments).map_err(|error| error.to_string());
        let loose = json!({"file_path": "a", "offset": "2", "all": null, "description": "x"});
        assert_eq!(parse(loose), Ok(Arguments { path: "a".into(), offset: Some(2), all: false }));
        assert_eq!(
            parse(json!({"path": "a", "offset": -1})),
            Err("`offset` must be a whole number, not below 0".into())
        );
        assert_eq!(
            parse(json!({"paht": "a"})),
            Err("`read` has no argument `paht`; did you mean `path`?".into())
        );
    }
}
