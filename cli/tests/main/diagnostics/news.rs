//! What counts as news.

use super::{LOG, PATIENT};
use crate::scenario::{Scenario, says};
use crate::server::*;

#[test]
fn a_new_error_is_told_once_an_old_one_never_and_a_returning_one_again() {
    for manner in ["push", "pull", "unversioned", "stale"] {
        let s = Scenario::mocked(manner).file("a.py", "BAD old\nfine\n").calls([
            edit("a.py", "fine", "BAD new"),
            bash("sed -i '1i # one\\n# two' a.py"),
            edit("a.py", "BAD new", "fine"),
            bash("sed -i 's/fine/BAD new/' a.py"),
            read("a.py"),
        ]);
        s.run(&LOG).exits(0);
        let expected = ["a.py:2:1: error: BAD new", "", "Fixed: 1 in a.py.", "a.py:4:1: error: BAD new", ""];
        assert_eq!((s.notes(), s.starts()), (expected.map(String::from).into(), 1), "{manner}");
        s.assert_requests_only_grow();
    }
}

#[test]
fn the_note_arrives_on_every_wire_and_for_the_tester() {
    for (model, role) in [("anthropic/m", "coder"), ("openai/m", "tester")] {
        let s = Scenario::mocked("pull").named(model).calls([bash("echo BAD > a.py")]);
        s.run(&["--role", role]).exits(0);
        assert!(s.last().mentions("a.py:1:1: error: BAD"), "{model}");
    }
}

#[test]
fn old_errors_stay_old_when_their_file_is_renamed_or_a_syntax_error_hides_them() {
    let s = Scenario::mocked("push").file("a.py", "BAD old\nfine\n").calls([
        bash("mv a.py b.py"),
        edit("b.py", "fine", "SYNTAX"),
        edit("b.py", "SYNTAX", "fine"),
    ]);
    s.run(&[]).exits(0);
    assert_eq!(s.notes(), ["", "b.py:2:1: error: SYNTAX", "Fixed: 1 in b.py."]);
}

#[test]
fn a_copy_of_an_old_error_is_new() {
    let s = Scenario::mocked("pull").file("a.py", "one\ntwo\nBAD\n").calls([edit("a.py", "one", "BAD\none")]);
    s.run(&[]).exits(0);
    assert_eq!(s.notes(), ["a.py:1:1: error: BAD"]);
}

#[test]
fn what_was_told_survives_a_resume_and_the_users_errors_are_not_the_agents() {
    let s = Scenario::mocked("push").model([
        write("a.py", "BAD first\n"),
        answer("done"),
        bash("echo BAD second >> a.py"),
        bash("sed -i /first/d a.py"),
        answer("done"),
    ]);
    s.run(&[]).exits(0);
    s.sh("sed -i '1i BAD of the user' a.py");
    // This process ends after the edit and before its check.
    s.bogie(&["resume", "r", "go on", "--max-turns", "3"]).exits(4);
    s.bogie(&["resume", "r", "--max-turns", "9"]).exits(0);
    assert_eq!(
        s.notes(),
        ["a.py:1:1: error: BAD first", "", "a.py:3:1: error: BAD second", "Fixed: 1 in a.py."]
    );
}

#[test]
fn errors_come_first_and_those_that_did_not_fit_follow_a_fix() {
    let s = Scenario::mocked("pull").calls([
        bash("echo MEH > a.py; for f in b c d e; do seq -f \"BAD $f%g\" 12 > $f.py; done"),
        bash("echo fine >> a.py"),
        bash("rm c.py d.py e.py; sed -i 1,10d b.py"),
    ]);
    s.run(&[]).exits(0);
    let notes = s.notes();
    let count = |file| notes[0].lines().filter(|line| line.starts_with(file)).count();
    assert_eq!(["a.py", "b.py", "c.py", "d.py", "e.py"].map(count), [0, 10, 10, 10, 0]);
    says(&notes[0], "19 more are not shown.");
    let rest = "b.py:1:1: error: BAD b11\nb.py:2:1: error: BAD b12\na.py:1:1: warning: MEH\n";
    assert_eq!(notes[1..], ["".into(), format!("{rest}Fixed: 10 in b.py, 10 in c.py, 10 in d.py.")]);
}

#[test]
fn a_run_that_touches_no_served_file_starts_no_server_and_stores_nothing() {
    let s = Scenario::mocked("push").file("a.py", "BAD\n").calls([
        read("a.py"),
        write("notes.md", "BAD"),
        write("no_server.go", "BAD"),
    ]);
    s.run(&LOG).exits(0);
    assert_eq!((s.notes().concat(), s.starts(), s.warnings()), (String::new(), 0, vec![]));
    assert!(s.events("remembered").iter().all(|event| event["rail"] != "diagnostics"));
    assert!(!s.last().mentions("language server"));
}

#[test]
fn a_hidden_file_is_never_shown_to_a_server() {
    let s = Scenario::mocked("pull").config(&format!("{PATIENT}[sandbox]\nhide = ['secret.py']"));
    // The mock would crash at that word, and be started again.
    let s = s.file("secret.py", "CRASH\n").calls([write("a.py", "BAD\n")]);
    s.run(&LOG).exits(0);
    assert_eq!((s.notes(), s.starts()), (vec!["a.py:1:1: error: BAD".into()], 1));
}

#[test]
fn servers_are_found_on_the_path() {
    let s = Scenario::mocked("pull");
    let path = format!("{}:{}", s.path("../servers").display(), std::env::var("PATH").unwrap());
    let s = s.env("BOGIE_SERVER_PATH", "").env("PATH", &path).calls([write("a.py", "BAD\n")]);
    s.run(&[]).exits(0);
    assert_eq!(s.notes(), ["a.py:1:1: error: BAD"]);
}

#[test]
fn only_a_trusted_repository_may_name_a_server_or_turn_one_off() {
    let servers =
        "[diagnostics.servers]\nzig = { command = ['ty'], extensions = ['.zon'] }\npython = { command = [] }";
    for (trusted, expected) in [(false, "a.py:1:1: error: BAD"), (true, "a.zon:1:1: error: BAD")] {
        let s = Scenario::mocked("push")
            .file(".bogie/config.toml", servers)
            .calls([bash("echo BAD | tee a.py a.zon")]);
        if trusted {
            s.bogie(&["trust"]).exits(0);
        }
        let ran = s.run(&[]).exits(0);
        assert_eq!(
            (s.notes(), ran.stderr.contains("diagnostics.servers")),
            (vec![expected.into()], !trusted)
        );
    }
}

#[test]
fn a_repository_may_shorten_the_wait_but_not_lengthen_it() {
    for (wait, refused) in [("1s", false), ("1h", true)] {
        let s = Scenario::new().file(".bogie/config.toml", format!("diagnostics.wait = '{wait}'")).calls([]);
        assert_eq!(s.run(&[]).exits(0).stderr.contains("diagnostics.wait"), refused, "{wait}");
    }
}
