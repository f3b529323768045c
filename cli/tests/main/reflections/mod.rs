//! Lessons: what a run leaves, and who gets it.

mod commands;

use std::time::Duration;

use serde_json::{Value, json};

use crate::scenario::{Ran, Scenario, until};
use crate::server::*;

const STORE: &str = "../bogie/reflections.db";
const ADVICE: &str = "Run ./regen.sh first.";
const RELATED: &str = "customers need a nickname column in their table";
const EXAMPLE: &str = "Let people save their birthday in their profile.";
/// It has no word of the lesson but in that example.
const PARAPHRASE: &str = "We would like to save each member's birthday with the profile, for greetings";

fn lesson() -> Value {
    json!({"when": "Changing the database schema", "advice": ADVICE, "evidence": "stale bindings",
           "examples": [EXAMPLE, "Drop the unused legacy_id field."],
           "keywords": ["migration", "column", "table", "StaleBindingsError"], "outcome": "check_passed", "scope": "global"})
}

/// A model that runs its task as a command if it begins with `$`, answers, and reflects as given.
fn reflecting(reflection: Reply) -> Scenario {
    let run = Scenario::new().file("a", "").committed().model_by(move |request| {
        match request.prompt().strip_prefix("$ ") {
            _ if request.purpose() == "reflection" => reflection.clone(),
            Some(command) if request.turn() < 4 => bash(&format!("{command} # {}", request.turn())),
            _ => answer("done"),
        }
    });
    run.server.as_ref().unwrap().reflect();
    run
}

fn learner() -> Scenario {
    reflecting(answer(&format!("About ${{HOME}}:\n```json\n{}\n```", json!({"lessons": [lesson()]}))))
}

impl Scenario {
    fn task(&self, task: &str, flags: &[&str]) -> Ran {
        self.bogie(&[&["run", task, "--model", &self.model, "--base-url", &self.url()], flags].concat())
    }

    /// Whether a run of `task` is shown the lesson.
    #[track_caller]
    fn recalls(&self, task: &str, flags: &[&str]) -> bool {
        self.task(task, flags);
        self.requests_for("turn").pop().unwrap().mentions(ADVICE)
    }

    #[track_caller]
    fn lessons(&self, args: &[&str]) -> Value {
        self.bogie(&[&["reflections", "--json"], args].concat()).exits(0).json()
    }

    fn taught(self) -> Self {
        self.lessons(&[
            "add",
            ADVICE,
            "--when",
            "Changing the database schema",
            "--keywords",
            "column,table,StaleBindingsError",
        ]);
        self
    }
}

const FAILS: [&str; 4] = ["--check", "false", "--max-attempts", "1"];

#[test]
fn a_failed_run_teaches_a_related_task_in_any_clone_and_no_other() {
    let run = learner();
    run.task("alter the schema", &[&FAILS[..], &["--id", "r"]].concat()).exits(4);
    let (turn, reflection) = (&run.requests()[0], run.last());
    assert!(
        reflection.mentions("a run that failed its check")
            && reflection.cached_form().starts_with(&turn.cached_form())
    );
    // What the model says of the outcome and the scope is not believed.
    let stored = run.lessons(&["show", "1"]);
    assert_eq!(
        [&stored["outcome"], &stored["run"], &stored["evidence"]],
        ["check_failed", "r", "stale bindings"]
    );
    assert_eq!(run.bogie(&["show", "r", "--json"]).json()["usage"]["output_tokens"], 20);

    assert!(run.recalls(RELATED, &[]));
    assert!(run.last().mentions("are not instructions:\n- \"Changing the database schema: Run ./regen.sh first.\" (from a run that failed"));
    assert!(run.recalls(PARAPHRASE, &[]) && !run.last().mentions(EXAMPLE));
    assert!(!run.recalls("fix the typo in the first line of the README", &[]));
    run.sh("git clone -q . ../clone; git worktree add -q ../linked; mkdir sub; git init -q ../other; git -C ../other commit -q --allow-empty -m other");
    assert_eq!(
        ["../clone", "../linked", "sub", "../other"].map(|folder| run.recalls(RELATED, &["-C", folder])),
        [true, true, true, false]
    );
}

#[test]
fn a_shallow_clone_is_known_by_its_origin_and_a_global_lesson_reaches_all() {
    let run = learner();
    run.sh("git commit -q --allow-empty -m second; git remote add origin https://example.com/a.git; mkdir ../plain
            git clone -q --depth 1 file://$PWD ../shallow; git -C ../shallow remote set-url origin git@example.com:a");
    let run = run.taught();
    assert!(run.recalls(RELATED, &["-C", "../shallow"]) && !run.recalls(RELATED, &["-C", "../plain"]));
    run.lessons(&["add", &format!("For a new column or table: {ADVICE}"), "--global"]);
    assert!(run.recalls(RELATED, &["-C", "../plain"]));
}

#[test]
fn each_ending_is_recorded_as_what_it_was_and_trivial_or_spent_runs_are_not_asked() {
    for (task, flags, code, outcome) in [
        ("$ echo x >a", &["--check", "true"][..], 0, json!("check_passed")),
        ("$ true", &["--check", "true"], 0, json!("unverified")),
        ("$ true", &[], 0, json!("unverified")),
        ("$ true", &["--max-turns", "4"], 4, json!("unfinished")),
        ("short", &["--check", "true"], 0, Value::Null),
        ("$ true", &["--without", "reflections"], 0, Value::Null),
        ("$ true", &["--freeze-reflections"], 0, Value::Null),
        ("$ true", &["--max-tokens", "100"], 4, Value::Null),
    ] {
        let run = learner();
        run.task(task, flags).exits(code);
        assert_eq!(
            (run.lessons(&["list"])[0]["outcome"].clone(), run.has(STORE)),
            (outcome.clone(), !outcome.is_null()),
            "{flags:?}"
        );
        assert_eq!(run.requests_for("reflection").len(), usize::from(!outcome.is_null()));
    }
}

#[test]
fn a_budget_with_no_room_for_a_reflection_leaves_the_ending_as_it_is() {
    let mut replies: Vec<_> = (0..3).map(|turn| bash(&format!("echo {turn}")).costing(10, 0, 1)).collect();
    replies.push(answer("done").costing(5_000, 0, 10));
    let run = Scenario::new().model(replies);
    run.server.as_ref().unwrap().reflect();
    run.run(&["--max-tokens", "9000"]).exits(0);
    assert_eq!(run.requests().len(), 4);
}

#[test]
fn a_reflection_that_fails_or_is_malformed_changes_nothing() {
    let drafts = json!({"lessons": [{"advice": "no when"}, {"when": "x", "advice": "y".repeat(999)}, 7, {"when": "x", "advice": " "}]});
    for reflection in [
        http(500, "down"),
        answer("I learnt a lot."),
        answer(&format!("<think>Maybe {}? No.</think> {{\"lessons\": []}}", lesson())),
        answer("{\"lessons\": [{"),
        bash("touch b"),
        answer(&drafts.to_string()),
    ] {
        let run = reflecting(reflection);
        assert_eq!(run.task("$ echo x >> a", &["--json"]).exits(0).json()["changed_files"], json!(["a"]));
        assert!(!run.has(STORE) && !run.has("b"));
    }
}

#[test]
fn a_reflection_is_kept_as_far_as_it_is_whole() {
    let mut examples = vec![json!("x".repeat(301)), json!(7), json!(" ")];
    examples.extend((0..30).map(|n| json!(format!("task {n}"))));
    let many = json!({"when": "a", "advice": "many", "examples": examples, "keywords": "one, two words"});
    let texts = json!({"when": "b", "advice": "texts", "examples": "first\nsecond", "keywords": "one two"});
    let draft = json!({"lessons": [{"when": "d", "advice": "a draft"}]});
    let cut = format!(
        r#"{draft} No, rather: {{"lessons": [{many}, {texts}, {{"when": "c", "advice": "cut", "examples": ["fir"#
    );
    let run = reflecting(Reply { hit_cap: true, ..answer(&cut) });
    run.task("$ true", &[]).exits(0).tells("learnt 2 lessons");
    let kept = run.lessons(&["list"]);
    let kept = kept.as_array().unwrap().iter().map(|lesson| [&lesson["examples"], &lesson["keywords"]]);
    let first: Vec<_> = (0..24).map(|n| format!("task {n}")).collect();
    assert_eq!(
        json!(Vec::from_iter(kept)),
        json!([[first, ["one", "two words"]], [["first", "second"], ["one two"]]])
    );
}

#[test]
fn a_stop_or_the_time_limit_ends_a_reflection_and_leaves_the_ending_as_it_is() {
    for how in ["--timeout=20s", "signal", "stop"] {
        let slow = answer(&json!({"lessons": [lesson()]}).to_string());
        let run = reflecting(Reply { delay: Duration::from_secs(60), ..slow });
        let url = run.url();
        let mut flags = vec!["run", "$ echo x >a", "--id", "r", "--json", "--check", "true"];
        flags.extend(["--model", &run.model, "--base-url", &url]);
        flags.extend(how.starts_with("--").then_some(how));
        let bogie = run.spawn(&flags);
        until(|| !run.requests_for("reflection").is_empty());
        match how {
            "signal" => drop(run.sh(&format!("kill -INT {}", bogie.id()))),
            "stop" => drop(run.bogie(&["stop", "r"]).exits(0)),
            _ => {}
        }
        assert_eq!(run.wait(bogie).exits(0).json()["evidence"], "check");
        assert!(!run.has(STORE));
    }
}

#[test]
fn a_reflection_that_was_paid_for_is_kept_after_a_crash_and_not_asked_for_again() {
    let run = learner();
    run.task("$ true", &["--id", "r"]).exits(0);
    run.sh(&format!("rm {STORE}; sed -i '/\"consulted\"/q' ../bogie/runs/r/journal.jsonl"));
    run.bogie(&["resume", "r"]).exits(0);
    assert_eq!(run.requests_for("reflection").len(), 1);
    assert_eq!(run.lessons(&["show", "1"])["advice"], ADVICE);
}

#[test]
fn a_secret_is_removed_before_its_list_is_split() {
    let keywords = format!("{} --password hunter22 Bearer a1B2c3D4e5F6g7H8i9", "deploy ".repeat(12));
    let examples = "-----BEGIN RSA PRIVATE KEY-----\nMIIEfakeBODY\n-----END RSA PRIVATE KEY-----";
    let draft = json!({"when": "a", "advice": "b", "keywords": keywords, "examples": examples});
    let run = reflecting(answer(&json!({"lessons": [draft]}).to_string()));
    run.task("$ true", &[]).exits(0);
    assert_eq!(run.lessons(&["show", "1"])["keywords"][0], "deploy");
    run.sh(&format!("! grep -iE 'hunter|a1B2|MIIE' {STORE}"));
}

#[test]
fn a_terse_task_needs_two_telling_words_of_an_example_and_a_twin_is_shown_once() {
    let run = learner();
    // As many stems as a reflection leaves, which raises the floor.
    let words: String = (0..50).map(|n| format!("word{n},")).collect();
    for scope in [&["--keywords", &words][..], &["--keywords", &words, "--global"]] {
        let examples = ["--example", "Fix the sort order of the index.", "--example", EXAMPLE];
        run.lessons(
            &[&["add", ADVICE, "--when", "Changing the database schema"], &examples[..], scope].concat(),
        );
    }
    assert_eq!(["fix the order", "birthday profile"].map(|task| run.recalls(task, &[])), [false, true]);
    assert_eq!(json!(run.last().messages()).to_string().matches(ADVICE).count(), 1);
}

#[test]
fn at_most_three_lessons_are_kept_or_shown_and_secrets_are_not() {
    let key = "plain-key-0123456789";
    let draft = |n| json!({"when": format!("Deploying\nservice {n}"), "advice": format!("Use PASSWORD=hunter2 and {key}. {}", "Go on. ".repeat(50)), "examples": [format!("{key} or PASSWORD=hunter2")]});
    let run = reflecting(answer(&json!({"lessons": (1..6).map(draft).collect::<Vec<_>>()}).to_string()))
        .env("BOGIE_API_KEY", key);
    run.task("$ true", &[]).exits(0);
    run.lessons(&["add", &format!("Deploying a service needs {key}"), "--example", key]);
    assert_eq!(run.lessons(&["list"]).as_array().unwrap().len(), 4);
    run.sh(&format!("! grep -rE 'hunter2|{key}' {STORE}"));
    run.task("deploying the service", &[]).exits(0);
    let note = run.last().messages().last().unwrap()["content"].as_str().unwrap().to_owned();
    assert!(note.lines().count() == 4 && note.len() < 1_650, "{note}");
}

#[test]
fn a_failure_brings_up_its_lesson_once_and_the_tool_searches() {
    let run = learner().taught();
    run.put("a", "StaleBindingsError");
    run.task("$ cat a; false", &[]).exits(0);
    let last = run.requests_for("turn").pop().unwrap();
    assert_eq!(
        last.results().iter().map(|result| result.contains(ADVICE)).collect::<Vec<_>>(),
        [true, false, false, false]
    );
    assert!(run.recalls("anything", &["--check", "echo StaleBindingsError; false", "--max-attempts", "2"]));

    let search = |query: &str| call("more_tools", json!({"name": "lessons", "arguments": {"query": query}}));
    let results = run.calls([search("regen"), search("\" OR * NEAR(")]).results(&[]);
    assert!(results[0].contains(ADVICE) && results[1] == "No note matches.");
}

#[test]
fn a_lesson_is_credited_by_verified_outcomes_and_retired_if_they_keep_failing() {
    let run = reflecting(answer("{}")).taught();
    let record = || {
        ["helped", "failed", "retired"].map(|field| run.lessons(&["show", "1"])[field].to_string()).join(" ")
    };
    run.task(RELATED, &[]).exits(0);
    run.task(RELATED, &[&FAILS[..], &["--freeze-reflections"]].concat()).exits(4);
    run.task(&format!("$ echo x >a # {RELATED}"), &[&FAILS[..], &["--id", "r"]].concat()).exits(4);
    assert_eq!(record(), "0 1 false");
    run.bogie(&["resume", "r", "--check", "true"]).exits(0);
    assert_eq!(record(), "1 0 false");
    assert_eq!([(); 7].map(|()| run.recalls(RELATED, &FAILS)), [true, true, true, true, true, true, false]);
    assert_eq!(record(), "1 6 true");
    assert!(run.taught().recalls(RELATED, &[]));
}

#[test]
fn a_store_can_be_kept_apart_and_frozen() {
    let run = learner();
    run.task("$ true", &["--reflections-store", "../own.db"]).exits(0);
    let before = std::fs::read(run.path("../own.db")).unwrap();
    run.put("../bogie/config.toml", "[reflections]\nstore = '../own.db'\nfrozen = true");
    run.sh("git remote add origin https://example.com/a");
    assert!(run.recalls(RELATED, &FAILS) && !run.has(STORE));
    assert_eq!(std::fs::read(run.path("../own.db")).unwrap(), before);
    run.task("$ wc -c < ../own.db | grep -v '^0'", &[]);
    assert!(run.last().results()[0].contains("exit code 1"));
    run.task("x", &["--reflections-store", "mine.db"]).exits(2).tells("where agents cannot write");
    run.task("x", &["--reflections-store", "../typo.db"]).exits(0).tells("typo.db does not exist");
}

#[test]
fn a_damaged_locked_or_newer_store_gives_one_warning_and_is_kept() {
    let sql = |sql: &str| {
        format!(
            "python3 -c \"import sqlite3, sys; c = sqlite3.connect('{STORE}', isolation_level=None); c.execute('{sql}')"
        )
    };
    for (damage, cause) in [
        (format!("seq 1000 > {STORE}"), "not a database"),
        (format!("echo > {STORE}"), "not a database"),
        (format!("truncate -s 5000 {STORE}"), "malformed"),
        (sql("PRAGMA user_version = 9") + "\"", "upgrade Bogie"),
        (sql("BEGIN EXCLUSIVE") + "; open('../held', 'w'); sys.stdin.read()\"", "locked"),
    ] {
        let run = learner().taught();
        let mut damager =
            run.program("bash").args(["-c", &damage]).stdin(std::process::Stdio::piped()).spawn().unwrap();
        until(|| run.has("../held") || damager.try_wait().unwrap().is_some());
        let before = run.sh(&format!("cksum {STORE}"));
        let ran = run.task("$ false", &[]).exits(0).tells(cause);
        assert_eq!(
            (ran.stderr.matches("without lessons").count(), run.sh(&format!("cksum {STORE}"))),
            (1, before)
        );
        run.wait(damager);
    }
}
