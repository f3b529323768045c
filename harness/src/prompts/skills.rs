//! Finds skills in the Agent Skills format, and makes the list of them that the model is shown.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bogie_rail::Environment;
use serde_json::{Map, Value};

use super::{entries, named};
use crate::config::folders::SKILL_FOLDERS;
use crate::config::import::ImportNote;
use crate::config::import::agents::{guard_in, tool_list, value_of};
use crate::front_matter::front_matter;
use crate::repository::lineage;
use crate::text::{decode_text, one_line};

pub(crate) const FILE: &str = "SKILL.md";
/// The default of the `skills` rail's `list_bytes`.
pub(crate) const LIST_BYTES: usize = 32 * 1024;
/// The format's own limits, in characters.
const NAME_LENGTH: usize = 64;
const DESCRIPTION_LENGTH: usize = 1024;

/// The skills that a model may use.
pub(crate) struct SkillList {
    /// A line for each skill, for the system prompt.
    pub lines: String,
    pub notes: Vec<ImportNote>,
}

impl SkillList {
    /// Lists the repository's skills and then those in `user_folders`, in at most `most_bytes`.
    pub async fn find(environment: &dyn Environment, user_folders: &[PathBuf], most_bytes: usize) -> Self {
        let workspace = environment.workspace();
        let in_repository =
            lineage(workspace).into_iter().flat_map(|folder| SKILL_FOLDERS.map(|skills| folder.join(skills)));
        let folders = in_repository
            .chain(user_folders.iter().cloned())
            .flat_map(|folder| entries(environment, &folder));
        let mut skills = BTreeMap::new();
        let mut notes = Vec::new();
        let mut bytes = 0;
        for folder in Vec::from_iter(folders) {
            let Some(file) = named(&entries(environment, &folder), FILE) else { continue };
            // A link in a hidden folder would lead nowhere for the agent.
            let file =
                environment.real_path(&file).ok().filter(|_| !file.starts_with(workspace)).unwrap_or(file);
            match read(environment, &file).await {
                Err(cause) => {
                    notes.push(ImportNote::problem(&file, format!("{cause}; the skill is left out")))
                }
                Ok(Some((name, description))) if !skills.contains_key(&name) => {
                    let shown = file.strip_prefix(workspace).unwrap_or(&file).display();
                    let line = format!("\n- {name} ({shown}): {description}");
                    bytes += line.len();
                    if bytes > most_bytes {
                        let cause = format!(
                            "the list of skills is over {} KiB, so it stops before this one",
                            most_bytes >> 10
                        );
                        notes.push(ImportNote::problem(&file, cause));
                        break;
                    }
                    notes.push(ImportNote::taken(&file, format!("the skill `{name}`")));
                    skills.insert(name, line);
                }
                Ok(_) => {}
            }
        }
        Self { lines: skills.into_values().collect(), notes }
    }
}

/// The name and description of the skill in `file`, unless it is not for models. The file is read through the sandbox,
/// so a skill that the agent could not read is not listed.
async fn read(environment: &dyn Environment, file: &Path) -> Result<Option<(String, String)>, String> {
    let text = environment.open(file).await.map_err(|error| error.to_string()).and_then(decode_text)?;
    let (front, _) = front_matter::<Map<String, Value>>(file, &text).map_err(|error| error.to_string())?;
    let words = |key: &str| value_of(&front, key).as_str().unwrap_or_default();
    let folder = file.parent().and_then(|folder| folder.file_name()?.to_str()).unwrap_or_default();
    let name = value_of(&front, "name").as_str().unwrap_or(folder).trim();
    let description = one_line(&format!("{} {}", words("description"), words("whentouse")));
    if switch(value_of(&front, "disablemodelinvocation")) == Some(true) {
        return Ok(None);
    } else if description.is_empty() {
        return Err("its front matter needs a `description`".into());
    } else if !(1..=NAME_LENGTH).contains(&name.chars().count()) || name.contains('\n') {
        return Err(format!("its `name` must be one line of up to {NAME_LENGTH} characters"));
    } else if let Some(guard) = unhonoured_guard(&front) {
        return Err(guard.into());
    }
    Ok(Some((name.to_lowercase(), format!("{description:.DESCRIPTION_LENGTH$}"))))
}

/// Words on a guard in the front matter of a skill or a command that Bogie cannot honour.
pub(super) fn unhonoured_guard(front: &Map<String, Value>) -> Option<&'static str> {
    let is_bogies = |entry: &String| {
        !crate::config::import::rule::tools_named(entry.split('(').next().unwrap_or(entry)).is_empty()
    };
    let forbids_tools = tool_list(value_of(front, "disallowedtools")).iter().any(is_bogies);
    guard_in(front)
        .or(forbids_tools.then_some("it has `disallowed-tools`, and Bogie takes tools away only by a role"))
}

/// A value that is on or off, in any of the words that Claude Code takes.
pub(super) fn switch(value: &Value) -> Option<bool> {
    match &*value.as_str().map_or(value.to_string(), str::to_lowercase) {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}
