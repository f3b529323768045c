//! `bogie reflections`.

use serde_json::json;

use super::{ADVICE, EXAMPLE, PARAPHRASE, RELATED, STORE, learner};
use crate::scenario::{Scenario, says};

#[test]
fn lessons_are_merged_searched_exported_imported_and_forgotten() {
    let run = learner().taught();
    let again = run.lessons(&["add", "run ./regen.sh first", "--when", "When changing a database schema"]);
    assert_eq!((&again["id"], &again["seen"]), (&json!(1), &json!(2)));
    assert_eq!(run.bogie(&["reflections", "add", "Colours \x1b[31m go in theme.css"]).exits(0).stdout, "2\n");
    says(&run.bogie(&["reflections", "search", RELATED]).exits(0).stdout, "   1  [recalled] ");
    says(&run.bogie(&["reflections", "show", "1"]).exits(0).stdout, "from      a person");
    for query in ["", "\"", "a AND (b", "-x*", "'; DROP TABLE x; --", "\u{202e}語", &"z ".repeat(50_000)] {
        assert_eq!(
            run.lessons(&["search", "--", query])[0]["recalled"].as_bool().unwrap_or(false),
            query.contains("TABLE")
        );
    }
    let (export, listed) = (run.bogie(&["reflections", "export"]).exits(0).stdout, run.lessons(&["list"]));
    run.put("../export", format!("\u{feff}{}\r\n", export.replace('\n', "\r\n\r\n\u{feff}")));
    for _ in 0..2 {
        run.lessons(&["import", "../export", "--reflections-store", "../copy.db"]);
        assert_eq!(run.lessons(&["list", "--reflections-store", "../copy.db"]), listed);
    }
    run.sh("mkdir ../plain");
    assert_eq!(run.lessons(&["import", "../export", "-C", "../plain"])["for_other_repositories"], 2);
    run.lessons(&["import", "../export", "--here", "-C", "../plain"]);
    assert_eq!(run.lessons(&["list", "--all"]).as_array().unwrap().len(), 4);

    run.bogie(&["reflections", "forget", "1", "99"]).exits(2).tells("no lesson 99");
    run.bogie(&["reflections", "forget", "4"]).exits(2).tells("--any-repository");
    says(&run.bogie(&["reflections", "list", "--all"]).stdout, "   4  [elsewhere] ");
    run.lessons(&["forget", "2", "4", "--any-repository"]);
    assert_eq!(run.lessons(&["list"]), json!([listed[0]]));
    run.sh(&format!("! grep -i theme {STORE}"));
}

#[test]
fn examples_find_a_lesson_and_are_merged_shown_exported_and_limited() {
    let run = learner().taught();
    let format = || run.bogie(&["reflections", "export"]).exits(0).json()["format"].clone();
    assert_eq!((run.recalls(PARAPHRASE, &[]), format()), (false, json!(1)));
    let add = ["add", ADVICE, "--when", "Changing the database schema", "--example", EXAMPLE];
    run.lessons(&add);
    let merged = run.lessons(&[&add[..], &["--example", "--force, again"]].concat());
    assert_eq!((&merged["id"], &merged["examples"]), (&json!(1), &json!([EXAMPLE, "--force, again"])));
    assert_eq!((run.recalls(PARAPHRASE, &[]), format()), (true, json!(2)));
    says(
        &run.bogie(&["reflections", "show", "1"]).stdout,
        &format!("example   {EXAMPLE}\nexample   --force"),
    );

    run.put("../export", run.bogie(&["reflections", "export"]).stdout);
    run.lessons(&["import", "../export", "--reflections-store", "../copy.db"]);
    assert_eq!(run.lessons(&["list", "--reflections-store", "../copy.db"]), json!([merged]));

    let add = |flags: &[&str]| run.bogie(&[&["reflections", "add", "x"], flags].concat());
    add(&["--example", &"y".repeat(301)]).exits(2).tells("an example is longer than 300 bytes");
    add(&["--example=y"; 25]).exits(2).tells("more than 24 examples");
    assert_eq!(run.lessons(&["list"]), json!([merged]));
}

#[test]
fn what_a_person_adds_to_a_lesson_is_kept_and_so_is_its_evidence() {
    let run = learner();
    run.task("$ true", &["--id", "r"]).exits(0);
    let add = ["reflections", "add", ADVICE, "--when", "Changing the database schema"];
    let many: Vec<_> = (0..22).map(|n| format!("--example=task {n}")).collect();
    run.bogie(&[&add[..], &Vec::from_iter(many.iter().map(String::as_str))].concat())
        .exits(0)
        .tells("Merged");
    let words: String = (0..20).map(|n| format!("word{n} ")).collect();
    run.bogie(&[&add[..], &["--example", "one more", "--keywords", &words]].concat()).exits(0);
    run.task("$ true", &[]).exits(0);
    let kept = run.lessons(&["show", "1"]);
    assert_eq!(
        [&kept["evidence"], &kept["run"], &kept["examples"][0], &kept["examples"][23], &kept["keywords"][23]],
        ["stale bindings", "r", "Drop the unused legacy_id field.", "one more", "word19"]
    );
}

#[test]
fn a_bad_import_names_its_line_and_changes_nothing() {
    for (line, cause) in [
        ("{", "no JSON object"),
        (r#"{"advise": "x"}"#, "unknown field `advise`"),
        ("{}", "`advice` is empty"),
        (r#"{"format": 3}"#, "format 3"),
        (r#"{"advice": "x", "examples": "one"}"#, "examples: invalid type"),
        ("[]", "`bogie reflections export`"),
    ] {
        let run = Scenario::new().file("in", format!("{{\"advice\": \"good\"}}\n\n{line}\n"));
        run.bogie(&["reflections", "import", "in"]).exits(2).tells("in:3: ").tells(cause);
        assert!(!run.has(STORE));
    }
}

#[test]
fn sixteen_writers_at_once_lose_nothing() {
    let run = Scenario::new();
    let add = format!("{} reflections add", env!("CARGO_BIN_EXE_bogie"));
    run.sh(&format!("seq 16 | xargs -P 16 -I W sh -ec 'for n in 1 2 3 4 5; do {add} \"Writer W found fact $n\"; done; {add} \"The same fact\"'"));
    let lessons = run.lessons(&["list"]);
    let seen: Vec<_> =
        lessons.as_array().unwrap().iter().map(|lesson| lesson["seen"].as_u64().unwrap()).collect();
    assert_eq!((seen.len(), seen.iter().max()), (81, Some(&16)));
}
