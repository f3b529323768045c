//! Replies, word by word.

use serde_json::{Value, json};

use super::served::Events;
use crate::scenario::{Scenario, says, until};
use crate::server::*;

const FILE: &str = "../bogie/runs/r/partial-reply";

/// A reply of these deltas. Delta N, after the first, waits for the file `../more-N`.
pub fn held_reply(s: &Scenario, deltas: &[&str]) -> Reply {
    let delta =
        |(number, text)| json!({"id": format!("delta-{number}"), "choices": [{"delta": {"content": text}}]});
    let last = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    let events = deltas.iter().enumerate().map(delta).chain([last]).collect();
    let hold = |number| (format!("delta-{number}"), s.path(&format!("../more-{number}")));
    Reply { holds: (1..deltas.len()).map(hold).collect(), ..Reply::default().failing(Fault::Events(events)) }
}

/// The next event that has a reply's words.
fn next_words(events: &mut Events) -> Value {
    events.map(|(_, data)| data).find(|data| data["text"].is_string()).unwrap()
}

#[test]
fn a_reply_is_streamed_with_secrets_masked_as_in_the_journal_even_across_deltas() {
    let s = Scenario::new().env("BOGIE_API_KEY", "sk-test-0123456789abcdef");
    let s = s.file(".env", "DB_PASSWORD=k9Xw2mQ7vLp4Zr8T\n");
    let deltas = [
        "The <b>key</b> is sk-test-0123",
        "456789abcdef, the password is k9Xw2m",
        "Q7vLp4Zr8T and mine is in postgres://me:made",
        "up99@db/x too.",
        " Done.",
    ];
    let reply = held_reply(&s, &deltas);
    let s = s.model([reply]);
    let (run, served) = (s.start(&[]), s.serve(&[]));
    until(|| s.requests().len() == 1);
    assert!(!s.has(FILE));

    let mut events = served.events("/api/events?reply=r", None);
    let first = next_words(&mut events);
    assert_eq!(first["text"], "The <b>key</b> is ");
    says(first["html"].as_str().unwrap(), "&lt;b&gt;key");
    says(&served.get("/pages/runs/r").body, &format!("id=\"reply-{}\"", first["requested"]));
    let mut streamed = String::new();
    for (number, end) in [(1, "the password is "), (2, "is in postgres"), (3, "me:madeup99@db/x too.")] {
        s.put(&format!("../more-{number}"), "");
        streamed = next_words(&mut events)["text"].as_str().unwrap().into();
        assert!(streamed.ends_with(end), "{streamed}");
    }
    s.put("../more-4", "");
    s.wait(run).exits(0);
    assert_eq!(served.get("/api/runs/r").json()["result"], streamed.clone() + " Done.");
    assert!(!streamed.contains("0123") && !streamed.contains("k9Xw") && !s.has(FILE), "{streamed}");
    assert!(!s.text("../bogie/runs/r/journal.jsonl").contains("\"delta\""));
    served.get("/api/events?reply=nobody").refused(404, "there is no run");
}

#[test]
fn a_steps_reply_is_streamed_and_a_kill_leaves_no_file_of_it() {
    let s = Scenario::new().file("../flow.js", "export default { run: (wf) => wf.agent('talk') }");
    let reply = held_reply(&s, &["So far.", "Never."]);
    let s = s.model([reply]);
    let (mut run, served) = (s.start_flow("../flow.js", &[]), s.serve(&[]));
    until(|| s.requests().len() == 1);
    let step = served.get("/api/runs/r/steps").json()[0]["id"].as_str().unwrap().to_owned();
    let mut events = served.events(&format!("/api/events?reply=r%2F{step}"), None);
    assert_eq!(next_words(&mut events)["text"], "So far.");

    let file = format!("../bogie/runs/r/agents/{step}/partial-reply");
    assert!(s.has(&file));
    run.kill().and_then(|()| run.wait()).unwrap();
    until(|| !s.has(&file));
}

#[test]
fn a_resume_removes_the_words_that_were_left_when_the_server_was_killed_too() {
    let s = super::obedient("");
    s.bogie(&["run", "a", "--id", "r"]).exits(0);
    s.put(FILE, "1\nHalf a");
    s.bogie(&["resume", "r", "b"]).exits(0);
    assert!(!s.has(FILE));
}
