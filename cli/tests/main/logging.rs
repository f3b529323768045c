//! The log that `BOGIE_LOG` turns on.

use crate::scenario::{Scenario, says};
use crate::server::*;

/// The lines of `stderr` that are the log's: a time, a level and a target.
fn log(stderr: &str) -> Vec<&str> {
    let is_level = |word| ["ERROR", "WARN", "INFO", "DEBUG", "TRACE"].contains(&word);
    stderr.lines().filter(|line| line.split_whitespace().nth(1).is_some_and(is_level)).collect()
}

/// Runs `bogie runs` in a new folder of this name, which the log's first line gives.
fn stderr_in_folder(s: &Scenario, name: &str) -> String {
    std::fs::create_dir(s.path(name)).unwrap();
    let mut bogie = s.program(env!("CARGO_BIN_EXE_bogie"));
    s.wait(bogie.arg("runs").current_dir(s.path(name)).spawn().unwrap()).exits(0).stderr
}

#[test]
fn nothing_is_logged_unless_asked_for() {
    for s in [Scenario::new().env("RUST_LOG", "trace"), Scenario::new().env("BOGIE_LOG", "")] {
        let ran = s.calls([bash("true")]).run(&[]).exits(0);
        assert_eq!(log(&ran.stderr), [""; 0]);
    }
}

#[test]
fn the_log_goes_to_standard_error_and_leaves_the_output_alone() {
    let ran = Scenario::new().env("BOGIE_LOG", "debug").calls([]).run(&["--json"]).exits(0);
    assert_eq!(ran.json()["result"], "done");
    says(log(&ran.stderr)[0], "DEBUG bogie: starting");
    says(log(&ran.stderr).last().unwrap(), "exiting code=0");
}

#[test]
fn the_filter_picks_levels_and_crates() {
    for (filter, is_logged) in [
        ("trace", true),
        ("warn", false),
        ("off", false),
        ("bogie_harness=debug", false),
        ("warn,bogie=debug", true),
        ("debug,bogie=warn", false),
    ] {
        let ran = Scenario::new().env("BOGIE_LOG", filter).bogie(&["runs"]).exits(0);
        assert_eq!(ran.stderr.contains("bogie: starting"), is_logged, "{filter}");
    }
}

#[test]
fn a_malformed_filter_is_refused_before_anything_is_spent() {
    for (filter, cause) in [
        ("bogie=loud", "cannot read `bogie=loud`"),
        ("bogie=debug=trace", "cannot read `bogie=debug=trace`"),
        ("=debug", "a part of `=debug` is empty"),
        ("dbug", "`dbug` is neither a level nor one of Bogie's own crates"),
        ("debug,hyper=trace", "`hyper` is neither"),
        ("\x1b[2J", r"`\u{1b}[2J`"),
    ] {
        let s = Scenario::new().env("BOGIE_LOG", filter).calls([]);
        s.run(&[]).exits(2).tells("error: BOGIE_LOG: ").tells(cause).tells("a level such as `debug`");
        assert!(s.requests().is_empty());
    }
}

#[test]
fn the_fullest_log_has_no_key_and_nothing_from_other_crates() {
    let key = "sk-test-0123456789abcdef";
    let s = Scenario::on(Wire::Messages).env("BOGIE_LOG", "trace").env("ANTHROPIC_API_KEY", key);
    let stderr = s.calls([bash("true")]).run(&[]).exits(0).stderr;
    assert!(!stderr.contains(key) && !log(&stderr).is_empty(), "{stderr}");
    for line in log(&stderr) {
        assert!(line.split_whitespace().nth(2).unwrap().starts_with("bogie"), "{line}");
    }
}

#[test]
fn a_secret_in_an_event_is_masked() {
    let secret = "0123456789abcdef";
    for variable in ["OPENAI_API_KEY", "HF_TOKEN", "TICKETS_PASSWORD"] {
        let s = Scenario::new().env("BOGIE_LOG", "debug").env(variable, secret);
        let stderr = stderr_in_folder(&s, secret);
        says(log(&stderr)[0], "/work/[redacted");
        assert!(!stderr.contains(secret), "{stderr}");
    }
}

#[test]
fn control_characters_stay_text_and_an_event_stays_one_line() {
    let stderr = stderr_in_folder(&Scenario::new().env("BOGIE_LOG", "debug"), "a\x1b[2J\rb\nc\u{202e}");
    says(log(&stderr)[0], r"[2J\rb\nc\u{202e}");
    assert!(!stderr.contains(|c: char| c.is_control() && c != '\n'), "{stderr:?}");
}

#[test]
fn an_error_that_a_command_survives_is_logged() {
    let s = Scenario::new().env("BOGIE_LOG", "warn").file("../bogie/flows", "not a folder");
    let ran = s.bogie(&["flow", "list"]).exits(0);
    says(log(&ran.stderr)[0], "cannot list a folder of flows");
}
