//! A thousand sandboxed agents of three turns, two hundred at once. The model is scripted and answers at once.
//! Run with `cargo bench -p bogie-cli --bench swarm`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]
#![allow(dead_code, unused_imports, reason = "the tests' kit has more than this needs")]

#[path = "../tests/main/scenario.rs"]
mod scenario;
#[path = "../tests/main/server/mod.rs"]
mod server;

use std::time::{Duration, Instant};

use scenario::Scenario;
use server::{answer, bash};

const FLOW: &str = "export default { async run(wf) {
    const agents = Array.from({ length: 1000 }, (_, n) => () => wf.agent(`Task ${n}`));
    return wf.compact(await wf.parallel(agents, { limit: 200 })).length;
} };";

/// The MiB that `field` gives in a file of the process's.
fn mib(pid: u32, file: &str, field: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let kb = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kb.unwrap_or(0.0) / 1024.0
}

/// The process and all below it.
fn tree(pid: u32) -> Vec<u32> {
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    children.split_whitespace().flat_map(|child| tree(child.parse().unwrap())).chain([pid]).collect()
}

fn main() {
    let run = Scenario::new().file("README", "").committed().file("../flow.js", FLOW);
    let run = run.model_by(|request| {
        if request.turn() < 2 { bash(&format!("echo {}", request.turn())) } else { answer("done") }
    });
    let began = Instant::now();
    let mut bogie = run.start_flow("../flow.js", &["--json"]);
    let (pid, mut progress) = (bogie.id(), bogie.stderr.take().unwrap());
    let ended = std::thread::spawn(move || {
        std::io::copy(&mut progress, &mut std::io::sink()).map(|_| began.elapsed())
    });
    let (mut own, mut all, mut processes) = (0.0_f64, 0.0_f64, 0);
    while !ended.is_finished() {
        let tree = tree(pid);
        own = own.max(mib(pid, "status", "VmHWM:"));
        // Pages that processes share are counted once.
        all = all.max(tree.iter().map(|&pid| mib(pid, "smaps_rollup", "Pss:")).sum());
        processes = processes.max(tree.len());
        run.server.as_ref().unwrap().forget_requests();
        std::thread::sleep(Duration::from_millis(700));
    }
    let (seconds, summary) = (ended.join().unwrap().unwrap().as_secs_f64(), run.wait(bogie).exits(0).json());
    assert_eq!([&summary["result"], &summary["turns"]], [1000, 3000]);
    println!(
        "1,000 agents in {seconds:.1} s; peak {own:.0} MiB in Bogie, and {all:.0} MiB in all of its {processes} processes"
    );
}
