//! Questions, answers, and what a person sees.

use serde_json::json;

use super::*;
use crate::scenario::says;

#[test]
fn a_question_ends_the_run_waiting_once_all_else_is_done_and_the_answer_is_typed() {
    let run = flow(
        r#"wf.log("hello");
           return wf.parallel([() => wf.human("Colour?", { options: ["red", "Green"] }), () => wf.agent("$ sleep 0.2 | worked"),
                               () => wf.human("How many?", { schema: { type: "integer" } })]);"#,
    );
    let summary = run
        .run_flow(SCRIPT, &["--json"])
        .exits(5)
        .tells("hello")
        .tells("bogie answer r red|Green (1 question after")
        .json();
    assert_eq!(
        (&summary["reason"], &summary["turns"], &summary["questions"][1]["text"]),
        (&json!("Colour?"), &json!(2), &json!("How many?"))
    );
    run.bogie(&["resume", "r", "red"]).exits(2).tells("bogie answer r");
    run.bogie(&["answer", "r", "gren"]).exits(2).tells("did you mean `Green`?");
    run.bogie(&["answer", "r", "GREEN"]).exits(0).tells("How many?");
    assert!(!run.bogie(&["resume", "r"]).exits(5).tells("waiting: How many?").stderr.contains("hello"));
    run.bogie(&["answer", "r", "several"]).exits(2).tells("must fit");
    run.bogie(&["answer", "r", "-3"]).exits(0);
    run.bogie(&["answer", "r", "4"]).exits(2).tells("no open question");
    let summary = run.bogie(&["resume", "r", "--json"]).exits(0).json();
    assert_eq!(summary["result"], json!(["Green", {"ok": true, "value": "worked"}, -3]));
    assert_eq!((run.requests().len(), &summary["usage"]["output_tokens"]), (2, &json!(20)));
}

#[test]
fn a_policys_question_about_a_step_reaches_the_person() {
    let run = flow(
        "return [(await wf.agent('$ touch a | $ touch b')).value, (await wf.exec('touch c')).ok, (await wf.exec('touch d')).status];",
    );
    let run = run.config("[[policy.rules]]\ndecision = 'ask'\ncommand = 'touch'");
    run.run_flow(SCRIPT, &[]).exits(5).tells("may it run bash");
    for (words, code) in [("yes", 5), ("no, not b", 5), ("yes", 5), ("no", 0)] {
        run.bogie(&["answer", "r", words]).exits(0);
        run.bogie(&["resume", "r"]).exits(code);
    }
    assert_eq!(run.resumed(&[]), json!(["Error: the user declined this call: no, not b", true, "blocked"]));
    assert_eq!(["a", "b", "c", "d"].map(|file| run.has(file)), [true, false, true, false]);
}

#[test]
fn a_terminal_gets_a_live_tree_and_a_pipe_plain_lines() {
    let body = r#"wf.phase("look\x1b[2J"); await wf.agent("$ until test -e go; do sleep 0.01; done | seen", { label: "scout" });"#;
    let run = flow(body).env("TERM", "xterm");
    let command = format!(
        "stty cols 120 rows 40; {} flow run {SCRIPT} --model {} --base-url {}",
        env!("CARGO_BIN_EXE_bogie"),
        run.model,
        run.url()
    );
    let terminal = run
        .program("script")
        .args(["-qefc", &command, "../screen"])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    crate::scenario::until(|| {
        std::fs::read_to_string(run.path("../screen")).is_ok_and(|screen| screen.contains("until test -e go"))
    });
    run.put("go", "");
    let screen = run.wait(terminal).exits(0).stdout;
    says(&screen, "look\\u{1b}[2J: 0 ended, 1 running");
    says(&screen, "- scout");
    let piped =
        run.run_flow(SCRIPT, &[]).exits(0).tells("start  look\\u{1b}[2J / scout (").tells("done   look");
    assert!(!piped.stderr.contains('\x1b') && !screen.contains("\x1b[2J"));
}
