//! Only what was admitted runs, and an approval covers the exact call and rule that were shown.

use crate::flows::script;
use crate::scenario::{Scenario, says};
use crate::server::*;

const FLOW: &str = "../flow.ts";
const ASK: &str = "[[policy.rules]]\ndecision = 'ask'\ncommand = 'touch'\n";

/// A rail that gives these arguments to each command that mentions `STAGING`.
fn rewriting(arguments: &str) -> String {
    format!(
        "[rails.rewrite]\non = ['before_tool']\ncommand = '''\n\
         if grep -q STAGING; then echo '{{\"arguments\": {arguments}}}'; fi\n'''\n"
    )
}

/// An agent, a flow's command and a flow's agent, each of which waits to run `command`.
fn waiting(command: &str) -> [Scenario; 3] {
    let new = || Scenario::new().config(ASK).calls([bash(command)]);
    let lone = new();
    lone.run(&[]).exits(5);
    let [by_command, by_agent] = [format!("await wf.exec('{command}');"), "await wf.agent('a');".into()]
        .map(|body| new().file(FLOW, script(&body)));
    by_command.run_flow(FLOW, &[]).exits(5);
    by_agent.run_flow(FLOW, &[]).exits(5);
    [lone, by_command, by_agent]
}

#[test]
fn an_approval_does_not_cover_a_call_that_a_rail_rewrites_later() {
    for s in waiting("touch STAGING") {
        s.bogie(&["answer", "r", "yes"]).exits(0);
        let s = s.config(&format!("{ASK}{}", rewriting(r#"{"command": "touch PROD"}"#)));
        s.bogie(&["resume", "r"]).exits(5).tells("touch PROD");
        assert!(!s.has("PROD") && !s.has("STAGING"));
        s.bogie(&["answer", "r", "yes"]).exits(0);
        s.bogie(&["resume", "r"]).exits(0);
        assert!(s.has("PROD") && !s.has("STAGING"));
    }
}

#[test]
fn an_approval_does_not_cover_a_rule_that_was_added_later() {
    for s in waiting("touch STAGING") {
        s.bogie(&["answer", "r", "yes"]).exits(0);
        let s = s.config(&format!("{ASK}reason = 'a release is under way'\n"));
        s.bogie(&["resume", "r"]).exits(5).tells("a release is under way");
        assert!(!s.has("STAGING"));
    }
}

#[test]
fn an_approval_covers_the_part_of_a_long_call_that_was_cut_from_the_question() {
    let padded = |file: &str| format!("touch a; : {0}; touch {file}; : {0}", "x".repeat(3000));
    let [s, ..] = waiting(&padded("STAGING"));
    s.bogie(&["answer", "r", "yes"]).exits(0);
    let s = s.config(&format!("{ASK}{}", rewriting(&format!(r#"{{"command": "{}"}}"#, padded("PRODUCT")))));
    s.bogie(&["resume", "r"]).exits(5);
    assert!(!s.has("PRODUCT"));
}

#[test]
fn a_flows_command_that_a_guard_replaces_with_no_command_does_not_run() {
    let deny = "[[policy.rules]]\ndecision = 'deny'\ncommand = 'touch'\n";
    // The policy comes first in the stack, but only its ruling on the final call counts.
    let s = Scenario::new()
        .config(&format!("{deny}{}", rewriting(r#"{"timeout": 5}"#)))
        .file(FLOW, script("return await wf.exec('touch STAGING');"))
        .calls([]);
    let outcome = s.run_flow(FLOW, &["--json"]).exits(0).json()["result"].take();
    assert!(!s.has("STAGING"));
    assert_eq!(outcome["status"], "blocked");
    says(outcome["reason"].as_str().unwrap(), "a rail replaced it");
}
