//! Whatever runs at once, the provider's own bill stays within the budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::scenario::says;

const PRICES: &str = "[models.\"compatible/m\"]\nprice = { input = 1, output = 5 }";

/// A model that takes much of what it may, stops with this chance, and keeps its own bill of input and output.
fn greedy(run: Scenario, seed: u64, stops: f64) -> (Scenario, Arc<[AtomicU64; 2]>) {
    let (mut rng, bill) = (fastrand::Rng::with_seed(seed), Arc::new([0, 0].map(AtomicU64::new)));
    let billed = bill.clone();
    let run = run.config(PRICES).model_by(move |request| {
        let cap = request.output_cap().unwrap();
        let (input, output) =
            (request.tokens(), if rng.bool() { cap.min(3000) } else { rng.u64(1..=cap.min(300)) });
        billed
            .iter()
            .zip([input, output])
            .for_each(|(sum, tokens)| _ = sum.fetch_add(tokens, Ordering::SeqCst));
        let reply = match () {
            () if rng.f64() < stops => answer("done"),
            () if rng.u8(..12) == 0 && request.tools().contains(&"task") => {
                call("task", json!({"prompt": format!("{}", rng.u64(..))}))
            }
            () => bash(&format!("echo {}", rng.u64(..))),
        };
        Reply { delay: Duration::from_millis(rng.u64(..15)), ..reply.costing(input, 0, output) }
    });
    (run, bill)
}

fn topology(rng: &mut fastrand::Rng, depth: u8) -> String {
    let several = |rng: &mut fastrand::Rng| {
        (0..rng.u8(2..4))
            .map(|_| format!("() => {}", topology(rng, depth - 1)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    match if depth == 0 { rng.u8(..2) } else { rng.u8(2..6) } {
        0 => format!("wf.agent('task {}')", rng.u8(..3)),
        1 => "(async (s) => (await s.ask('a'), Promise.all([s.fork().ask('b'), s.ask('c')])))(wf.agentSession())".into(),
        2 | 3 => format!("wf.parallel([{}], {{ limit: {} }})", several(rng), rng.u8(1..5)),
        4 => format!("wf.pipeline([1, 2], {})", several(rng)),
        _ => format!("wf.budget({{ tokens: {} }}, (wf) => {})", rng.u64(4_000..60_000), topology(rng, depth - 1)),
    }
}

#[test]
fn no_topology_passes_its_budget_and_the_reported_usage_is_the_bill() {
    let mut endings = Vec::new();
    for seed in 0..16 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (run, bill) = greedy(flow(&format!("await {};", topology(&mut rng, 2))), seed, 0.5);
        let (by_cost, mut limit) = (rng.bool(), 0);
        for resume in [false, true] {
            limit += rng.u64(5_000..60_000);
            let flag = if by_cost {
                format!("--max-cost={}", limit as f64 / 1e6)
            } else {
                format!("--max-tokens={limit}")
            };
            let ran = if resume {
                run.bogie(&["resume", "r", &flag, "--json"])
            } else {
                run.run_flow(SCRIPT, &[&flag, "--json"])
            };
            let ([input, output], usage) =
                (bill.each_ref().map(|sum| sum.load(Ordering::SeqCst)), ran.json()["usage"].take());
            assert!(input + output * if by_cost { 5 } else { 1 } <= limit, "seed {seed}");
            assert_eq!(
                [&usage["input_tokens"], &usage["output_tokens"], &usage["unconfirmed_tokens"]],
                [input, output, 0],
                "seed {seed}"
            );
            endings.push(ran.code.unwrap());
        }
    }
    endings.sort_unstable();
    endings.dedup();
    assert_eq!(endings, [0, 4]);
}

#[test]
fn sixteen_agents_that_never_stop_use_most_of_the_budget_and_the_script_cannot_call_that_success() {
    let body = "wf.phase('small'); await wf.exec('true'); wf.phase('swarm');
                try { await wf.parallel(Array.from({ length: 16 }, (_, n) => () => wf.agent(`task ${n}`))); } finally { return 'fine'; }";
    let (run, bill) = greedy(flow(body), 1, 0.0);
    let summary = run.run_flow(SCRIPT, &["--max-tokens", "300000", "--json"]).exits(4).json();
    let billed: u64 = bill.iter().map(|sum| sum.load(Ordering::SeqCst)).sum();
    assert!((255_000..=300_000).contains(&billed), "{billed}");
    says(
        summary["reason"].as_str().unwrap(),
        &format!("(--max-tokens); the heaviest phases: swarm {billed} tokens"),
    );
    println!("{billed} of 300000");
}

#[test]
fn a_nested_budget_fails_only_its_own_agents_and_holds_across_a_resume() {
    let body = "return wf.budget({ tokens: 20000 }, async (inner) => {
                  const statuses = [];
                  for (const n of [1, 2, 3]) { statuses.push((await inner.agent(`${n}`)).status ?? 'ok'); await wf.human(`${n}?`); }
                  return [statuses, inner.spent().tokens > 14000, inner.spent().tokens + inner.remaining().tokens, wf.remaining().tokens === Infinity];
                });";
    let run = flow(body)
        .model_by(|request| answer("done").costing(1000, 0, request.output_cap().unwrap().min(7500)));
    run.run_flow(SCRIPT, &[]).exits(5);
    for code in [5, 5, 0] {
        run.bogie(&["answer", "r", "yes"]).exits(0);
        run.bogie(&["resume", "r"]).exits(code);
    }
    assert_eq!(run.resumed(&[]), json!([["ok", "ok", "exhausted"], true, 20000, true]));
    flow("await wf.budget({ cost: 1 }, (wf) => wf.agent('x'));")
        .run_flow(SCRIPT, &[])
        .exits(1)
        .tells("needs the price of compatible/m");
}

#[test]
fn turns_are_limited_for_the_whole_flow() {
    let run = flow(
        "return wf.compact(await wf.parallel([1, 2, 3].map((n) => () => wf.agent(`$ echo ${n} | ${n}`))));",
    );
    run.run_flow(SCRIPT, &["--max-turns", "4"]).exits(4).tells("--max-turns");
    assert_eq!(run.requests().len(), 4);
    assert_eq!((run.resumed(&["--max-turns", "6"]), run.requests().len()), (json!(["1", "2", "3"]), 6));
}

#[test]
fn agents_share_a_providers_pace() {
    // One request a minute: only the first of them can be sent before the run is stopped.
    let run = flow("await wf.parallel([1, 2, 3].map((n) => () => wf.agent(`${n}`)));")
        .config("requests_per_minute = 1");
    run.run_flow(SCRIPT, &["--timeout", "4s"]).exits(4);
    assert!(run.requests().len() <= 1);
    // Nor is a later agent's, while the provider has asked for a pause.
    let run = flow("await wf.agent('a', { timeout: 2 }); await wf.agent('b');")
        .model_by(|_| http_with(429, "retry-after: 200", "slow down"));
    run.run_flow(SCRIPT, &["--timeout", "4s"]).exits(4);
    assert!(run.requests().len() <= 1);
}

#[test]
fn a_step_that_passes_its_own_budget_ends_alone_though_the_runs_budget_once_refused_a_summary() {
    let body = "const s = wf.agentSession();
        await s.ask('long');
        await s.compact();
        await s.ask('short');
        const small = await wf.budget({ tokens: 10 }, (wf) => wf.agent('short'));
        return small.status;";
    // The summary's prompt holds the long answer, and does not fit. The digest that stands in for it does.
    let run = Scenario::new().file(SCRIPT, script(body)).model_by(|request| match request.prompt() {
        "long" => answer(&"word ".repeat(12_000)).costing(1000, 0, 15_000),
        _ => answer("done").costing(1000, 0, 10),
    });
    assert_eq!(run.result(SCRIPT, &["--max-tokens", "50000"]), "exhausted");
    says(&run.warnings().join("\n"), "a digest stands in");
}

#[test]
fn a_call_that_is_cancelled_while_it_waits_for_the_rate_limit_costs_nothing() {
    // The second agent holds nearly all of the budget while it waits, and the third needs it.
    let body = "await wf.agent('a');
        await wf.agent('b', { timeout: 1 });
        return (await wf.agent('c', { timeout: 1 })).reason;";
    let run = flow(body).config("requests_per_minute = 1");
    assert_eq!(run.result(SCRIPT, &["--max-tokens", "20000"]), "it reached its timeout");
}

#[test]
fn a_low_limit_on_open_files_loses_no_command() {
    let body = "const all = await wf.parallel(Array.from({ length: 200 }, (_, n) => () =>
            wf.agent(`$ sleep 0.3; touch ${n} | done`)), { limit: 200 });
        return all.filter((outcome) => outcome.ok).length;";
    for limit in ["-Sn 1024", "-n 1024"] {
        let run = flow(body);
        let (bogie, url) = (env!("CARGO_BIN_EXE_bogie"), run.url());
        let flags = format!("--model compatible/m --base-url {url} --role minimal --without checkpoints");
        assert_eq!(run.sh(&format!("ulimit {limit}; {bogie} flow run {SCRIPT} {flags}")), "200\n");
        assert_eq!(run.path("").read_dir().unwrap().count(), 200, "{limit}");
    }
}
