//! Deny and ask rules.

use super::*;

#[test]
fn deny_rules_need_no_trust_and_no_program_gets_past_one_on_a_file() {
    let s =
        denying(&["Read(./.env)", "Read(notes/**)", "Bash(rm:*)", "Edit(schema.sql)", "Read(node_modules)"]);
    let s = s.file(".env", "plain words\n").file("notes/a", "plain words").file("schema.sql", "kept");
    let s = s.file("node_modules/m", "a module").calls([
        read(".env"),
        bash("cat notes/a"),
        bash("python3 -c \"print(open('.env').read())\"; grep -r plain ."),
        bash("ls && /bin/rm -f schema.sql"),
        write("schema.sql", ""),
        bash("python3 -c \"open('schema.sql', 'w')\"; echo {} >.claude/settings.json"),
        read("node_modules/m"),
        bash("python3 -c \"print(open('node_modules/m').read())\""),
    ]);
    let results = s.results(&[]);
    for (at, rule) in [
        (0, "Read(./.env)"),
        (1, "Read(notes/**)"),
        (3, "Bash(rm:*)"),
        (4, "Edit(schema.sql)"),
        (6, "Read(node_"),
    ] {
        says(&results[at], &format!("denied (`{rule}"));
    }
    assert!(!s.last().mentions("plain words"));
    assert_eq!((&*s.text("schema.sql"), &*results[7]), ("kept", "a module"));
    says(&s.text(SETTINGS), "Bash(rm:*)");
}

#[test]
fn git_works_beside_denied_files_and_a_search_passes_over_them() {
    let s = denying(&["Read(**/.env*)", "Read(data.csv)", "Read(secrets/)"]).file(".gitignore", ".env\n");
    let s = s
        .file(".env", "word 1")
        .file(".env.example", "word 2")
        .file("data.csv", "word 3")
        .file("a", "word 4");
    let s = s.file("secrets/key", "word 5").committed().calls([
        call("grep", json!({"pattern": "word"})),
        bash("cd sec* || true; cat dat*.csv"),
        bash("echo more >>a; git add -A; git commit -qm next && git show --stat --format="),
    ]);
    let results = s.results(&[]);
    assert_eq!(results[0], "a:1:word 4");
    says(&results[1], "denied (`Read(data.csv)`");
    says(&results[2], "1 file changed");
    assert_eq!(s.sh("git status --porcelain"), "");
    says(&s.doctors_list(), "left .env.example: git tracks this and 2 more");
}

#[test]
fn rules_hold_in_a_worktree_for_a_subagent_and_on_resume() {
    let s = denying(&["Read(/private/**)", "Bash(touch *)"]).file("private/a", "plain words").committed();
    let s = s.model([
        call("task", json!({"prompt": "go"})),
        bash("touch b"),
        answer("no"),
        answer("done"),
        read("private/a"),
        answer("done"),
    ]);
    s.run(&["--worktree"]).exits(0);
    says(&s.requests()[2].results()[0], "denied (`Bash(touch *)`");
    s.bogie(&["resume", "r", "again"]).exits(0);
    says(&s.last().results()[1], "denied (`Read(/private/**)`");
    assert_eq!(s.sh("git branch --list 'bogie/*'"), "");
}

#[test]
fn personal_local_and_codex_rules_apply_and_an_ask_rule_denies_when_nobody_is_there() {
    let codex = "# Mine\nprefix_rule(\n    pattern = [\"git\", [\"push\", \"tag\"]],\n    decision = \"forbidden\",\n)\n\
                 prefix_rule(pattern=[\"ls\"])\nprefix_rule(pattern=['mkdir'], decision='prompt')\n";
    let s = Scenario::new()
        .file(
            "../home/.claude/settings.json",
            "\u{feff}{ // mine\r\n\"permissions\": {\"deny\": [\"Bash(touch\u{a0}a:*)\",]}}",
        )
        .file(".claude/settings.local.json", r#"{"Permissions": {"Ask": ["bash(touch b)"]}}"#)
        .file("../home/.codex/rules/default.rules", codex)
        .model_by(|request| match request.turn() {
            0 => ["touch a", "touch b", "git tag v1", "mkdir c", "touch d"]
                .map(bash)
                .into_iter()
                .reduce(Reply::and)
                .unwrap(),
            _ => answer("done"),
        });
    let results = s.results(&[]);
    says(&results[1], "asks, and nobody is there");
    says(&results[2], "`git tag` in");
    assert_eq!(s.sh("ls; rm -r d ../bogie/runs"), "d\n");
    s.run(&["--set", "import.personal=false"]).exits(0);
    assert_eq!(s.sh("ls; rm -r ../bogie/runs"), "a\nc\nd\n");
    s.run(&["--set", "import.rules=false"]).exits(0);
    assert!(s.has("b"));
}

#[test]
fn a_rule_that_cannot_be_understood_refuses_the_run_with_its_line() {
    for (file, text, place) in [
        (SETTINGS, "{\"permissions\": {\n\"deny\": [\n\"Bash(rm -rf\"]}}", "settings.json:3: the rule"),
        (SETTINGS, "{\"permissions\": {\n\"deny\": [\"Raed(.env)\"]}}", "did you mean `Read`"),
        (SETTINGS, "{\"permissions\": {\n\"deny\": [{\"tool\": \"Bash\"}]}}", "settings.json:2: the rule"),
        (SETTINGS, "{\"permissions\":\n{\"deny\": [\"Bash\"}}", "settings.json:2:"),
        (
            SETTINGS,
            r#"{"sandbox": {"network": {"deniedDomains": ["a.test"]}}}"#,
            "`allow_hosts` opens this host",
        ),
        (
            SETTINGS,
            "{\"permissions\": {\n\"denny\": []}}",
            "settings.json:2: unknown key `permissions.denny`",
        ),
        (
            SETTINGS,
            "{\"permissions\": {\"deny\": []},\n\"permissions\": {}}",
            "duplicate field `permissions`",
        ),
        (SETTINGS, r#"{"permissions": {"deny": ["Bash(a), Bash(b)"]}}"#, "quotes of its own"),
        (".codex/rules/a.rules", "prefix_rule(pattern=['rm'], decision='deny')", "a.rules:1:"),
        (".codex/rules/a.rules", "\nfor x in ['rm']:\n  prefix_rule([x], 'forbidden')", "a.rules:2:"),
    ] {
        let s = Scenario::new().file(file, text).calls([]);
        s.run(&["--allow-host", "*.test"]).exits(2).tells(place).tells("import.rules=false");
        assert!(s.requests().is_empty());
    }
    let s = Scenario::new().file(SETTINGS, "{\n\"model\": }").calls([]);
    assert_eq!(s.run(&[]).exits(0).stderr.matches("settings.json:2:").count(), 1);
}

#[test]
fn a_repository_cannot_turn_off_the_users_rules() {
    let s = Scenario::new().file("../home/.claude/settings.json", r#"{"permissions": {"deny": ["Bash"]}}"#);
    let s = s.file(".bogie/config.toml", "import.rules = false").calls([bash("touch a")]);
    s.run(&[]).exits(0).tells("ignored `import`");
    assert!(!s.has("a"));
}
