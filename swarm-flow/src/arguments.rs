//! Turns a command line into a flow's input, for a flow that has no `prepare`.

use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// Takes a single JSON object as it is. Otherwise makes a field of each `--name VALUE` for which `is_field`
/// holds, and `task` of the other words.
pub(crate) fn parse(argv: &[String], schema: &Value, is_field: impl Fn(&str) -> bool) -> Result<Value> {
    if let [only] = argv
        && only.trim_start().starts_with('{')
    {
        return serde_json::from_str(only).map_err(|error| Error::in_context("the input is not JSON", error));
    }
    let mut fields = Map::new();
    let mut task = Vec::new();
    let mut words = argv.iter().peekable();
    while let Some(word) = words.next() {
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        let declared = |name: &str| schema["properties"].get(name).is_some();
        let (name, given) = match (word.strip_prefix("--"), word.split_once('=')) {
            (Some(flag), _) => flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value))),
            (None, Some((name, value))) if declared(name) => (name, Some(value)),
            _ => ("", None),
        };
        let name = if declared(name) { name.into() } else { name.replace('-', "_") };
        if !is_name(&name) || !is_field(&name) {
            task.push(word.as_str());
            continue;
        }
        let wanted = &schema["properties"][&name];
        let text = given.or_else(|| {
            words.next_if(|next| wanted["type"] != "boolean" && !next.starts_with("--")).map(String::as_str)
        });
        let value = text.map_or(true.into(), |text| typed(text, wanted));
        match (fields.get_mut(&name), value) {
            (Some(Value::Array(earlier)), Value::Array(more)) => earlier.extend(more),
            (Some(_), _) => return Err(Error::invalid(format!("--{name} is given twice"))),
            (None, value) => {
                fields.insert(name, value);
            }
        }
    }
    if !task.is_empty() && fields.insert("task".into(), task.join(" ").into()).is_some() {
        return Err(Error::invalid("the task is given both with --task and without"));
    }
    Ok(fields.into())
}

/// The texts that a command line gives for the field `name`, without any that a flow would fill in.
pub fn typed_values(argv: &[String], name: &str) -> Vec<String> {
    let schema = serde_json::json!({"properties": {name: {"type": "array"}}});
    let value = parse(argv, &schema, |_| true).map(|args| args[name].clone()).unwrap_or_default();
    let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
    values.iter().filter_map(Value::as_str).map(Into::into).collect()
}

fn typed(text: &str, schema: &Value) -> Value {
    match (schema["type"].as_str(), serde_json::from_str(text)) {
        (Some("array"), Ok(Value::Array(items))) => items.into(),
        (Some("array"), _) => vec![typed(text, &schema["items"])].into(),
        (Some("number" | "integer" | "boolean" | "object"), Ok(value)) => value,
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn words_take_the_types_of_the_schema() {
        let schema = json!({"properties": {"n": {"type": "integer"}, "dry_run": {"type": "boolean"}, "file": {"type": "array"}}});
        let parse = |line: &str| {
            super::parse(&line.split(' ').map(Into::into).collect::<Vec<_>>(), &schema, |_| true).ok()
        };
        let expected = json!({"n": 3, "dry_run": true, "file": ["a", "b"], "id": "7", "task": "set x=1"});
        assert_eq!(parse("n=3 --dry-run set --file a x=1 --file=b --id 7"), Some(expected));
        assert_eq!(
            (parse(r#"{"n":3}"#), parse("--n 1 --n 2"), parse("{n")),
            (Some(json!({"n": 3})), None, None)
        );
    }
}
