//! A spent budget is never success, and is never overspent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;

use crate::scenario::{Scenario, says, until};
use crate::server::*;

#[test]
fn each_limit_ends_the_run_exhausted_and_a_higher_one_lets_it_go_on() {
    let cases = [("max-turns", "2", "9"), ("max-tokens", "12000", "900000"), ("max-cost", "0.02", "$5")];
    for (limit, low, high) in cases {
        let prices = "[models.\"compatible/m\"]\nprice = { input = 1, output = 5 }";
        let s = Scenario::new()
            .config(prices)
            .calls((0..6).map(|turn| bash(&format!("echo {turn}")).costing(4000, 0, 100)));
        let flag = format!("--{limit}");
        let summary = s.run(&[&flag, low, "--json"]).exits(4).tells(&format!("bogie resume r {flag}")).json();
        assert_eq!((&summary["status"], &summary["result"]), (&json!("exhausted"), &json!(null)));
        says(summary["reason"].as_str().unwrap(), &flag);
        let asked = s.requests().len();
        s.bogie(&["resume", "r"]).exits(4);
        assert!(asked > 0 && s.requests().len() == asked);
        s.bogie(&["resume", "r", &flag, high]).exits(0);
    }
}

#[test]
fn limits_can_come_from_a_file() {
    for limit in ["max_turns = 1", "max_tokens = 100", "max_cost = 0.00001", "timeout = '1s'"] {
        let config = format!("{limit}\n[models.\"compatible/m\"]\nprice = {{ input = 1, output = 5 }}");
        let flag = limit.split(' ').next().unwrap().replace('_', "-");
        Scenario::new()
            .config(&config)
            .model_by(|_| bash("sleep 0.1; date +%N"))
            .run(&[])
            .exits(4)
            .tells(&format!("(--{flag})"));
    }
}

#[test]
fn time_runs_out_during_a_command_a_stream_or_a_wait() {
    for slow in
        [bash("sleep 600"), answer("…").failing(Fault::Stall), http_with(429, "retry-after: 200", "later")]
    {
        let s = Scenario::new().calls([slow]);
        s.run(&["--timeout", "2s"]).exits(4).tells("--timeout");
        s.bogie(&["resume", "r", "--timeout", "2m"]).exits(0);
    }
}

#[test]
fn a_call_that_was_cut_short_is_charged_all_that_it_could_have_cost() {
    let s = Scenario::new().calls([answer("…").failing(Fault::Stall)]);
    let mut bogie = s.start(&["--max-tokens", "10000"]);
    until(|| s.requests().len() == 1);
    bogie.kill().unwrap();
    s.wait(bogie);
    assert_eq!(s.bogie(&["resume", "r", "--json"]).exits(4).json()["usage"]["unconfirmed_tokens"], 10000);
    s.bogie(&["resume", "r", "--max-tokens", "20000"]).exits(0);
}

#[test]
fn a_model_that_takes_all_it_may_stays_within_the_limit() {
    for seed in 0..9 {
        let (mut rng, billed) = (fastrand::Rng::with_seed(seed), Arc::new(AtomicU64::new(0)));
        let (limit, bill) = (rng.u64(20_000..120_000), billed.clone());
        let s = Scenario::on(WIRES[seed as usize % 3]).model_by(move |request| {
            let (input, cap) = (request.body.to_string().len() as u64 / 3, request.output_cap().unwrap());
            let output = if rng.bool() { cap } else { cap / 50 };
            bill.fetch_add(input + output, Ordering::SeqCst);
            bash(&format!("seq {}", rng.u32(..2000))).costing(input, 0, output)
        });
        let usage = s.run(&["--max-tokens", &limit.to_string(), "--json"]).exits(4).json()["usage"].clone();
        let reported = usage["input_tokens"].as_u64().unwrap() + usage["output_tokens"].as_u64().unwrap();
        assert!(
            reported == billed.load(Ordering::SeqCst) && reported <= limit,
            "seed {seed}: {reported} of {limit}"
        );
    }
}
