//! The names of tools, as users write them and as models see them.

use std::collections::BTreeSet;

use bogie_rail::{covers, suggest};

/// The tool as which roles and policies know an outside agent.
pub(crate) const OUTSIDE: &str = "outside";
/// The tool with which a model waits for a background job.
pub(crate) const WAIT_JOB: &str = "wait_job";
/// Which of these a model gets depends on the model, so a rule about one is about all.
pub(crate) const EDITORS: [&str; 3] = ["write", "edit", "apply_patch"];
/// Claude Code's tools that Bogie has too, each with Bogie's own. The first name for a tool is its usual one.
pub(crate) const CLAUDE_TOOLS: [(&str, &[&str]); 13] = [
    ("Bash", &["bash"]),
    ("Read", &["read"]),
    ("Edit", &["edit", "apply_patch"]),
    ("Write", &["write", "apply_patch"]),
    ("MultiEdit", &["edit", "apply_patch"]),
    ("Grep", &["grep"]),
    ("Glob", &["glob"]),
    ("LS", &["glob"]),
    ("Task", &["task", "flow"]),
    ("Agent", &["task", "flow"]),
    ("WebFetch", &["web_fetch"]),
    ("TodoWrite", &["plan"]),
    ("LSP", &["lsp"]),
];
/// Other harnesses' names for the built-in roles, in lower case.
pub(crate) const ROLE_ALIASES: [(&str, &str); 5] = [
    ("general-purpose", "coder"),
    ("general", "coder"),
    ("explore", "explorer"),
    ("plan", "planner"),
    ("code-reviewer", "reviewer"),
];
/// Every provider's limit on a tool's name.
const NAME_BYTES: usize = 64;
const SERVER_NAME_BYTES: usize = 24;

/// Bogie's tools for those of Claude Code whose names are `wanted`.
pub(crate) fn claude_tool(wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let tools = CLAUDE_TOOLS.iter().filter(|(theirs, _)| wanted(theirs)).flat_map(|(_, ours)| *ours);
    tools.map(|tool| (*tool).into()).collect()
}

/// Whether a rule that names `entry` applies to `tool`.
pub(crate) fn names_tool(entry: &str, tool: &str) -> bool {
    covers(entry, tool) || (EDITORS.contains(&entry) && EDITORS.contains(&tool))
}

/// The real name of the tool that a user wrote as `name`, which must be one of `known` or of an MCP server. The
/// tools of servers cannot be checked before the servers start.
pub(crate) fn known_tool(name: &str, known: &[String]) -> Result<String, String> {
    let trimmed = name.trim().trim_end_matches("__*");
    let found =
        known.iter().find(|tool| tool.eq_ignore_ascii_case(trimmed)).cloned().or_else(|| mcp_name(trimmed));
    found.ok_or_else(|| format!("unknown tool `{name}`; {}", suggest(name, known.iter().map(String::as_str))))
}

/// Adds to `tools` those that give no more power than it has.
pub(crate) fn with_equivalents(mut tools: BTreeSet<String>) -> BTreeSet<String> {
    if tools.contains("apply_patch") || tools.contains("write") {
        tools.extend(EDITORS.map(Into::into));
    }
    // An outside agent is a program, which the shell could run. It could also wait for a job.
    if tools.contains("bash") {
        tools.extend([OUTSIDE, WAIT_JOB].map(Into::into));
    }
    tools
}

/// The real name of the server or tool that is written `mcp__SERVER` or `mcp__SERVER__TOOL`, if that is the form.
fn mcp_name(written: &str) -> Option<String> {
    let rest =
        written.get(5..).filter(|_| written[..5].eq_ignore_ascii_case("mcp__") && !written.contains('*'))?;
    let set = |server| format!("mcp__{}", mcp_server_name(server));
    Some(match rest.split_once("__") {
        Some((server, tool)) => mcp_tool_name(&set(server), tool),
        None => set(rest),
    })
}

/// A server's part of its tools' names.
pub(crate) fn mcp_server_name(name: &str) -> String {
    let words: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
        .filter(|word| !word.is_empty())
        .collect();
    format!("{:.SERVER_NAME_BYTES$}", words.join("_").to_lowercase()).trim_end_matches('_').into()
}

/// The name that models see for a server's tool. A name that providers would refuse is changed, and then ends with
/// a hash of the real one, so that it does not depend on the server's other tools.
pub(crate) fn mcp_tool_name(set: &str, tool: &str) -> String {
    let legal = tool.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-', "_");
    match format!("{set}__{legal}") {
        name if legal == tool && !tool.is_empty() && name.len() <= NAME_BYTES => name,
        name => format!("{name:.0$}_{1:08x}", NAME_BYTES - 9, crc32fast::hash(tool.as_bytes())),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn any_names_become_legal_and_stay_apart() {
        let (mut rng, mut seen) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        for _ in 0..3000 {
            let tail: String =
                (0..rng.usize(..5)).filter_map(|_| rng.choice(['a', 'A', '.', '_', '/', 'é', ' '])).collect();
            let tool = "x".repeat(rng.choice([0, 52, 54, 200]).unwrap()) + &tail;
            let name = mcp_tool_name("mcp__s", &tool);
            assert!(
                name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
                "{name}"
            );
            assert_eq!(seen.entry(name).or_insert(tool.clone()), &tool);
        }
    }
}
