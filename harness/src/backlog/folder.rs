//! A backlog as a folder of Markdown files, each one item with its keys as front matter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Entry, Field, Key, list};
use crate::error::{Error, Result};
use crate::front_matter::front_matter;
use crate::text::{one_line, read_text};

/// The specifications in `folder` and below it, in the order of their paths.
pub(super) fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_listed = |entry: &ignore::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        !name.starts_with(['.', '_']) && name != "readme.md"
    };
    let mut files = Vec::new();
    for entry in ignore::WalkBuilder::new(folder).standard_filters(false).filter_entry(is_listed).build() {
        let path = entry.map_err(Error::in_file(folder))?.into_path();
        let is_markdown = |ending: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
        if (is_markdown("md") || is_markdown("markdown")) && path.is_file() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

pub(super) fn parse(path: &Path) -> Result<Entry> {
    let text = read_text(path)?;
    if text.trim().is_empty() {
        return Err(Error::in_file(path)("the specification is empty"));
    }
    let (front, body): (BTreeMap<String, Value>, String) = front_matter(path, &text)?;
    if let Some(line) = list::first_key(&body) {
        let line = line + text.lines().count() - body.lines().count();
        let advice = "put this key in the front matter, between two lines of `---`, or a `\\` before it to keep it as text";
        return Err(Error::refused(format!("{}:{line}: {advice}", path.display())));
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let first_line = body.trim().lines().next().unwrap_or_default();
    let heading = first_line.strip_prefix('#').map(|rest| rest.trim_start_matches('#').trim());
    let mut entry = Entry {
        place: format!("{}:1", path.display()),
        title: heading.unwrap_or(&stem).into(),
        alias: Some(stem.into()),
        text: body.trim()[heading.map_or(0, |_| first_line.len())..].trim().into(),
        ..Entry::default()
    };
    for (name, value) in front {
        let line = text.lines().position(|line| line.trim_start().starts_with(&name)).unwrap_or(0);
        let place = format!("{}:{}", path.display(), line + 1);
        let wrong = |cause: String| Error::refused(format!("{place}: {cause}"));
        let as_text = |value: &Value| match value {
            Value::String(text) => Ok(text.trim().to_owned()),
            Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
            _ => Err(wrong(format!("`{name}` must be a text, or a list of texts"))),
        };
        match (&*name.to_lowercase(), Key::parse(&name).map_err(wrong)?) {
            ("title", _) => entry.title = as_text(&value)?,
            ("done", _) => {
                entry.is_ticked = value.as_bool().ok_or_else(|| wrong("`done` is true or false".into()))?
            }
            (_, Some(key)) => {
                for value in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
                    let value = as_text(value)?;
                    let name = value.strip_suffix(".md").filter(|_| key != Key::Check).unwrap_or(&value);
                    entry.fields.push(Field { place: place.clone(), key, value: name.into() });
                }
            }
            // Other tools keep their own keys here.
            _ => {}
        }
    }
    entry.title = one_line(&entry.title);
    Ok(entry)
}
