//! Server-sent events.

use std::io::Write;

use serde_json::{Value, json};

use super::{HOLD, obedient};
use crate::scenario::{Scenario, until};
use crate::server::*;

#[test]
fn a_stream_gives_the_journal_live_and_goes_on_from_any_event() {
    let s = obedient("");
    let (served, run) = (s.serve(&[]), s.spawn(&["run", &format!("$ {HOLD}"), "--id", "r"]));
    until(|| s.has("held"));
    let mut live = served.events("/api/runs/r/events", None);
    let mut events: Vec<_> = live.by_ref().take(2).collect();
    s.put("go", "");
    s.wait(run).exits(0);
    let journal = s.bogie(&["show", "r", "--events"]).lines();
    events.extend(live.take(journal.len() - 2));
    assert_eq!(Vec::from_iter(events.iter().map(|(_, record)| record.clone())), journal);

    let restarted = s.serve(&[]);
    for [(id, _), next] in events.array_windows() {
        assert_eq!(restarted.events("/api/runs/r/events", Some(id)).next().as_ref(), Some(next));
    }
    for id in ["soon", "3", "99999999"] {
        let headers = format!("{}Last-Event-ID: {id}\r\n", served.credentials());
        served.raw("GET /api/runs/r/events", &headers, "").refused(400, "Last-Event-ID");
    }
}

#[test]
fn a_record_is_sent_once_it_is_whole_and_a_removed_run_ends_its_stream() {
    let s = obedient("");
    s.bogie(&["run", "a", "--id", "r"]).exits(0);
    let (served, path) = (s.serve(&[]), s.path("../bogie/runs/r/journal.jsonl"));
    let end = path.metadata().unwrap().len().to_string();
    let mut journal = std::fs::File::options().append(true).open(&path).unwrap();
    write!(journal, "damaged\n{{\"at\":1,\"type\":\"warning\",").unwrap();
    let mut events = served.events("/api/runs/r/events", Some(&end));
    assert_eq!(served.get("/api/runs/r").json()["status"], "complete");
    writeln!(journal, "\"text\":\"late\"}}").unwrap();
    assert_eq!(events.next().unwrap().1["text"], "late");
    std::fs::remove_file(path).unwrap();
    assert!(events.next().unwrap().1["error"].is_string());
    assert_eq!(events.next(), None);
}

#[test]
fn all_runs_are_followed_through_a_crash_and_a_removal() {
    let s = obedient("");
    s.bogie(&["run", "a", "--id", "old"]).exits(0);
    let served = s.serve(&[]);
    let mut events = served.events("/api/events", None);
    let (seen, old) = events.next().unwrap();
    assert_eq!(old, json!({"id": "old", "status": "complete", "open_question_count": 0}));
    let mut reaches = |status: &str| events.find(|(_, run)| run["status"] == status).unwrap().1["id"].take();

    let mut run = s.spawn(&["run", &format!("$ {HOLD}"), "--id", "r"]);
    assert_eq!(reaches("running"), "r");
    until(|| s.has("held"));
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!(reaches("interrupted"), "r");
    assert_eq!(served.events("/api/events", Some(&seen)).next().unwrap().1["id"], "r");
    std::fs::remove_dir_all(s.path("../bogie/runs/old")).unwrap();
    assert_eq!(reaches("removed"), "old");
}

#[test]
fn viewers_that_read_nothing_or_vanish_hold_up_neither_the_run_nor_other_viewers() {
    // More than a socket's buffers hold.
    let (words, mut turn) = ("word ".repeat(200_000), 0);
    let s = Scenario::new().model_by(move |_| {
        turn += 1;
        match turn {
            1 => bash(HOLD),
            2..8 => answer(&words).and(bash(&format!("echo {turn}"))).costing(1, 0, 1),
            _ => answer("done"),
        }
    });
    let s = s.configured("without = ['context', 'reflections']");
    let served = s.serve(&[]);
    served.post("/api/runs", json!({"task": "talk", "id": "r"})).is(201);
    let _stalled = [(); 4].map(|()| served.events("/api/runs/r/events", None));
    assert!(served.events("/api/runs/r/events", None).next().is_some());
    s.put("go", "");
    let ended = |(_, record): &(String, Value)| record["type"] == "ended";
    assert_eq!(served.events("/api/runs/r/events", None).find(ended).unwrap().1["status"], "complete");
}
