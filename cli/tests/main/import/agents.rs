//! Claude Code's subagents as roles.

use super::*;

fn agent(name: &str, more: &str) -> String {
    format!(
        "---\nname: {name}\ndescription: Use when: asked. <example>user: \"go\"</example>\ncolor: red\n{more}\n---\nYou are {name}."
    )
}

#[test]
fn an_agent_is_a_role_with_its_tools_and_the_model_is_told_of_it() {
    let s = Scenario::new()
        .file(
            ".claude/agents/team/a.md",
            agent("code-reviewer", "tools: Read, Grep, WebSearch, Bash(git diff:*)\nmodel: sonnet"),
        )
        .file("../home/.claude/agents/b.md", agent("careful", "disallowedTools: [Write, Edit]"))
        .model([
            call("task", json!({"prompt": "look", "subagent_type": "code-reviewer"})),
            answer("fine"),
            call("task", json!({"prompt": "look", "role": "careful"})),
            answer("fine"),
            answer("done"),
        ]);
    s.run(&[]).exits(0);
    let requests = s.requests();
    assert!(
        requests[0].mentions("- code-reviewer: Use when: asked.")
            && requests[1].mentions("You are code-reviewer.")
    );
    assert_eq!(requests[1].tools(), ["read", "grep"]);
    assert!(requests[3].tools().contains(&"bash") && !requests[3].tools().contains(&"edit"));
    assert_eq!(
        s.bogie(&["rails", "--role", "code-reviewer", "--json"]).exits(0).json()["writable"],
        json!([])
    );
    s.bogie(&["rails", "--role", "careful", "--set", "import.agents=false"]).exits(2).tells("unknown role");
}

#[test]
fn an_agent_replaces_no_built_in_role_and_does_not_run_without_its_guard() {
    let s = Scenario::new()
        .file(".claude/agents/planner.md", agent("planner", ""))
        .file(".claude/agents/guarded.md", agent("guarded", "hooks:\n  PreToolUse:\n    - matcher: Bash"))
        .file(".claude/agents/broken.md", "---\nname: broken\ntools: [Read\n---\n")
        .calls([]);
    s.run(&["--role", "guarded"]).exits(2).tells("`PreToolUse` hook of its own");
    assert_eq!(s.run(&["--role", "planner"]).exits(0).stderr.matches("broken.md:3:").count(), 1);
    assert!(!s.last().mentions("You are planner."));
    s.bogie(&["rails", "--role", "claude-planner"]).exits(0);
}
