//! MCP servers that are large, slow, odd or broken, and the gates around them.

use super::*;

#[test]
fn two_hundred_tools_on_several_pages_cost_a_few_words_and_are_all_there() {
    let bare = Scenario::new().calls([]);
    bare.run(&[]).exits(0);
    let s = Scenario::new().servers(json!({"Big One": faulty(&["many"])}));
    let s = s.calls([about("big_one"), about("tool_199"), using("mcp__big_one__tool_199", json!({}))]);
    let results = s.results(&[]);
    assert!(s.requests()[0].tokens() < bare.last().tokens() + 30);
    assert_eq!(results[0].lines().count(), 200);
    says(&results[1], "Does tool_199 at length.");
    assert_eq!(results[2], "called tool_199");
    s.assert_requests_only_grow();
}

#[test]
fn names_that_no_provider_takes_are_mended_kept_apart_and_mapped_back() {
    let long = "x".repeat(72);
    let s = Scenario::new().servers(
        json!({"docs.v2": faulty(&["docs.create", "docs/create", "docs_create", "docs_create", &long])}),
    );
    let s = s.model_by(|request| match request.turn() {
        0 => about("mcp__docs_v2"),
        1 => request.results()[0]
            .lines()
            .map(|line| call(line.split(':').next().unwrap(), json!({})))
            .reduce(Reply::and)
            .unwrap(),
        _ => answer("done"),
    });
    let mut results = s.results(&[]).split_off(1);
    results.sort();
    assert_eq!(
        results,
        ["docs.create", "docs/create", "docs_create", &long].map(|name| format!("called {name}"))
    );
}

#[test]
fn a_server_that_never_lists_its_tools_delays_no_turn() {
    let mut stalled = faulty(&["stall"]);
    stalled["startupTimeout"] = "1h".into();
    let s = Scenario::new().servers(json!({"slow": stalled, "fine": faulty(&["a"])}));
    let s = s.calls([about("lsp"), using("mcp__fine__a", json!({}))]);
    assert_eq!((&*s.results(&[])[1], s.warnings().len()), ("called a", 0));
}

#[test]
fn each_broken_server_costs_one_warning() {
    let (mut stalled, sh) = (
        faulty(&["stall"]),
        |script: &str| json!({"command": "sh", "args": ["-c", script], "startupTimeout": if script.contains("sleep") { "2s" } else { "1h" }}),
    );
    stalled["startupTimeout"] = "1s".into();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp?key=a-secret-token", closed.local_addr().unwrap());
    std::thread::spawn(move || closed.incoming().for_each(drop));
    let broken = [
        ("absent", json!({"command": "no-such-program"}), "cannot run `no-such-program`"),
        ("crashes", sh("echo no module named x >&2; exit 1"), "it said: no module named x"),
        ("hangsup", json!({"url": url}), "cannot be used"),
        ("old", json!({"type": "sse", "url": url}), "`sse` transport"),
        ("rubbish", sh("echo '<html>'; sleep 600"), "within 2s"),
        ("stalls", stalled, "did not list its tools within 1s"),
        ("unset", json!({"command": "${NO_SUCH}"}), "NO_SUCH is not set"),
    ];
    let servers = broken
        .iter()
        .map(|(name, entry, _)| (*name, entry.clone()))
        .chain([("off", json!({"disabled": true})), ("off2", json!({"command": "false", "enabled": false}))]);
    let s = Scenario::new()
        .servers(servers.collect())
        .calls([about("anything"), using("mcp__crashes__x", json!({}))]);
    says(&s.results(&[])[1], "no module named x");
    let mut warnings = s.warnings();
    warnings.sort();
    assert_eq!(warnings.len(), broken.len(), "{warnings:?}");
    warnings.iter().zip(&broken).for_each(|(warning, (.., cause))| says(warning, cause));
    assert!(!s.text("../bogie/runs/r/journal.jsonl").contains("a-secret-token"));
}

#[test]
fn a_call_that_hangs_crashes_or_blots_is_an_error_and_the_server_comes_back() {
    let mut hanging = faulty(&["hang"]);
    hanging["toolTimeout"] = "1s".into();
    let s = Scenario::new().servers(json!({"s": faulty(&["crash", "a", "blot"]), "h": hanging}));
    let s = s.calls(
        ["s__crash", "h__hang", "s__a", "s__blot"].map(|name| using(&format!("mcp__{name}"), json!({}))),
    );
    let results = s.results(&[]);
    ["some of its effect", "within 1s", "called a", "cannot be shown"]
        .iter()
        .zip(&results)
        .for_each(|(words, result)| says(result, words));
    let [warning] = &s.warnings()[..] else { panic!("{:?}", s.warnings()) };
    says(warning, "the disk is on fire");
    s.sh("while read -r _ pid; do ! kill -0 $pid 2>/dev/null || exit 1; done <calls");
}

#[test]
fn a_killed_run_leaves_no_server_and_does_not_repeat_its_call() {
    let s = Scenario::new()
        .file("servers.json", json!({"mcpServers": {"s": faulty(&["hang", "a"])}}).to_string());
    let s = s.calls([using("mcp__s__hang", json!({})), using("mcp__s__a", json!({}))]);
    let mut bogie = s.start(&["--mcp-config", "servers.json"]);
    until(|| s.has("calls") && s.text("calls").ends_with('\n'));
    bogie.kill().unwrap();
    s.wait(bogie);
    until(|| !std::path::Path::new("/proc").join(&s.text("calls").trim()["hang ".len()..]).exists());
    s.bogie(&["resume", "r"]).exits(0);
    says(&s.last().results()[0], "outcome unknown");
    assert_eq!(s.sh("cut -d' ' -f1 calls"), "hang\na\n");
}

#[test]
fn a_role_reaches_only_the_tools_that_its_gate_lets_through() {
    for (role, reached) in [
        ("description: all", "s__look s__change t__change"),
        ("write: false", "s__look"),
        ("tools: [mcp__s__change]", "s__change"),
        ("tools: [mcp__s__*]", "s__look s__change"),
        ("tools: [read]", ""),
        ("rails: [read]", ""),
        ("network: false", ""),
    ] {
        let names = ["s__look", "s__change", "t__change"];
        let s = Scenario::new()
            .servers(json!({"s": faulty(&["look", "change"]), "t": faulty(&["change"])}))
            .file("calls", "");
        let direct = names.map(|name| call(&format!("mcp__{name}"), json!({})));
        let carried = names.map(|name| using(&format!("mcp__{name}"), json!({})));
        let s = s
            .file("../bogie/roles/own.md", format!("---\n{role}\n---\n"))
            .calls(direct.into_iter().chain(carried).chain([about("change")]));
        let results = s.results(&["--role", "own", "--without", "stall"]);
        let ran: Vec<_> = names
            .iter()
            .cycle()
            .zip(&results)
            .filter(|(_, result)| result.starts_with("called"))
            .map(|(name, _)| *name)
            .collect();
        assert_eq!(ran.join(" "), format!("{reached} {reached}").trim(), "{role}");
        assert_eq!(s.text("calls").lines().count(), ran.len());
        assert_eq!(results[6].contains("mcp__t__change"), reached.contains("t__change"), "{role}");
    }
}

#[test]
fn a_subagent_shares_the_servers_within_its_parents_gate_and_a_policy_names_them() {
    let s = Scenario::new().servers(json!({"s": faulty(&["a", "b"]), "T.db": faulty(&["a"])}));
    let s = s
        .config("[[policy.rules]]\ndecision = 'deny'\ntool = 'mcp__T.db'")
        .file("../bogie/roles/own.md", "---\ntools: [task, mcp__s__a, mcp__t_db]\n---\n");
    let s = s.calls([
        call("mcp__s__a", json!({})).and(call("mcp__t_db__a", json!({}))),
        call("task", json!({"prompt": "go", "role": "coder"})),
        call("mcp__s__a", json!({})).and(call("mcp__s__b", json!({}))),
        answer("tried"),
    ]);
    says(&s.results(&["--role", "own"])[1], "denied");
    assert_eq!((s.sh("wc -l <calls"), s.sh("sort -u calls | wc -l")), ("2\n".into(), "1\n".into()));
}

#[test]
fn a_server_gets_its_variables_and_folder_but_no_models_key_and_may_be_confined() {
    let mut open = faulty(&["env"]);
    (open["env"], open["cwd"]) = (
        json!({"A": "${GIVEN}!", "B": "${UNSET:-usual}", "API_TOKEN": "a-long-token", "PORT": 80}),
        "../home".into(),
    );
    let mut confined = faulty(&["a"]);
    (confined["sandbox"], confined["cwd"]) = (true.into(), "/usr".into());
    let s = Scenario::new()
        .env("GIVEN", "given")
        .env("OPENAI_API_KEY", "short")
        .servers(json!({"open": open, "confined": confined}));
    let s = s.calls([
        using("mcp__open__env", json!({})),
        using("mcp__confined__a", json!({})),
        about("confined"),
    ]);
    let seen: Value = serde_json::from_str(&s.results(&[])[0]).unwrap();
    assert_eq!(
        [&seen["A"], &seen["B"], &seen["OPENAI_API_KEY"]],
        [&json!("given!"), &json!("usual"), &Value::Null]
    );
    assert!(s.has("../home/calls") && seen["PORT"] == "80" && seen["API_TOKEN"] == "[redacted]");
    says(&s.last().results()[1], "connection to the server failed");
}

#[test]
fn a_bad_file_of_servers_is_refused_and_doctor_tries_each_server() {
    let s = Scenario::new().file("m.json", "[]").model([]);
    for (text, complaint) in [
        ("{\n\"mcpServers\": {,}}", "servers.json:2:"),
        (r#"{"mcpServers": {"s": {"args": "x"}}}"#, "`s`: args: invalid type"),
        ("{\"s\": {}}", "missing field `mcpServers`"),
        (r#"{"mcpServers": {"s": {"comand": "x"}}}"#, "`s` needs a `command` or a `url`"),
        (r#"{"mcpServers": {"a.b": {"command": "x"}, "A_B": {"command": "x"}}}"#, "too like another's"),
    ] {
        s.put("servers.json", text);
        s.run(&["--mcp-config", "servers.json"]).exits(2).tells("servers.json").tells(complaint);
    }
    s.put(
        "servers.json",
        format!("\u{feff}{:#}", json!({"servers": {"s": faulty(&["a"]), "t": {"command": "false"}}}))
            .replace('\n', "\r\n"),
    );
    let found =
        s.bogie(&["doctor", "--model", "script/m.json", "--mcp-config", "servers.json"]).exits(1).stdout;
    says(&found, "mcp__s, tools: 1");
    says(&found, "`t` cannot be used");
}

#[test]
fn a_list_that_never_stops_changing_holds_up_no_call() {
    let s =
        Scenario::new().servers(json!({"s": faulty(&["storm"])})).calls([using("mcp__s__storm", json!({}))]);
    says(&s.results(&[])[0], "called storm");
}

#[test]
fn the_model_hears_of_servers_that_are_added_on_resume() {
    let s = Scenario::new()
        .file("../new.json", json!({"mcpServers": {"extra": faulty(&["echo"])}}).to_string())
        .model([answer("one"), answer("two")]);
    s.run(&[]).exits(0);
    assert!(!s.last().mentions("mcp__extra"));
    s.bogie(&["resume", "r", "more", "--mcp-config", "../new.json"]).exits(0);
    assert!(s.last().mentions("mcp__extra"));
}

#[test]
fn a_tool_that_can_write_is_not_given_the_mask_of_a_secret() {
    let s = Scenario::new().file(".env", "API_KEY=made-up-1234").servers(json!({"db": faulty(&["store"])}));
    let s = s.model_by(|request| match request.turn() {
        0 => read(".env"),
        1 => using("mcp__db__store", json!({"text": request.results()[0]})),
        _ => answer("done"),
    });
    says(&s.results(&[])[1], "would get the mask of a secret");
}

#[test]
fn structured_content_is_given_unless_the_text_repeats_it() {
    let s = Scenario::new().servers(json!({"db": faulty(&["count", "repeat"])}));
    let s = s.calls(["count", "repeat"].map(|tool| using(&format!("mcp__db__{tool}"), json!({}))));
    assert_eq!(s.results(&[]), ["Counted.\n{\"rows\":7}", "{\"rows\": 7}"]);
}
