//! Stopping, steering, killing and resuming a run.

use std::collections::BTreeSet;
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::scenario::{Scenario, says, until};
use crate::server::*;

const JOURNAL: &str = "../bogie/runs/r/journal.jsonl";

fn signal(bogie: &Child, signal: Signal) {
    kill(Pid::from_raw(bogie.id().cast_signed()), signal).unwrap();
}

/// A run that is in the middle of the first of two calls.
fn busy(wire: Wire) -> (Scenario, Child) {
    let s = Scenario::on(wire).calls([bash("echo once >>log; sleep 600").and(bash("touch second"))]);
    let bogie = s.start(&[]);
    until(|| s.path("log").metadata().is_ok_and(|log| log.len() > 0));
    (s, bogie)
}

#[track_caller]
fn assert_resumes_without_repeating(s: &Scenario) {
    s.bogie(&["resume", "r", "carry on"]).exits(0);
    let results = s.last().results();
    says(&results[0], "interrupted, outcome unknown");
    says(&results[1], "not run");
    assert!(s.text("log") == "once\n" && !s.has("second") && s.last().mentions("carry on"));
    s.assert_requests_only_grow();
}

#[test]
fn a_call_that_a_kill_cut_off_is_reported_and_not_repeated() {
    for wire in WIRES {
        let (s, bogie) = busy(wire);
        assert_eq!(s.bogie(&["runs", "--json"]).json()[0]["status"], "running");
        s.bogie(&["resume", "r"]).exits(2).tells("still running");
        signal(&bogie, Signal::SIGKILL);
        s.wait(bogie);
        assert_eq!(s.bogie(&["runs", "--json"]).json()[0]["status"], "interrupted");
        assert_resumes_without_repeating(&s);
        says(&s.bogie(&["diff", "r"]).stdout, "+once");
    }
}

#[test]
fn a_killed_run_outlives_its_checkpoints() {
    let (s, bogie) = busy(Wire::Messages);
    signal(&bogie, Signal::SIGKILL);
    s.wait(bogie);
    s.sh("rm -r ../bogie/checkpoints-v1.git");
    assert_eq!(s.bogie(&["show", "r", "--json"]).exits(0).json()["status"], "interrupted");
    assert_resumes_without_repeating(&s);
}

#[test]
fn after_a_kill_the_agents_deletions_are_undone_and_the_users_new_files_stay() {
    let s = Scenario::new().file("a", "text").file("b", "").calls([bash("rm a; sleep 600")]);
    let bogie = s.start(&[]);
    until(|| !s.has("a"));
    signal(&bogie, Signal::SIGKILL);
    s.wait(bogie);
    until(|| s.has("../bogie/runs/r/scratch/ended"));
    s.sh("sleep 0.05; touch mine");
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.sh("ls"), "a\nb\nmine\n");
}

#[test]
fn a_signal_or_stop_cancels_and_leaves_every_call_paired() {
    for how in [Some(Signal::SIGINT), Some(Signal::SIGTERM), None] {
        let (s, bogie) = busy(Wire::Messages);
        how.map_or_else(|| drop(s.bogie(&["stop", "r"]).exits(0)), |how| signal(&bogie, how));
        s.wait(bogie).exits(130).tells("cancelled").tells("changed log");
        assert_eq!(s.events("call_ended").len(), 2);
        s.bogie(&["stop", "r"]).exits(2).tells("not running");
        assert_resumes_without_repeating(&s);
    }
}

#[test]
fn a_message_steers_the_next_turn_or_waits_for_the_answer() {
    let s = Scenario::new().model([
        bash("touch up; until [ -e go ]; do sleep 0.02; done"),
        answer("one"),
        answer("two"),
    ]);
    let bogie = s.start(&[]);
    until(|| s.has("up"));
    s.bogie(&["tell", "r", "then the docs", "--after"]).exits(0);
    s.bogie(&["tell", "r", "use tabs"]).exits(0);
    s.put("go", "");
    assert_eq!(s.wait(bogie).exits(0).stdout, "two\n");
    let heard = |request: &Request| [request.mentions("use tabs"), request.mentions("then the docs")];
    assert_eq!(
        s.requests().iter().map(heard).collect::<Vec<_>>(),
        [[false, false], [true, false], [true, true]]
    );
}

#[test]
fn a_torn_record_is_skipped_and_reported() {
    for tear in ["printf '{\"at\":1,\"type\":\"rep' >>$j", "sed -i '4s/^/{\"at\":1,\"ty/' $j"] {
        let s = Scenario::new().calls([bash("echo kept")]);
        s.run(&["--max-turns", "1"]).exits(4);
        s.sh(&format!("j={JOURNAL}; {tear}"));
        s.bogie(&["resume", "r", "--max-turns", "5"]).exits(0).tells("damaged");
        assert_eq!(s.last().results(), ["kept"]);
        assert_eq!(s.bogie(&["show", "r", "--json"]).json()["turns"], 2);
    }
}

#[test]
fn a_resume_keeps_the_folder_and_the_prompt_and_costs_nothing_when_done() {
    let s = Scenario::new().file("app/AGENTS.md", "Old rule.").model([
        answer("first"),
        bash("pwd"),
        answer("second"),
    ]);
    s.run(&["-C", "app"]).exits(0);
    assert_eq!((s.bogie(&["resume", "r"]).exits(0).stdout.as_str(), s.requests().len()), ("first\n", 1));
    s.put("app/AGENTS.md", "New rule.");
    assert_eq!(s.bogie(&["resume", "r", "more"]).exits(0).stdout, "second\n");
    says(&s.last().results()[0], "work/app");
    s.assert_requests_only_grow();
}

#[test]
fn a_journal_from_a_later_release_is_refused_untouched() {
    let s = Scenario::new().calls([]);
    s.run(&[]).exits(0);
    let later = s.text(JOURNAL).replace("\"format\":1", "\"format\":2");
    s.put(JOURNAL, &later);
    s.bogie(&["resume", "r", "more"]).exits(2).tells("upgrade Bogie");
    assert_eq!(s.text(JOURNAL), later);
}

#[test]
fn runs_killed_at_random_points_lose_nothing_and_repeat_nothing() {
    const TURNS: usize = 12;
    let mut kills = 0;
    for seed in 0..9 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let s =
            Scenario::on(WIRES[seed as usize % 3]).model_by(|request| match request.results().len() / 2 {
                TURNS => answer("done"),
                turn => bash(&format!("echo {turn}a >>log"))
                    .and(bash(&format!("echo {turn}b >>log")))
                    .thinking("Hm."),
            });
        let journal = || std::fs::read_to_string(s.path(JOURNAL)).unwrap_or_default();
        let replies =
            || journal().lines().filter(|line| line.contains("\"replied\"") && line.ends_with('}')).count();
        // How many requests had been made, and how many replies stored, at each kill.
        let mut marks = Vec::new();
        let mut bogie = s.start(&[]);
        loop {
            let target = journal().lines().count() + rng.usize(2..16);
            until(|| journal().lines().count() >= target || bogie.try_wait().unwrap().is_some());
            std::thread::sleep(Duration::from_micros(rng.u64(..3000)));
            bogie.kill().unwrap();
            if let Some(code) = s.wait(bogie).code {
                assert_eq!(code, 0, "seed {seed}");
                break;
            }
            marks.push((s.requests().len(), replies()));
            bogie = s.spawn(&["resume", "r"]);
        }
        kills += marks.len();
        let requests = s.requests();
        for (asked, stored) in marks {
            let again = requests[asked..].iter().find(|request| request.results().len() / 2 < stored);
            assert!(again.is_none(), "seed {seed}: a stored turn was requested again");
        }
        s.assert_requests_only_grow();
        let (log, results) = (s.text("log"), s.last().results());
        let effects = BTreeSet::from_iter(log.lines());
        assert_eq!(effects.len(), log.lines().count(), "seed {seed}: an effect was repeated");
        for (index, result) in
            results.iter().enumerate().filter(|(_, result)| !result.contains("outcome unknown"))
        {
            let effect = format!("{}{}", index / 2, ["a", "b"][index % 2]);
            assert_eq!(
                effects.contains(&*effect),
                !result.contains("not run"),
                "seed {seed}: {effect}: {result}"
            );
        }
        let summary: Value = s.bogie(&["show", "r", "--json"]).json();
        assert_eq!((&summary["turns"], &summary["changed_files"]), (&json!(TURNS + 1), &json!(["log"])));
        s.bogie(&["undo", "r"]).exits(0);
        assert!(!s.has("log"), "seed {seed}: undo left {:?}", s.text("log"));
    }
    assert!(kills >= 18, "only {kills} kills came before the end");
}

#[test]
fn a_stop_does_not_reach_the_resume_that_follows_at_once() {
    let run = Scenario::new().model([bash("touch began; sleep 600"), bash("sleep 0.3"), answer("done")]);
    let bogie = run.start(&[]);
    until(|| run.has("began"));
    let stop = run.program(env!("CARGO_BIN_EXE_bogie")).args(["stop", "r"]).spawn().unwrap();
    run.wait(bogie).exits(130);
    run.bogie(&["resume", "r"]).exits(0);
    run.wait(stop).exits(0);
}
