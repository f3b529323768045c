//! Command rails.

use super::*;

/// A rail `own` of the user's, which is this shell script. `settings` are more lines of its table.
fn rail(on: &str, script: &str, settings: &str) -> Scenario {
    let table = format!(
        "[rails.own]\ncommand = 'sh $BOGIE_CONFIG/rails/own'\non = {:?}\n{settings}",
        Vec::from_iter(on.split(' '))
    );
    Scenario::new().config(&table).file("../bogie/rails/own", script)
}

#[test]
fn the_examples_format_forbid_and_notify() {
    let s = Scenario::new().file("../bin/notify-send", "#!/bin/sh\necho \"$@\" >$HOME/notified");
    s.sh(&format!("chmod +x ../bin/*; cp -r {}/../examples/rails/.bogie .", env!("CARGO_MANIFEST_DIR")));
    let path = format!("{}:{}", s.path("../bin").display(), std::env::var("PATH").unwrap());
    let s =
        s.env("PATH", &path).calls([write("a.json", "{\"a\":1}"), write("b.json", "{"), bash("git  push")]);
    s.bogie(&["trust"]).exits(0);
    let results = s.results(&[]);
    assert_eq!(s.text("a.json"), "{\n  \"a\": 1\n}\n");
    says(&results[1], "b.json is not JSON");
    says(&results[2], "a person publishes");
    says(&s.text("../home/notified"), "r is complete");
    says(&s.bogie(&["diff", "r"]).stdout, "+  \"a\": 1");
}

#[test]
fn it_gets_each_event_in_order() {
    let events = "prompt before_run before_model after_model before_tool after_tool on_answer after_run";
    let s = rail(events, "cat >>events", "").calls([write("a", "")]);
    s.run(&[]).exits(0);
    let events: Vec<Value> =
        s.text("events").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let names: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(
        names.join(" "),
        "before_run prompt before_model after_model before_tool after_tool before_model after_model on_answer after_run"
    );
    let workspace = s.path("").canonicalize().unwrap();
    assert_eq!(
        events[5],
        json!({"event": "after_tool", "run": "r", "workspace": workspace, "role": "coder", "turn": 1, "memo": null, "tool": "write",
               "arguments": {"path": "a", "content": ""}, "paths": ["a"], "output": "Wrote a.", "error": false})
    );
    assert_eq!(
        [&events[0]["task"], &events[8]["answer"], &events[9]["status"]],
        ["the task", "done", "complete"]
    );
}

#[test]
fn it_can_prompt_note_warn_remember_and_block() {
    let script = r#"case $(cat) in
        *'"prompt"'*) echo '{"prompt": "Be brief."}';;
        *'"memo":null'*) echo '{"note": "Check again.", "warn": "sent back", "remember": 1}';;
        *) echo '{"block": "twice is enough"}';; esac"#;
    let s = rail("prompt on_answer", script, "").calls([answer("first")]);
    s.run(&[]).exits(3).tells("sent back").tells("the own rail: twice is enough");
    assert!(s.last().mentions("Be brief.") && s.last().mentions("Check again."));
}

#[test]
fn a_guard_rewrites_asks_and_binds_subagents() {
    let script = r#"case $(cat) in
        *'"npm i"'*) echo '{"arguments": {"command": "echo pnpm"}}';;
        *forbidden*) echo '{"decision": "deny", "reason": "never"}';;
        *doubtful*) echo '{"decision": "ask"}';; esac"#;
    let s = rail("before_tool", script, "tools = ['Bash']").model([
        bash("npm i").and(write("forbidden", "")),
        call("task", json!({"prompt": "go", "role": "tester"})),
        bash("rm forbidden"),
        answer("could not"),
        bash("touch doubtful"),
    ]);
    s.run(&[]).exits(5).tells("(the own rail)");
    assert_eq!((&*s.last().results()[0], s.has("forbidden"), s.has("doubtful")), ("pnpm", true, false));
}

#[test]
fn a_guard_that_fails_in_any_way_denies() {
    for (script, cause) in [
        ("echo broken >&2; exit 1", "code 1 and said: broken"),
        ("kill -9 $$", "code 137"),
        ("sleep 600", "did not end within 3s"),
        ("echo fine", "must print one JSON object"),
        (r#"echo '{"decison": "deny"}'"#, "unknown field `decison`"),
        ("yes", "more than 1 MiB"),
    ] {
        let s = rail("before_tool", script, if script.starts_with("sleep") { "timeout = '3s'" } else { "" })
            .calls([bash("touch ran")]);
        says(&s.results(&[])[0], cause);
        assert!(!s.has("ran"));
    }
}

#[test]
fn another_that_fails_is_a_warning_unless_it_was_to_approve_the_answer() {
    rail("before_model after_tool after_run", "exit 1", "")
        .calls([bash("true")])
        .run(&[])
        .exits(0)
        .tells("the own rail failed");
    rail("on_answer", "exit 1", "").calls([]).run(&[]).exits(1).tells("the own rail failed");
}

#[test]
fn it_is_confined_like_its_agent_unless_told_otherwise_and_never_gets_a_key() {
    for (setting, writes) in [("", false), ("sandbox = false", true)] {
        let s = rail(
            "before_run",
            r#"echo "{\"warn\": \"key: ${OPENAI_API_KEY-none}\"}"; touch made || true"#,
            setting,
        );
        let s = s.env("OPENAI_API_KEY", "k").calls([]);
        s.run(&["--role", "reviewer"]).exits(0).tells("key: none");
        assert_eq!(s.has("made"), writes);
    }
}

#[test]
fn a_bad_table_is_refused_and_a_good_one_can_be_left_out() {
    let s = rail("before_tool", "exit 1", "").calls([bash("echo free")]);
    assert_eq!(s.results(&["--without", "own"]), ["free"]);
    for (table, complaint) in [
        ("own]\ncommand = 'x'\non = ['before_call']", "config.toml:3"),
        ("own]\ncommand = 'x'\non = []", "may be empty"),
        ("own]\ncommand = 'x'\non = ['after_tool']\ntools = ['bsh']", "did you mean `bash`?"),
        ("policy]\ncommand = 'x'\non = ['after_tool']", "a built-in rail has that name"),
    ] {
        s.put("../bogie/config.toml", format!("[rails.{table}"));
        s.bogie(&["rails"]).exits(2).tells(complaint);
        let doctor = s.bogie(&["doctor"]);
        says(&(doctor.stdout + &doctor.stderr), complaint);
    }
}

#[test]
fn a_note_after_the_models_answer_waits_for_a_turn_that_comes_anyway() {
    let nag = "[rails.nag]\non = ['after_model']\ncommand = '''echo '{\"note\": \"NAG\"}' '''";
    let nags = |request: &Request| request.body.to_string().matches("NAG").count();
    for (last, flags) in [(answer("done"), &[][..]), (finish("complete", "done"), &["--check", "true"])] {
        let s = Scenario::new().config(nag).model([bash("true"), last.clone(), last]);
        s.run(flags).exits(0);
        s.bogie(&["resume", "r", "more"]).exits(0);
        assert_eq!(Vec::from_iter(s.requests().iter().map(nags)), [0, 1, 2]);
        s.assert_requests_only_grow();
    }
}
