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
    terminal.shows("    rm a\n\n› 1.").say("2 tests need a").rests_after(DONE);
    assert_eq!((s.text("a"), s.has("b")), ("one\n  2\nthree\n".into(), false));
    says(&s.last().results()[1], "declined this call: no");
    says(&s.last().results()[2], "declined this call: 2 tests need a");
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
        .say("2")
        .shows("Always allow such edits")
        .say("2");
    terminal
        .shows("+s\n\n› 1.")
        .say("3")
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
    terminal.shows("touch a\n\n› 1.").say("1").shows("The tester subagent wants").say("1").rests_after(DONE);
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
    terminal.say("/plan").shows("plan · planner").plan("$ touch made");
    assert!(!s.has("made") && !s.last().tools().contains(&"write"));
    says(&s.last().results()[0], "Read-only file system");
    terminal.press(SHIFT_TAB).shows("auto · coder · compatible/m · goal").say("$ touch made");
    terminal.shows("check passed: test -e made").rests_after("complete: the goal is met");
}

#[test]
fn a_check_that_cannot_start_is_refused_when_planning_ends() {
    let s = echoing();
    let terminal = s.chat(&["--check", "# nothing"]);
    terminal.say("/plan").shows("plan · planner").plan("plan it");
    terminal.press(SHIFT_TAB).shows("auto · coder").say("go").shows("is only a comment");
}

#[test]
fn always_for_one_rule_does_not_cover_a_patch_that_meets_another_too() {
    let rules = "models.'compatible/m'.apply_patch = true
        policy.rules = [{ decision = 'ask', path = 'docs' }, { decision = 'ask', path = 'secret' }]";
    let s = Scenario::new().config(rules).calls([
        patch("*** Add File: docs/a\n+a\0b"),
        patch("*** Add File: docs/b\n+b\n*** Add File: secret\n+s"),
    ]);
    s.chat(&["chat", "go"]).shows("+a\\u{0}b\n\n› 1.").say("2").shows("+s\n\n› 1.");
    assert!(s.has("docs/a") && !s.has("secret"));
}

#[test]
fn asking_passes_to_subagents_and_to_a_new_conversation() {
    let s = Scenario::new().file("../bogie/roles/wary.md", "---\nrails: [shell, task, approvals]\n---\n");
    let s =
        s.model([answer("hello"), call("task", json!({"prompt": "go", "role": "tester"})), bash("touch a")]);
    s.run(&["--role", "wary"]).exits(0);
    s.chat(&["-c"]).say("/new").say("go").shows("Allow once").say("1").shows("    touch a\n\n› 1.");
    assert!(!s.has("a"));
}

#[test]
fn a_run_that_began_as_a_plan_keeps_its_check_and_planning_ends_background_jobs() {
    let s = echoing();
    s.chat(&["--check", "false", "--role", "planner", "--max-attempts", "1"]).plan("plan it");
    let terminal = s.chat(&["-c"]);
    terminal
        .press(SHIFT_TAB)
        .say("$ flock held sleep 600 &")
        .shows("check failed: false")
        .rests_after("(--max-attempts)");
    until(|| s.sh("flock -n held echo free || true").is_empty());
    terminal.say("/plan");
    s.sh("flock -w 100 held true");
}

#[test]
fn a_file_that_appears_between_messages_is_hidden_too() {
    let s = echoing().config("sandbox.hide = ['.env']");
    let terminal = s.chat(&[]);
    terminal.exchange("$ true");
    s.put(".env", "a secret");
    terminal.exchange("$ cat .env");
    assert!(!s.last().mentions("a secret"));
}

#[test]
fn plain_reads_are_not_asked_about_and_always_covers_a_prefix() {
    let s = Scenario::new().committed().calls([
        bash("git status && ls | head"),
        bash("git tag a"),
        bash("git tag b; git log -1"),
        bash("git tag c && git branch d"),
    ]);
    let terminal = s.chat(&["chat", "go", "--with", "approvals"]);
    terminal.shows("git tag a\n\n› 1. Allow once\n  2. Always allow `git tag …`\n").say("2");
    terminal.shows("Always allow `git branch …` and `git tag …`").say("3").rests_after(DONE);
    assert_eq!(s.sh("git tag"), "a\nb\n");
}

#[test]
fn an_imported_ask_rule_asks_in_a_chat() {
    let s = Scenario::new()
        .file(".claude/settings.json", r#"{"permissions": {"ask": ["Bash(touch:*)"]}}"#)
        .calls([bash("touch a")]);
    s.chat(&["chat", "go"]).shows("(`Bash(touch:*)` in").shows("touch a\n\n› 1.").say("1").rests_after(DONE);
    assert!(s.has("a"));
}

#[test]
fn a_plan_is_revised_and_then_approved_and_carried_out() {
    let s = Scenario::new().calls([answer("Plan one."), answer("Plan two."), write("a", "")]);
    let terminal = s.chat(&[]);
    terminal.say("/plan make a").shows(&format!("Plan one.\n\n{PLANNED}")).say("shorter");
    terminal
        .shows(&format!("Plan two.\n\n{PLANNED}"))
        .press("\r")
        .rests_after(&format!("done\n\n{DONE}"))
        .shows("auto · coder");
    assert!(s.has("a") && s.last().mentions("Plan two.") && s.last().prompt().contains("approved"));
}
