//! `flow new`, `list`, `check` and `test`.

use serde_json::json;

use super::*;
use crate::scenario::says;

#[test]
fn a_new_flow_is_listed_checked_and_rehearsed_with_no_model() {
    let run = Scenario::new()
        .file(".bogie/flows/broken.yaml", "nodes: 1")
        .file("../bogie/flows/Mine.yml", "group: Own\nnodes: {a: {constant: 1}}");
    assert!(run.bogie(&["flow", "new", "audit"]).exits(0).stdout.ends_with(".bogie/flows/audit.ts\n"));
    says(&run.text(".bogie/flows/bogie.d.ts"), "declare module \"bogie\"");
    run.bogie(&["flow", "new", "copy", "--from", "debate"]).exits(0);
    for (name, words) in
        [("audit", "already a flow"), ("solo", "already a flow"), ("../x", "letters, digits")]
    {
        run.bogie(&["flow", "new", name]).exits(2).tells(words);
    }
    let listed = run.bogie(&["flow", "list"]).exits(0).tells("broken.yaml").stdout;
    for words in ["Built in\n  solo ", "Other\n  audit ", "\n  copy ", "Own\n  mine"] {
        says(&listed, words);
    }
    assert_eq!(run.bogie(&["flow", "list", "--json"]).json().as_array().unwrap().len(), 12);
    says(&run.bogie(&["flow", "check", "copy"]).exits(0).stdout, "copy: no problem");
    run.bogie(&["flow", "check", "audti"]).exits(2).tells("did you mean `audit`?");
    let ran = run
        .bogie(&["flow", "test", "audit", "a task"])
        .exits(0)
        .tells("done   look / Find the tests")
        .tells("nothing was run or spent");
    assert!(ran.stdout == "(a scripted answer)\n" && !run.has("../bogie/runs"));
}

#[test]
fn cues_steer_a_rehearsal_and_no_command_runs() {
    let cues = r#"[{"match": "review", "answer": {"approved": false, "findings": ["x"]}, "times": 1}, {"match": "A reviewer found", "answer": "mended"}]"#;
    let run = flow("return [(await wf.exec('touch a')).ok, await wf.human('?', { options: ['p', 'q'] })];");
    let run = run
        .file("../cues", cues)
        .file("../fails", r#"[{"fail": "no luck"}]"#)
        .file("../typo", r#"[{"mach": "x"}]"#);
    let test = |flow, cues| run.bogie(&["flow", "test", flow, "--json", "--answers", cues, "a task"]);
    assert_eq!(test("review-loop", "../cues").exits(0).tells("round 2").json()["status"], "complete");
    assert_eq!(test("review-loop", "../fails").exits(3).json()["reason"], "the coder failed: no luck");
    test("solo", "../typo").exits(2).tells("did you mean `match`?");
    assert_eq!((test(SCRIPT, "../cues").json()["result"].take(), run.has("a")), (json!([true, "p"]), false));
    run.put(SCRIPT, script("await wf.agent('x', { role: 'nobody' });"));
    test(SCRIPT, "../cues").exits(1).tells("flow.ts:3: unknown role");
}

#[test]
fn a_rehearsal_is_given_the_goal() {
    let run = Scenario::new()
        .file(SCRIPT, "export default { prepare: (given) => given, run: (_, args) => args.goal };");
    assert_eq!(
        run.bogie(&["flow", "test", SCRIPT, "a task", "--goal", "It is fast."]).exits(0).stdout,
        "It is fast.\n"
    );
}

#[test]
fn the_examples_can_be_rehearsed() {
    for (example, step) in [("audit.ts", "done   Fix these:"), ("feature.yaml", "done   mend 1 / test")] {
        let path = format!("{}/../examples/{example}", env!("CARGO_MANIFEST_DIR"));
        Scenario::new().bogie(&["flow", "test", &path, "a.rs"]).exits(0).tells(step);
    }
}

#[test]
fn a_rehearsal_in_which_every_agent_fails_is_no_success() {
    let run = Scenario::new()
        .file("mine.ts", super::script("await wf.agent('Try.'); return 'Fine.';"))
        .file("cues.json", r#"[{"fail": "no luck"}]"#);
    run.bogie(&["flow", "test", "mine.ts", "task"]).exits(0);
    run.bogie(&["flow", "test", "mine.ts", "task", "--answers", "cues.json"])
        .exits(1)
        .tells("its only agent failed");
}
