//! JSON Schemas: validating a value against one, and making up a value that fits.

use bogie_rail::clip;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};

const PROBLEMS_NAMED: usize = 8;

pub(crate) struct Schema(jsonschema::Validator);

impl Schema {
    /// Compiles a schema. A `$ref` may lead only within the schema: nothing is fetched.
    pub fn new(schema: &Value) -> Result<Self> {
        let invalid = |error: jsonschema::ValidationError<'_>| {
            Error::invalid(format!("this is no JSON Schema: {}", describe(&error)))
        };
        jsonschema::validator_for(schema).map(Self).map_err(invalid)
    }

    /// Validates `value`. The error has a line for each way in which it does not fit.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let problems: Vec<_> =
            self.0.iter_errors(value).take(PROBLEMS_NAMED).map(|error| describe(&error)).collect();
        if problems.is_empty() { Ok(()) } else { Err(problems.join("\n")) }
    }

    /// Parses and validates `answer`, which is JSON or ends with a fenced block of JSON.
    pub fn read(&self, answer: &str) -> Result<Value, String> {
        let fenced = answer
            .trim()
            .strip_suffix("```")
            .and_then(|rest| rest.rsplit_once("\n```").map(|(_, last)| last).or(rest.strip_prefix("```")));
        let json = fenced.map_or(answer, |block| block.strip_prefix("json").unwrap_or(block));
        let value = serde_json::from_str(json).map_err(|error| format!("it is not JSON: {error}"))?;
        self.check(&value).map(|()| value)
    }
}

fn describe(error: &jsonschema::ValidationError<'_>) -> String {
    let path = error.instance_path().to_string();
    let message = error.to_string().replace('\n', " ");
    if path.is_empty() {
        clip(&message, 300).into()
    } else {
        format!("{}: {}", clip(&path, 200), clip(&message, 300))
    }
}

/// A made-up value that fits `schema`, provided that the schema uses only the common keywords.
pub(crate) fn sample(schema: &Value) -> Value {
    let given =
        ["/const", "/enum/0", "/default", "/examples/0"].into_iter().find_map(|place| schema.pointer(place));
    let choice = ["/anyOf/0", "/oneOf/0"].into_iter().find_map(|place| schema.pointer(place));
    match (given, choice, schema["type"].as_str().or(schema["type"][0].as_str())) {
        (Some(given), ..) => given.clone(),
        (_, Some(first), _) => sample(first),
        (.., Some("string")) => "scripted".into(),
        (.., Some("number" | "integer")) => schema.get("minimum").cloned().unwrap_or(json!(0)),
        (.., Some("boolean")) => true.into(),
        (.., Some("null")) => Value::Null,
        (.., Some("array")) => {
            let count =
                schema["minItems"].as_u64().unwrap_or(1).min(schema["maxItems"].as_u64().unwrap_or(u64::MAX));
            (0..count.min(8)).map(|_| sample(&schema["items"])).collect()
        }
        _ => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            fields.map(|(name, schema)| (name.clone(), sample(schema))).collect::<Map<_, _>>().into()
        }
    }
}
