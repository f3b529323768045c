//! The options of asking for lessons, and of recalling them.

use std::time::Duration;

use serde_json::json;

use super::{Starts, on_demand};
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.reflections]
    prompt = "Learn from {outcome}.", |set| request_for_lessons(set).last_message(),
        Starts("Your work is over") => "Learn from a run that nothing verified.";
    model = "compatible/small", |set| request_for_lessons(set).model(), "m" => "small";
    reply_tokens = 500, |set| request_for_lessons(set).output_cap(), Some(4000) => Some(500);
    timeout = "10ms", |set| lessons_learnt(set, 4, Duration::from_secs(1)), 3 => 0;
    min_turns = 2, |set| lessons_learnt(set, 2, Duration::ZERO), 0 => 3;
    max_lessons = 5, |set| lessons_learnt(set, 4, Duration::ZERO), 3 => 5;
    recall_prompt = "Hearsay:", recalled, Starts("Notes from earlier runs.") => Starts("Hearsay:\n- ");
    note_bytes = 200, |set| lessons_in(&recalled(set)), 3 => 1;
    lessons_on_failure = 1, lessons_after_failures, 3 => 1;
    search_results = 2, lessons_found, 5 => 2;
}

/// Each is the subject of one lesson.
const SERVICES: [&str; 6] = ["billing", "mailer", "gateway", "indexer", "renderer", "scheduler"];

/// A run of this many turns, whose model writes a lesson about each service after `delay`.
fn reflecting(set: &[&str], turns: usize, delay: Duration) -> Scenario {
    let lesson = |service| json!({"when": format!("Deploying the {service}"), "advice": complaint(service)});
    let lessons = json!({"lessons": SERVICES.map(lesson)});
    let s = Scenario::new().model_by(move |request| match request.purpose() {
        "reflection" => Reply { delay, ..answer(&lessons.to_string()) },
        _ if request.turn() + 1 < turns => bash(&format!("echo {}", request.turn())),
        _ => answer("done"),
    });
    s.server.as_ref().unwrap().reflect();
    s.run(&[set, &["--check", "true"]].concat()).exits(0);
    s
}

fn request_for_lessons(set: &[&str]) -> Request {
    // Replies have a cap only if the window is known.
    let flags = [set, &["--context-window", "100000"]].concat();
    reflecting(&flags, 4, Duration::ZERO).requests_for("reflection").remove(0)
}

fn lessons_learnt(set: &[&str], turns: usize, delay: Duration) -> usize {
    let listed = reflecting(set, turns, delay).bogie(&["reflections", "list", "--json"]).exits(0).json();
    listed.as_array().unwrap().len()
}

/// What a failure of this service prints.
fn complaint(service: &str) -> String {
    format!("{service} {service}Error {service}_socket")
}

/// A store with a lesson about each service.
fn taught() -> Scenario {
    let s = Scenario::new();
    for service in SERVICES {
        let (advice, when) = (format!("Run ./restart-{service}.sh"), format!("Deploying the {service}"));
        let keywords = complaint(service).replace(' ', ",");
        s.bogie(&["reflections", "add", &advice, "--when", &when, "--keywords", &keywords]).exits(0);
    }
    s
}

fn lessons_in(text: &str) -> usize {
    text.matches("./restart-").count()
}

/// The note that a task about three of the services brings up.
fn recalled(set: &[&str]) -> String {
    let (s, task) = (taught().calls([]), SERVICES.map(complaint)[..3].join(" "));
    s.bogie(&[&["run", &task, "--model", &s.model, "--base-url", &s.url()], set].concat()).exits(0);
    s.last().last_message()
}

fn lessons_after_failures(set: &[&str]) -> usize {
    let failures = SERVICES.map(|service| bash(&format!("echo {}; false", complaint(service))));
    lessons_in(&taught().calls(failures).results(set).concat())
}

fn lessons_found(set: &[&str]) -> usize {
    lessons_in(&taught().calls([on_demand("lessons", json!({"query": "deploying"}))]).results(set)[0])
}

#[test]
fn a_model_that_cannot_write_lessons_is_named() {
    let s = Scenario::new().model_by(|request| match request.purpose() {
        "reflection" => http(404, "no such model"),
        _ => answer("done"),
    });
    s.server.as_ref().unwrap().reflect();
    let options = "rails.reflections={model='compatible/nope', min_turns=1}";
    s.run(&["--check", "true", "--set", options]).exits(0).tells("compatible/nope wrote no lessons");
}
