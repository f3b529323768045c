//! The set-up that users bring from Claude Code and Codex CLI.

mod agents;
mod commands;
mod files;
mod instructions;
mod rules;

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

const SETTINGS: &str = ".claude/settings.json";

fn denying(rules: &[&str]) -> Scenario {
    Scenario::new().file(SETTINGS, format!("{:#}", json!({"permissions": {"deny": rules}})))
}

impl Scenario {
    /// What `bogie doctor` prints. It fails for want of a key, after it has listed the set-up.
    fn doctors_list(&self) -> String {
        self.bogie(&["doctor"]).stdout
    }
}

#[test]
fn doctor_names_each_file_with_what_was_taken_or_why_not() {
    let hook = json!({"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]});
    let permissions = json!({"allow": ["Bash"], "deny": ["Bash(rm:*)", "WebSearch"], "ask": "Read(a)"});
    let s = Scenario::new()
        .file(SETTINGS, json!({"permissions": permissions, "hooks": hook, "statusLine": {}}).to_string())
        .file("AGENTS.md", "See @gone.md")
        .file("CLAUDE.md", "Other words.")
        .file(
            ".claude/agents/auditor.md",
            "---\nname: auditor\ndescription: Audits.\nmodel: opus\n---\nAudit.",
        )
        .file(".claude/commands/git/commit.md", "Commit.")
        .file(".claude/skills/bad/SKILL.md", "---\nname: [\n---\n")
        .file(".claude/output-styles/terse.md", "")
        .file("../home/.claude/CLAUDE.md", "Mine.")
        .file("../home/.claude.json", r#"{"mcpServers": {"docs": {"command": "x"}}}"#)
        .file("../home/.codex/AGENTS.md", "Mine too.");
    let list = s.doctors_list();
    for line in [
        "took .claude/settings.json: rules: 1 that deny, 1 that ask",
        "left .claude/settings.json: its allow rules",
        "left .claude/settings.json: `WebSearch`: Bogie has no such tool",
        "left .claude/settings.json: `statusLine`",
        "LEFT .claude/settings.json: its hooks do not run until you review them and run `bogie trust`",
        "LEFT AGENTS.md: line 1: `@gone.md` is left out: there is no such file",
        "left CLAUDE.md: AGENTS.md is read in its place",
        "took .claude/agents/auditor.md: the role `auditor`, without `model`",
        "took .claude/commands/git/commit.md: the command /git:commit",
        "LEFT .claude/skills/bad/SKILL.md: line 2:",
        "left .claude: `output-styles`",
        "took ~/.claude/CLAUDE.md: instructions",
        "left ~/.claude.json: the MCP servers `docs`",
        "left ~/.codex/AGENTS.md: your personal instructions come from",
    ] {
        assert_eq!(list.matches(line).count(), 1, "{line}\n{list}");
    }
    assert_eq!(list.matches("bad/SKILL.md").count(), 1, "{list}");
    let findings = s.bogie(&["doctor", "--json"]).json();
    assert!(findings[0]["files"].as_array().unwrap().iter().any(|note| note["status"] == "problem"));
}
