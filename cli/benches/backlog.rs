//! Bogie's own time for an item early and late in a backlog, and for a list of many long runs. The model is scripted
//! and answers at once. Run with `cargo bench -p bogie-cli --bench backlog`, and `-- items` or `-- runs` for one part.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]
#![allow(dead_code, unused_imports, reason = "the tests' kit has more than this needs")]

#[path = "../tests/main/scenario.rs"]
mod scenario;
#[path = "../tests/main/server/mod.rs"]
mod server;

use std::sync::mpsc;
use std::time::Instant;

use scenario::Scenario;
use serde_json::{Value, json};
use server::{answer, bash};

const ITEMS: usize = 210;
const RUNS: usize = 1000;
const TURNS: usize = 500;

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// One item at a time adds a line to one of 200 files. An item's time runs from its first request to the next item's.
fn items(name: &str, has_own_checks: bool, flags: &[&str]) {
    let item = |number: usize| {
        let check =
            if has_own_checks { format!("  check: grep -q done src/{number}\n") } else { String::new() };
        format!("- [ ] Item {number}\n{check}")
    };
    let s =
        (0..=ITEMS).fold(Scenario::new(), |s, number| s.file(&format!("src/{number}"), "open\n")).committed();
    let (began, beginnings) = mpsc::channel();
    let s = s.file("../BACKLOG.md", String::from_iter((0..=ITEMS).map(item))).model_by(move |request| {
        if request.turn() > 0 {
            return answer("Done.");
        }
        began.send(Instant::now()).unwrap();
        bash(&format!("echo done >>src/{}", request.prompt().split_whitespace().nth(1).unwrap()))
    });
    let url = s.url();
    let command = ["work", "../BACKLOG.md", "-j", "1", "--check", "test -d src", "--timeout", "1h"];
    s.bogie(&[&command[..], &["--model", &s.model, "--base-url", &url], flags].concat()).exits(0);
    let beginnings = Vec::from_iter(beginnings.try_iter());
    let times =
        Vec::from_iter(beginnings.array_windows().map(|[one, next]| (*next - *one).as_secs_f64() * 1e3));
    let [early, middle, late] = [20, 100, 200].map(|number| median(&times[number - 10..number + 10]));
    println!(
        "{name}: {early:.0} ms for the 20th item, {middle:.0} for the 100th and {late:.0} for the 200th"
    );
}

/// The seconds of CPU time that `bogie runs` takes.
fn listing(s: &Scenario) -> f64 {
    let timed = s
        .sh(&format!("TIMEFORMAT='%3U %3S'; {{ time {} runs >../list; }} 2>&1", env!("CARGO_BIN_EXE_bogie")));
    assert_eq!(s.text("../list").lines().count(), RUNS + 1);
    timed.split_whitespace().map(|seconds| seconds.parse::<f64>().unwrap()).sum()
}

fn runs() {
    let turn = |turn: usize| json!({"calls": [{"name": "bash", "arguments": {"command": format!("seq -f 'turn {turn:04} line %03g the quick brown fox jumps over' 40")}}]});
    let others = [json!({"text": "Done."}), json!({"purpose": "summary", "text": "So far, so good."})];
    let s = Scenario::new()
        .file("../long.json", Value::from_iter((1..TURNS).map(turn).chain(others)).to_string());
    s.bogie(&["run", "Go on.", "--id", "0", "--model", "script/../long.json", "--without", "reflections"])
        .exits(0);
    s.sh(&format!(
        "cd ../bogie/runs; for n in $(seq {}); do mkdir $n; ln 0/journal.jsonl 0/summary.json $n; done",
        RUNS - 1
    ));
    let megabytes = s.path("../bogie/runs/0/journal.jsonl").metadata().unwrap().len() as f64 / 1e6;
    let usual = median(&[(); 5].map(|()| listing(&s)));
    s.sh("rm ../bogie/runs/*/summary.json");
    println!(
        "`bogie runs` over {RUNS} runs of {TURNS} turns ({megabytes:.1} MB each): {usual:.3} s of CPU, and {:.1} s if it must read every journal",
        listing(&s)
    );
}

fn main() {
    let wants = |part: &str| std::env::args().skip(1).all(|word| word == part || word.starts_with('-'));
    if wants("items") {
        items("A branch for each, with its own check", true, &[]);
        items("A merge queue with one check", false, &["--into", "night"]);
        items("A merge queue with a check for each", true, &["--into", "night"]);
    }
    if wants("runs") {
        runs();
    }
}
