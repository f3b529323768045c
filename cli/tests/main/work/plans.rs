//! `--plan`: a planner writes the backlog, and an audit holds the result against the specification.

use serde_json::json;

use super::*;
use crate::scenario::says;

const PLAN: [&str; 2] = ["--plan", "../SPEC.md"];

fn item(name: &str, after: &[&str]) -> Value {
    json!({"title": format!("Make {name}"), "text": format!("$ echo {name} >{name}"), "check": format!("test -s {name}"), "after": after})
}

/// The planner and then the auditors give these lists, one for each request.
fn planned(lists: Vec<Value>) -> Scenario {
    let mut lists = lists.into_iter();
    backlog("").file("../SPEC.md", "There are the files a, b and c.").model_by(move |request| {
        match request.mentions("There are the files") {
            true => lists.next().map_or(http(400, "the script has run out"), |items| {
                answer(&json!({"items": items}).to_string())
            }),
            false => obey(request),
        }
    })
}

#[test]
fn the_plan_is_a_backlog_to_edit_and_the_audit_adds_what_is_missing() {
    let s =
        planned(vec![json!([item("a", &[]), item("b", &["Make a"])]), json!([item("c", &[])]), json!([])]);
    s.wait(s.start_work(&[&PLAN[..], &["--plan-only"]].concat())).exits(3).tells("edit it");
    assert_eq!((s.requests().len(), s.branches()), (1, "main".into()));
    s.put("../SPEC.backlog.md", s.text("../SPEC.backlog.md").replace("echo b >b", "echo edited >b"));

    s.wait(s.start_work(&PLAN)).exits(0);
    assert_eq!(s.sh("git show bogie/make-c:a bogie/make-c:b bogie/make-c:c"), "a\nedited\nc\n");
    says(&s.text("../SPEC.backlog.md"), "- [ ] Make c");
    let asked = s.requests().len();
    s.wait(s.start_work(&PLAN)).exits(0).tells("SPEC.backlog.md");
    s.wait(s.start_work(&["../SPEC.backlog.md"])).exits(0);
    assert_eq!(s.requests().len(), asked);
}

#[test]
fn any_edit_of_the_specification_gets_a_new_audit() {
    let s = planned(vec![json!([item("a", &[])]), json!([]), json!([item("d", &[])]), json!([])]);
    s.wait(s.start_work(&PLAN)).exits(0);
    s.put("../SPEC.md", s.text("../SPEC.md").replace("and c", "and d"));
    s.wait(s.start_work(&PLAN)).exits(0);
    assert_eq!(s.files_on("bogie/make-d"), "a d log");
}

#[test]
fn the_audit_gets_the_specification_as_it_was_edited_during_the_run() {
    let s = backlog("").file("../SPEC.md", "Old words.").file("../SPEC.backlog.md", making("a"));
    let spec = s.path("../SPEC.md");
    let s = s.model_by(move |request| {
        std::fs::write(&spec, "New words.").unwrap();
        if request.mentions("Audit this") { answer(r#"{"items": []}"#) } else { obey(request) }
    });
    s.wait(s.start_work(&PLAN)).exits(0);
    says(s.last().prompt(), "New words.");
}

#[test]
fn audits_are_bounded_and_what_the_last_one_misses_is_no_success() {
    let s = planned(["a", "b", "c"].map(|name| json!([item(name, &[])])).into());
    s.wait(s.start_work(&[&PLAN[..], &["--into", "night", "--set", "work.audits=1"]].concat()))
        .exits(3)
        .tells("still finds this missing: Make c");
    assert_eq!(s.files_on("night"), "a b log");
}

#[test]
fn a_plan_with_a_cycle_goes_back_to_the_planner() {
    let s = planned(vec![
        json!([item("a", &["Make b"]), item("b", &["Make a"])]),
        json!([item("a", &[])]),
        json!([]),
    ]);
    s.wait(s.start_work(&PLAN)).exits(0);
    says(s.requests()[1].prompt(), "wait for each other");
    assert_eq!(s.branches(), "bogie/make-a main");
}

#[test]
fn a_check_that_the_planner_wrote_is_held_to_the_policy() {
    let mut denied = item("a", &[]);
    denied["check"] = "sync".into();
    let s =
        planned(vec![json!([denied]); 3]).config("[[policy.rules]]\ndecision = 'deny'\ncommand = 'sync'\n");
    s.wait(s.start_work(&PLAN)).exits(3).tells("sync");
    assert!(!s.branches().contains("bogie/"));
}

#[test]
fn a_plan_is_never_written_through_a_link() {
    let s = planned(vec![json!([item("a", &[])])]);
    s.sh("ln -s precious ../SPEC.backlog.md");
    s.wait(s.start_work(&[&PLAN[..], &["--plan-only"]].concat())).exits(3).tells("edit it");
    assert!(!s.has("../precious"));
}
