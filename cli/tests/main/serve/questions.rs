//! What a question's card says, which answers it takes, and abandoning it.

use serde_json::json;

use super::served::Served;
use super::{each, obedient};
use crate::scenario::{Scenario, says};
use crate::server::*;

pub const ASK: &str = "[[policy.rules]]\ndecision = 'ask'\ncommand = 'touch'";

fn oldest(served: &Served) -> serde_json::Value {
    served.when("r", "waiting")["open_questions"][0].take()
}

#[test]
fn an_answer_to_one_command_is_refused_for_another_with_the_same_run_turn_and_call() {
    let s = obedient(ASK);
    let served = s.serve(&[]);
    s.bogie(&["run", "$ touch seen", "--id", "r"]).exits(5);
    let seen = oldest(&served);
    s.bogie(&["rm", "r"]).exits(0);
    s.bogie(&["run", "$ touch unseen", "--id", "r"]).exits(5);
    assert_eq!(oldest(&served)["call"], seen["call"]);
    served
        .post("/api/runs/r/answer", json!({"key": seen["key"], "choice": "yes"}))
        .refused(409, "has changed");
    served.post("/api/runs/r/abandon", json!({"key": seen["key"]})).refused(409, "has changed");
    assert!(s.events("answered").is_empty());
}

#[test]
fn a_waiting_agent_is_abandoned_and_its_call_never_runs() {
    let s = obedient(ASK);
    let served = s.serve(&[]);
    s.bogie(&["run", "$ touch a", "--id", "r"]).exits(5);
    let run = served.post("/api/runs/r/abandon", json!({"key": oldest(&served)["key"]})).json();
    assert_eq!(
        [&run["status"], &run["open_questions"], &run["attention"]],
        [&json!("cancelled"), &json!([]), &json!(null)]
    );
    says(&s.text("../bogie/runs/r/report.md"), "abandoned");
    served.post("/api/runs/r/answer", json!({"choice": "yes"})).refused(409, "no open question");
    served.post("/api/runs/r/abandon", json!({})).refused(409, "does not wait");
    s.bogie(&["resume", "r", "never mind"]).exits(0);
    says(&s.last().results()[0], "was not run");
    assert!(!s.has("a"));
}

#[test]
fn stop_abandons_a_waiting_flow_and_a_resume_asks_again() {
    let s = obedient("").file(".bogie/flows/asks.yaml", "nodes: { a: { gate: One? }, b: { gate: Two? } }");
    s.run_flow("asks", &[]).exits(5);
    s.bogie(&["stop", "r"]).exits(0);
    let served = s.serve(&[]);
    assert_eq!(served.when("r", "cancelled")["open_questions"], json!([]));
    says(&served.get("/pages/questions").body, "Nothing waits for you.");
    s.bogie(&["resume", "r"]).exits(5);
    assert_eq!(each(&served.when("r", "waiting")["open_questions"], "text"), json!(["One?", "Two?"]));
}

#[test]
fn a_gate_says_first_when_sending_back_would_end_the_flow() {
    let graph = |gate: &str| {
        format!("nodes:\n  plan: {{ agent: a plan }}\n  ok: {{ gate: 'Right? ${{plan}}', {gate} }}")
    };
    for (flow, file, expected) in [
        ("g", graph("revises: plan, rounds: 1"), &[false, true][..]),
        ("g", graph("needs: plan"), &[true]),
        ("spec", String::new(), &[false, true]),
    ] {
        let s = obedient("").file(".bogie/flows/g.yaml", file);
        s.run_flow(flow, &["--", "a task", "--rounds", "1"]).exits(5);
        let served = s.serve(&[]);
        for &is_last in expected {
            assert_eq!(oldest(&served)["last_round"], is_last, "{flow}");
            assert_eq!(served.get("/pages/questions").body.contains("ends for good"), is_last);
            served.post("/api/runs/r/answer", json!({"choice": "revise", "text": "shorter"})).is(200);
        }
        served.when("r", "blocked");
    }
}

#[test]
fn a_card_names_the_folder_and_a_private_workspaces_repository() {
    let s = obedient(ASK).committed();
    s.bogie(&["run", "$ touch a", "--id", "plain"]).exits(5);
    s.bogie(&["run", "$ touch a", "--id", "r", "--worktree"]).exits(5);
    let (served, folder) = (s.serve(&[]), s.sh("pwd"));
    let questions = served.get("/pages/questions").body;
    says(&questions, &format!("In <code>{}</code>", folder.trim()));
    says(&questions, &format!("In a private workspace of <code>{}</code>", folder.trim()));
    says(&served.get("/pages/runs/r").body, &format!("<dt>Repository</dt><dd>{}</dd>", folder.trim()));
}

#[test]
fn a_call_that_was_declined_with_nobody_attached_is_not_put_down_to_the_user() {
    let task = call("task", json!({"prompt": "Touch it.", "role": "coder"}));
    let s = Scenario::new()
        .model([task, bash("touch a"), answer("I could not."), answer("done")])
        .configured(ASK);
    s.run(&["--with", "task"]).exits(0);
    assert!(!s.requests()[2].mentions("the user declined"));
    let served = s.serve(&[]);
    let decisions = served.get("/api/runs/r/decisions").json();
    let denied = decisions.as_array().unwrap().iter().find(|each| each["decision"] == "deny").unwrap();
    assert_eq!([&denied["rail"], &denied["rule"]], ["bogie", "nobody can be asked"]);
    let agent = denied["run"].as_str().unwrap();
    let transcript = served.get(&format!("/api/runs/{}/transcript", agent.replace('/', "%2F"))).json();
    assert_eq!(each(&transcript, "type").to_string().matches("user").count(), 1);
    let shown = s.bogie(&["show", agent]).exits(0);
    says(&(shown.stdout + &shown.stderr), "[declined: nobody can be asked]");
}
