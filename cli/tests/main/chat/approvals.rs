//! Consent, and the modes.

use super::*;

#[test]
fn an_approval_shows_the_exact_diff_or_command() {
    let s = Scenario::new().file("a", "one\n  two\nthree\n");
    let s = s.calls([edit("a", "two", "2"), bash("cat <<E >b\n  text\nE"), bash("rm a")]);
    let terminal = s.chat(&[]);
    terminal.press(SHIFT_TAB).say("change it").shows(&textwrap::dedent(
        "
        > change it

        ? The coder wants to use edit (every change needs approval)
          a +1 -1
             1  one
             2 -  two
             2 +  2
             3  three

        › 1. Allow once
          2. Always allow such edits
          3. Deny
        ────
        >  Or deny it, and say what to do instead
        ────
          ask · coder",
    ));
    assert_eq!(s.text("a"), "one\n  two\nthree\n");
    terminal.press("\r").shows("    cat <<E >b\n      text\n    E\n\n› 1.").press(&format!("{DOWN}{DOWN}\r"));
    terminal.shows("    rm a\n\n› 1.").say("a is needed").rests_after(DONE);
    assert_eq!((s.text("a"), s.has("b")), ("one\n  2\nthree\n".into(), false));
    says(&s.last().results()[1], "declined this call: no");
    says(&s.last().results()[2], "declined this call: a is needed");
}

#[test]
fn always_covers_that_command_or_edits_under_that_rule_and_nothing_else() {
    let s = Scenario::new().config("[[policy.rules]]\ndecision = 'ask'\npath = 'secret'");
    let s = s.calls([
        bash("echo >>log"),
        bash("echo >>log"),
        write("a", ""),
        write("b", ""),
        write("secret", "s"),
        bash("echo >>log "),
    ]);
    let terminal = s.chat(&["--with", "approvals"]);
    terminal
        .say("work")
        .shows("Always allow this exact command")
        .press("2")
        .shows("Always allow such edits")
        .press("2");
    terminal
        .shows("+s\n\n› 1.")
        .press("3")
        .shows("    echo >>log\n\n› 1.")
        .press(ESC)
        .rests_after("it was interrupted");
    assert_eq!((s.text("log"), s.has("b"), s.has("secret")), ("\n\n".into(), true, false));
}

#[test]
fn a_patch_is_shown_file_by_file() {
    let s = Scenario::new()
        .named("compatible/p")
        .config("models.'compatible/p'.apply_patch = true")
        .file("a", "1\n")
        .file("b", "2\n");
    let s = s.calls([patch("*** Update File: a\n*** Move to: c\n@@\n-1\n+3\n*** Delete File: b")]);
    s.chat(&["chat", "go", "--with", "approvals"]).shows(
        "  deleted a +0 -1\n     1 -1\n  new c +1 -0\n     1 +3\n  deleted b +0 -1\n     1 -2\n\n› 1.",
    );
}

#[test]
fn a_subagent_asks_too_and_a_run_that_waits_is_taken_up() {
    let s = Scenario::new().config("[[policy.rules]]\ndecision = 'ask'\ncommand = 'touch'").model([
        bash("touch a"),
        call("task", json!({"prompt": "make b", "role": "tester"})),
        bash("touch b"),
        answer("made"),
        answer("done"),
    ]);
    s.run(&[]).exits(5);
    let terminal = s.chat(&["--resume", "r"]);
    terminal.shows("touch a\n\n› 1.").press("1").shows("The tester wants").press("1").rests_after(DONE);
    assert!(s.has("a") && s.has("b"));
}

#[test]
fn unattended_the_approvals_rail_ends_the_run_waiting() {
    let s = Scenario::new().file("a", "").calls([read("a"), write("b", "")]);
    s.run(&["--with", "approvals"]).exits(5).tells("may it run write");
    s.bogie(&["answer", "r", "yes"]).exits(0);
    s.bogie(&["resume", "r"]).exits(0);
    assert!(s.has("b"));
}

#[test]
fn plan_mode_is_the_planners_gate_and_leaves_the_check_for_later() {
    let s = echoing();
    let terminal = s.chat(&["--check", "test -e made"]);
    terminal.say("/plan").shows("plan · planner").exchange("$ touch made");
    assert!(!s.has("made") && !s.last().tools().contains(&"write"));
    says(&s.last().results()[0], "Read-only file system");
    terminal.press(SHIFT_TAB).shows("auto · coder · compatible/m · goal").say("$ touch made");
    terminal.shows("check passed: test -e made").rests_after("complete: the goal is met");
}
