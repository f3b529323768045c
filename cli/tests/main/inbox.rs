//! A message to a run is delivered in order or refused, and none can wedge the run.

use std::process::{Child, Stdio};
use std::time::Duration;

use crate::scenario::{Scenario, says, until};
use crate::server::*;

const WAIT: &str = "touch up; until [ -e go ]; do sleep 0.02; done";

/// A model that runs [`WAIT`] and then answers, behind a server that takes prompts of up to `window` tokens.
fn waiting(window: u64) -> (Scenario, Child) {
    let mut replies = [bash(WAIT)].into_iter();
    let s = Scenario::new().model_by(move |request| match request.tokens() > window {
        true => http(400, "prompt too long; exceeded max context length"),
        false => replies.next().unwrap_or(answer("done")),
    });
    let bogie = s.start(&[]);
    until(|| s.has("up"));
    (s, bogie)
}

fn tell_by_pipe(s: &Scenario, message: &str) -> crate::scenario::Ran {
    s.put("../message", message);
    let input = Stdio::from(std::fs::File::open(s.path("../message")).unwrap());
    s.wait(s.program(env!("CARGO_BIN_EXE_bogie")).args(["tell", "r", "-"]).stdin(input).spawn().unwrap())
}

#[test]
fn a_message_that_is_larger_than_the_window_is_refused() {
    let (s, bogie) = waiting(128_000);
    for message in ["some words ".repeat(85_000), "x".repeat(936_000)] {
        tell_by_pipe(&s, &message).exits(2).tells("put it in a file");
    }
    s.put("go", "");
    s.wait(bogie).exits(0);
}

#[test]
fn messages_that_fit_only_one_at_a_time_go_to_files_and_the_run_goes_on() {
    let (s, bogie) = waiting(128_000);
    for number in 0..4 {
        tell_by_pipe(&s, &format!("first{number} {} last{number}", "some words ".repeat(20_000))).exits(0);
    }
    s.put("go", "");
    s.wait(bogie).exits(0).tells("your messages");
    let last = s.last();
    assert!(last.mentions("the task") && last.mentions("first0") && last.mentions("last3"));
    let saved = s.sh("cat ../bogie/runs/r/artifacts/*.txt");
    assert_eq!(saved.matches("some words ").count(), 80_000);
    s.bogie(&["resume", "r", "more"]).exits(0);
}

#[test]
fn a_message_that_the_provider_finds_too_long_does_not_wedge_the_run() {
    let (s, bogie) = waiting(20_000);
    tell_by_pipe(&s, &"some words ".repeat(20_000)).exits(0);
    s.put("go", "");
    s.wait(bogie).exits(0).tells("your messages");
}

#[test]
fn a_resume_with_too_long_a_message_fails_once_and_then_goes_on() {
    for next in [&["resume", "r"][..], &["resume", "r", "go on"]] {
        let (s, bogie) = waiting(10_000);
        s.put("go", "");
        s.wait(bogie).exits(0);
        s.bogie(&["resume", "r", &"some words ".repeat(10_000)]).exits(1).tells("too long for this model");
        s.bogie(next).exits(0).tells("your messages");
    }
}

#[test]
fn messages_that_were_queued_before_a_stop_come_before_the_one_that_resumes_the_run() {
    let (s, bogie) = waiting(u64::MAX);
    s.bogie(&["tell", "r", "then rename it", "--after"]).exits(0);
    s.bogie(&["tell", "r", "use tabs"]).exits(0);
    s.bogie(&["stop", "r"]).exits(0);
    s.wait(bogie).exits(130).tells("2 messages");
    s.bogie(&["resume", "r", "no, use spaces"]).exits(0);
    let said: Vec<_> = s.events("user").iter().map(|event| event["text"].clone()).collect();
    assert_eq!(said, ["the task", "then rename it", "use tabs", "no, use spaces"]);
    assert_eq!(s.last().prompt(), "no, use spaces");
}

#[test]
fn a_message_that_comes_while_the_run_reflects_is_refused_as_too_late() {
    let mut turns = (0..4).map(|turn| bash(&format!("echo {turn}")));
    let s = Scenario::new().model_by(move |request| match request.purpose() {
        "reflection" => Reply { delay: Duration::from_secs(100), ..answer("{}") },
        _ => turns.next().unwrap_or(answer("done")),
    });
    s.server.as_ref().unwrap().reflect();
    let bogie = s.start(&[]);
    until(|| !s.requests_for("reflection").is_empty());
    let told = s.bogie(&["tell", "r", "one more thing"]);
    s.bogie(&["stop", "r"]).exits(0);
    s.wait(bogie).exits(0);
    says(&told.exits(2).stderr, "bogie resume r MESSAGE");
}
