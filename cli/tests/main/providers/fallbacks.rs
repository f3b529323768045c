//! `fallback_models`: who takes over, when, and when not.

use serde_json::json;

use super::{RUN, down};
use crate::clock::HOUR;
use crate::scenario::Scenario;
use crate::server::*;

/// Adds the provider `spare`, which is the same server on the Chat Completions wire.
fn with_spare(s: Scenario, more: &str) -> Scenario {
    let config = format!(
        "fallback_models = ['spare/second', 'spare/third']\n{more}\n[providers.spare]\nwire = 'chat'\nbase_url = '{}'",
        s.url()
    );
    s.config(&config)
}

fn models_asked(s: &Scenario) -> String {
    let mut models =
        Vec::from_iter(s.requests().iter().map(|request| request.body["model"].as_str().unwrap().to_owned()));
    models.dedup();
    models.join(" ")
}

#[test]
fn fallbacks_take_over_in_order_at_their_own_price_and_the_first_model_comes_back() {
    let (s, clock) = Scenario::on(Wire::Messages).with_clock(RUN);
    let now = clock.clone();
    let s = s.model_by(move |request| {
        let turn = request.results().len();
        let is_over = now.skipped() > HOUR;
        match (request.body["model"].as_str().unwrap(), turn) {
            ("m", 0) => bash("echo 0").thinking("The first model's thought."),
            ("m", _) if is_over => answer("done"),
            ("m" | "second", _) => http_with(429, "retry-after: 3600", "later"),
            _ => {
                now.skip(if turn == 3 { HOUR * 2 } else { HOUR / 100 });
                bash(&format!("echo {turn}")).thinking("The fallback's thought.")
            }
        }
        .costing(1_000_000, 0, 0)
    });
    let prices = "stall_timeout = '9h'\n[models]\n'anthropic/m'.price = { input = 1, output = 1 }\n'spare/third'.price = { input = 10, output = 1 }";
    let s = with_spare(s, prices);
    let ran = s.run(&["--json", "--without", "context,reflections"]).exits(0);
    let summary = ran.tells("spare/third takes over").tells("anthropic/m is back").json();
    assert_eq!(models_asked(&s), "m second third m");
    assert_eq!((&summary["turns"], &summary["usage"]["cost_usd"]), (&json!(5), &json!(32.000002)));
    for request in s.requests() {
        let foreign = if request.wire == Wire::Chat { "The first model's" } else { "The fallback's" };
        assert!(!request.mentions(foreign));
    }
}

#[test]
fn a_hiccup_is_retried_first_and_an_outage_is_not() {
    let (s, _clock) = with_spare(Scenario::new().calls([down(503), down(503)]), "").with_clock(RUN);
    s.run(&[]).exits(0);
    assert_eq!(models_asked(&s), "m");

    let s = Scenario::new()
        .model_by(|request| if request.body["model"] == "m" { down(503) } else { answer("done") });
    let (s, _clock) = with_spare(s, "").with_clock(RUN);
    s.run(&[]).exits(0);
    assert_eq!((models_asked(&s).as_str(), s.requests().len()), ("m second", 4));
}

#[test]
fn no_fallback_gets_a_request_that_was_refused_for_its_key_its_bill_or_a_policy() {
    for refusal in [
        http(401, "who?"),
        http(402, "pay"),
        http(429, "insufficient_quota"),
        http(400, "content_policy_violation"),
    ] {
        let s = with_spare(Scenario::new().calls([refusal]), "");
        s.run(&[]).exits(1);
        assert_eq!(s.requests().len(), 1);
    }
}

#[test]
fn a_fallback_with_a_bad_key_does_not_end_the_wait_for_the_first_model() {
    let replies = [http_with(429, "retry-after: 600", "later"), http(401, "who?")];
    let (s, _clock) = with_spare(Scenario::new().calls(replies), "").with_clock(RUN);
    s.run(&[]).exits(0).tells("a fallback cannot be used");
    assert_eq!(models_asked(&s), "m second m");
}

#[test]
fn a_fallback_that_could_not_work_is_refused_at_the_start() {
    let s = Scenario::new().calls([]).config("[models.'compatible/m']\nprice = { input = 1, output = 1 }");
    s.run(&["--set", "fallback_models=openai/gpt-5"])
        .exits(2)
        .tells("fallback_models: openai/gpt-5 needs a key");
    s.run(&["--set", "fallback_models=compatible/other", "--max-cost", "1"])
        .exits(2)
        .tells("price of compatible/other");
    assert_eq!(s.requests().len(), 0);
}

#[test]
fn a_fallback_that_refuses_the_request_is_passed_over_and_the_wait_goes_on() {
    let (s, clock) = Scenario::new().with_clock(RUN);
    let s = s.model_by(move |request| match request.body["model"].as_str().unwrap() {
        "m" if clock.skipped() > HOUR => answer("done"),
        "m" => down(529),
        _ => http(404, "no such model"),
    });
    let ran = with_spare(s, "").run(&[]).exits(0).tells("paused until");
    ran.tells("a fallback cannot be used: spare/second").tells("a fallback cannot be used: spare/third");
}

#[test]
fn the_context_is_cut_for_a_small_fallback_only_in_a_lasting_outage() {
    for (outage, is_cut) in [(HOUR / 60, false), (HOUR, true)] {
        let (s, clock) = Scenario::new().with_clock(RUN);
        let s = s.model_by(move |request| match request.body["model"].as_str().unwrap() {
            "m" if request.turn() == 0 => bash("seq 3000"),
            "m" if clock.skipped() < outage => down(529),
            "second" | "third" if request.mentions("2999") => http(400, "prompt is too long"),
            _ => answer("done"),
        });
        let s = with_spare(s, "");
        s.run(&[]).exits(0);
        assert_eq!((!s.events("rewritten").is_empty(), s.last().body["model"] != "m"), (is_cut, is_cut));
    }
}

#[test]
fn the_doctor_tries_each_fallback() {
    let s = Scenario::new().model_by(|request| match request.body["model"].as_str().unwrap() {
        "third" => http(401, "revoked"),
        _ => bash("echo ready"),
    });
    let s = with_spare(s, "");
    let ran = s.bogie(&["doctor", "--model", &s.model, "--base-url", &s.url()]).exits(1);
    for words in ["spare/second answers", "spare/third: the provider refused the key"] {
        crate::scenario::says(&ran.stdout, words);
    }
}
