//! What a call is charged, and keeping the cache where that is cheaper.

use serde_json::json;

use super::{RUN, events};
use crate::clock::HOUR;
use crate::scenario::Scenario;
use crate::server::*;

#[test]
fn a_price_changes_on_its_day_even_within_a_run() {
    let (s, clock) = Scenario::new().with_clock(RUN);
    let from = humantime::format_rfc3339_seconds(clock.now() + HOUR);
    let s = s.config(&format!(
        "stall_timeout = '9h'\n[models.'compatible/m']\nprice = {{ input = 1, output = 1 }}\n\
         later = [{{ from = '{from}', price = {{ input = 2, output = 2 }} }}]"
    ));
    let s = s.model_by(move |request| {
        clock.skip(HOUR * 2);
        if request.turn() == 0 { bash("true") } else { answer("done") }.costing(10_000, 0, 0)
    });
    s.run(&[]).exits(0);
    assert_eq!(
        Vec::from_iter(s.events("replied").iter().map(|reply| reply["cost_usd"].clone())),
        [0.01, 0.02]
    );
}

#[test]
fn an_old_table_is_named_only_if_a_limit_on_cost_rests_on_it() {
    let own_price = "models.'anthropic/claude-sonnet-5-6'.price={input=1,output=1}";
    for (flags, is_told) in
        [(&["--max-cost", "5"][..], true), (&[], false), (&["--max-cost", "5", "--set", own_price], false)]
    {
        let (s, clock) = Scenario::new().named("anthropic/claude-sonnet-5-6").calls([]).with_clock(RUN);
        clock.skip(HOUR * 24 * 100);
        assert_eq!(s.run(flags).exits(0).stderr.contains("which may be stale"), is_told, "{flags:?}");
    }
}

#[test]
fn a_providers_own_bill_is_the_cost() {
    let own_key = json!({"cost": 0.25, "is_byok": true, "cost_details": {"upstream_inference_cost": 5.0}});
    for (model, mut usage, cost) in [
        ("openrouter/a/unknown", json!({"cost": 0.25}), 0.25),
        ("openrouter/openai/gpt-6.2-sol", own_key, 5.25),
    ] {
        usage["prompt_tokens"] = 100.into();
        usage["completion_tokens"] = 1.into();
        let reply = events(vec![json!({"choices": [{"delta": {"content": "done"}}], "usage": usage})]);
        let summary = Scenario::new().named(model).model([reply]).run(&["--json"]).exits(0).json();
        assert_eq!(summary["usage"]["cost_usd"], cost);
    }
}

/// The requests that keep the cache during a long command, if it lasts a second and losing it costs three reads.
pub fn cache_refreshes(flags: &[&str]) -> Vec<Request> {
    let s = Scenario::on(Wire::Messages).config(
        "[models.'anthropic/m']\nprice = { input = 2, output = 2, cache_read = 0.5 }\ncache_lifetime = '1s'",
    );
    let go = s.path("go");
    let mut refreshes = 0;
    let s = s.model_by(move |request| {
        refreshes += usize::from(request.purpose() == "cache");
        if refreshes == 3 {
            std::fs::write(&go, "").unwrap();
        }
        let wait = bash("for _ in $(seq 60); do test -e go || sleep 0.1; done; sleep 1.5").thinking("Hm.");
        if request.results().is_empty() { wait } else { answer("done") }.costing(50_000, 49_000, 1)
    });
    let summary = s.run(&[flags, &["--json"]].concat()).exits(0).json();
    let requests = s.requests();
    assert_eq!(
        (&summary["turns"], &summary["usage"]["input_tokens"]),
        (&json!(2), &json!(requests.len() * 50_000))
    );
    assert!(requests.iter().all(|request| request.cached_form().starts_with(&requests[0].cached_form())));
    assert!(!s.last().mentions("one word"));
    s.requests_for("cache")
}

#[test]
fn the_cache_is_kept_through_a_long_command_until_that_has_cost_as_much_as_losing_it() {
    let caps = Vec::from_iter(cache_refreshes(&[]).iter().map(Request::output_cap));
    assert_eq!(caps, [Some(1); 3]);
}
