//! References such as `${node.field}` in a graph's text. A reference names a value, and cannot compute
//! anything.

use std::fmt;

use serde_json::{Map, Value};

/// The values that references can reach, by name.
pub(super) type Values = Map<String, Value>;

/// A name and a path of fields and indexes under it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reference {
    pub name: String,
    pub path: Vec<String>,
}

pub(super) fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

impl Reference {
    /// Parses a reference, with or without `${…}` around it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let inner = text.trim().strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
        let dotted = inner.trim().replace('[', ".").replace(']', "");
        let mut parts: Vec<String> = dotted.split('.').map(Into::into).collect();
        match parts.iter().all(|part| is_name(part)) {
            true => Ok(Self { name: parts.remove(0), path: parts }),
            false => Err(format!(
                "`{}` is no reference such as ${{node.field}}; write $${{ for a plain ${{",
                bogie_rail::clip(text, 80)
            )),
        }
    }

    /// The value that the reference names. Any field of a null value, such as a skipped node's, is null.
    pub fn get(&self, values: &Values) -> Option<Value> {
        let mut value = values.get(&self.name)?;
        for (index, part) in self.path.iter().enumerate() {
            value = match value {
                Value::Null => return Some(Value::Null),
                Value::Array(items) if part == "length" && index + 1 == self.path.len() => {
                    return Some(items.len().into());
                }
                Value::Array(items) => items.get(part.parse::<usize>().ok()?)?,
                other => other.get(part)?,
            };
        }
        Some(value.clone())
    }

    pub fn require(&self, values: &Values) -> Result<Value, String> {
        self.get(values).ok_or_else(|| format!("{self} has no value"))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${{{}{}}}", self.name, self.path.iter().map(|part| format!(".{part}")).collect::<String>())
    }
}

/// Text with references in it. A reference's value is never read as a template itself.
#[derive(Clone, Debug, Default)]
pub(super) struct Template(Vec<(String, Option<Reference>)>);

impl Template {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some((before, rest)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                pieces.push((format!("{before}${{"), None));
                text = rest;
                continue;
            }
            let (inner, after) = rest.split_once('}').ok_or("a `${` has no `}`")?;
            pieces.push((before.into(), Some(Reference::parse(inner)?)));
            text = after;
        }
        pieces.push((text.into(), None));
        Ok(Self(pieces))
    }

    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.0.iter().filter_map(|(_, reference)| reference.as_ref())
    }

    /// The reference that makes up the whole template, if one does. Its value then keeps its type.
    pub fn sole_reference(&self) -> Option<&Reference> {
        self.references()
            .next()
            .filter(|_| self.0.len() == 2 && self.0.iter().all(|(text, _)| text.is_empty()))
    }

    fn render(
        &self,
        values: &Values,
        mut substitute: impl FnMut(String) -> Result<String, String>,
    ) -> Result<String, String> {
        let mut piece = |(text, reference): &(String, Option<Reference>)| {
            Ok(match reference.as_ref().map(|reference| reference.require(values)).transpose()? {
                None => text.clone(),
                Some(Value::String(value)) => text.clone() + &substitute(value)?,
                Some(Value::Null) => text.clone() + &substitute(String::new())?,
                Some(other) => text.clone() + &substitute(other.to_string())?,
            })
        };
        self.0.iter().map(&mut piece).collect()
    }

    pub fn text(&self, values: &Values) -> Result<String, String> {
        self.render(values, Ok)
    }

    /// Renders a shell command. Values reach the shell as variables, so that no quoting around a reference
    /// can turn one into code.
    pub fn command(&self, values: &Values) -> Result<String, String> {
        let mut settings = Vec::new();
        let mut quote = None;
        let mut texts = self.0.iter();
        let command = self.render(values, |value| {
            for (text, reference) in texts.by_ref() {
                quote = open_quote(text, quote);
                if reference.is_some() {
                    break;
                }
            }
            let name = format!("bogie_{}", settings.len());
            settings
                .push(format!("{name}={}\n", shlex::try_quote(&value).map_err(|error| error.to_string())?));
            Ok(match quote {
                Some('"') => format!("${{{name}}}"),
                Some(_) => format!("'\"${{{name}}}\"'"),
                None => format!("\"${{{name}}}\""),
            })
        })?;
        Ok(settings.concat() + &command)
    }
}

/// The shell's quote that is open after `text`. A wrong guess can split a value into words, but not run it.
fn open_quote(text: &str, mut open: Option<char>) -> Option<char> {
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (open, character) {
            (None | Some('"'), '\\') => {
                characters.next();
            }
            (None, '"' | '\'') => open = Some(character),
            _ if open == Some(character) => open = None,
            _ => {}
        }
    }
    open
}

/// The templates in each string of `value`.
pub(super) fn templates_in(value: &Value) -> Vec<Result<Template, String>> {
    match value {
        Value::String(text) => vec![Template::parse(text)],
        Value::Array(items) => items.iter().flat_map(templates_in).collect(),
        Value::Object(fields) => fields.values().flat_map(templates_in).collect(),
        _ => Vec::new(),
    }
}

/// `value` with its references filled in. A field whose sole reference has no value is left out.
pub(super) fn fill(value: &Value, values: &Values) -> Result<Option<Value>, String> {
    Ok(Some(match value {
        Value::String(text) => match Template::parse(text)? {
            template if template.sole_reference().is_some() => {
                return Ok(template.sole_reference().and_then(|sole_reference| sole_reference.get(values)));
            }
            template => template.text(values)?.into(),
        },
        Value::Array(items) => items
            .iter()
            .map(|item| fill(item, values).map(Option::unwrap_or_default))
            .collect::<Result<_, _>>()?,
        Value::Object(fields) => {
            let filled = fields.iter().filter_map(|(name, field)| {
                Some(fill(field, values).transpose()?.map(|field| (name.clone(), field)))
            });
            filled.collect::<Result<Map<_, _>, _>>()?.into()
        }
        other => other.clone(),
    }))
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn values() -> Values {
        json!({"a": {"n": 2, "list": ["x", "${a.n}"], "word": "a<b"}, "skipped": null})
            .as_object()
            .cloned()
            .unwrap()
    }

    #[test]
    fn a_value_is_never_read_as_a_template() {
        let text = |template| Template::parse(template).and_then(|template| template.text(&values()));
        assert_eq!(text("${a.list[1]} $${a.n} $x ${skipped.x}!"), Ok("${a.n} ${a.n} $x !".into()));
        assert_eq!(text("${a.none}"), Err("${a.none} has no value".into()));
    }
}
