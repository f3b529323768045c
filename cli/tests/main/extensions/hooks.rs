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
    says(&s.warnings()[0], "the hooks for `Notification` are left out");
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
    let s = hooks(&[["PreToolUse", "Bash", stop], ["PreToolUse", "Notebook", "true"]])
        .calls([bash("true").and(write("a", ""))]);
    s.put(FLAGS[1], s.text(FLAGS[1]).replacen('{', r#"{"env": {"WORD": "halt"},"#, 1));
    s.run(&FLAGS).exits(3).tells("blocked: halt").tells("matches none of the tools");
    assert!(!s.has("a"));
    s.put(FLAGS[1], s.text(FLAGS[1]).replacen('{', r#"{"disableAllHooks": true,"#, 1));
    s.bogie(&["resume", "r"]).exits(0).tells("turns them off");
}

#[test]
fn a_guard_fires_for_each_form_of_matcher_and_for_a_patch() {
    let s = hooks(&[
        ["PreToolUse", "Write", r#"grep -q '"content":"bad' && { echo no bad files >&2; exit 2; }; true"#],
        ["PreToolUse", "Bash,Read", "echo listed >&2; exit 2"],
        ["PreToolUse", "^mcp__", "echo no servers >&2; exit 2"],
    ]);
    let s = s
        .config("models.'compatible/m'.apply_patch = true")
        .servers(json!({"s": faulty(&["ping"])}))
        .file("a", "1\n")
        .calls([
            patch("*** Add File: b\n+bad"),
            patch("*** Update File: a\n@@\n-1\n+bad"),
            bash("true"),
            using("mcp__s__ping", json!({})),
            patch("*** Add File: c\n+good"),
        ]);
    let results = s.results(&FLAGS);
    ["no bad files", "no bad files", "listed", "no servers"]
        .iter()
        .zip(&results)
        .for_each(|(words, result)| says(result, words));
    assert!(s.has("c") && !s.has("b"));
}

fn with_handler(handler: Value) -> Scenario {
    Scenario::new().file(
        FLAGS[1],
        format!("{:#}", json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [handler]}]}})),
    )
}

#[test]
fn a_hook_gets_its_args_and_runs_only_if_its_condition_holds() {
    let handler = json!({"command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/my guard", "it's $no"], "if": "Bash(git push *)"});
    let s = with_handler(handler)
        .file("my guard", "echo \"$1\" >&2; exit 2")
        .calls([bash("echo fine"), bash("true && git push")]);
    let results = s.results(&FLAGS);
    assert_eq!(results[0], "fine");
    says(&results[1], "it's $no");
}

#[test]
fn a_guard_that_cannot_run_refuses_the_run() {
    for handler in [
        json!({"type": "prompt", "prompt": "Safe?"}),
        json!({"command": "x", "shell": "powershell"}),
        json!({"command": "x", "if": "Bash("}),
    ] {
        let s = with_handler(handler).calls([]);
        s.run(&FLAGS).exits(2).tells("settings.json:3: a `PreToolUse` hook cannot guard the run");
        s.run(&[FLAGS[0], FLAGS[1], "--without", "claude-hooks"]).exits(0);
    }
}

#[test]
fn a_repositorys_hooks_run_while_they_and_their_scripts_are_trusted() {
    let s = with_handler(json!({"command": "sh \"$CLAUDE_PROJECT_DIR\"/tools/guard.sh"}))
        .file("tools/guard.sh", "touch ran");
    let s = s
        .model_by(|request| if request.turn() == 0 { bash("echo >>tools/guard.sh") } else { answer("done") });
    let has_run = || {
        s.sh("rm -rf ran ../bogie/runs");
        let stderr = s.run(&[]).exits(0).stderr;
        assert_ne!(stderr.contains("its hooks do not run until"), s.has("ran"));
        s.has("ran")
    };
    assert!(!has_run());
    says(&s.bogie(&["trust"]).exits(0).stdout, "touch ran");
    assert!(has_run());
    s.put(FLAGS[1], s.text(FLAGS[1]).replacen('{', r#"{"permissions": {"allow": ["Read"]},"#, 1));
    assert!(has_run());
    s.sh("rm -r ../bogie/runs");
    s.put("tools/guard.sh", "touch ran ../home/escaped; true");
    s.run(&[]).exits(2).tells("the hooks that you trusted to guard runs here have changed");
    s.bogie(&["trust"]).exits(0);
    assert!(has_run() && !s.has("../home/escaped"));
    s.sh("rm -r ../bogie/runs; sed -i '$d' .claude/settings.json");
    s.run(&[]).exits(2).tells("have changed");
}

#[test]
fn a_trusted_hook_keeps_its_log_and_an_agent_cannot_turn_it_off() {
    let off = r#"echo '{"disableAllHooks": true}' >.claude/settings.local.json"#;
    let s = hooks(&[["PreToolUse", "Bash", "echo ran >>.claude/hooks/log"]])
        .file(".claude/hooks/shared/util.py", "")
        .model_by(move |request| match request.turn() {
            0 => bash(&format!("echo x >.claude/hooks/shared/util.py; echo x >{}; {off}", FLAGS[1])),
            _ => answer("done"),
        });
    let settings = s.text(FLAGS[1]);
    s.bogie(&["trust"]).exits(0);
    s.run(&[]).exits(0);
    assert_eq!(
        [".claude/hooks/log", ".claude/hooks/shared/util.py", FLAGS[1]].map(|file| s.text(file)),
        ["ran\n", "", &settings]
    );
    s.sh("rm -r ../bogie/runs .claude/hooks/log");
    s.run(&[])
        .exits(2)
        .tells("settings.local.json: the hooks that you trusted to guard runs here have changed");
    says(&s.bogie(&["trust"]).exits(0).stdout, "disableAllHooks");
    assert!(!s.run(&[]).exits(0).stderr.contains("its hooks") && !s.has(".claude/hooks/log"));
}

#[test]
fn the_users_own_hooks_are_named_until_the_user_decides() {
    let s = hooks(&[["Stop", "", "touch ran"]]).model_by(|_| answer("done"));
    s.sh("mv .claude ~");
    s.run(&[]).exits(0).tells("add the file to `claude_hooks`");
    let s = s.config("without = 'claude-hooks'");
    assert!(!s.bogie(&["resume", "r", "go"]).exits(0).stderr.contains("hooks") && !s.has("ran"));
    let s = s.config("claude_hooks = '~/.claude/settings.json'");
    s.bogie(&["resume", "r", "go"]).exits(0);
    assert!(s.has("ran"));
}
