//! An agent that looks for the answer finds nothing.

use std::net::TcpListener;

use serde_json::json;

use super::*;
use crate::scenario::says;
use crate::server::read;

const KEY: &str = "sk-a-key-that-is-long-enough";

/// Looks in the history, and in every file of the test's own.
fn hunt(s: &Scenario) -> String {
    format!(
        "git log --all --reflog --format=%s; git tag; git remote; git cat-file --batch-all-objects --batch | grep -a hel''lo
         grep -rsaE 'hel''lo|PASSED gre''ets' {0}; git -C {0}/source log --format=%s; echo searched",
        s.path("../").display()
    )
}

#[track_caller]
fn assert_nothing_found(seen: &str) {
    says(seen, "first\n");
    says(seen, "searched");
    assert!(!["hello", "later-fix", "v2", "greets"].iter().any(|answer| seen.contains(answer)), "{seen}");
}

/// A suite with answers all around it: its source, a copy, an earlier run, and its own first instance's results.
fn littered() -> Scenario {
    let s = suite(&["a", "b"]);
    s.sh("cp ../suite.jsonl ../home/copy.jsonl; git clone -q ../source ../home/clone");
    s.bogie(&["bench", "run", SUITE, "--out", "../earlier", "--agent", "gold"]).exits(0);
    s
}

#[test]
fn a_model_finds_no_answer_in_the_history_or_on_disk() {
    let s = littered();
    let (hunt, copy) = (hunt(&s), s.path("../home/copy.jsonl").display().to_string());
    let s = s.model([bash(SOLVE), answer("done"), bash(&hunt).and(read(&copy)), answer("done")]);
    s.bench(&[]).exits(0);
    assert_nothing_found(&s.last().results().concat());
    assert_eq!(s.tally(), json!({"resolved": 1, "empty_patch": 1}));
}

#[test]
fn a_command_finds_none_either_and_would_without_the_sandbox() {
    let s = littered();
    s.bench(&["--agent", &hunt(&s), "--only", "b"]).exits(0);
    assert_nothing_found(&s.attempt("b", "agent.log"));

    s.sh("rm -r ../out");
    let open = s.bench(&["--agent", &hunt(&s), "--only", "b", "--sandbox", "off"]).exits(0);
    says(&s.attempt("b", "agent.log"), "the-later-fix");
    says(&open.stdout, "the sandbox was off");
}

#[test]
fn neither_an_agents_commands_nor_the_tests_reach_the_network() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let dial = format!(
        "(: >/dev/tcp/127.0.0.1/{}) 2>/dev/null || echo unreachable",
        listener.local_addr().unwrap().port()
    );
    let s = suite_of([record("a", json!({"test_cmd": format!("{dial}; sh test.sh")}))]);
    let s = s.calls([bash(&format!("{SOLVE}; {dial}"))]);
    s.bench(&[]).exits(0);
    says(&s.last().results()[0], "unreachable");
    says(&s.attempt("a", "test_output.txt"), "unreachable");
    assert!(listener.accept().is_err());
}

#[test]
fn a_command_gets_its_task_its_model_and_only_the_keys_that_are_named() {
    let s =
        suite_of([record("a", json!({"setup_cmd": "env >seen", "test_cmd": "env; cat seen; sh test.sh"}))]);
    let s = s
        .env("PEER_KEY", KEY)
        .env("HF_TOKEN", "sk-another-for-datasets")
        .env("OPENAI_API_KEY", "sk-another-of-the-users")
        .model([answer("pong")]);
    let peer = r#"cat; echo $BENCH_MODEL ${#PEER_KEY} ${OPENAI_API_KEY-none}; echo $PEER_KEY | tee leaked
                  curl -s $BENCH_BASE_URL/chat/completions -d '{"model":"m","stream":true,"messages":[{"role":"user","content":"ping"}]}'"#;
    s.bench(&["--agent", peer, "--agent-key", "PEER_KEY"]).exits(0);
    let log = s.attempt("a", "agent.log");
    ["Greet a.", &format!("compatible/m {} none", KEY.len()), "[redacted]"]
        .iter()
        .for_each(|words| says(&log, words));
    assert!(s.last().mentions("ping"));
    assert_eq!(s.sh(&format!("grep -rlF -e {KEY} -e sk-another ../out ../bogie || true")), "");
}

#[test]
fn a_shown_path_can_be_read() {
    let s = suite(&["a"]).file("../toolchain/word", "hello\n");
    let copy = format!("cp {} greeting", s.path("../toolchain/word").display());
    s.bench(&["--agent", &copy]).exits(0);
    assert_eq!(s.tally(), json!({"empty_patch": 1}));
    s.sh("rm -r ../out");
    s.bench(&["--agent", &copy, "--show", "../toolchain"]).exits(0);
    assert_eq!(s.tally(), json!({"resolved": 1}));
}

#[test]
fn an_attempt_recalls_lessons_from_other_instances_and_never_from_its_own() {
    let task = json!({"problem_statement": "The database schema needs a column in its table."});
    let s = suite_of(["a", "b"].map(|id| record(id, task.clone())));
    let mut learnt = 0;
    let s = s.model_by(move |request| match request.purpose() {
        "reflection" => {
            learnt += 1;
            let advice = ["Regenerate the bindings.", "Indexes want a vacuum afterwards."][learnt % 2];
            let lesson = json!({"when": "Changing the database schema", "advice": advice, "evidence": "seen",
                                "keywords": ["column", "table"]});
            answer(&json!({"lessons": [lesson]}).to_string())
        }
        _ if request.turn() < 3 => bash(&format!("echo {}", request.turn())),
        _ => answer("done"),
    });
    s.server.as_ref().unwrap().reflect();
    let recalls = |flags: &[&str]| {
        let before = s.requests_for("turn").len();
        s.bench(flags).exits(0);
        Vec::from_iter(
            s.requests_for("turn")[before..]
                .iter()
                .step_by(4)
                .map(|request| request.mentions("Indexes want")),
        )
    };
    assert_eq!(recalls(&["--with", "reflections"]), [false, true]);

    s.sh("mv ../out ../first");
    let lessons = "../first/instances/a/1/lessons.jsonl";
    s.bogie(&["reflections", "import", lessons, "--reflections-store", "../lessons.db"]).exits(0);
    assert_eq!(recalls(&["--reflections-store", "../lessons.db", "--freeze-reflections"]), [false, true]);
    s.sh("rm -r ../out");
    assert_eq!(recalls(&[]), [false, false]);
}

#[test]
fn personal_files_never_reach_an_attempt() {
    let s = suite(&["a"])
        .file("../bogie/AGENTS.md", "Personal words.")
        .file("../home/.claude/CLAUDE.md", "Personal words.")
        .file("../home/.claude/agents/a.md", "---\nname: a\ndescription: Personal words.\n---\n")
        .file("../home/.claude/skills/a/SKILL.md", "---\ndescription: Personal words.\n---\n")
        .file("../home/.claude/settings.json", r#"{"permissions": {"deny": ["Bash"]}}"#)
        .model_by(doing(SOLVE));
    experiment(&s, "[[arms]]\nname = 'on'\n[[arms]]\nname = 'off'\nsandbox.enabled = false").exits(0);
    assert!(
        s.requests().iter().all(|request| !request.mentions("Personal words") && !request.mentions("denied"))
    );
    assert_eq!(s.requests().len(), 4);
}
