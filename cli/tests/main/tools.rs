//! Reading, searching, planning, instructions, and calls that are wrong.

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

/// Makes the calls in one reply, and looks for some words in the result of each.
#[track_caller]
fn check(scenario: Scenario, cases: &[(Reply, &str)]) {
    let s = scenario.calls([cases.iter().map(|(call, _)| call.clone()).fold(Reply::default(), Reply::and)]);
    let results = s.results(&[]);
    assert_eq!(results.len(), cases.len());
    results.iter().zip(cases).for_each(|(result, (_, words))| says(result, words));
}

#[test]
fn a_wrong_call_gets_an_error_that_says_what_to_send() {
    for wire in WIRES {
        let cases = [
            (call("grepp", json!({})), "Its tools are: bash, wait_job, read"),
            (call("docs.create now", json!({})), "docs.create now"),
            (raw_call("bash", "{\"command\": \"ls"), "must be one JSON object"),
            (raw_call("bash", "[1]"), "must be one JSON object"),
            (raw_call("bash", ""), "missing field `command`"),
            (call("bash", json!({"comand": "ls"})), "did you mean `command`"),
            (call("bash", json!({"command": {"run": "ls"}})), "`command` must be a string"),
            (call("bash", json!({"command": "ls", "timeout": -1})), "in seconds"),
            (call("bash", json!({"command": "echo fine", "timeout": "5", "background": null})), "fine"),
            (bash("echo \0"), "no NUL"),
            (call("read", json!({"path": "a", "offset": -1})), "whole number"),
            (call("grep", json!({"pattern": "("})), "unclosed group"),
        ];
        check(Scenario::on(wire), &cases);
    }
}

#[test]
fn read_numbers_lines_and_says_why_it_cannot() {
    let long: String = (1..=2500).map(|number| format!("{number}\n")).collect();
    let s =
        Scenario::new().file("dos", "\u{feff}a\r\nb\r\n").file("long", long).file("wide", "x".repeat(9000));
    let s = s.file("empty", "").file("binary", b"\0\x01");
    s.sh("mkfifo pipe");
    let cases = [
        (read("dos"), "1\ta\n2\tb\n"),
        (read("long"), "2000\t2000\n[More follows, from offset 2001.]"),
        (call("read", json!({"file_path": "long", "offset": 7, "limit": 1})), "7\t7\n[More"),
        (call("read", json!({"path": "dos", "offset": 9})), "past its last line, 2"),
        (read("wide"), "7000 more bytes"),
        (read("empty"), "is empty"),
        (read("binary"), "binary"),
        (read("."), "binary\ndos\nempty\n"),
        (read("pipe"), "not a regular file"),
        (read("nothing"), "No such file"),
    ];
    check(s, &cases);
}

#[test]
fn searches_skip_what_git_ignores() {
    let s = Scenario::new()
        .file(".gitignore", "out/\n")
        .file("out/a.py", "needle")
        .file("src/a.py", "x\r\nneedle\r\n");
    let grep = |arguments| call("grep", arguments);
    let calls = [
        grep(json!({"pattern": "(?i)^NEEDLE$"})),
        grep(json!({"pattern": "needle", "glob": "*.md"})),
        grep(json!({"pattern": "needle", "path": "out"})),
        grep(json!({"pattern": "needle", "path": "src", "context": 1})),
        grep(json!({"pattern": "needle", "path": "src/a.py", "context": 1})),
        call("glob", json!({"pattern": "*.py"})),
        call("glob", json!({"pattern": "*.rs"})),
    ];
    let expected = [
        "b.md:1:needle\nsrc/a.py:2:needle",
        "b.md:1:needle",
        "out/a.py:1:needle",
        "src/a.py-1-x\nsrc/a.py:2:needle",
        "1-x\nsrc/a.py:2:needle",
        "src/a.py",
        "No matches.",
    ];
    assert_eq!(s.file("b.md", "needle").calls(calls).results(&[]), expected);
}

#[test]
fn a_plan_reports_progress() {
    let plan =
        json!({"plan": [{"step": "read", "status": "completed"}, {"step": "fix", "status": "in_progress"}]});
    check(Scenario::new(), &[(call("plan", plan), "1 of 2 done. Now: fix")]);
}

#[test]
fn reads_run_side_by_side_and_everything_else_in_order() {
    let s = Scenario::new()
        .file("a", "old")
        .calls([read("a").and(read("a")).and(write("a", "new")).and(read("a"))]);
    let events = s.run(&["--events"]).exits(0).lines();
    let kinds = events.iter().filter_map(|event| event["type"].as_str()?.strip_prefix("call_"));
    assert_eq!(
        kinds.collect::<Vec<_>>().join(" "),
        "started started ended ended started ended started ended"
    );
    assert_eq!(s.last().results(), ["1\told\n", "1\told\n", "Wrote a.", "1\tnew\n"]);
}

#[test]
fn instructions_come_from_above_at_once_and_from_below_when_needed() {
    let s = Scenario::new().file("AGENTS.md", "\u{feff}Top rule.\r\n").file("CLAUDE.md", "A copy.");
    let s = s.file("app/CLAUDE.md", "App rule.").file("app/db/AGENTS.md", "Db rule.").file("app/db/a", "x");
    let s = s.calls([read("db/a"), read("db/a")]);
    s.sh("git init -q");
    let results = s.results(&["-C", "app"]);
    let first = &s.requests()[0];
    assert!(first.mentions("Top rule.") && first.mentions("App rule."));
    assert!(!first.mentions("A copy.") && !first.mentions("Db rule."));
    assert_eq!(results.iter().map(|result| result.contains("Db rule.")).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn the_first_request_is_small() {
    for (role, most) in [("coder", 7500), ("minimal", 1500)] {
        let s = Scenario::new().calls([]);
        s.run(&["--role", role]).exits(0);
        let size = s.last().body.to_string().len();
        println!("{role}: {size} bytes");
        assert!(size <= most, "{role}: {size} bytes");
    }
}

#[test]
fn grep_says_which_file_it_could_not_search_to_its_end() {
    let s = Scenario::new().calls([call("grep", json!({"pattern": "needle"}))]);
    s.sh("head -c 70000000 /dev/zero | tr '\\0' x >one-line; echo needle >>one-line");
    says(&s.results(&["--without", "checkpoints"])[0], "[one-line was not searched to its end");
}
