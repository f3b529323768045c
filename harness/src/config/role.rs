//! A role's file: YAML front matter, then the prompt.

use std::collections::BTreeSet;
use std::path::Path;

use bogie_rail::{Registry, Role, Stacking};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::front_matter::front_matter;
use crate::text::parse_error;

pub(super) const BUILT_IN: [(&str, &str); 6] = [
    ("coder", include_str!("roles/coder.md")),
    ("explorer", include_str!("roles/explorer.md")),
    ("planner", include_str!("roles/planner.md")),
    ("reviewer", include_str!("roles/reviewer.md")),
    ("tester", include_str!("roles/tester.md")),
    ("minimal", include_str!("roles/minimal.md")),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FrontMatter {
    name: Option<String>,
    description: String,
    rails: Option<NameList>,
    tools: Option<NameList>,
    on_demand: Option<NameList>,
    model: Option<String>,
    prompt: String,
    chat_prompt: Option<String>,
    write: Option<bool>,
    network: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of names")]
enum NameList {
    List(Vec<String>),
    WithCommas(String),
}

impl NameList {
    fn into_set(self) -> BTreeSet<String> {
        let names = match self {
            Self::List(names) => names,
            Self::WithCommas(names) => names.split(',').map(Into::into).collect(),
        };
        names
            .iter()
            .map(|name| name.trim().trim_end_matches("__*").to_lowercase())
            .filter(|name| !name.is_empty())
            .collect()
    }
}

/// Reads a role's file. A role that names no rails gets the usual ones of `registry`.
pub(super) fn parse(name: &str, path: &Path, text: &str, registry: &Registry) -> Result<Role> {
    let (front, prompt) = front_matter::<FrontMatter>(path, text)?;
    // Front matter below other text would be taken for a part of the prompt, and its limits would be lost.
    let misplaced = prompt
        .contains("---")
        .then(|| {
            lazy_regex::regex!(r"(?m)^---[ \t]*\n(?:[\w-]+:.*\n)*?(?:write|network|tools|rails) *:")
                .find(text)
        })
        .flatten();
    if let Some(found) =
        misplaced.filter(|found| prompt.contains(found.as_str()) && !text[..found.start()].contains("```"))
    {
        let line = text[..found.start()].matches('\n').count() + 1;
        return Err(parse_error(
            path,
            line,
            "the front matter must be at the top of the file; move the text above it",
        ));
    }
    if let Some(other) = front.name.filter(|other| !other.eq_ignore_ascii_case(name)) {
        return Err(Error::in_file(path)(format!(
            "`name` is `{other}`, but the file's name makes it `{name}`"
        )));
    }
    let mut role = Role::default();
    role.name = name.into();
    role.description = front.description;
    role.prompt = format!("{}\n\n{}", front.prompt.trim(), prompt.trim()).trim().into();
    role.chat_prompt = front.chat_prompt.map(|prompt| prompt.trim().into());
    role.rails = match front.rails {
        Some(rails) => Vec::from_iter(rails.into_set()),
        None => registry
            .infos()
            .filter(|info| matches!(info.stacking, Stacking::Usual))
            .map(|info| info.name.clone())
            .collect(),
    };
    role.on_demand = front.on_demand.map(NameList::into_set).unwrap_or_default();
    role.model = front.model;
    role.gate.tools = front.tools.map(NameList::into_set);
    role.gate.write = front.write.unwrap_or(true);
    role.gate.network = front.network.unwrap_or(true);
    Ok(role)
}
