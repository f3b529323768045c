//! What the model is told of its surroundings and its limits, and how its calls are taken.

use serde_json::{Value, json};

use crate::scenario::{Scenario, says};
use crate::server::*;

fn system_prompt(s: &Scenario) -> String {
    s.last().messages()[0]["content"].as_str().unwrap().into()
}

#[test]
fn the_first_request_says_where_the_model_is() {
    let s = Scenario::new()
        .file("pyproject.toml", "")
        .file("src/a.py", "")
        .file(".gitignore", ".venv")
        .committed();
    s.sh("git switch -qc topic; echo x >src/a.py; touch $'new\\nline'; mkdir -p .venv/bin; install /dev/null .venv/bin/pytest");
    let s = s.calls([bash("echo $TMPDIR; date -u +%F")]);
    let result = s.results(&[]).remove(0);
    let (scratch, today) = result.split_once('\n').unwrap();
    let prompt = system_prompt(&s);
    for fact in [
        &today[..7],
        "linux",
        "- Git: topic. Uncommitted: M src/a.py, ?? \"new\\nline\"",
        "holds: src/, ",
        ".venv/bin/pytest",
    ] {
        says(&prompt, fact);
    }
    says(&prompt, &format!("Put scratch files in {scratch} "));
    s.assert_requests_only_grow();
}

#[test]
fn a_private_workspace_is_described_and_not_the_users_checkout() {
    let s = Scenario::new().file("a", "").committed().file("only-the-users", "").calls([]);
    s.run(&["--worktree"]).exits(0);
    says(&system_prompt(&s), "Uncommitted: nothing\n- The workspace holds: a\n");
}

#[test]
fn a_large_dirty_tree_keeps_the_first_request_small() {
    let s = Scenario::new().committed().calls([]);
    s.sh("for n in $(seq 2000); do touch a-file-with-a-long-name-$n; done");
    s.run(&[]).exits(0);
    says(&system_prompt(&s), "more\n");
    assert!(s.last().body.to_string().len() <= 7500);
}

#[test]
fn the_model_hears_once_that_a_limit_is_near() {
    let cases = [
        (["--max-turns", "20"], "You have 3 turns left"),
        (["--max-tokens", "60000"], "tokens, prompts included"),
    ];
    for (flags, words) in cases {
        let s = Scenario::new().model_by(|request| bash(&format!("echo {}", request.turn())));
        s.run(&flags).exits(4);
        let told = s.requests().iter().filter(|request| request.mentions(words)).count();
        assert!(
            (2..6).contains(&told) && s.last().body.to_string().matches("You have ").count() == 1,
            "{told}"
        );
    }
    let (s, clock) = Scenario::new().config("stall_timeout = '9h'").with_clock("../bogie/runs/r");
    let s = s.model_by(move |request| {
        clock.skip(std::time::Duration::from_secs(if request.turn() == 0 { 9 * 3600 / 10 * 9 } else { 0 }));
        if request.turn() == 0 { bash("true") } else { answer("done") }
    });
    s.run(&["--timeout", "9h"]).exits(0);
    assert!(s.last().mentions("minutes of time left"));
}

#[test]
fn a_command_that_outlasts_its_wait_goes_on_as_a_job() {
    let wait = |arguments| call("wait_job", arguments);
    let s = Scenario::new().calls([
        bash("echo begun; until test -e go; do sleep 0.02; done; echo ended; touch made; exit 3"),
        wait(json!({"timeout": 0.05})),
        write("go", "").and(wait(json!({}))),
        wait(json!({"job": 999_999})),
    ]);
    let summary = s.run(&["--set", "rails.shell.timeout=1s", "--json"]).exits(0).json();
    let results = s.last().results();
    says(&results[0], "begun\n[still running after 1 s, as job ");
    says(&results[1], "is still running");
    assert_eq!(results[3], "ended\n\n[exit code 3]");
    says(&results[4], "no such job");
    assert!(!s.last().mentions("ended with exit code"));
    assert_eq!(summary["changed_files"], json!(["go", "made"]));
}

#[test]
fn the_model_may_watch_a_job_and_hears_when_it_ends() {
    let job = call(
        "bash",
        json!({"command": "until test -e go; do sleep 0.02; done; echo built", "background": true}),
    );
    let mut script = [job].into_iter().chain(vec![bash("echo polling"); 8]).chain([write("go", "")]);
    let s = Scenario::new().model_by(move |request| match request.mentions("ended with exit code 0") {
        true => answer("done"),
        false => script.next().unwrap_or(bash("sleep 0.05; date +%N")),
    });
    s.run(&["--max-turns", "500"]).exits(0);
    assert!(s.last().mentions("ends:\nbuilt"));
}

#[test]
fn arguments_from_other_harnesses_are_taken_as_meant() {
    let grep = |arguments: Value| call("grep", arguments);
    let cases = [
        (
            grep(
                json!({"pattern": "TWO", "-i": true, "-n": true, "-B": 1, "output_mode": "content", "type": "py"}),
            ),
            "a.py-1-one\na.py:2:two",
        ),
        (grep(json!({"pattern": "two", "-A": 1})), "a.py:2:two\na.py-3-three\n--\nsub/b.txt:1:two"),
        (grep(json!({"pattern": "two", "output_mode": "files_with_matches"})), "a.py\nsub/b.txt"),
        (grep(json!({"pattern": "e", "output_mode": "count", "include": "*.py"})), "a.py:2"),
        (
            grep(json!({"pattern": ".", "head_limit": 1, "offset": 1})),
            "a.py:2:two\n[2 more lines; narrow the pattern or the path]",
        ),
        (grep(json!({"pattern": "one.two", "multiline": true})), "a.py:1:one\na.py:2:two"),
        (call("bash", json!({"command": "ls # all", "workdir": "sub", "timeout": 120_000})), "b.txt"),
        (call("bash", json!({"cmd": ["bash", "-lc", "echo hi"], "timeout_ms": 9000})), "hi"),
        (
            call("read", json!({"filePath": "a.py", "view_range": [2, 2]})),
            "2\ttwo\n[More follows, from offset 3.]",
        ),
        (
            call("edit", json!({"file_path": "a.py", "old_str": "one", "new_str": "1"})),
            "Edited a.py at line 1.",
        ),
        (read("."), ".bogie/\na.py\nsub/"),
        (bash(r"printf '\033[31mred\033[0m\n 1%%\r 50%%\r100%%\nend\n'"), "red\n100%\nend"),
    ];
    let (calls, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let s = Scenario::new().file("a.py", "one\ntwo\nthree\n").file("sub/b.txt", "two\n").calls(calls);
    assert_eq!(s.results(&[]), expected);

    let s = Scenario::new()
        .calls([call("task", json!({"prompt": "look", "subagent_type": "Explore"})), answer("seen")]);
    assert_eq!(s.results(&[]), ["seen"]);
    assert!(!s.requests()[1].tools().contains(&"write"));
}

#[test]
fn a_guard_judges_a_call_as_it_is_run() {
    let rules = "[[policy.rules]]\ndecision = 'deny'\ncommand = 'touch'\n[[policy.rules]]\ndecision = 'deny'\npath = 'kept'";
    let s = Scenario::new().config(rules).file("sub/a", "").calls([
        call("bash", json!({"cmd": "touch made", "workdir": "sub"})),
        call("write", json!({"filePath": "$PWD/kept", "contents": ""})),
    ]);
    s.results(&[]).iter().for_each(|result| says(result, "denied"));
    assert!(!s.has("sub/made") && !s.has("kept"));
}

#[test]
fn a_path_in_a_shells_syntax_is_expanded_or_refused() {
    let calls = || {
        [write("$TMPDIR/x.py", "scratch"), bash("cat $TMPDIR/x.py"), write("~/x", ""), write("$OUT/x", "")]
    };
    let s = Scenario::new().calls(calls());
    let results = s.results(&[]);
    assert_eq!(results[1], "scratch");
    says(&results[3], "`$OUT` is not expanded");
    assert_eq!(s.sh("ls -A . ../home"), ".:\n\n../home:\n.gitconfig\n");

    let s = Scenario::new().calls(calls());
    says(&s.results(&["--without", "aliases"])[0], "`$TMPDIR` is not expanded");
    assert_eq!(s.sh("ls -A"), "");
}

#[test]
fn a_match_in_a_long_line_is_shown() {
    let s = Scenario::new().file("min.js", format!("{0}needle{0}", "é".repeat(5000)));
    says(&s.calls([call("grep", json!({"pattern": "needle"}))]).results(&[])[0], "ééneedleéé");
}

#[test]
fn a_file_keeps_its_line_endings_its_mark_and_its_encoding() {
    let shift_jis = b"# \x93\xfa\x96\x7b\nx = 1\n";
    let s = Scenario::new().file("dos", "\u{feff}a\r\nb\r\n").file("old", shift_jis).calls([
        write("dos", "a\nc\n"),
        edit("old", "1", "'語'"),
        write("old", "# \u{fffd}\nx = 2\n"),
        edit("old", "1", "3"),
    ]);
    let results = s.results(&[]);
    results[1..3].iter().for_each(|result| says(result, "the file is not UTF-8"));
    assert_eq!(s.text("dos"), "\u{feff}a\r\nc\r\n");
    assert_eq!(std::fs::read(s.path("old")).unwrap(), b"# \x93\xfa\x96\x7b\nx = 3\n");
}

#[test]
fn no_tool_that_is_described_has_a_union_or_an_object_without_properties() {
    let s = Scenario::new().calls([]);
    s.run(&[]).exits(0);
    for tool in s.last().body["tools"].as_array().unwrap() {
        let schema = tool["function"]["parameters"].to_string();
        assert!(!schema.contains("Of\":") && !schema.contains("null"), "{tool}");
        assert_eq!(
            schema.matches(r#""type":"object""#).count(),
            schema.matches(r#""properties":{""#).count(),
            "{tool}"
        );
    }
}

#[test]
fn a_skill_that_was_read_outlasts_every_kind_of_cut() {
    let skill = format!("---\ndescription: Deploys.\n---\n{}ALWAYS-DRY-RUN", "Words. ".repeat(60));
    for strategy in ["mask", "summary", "digest"] {
        let long = (0..14).map(|turn| bash(&format!("seq {turn} 1500")));
        let mut script = [read(".agents/skills/deploy/SKILL.md")].into_iter().chain(long);
        let s = Scenario::new().file(".agents/skills/deploy/SKILL.md", &skill).model_by(move |request| {
            if request.purpose() == "summary" {
                answer("NOTES")
            } else {
                script.next().unwrap_or(answer("done"))
            }
        });
        s.run(&["--context-window", "16000", "--context-strategy", strategy]).exits(0);
        assert!(s.events("rewritten").len() > 1, "{strategy}");
        assert_eq!(s.last().body.to_string().matches("ALWAYS-DRY-RUN").count(), 1, "{strategy}");
    }
}

#[test]
fn a_timeout_in_milliseconds_is_divided_once() {
    let s = Scenario::new().calls([call("bash", json!({"command": "true", "timeout": 6_000_000}))]);
    s.run(&[]).exits(0);
    says(&s.events("call_started")[0]["arguments"].to_string(), "6001");
}

#[test]
fn the_model_hears_of_an_unfinished_merge() {
    let s = Scenario::new().committed().calls([]);
    s.sh("git checkout -qb side; git commit -q --allow-empty -m side; git checkout -q main; git merge --no-ff --no-commit side");
    s.run(&[]).exits(0);
    assert!(s.last().mentions("A merge is in progress"));
}

#[test]
fn a_glob_finds_scratch_files() {
    let s = Scenario::new()
        .calls([write("${TMPDIR:-/tmp}/x.py", ""), call("glob", json!({"pattern": "$TMPDIR/*.py"}))]);
    assert!(s.results(&[])[1].ends_with("/x.py"), "{:?}", s.last().results());
}
