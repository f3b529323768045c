//! `bogie` in a terminal.

mod access;
mod approvals;
mod commands;
mod input;
mod terminal;
mod typing;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::scenario::{Scenario, says, until};
use crate::server::*;
use terminal::*;

const DONE: &str = "complete, with nothing checked";
/// How a reply in plan mode ends.
const PLANNED: &str = "complete, with nothing checked\n\n› 1. Approve and go";
/// A command that runs until the test lets it end.
const WAIT: &str = "until test -e go; do sleep 0.01; done";

/// A model that runs a message as a command if it begins with `$`, and repeats any other.
fn echoing() -> Scenario {
    Scenario::new().model_by(|request| match request.prompt().strip_prefix("$ ") {
        _ if request.purpose() == "summary" => answer("the notes"),
        Some(command) if request.turn() == 0 => bash(command),
        _ => answer(&format!("Heard {}", request.prompt())),
    })
}

impl Terminal {
    /// Sends a message to an [`echoing`] model, and waits for the end of its answer.
    #[track_caller]
    fn exchange(&self, message: &str) -> &Self {
        self.say(message).rests_after(&format!("Heard {message}\n\n{DONE}"))
    }

    /// The same in plan mode, where it then chooses to keep planning.
    #[track_caller]
    fn plan(&self, message: &str) -> &Self {
        self.say(message).shows(&format!("Heard {message}\n\n{PLANNED}")).say("3").rests_after(DONE)
    }
}

impl Scenario {
    fn only_run(&self) -> String {
        let runs = self.bogie(&["runs", "--json"]).exits(0).json();
        assert_eq!(runs.as_array().unwrap().len(), 1);
        runs[0]["id"].as_str().unwrap().into()
    }
}

#[test]
fn a_task_shows_its_plan_calls_diff_answer_and_spend() {
    let plan =
        json!({"plan": [{"step": "Look", "status": "completed"}, {"step": "Fix", "status": "in_progress"}]});
    let s = Scenario::new()
        .file("a.py", "one\ntwo\n")
        .config("models.'compatible/m'.price = { input = 10.0, output = 0.0 }");
    let s = s.model([
        answer("I will look.").and(read("a.py")).and(call("plan", plan)).costing(1000, 0, 10),
        edit("a.py", "two", "three").and(bash("seq 9; false")).costing(1000, 1000, 10),
        answer("## Fixed\n\nIt **is** done:\n- `a.py` has three").costing(12_800, 10_100, 0),
    ]);
    let terminal = s.chat(&[]);
    terminal.say("fix it").ends_with(
        "
        bogie VERSION in WORK

        > fix it

          I will look.

        • read a.py
            … 2 lines (Ctrl-O)

        • plan
          ✓ Look
          → Fix

        • edit a.py

        • bash seq 9; false
            … 6 more lines (Ctrl-O)
            7
            8
            9
            [exit code 1]

        ± a.py +1 -1
             1  one
             2 -two
             2 +three

          Fixed

          It is done:

          - a.py has three

        complete, with nothing checked

        ────
        >  Describe a task, or type / for commands
        ────
          auto · coder · compatible/m · 10% context · $0.1480 · 75% cached",
    );
    terminal.press("\x0f").shows("▾ bash seq 9; false\n    1\n    2\n    3");
    says(&terminal.bytes(), "\x1b[32m+three");
    terminal.press("\x04").has_left();
    terminal.shows(&format!("To go on: bogie --resume {}", s.only_run()));
}

#[test]
fn words_are_shown_as_they_stream_and_escape_interrupts() {
    let s = Scenario::new().model([answer("So **far**").failing(Fault::Stall), answer("Again.")]);
    let terminal = s.chat(&["chat", "think"]);
    terminal.shows("> think\n\n  So far\n\n* thinking · Esc interrupts\n────\n>  Type to steer it");
    terminal.press("\x1b").rests_after("  So far\n\ncancelled: it was interrupted");
    terminal.say("go on").rests_after(&format!("Again.\n\n{DONE}"));
    assert!(s.last().mentions("had got as far as: So **far**"));
}

#[test]
fn typing_while_it_works_steers_its_next_turn() {
    let s = Scenario::new().model([bash(WAIT).costing(1290, 0, 10), answer("In blue.")]);
    let terminal = s.chat(&[]);
    terminal.say("paint").shows("• bash until").say("make it blue").ends_with(
        "
        • bash until test -e go; do sleep 0.01; done

        * working · Esc interrupts
        ↳ make it blue
        ────
        >  Type to steer it
        ────
          auto · coder · compatible/m · 1% context · 1300 tokens · 0% cached",
    );
    s.put("go", "");
    terminal.shows("> make it blue").rests_after(&format!("In blue.\n\n{DONE}"));
    assert_eq!((s.last().prompt(), s.requests().len()), ("make it blue", 2));
}

#[test]
fn an_interrupt_stops_the_command_and_gives_back_what_was_not_delivered() {
    let s = echoing();
    let terminal = s.chat(&[]);
    terminal.say("$ echo ticking; flock held sleep 600").shows("600\n    ticking\n\n* working");
    until(|| s.has("held"));
    terminal.say("never mind").shows("↳ never mind").press(ESC);
    terminal
        .shows("    ticking\n    [interrupted]")
        .shows("cancelled: it was interrupted\n\n────\n> never mind\n");
    s.sh("flock held true");
    terminal.say(" that").rests_after(&format!("Heard never mind that\n\n{DONE}"));
    assert_eq!(s.last().body.to_string().matches("never mind").count(), 1);
}

#[test]
fn a_background_job_lasts_between_messages_and_ends_with_the_chat() {
    let s = echoing();
    let terminal = s.chat(&[]);
    terminal.exchange("$ flock held sleep 600 &");
    until(|| s.sh("flock -n held echo free || true").is_empty());
    terminal.exchange("$ flock -n held true || echo busy");
    assert_eq!(s.last().results()[1], "busy");
    terminal.press("\x04").has_left();
    s.sh("flock -n held true");
}

#[test]
fn a_signal_cancels_the_run_and_restores_the_terminal() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP] {
        let s = echoing();
        let terminal = s.chat(&[]);
        terminal.say("$ sleep 600").shows("• bash sleep");
        kill(Pid::from_raw(terminal.child.borrow().id() as i32), signal).unwrap();
        terminal.has_left();
        assert_eq!(s.bogie(&["runs", "--json"]).json()[0]["status"], "cancelled");
    }
}

#[test]
fn escapes_from_a_model_a_tool_or_a_file_stay_text_and_no_color_is_honoured() {
    const EVIL: &str = "\x1b]0;owned\x07\x1b[2J\u{9b}31m";
    let s = Scenario::new().env("NO_COLOR", "1").file(&format!("x{EVIL}"), EVIL).model([
        bash(&format!("cat x* | tee 'y{EVIL}' # {EVIL}")).and(call(EVIL, json!({}))),
        answer(&format!("{EVIL} &#27;[2J [link]({EVIL}) `{EVIL}`")),
    ]);
    let terminal = s.chat(&["--with", "approvals"]);
    terminal.press("@x").shows("@x\\u{1b}]0").press(&format!(" \x1b[200~{}\x1b[201~\r", &EVIL[..9]));
    terminal
        .shows("Allow once")
        .say("1")
        .rests_after(DONE)
        .say("/diff")
        .shows("diff --git")
        .press("\x0f")
        .shows("Nothing is folded");
    let bytes = terminal.bytes();
    assert!(!["\x1b]", "\x07", "\x1b[2J", "\u{9b}"].iter().any(|escape| bytes.contains(escape)), "{bytes:?}");
    assert!(!lazy_regex::regex_is_match!(r"\x1b\[[39][0-9]m", &bytes), "{bytes:?}");
}

#[test]
fn a_resize_leaves_one_editor_and_all_that_was_said() {
    let s = echoing();
    let terminal = s.chat(&[]);
    terminal.exchange("first").press("some words that need two rows");
    terminal.resize(30, 24);
    terminal.shows("────\n> some words that need\n  two rows\n────");
    terminal.resize(3, 5);
    terminal.press("!");
    terminal.resize(30, 100);
    terminal.shows("> some words that need two rows!\n");
    terminal.press("\r").rests_after(&format!("Heard some words that need two rows!\n\n{DONE}"));
    assert_eq!(terminal.text().matches("Describe").count(), 1);
}

#[test]
fn a_terminal_that_stops_reading_does_not_stop_the_run() {
    let s =
        Scenario::new().model([answer(&"Many words.\n\n".repeat(20_000)).and(bash("true")), answer("Done.")]);
    let terminal = s.chat(&[]);
    let _not_reading = terminal.reading.lock().unwrap();
    terminal.say("talk");
    until(|| s.bogie(&["runs", "--json"]).json()[0]["status"] == "complete");
}

#[test]
fn the_first_start_explains_how_to_get_a_model() {
    let mut s = echoing();
    let (url, _server) = (s.url(), s.server.take());
    let terminal = s.chat(&[]);
    terminal.shows("Bogie needs a model").shows("ANTHROPIC_API_KEY").shows("no model");
    terminal.say("hello").shows("no key is set").shows("────\n> hello\n").press("\x03");
    terminal
        .say(&format!("/model compatible/m {url}"))
        .shows("auto · coder · compatible/m")
        .exchange("hello");
}

#[test]
fn without_a_terminal_there_is_no_chat() {
    let s = Scenario::new();
    s.bogie(&["chat"]).exits(2).tells("use `bogie run TASK`");
    s.bogie(&[]).exits(2).tells("Usage:");
}

#[test]
fn it_follows_steers_and_stops_a_run_that_another_process_has() {
    let s =
        Scenario::new().model([bash(WAIT), bash("sleep 600"), answer("Mine now."), answer("From outside.")]);
    let other = s.start(&[]);
    until(|| s.requests().len() == 1);
    let terminal = s.chat(&["--continue", "--with", "approvals"]);
    terminal.shows("auto · coder");
    terminal.shows("> the task").shows("• bash until").say("faster").shows("↳ faster");
    s.put("go", "");
    terminal
        .shows("> faster")
        .shows("• bash sleep 600")
        .press(ESC)
        .rests_after("it was stopped with `bogie stop`");
    s.wait(other).exits(130);
    terminal.shows("ask · coder").say("go on").rests_after(&format!("Mine now.\n\n{DONE}"));
    s.bogie(&["resume", "r", "more"]).exits(0);
    terminal.rests_after(&format!("> more\n\n  From outside.\n\n{DONE}"));
}

#[test]
fn a_chat_has_a_prompt_of_its_own_and_shows_a_pause_that_escape_ends() {
    let s = Scenario::new().model([http_with(429, "retry-after: 600", "later"), answer("Heard again")]);
    let terminal = s.chat(&[]);
    terminal.say("work").shows("paused until").shows("HTTP 429: later");
    terminal.press("\x1b").rests_after("interrupted");
    terminal.exchange("again");
    assert!(s.last().mentions("working with a user") && !s.last().mentions("Nobody can answer"));
}
