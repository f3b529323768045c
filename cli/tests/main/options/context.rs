//! The options of summaries, of masking, and of large results.

use super::{Starts, filler, filler_in};
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.context]
    summary_prompt = "Sum up in {words} words.", |set| request_for_a_summary(set).last_message(),
        Starts("Your context is about to be cut.") => "Sum up in 486 words.";
    summary_model = "compatible/small", models_of_summary_and_next_turn, ["m", "m"] => ["small", "m"];
    // The small window lowers the default.
    summary_tokens = 400, |set| request_for_a_summary(set).output_cap(), Some(1946) => Some(400);
    // The notice of the cut takes 512 of the bytes.
    result_bytes = 2048, bytes_of_a_large_result, 8000 => 1536;
    recent_turns = 5, results_left_whole, 8 => 5;
    mask_min_tokens = 100_000, |set| first_masking(set, 32).is_some(), true => false;
    mask_cost_ratio = 0, |set| first_masking(set, 20).is_some(), false => true;
    mask_min_bytes = 2000, |set| is_masked(&first_masking(set, 32).unwrap()[0]), true => false;
    mask_target_percent = 0, summarises_a_full_context, false => true;
    summary_min_tokens = 100_000, summarises_wordy_turns, true => false;
    warn_idle_cuts = 1, idle_cuts_before_warning, 2 => 1;
    stop_idle_cuts = 3, |set| idle_cuts(&circling(set)), 4 => 3;
}

/// Without `stall`, which would stop a repeating model before its context was cut.
const SMALL_WINDOW: [&str; 4] = ["--context-window", "16000", "--without", "stall"];

/// Lines of about 2,000 tokens in all.
fn page() -> String {
    "the quick brown fox jumps over the lazy dog again\n".repeat(160)
}

/// A model that gives `replies` and then answers, and writes a summary when it is asked for one.
fn summarising(replies: impl IntoIterator<Item = Reply>) -> Scenario {
    let mut replies = Vec::from_iter(replies).into_iter();
    Scenario::new().model_by(move |request| match request.purpose() {
        "summary" => answer("NOTES"),
        _ => replies.next().unwrap_or(answer("done")),
    })
}

/// A model that repeats one wordy turn. About five of those fill `SMALL_WINDOW`.
fn repeating(turns: usize) -> Scenario {
    summarising(vec![answer(&page()).and(read("a")); turns]).file("a", "text")
}

/// The first request for a summary, and those after it.
fn from_the_summary_on(set: &[&str]) -> Vec<Request> {
    let s = repeating(8);
    s.run(&[set, &SMALL_WINDOW].concat()).exits(0);
    s.requests().into_iter().skip_while(|request| request.purpose() != "summary").collect()
}

fn request_for_a_summary(set: &[&str]) -> Request {
    from_the_summary_on(set).remove(0)
}

fn models_of_summary_and_next_turn(set: &[&str]) -> Vec<String> {
    from_the_summary_on(set).iter().take(2).map(Request::model).collect()
}

/// The requests of a run that goes on until its cuts stop it.
fn circling(set: &[&str]) -> Vec<Request> {
    let s = repeating(60);
    s.run(&[set, &SMALL_WINDOW].concat()).exits(3).tells("the context was cut");
    s.requests()
}

/// The first cut does not count, because the calls before it were new.
fn idle_cuts(requests: &[Request]) -> usize {
    requests.iter().filter(|request| request.purpose() == "summary").count() - 1
}

fn idle_cuts_before_warning(set: &[&str]) -> usize {
    let requests = circling(set);
    let warned = requests.iter().position(|request| request.mentions("Warning: no progress")).unwrap();
    idle_cuts(&requests[..warned])
}

fn bytes_of_a_large_result(set: &[&str]) -> usize {
    filler_in(&Scenario::new().file("a", filler(8000)).calls([bash("cat a")]).results(set)[0])
}

fn is_masked(result: &str) -> bool {
    result.starts_with("[results-")
}

/// The results in the first request that has any masked, when a model with ample room reads a file of 1,000 bytes
/// and then a page a turn.
fn first_masking(set: &[&str], turns: usize) -> Option<Vec<String>> {
    let s = summarising((0..turns).map(|turn| read(&format!("file-{turn}")))).file("file-0", filler(1000));
    (1..turns).for_each(|turn| s.put(&format!("file-{turn}"), page()));
    s.run(&[set, &["--context-window", "200000"]].concat()).exits(0);
    s.requests().iter().map(Request::results).find(|results| results.iter().any(|result| is_masked(result)))
}

fn results_left_whole(set: &[&str]) -> usize {
    first_masking(set, 32).unwrap().iter().filter(|result| !is_masked(result)).count()
}

/// Whether a model that gives these replies, each with a read of a new page, is ever asked for a summary.
fn summarises(flags: &[&str], turns: usize, words: &str) -> bool {
    let s = summarising((0..turns).map(|turn| answer(words).and(read(&format!("file-{turn}")))));
    (0..turns).for_each(|turn| s.put(&format!("file-{turn}"), page()));
    s.run(flags).exits(0);
    assert!(!s.events("rewritten").is_empty());
    !s.requests_for("summary").is_empty()
}

fn summarises_a_full_context(set: &[&str]) -> bool {
    summarises(&[set, &["--context-window", "32000"]].concat(), 16, "Next.")
}

/// Masking pays after about 20 old turns, whose own words are then about 40,000 tokens.
fn summarises_wordy_turns(set: &[&str]) -> bool {
    let masking = "rails.context={mask_cost_ratio=0, mask_min_tokens=40000}";
    summarises(&[&["--context-window", "200000", "--set", masking], set].concat(), 32, &page())
}
