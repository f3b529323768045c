//! An outage is a pause, never a result.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use super::{RUN, down, error};
use crate::clock::{Clock, HOUR};
use crate::scenario::{Scenario, says, until};
use crate::server::*;

/// A provider that is down for three hours from the first second turn, and out of quota for three from the first third.
fn bad_night(clock: Arc<Clock>, billed: Arc<AtomicU64>) -> impl FnMut(&Request) -> Reply {
    let (mut outage_ends, mut quota_resets, mut failures) = (None, None, 0);
    move |request| {
        let now = clock.now();
        if request.turn() == 1 {
            outage_ends.get_or_insert(now + HOUR * 3);
        } else if request.turn() == 2 {
            quota_resets.get_or_insert(now + HOUR * 3);
        }
        if outage_ends.is_some_and(|end| now < end) {
            failures += 1;
            let overloaded = json!({"error": {"type": "overloaded_error", "message": "Overloaded"}});
            return [down(529), down(503), super::events(vec![overloaded]), down(500)][failures % 4].clone();
        } else if let Some(wait) = quota_resets.and_then(|reset| reset.duration_since(now).ok()) {
            let quota = json!({"type": "usage_limit_reached", "message": "Limit", "resets_in_seconds": wait.as_secs() + 1});
            return error(429, json!({"error": quota}));
        }
        billed.fetch_add(110, SeqCst);
        let name = request.prompt().replace(' ', "-");
        match request.turn() {
            turn @ 0..3 => write(&format!("{name}.{turn}"), "done"),
            _ => answer(&name),
        }
        .costing(100, 0, 10)
    }
}

#[track_caller]
fn outlasts_the_night(agents: usize, run: impl Fn(&Scenario, &[&str]) -> crate::scenario::Ran) {
    const FLOW: &str = "export default { async run(wf) {
        const steps = [...Array(16).keys()].map((n) => () => wf.agent(`agent ${n}`, { timeout: '20m' }));
        return (await wf.parallel(steps)).map((outcome) => outcome.ok);
    } };";
    let (s, clock) = Scenario::new().file("../flow.js", FLOW).with_clock(RUN);
    let billed = Arc::new(AtomicU64::new(0));
    let s = s.model_by(bad_night(clock.clone(), billed.clone()));
    let ran = run(&s, &["--json", "--max-tokens", "500000", "--timeout", "10h", "--without", "reflections"])
        .exits(0);
    let ran = ran.tells("paused until").tells("a quota is used up for now").tells("the pause is over");
    let (summary, requests) = (ran.json(), s.requests().len());
    println!(
        "{agents} agents: {:?} skipped, {requests} requests, {} lines",
        clock.skipped(),
        ran.stderr.lines().count()
    );
    assert!((HOUR * 6 - HOUR / 10..HOUR * 6 + HOUR / 10).contains(&clock.skipped()), "{:?}", clock.skipped());
    let usage = &summary["usage"];
    assert_eq!(
        usage["input_tokens"].as_u64().unwrap() + usage["output_tokens"].as_u64().unwrap(),
        billed.load(SeqCst)
    );
    assert_eq!((billed.load(SeqCst), &usage["unconfirmed_tokens"]), (agents as u64 * 440, &json!(0)));
    assert_eq!(summary["changed_files"].as_array().unwrap().len(), agents * 3);
    assert!(requests < 600 && ran.stderr.matches("paused until").count() < 40, "{requests}\n{}", ran.stderr);
    if agents > 1 {
        assert_eq!(
            (&summary["result"], &summary["steps"]),
            (&json!(vec![true; 16]), &json!({"ok": 16, "failed": 0}))
        );
    }
}

#[test]
fn a_lone_agent_outlasts_a_long_outage_and_a_quota() {
    outlasts_the_night(1, |s, flags| s.run(flags));
}

#[test]
fn sixteen_agents_outlast_them_too_and_their_timeouts_do_not_count_the_wait() {
    outlasts_the_night(16, |s, flags| s.run_flow("../flow.js", flags));
}

#[test]
fn a_pause_is_shown_everywhere_and_can_be_stopped_and_resumed() {
    for is_flow in [false, true] {
        let s = Scenario::new().calls([bash("true"), http_with(429, "retry-after: 600", "later")]);
        let bogie = if is_flow { s.start_flow("solo", &["the task"]) } else { s.start(&[]) };
        until(|| s.bogie(&["runs"]).stdout.contains("paused until"));
        let pause = s.bogie(&["runs", "--json"]).json()[0]["paused"].take();
        says(pause["reason"].as_str().unwrap(), "HTTP 429: later");
        let time_to_spare = pause["deadline"].as_u64().unwrap() - pause["until"].as_u64().unwrap();
        assert_eq!((time_to_spare + 30_000) / 60_000, 12 * 60 - 10);
        says(&s.bogie(&["show", "r"]).stdout, "paused until");
        s.bogie(&["stop", "r"]).exits(0);
        s.wait(bogie).exits(130).tells("paused until").tells("later");
        assert!(s.bogie(&["runs", "--json"]).json()[0]["paused"].is_null());
        assert_eq!(s.bogie(&["resume", "r"]).exits(0).stdout, "done\n");
    }
}

#[test]
fn max_wait_and_the_timeout_end_a_wait() {
    let cases = [
        (&["--max-wait", "2h"][..], down(503), 1, "still so after 2h", HOUR * 2),
        (&[], down(529), 1, "still so after 12h", HOUR * 12),
        (&["--timeout", "1h"], down(503), 4, "limit on time", HOUR),
        (
            &["--timeout", "1h", "--set", "timeout_counts_waits=false", "--max-wait", "2h"],
            down(503),
            1,
            "--max-wait",
            HOUR * 2,
        ),
        (
            &["--max-wait", "1h"],
            http_with(429, "retry-after: 7200", "later"),
            1,
            "a wait of 2h",
            Duration::ZERO,
        ),
        (&["--max-wait", "0"], down(503), 1, "HTTP 503", Duration::ZERO),
    ];
    for (flags, reply, code, cause, waited) in cases {
        let (s, clock) = Scenario::new().model_by(move |_| reply.clone()).with_clock(RUN);
        s.run(flags).exits(code).tells(cause);
        assert!(clock.skipped().abs_diff(waited) < HOUR / 20, "{flags:?}: {:?}", clock.skipped());
    }
}

#[test]
fn a_provider_that_has_never_replied_is_not_waited_for_unless_it_says_that_it_is_busy() {
    let (s, _clock) = Scenario::new().model_by(|_| down(500)).with_clock(RUN);
    s.run(&[]).exits(1).tells("HTTP 500");
    assert_eq!(s.requests().len(), 8);
}

#[test]
fn a_page_in_the_place_of_a_provider_that_has_replied_is_an_outage() {
    let page = |status| {
        Reply::default().failing(Fault::Http(
            status,
            "content-type: text/html\r\n".into(),
            "<h1>Bad\n gateway</h1>".into(),
        ))
    };
    let (s, _clock) = Scenario::new().calls([bash("true"), page(200), page(404), page(502)]).with_clock(RUN);
    assert_eq!(s.run(&[]).exits(0).tells("HTTP 502: Bad gateway\n").stdout, "done\n");
}

#[test]
fn a_wait_in_the_body_is_obeyed() {
    let details = json!([{"quotaId": "GenerateRequestsPerDayPerProject"}, {"retryDelay": "37s"}]);
    let reply = error(
        429,
        json!([{"error": {"message": "Check your plan and billing details.", "details": details}}]),
    );
    let (s, _clock) = Scenario::new().calls([reply]).with_clock(RUN);
    s.run(&[]).exits(0);
    assert!(s.events("request_failed")[0]["retry_in_ms"].as_u64().unwrap().abs_diff(37_000) < 500);
}

#[test]
fn replies_that_keep_breaking_off_are_bought_ever_more_rarely() {
    let mut first = Some(bash("true"));
    let s = Scenario::new().model_by(move |_| first.take().unwrap_or(answer("Half").failing(Fault::Cut)));
    let (s, _clock) = s.with_clock(RUN);
    s.run(&[]).exits(1).tells("--max-wait");
    assert!((20..40).contains(&s.requests().len()), "{}", s.requests().len());
}

#[test]
fn a_providers_failure_suspends_a_step_a_subagent_and_a_judge() {
    const FLOW: &str =
        "export default { async run(wf) { return (await wf.agent('work')).value ?? 'seen to fail'; } };";
    let delegate = || call("task", json!({"prompt": "work"}));
    let verdict = || call("verdict", json!({"verdict": "pass", "reason": "Seen."}));
    for failure in [http(401, "who?"), http(402, "pay"), down(503)] {
        for kind in ["step", "subagent", "judge"] {
            let (is_down, failure) = (Arc::new(AtomicBool::new(true)), failure.clone());
            let seen = is_down.clone();
            let s = Scenario::new().config("retries = 0").file("../flow.js", FLOW).model_by(move |request| {
                let is_child = request.prompt() == "work" || request.purpose() == "judge";
                match is_child {
                    true if seen.load(SeqCst) => failure.clone(),
                    true if kind == "judge" => verdict(),
                    false
                        if kind == "subagent"
                            && request.results().last().is_none_or(|last| last != "done") =>
                    {
                        delegate()
                    }
                    _ => answer("done"),
                }
            });
            let ran = match kind {
                "step" => s.run_flow("../flow.js", &[]),
                "judge" => s.run(&["--goal", "It is done."]),
                _ => s.run(&[]),
            };
            assert_eq!(ran.exits(1).tells("HTTP").stdout, "", "{kind}");
            assert_eq!(s.events("ended")[0]["provider_failed"], true, "{kind}");
            is_down.store(false, SeqCst);
            assert_eq!(s.bogie(&["resume", "r"]).exits(0).stdout, "done\n", "{kind}");
        }
    }
}

#[test]
fn a_summary_waits_out_an_outage_too() {
    let (s, clock) = Scenario::new().with_clock(RUN);
    let (now, ends, mut turn) = (clock.clone(), Mutex::new(None), 0);
    let s = s.model_by(move |request| match request.purpose() {
        "summary" if now.now() < *ends.lock().unwrap().get_or_insert(now.now() + HOUR) => down(529),
        "summary" => answer("NOTES"),
        _ if request.mentions("NOTES") => answer("done"),
        _ => {
            turn += 1;
            bash(&format!("seq {turn} 1500"))
        }
    });
    s.run(&["--context-window", "16000", "--context-strategy", "summary", "--max-turns", "30"]).exits(0);
    assert!(clock.skipped() > HOUR - HOUR / 10 && s.warnings().is_empty(), "{:?}", s.warnings());
}
