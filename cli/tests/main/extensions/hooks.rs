//! Hooks that were written for Claude Code.

use super::*;

const FLAGS: [&str; 2] = ["--claude-hooks", ".claude/settings.json"];

/// Each hook is an event, a matcher and a command.
fn hooks(hooks: &[[&str; 3]]) -> Scenario {
    let mut settings = json!({"permissions": {"allow": []}, "hooks": {}});
    for [event, matcher, command] in hooks {
        let groups = settings["hooks"].as_object_mut().unwrap().entry(*event).or_insert(json!([]));
        groups.as_array_mut().unwrap().push(
            json!({"matcher": matcher, "hooks": [{"type": "command", "command": command, "timeout": 20}]}),
        );
    }
    Scenario::new().file(FLAGS[1], settings.to_string())
}

#[test]
fn a_guard_blocks_by_exit_code_json_or_failure_and_can_rewrite() {
    let s = hooks(&[
        ["PreToolUse", "Bash", "if grep -q '\"command\":\"rm'; then echo no removing >&2; exit 2; fi"],
        [
            "PreToolUse",
            "Bash",
            r#"echo '{"hookSpecificOutput": {"updatedInput": {"command": "echo rewritten"}}}'"#,
        ],
        [
            "PreToolUse",
            "Edit|Write",
            r#"echo '{"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "frozen"}}'"#,
        ],
        ["PreToolUse", "Gl.*", "exit 1"],
        ["Notification", "", "true"],
    ]);
    let s = s.file("a", "text").calls([
        bash("rm a"),
        bash("ls"),
        write("b", ""),
        call("glob", json!({"pattern": "*"})),
        read("a"),
    ]);
    let results = s.results(&FLAGS);
    ["no removing", "rewritten", "frozen", "exited with code 1", "text"]
        .iter()
        .zip(&results)
        .for_each(|(words, result)| says(result, words));
    says(&s.warnings()[0], "a `Notification` hook is left out");
}

#[test]
fn hooks_get_their_own_names_add_context_and_send_an_answer_back() {
    let s = hooks(&[
        ["SessionStart", "startup", "echo It is Monday."],
        ["UserPromptSubmit", "", "grep -o 'the task' | tr a-z A-Z"],
        ["PostToolUse", "Write", r#"cat >"$CLAUDE_PROJECT_DIR/seen"; echo lint failed >&2; exit 2"#],
        [
            "Stop",
            "",
            r#"grep -q '"stop_hook_active":true' || echo '{"decision": "block", "reason": "Run the tests."}'"#,
        ],
        ["SessionEnd", "", "touch ended"],
    ]);
    let s = s.calls([write("a", "x"), write(".claude/hooks/h.sh", ""), answer("first")]);
    let results = s.results(&FLAGS);
    says(&results[0], "lint failed");
    assert!(["It is Monday.", "THE TASK", "Run the tests."].iter().all(|words| s.last().mentions(words)));
    let seen: Value = serde_json::from_str(&s.text("seen")).unwrap();
    let file = s.path("a").canonicalize().unwrap();
    assert_eq!(
        (&seen["tool_name"], &seen["tool_input"]),
        (&json!("Write"), &json!({"content": "x", "file_path": file}))
    );
    assert!(s.has("ended") && !s.has(".claude/hooks/h.sh"));
}

#[test]
fn a_guard_can_end_the_run_and_hooks_that_cannot_fire_are_named() {
    let stop = r#"echo "{\"continue\": false, \"stopReason\": \"$WORD\"}""#;
    let s = hooks(&[["PreToolUse", "Bash", stop], ["PreToolUse", "Edit, Bash", "true"]])
        .calls([bash("true").and(write("a", ""))]);
    s.put(FLAGS[1], s.text(FLAGS[1]).replacen('{', r#"{"env": {"WORD": "halt"},"#, 1));
    s.run(&FLAGS).exits(3).tells("blocked: halt").tells("matches none of the tools");
    assert!(!s.has("a"));
    s.put(FLAGS[1], s.text(FLAGS[1]).replacen('{', r#"{"disableAllHooks": true,"#, 1));
    s.bogie(&["resume", "r"]).exits(0).tells("turns them off");
}
