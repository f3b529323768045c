//! Bogie's own files and input, as people write them.

use super::*;

#[test]
fn a_roles_limits_are_kept_below_a_comment_and_refused_below_text() {
    let front = "---\ndescription: Use when: x\nwrite: false\n---\nLook.";
    let s = Scenario::new()
        .file("../bogie/roles/a.md", format!("<!-- Mine -->\n{front}"))
        .file("../bogie/roles/b.md", format!("My role.\n\n{front}"));
    let role = s.bogie(&["rails", "--role", "a", "--json"]).exits(0).json();
    assert_eq!((&role["writable"], &role["description"]), (&json!([]), &json!("Use when: x")));
    s.bogie(&["rails", "--role", "b"]).exits(2).tells("b.md:3: the front matter must be at the top");
}

#[test]
fn a_time_may_be_a_number_and_a_list_its_only_entry() {
    let config = "timeout = 600\nwithout = 'plan'\nsandbox.protect = 'README.md '\nrails.shell.timeout = 90\n\
                  [[policy.rules]]\ndecision = 'deny'\ncommand = \"touch\u{a0}a\"";
    let s = Scenario::new()
        .config(config)
        .file("README.md", "kept")
        .calls([write("README.md", ""), bash("touch a")]);
    s.run(&[]).exits(0);
    assert!(
        s.text("README.md") == "kept"
            && !s.has("a")
            && s.last().mentions("after 90 s")
            && !s.last().tools().contains(&"plan")
    );
    s.config("\ntimeout = 'soon'")
        .run(&[])
        .exits(2)
        .tells("config.toml:2: `soon` is not a length of time; write \"90s\"");
}

#[test]
fn a_file_of_servers_may_have_comments_trailing_commas_and_a_tilde() {
    let servers = "{ // mine\n\"mcpServers\": {\"s\": {\"command\": \"python3\", \"args\": [\"~/server.py\", \"ping\",],},}}";
    let s = Scenario::new()
        .file("../bogie/mcp.json", servers)
        .file("../home/server.py", include_str!("../../servers/mcp_faulty.py"));
    says(&s.doctors_list(), "mcp__s, tools: 1");
    s.file("../bogie/mcp.json", "{\n\"mcpServers\": ]").bogie(&["doctor"]).exits(2).tells("mcp.json:2:");
}

#[test]
fn a_text_that_yaml_would_cut_at_a_number_sign_is_a_problem_of_a_graph() {
    let graph = |prompt: &str| format!("nodes:\n  fix: # the fix\n    agent: {prompt}\n");
    let s = Scenario::new()
        .file("a.yaml", graph("Fix issue #12"))
        .file("b.yaml", graph("|\n      Fix issue #12"));
    s.bogie(&["flow", "check", "a.yaml"]).exits(2).tells("line 3: YAML takes `#12` for a comment");
    s.bogie(&["flow", "check", "b.yaml"]).exits(0);
}

#[test]
fn piped_text_is_added_to_the_task_and_an_idle_pipe_is_not_waited_for() {
    let s = Scenario::new().model_by(|_| answer("done"));
    let (bogie, model) =
        (env!("CARGO_BIN_EXE_bogie"), format!("--model compatible/m --base-url {}", s.url()));
    for command in [
        format!("run explain --id r {model}"),
        "resume r explain".into(),
        format!("flow run solo explain {model}"),
    ] {
        s.sh(&format!("(sleep 0.5; echo the log) | {bogie} {command}"));
        says(s.last().prompt(), "explain\n\n<stdin>\nthe log\n</stdin>");
    }
    let mut child =
        s.program(bogie).args(["resume", "r", "go"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let _held_open = child.stdin.take();
    s.wait(child).exits(0);
    assert_eq!(s.last().prompt(), "go");
    s.sh(&format!("printf 'a\\nb\\n' >tasks; while read task; do {bogie} resume r $task; done <tasks"));
    assert_eq!(s.last().prompt(), "b");
}

#[test]
fn a_refusal_is_json_when_json_was_asked_for() {
    let s = Scenario::new();
    for (flags, cause) in [
        (&["--role", "nobody"][..], "unknown role"),
        (&["--nothing"], "--nothing"),
        (&["--detach"], "--detach"),
    ] {
        let refusal = s.bogie(&[&["run", "a", "--json"], flags].concat()).exits(2).json();
        assert_eq!(refusal["status"], "refused");
        says(refusal["reason"].as_str().unwrap(), cause);
    }
}
