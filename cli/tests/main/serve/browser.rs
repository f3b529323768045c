//! The dashboard in a real Chromium. What the person does is in `tests/browser`.

use super::questions::ASK;
use super::streaming::held_reply;
use super::{HOLD, HOSTILE, obedient, scene};
use crate::scenario::{Scenario, says};
use crate::server::{answer, bash, read};

#[test]
#[ignore = "needs Chromium and `npm install`; see docs/testing.md"]
fn chromium_starts_a_flow_watches_it_answers_its_gate_and_reads_the_diff() {
    let graph = format!(
        "input: {{ type: object, properties: {{ task: {{ type: string }}, copies: {{ type: integer }} }}, required: [task] }}
nodes:
  plan: {{ agent: '$ {HOLD} | ${{input.task}}' }}
  approve: {{ gate: 'Is this right? ${{plan}}', revises: plan }}
  build: {{ agent: '$ yes new|head -${{input.copies}} > a.txt | Built.', needs: approve }}"
    );
    let s = obedient("")
        .file("a.txt", "old\n")
        .file(".bogie/flows/gated.yaml", graph)
        .file(".gitignore", "held\ngo\n");
    s.serve(&[]).browse("flow.mjs", &[s.path("go").to_str().unwrap()]);
    assert_eq!(s.text("a.txt"), "new\nnew\n");
    assert!(s.requests().iter().any(|request| request.prompt().contains("Make it shorter.")));
}

#[test]
#[ignore = "needs Chromium and `npm install`; see docs/testing.md"]
fn chromium_starts_steers_stops_and_resumes_an_agent_by_keyboard() {
    let s = obedient("");
    s.serve(&[]).browse("agent.mjs", &[HOLD, s.path("go").to_str().unwrap(), HOSTILE]);
    says(s.last().prompt(), HOSTILE);
}

#[test]
#[ignore = "needs Chromium and `npm install`; see docs/testing.md"]
fn chromium_writes_exports_and_imports_a_flow_and_keeps_lessons() {
    let s = obedient("");
    s.serve(&[]).browse("editor.mjs", &[]);
    says(&s.text(".bogie/flows/mine.yaml"), "description: Edited.");
    assert!(!s.text(".bogie/flows/copy.yaml").contains("Edited."));
}

#[test]
#[ignore = "needs Chromium and `npm install`; see docs/testing.md"]
fn chromium_starts_a_backlog_finds_the_parked_item_answers_it_and_reads_its_diff() {
    let s = crate::work::backlog("").configured("");
    s.serve(&[]).browse("backlog.mjs", &[]);
    assert_eq!(s.sh("git show bogie/paint-the-door:colour"), "red\n");
}

#[test]
#[ignore = "needs Chromium and `npm install`; see docs/testing.md"]
fn every_page_fits_and_is_accessible_in_light_dark_and_narrow() {
    let (s, live) = scene::scene();
    s.put("../shared.html", s.bogie(&["show", "audit", "--html"]).exits(0).stdout);
    s.serve(&["--bench", "../example/typos"])
        .browse("tour.mjs", &[s.path("../shared.html").to_str().unwrap()]);
    s.put("go", "");
    s.wait(live).exits(0);
}

#[test]
#[ignore = "needs Chromium and `npm install`; see docs/testing.md"]
fn chromium_approves_no_call_that_was_not_read() {
    let s = obedient(ASK);
    s.bogie(&["run", &format!("$ touch long; true {}", "x ".repeat(4000)), "--id", "old"]).exits(5);
    s.bogie(&["run", "$ touch first | $ touch second | $ touch third", "--id", "r"]).exits(5);
    s.serve(&[]).browse("clicks.mjs", &[]);
    assert_eq!(["first", "second", "third", "long"].map(|file| s.has(file)), [true, true, false, false]);
}

#[test]
#[ignore = "needs Chromium and `npm install`; see docs/testing.md"]
fn chromium_loses_nothing_that_was_typed_and_keeps_an_error_in_view() {
    let graph = "nodes:\n  plan: { agent: '${input.task}' }\n  ok: { gate: 'Right? ${plan}', revises: plan }";
    let s = obedient("").file(".bogie/flows/gated.yaml", graph);
    s.serve(&[]).browse("drafts.mjs", &[s.path(".bogie/flows/gated.yaml").to_str().unwrap()]);
    assert_eq!(s.requests()[0].prompt(), "Add the flag\n--verbose\nto the parser");
}

#[test]
#[ignore = "needs Chromium and `npm install`; see docs/testing.md"]
fn chromium_shows_a_reply_as_it_arrives_and_keeps_the_readers_place() {
    let s = Scenario::new();
    let (mut turn, last) = (0, held_reply(&s, &["So **far**,", " so good,", " and done."]));
    let s = s.model_by(move |_| {
        turn += 1;
        match turn {
            90 => bash(HOLD),
            ..170 => answer(&format!("Step {turn}.")).and(read(&format!("file-{turn}"))),
            _ => last.clone(),
        }
    });
    let run = s.start(&["--without", "stall"]);
    crate::scenario::until(|| s.has("held"));
    s.serve(&[]).browse("live.mjs", &[s.path("").to_str().unwrap()]);
    s.wait(run).exits(0);
    assert!(!s.last().mentions("a mistake"));
}
