//! A refused request is repaired by what is new in it, whatever the refusal says.

use serde_json::json;

use super::{PNG, RUN, down, error, events};
use crate::scenario::{Scenario, says};
use crate::server::*;

/// A model that gives `replies` in turn and then answers, but gives `refusal` to each request that `refuses`.
fn picky(
    s: Scenario,
    refuses: fn(&Request) -> bool,
    refusal: Reply,
    replies: impl IntoIterator<Item = Reply>,
) -> Scenario {
    let mut replies = Vec::from_iter(replies).into_iter();
    s.file("a.png", PNG).model_by(move |request| match request.purpose() {
        _ if refuses(request) => refusal.clone(),
        "summary" | "rail" => answer("NOTES"),
        _ => replies.next().unwrap_or(answer("done")),
    })
}

fn images(request: &Request) -> usize {
    request.body.to_string().matches("iVBORw0KGgo").count()
}

/// What Mistral's templates refuse.
fn breaks_order(request: &Request) -> bool {
    let roles = Vec::from_iter(request.messages().iter().map(|message| message["role"].as_str().unwrap()));
    roles.array_windows().any(|[before, role]| *role == "user" && ["user", "tool"].contains(before))
}

#[test]
fn a_request_that_is_too_large_is_cut_whatever_the_refusal_says() {
    let page = Reply::default().failing(Fault::Http(
        413,
        "content-type: text/html\r\n".into(),
        "<h1>nginx</h1>".into(),
    ));
    let refusals =
        [http(400, "Eingabe zu lang"), http(422, "E1042"), http(400, "maximum prompt length is 9"), page];
    for (wire, refusal) in WIRES.into_iter().cycle().zip(refusals) {
        let replies = (0..12).map(|turn| bash(&format!("seq {turn} 1500")).thinking("Hm."));
        let s = picky(Scenario::on(wire), |request| request.tokens() > 10_000, refusal, replies);
        let summary = s.run(&["--json"]).exits(0).tells("the context is cut").json();
        assert_eq!(summary["turns"], 13);
        assert!(s.events("request_failed").len() <= 4, "{wire:?}: {:?}", s.events("request_failed"));
    }
}

#[test]
fn a_refused_image_is_dropped_and_the_model_is_told() {
    let refusals =
        [http(400, "no"), http(500, "no mmproj"), http(404, "No endpoints found"), http(413, "big")];
    for (wire, refusal) in WIRES.into_iter().cycle().zip(refusals) {
        let s = picky(
            Scenario::on(wire),
            |request| images(request) > 0,
            refusal,
            [bash("echo kept"), read("a.png")],
        );
        let results = s.results(&[]);
        assert_eq!(results[0], "kept");
        says(&results[1], "An image of 2 by 3 pixels.\n[The provider refused the image");
        assert_eq!(s.warnings(), ["the provider refused an image, so the run goes on without it"]);
    }
}

#[test]
fn of_too_many_images_the_newest_stay() {
    let replies = (0..4).map(|turn| call("read", json!({"path": "a.png", "offset": turn})).thinking("Hm."));
    let s = picky(Scenario::on(Wire::Messages), |request| images(request) > 3, http(400, "no"), replies);
    says(&s.results(&[])[0], "The image was dropped");
    assert_eq!(images(&s.last()), 1);
}

#[test]
fn a_model_that_is_known_to_be_blind_is_sent_no_image() {
    let s = Scenario::new().named("deepseek/deepseek-v4-pro").file("a.png", PNG).calls([read("a.png")]);
    says(&s.results(&[])[0], "You cannot see images");
    assert_eq!((s.requests().len(), images(&s.last())), (2, 0));
}

#[test]
fn reasoning_is_dropped_if_that_is_what_is_refused() {
    let s = picky(
        Scenario::new(),
        |request| request.mentions("Hm."),
        http(400, "no"),
        [bash("true").thinking("Hm.")],
    );
    s.run(&[]).exits(0).tells("refused earlier reasoning");
}

#[test]
fn a_strict_template_gets_notes_summaries_images_and_later_messages() {
    for refusal in [http(400, "Unexpected role"), http(500, "Jinja exception")] {
        let long = (0..8).map(|turn| bash(&format!("seq {turn} 1500")));
        let replies = long.chain([read("a.png"), answer(""), bash("true"), bash("true"), bash("true")]);
        let (s, _clock) = picky(Scenario::new(), breaks_order, refusal, replies).with_clock(RUN);
        s.run(&["--context-window", "16000", "--context-strategy", "summary"]).exits(0);
        assert_eq!(
            s.warnings(),
            ["the server demands that the roles of messages alternate, so from now on they do"]
        );
        assert!(
            s.last().mentions("NOTES") && s.last().mentions("Warning: no progress") && images(&s.last()) == 1
        );
        let before = s.requests().len();
        s.bogie(&["resume", "r", "And more."]).exits(0);
        assert_eq!(s.requests().len(), before + 1);
    }
}

#[test]
fn several_causes_at_once_are_repaired_together() {
    let refuses =
        |request: &Request| images(request) > 0 || breaks_order(request) || request.tokens() > 4_000;
    let s = picky(Scenario::new(), refuses, http(400, "no"), [bash("seq 3000").and(read("a.png"))]);
    assert_eq!(s.run(&[]).exits(0).stdout, "done\n");
}

#[test]
fn an_overflow_that_shows_only_once_the_image_is_gone_is_cut_too() {
    let mut replies = [bash("seq 3000").and(read("a.png"))].into_iter();
    let s = Scenario::new().file("a.png", PNG).model_by(move |request| match request {
        _ if images(request) > 0 => http(500, "no mmproj"),
        _ if request.purpose() == "rail" => answer("Up."),
        _ if request.mentions("2999") => http(400, "prompt is too long"),
        _ => replies.next().unwrap_or(answer("done")),
    });
    s.run(&[]).exits(0).tells("refused an image").tells("the context is cut");
}

#[test]
fn a_repair_that_changes_the_refusal_is_built_on_before_anything_is_cut() {
    let mut replies = [bash("seq 3000"), read("a.png")].into_iter();
    let s = Scenario::new().file("a.png", PNG).model_by(move |request| match request {
        _ if images(request) > 0 => http(400, "text only"),
        _ if breaks_order(request) => http(400, "the template raised"),
        _ => replies.next().unwrap_or(answer("done")),
    });
    s.run(&["--max-turns", "2", "--without", "limits"]).exits(4);
    s.bogie(&["resume", "r", "Go on.", "--max-turns", "3"])
        .exits(0)
        .tells("refused an image")
        .tells("alternate");
    assert!(s.last().mentions("2999"));
}

#[test]
fn a_repair_that_is_refused_too_leaves_no_trace() {
    let replies = [bash("seq 3000").thinking("Hm."), read("a.png")];
    let s = picky(
        Scenario::new(),
        |request| request.turn() >= 2 || request.mentions("cut to make room"),
        http(400, "the real cause"),
        replies,
    );
    s.run(&[]).exits(1).tells("failed: HTTP 400: the real cause");
    assert!(s.events("rewritten").is_empty() && s.warnings().is_empty() && s.requests().len() <= 11);
    let refused = s.requests().remove(2);
    let s = s.calls([]);
    s.bogie(&["resume", "r", "--base-url", &s.url()]).exits(0);
    assert_eq!(s.last().body, refused.body);
}

#[test]
fn an_outage_of_internal_errors_costs_nothing_whenever_it_ends() {
    for length in [2, 3, 4, 5, 14, 15, 16, 47, 48, 49] {
        let (s, _clock) = Scenario::new().file("a.png", PNG).with_clock(RUN);
        let outage = std::iter::repeat_n(down(500), length);
        let s = s.model([read("a.png")].into_iter().chain(outage).chain([answer("done"), answer("done")]));
        s.run(&[]).exits(0);
        assert_eq!((images(&s.last()), s.warnings().len()), (1, 0), "{length}");
    }
}

#[test]
fn words_that_an_error_only_quotes_are_no_bill_and_no_policy() {
    let echo = json!({"detail": [{"msg": "Not a string", "input": "retry_policy: insufficient balance"}]});
    for refusal in [error(422, echo), http(500, "Failed to parse: raise Error('insufficient balance')")] {
        let s = picky(Scenario::new(), |request| images(request) > 0, refusal, [read("a.png")]);
        s.run(&[]).exits(0).tells("refused an image");
    }
}

#[test]
fn no_digest_gets_around_a_policy_that_forbids_the_summary() {
    let turns = (0..20).map(|turn| bash(&format!("seq {turn} 1500")));
    let s = picky(Scenario::new(), |request| request.purpose() == "summary", http(451, "no"), turns);
    s.run(&["--context-window", "16000", "--context-strategy", "summary"]).exits(1).tells("policy forbids");
    assert_eq!((s.warnings(), s.last().purpose()), (Vec::new(), "summary"));
}

#[test]
fn a_policy_block_or_a_bill_is_neither_retried_nor_repaired() {
    let in_stream = |code: &str| events(vec![json!({"error": {"code": code, "message": "Blocked."}})]);
    let cases = [
        (in_stream("bio_policy"), "policy forbids"),
        (in_stream("image_content_policy_violation"), "policy forbids"),
        (error(400, json!({"error": {"code": "content_filter", "message": "Filtered."}})), "policy forbids"),
        (http(400, "Output blocked by content filtering policy"), "policy forbids"),
        (http(403, "Your input was flagged by moderation"), "policy forbids"),
        (http(451, "no"), "policy forbids"),
        (http(400, "Your credit balance is too low"), "credit is spent"),
        (http_with(429, "retry-after: 60", "insufficient_quota"), "credit is spent"),
    ];
    for (refusal, cause) in cases {
        let first = bash("seq 3000").and(read("a.png")).thinking("Hm.");
        let s = Scenario::new().file("a.png", PNG).calls([first, refusal]);
        s.run(&[]).exits(1).tells(cause);
        assert_eq!(s.requests().len(), 2, "{cause}");
    }
}

#[test]
fn a_refusal_says_why_the_model_declined() {
    let details = json!({"type": "refusal", "category": "cyber", "explanation": "It could enable harm."});
    let stream = vec![
        json!({"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}),
        json!({"type": "message_stop"}),
    ];
    Scenario::on(Wire::Messages)
        .model([events(stream)])
        .run(&[])
        .exits(3)
        .tells("declined. It could enable harm. (cyber)");
}
