//! What a flow's ending says of the steps that failed and the work that is left.

use serde_json::json;

use crate::scenario::{Scenario, says};
use crate::server::*;

const FLOW: &str = "../flow.js";

fn flow(body: &str) -> Scenario {
    Scenario::new().file(FLOW, format!("export default {{ async run(wf) {{ {body} }} }}"))
}

const SIX: &str = "const agents = [1, 2, 3, 4, 5, 6].map((n) => () => wf.agent(`part ${n}`));
                   return wf.compact(await wf.parallel(agents));";

#[test]
fn a_flow_whose_agents_all_failed_is_not_complete_until_a_resume_mends_that() {
    let run = flow(SIX).model_by(|_| http(400, "out of order"));
    let ran = run.run_flow(FLOW, &["--json", "--check", "true"]).exits(1).tells("all 6 of its agents failed");
    assert_eq!(ran.json()["steps"], json!({"ok": 0, "failed": 6}));
    for n in 1..=6 {
        says(ran.stderr.split("\n\n").last().unwrap(), &format!("part {n}"));
        says(&run.text("../bogie/runs/r/report.md"), &format!("part {n} (failed)"));
    }
    let run = run.model_by(|_| answer("done"));
    let summary = run.bogie(&["resume", "r", "--json", "--base-url", &run.url()]).exits(0).json();
    assert_eq!(summary["steps"], json!({"ok": 6, "failed": 0}));
}

#[test]
fn a_flow_that_completes_still_names_its_failed_steps_also_when_they_are_replayed() {
    let run = flow(SIX).model_by(|request| {
        if request.mentions("part 2") { http(400, "out of order") } else { answer("done") }
    });
    for ran in [run.run_flow(FLOW, &["--json"]), run.bogie(&["resume", "r", "--json"])] {
        let summary = ran.exits(0).tells("5 ok, 1 failed").json();
        assert_eq!(summary["failed_steps"][0]["label"], "part 2");
        says(&run.text("../bogie/runs/r/report.md"), "out of order");
    }
}

#[test]
fn an_answer_that_never_fits_its_schema_is_one_failed_step() {
    let body = "return (await wf.agent('count', { schema: { type: 'integer' } })).ok;";
    let run = flow(body).model(["many", "many", "many", "3"].map(answer));
    assert_eq!(run.run_flow(FLOW, &["--json"]).exits(1).json()["steps"], json!({"ok": 0, "failed": 1}));
    assert_eq!(run.bogie(&["resume", "r", "--json"]).exits(0).json()["result"], true);
    let summary = flow(body).model([answer("many"), answer("3")]).run_flow(FLOW, &["--json"]).exits(0).json();
    assert_eq!(summary["steps"], json!({"ok": 1, "failed": 0}));
}

#[test]
fn every_branch_that_is_left_is_named() {
    let run = flow("for (const n of [1, 2]) await wf.exec(`touch ${n}`, { worktree: true });")
        .committed()
        .model([]);
    let ran = run.run_flow(FLOW, &["--json"]).exits(0);
    let branches = run.sh("git branch --list 'bogie/*' --format='%(refname:short)'");
    assert_eq!(ran.json()["unmerged_branches"].as_array().unwrap().len(), 2);
    for branch in branches.lines() {
        says(&ran.stderr, &format!("{branch}, not merged"));
        says(&run.text("../bogie/runs/r/report.md"), branch);
    }
}

#[test]
fn an_agent_that_stalled_gets_another_turn_on_resume() {
    let run = Scenario::new().model_by(|_| bash("true"));
    run.run_flow("solo", &["the task"]).exits(3).tells("no progress");
    let run = run.model([bash("touch made"), answer("done")]);
    run.bogie(&["resume", "r", "--base-url", &run.url()]).exits(0).tells("is tried again");
    assert!(run.has("made"));
}

#[test]
fn a_check_in_a_flows_input_is_the_runs_unless_the_flow_filled_it_in() {
    let script = |more: &str| {
        let input = format!("{{ type: 'object', properties: {{ check: {{ type: 'string', {more} }} }} }}");
        Scenario::new()
            .file(FLOW, format!("export default {{ meta: {{ input: {input} }}, run: () => 1 }}"))
            .model([])
    };
    for words in [&["--", "--check", "false"][..], &[r#"{"check": "[ \"a\" = b ]"}"#]] {
        script("").run_flow(FLOW, words).exits(3).tells("its goal is not met");
    }
    let run = script("default: 'touch made'");
    run.run_flow(FLOW, &["never touch made"]).exits(0);
    assert!(!run.has("made"));
}

#[test]
fn a_resume_runs_the_failed_agent_again_and_then_the_commands_that_followed_it() {
    let run = flow("await wf.agent('work'); await wf.exec('echo >>log');")
        .model([http(400, "out of order"), answer("done")]);
    run.run_flow(FLOW, &[]).exits(1);
    run.bogie(&["resume", "r"]).exits(0).tells("no agent of the flow succeeded");
    assert_eq!(run.text("log"), "\n\n");
}
