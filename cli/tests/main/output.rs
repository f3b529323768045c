//! What a person or a script sees.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

#[test]
fn the_demo_needs_no_key_and_says_that_it_is_scripted() {
    let s = Scenario::new();
    let folder = s.path("").display().to_string();
    let s = s.env("TMPDIR", &folder);
    let summary = s.bogie(&["demo", "--json"]).exits(0).tells("is scripted").json();
    assert_eq!(summary["changed_files"], json!(["slug.sh"]));
    let passes = || s.sh("cd bogie-demo-*/repository; if sh test.sh >&2; then echo yes; fi") == "yes\n";
    assert!(passes());
    s.bogie(&["undo", summary["id"].as_str().unwrap()]).exits(0);
    assert!(!passes());
    s.bogie(&["demo", "--sandbox", "off"]).exits(0).tells("the sandbox is off");
}

#[test]
fn a_script_plays_one_reply_a_turn_and_fails_when_it_runs_out() {
    let reply = json!({"calls": [{"name": "bash", "arguments": {"command": "touch a"}}], "usage": {"input_tokens": 7}});
    let s = Scenario::new().file("short.json", json!([reply]).to_string());
    let s = s.file("whole.jsonl", format!("\u{feff}{reply}\r\n\r\n{{\"text\": \"fine\"}}\r\n"));
    s.bogie(&["run", "x", "--model", "script/short.json"]).exits(1).tells("no reply for turn 2");
    let summary =
        s.bogie(&["run", "x", "--model", "script/whole.jsonl", "--json"]).exits(0).tells("scripted").json();
    assert_eq!((&summary["result"], &summary["usage"]["input_tokens"]), (&json!("fine"), &json!(7)));
}

#[test]
fn a_task_comes_from_a_file_or_from_standard_input() {
    let s = Scenario::new().file("task.md", "\u{feff}Two\r\nlines\r\n").model_by(|_| answer("done"));
    let flags = ["--model", &s.model, "--base-url", &s.url()];
    s.bogie(&[&["run", "--task-file", "task.md"], &flags[..]].concat()).exits(0);
    let mut piped = s
        .program(env!("CARGO_BIN_EXE_bogie"))
        .args(["run", "-"])
        .args(flags)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    piped.stdin.take().unwrap().write_all(b"Two\nlines\n").unwrap();
    s.wait(piped).exits(0);
    let tasks: Vec<_> = s.requests().iter().map(|request| request.messages()[1]["content"].clone()).collect();
    assert_eq!(tasks, ["Two\nlines"; 2]);
}

#[test]
fn the_summary_and_the_events_are_the_same_live_and_afterwards() {
    let s = Scenario::new().model([write("a", "x").and(answer("On it.")), answer("done"), answer("again")]);
    let mut live = s.run(&["--events"]).exits(0).lines();
    assert!(live.iter().any(|event| event["type"] == "delta"));
    live.retain(|event| event["type"] != "delta");
    assert_eq!(live, s.bogie(&["show", "r", "--events"]).lines());
    let summary = s.bogie(&["resume", "r", "more", "--json"]).exits(0).json();
    assert_eq!(summary, s.bogie(&["show", "r", "--json"]).json());
    let contract = json!({"id": "r", "status": "complete", "reason": null, "evidence": "none", "result": "again", "turns": 3, "changed_files": ["a"]});
    contract.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(summary.get(key), Some(value)));
    says(&s.bogie(&["show", "r"]).stdout, "On it.");
    says(&s.bogie(&["runs"]).stdout, "the task");
    says(&s.text("../bogie/runs/r/report.md"), "again");
}

#[test]
fn text_from_a_model_or_a_tool_cannot_drive_the_terminal() {
    let escape = "\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}2J";
    let s = Scenario::new().env("CLICOLOR_FORCE", "1");
    let s =
        s.calls([answer(escape).and(bash(&format!("echo '{escape}'; touch '{escape}'"))), http(500, escape)]);
    let shown = [s.run(&[]).exits(0).stderr, s.bogie(&["show", "r"]).stdout, s.bogie(&["undo", "r"]).stderr];
    for text in shown {
        assert!(
            text.contains("2J")
                && !["\u{1b}]", "\u{1b}[2J", "\u{7}", "\u{9b}"].iter().any(|code| text.contains(code)),
            "{text:?}"
        );
    }
}

#[test]
fn a_run_outlives_the_reader_of_its_progress() {
    let s = Scenario::new().calls([bash("echo a"), write("a", "x")]);
    let mut bogie = s.start(&[]);
    drop(bogie.stderr.take());
    assert_eq!(s.wait(bogie).exits(0).stdout, "done\n");
}

#[test]
fn completions_cover_the_commands() {
    says(&Scenario::new().bogie(&["completions", "bash"]).exits(0).stdout, "--allow-host");
}

#[test]
fn each_command_has_a_manual_page() {
    let s = Scenario::new();
    s.bogie(&["man", "pages"]).exits(0);
    says(&s.text("pages/bogie.1"), "unattended");
    says(&s.text("pages/bogie-flow-run.1"), r"\-\-allow\-host");
}
