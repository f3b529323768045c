//! Limits, interruptions, and failures that are the machine's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::*;
use crate::scenario::{says, until};
use crate::server::http;

/// Its second instance waits in its second turn, once it has made its change.
fn stalling() -> Scenario {
    suite(&["a", "b", "c"]).model_by(|request| match request.turn() {
        0 => bash(SOLVE),
        1 if request.mentions("Greet b.") => bash("touch waits; sleep 600"),
        _ => answer("done"),
    })
}

#[test]
fn a_run_that_is_killed_or_interrupted_goes_on_and_pays_for_nothing_twice() {
    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        let s = stalling();
        let bench = s.start_bench(&[]);
        until(|| !s.sh("find ../bogie/bench -name waits 2>/dev/null || true").is_empty());
        s.bench(&[]).exits(2).tells("another benchmark is running");
        kill(Pid::from_raw(bench.id() as i32), signal).unwrap();
        assert_eq!(s.wait(bench).code, (signal == Signal::SIGINT).then_some(130));
        assert_eq!(s.bench(&["--dry-run"]).exits(0).stdout, "b\nc\n");

        s.bench(&[]).exits(0);
        assert_eq!(s.tally(), json!({"resolved": 3}));
        let asked = |id| s.requests().iter().filter(|request| request.mentions(id)).count();
        assert_eq!(["Greet a.", "Greet b.", "Greet c."].map(asked), [2, 3, 2]);
    }
}

#[test]
fn a_folder_with_another_configuration_or_other_files_is_refused() {
    let s = suite(&["a", "b"]).model_by(doing(SOLVE));
    s.bench(&["--max-turns", "5"]).exits(0);
    let before = s.sh("find ../out -type f | sort | xargs sha256sum");
    s.bench(&["--max-turns", "6"]).exits(2).tells("max_turns = 6");
    s.bench(&["--max-turns", "5", "--only", "a"]).exits(2).tells("`instances` was");
    s.bench(&["--agent", "gold"]).exits(2).tells("choose another --out");
    s.bench(&["--max-turns", "5", "-j", "2"]).exits(0);
    s.put(SUITE, s.text(SUITE).replace("Greet b", "Greet B"));
    s.bench(&["--max-turns", "5"]).exits(2).tells("`records` differs");
    assert_eq!((s.sh("find ../out -type f | sort | xargs sha256sum"), s.requests().len()), (before, 4));
    s.bogie(&["bench", "run", SUITE, "--out", "../source", "--agent", "gold"])
        .exits(2)
        .tells("something else");
}

#[test]
fn a_manifest_is_enough_to_repeat_a_run_in_parts() {
    let s = suite(&["a", "b", "c"]).file("../bogie/roles/terse.md", "---\ndescription: d\n---\nBe terse.");
    let s = s.model_by(doing(SOLVE));
    s.bench(&["--role", "terse", "--filter", "[ab]", "--dry-run"]).exits(0);
    s.sh("rm -r ../bogie/roles; mv ../out/manifest.json .; rm -r ../out");
    let again =
        |flags: &[&str]| s.bogie(&[&["bench", "run", "manifest.json", "--out", "../out"], flags].concat());
    again(&["--part", "b"]).exits(0);
    assert_eq!(s.tally(), json!({"resolved": 1, "not_run": 1}));
    assert!(s.last().mentions("Be terse.") && s.last().mentions("Greet b."));
    again(&["--max-turns", "1"]).exits(2).tells("as it is");
    s.put(SUITE, s.text(SUITE).replace("Greet a", "Greet A"));
    again(&[]).exits(2).tells("have changed");
}

#[test]
fn each_attempts_budget_is_reserved_from_the_whole() {
    let s =
        suite(&["a", "b", "c", "d"]).config("models.'compatible/m'.price = { input = 100.0, output = 0.0 }");
    let s = s.model_by(|_| answer("done").costing(3000, 0, 0));
    s.bench(&["--total-tokens", "9000"]).exits(2).tells("needs --max-tokens");
    s.bench(&["--total-tokens", "9000", "--max-tokens", "9001"]).exits(2).tells("none could start");
    let limited =
        |total: &[&str]| s.bench(&[&["--max-tokens", "20000", "--max-cost", "2", "-j", "4"], total].concat());
    limited(&["--total-tokens", "22999"]).exits(4).tells("--total-tokens");
    assert_eq!(s.requests().len(), 1);
    limited(&["--total-cost", "2.6"]).exits(4).tells("--total-cost");
    assert_eq!(s.requests().len(), 3);
    limited(&[]).exits(0);
    assert_eq!(s.tally(), json!({"empty_patch": 4}));
}

#[test]
fn an_attempt_that_runs_out_is_graded_and_the_whole_has_a_time_too() {
    let s = suite(&["a"]).model_by(|_| bash(SOLVE));
    let arm = &s.bench(&["--max-turns", "2", "--json"]).exits(0).json()["arms"][0];
    assert_eq!((&arm["endings"], &arm["resolved"]), (&json!({"exhausted": 1}), &json!(1)));

    let s = suite(&["a"]);
    s.bench(&["--agent", "sleep 600", "--timeout", "1h", "--total-time", "1s"])
        .exits(4)
        .tells("--total-time");
    assert_eq!(s.stored("report.json")["incomplete_ids"], json!(["a"]));
}

#[test]
fn one_instances_hang_crash_or_full_disk_loses_no_other() {
    let s = suite_of([
        record("hangs", json!({})),
        record("crashes", json!({})),
        record("unset", json!({"setup_cmd": "echo no compiler; exit 9"})),
        record("full", json!({"test_cmd": "echo x >/dev/full"})),
        record("fine", json!({})),
    ]);
    let peer = "case $(cat) in *hangs*) sleep 600;; *crashes*) kill -SEGV $$;; esac; echo hello >greeting";
    let ran =
        s.bench(&["--agent", peer, "--timeout", "5s", "-j", "2", "--json"]).exits(1).tells("no compiler");
    let arm = &ran.json()["arms"][0];
    assert_eq!(arm["results"], json!({"empty_patch": 2, "machine_failure": 2, "resolved": 1}));
    assert_eq!(arm["endings"], json!({"exhausted": 1, "failed": 1, "complete": 2}));
    assert_eq!(s.stored("report.json")["infra_failure_ids"], json!(["full", "unset"]));
}

#[test]
fn a_providers_outage_is_the_machines_failure_and_is_tried_again() {
    for flags in [&[][..], &["--flow", "solo"]] {
        let is_up = Arc::new(AtomicBool::new(false));
        let (seen, mut solve) = (is_up.clone(), doing(SOLVE));
        let s = suite(&["a"])
            .model_by(move |request| if seen.load(SeqCst) { solve(request) } else { http(401, "bad key") });
        says(&s.bench(flags).exits(1).tells("bad key").stdout, "machine failure 1");
        is_up.store(true, SeqCst);
        s.bench(flags).exits(0);
        assert_eq!(s.tally(), json!({"resolved": 1}));
    }
}

#[test]
fn an_attempt_waits_out_an_outage_on_its_own_model_and_is_not_charged_the_time() {
    for flags in [&[][..], &["--flow", "solo"]] {
        let (mut solve, mut failures) = (doing(SOLVE), 0..1);
        let s = suite(&["a"]).config("fallback_models = ['compatible/other']").model_by(move |request| {
            match request.turn() == 1 && failures.next().is_some() {
                true => crate::server::http_with(529, "retry-after: 16", "Overloaded"),
                false => solve(request),
            }
        });
        s.bench(&[flags, &["--timeout", "15s"]].concat()).exits(0);
        assert_eq!(s.tally(), json!({"resolved": 1}));
        assert_eq!(
            Vec::from_iter(s.requests().iter().map(|request| request.body["model"].clone())),
            ["m"; 3]
        );
        assert_eq!(s.attempt("a", "result.json").matches("exhausted").count(), 0);
    }
}

#[test]
fn a_providers_variable_that_is_no_secret_stays_in_the_patch() {
    let s = suite(&["a"]).config("providers.compatible.headers.x-region = '${REGION}'");
    let s = s.env("REGION", "ap-southeast-2").model_by(doing("echo ap-southeast-2 >region"));
    s.bench(&[]).exits(0);
    assert_eq!(s.last().header("x-region"), "ap-southeast-2");
    says(&s.attempt("a", "patch.diff"), "+ap-southeast-2");
}

#[test]
fn repeats_give_pass_at_k_and_predictions_of_their_own() {
    let s = suite(&["a"]).model([answer("no"), bash(SOLVE), answer("done")]);
    let arm = &s.bench(&["--repeats", "2", "--json"]).exits(0).json()["arms"][0];
    assert_eq!((&arm["rate"], &arm["pass_at"]), (&json!(0.5), &json!([0.5, 1.0])));
    assert_eq!(s.stored("predictions.jsonl")["model_patch"], "");
    assert_eq!(s.stored("report.2.json")["resolved_ids"], json!(["a"]));
}

#[test]
fn what_an_interrupted_attempt_spent_is_reported_and_counts_once_against_its_limit() {
    for loses_testbed in [false, true] {
        let s = suite(&["a"]).model_by(|request| {
            match request.turn() {
                1 => bash("touch waits; test -e greeting~ || sleep 600"),
                turn => bash(&format!("echo {turn}")),
            }
            .costing(3000, 0, 0)
        });
        let limits = ["--max-tokens", "14000", "--total-tokens", "14000"];
        let mut bench = s.start_bench(&limits);
        until(|| !s.sh("find ../bogie/bench -name waits 2>/dev/null || true").is_empty());
        bench.kill().unwrap();
        s.wait(bench);
        let report = || s.bogie(&["bench", "report", "../out", "--json"]).exits(0).json()["arms"][0].take();
        assert_eq!(
            (&report()["results"], &report()["input_tokens"]),
            (&json!({"interrupted": 1}), &json!(6000))
        );
        if loses_testbed {
            s.sh("cd ../bogie/bench/*/*/0; rm owner; touch pristine/greeting~");
        }
        s.bench(&limits).exits(0);
        assert_eq!(report()["endings"], json!({"exhausted": 1}));
        assert!((9000..=14000).contains(&report()["input_tokens"].as_u64().unwrap()), "{}", report());
    }
}

#[test]
fn a_models_own_failure_is_graded() {
    for failure in [answer(""), http(400, "This model's maximum context length is 4096 tokens")] {
        let mut replies = [bash(SOLVE)].into_iter();
        let s = suite(&["a"]).model_by(move |_| replies.next().unwrap_or(failure.clone()));
        let arm = &s.bench(&["--json"]).exits(0).json()["arms"][0];
        assert_eq!((&arm["endings"], &arm["resolved"]), (&json!({"failed": 1}), &json!(1)));
    }
}

#[test]
fn an_address_from_a_variable_and_a_flows_files_are_in_the_manifest() {
    let flow = r#"import { defineFlow } from "bogie"; import { word } from "../lib/word.js";
        export default defineFlow({ meta: { name: "own", description: "d" }, run: (wf) => wf.agent(word) });"#;
    let s = suite(&["a"]).file("flows/own.js", flow).file("lib/word.js", "export const word = 'imported';");
    let s = s.model_by(|_| answer("done"));
    let url = s.url();
    let s = s.env("OPENAI_BASE_URL", &url);
    s.bogie(&[
        "bench",
        "run",
        SUITE,
        "--out",
        "../out",
        "--model",
        "openai/m",
        "--flow",
        "flows/own.js",
        "--dry-run",
    ])
    .exits(0);
    s.sh("rm -r flows lib");
    let s = s.env("OPENAI_BASE_URL", "not an address");
    s.bogie(&["bench", "run", "../out/manifest.json", "--out", "../out"]).exits(0);
    assert!(s.last().mentions("imported"));
}
