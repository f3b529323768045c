//! Translates what an ACP agent asks to do into calls of Bogie's tools, so that the same guards judge it.

use std::collections::BTreeSet;
use std::path::Path;

use bogie_rail::Call;
use serde_json::{Value, json};

use crate::tool_names::OUTSIDE;

const MAX_PATHS: usize = 100;
/// The only fields of an ACP tool call that Bogie reads.
pub(super) const FIELDS: [&str; 7] =
    ["toolCallId", "kind", "title", "status", "rawInput", "locations", "content"];

/// The calls that an ACP tool call amounts to. Each must be allowed.
pub(super) fn calls_of(name: &str, workspace: &Path, tool_call: &Value) -> Result<Vec<Call>, String> {
    let id = tool_call["toolCallId"].as_str().unwrap_or_default();
    let input = &tool_call["rawInput"];
    let call = |tool: &str, arguments: Value| Call::new(id, tool, arguments.to_string());
    let listed = |key: &str| tool_call[key].as_array().into_iter().flatten().map(|item| &item["path"]);
    let named = listed("locations").chain(listed("content")).chain([&input["path"], &input["file_path"]]);
    // A path in the input is often a relative form of the location. Duplicates are dropped, so the user is
    // asked once.
    let paths: BTreeSet<_> = named.filter_map(Value::as_str).map(|path| workspace.join(path)).collect();
    if paths.len() > MAX_PATHS {
        return Err(format!("a call on more than {MAX_PATHS} paths"));
    }
    let each = |tool| paths.iter().map(|path| call(tool, json!({"path": path}))).collect();
    let command = match &input["command"] {
        Value::Array(words) => shlex::try_join(words.iter().filter_map(Value::as_str)).ok(),
        other => other.as_str().map(Into::into),
    };
    Ok(match (tool_call["kind"].as_str().unwrap_or("other"), command, !paths.is_empty()) {
        ("execute", Some(command), _) => vec![call("bash", json!({"command": command}))],
        // A command that cannot be read matches every rule that restricts one.
        ("execute", None, _) => {
            vec![call("bash", json!({"command": "$unknown", "title": tool_call["title"]}))]
        }
        ("edit" | "delete" | "move", _, true) => each("write"),
        ("edit" | "delete" | "move", _, false) => return Err("a change that names no file".into()),
        ("read" | "search", _, true) => each("read"),
        (kind, ..) => {
            vec![call(
                OUTSIDE,
                json!({"agent": name, "kind": kind, "title": tool_call["title"], "input": input}),
            )]
        }
    })
}
