//! What is known of a value before it exists, as a JSON Schema. `true` is a value of which nothing is known.

use bogie_rail::suggest;
use serde_json::{Map, Value, json};

use super::condition::Condition;
use super::reference::{Reference, Template};

/// The shape of each name that references can reach.
pub(super) type Shapes = Map<String, Value>;

pub(super) fn object(fields: Map<String, Value>) -> Value {
    json!({"type": "object", "properties": fields})
}

/// The shape's JSON type, if it has exactly one. An integer counts as a number.
pub(super) fn kind(shape: &Value) -> Option<&str> {
    shape["type"].as_str().map(|kind| if kind == "integer" { "number" } else { kind })
}

pub(super) fn of_reference(reference: &Reference, shapes: &Shapes) -> Result<Value, String> {
    let unknown = || {
        format!(
            "{reference}: unknown name `{}`; {}",
            reference.name,
            suggest(&reference.name, shapes.keys().map(String::as_str))
        )
    };
    let mut shape = shapes.get(&reference.name).ok_or_else(unknown)?.clone();
    for part in &reference.path {
        let is_open = ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf"]
            .iter()
            .any(|key| shape.get(key).is_some_and(|value| *value != false));
        shape = match (shape["properties"].as_object(), kind(&shape)) {
            (Some(fields), _) if fields.contains_key(part) => fields[part].clone(),
            (Some(fields), _) if !is_open => {
                return Err(format!(
                    "{reference}: there is no field `{part}`; {}",
                    suggest(part, fields.keys().map(String::as_str))
                ));
            }
            (_, Some("array")) if part == "length" => json!({"type": "number"}),
            (_, Some("array")) if part.parse::<usize>().is_ok() => {
                shape.get("items").cloned().unwrap_or(true.into())
            }
            (_, Some("array")) => {
                return Err(format!("{reference}: a list has no field `{part}`, only indexes and `length`"));
            }
            (_, Some(plain)) if plain != "object" => {
                return Err(format!(
                    "{reference}: a {plain} has no field `{part}`; an agent needs a `schema` to give fields"
                ));
            }
            _ => true.into(),
        };
    }
    Ok(shape)
}

/// The shape of `value` once its references are filled in.
pub(super) fn of_value(value: &Value, shapes: &Shapes) -> Value {
    match value {
        Value::String(text) => match Template::parse(text).ok().as_ref().and_then(Template::sole_reference) {
            Some(sole_reference) => of_reference(sole_reference, shapes).unwrap_or(true.into()),
            None => json!({"type": "string"}),
        },
        Value::Object(fields) => {
            object(fields.iter().map(|(name, field)| (name.clone(), of_value(field, shapes))).collect())
        }
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| of_value(item, shapes)).collect();
            let shared = items.first().filter(|first| items.iter().all(|item| item == *first));
            json!({"type": "array", "items": shared.unwrap_or(&Value::Bool(true))})
        }
        Value::Number(_) => json!({"type": "number"}),
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::Null => true.into(),
    }
}

/// Refuses a condition that could never hold, or never fail.
pub(super) fn check_condition(condition: &Condition, shapes: &Shapes) -> Result<(), String> {
    let shape = of_reference(&condition.subject, shapes)?;
    let Some((operator, literal)) = condition.comparison.as_ref().filter(|(_, literal)| !literal.is_null())
    else {
        return Ok(());
    };
    let given = of_value(literal, shapes);
    let cause = match (kind(&shape), kind(&given), shape["enum"].as_array()) {
        (Some(ours), Some(theirs), _) if ours != theirs => format!("it compares a {ours} with a {theirs}"),
        (_, theirs, _) if operator.starts_with(['<', '>']) && theirs != Some("number") => {
            "only numbers have an order".into()
        }
        (.., Some(choices)) if literal.is_string() && !choices.contains(literal) => {
            format!("{literal} is none of {}", shape["enum"])
        }
        _ => return Ok(()),
    };
    Err(format!("`{}`: {cause}", condition.text))
}

/// The ways in which an input of the shape `given` cannot fit the schema `wanted`.
pub(super) fn mismatches(given: &Value, wanted: &Value) -> Vec<String> {
    if let Some((given, wanted)) = kind(given).zip(kind(wanted)).filter(|(given, wanted)| given != wanted) {
        return vec![format!("it is a {given}, and a {wanted} is wanted")];
    }
    let (Some(fields), Some(known)) = (given["properties"].as_object(), wanted["properties"].as_object())
    else {
        return Vec::new();
    };
    let required = wanted["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let missing = required
        .filter(|name| !fields.contains_key(*name) && wanted["properties"][name].get("default").is_none());
    let unfit = fields.iter().flat_map(|(name, field)| match known.get(name) {
        Some(wanted) => mismatches(field, wanted).iter().map(|cause| format!("`{name}`: {cause}")).collect(),
        None if wanted["additionalProperties"] == false => {
            vec![format!("unknown key `{name}`; {}", suggest(name, known.keys().map(String::as_str)))]
        }
        None => Vec::new(),
    });
    missing.map(|name| format!("`{name}` is missing")).chain(unfit).collect()
}
