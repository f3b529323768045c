//! What a large repository costs: its first checkpoint beside `git status`, and a private workspace beside
//! `git worktree add`, and the proof of a check. The model is scripted. Run with `cargo bench -p bogie-cli --bench workspaces`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]
#![allow(dead_code, unused_imports, reason = "the tests' kit has more than this needs")]

#[path = "../tests/main/scenario.rs"]
mod scenario;
#[path = "../tests/main/server/mod.rs"]
mod server;

use std::time::Instant;

use scenario::Scenario;
use server::{answer, bash};

const ROUNDS: usize = 5;

fn path_of(number: usize) -> String {
    format!("{}/{}/{number}.txt", number / 2000, number / 50)
}

fn repository(files: usize) -> Scenario {
    let s = Scenario::new().file(".gitignore", "node_modules\n");
    for number in 0..files {
        s.put(&path_of(number), format!("{number}\n").repeat(100));
    }
    // Git cannot tell that a file is unchanged if it is as new as the index.
    s.sh("sleep 1; git init -q -b main; git config gc.auto 0; git config maintenance.auto false; git add -A; git commit -qm first");
    s.model_by(|request| if request.turn() == 0 { bash("true") } else { answer("done") })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn git(s: &Scenario, arguments: &[&str]) -> f64 {
    milliseconds(|| assert!(s.program("git").args(arguments).output().unwrap().status.success()))
}

fn first_run(s: &Scenario, kind: &str) {
    let (mut statuses, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        s.sh("rm -rf ../bogie; git status; sync");
        statuses.push(git(s, &["status"]));
        runs.push(milliseconds(|| drop(s.run(&[]).exits(0))));
    }
    let kibibytes = |folder: &str| s.sh(&format!("du -sk {folder} | cut -f1")).trim().parse::<f64>().unwrap();
    let (status, run, git, stored) =
        (median(statuses), median(runs), kibibytes(".git"), kibibytes("../bogie"));
    println!(
        "{kind}: git status {status:.0} ms, first run {run:.0} ms ({:.1} times); .git {git} KiB, stored {stored} KiB ({:.2} times)",
        run / status,
        stored / git
    );
}

/// Times each step after a flow's first from its start until its command is launched, with its sandbox.
fn private_workspaces(s: &Scenario, kind: &str) {
    let steps = format!(
        "for (let step = 0; step <= {ROUNDS}; step++) {{ await wf.exec('sync'); await wf.exec('true', {{ worktree: true }}); }}"
    );
    s.put("../flow.ts", format!("import {{ defineFlow }} from 'bogie'; export default defineFlow({{ async run(wf) {{ {steps} }} }});"));
    let add = |round| {
        s.sh("sync");
        git(s, &["worktree", "add", "--detach", &format!("../tree-{round}")])
    };
    let added = median((0..ROUNDS).map(add).collect());
    s.sh("rm -rf ../bogie");
    s.run_flow("../flow.ts", &[]).exits(0);
    let events = s.events("flow");
    let times = |name: &str| {
        Vec::from_iter(
            events.iter().filter(|event| event["event"] == name).map(|event| event["at"].as_f64().unwrap()),
        )
    };
    let starts = times("started").into_iter().zip(times("launched")).skip(1).step_by(2);
    let starts = Vec::from_iter(starts.map(|(started, launched)| launched - started));
    let later = median(starts[1..].into());
    println!(
        "{kind}: git worktree add {added:.0} ms, first private workspace {:.0} ms, later ones {later:.0} ms (limit {:.0})",
        starts[0],
        added * 1.5 + 20.0
    );
    s.sh("rm -rf ../tree-*; git worktree prune");
}

/// Times a run that changes code and a test, with and without the two trials of its check.
fn proofs(s: Scenario, kind: &str) {
    let change = "date +%N | tee code.txt >test.txt";
    let s = s.model_by(move |request| if request.turn() == 0 { bash(change) } else { answer("done") });
    let time = |flags: &[&str]| {
        let round = |_| {
            s.sh("rm -rf ../bogie/runs; sync");
            milliseconds(|| drop(s.run(&[&["--check", "true"], flags].concat()).exits(0)))
        };
        median((0..ROUNDS).map(round).collect())
    };
    println!(
        "{kind}: a run takes {:.0} ms without proof, and {:.0} ms with it",
        time(&["--without", "proof"]),
        time(&[])
    );
}

fn add_packages(s: &Scenario) {
    for number in 0..60_000 {
        s.put(&format!("node_modules/{}/{number}.js", number / 20), "x".repeat(2000));
    }
}

fn main() {
    for files in [100, 5000] {
        for has_packages in [false, true] {
            let s = repository(files);
            s.sh("git gc -q");
            if has_packages {
                add_packages(&s);
            }
            proofs(
                s,
                &format!("{files} files{}", if has_packages { " and 60000 in node_modules" } else { "" }),
            );
        }
    }
    if std::env::args().any(|argument| argument == "proofs") {
        return;
    }
    for files in [100, 5000] {
        let s = repository(files);
        s.sh("git gc -q");
        private_workspaces(&s, &format!("{files} files"));
        add_packages(&s);
        private_workspaces(&s, &format!("{files} files and 60000 in node_modules"));
    }
    let s = repository(100_000);
    first_run(&s, "100000 files, loose objects");
    s.sh("git gc -q");
    first_run(&s, "100000 files, packed");
    private_workspaces(&s, "100000 files");
    // By default git packs its objects when about this many are loose.
    for number in 0..6700 {
        s.put(&path_of(number), format!("changed {number}\n").repeat(100));
    }
    s.sh("sleep 1; git commit -qam second");
    first_run(&s, "100000 files, packed but for 6700");
}
