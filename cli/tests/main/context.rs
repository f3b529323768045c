//! Runs that outgrow the window. The server also refuses any request with an unpaired call or a broken signature.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::scenario::{Scenario, says, until};
use crate::server::*;

const WINDOW: [&str; 2] = ["--context-window", "16000"];
const TOO_LONG: &str = "prompt too long; exceeded max context length";

/// A turn whose result is about 500 tokens.
fn work(turn: usize) -> Reply {
    bash(&format!("seq -f 'turn {turn:04} line %03g the quick brown fox jumps over' 40")).thinking("hm")
}

/// The same, with about 250 tokens of the model's own words.
fn talk(turn: usize) -> Reply {
    answer(&format!("Step {turn}. {}", "I go on with the work. ".repeat(44))).and(work(turn))
}

/// A model that gives `replies` and then answers, and whose server refuses what does not fit in `window`.
fn within(run: Scenario, window: u64, summary: Reply, replies: impl IntoIterator<Item = Reply>) -> Scenario {
    let mut replies = Vec::from_iter(replies).into_iter();
    run.model_by(move |request| match request.purpose() {
        _ if request.tokens() + request.output_cap().unwrap_or(0) > window => http(400, TOO_LONG),
        "summary" => summary.clone(),
        _ => replies.next().unwrap_or(answer("done")),
    })
}

fn extends(before: &Request, after: &Request) -> bool {
    after.cached_form().starts_with(&before.cached_form())
}

/// The path in `text` that ends in `suffix`.
#[track_caller]
fn path_in(text: &str, suffix: &str) -> String {
    let mut words = text.split([' ', '\\', '"']).map(|word| word.trim_end_matches('.'));
    words.rfind(|word| word.starts_with('/') && word.ends_with(suffix)).unwrap().into()
}

#[test]
fn a_long_run_never_overflows_and_nearly_every_request_extends_the_last() {
    for wire in WIRES {
        let run = within(Scenario::on(wire), 32_000, answer("NOTES"), (0..200).map(work));
        run.run(&["--context-window", "32000"]).exits(0).tells("% from the cache");
        assert_eq!(run.events("request_failed").len(), 0);
        let requests = run.requests();
        let rewrites = requests.array_windows().filter(|[before, after]| !extends(before, after)).count();
        assert!((1..=10).contains(&rewrites), "{rewrites}");
        assert!(!run.requests_for("summary").is_empty());
    }
}

#[test]
fn each_strategy_takes_its_own_steps() {
    for (strategy, masks, summarises) in [
        ("progressive", true, true),
        ("Summary", false, true),
        ("mask", true, false),
        ("digest", false, false),
    ] {
        let run = within(Scenario::new(), 16_000, answer("NOTES"), (0..110).map(work));
        run.run(&[&WINDOW[..], &["--context-strategy", strategy]].concat()).exits(0);
        let any = |words| run.requests().iter().any(|request| request.mentions(words));
        assert_eq!(
            (any("[results-"), any("NOTES"), any("last steps before")),
            (masks, summarises, !summarises),
            "{strategy}"
        );
        assert_eq!(run.events("request_failed").len(), 0);
    }
    let run = Scenario::new().config("context_strategy = 'sumary'").model([]);
    run.run(&[]).exits(2).tells("did you mean `summary`?");
}

#[test]
fn a_large_result_goes_to_a_file_before_the_model_sees_it() {
    let text: String = (1..=1500).map(|line| format!("line {line} of the file\n")).collect();
    let run = Scenario::new().file("big", text).model_by(|request| match &request.results()[..] {
        [] => read("big"),
        [cut] => call("grep", json!({"pattern": "line 700 ", "path": path_in(cut, ".txt")})),
        _ => answer("done"),
    });
    let results = run.results(&WINDOW);
    assert!(
        results[0].len() < 6_000 && results[0].contains("line 1500") && !results[0].contains("line 700 ")
    );
    says(&results[1], "line 700 of the file");
    run.assert_requests_only_grow();
}

#[test]
fn many_large_results_or_dense_ones_at_once_still_fit() {
    let many = (0..30).map(|turn| bash(&format!("seq {turn} 3000"))).reduce(Reply::and).unwrap();
    let huge = write("a", &"word ".repeat(20_000));
    let run = within(Scenario::new(), 16_000, answer("NOTES"), [work(0), many, work(1), huge, work(2)]);
    run.run(&WINDOW).exits(0);
    assert!(run.requests_for("turn").iter().all(|request| request.tokens() <= 12_000));
}

#[test]
fn a_pointer_leads_to_the_result_and_short_runs_keep_everything() {
    let run = within(Scenario::new(), 200_000, answer("NOTES"), (0..30).map(work));
    run.run(&["--context-window", "200000"]).exits(0);
    run.assert_requests_only_grow();

    let run = within(Scenario::new(), 200_000, answer("NOTES"), (0..80).map(work));
    let results = run.results(&["--context-window", "200000"]);
    let (file, lines) = results[1].trim_matches(['[', ']']).split_once(':').unwrap();
    let folder = path_in(&run.last().body.to_string(), "artifacts");
    let saved = run.sh(&format!("sed -n {}p {folder}/{file}", lines.replace('-', ",")));
    assert!(
        saved.contains("turn 0001 line 001")
            && saved.ends_with("turn 0001 line 040 the quick brown fox jumps over\n")
    );
    assert!(results[72..].iter().all(|result| result.contains("line 040")));
}

#[test]
fn the_task_goal_plan_and_users_words_outlast_every_cut() {
    for summary in [
        answer("NOTES"),
        http(500, "down"),
        answer(""),
        bash("ls"),
        Reply { refused: true, ..answer("NOTES") },
    ] {
        let written = summary.text == "NOTES" && !summary.refused;
        let plan = call("plan", json!({"plan": [{"step": "paint the shed", "status": "in_progress"}]}));
        let replies = [plan, read("sub/a"), answer("first")]
            .into_iter()
            .chain((0..60).map(talk))
            .chain([read("sub/a")]);
        let run = Scenario::on(Wire::Messages).file("sub/a", "a").file("sub/AGENTS.md", "Mind the gap.");
        let run = within(run, 16_000, summary, replies);
        run.run(&[&WINDOW[..], &["--check", "test -d sub"]].concat()).exits(0);
        let ran = run.bogie(&["resume", "r", "and make it green"]).exits(0);
        let last = run.last();
        for words in [
            "the task",
            "test -d sub",
            "paint the shed",
            "and make it green",
            "changed:\nsub/a",
            "Mind the gap.",
        ] {
            assert!(last.mentions(words), "{words}");
        }
        assert!(run.requests_for("summary").len() > 2 && !last.mentions("Step 1."));
        assert_eq!((last.mentions("NOTES"), ran.stderr.contains("a digest stands in")), (written, !written));
        says(&run.text(&path_in(&last.body.to_string(), ".txt")), "== you\nStep ");
    }
}

#[test]
fn a_summary_extends_the_last_request_and_is_paid_from_the_budget() {
    let run =
        within(Scenario::on(Wire::Messages), 16_000, answer("NOTES").costing(7, 0, 1000), (0..14).map(talk));
    let summary = run.run(&[&WINDOW[..], &["--json"]].concat()).exits(0).json();
    let requests = run.requests();
    let at = requests.iter().position(|request| request.purpose() == "summary").unwrap();
    assert!(extends(&requests[at - 1], &requests[at]) && requests[at].mentions("Dead ends"));
    assert_eq!((&summary["turns"], &summary["usage"]["output_tokens"]), (&json!(15), &json!(1150)));
}

#[test]
fn an_overflow_compacts_retries_and_teaches_the_real_window() {
    for wire in [Wire::Chat, Wire::Responses] {
        let run = within(Scenario::on(wire), 14_000, answer("NOTES"), (0..80).map(work));
        run.run(&[]).exits(0).tells("--context-window");
        assert_eq!(run.events("request_failed").len(), 1);
    }
}

#[test]
fn one_stray_overflow_does_not_cramp_the_whole_run() {
    let replies = [work(0), http(400, TOO_LONG)].into_iter().chain((1..130).map(work));
    let run = within(Scenario::new(), u64::MAX, answer("NOTES"), replies);
    run.run(&[]).exits(0);
    let sizes: Vec<_> = run.requests_for("turn").iter().map(Request::tokens).collect();
    assert!(sizes[..100].iter().max() <= Some(&6_000) && sizes[100..].iter().max() > Some(&12_000));
}

#[test]
fn an_overflow_that_no_cut_cures_fails_after_a_few_tries() {
    let mut turn = 0;
    let run = Scenario::new().model_by(move |_| {
        turn += 1;
        if turn < 4 { work(turn) } else { http(400, TOO_LONG) }
    });
    run.run(&[]).exits(1).tells("no longer fits");
    assert_eq!(run.requests_for("turn").len(), 6);
    let run = Scenario::new().model_by(|_| http(400, TOO_LONG));
    run.run(&[]).exits(1);
    assert_eq!(run.requests().len(), 1);
}

#[test]
fn a_message_that_could_never_fit_is_refused_and_a_large_one_buys_no_idle_summaries() {
    let run = within(
        Scenario::new(),
        16_000,
        answer(&"NOTES ".repeat(300)),
        [answer("first")].into_iter().chain((0..12).map(|turn| bash(&format!("echo {turn}")))),
    );
    run.run(&["--context-window", "32"]).exits(2).tells("at least 1024");
    run.run(&WINDOW).exits(0);
    run.bogie(&["resume", "r", &"word ".repeat(17_000)]).exits(2).tells("put it in a file");
    run.bogie(&["resume", "r", &"word ".repeat(7_800)]).exits(0);
    assert!(run.requests_for("summary").len() <= 1);
}

#[test]
fn a_summary_that_is_cut_off_gets_a_digest_beside_it() {
    let run = within(Scenario::new(), 16_000, Reply { hit_cap: true, ..answer("NOTES") }, (0..14).map(talk));
    run.run(&WINDOW).exits(0);
    assert!(run.last().mentions("NOTES") && run.last().mentions("last steps before the cut"));
}

#[test]
fn a_server_that_counts_nothing_does_not_let_the_context_overflow() {
    let run =
        within(Scenario::new(), 16_000, answer("NOTES"), (0..40).map(|turn| work(turn).costing(0, 0, 0)));
    run.run(&WINDOW).exits(0);
    assert_eq!(run.events("request_failed").len(), 0);
}

#[test]
fn reading_more_than_fits_again_and_again_ends_blocked() {
    let run = within(Scenario::new(), 16_000, answer("NOTES"), (0..400).map(|turn| work(turn % 30)));
    run.run(&WINDOW).exits(3).tells("with nothing new done in between");
    assert!(run.requests().len() < 150 && run.last().mentions("Warning: no progress"));
}

#[test]
fn a_summary_that_was_paid_for_survives_a_crash() {
    let run = within(Scenario::new(), 16_000, answer("NOTES"), (0..14).map(talk));
    run.run(&WINDOW).exits(0);
    let journal = run.text("../bogie/runs/r/journal.jsonl");
    let end = journal.find("\"consulted\"").unwrap();
    run.put("../bogie/runs/r/journal.jsonl", &journal[..=end + journal[end..].find('\n').unwrap()]);
    run.bogie(&["resume", "r"]).exits(0);
    assert!(run.last().mentions("NOTES") && run.requests_for("summary").len() == 1);
}

#[test]
fn runs_killed_at_random_points_among_cuts_stay_valid() {
    for seed in 0..3 {
        let (mut rng, turns) = (fastrand::Rng::with_seed(seed), Arc::new(Mutex::new(0)));
        let counted = turns.clone();
        let run = Scenario::on(WIRES[seed as usize]).model_by(move |request| {
            let mut turn = counted.lock().unwrap();
            *turn += 1;
            match request.purpose() {
                "summary" => answer("NOTES"),
                _ if *turn > 50 => answer("done"),
                _ => talk(*turn).and(bash("true")),
            }
        });
        let mut bogie = run.start(&WINDOW);
        for stage in 1..4 {
            let at = stage * 12 + rng.usize(..4);
            until(|| *turns.lock().unwrap() >= at);
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..20)));
            bogie.kill().unwrap();
            run.wait(bogie);
            bogie = run.spawn(&["resume", "r"]);
        }
        run.wait(bogie).exits(0);
        assert!(run.requests_for("turn").iter().all(|request| request.tokens() <= 12_000));
    }
}
