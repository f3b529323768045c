//! Reads the hooks in a file of Claude Code's settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::command_rail::DEFAULT_TIMEOUT;
use crate::error::{Error, Result};
use crate::text::read_text;

const EVENTS: [&str; 6] =
    ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"];
/// Bogie's tools, each with Claude Code's name for it.
pub(crate) const CLAUDE_TOOLS: [(&str, &str); 9] = [
    ("bash", "Bash"),
    ("read", "Read"),
    ("write", "Write"),
    ("edit", "Edit"),
    ("apply_patch", "Edit"),
    ("grep", "Grep"),
    ("glob", "Glob"),
    ("task", "Task"),
    ("web_fetch", "WebFetch"),
];

/// One command that runs at one of Claude Code's events.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClaudeHook {
    pub event: String,
    /// A regular expression for the tool's name, or for whatever else the event is about.
    pub matcher: String,
    pub env: BTreeMap<String, String>,
    pub command: String,
    pub timeout: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SettingsFile {
    hooks: BTreeMap<String, Vec<HookGroup>>,
    disable_all_hooks: bool,
    env: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct HookGroup {
    #[serde(default)]
    matcher: String,
    hooks: Vec<HookHandler>,
}

#[derive(Deserialize)]
struct HookHandler {
    command: Option<String>,
    /// In seconds.
    timeout: Option<f64>,
    #[serde(rename = "if")]
    condition: Option<Value>,
}

/// The hooks in a file of settings. Those that cannot be run as they were meant are added to `warnings`.
pub(crate) fn read(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<ClaudeHook>> {
    let SettingsFile { hooks, disable_all_hooks, env } =
        serde_json::from_str(&read_text(path)?).map_err(Error::in_file(path))?;
    let mut found = Vec::new();
    if hooks.is_empty() || disable_all_hooks {
        warnings.push(format!("{}: it has no `hooks`, or turns them off", path.display()));
        return Ok(found);
    }
    for (event, HookGroup { matcher, hooks }) in
        hooks.iter().flat_map(|(event, groups)| groups.iter().map(move |group| (event, group)))
    {
        let pattern =
            if matches!(&**matcher, "" | "*") { String::new() } else { format!("^(?i:{matcher})$") };
        let matcher = Regex::new(&pattern).map_err(Error::in_file(path))?;
        if event.ends_with("ToolUse")
            && !pattern.contains("mcp")
            && CLAUDE_TOOLS.iter().all(|(_, name)| !matcher.is_match(name))
        {
            warnings.push(format!(
                "{}: the matcher `{matcher}` matches none of the tools Bash, Read, Write, Edit and so on",
                path.display()
            ));
        }
        for HookHandler { command, timeout, condition } in hooks {
            let timeout = timeout
                .map(Duration::try_from_secs_f64)
                .transpose()
                .map_err(Error::in_file(path))?
                .unwrap_or(DEFAULT_TIMEOUT);
            match command.clone().filter(|_| EVENTS.contains(&event.as_str()) && condition.is_none()) {
                Some(command) => found.push(ClaudeHook {
                    event: event.clone(),
                    matcher: pattern.clone(),
                    env: env.clone(),
                    command,
                    timeout,
                }),
                None => warnings.push(format!(
                    "{}: a `{event}` hook is left out; only commands with no `if` run, on {}",
                    path.display(),
                    EVENTS.join(", ")
                )),
            }
        }
    }
    warnings.dedup();
    Ok(found)
}
