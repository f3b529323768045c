//! Turns the subagents in Claude Code's `agents` folders into roles.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use lazy_regex::regex;
use serde_json::{Map, Value, json};

use super::rule::tools_named;
use super::{ImportNote, markdown_below, quoted};
use crate::config::ImportSettings;
use crate::config::folders::claude_folder;
use crate::error::{Error, Result};
use crate::front_matter::front_matter;
use crate::repository::{lineage, top_of};
use crate::text::{one_line, read_markdown};
use crate::tool_names::{EDITORS, WAIT_JOB, claude_tool};

/// What is put before an agent's name if one of Bogie's roles has that name. A judge and the chat's plan mode rely on
/// the built-in roles, so no other tool's file replaces one.
pub(crate) const RENAMED: &str = "claude-";
/// The keys that are read, or that only affect how Claude Code shows the agent.
const UNDERSTOOD: [&str; 6] = ["name", "description", "tools", "disallowedtools", "permissionmode", "color"];

/// One of Claude Code's subagents.
#[derive(Clone)]
pub(crate) struct ImportedAgent {
    pub name: String,
    pub description: String,
    pub path: PathBuf,
    /// The agent as the text of a role's file, or why it may not run.
    pub role_text: Result<String, String>,
}

/// The repository's agents and then the user's. None gets one of the `taken` names.
pub(crate) fn load(
    workspace: &Path,
    taken: &BTreeSet<&str>,
    settings: &ImportSettings,
    notes: &mut Vec<ImportNote>,
) -> Vec<ImportedAgent> {
    let personal = claude_folder().join("agents");
    let own = lineage(workspace).into_iter().map(|folder| folder.join(".claude/agents"));
    let mut folders =
        Vec::from_iter(own.filter(|own| *own != personal).map(|own| (own, Some(top_of(workspace)))));
    folders.extend(settings.has_personal().then_some((personal, None)));
    let mut agents = Vec::<ImportedAgent>::new();
    for (folder, root) in folders.into_iter().filter(|_| settings.agents != Some(false)) {
        for path in markdown_below(&folder, notes) {
            match read(&path, root, taken) {
                Err(error) => notes.push(ImportNote::problem(&path, error)),
                Ok(None) => notes.push(ImportNote::left(&path, "it has no front matter, so it is no agent")),
                Ok(Some((agent, _))) if agents.iter().any(|known| known.name == agent.name) => {
                    notes.push(ImportNote::left(
                        &path,
                        format!("a nearer agent is also named `{}`", agent.name),
                    ));
                }
                Ok(Some((agent, unused))) => {
                    notes.push(match &agent.role_text {
                        Ok(_) => ImportNote::taken(&path, format!("the role `{}`{unused}", agent.name)),
                        Err(cause) => ImportNote::left(&path, cause),
                    });
                    agents.push(agent);
                }
            }
        }
    }
    agents
}

/// The agent in `path`, and words on the parts of it that have no effect.
fn read(path: &Path, root: Option<&Path>, taken: &BTreeSet<&str>) -> Result<Option<(ImportedAgent, String)>> {
    let (front, prompt) = front_matter::<Map<String, Value>>(path, &read_markdown(path, root)?)?;
    if front.is_empty() {
        return Ok(None);
    }
    let field = |name: &str| value_of(&front, name);
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = one_line(field("name").as_str().unwrap_or(&stem)).to_lowercase().replace(' ', "-");
    if !(1..=64).contains(&name.len()) {
        return Err(Error::in_file(path)("its `name` must have from 1 to 64 characters"));
    }
    let name = if taken.contains(&*name) { format!("{RENAMED}{name}") } else { name };
    let description = one_line(field("description").as_str().unwrap_or_default());

    let mut role = json!({"description": description});
    let mut unused =
        Vec::from_iter(front.keys().filter(|key| !UNDERSTOOD.contains(&&*plain_key(key))).cloned());
    let (allowed, denied) = (tool_list(field("tools")), tool_list(field("disallowedtools")));
    let is_limited = !allowed.is_empty() && allowed != ["*"];
    if is_limited || !denied.is_empty() || field("tools") == &json!([]) {
        let mut tools = BTreeSet::new();
        if !is_limited && !denied.is_empty() {
            tools.extend(claude_tool(|_| true));
        }
        for entry in allowed.iter().filter(|_| is_limited) {
            // A gate cannot allow only a part of a tool, as in `Bash(git diff:*)`, so the role goes without that tool.
            let mut named = tools_named(entry.trim_end_matches("(*)"));
            named.iter_mut().for_each(|tool| *tool = tool.trim_end_matches("__*").into());
            named.retain(|tool| !tool.contains(['*', '(']));
            unused.extend(named.is_empty().then(|| entry.clone()));
            tools.extend(named);
        }
        for pattern in denied.iter().flat_map(|entry| tools_named(entry.split('(').next().unwrap_or(entry))) {
            // A server goes as a whole if one of its tools is denied.
            tools.retain(|tool| {
                !super::matching::wildcard(&pattern, tool) && !pattern.starts_with(&format!("{tool}__"))
            });
        }
        if tools.contains("bash") {
            tools.insert(WAIT_JOB.into());
        }
        let can_write = |tool: &String| EDITORS.contains(&&**tool) || ["bash", "task"].contains(&&**tool);
        role["write"] = tools.iter().any(can_write).into();
        role["tools"] = json!(tools);
    }
    if field("permissionmode") == "plan" {
        role["write"] = false.into();
    }
    let role_text = match guard_in(&front) {
        Some(guard) => Err(format!("the role `{name}` may not run: {guard}")),
        None => Ok(format!("---\n{role}\n---\n{prompt}")),
    };
    let unused = if unused.is_empty() { String::new() } else { format!(", without {}", quoted(unused)) };
    Ok(Some((ImportedAgent { name, description, path: path.into(), role_text }, unused)))
}

fn plain_key(key: &str) -> String {
    key.to_lowercase().replace(['-', '_'], "")
}

/// The value of the key that is `name` in lower case, without its hyphens and underscores.
pub(crate) fn value_of<'a>(front: &'a Map<String, Value>, name: &str) -> &'a Value {
    front.iter().find(|(key, _)| plain_key(key) == name).map_or(&Value::Null, |(_, value)| value)
}

/// The entries of a YAML list, or of a text such as `Read, Bash(git add *) Grep`.
pub(crate) fn tool_list(value: &Value) -> Vec<String> {
    let texts =
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str);
    let entries = texts.flat_map(|text| regex!(r"[^\s,(]+(\([^)]*\)?)?").find_iter(text));
    entries.map(|entry| entry.as_str().into()).collect()
}

/// Words on a hook in the front matter of an agent, a skill or a command that would guard its calls.
pub(crate) fn guard_in(front: &Map<String, Value>) -> Option<&'static str> {
    let hooks = value_of(front, "hooks");
    // Hooks that are not a table of events cannot be told from guards.
    let guards =
        hooks.as_object().map_or(!hooks.is_null(), |events| !value_of(events, "pretooluse").is_null());
    guards.then_some("it has a `PreToolUse` hook of its own, which Bogie cannot run")
}
