//! The gap between turns in a tiny repository and in one of 100,000 files, and the time to resume 5,000 turns.
//! The model is scripted and answers at once. Run with `cargo bench -p bogie-cli --bench scale`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]
#![allow(dead_code, unused_imports, reason = "the tests' kit has more than this needs")]

#[path = "../tests/main/scenario.rs"]
mod scenario;
#[path = "../tests/main/server/mod.rs"]
mod server;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use scenario::Scenario;
use server::{answer, bash};

/// Gives `s` a model that runs `command` with the turn's number after it, and returns when each request came.
fn working(s: Scenario, turns: usize, command: &'static str) -> (Scenario, Arc<Mutex<Vec<Instant>>>) {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    let s = s.model_by(move |request| {
        let mut times = noted.lock().unwrap();
        times.push(Instant::now());
        match request.purpose() == "turn" && times.len() <= turns {
            true => bash(&format!("{command} {}", times.len())),
            false => answer("done"),
        }
    });
    (s, times)
}

fn gaps(files: usize) {
    let mut s = Scenario::new();
    (0..files).for_each(|number| {
        s.put(&format!("{}/{}/{number}.txt", number / 2000, number / 50), format!("{number}\n"))
    });
    s = s.committed();
    for (kind, command) in [("reads", "echo"), ("writes", "echo >>0/0/0.txt")] {
        let times;
        (s, times) = working(s, 50, command);
        s.sh("rm -rf ../bogie/runs; sync");
        s.run(&[]).exits(0);
        let mut gaps: Vec<Duration> =
            times.lock().unwrap().array_windows().map(|[before, after]| *after - *before).collect();
        let first = gaps[0];
        gaps.sort();
        println!(
            "{files} files, each turn {kind}: median gap {:.1?}, first {first:.1?}",
            gaps[gaps.len() / 2]
        );
    }
}

fn resume() {
    let (s, times) = working(Scenario::new().file("README", "").committed(), 5000, "seq 500; echo");
    let mut bogie = s.start(&["--events"]);
    drop((bogie.stdout.take(), bogie.stderr.take()));
    while bogie.try_wait().unwrap().is_none() {
        s.server.as_ref().unwrap().forget_requests();
        std::thread::sleep(Duration::from_millis(50));
    }
    let (asked, began) = (times.lock().unwrap().len(), Instant::now());
    let turns = s.bogie(&["resume", "r", "more", "--json"]).exits(0).json()["turns"].take();
    let bytes = s.path("../bogie/runs/r/journal.jsonl").metadata().unwrap().len();
    println!(
        "resuming {turns} turns ({} MB): first request after {:.0?}",
        bytes / 1_000_000,
        times.lock().unwrap()[asked] - began
    );
}

fn main() {
    [10, 100_000].into_iter().for_each(gaps);
    resume();
}
