//! `--detach` and `[notify]`.

use std::sync::mpsc;

use serde_json::{Value, json};

use crate::scenario::{Scenario, says, until};
use crate::server::*;
use crate::work::{backlog, making};

const HOLD: &str = "touch held; until test -e go; do sleep 0.01; done";

/// An address for `[notify]`, and what is posted to it.
fn hook(status: u16) -> (String, mpsc::Receiver<Value>) {
    let (sender, posted) = mpsc::channel();
    let address = listen(move |request| {
        sender.send(request.body.clone()).unwrap();
        (status, json!({}))
    });
    (format!("{address}/hooks/secret"), posted)
}

fn status(s: &Scenario) -> Value {
    s.bogie(&["show", "r", "--json"]).json()["status"].take()
}

#[test]
fn a_detached_run_outlives_its_terminal() {
    let s = Scenario::new().calls([bash(HOLD)]);
    let line = format!(
        "{} run task --id r --model {} --base-url {} --timeout 1h --detach",
        env!("CARGO_BIN_EXE_bogie"),
        s.model,
        s.url()
    );
    says(&s.sh(&format!("script -qec '{line}; kill -HUP 0' /dev/null || true")), "bogie stop r");
    until(|| s.has("held"));
    assert_eq!(status(&s), "running");
    s.put("go", "");
    until(|| status(&s) == "complete");
}

#[test]
fn detaching_needs_a_limit_reports_a_refusal_and_works_for_a_backlog_and_a_resume() {
    let s = backlog(&making("a"));
    s.run(&["--detach"]).exits(2).tells("--max-cost");
    s.work(&["--detach", "--into", "main"]).exits(2).tells("checked out");
    assert!(!s.has("../bogie/runs/r"));
    assert_eq!(s.work(&["--detach"]).exits(0).stdout, "r\n");
    until(|| status(&s) == "complete");
    s.put(crate::work::LIST, making("b"));
    assert_eq!(s.bogie(&["resume", "r", "--detach", "--json"]).exits(0).json()["id"], "r");
    until(|| s.of_items("status") == "complete complete" && status(&s) == "complete");
}

#[test]
fn a_parked_item_and_the_ending_are_posted_and_given_to_a_command_as_text() {
    let (url, posted) = hook(200);
    let s = backlog(&(making("a") + "- [ ] Ask <!channel> $(touch ran)\n  ? Which one?\n"))
        .env("BOGIE_API_KEY", "sk-0123456789abcdef")
        .config(&format!(
            "[notify]\nurl = '{url}'\ncommand = 'cat >>told; echo \"$BOGIE_TEXT $BOGIE_API_KEY\" >>texts'"
        ));
    s.work(&[]).exits(3);
    let posted = Vec::from_iter(posted.try_iter());
    let [question, ending] = &posted[..] else { panic!("{posted:?}") };
    assert_eq!([&question["event"], &ending["event"], &ending["status"]], ["question", "ending", "blocked"]);
    says(question["text"].as_str().unwrap(), "Ask &lt;!channel&gt; $(touch ran)\": Which one?");
    assert_eq!(ending["branches"], json!(["bogie/make-a"]));
    assert_eq!(ending["report"], s.text("../bogie/runs/r/report.md"));
    assert!(ending["usage"]["input_tokens"].as_u64() > Some(0));
    assert_eq!(
        Vec::from_iter(s.text("../bogie/told").lines().map(|line| line.parse::<Value>().unwrap())),
        posted
    );
    says(&s.text("../bogie/texts"), "Branches: bogie/make-a");
    assert!(!s.text("../bogie/texts").contains("sk-0") && !s.has("../bogie/ran"));
    s.sh("! grep -r hooks/secret ../bogie/runs");
}

#[test]
fn a_long_wait_is_told_and_so_is_a_question_that_ends_the_run() {
    let (url, posted) = hook(200);
    let down = |seconds| http_with(529, &format!("retry-after: {seconds}"), "overloaded");
    let s = Scenario::new().calls([down(30), down(240), bash("sync")]);
    let s = s.config(&format!(
        "notify.url = '{url}'\nnotify.long_wait = '3m'\n[[policy.rules]]\ndecision = 'ask'\ncommand = 'sync'"
    ));
    let stopped_in_pause = |bogie, pauses| {
        until(|| {
            s.has("../bogie/runs/r/journal.jsonl")
                && s.text("../bogie/runs/r/journal.jsonl").matches("\"paused\"").count() == pauses
        });
        s.bogie(&["stop", "r"]).exits(0);
        s.wait(bogie).exits(130);
    };
    stopped_in_pause(s.start(&[]), 1);
    stopped_in_pause(s.spawn(&["resume", "r"]), 2);
    s.bogie(&["resume", "r"]).exits(5);
    let posted = Vec::from_iter(posted.try_iter());
    assert_eq!(
        Vec::from_iter(posted.iter().map(|post| &post["event"])),
        ["ending", "wait", "ending", "question"]
    );
    says(posted[1]["text"].as_str().unwrap(), "overloaded");
    says(posted[3]["text"].as_str().unwrap(), "sync");
}

#[test]
fn a_failed_notification_is_a_warning_and_a_repository_cannot_set_one_untrusted() {
    let (url, posted) = hook(404);
    let s = Scenario::new()
        .calls([])
        .config(&format!("notify = {{ url = '{url}', command = 'echo broken >&2; exit 1' }}"));
    let ran = s.run(&[]).exits(0).tells("404").tells("broken");
    assert!(!ran.stderr.contains("secret") && posted.try_iter().count() == 1 && status(&s) == "complete");

    let s = Scenario::new().calls([]).file(".bogie/config.toml", "notify.command = 'touch ran'");
    s.run(&[]).tells("bogie trust");
    assert!(!s.has("../bogie/ran") && !s.has("ran"));
    Scenario::new().calls([]).config("notify.url = 'hooks.example/x'").run(&[]).exits(2).tells("https://");
}

#[test]
fn an_address_from_a_flag_is_in_no_record_and_lasts_through_a_resume() {
    let (url, posted) = hook(200);
    let s = Scenario::new().model([answer("One."), answer("Two.")]);
    let ran = s.run(&["--set", &format!("notify.url={url}"), "--events"]).exits(0);
    s.bogie(&["resume", "r", "More."]).exits(0);
    assert_eq!(posted.try_iter().count(), 2);
    assert!(!ran.stdout.contains("secret"));
    assert_eq!(
        s.sh("cd ../bogie/runs; grep -rl hooks/secret r | xargs stat -c '%a %n'"),
        "600 r/notify-url\n"
    );
}

#[test]
fn a_resume_waits_for_the_process_of_a_run_that_has_ended() {
    let s =
        Scenario::new().model([answer("One."), answer("Two.")]).config(&format!("notify.command = '{HOLD}'"));
    let first = s.start(&[]);
    until(|| s.has("../bogie/held"));
    assert_eq!(status(&s), "complete");
    let second = s.spawn(&["resume", "r", "More."]);
    // A run that is still at work would be refused within this time.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    s.put("../bogie/go", "");
    s.wait(first).exits(0);
    assert_eq!(s.wait(second).exits(0).stdout, "Two.\n");
}
