//! Options whose text comes from a file.

use super::Starts;
use super::descriptions::description_in;
use crate::scenario::{Scenario, says};
use crate::server::*;

const FROM_FILE: &str = "tools.bash.description = { file = 'bash.md' }";

fn answering() -> Scenario {
    Scenario::new().model_by(|_| answer("done"))
}

fn description(s: &Scenario) -> String {
    description_in(&s.last(), "bash")
}

#[test]
fn a_byte_order_mark_and_crlf_give_the_same_text_as_a_clean_file() {
    for text in ["One.\n\nTwo.\n", "\u{feff}One.\r\n\r\nTwo.\r\n"] {
        let config = format!("{FROM_FILE}\nrails.recovery.empty_prompt = {{ file = 'bash.md' }}");
        let s = Scenario::new().config(&config).file("../bogie/bash.md", text).calls([answer("")]);
        s.run(&[]).exits(0);
        assert_eq!([description(&s), s.last().last_message()], ["One.\n\nTwo."; 2], "{text:?}");
    }
}

#[test]
fn a_file_that_is_missing_too_large_or_no_text_is_refused() {
    let configured = || answering().config(FROM_FILE);
    let cases = [
        (configured(), &[][..], "bash.md: No such file"),
        (answering(), &["--set", FROM_FILE], "bash.md: No such file"),
        (configured().file("../bogie/bash.md", b"caf\xe9"), &[], "not UTF-8"),
        (configured().file("../bogie/bash.md", "x".repeat(65 << 10)), &[], "longer than 64 KiB"),
    ];
    for (s, flags, cause) in cases {
        s.run(flags).exits(2).tells(cause);
        assert!(s.requests().is_empty() && !s.has("../bogie/runs/r"), "{cause}");
    }
}

#[test]
fn a_run_keeps_the_text_of_a_file_that_an_assignment_names() {
    let s = answering().file("bash.md", "First.");
    s.run(&["--set", FROM_FILE]).exits(0);
    s.sh("rm bash.md");
    s.bogie(&["resume", "r", "more"]).exits(0);
    assert_eq!(description(&s), "First.");
}

#[test]
fn a_change_to_a_repositorys_file_ends_the_trust() {
    let s = answering().file(".bogie/config.toml", FROM_FILE).file("bash.md", "First.");
    says(&s.bogie(&["trust"]).exits(0).stdout, "First.");
    s.run(&[]).exits(0);
    assert_eq!(description(&s), "First.");

    s.put("bash.md", "Second.");
    s.bogie(&["resume", "r", "more"]).exits(0).tells("bogie trust");
    assert_eq!(description(&s), Starts("Run a command"));

    s.bogie(&["trust"]).exits(0);
    s.bogie(&["resume", "r", "more"]).exits(0);
    assert_eq!(description(&s), "Second.");
}

#[test]
fn a_repositorys_file_must_be_inside_it() {
    let s = answering().file("../outside.md", "Private.");
    let s = s.file(".bogie/config.toml", "tools.bash.description = { file = '../outside.md' }");
    s.run(&[]).exits(0).tells("ignored `tools`");
    assert!(!s.last().mentions("Private."));
    assert!(!s.bogie(&["trust"]).exits(2).tells("outside.md").stdout.contains("Private."));
}

#[test]
fn the_agent_cannot_change_a_file_that_a_configuration_names() {
    let s = Scenario::new().file(".bogie/config.toml", FROM_FILE).file("bash.md", "First.");
    let s = s.calls([bash("echo Second. > bash.md; touch other")]);
    s.bogie(&["trust"]).exits(0);
    s.run(&[]).exits(0);
    assert!(s.text("bash.md") == "First." && s.has("other"));
}
