//! A call as Claude Code would have made it, which is what its hooks expect.

use std::path::Path;

use bogie_rail::{Call, Extra, FileChange, RailResult, View};
use serde_json::json;
use similar::{ChangeTag, TextDiff};

use crate::tool_names::CLAUDE_TOOLS;

/// Arguments that Claude Code names otherwise, after Bogie's own names.
const RENAMED: [(&str, &str, &str); 2] =
    [("bash", "background", "run_in_background"), ("task", "role", "subagent_type")];

pub(super) struct ClaudeCall {
    /// The tools that Claude Code might have used, with the likeliest first. A hook gets the first that it matches.
    pub names: Vec<String>,
    pub input: Extra,
}

impl ClaudeCall {
    /// `call` as one call of Claude Code's or, if it is a patch, as one for each file.
    pub async fn of(agent: &View<'_>, call: &Call, workspace: &Path) -> RailResult<Vec<Self>> {
        let theirs = CLAUDE_TOOLS.iter().filter(|(_, ours)| ours.contains(&&*call.name));
        let mut names = Vec::from_iter(theirs.map(|(name, _)| (*name).to_owned()));
        names.push(call.name.clone());
        let mut input = call.parsed()?;
        renamed_in(call).for_each(|(ours, theirs)| rename(&mut input, ours, theirs));
        let paths = agent.stack.paths(call);
        if paths.is_empty() || !["read", "write", "edit", "apply_patch"].contains(&&*call.name) {
            return Ok(vec![Self { names, input }]);
        }
        // After the call, or if it would fail, there is no preview.
        let changes = match agent.stack.resolve(call) {
            Ok((tool, _)) if call.name == "apply_patch" => {
                tool.preview(input.clone().into()).await.unwrap_or_default()
            }
            _ => Vec::new(),
        };
        input.shift_remove("path");
        let for_file = |path: &String| {
            let path = workspace.join(path);
            let mut own = Self { names: names.clone(), input: input.clone() };
            own.input.insert("file_path".into(), json!(path));
            if let Some(change) = changes.iter().find(|change| workspace.join(&change.path) == path) {
                own.describe(change);
            }
            own
        };
        Ok(paths.iter().map(for_file).collect())
    }

    /// Adds the fields of both `Write` and `Edit` for a patch's `change` to one file.
    fn describe(&mut self, change: &FileChange) {
        let [before, after] = [&change.before, &change.after]
            .map(|bytes| String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()));
        let diff = TextDiff::from_lines(&*before, &*after);
        let lines = |tag| {
            String::from_iter(
                diff.iter_all_changes().filter(|line| line.tag() == tag).map(|line| line.value()),
            )
        };
        self.input.insert("old_string".into(), lines(ChangeTag::Delete).into());
        self.input.insert("new_string".into(), lines(ChangeTag::Insert).into());
        self.input.insert("content".into(), json!(after));
        if change.before.is_none() {
            self.names.sort_by_key(|name| name != "Write");
        }
    }

    /// The `arguments` that a hook gives for `call`, under Bogie's own names.
    pub fn back(call: &Call, mut arguments: Extra) -> Extra {
        renamed_in(call).for_each(|(ours, theirs)| rename(&mut arguments, theirs, ours));
        arguments
    }
}

/// Bogie's name and Claude Code's for each argument of `call` that they name differently.
fn renamed_in(call: &Call) -> impl Iterator<Item = (&'static str, &'static str)> {
    RENAMED.into_iter().filter(|(tool, ..)| *tool == call.name).map(|(_, ours, theirs)| (ours, theirs))
}

fn rename(arguments: &mut Extra, from: &str, to: &str) {
    if let Some(value) = arguments.shift_remove(from) {
        arguments.insert(to.into(), value);
    }
}
