//! How long Chromium takes to open a run of 5,000 turns and a flow of 1,000 agents. The model is scripted.
//! Run with `cargo bench -p bogie-cli --bench dashboard`, after `npm install`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]
#![allow(dead_code, unused_imports, reason = "the tests' kit has more than this needs")]

#[path = "../tests/main/scenario.rs"]
mod scenario;
#[path = "../tests/main/serve/served.rs"]
mod served;
#[path = "../tests/main/server/mod.rs"]
mod server;

use scenario::Scenario;
use serde_json::{Value, json};

const TRIES: usize = 5;
const FLOW: &str = "export default { async run(wf) {
    for (let phase = 0; phase < 5; phase++) {
        wf.phase(`part ${phase}`);
        await wf.parallel(Array.from({ length: 200 }, (_, n) => () => wf.agent(`Task ${phase}.${n}`)), { limit: 50 });
    }
} };";

/// A script of `turns` replies. All but the last say a few words and run a command that prints 2 KB.
fn script(turns: usize) -> String {
    let reply = |turn: usize| {
        let command = format!("seq -f 'turn {turn:04} line %03g the quick brown fox jumps over' 40");
        let usage = json!({"input_tokens": 5_000 + turn % 150 * 600, "output_tokens": 80});
        match turn < turns {
            true => json!({"text": format!("Step **{turn}**: {}", "and so on ".repeat(20)), "usage": usage,
                           "calls": [{"name": "bash", "arguments": {"command": command}}]}),
            false => json!({"text": "That is all.", "usage": usage}),
        }
    };
    let summary = json!({"purpose": "summary", "text": "So far, so good."});
    Value::from_iter((1..=turns).map(reply).chain([summary])).to_string()
}

fn main() {
    let s = Scenario::new().file("../long.json", script(5000)).file("../short.json", script(3));
    let s = s.file("../flow.js", FLOW);
    for (name, id, start, model, turns, words) in [
        ("A run of 5,000 turns", "long", &["run", "Go on."][..], "script/../long.json", 5000, "That is all."),
        (
            "A flow of 1,000 agents",
            "wide",
            &["flow", "run", "../flow.js"],
            "script/../short.json",
            3000,
            "Task 0.0",
        ),
    ] {
        let flags = ["--id", id, "--model", model, "--json", "--without", "reflections"];
        assert_eq!(s.bogie(&[start, &flags].concat()).exits(0).json()["turns"], turns);
        let bytes = s.path(&format!("../bogie/runs/{id}/journal.jsonl")).metadata().unwrap().len();
        // Each try has a new server, which has read nothing, and a new browser.
        let open =
            |_| s.serve(&[]).browse("open.mjs", &[&format!("runs/{id}"), words]).trim().parse().unwrap();
        let mut times: [f64; TRIES] = std::array::from_fn(open);
        times.sort_by(f64::total_cmp);
        println!(
            "{name} ({:.1} MB of journal) opens in {:.0} ms at the median of {TRIES}, and {:.0} ms at most",
            bytes as f64 / 1e6,
            times[TRIES / 2],
            times[TRIES - 1]
        );
    }
}
