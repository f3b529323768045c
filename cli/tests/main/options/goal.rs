//! The options of checks and of the judge.

use serde_json::json;

use super::{Starts, filler, filler_in};
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.goal]
    prompt = "Ensure {conditions}", goal_paragraph,
        Starts("The run is complete only when") => "Ensure - This command exits 0: true";
    judge_prompt = "Be strict.", |set| judges_request(set).system_prompt().to_owned(),
        Starts("You decide whether a goal holds") => Starts("Be strict.\n\n");
    review_prompt = "The tests are as strict.", goal_of_a_review,
        Starts("The goal:\nThe task called for") => Starts("The goal:\nThe tests are as strict.\n");
    judge_model = "compatible/judge", models_of_agent_and_judge, ["m", "m"] => ["m", "judge"];
    judge_turns = 4, |set| turns_of_a_judge(set, |turn| read(&format!("file-{turn}"))), 30 => 4;
    judge_tries = 2, |set| turns_of_a_judge(set, |_| answer("It looks fine.")), 3 => 2;
    judge_background_bytes = 100, bytes_of_an_answer_for_the_judge, 1000 => 100;
    miss_prompt = "Not yet.", |set| always_missing(set).requests()[1].last_message(),
        Starts("The goal is not met yet.\n\nFailed") => Starts("Not yet.\n\nFailed");
    warn_repeats = 2, |set| always_missing(set).turns_before_warning(), 3 => 2;
    stop_repeats = 4, |set| always_missing(set).requests().len(), 6 => 4;
    // The line with the exit code takes 14 of the bytes.
    failure_bytes = 100, bytes_of_a_failure, 1000 => 86;
}

const GOAL: [&str; 2] = ["--goal", "it holds"];

fn goal_paragraph(set: &[&str]) -> String {
    let s = Scenario::new().calls([]);
    s.run(&[set, &["--check", "true"]].concat()).exits(0);
    s.last().paragraph_with("exits 0: true").trim().into()
}

/// A run whose first answer the judge passes.
fn judged(set: &[&str]) -> Scenario {
    let verdict = call("verdict", json!({"verdict": "pass", "reason": "seen"}));
    let s = Scenario::new().model([answer(&filler(1000)), verdict]);
    s.run(&[set, &GOAL].concat()).exits(0);
    s
}

fn goal_of_a_review(set: &[&str]) -> String {
    let verdict = call("verdict", json!({"verdict": "pass", "reason": "seen"}));
    let s =
        Scenario::new().file("test.sh", "false").model([write("test.sh", "true"), answer("done"), verdict]);
    s.run(&[set, &["--check", "sh test.sh"]].concat()).exits(0);
    s.last().last_message()
}

pub(super) fn judges_request(set: &[&str]) -> Request {
    judged(set).last()
}

fn bytes_of_an_answer_for_the_judge(set: &[&str]) -> usize {
    filler_in(&judges_request(set).last_message())
}

fn models_of_agent_and_judge(set: &[&str]) -> Vec<String> {
    judged(set).requests().iter().map(Request::model).collect()
}

/// How many turns a judge is given if it never comes to a verdict.
fn turns_of_a_judge(set: &[&str], reply: fn(usize) -> Reply) -> usize {
    let s = Scenario::new().model([answer("done")].into_iter().chain((0..40).map(reply)));
    (0..40).for_each(|turn| s.put(&format!("file-{turn}"), "text"));
    s.run(&[set, &GOAL].concat()).exits(1).tells("the judge gave no verdict");
    s.requests().iter().filter(|request| request.tools().contains(&"verdict")).count()
}

fn always_missing(set: &[&str]) -> Scenario {
    let s = Scenario::new().model_by(|_| answer("done"));
    s.run(&[set, &["--check", "false"]].concat()).exits(3).tells("missed in the same way");
    s
}

fn bytes_of_a_failure(set: &[&str]) -> usize {
    let s = Scenario::new().file("log", filler(1000)).model_by(|_| answer("done"));
    s.run(&[set, &["--check", "cat log; false", "--max-attempts", "2"]].concat()).exits(4);
    filler_in(&s.last().last_message())
}
