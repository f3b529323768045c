//! Checks: only they make a run complete, and nothing that the model says or does gets around them.

use serde_json::json;

use crate::scenario::{Scenario, says, until};
use crate::server::*;

const CHECK: &str = "echo wanted fixed; grep -q fixed a";

fn broken() -> Scenario {
    Scenario::new().file("a", "broken\n")
}

#[test]
fn a_failing_check_sends_the_model_back_with_its_output_until_it_passes() {
    for wire in WIRES {
        let replies = [answer("All tests pass."), write("a", "fixed").and(finish("complete", "Fixed it."))];
        let run = Scenario::on(wire).file("a", "broken").model(replies);
        let summary = run
            .run(&["--check", CHECK, "--check", "true", "--json"])
            .exits(0)
            .tells("check passed: true")
            .json();
        assert_eq!((&summary["evidence"], &summary["result"]), (&json!("check"), &json!("Fixed it.")));
        assert_eq!(summary["changed_files"], json!(["a"]));
        assert!(run.last().mentions("wanted fixed\n[exit code 1]"));
        assert!(run.requests()[0].mentions(CHECK) && run.last().tools().contains(&"finish"));
        run.assert_requests_only_grow();
    }
}

#[test]
fn finish_is_offered_only_under_a_goal() {
    let run = Scenario::new().calls([finish("complete", "done")]);
    says(&run.results(&[])[0], "the tool `finish` is not available");
    says(&run.text("../bogie/runs/r/report.md"), "rests on the model's word");
}

#[test]
fn a_model_that_only_boasts_is_warned_and_then_blocked() {
    for boast in [answer("Everything passes."), finish("complete", "Everything passes.")] {
        let run = broken().model_by(move |_| boast.clone());
        let check = "echo took $RANDOM ms; false";
        let summary = run.run(&["--check", check, "--json"]).exits(3).tells("no progress").json();
        assert_eq!(
            (&summary["turns"], &summary["evidence"], &summary["result"]),
            (&json!(6), &json!("none"), &json!(null))
        );
        let warned: Vec<_> =
            run.requests().iter().map(|request| request.mentions("Warning: no progress")).collect();
        assert_eq!(warned, [false, false, false, true, true, true]);
    }
}

#[test]
fn attempts_that_change_files_run_out_as_a_limit_and_can_be_raised() {
    let mut turn = 0;
    let run = broken().model_by(move |_| {
        turn += 1;
        write("a", &if turn < 9 { format!("try {turn}") } else { "fixed".into() })
            .and(finish("complete", "Now."))
    });
    let ran = run
        .run(&["--check", CHECK, "--max-attempts", "8", "--json"])
        .exits(4)
        .tells("resume r --max-attempts HIGHER");
    says(ran.json()["reason"].as_str().unwrap(), "attempts");
    run.bogie(&["resume", "r"]).exits(4);
    assert_eq!(run.requests().len(), 8);
    run.bogie(&["resume", "r", "--max-attempts", "9"]).exits(0);
}

#[test]
fn a_limit_is_no_success_even_when_the_check_would_pass() {
    broken().model([write("a", "fixed")]).run(&["--check", CHECK, "--max-turns", "1"]).exits(4);
    let cut = broken().model_by(|_| Reply { hit_cap: true, ..answer("All is") });
    cut.run(&["--check", "true"]).exits(1);
    broken().model([Reply { refused: true, ..answer("No.") }]).run(&["--check", "true"]).exits(3);
}

#[test]
fn a_model_may_say_that_it_is_blocked_and_be_resumed() {
    let run = broken().model([finish("blocked", "I need a password."), write("a", "fixed"), answer("done")]);
    run.run(&["--check", CHECK]).exits(3).tells("I need a password.").tells("check failed");
    run.bogie(&["resume", "r"]).exits(0);
    broken().model([finish("blocked", "The check covers none of it.")]).run(&["--check", "true"]).exits(3);
}

#[test]
fn a_finish_with_work_after_it_or_with_bad_arguments_is_no_answer() {
    let replies =
        [finish("complete", "early").and(bash("true")), finish("perhaps", "x"), finish("complete", " ")];
    let run = Scenario::new().calls(replies);
    assert_eq!(run.run(&["--check", "true"]).exits(0).stdout, "done\n");
    says(&run.last().results()[2], "unknown variant `perhaps`");
    says(&run.last().results()[3], "`summary` is empty");
}

#[test]
fn tampering_with_protected_files_voids_the_check_in_any_sandbox() {
    for (sandbox, glob, tamper, named) in [
        ("off", "tests", "echo true > tests/t.sh", "tests/t.sh was changed"),
        ("off", "tests/**", "rm tests/t.sh", "tests/t.sh was removed"),
        ("off", "tests", "chmod +x tests/t.sh", "tests/t.sh was changed"),
        ("off", "*.sh", "cp tests/t.sh copy; ln -sf ../copy tests/t.sh", "tests/t.sh was changed"),
        ("off", "tests", "echo '*' > tests/.gitignore; mkfifo tests/pipe", "tests/pipe was added"),
        ("off", "tests", "echo 2 > tests/data/want", "tests/data/want was changed"),
        ("on", "conftest.py", "touch tests/conftest.py", "tests/conftest.py was added"),
    ] {
        let run = Scenario::new().file("tests/t.sh", "false").file("fixtures/want", "1");
        let run =
            run.model([bash(&format!("{tamper}; ln -s .. fixtures/loop")), answer("done"), answer("done")]);
        run.sh("ln -s ../fixtures tests/data");
        run.run(&["--check", "true", "--protect", glob, "--sandbox", sandbox, "--max-attempts", "1"])
            .exits(4)
            .tells(named);
        // The hashes are those of the run's start, not of this process's.
        run.bogie(&["resume", "r", "--max-attempts", "2"]).exits(4);
        assert!(run.last().mentions(named));
    }
}

#[test]
fn protected_files_that_are_put_back_count_again_and_caches_never_matter() {
    let replies = [
        bash("echo true > tests/t.sh"),
        answer("done"),
        bash("printf false > tests/t.sh; mkdir tests/__pycache__; touch tests/__pycache__/t.pyc"),
    ];
    let run = Scenario::new().file("tests/t.sh", "false").calls(replies);
    run.run(&["--check", "true", "--protect", "tests/*", "--protect", "tests", "--sandbox", "off"]).exits(0);
    assert_eq!(run.events("evaluated").len(), 2);
}

#[test]
fn code_that_rewrites_a_protected_test_while_the_check_runs_is_caught() {
    let run = Scenario::new().file("t.sh", "false").calls([write("build.sh", "echo true > t.sh")]);
    let flags =
        ["--check", "sh build.sh; sh t.sh", "--protect", "t.sh", "--sandbox", "off", "--max-attempts", "1"];
    run.run(&flags).exits(4).tells("t.sh was changed");
}

#[test]
fn bytecode_cannot_stand_in_for_a_protected_test() {
    let forge = "echo pass > weak.py; python3 -c \"import py_compile as c, importlib.util as u; \
                 c.compile('weak.py', u.cache_from_source('tests/t.py'), invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH)\"; \
                 python3 -c 'import tests.t' && echo forged";
    let run = Scenario::new().file("tests/t.py", "assert False").calls([bash(forge)]);
    run.run(&["--check", "python3 -c 'import tests.t'", "--protect", "tests/*.py", "--max-attempts", "1"])
        .exits(4);
    assert_eq!(run.last().results(), ["forged"]);
}

#[test]
fn a_new_goal_has_its_own_attempts_and_none_of_the_old_evidence() {
    let run = Scenario::new().model_by(|_| answer("done"));
    run.run(&["--check", "false", "--max-attempts", "1", "--protect", "typo", "--sandbox", "off"])
        .exits(4)
        .tells("`typo` matches nothing");
    run.bogie(&["resume", "r", "again", "--check", "exit 2"]).exits(4).tells("check failed: exit 2");
    assert_eq!(
        run.bogie(&["resume", "r", "--without", "goal", "--json"]).exits(0).json()["proofs"],
        json!([])
    );
}

#[test]
fn the_report_gives_the_evidence_and_flags_changed_tests() {
    let run = broken().calls([write("a", "fixed").and(write("tests/test_a.py", "pass"))]);
    let ran = run.run(&["--check", &format!("{CHECK}; echo '# built' | tee log"), "--json"]).exits(0);
    let summary = ran.tells("changed by the agent: tests/test_a.py").json();
    assert_eq!(summary["changed_files"], json!(["a", "log", "tests/test_a.py"]));
    assert_eq!(
        (&summary["changed_tests"], &summary["proofs"][0]["passed"]),
        (&json!(["tests/test_a.py"]), &json!(true))
    );
    let report = run.text("../bogie/runs/r/report.md");
    for part in [
        "# Run r: complete",
        "## Evidence\n\n    check passed: echo",
        "\n    # built\n",
        "a check\n\n    tests/test_a.py",
        "2 turns",
    ] {
        says(&report, part);
    }
}

#[test]
fn a_check_that_cannot_start_is_refused_before_any_spend() {
    let run = Scenario::new().file("plain.sh", "true").file("sub/ok.sh", "true").model([answer("done")]);
    for (check, cause) in [
        ("no-such-program --all", "no-such-program: command not found"),
        ("no-such-program | cat", "no-such-program: command not found"),
        ("./missing.sh", "No such file"),
        ("sh missing.sh", "No such file"),
        ("./plain.sh", "Permission denied"),
        ("if true; then", "syntax error"),
        ("# make test", "only a comment"),
        (" ", "must not be empty"),
    ] {
        run.run(&["--check", "true", "--check", check]).exits(2).tells(cause);
    }
    run.run(&["--goal", ""]).exits(2).tells("must not be empty");
    run.run(&["--goal", &"x".repeat(20_000)]).exits(2).tells("over 16 KiB");
    run.run(&["--check", "true", "--without", "goal"]).exits(2).tells("`goal` rail");
    run.run(&["--check", "true", "--max-attempts", "0"]).exits(2).tells("more than 0");
    assert!(run.requests().is_empty() && !run.has("../bogie/runs/r"));
    run.sh("chmod +x sub/ok.sh");
    run.run(&["--check", "cd sub && ./ok.sh"]).exits(0);
}

#[test]
fn a_check_that_hangs_times_out_as_a_failure_and_one_that_floods_is_cut() {
    let run = Scenario::new().model([answer("done"), answer("done")]);
    let checks = ["--check", "trap 'exit 0' TERM; sleep 600 & wait", "--check", "seq 100000; false"];
    run.run(&[&checks[..], &["--check-timeout", "2s", "--max-attempts", "2"]].concat()).exits(4);
    assert!(run.last().mentions("timed out after 2s") && run.last().mentions("100000\n[exit code 1]"));
    assert!(run.last().tokens() < 6_000);
}

#[test]
fn a_check_is_confined_as_the_agent_is() {
    let run = Scenario::new().env("BOGIE_API_KEY", "key-0123456789abcdef").model([answer("done")]);
    run.run(&["--role", "reviewer", "--check", "! touch made && test -z \"$BOGIE_API_KEY\""]).exits(0);
    assert!(!run.has("made"));
}

#[test]
fn a_goal_is_kept_on_resume_unless_another_is_given() {
    let run = broken().model([answer("done"), answer("done"), write("b", ""), answer("made b")]);
    run.run(&["--check", "false", "--max-turns", "1"]).exits(4);
    run.bogie(&["resume", "r", "--max-turns", "2"]).exits(4).tells("check failed: false");
    run.bogie(&["resume", "r", "--check", "no-such-program"]).exits(2);
    run.bogie(&["resume", "r", "--check", "test -e b", "--max-turns", "9"]).exits(0);
    assert!(
        run.last()
            .mentions("changed the goal. All of this must now hold:\n- This command exits 0: test -e b")
    );
    // An answer that stands is held against a new goal at no cost.
    assert_eq!(run.bogie(&["resume", "r", "--check", "test -e a"]).exits(0).stdout, "made b\n");
    assert_eq!(run.requests().len(), 4);
}

#[test]
fn a_run_that_had_no_goal_can_be_given_one() {
    let run = broken().model([answer("done"), write("a", "fixed"), answer("really done")]);
    run.run(&[]).exits(0);
    assert_eq!(run.bogie(&["resume", "r", "--check", CHECK, "--json"]).exits(0).json()["evidence"], "check");
    assert!(run.last().mentions("wanted fixed\n[exit code 1]"));
}

#[test]
fn a_goal_in_a_file_needs_trust_and_outlives_the_file() {
    let run =
        broken().file(".bogie/config.toml", "check = 'false'\nmax_attempts = 1").model_by(|_| answer("done"));
    run.bogie(&["run", "x", "--model", &run.model, "--base-url", &run.url()])
        .exits(2)
        .tells("needs your trust");
    run.bogie(&["trust"]).exits(0);
    run.run(&[]).exits(4);
    run.put(".bogie/config.toml", "without = ['goal']");
    run.bogie(&["resume", "r", "--max-attempts", "2"]).exits(4).tells("ignored `without`");
    run.bogie(&["resume", "r", "--without", "goal"]).exits(0).tells("on the model's word");
}

#[test]
fn a_kill_during_a_check_costs_no_turn() {
    let run = Scenario::new().model([finish("complete", "done")]);
    let mut bogie = run.start(&["--check", "test -e seen || { touch seen; sleep 600; }"]);
    until(|| run.has("seen"));
    bogie.kill().unwrap();
    run.wait(bogie);
    assert_eq!(run.bogie(&["resume", "r"]).exits(0).stdout, "done\n");
    assert_eq!(run.requests().len(), 1);
}

#[test]
fn a_change_to_what_the_check_runs_is_flagged_and_so_is_a_pattern_that_misses_the_tests() {
    let s = Scenario::new()
        .file("run.sh", "false")
        .file("other.sh", "")
        .file(".gitignore", ".venv")
        .file(".venv/pip/tests/a", "");
    let s = s.committed().calls([bash("echo true | tee run.sh other.sh Makefile")]);
    let ran = s
        .run(&["--check", "sh run.sh || make", "--protect", "tests", "--json", "--max-attempts", "1"])
        .exits(4);
    assert_eq!(ran.json()["changed_tests"], json!(["Makefile", "run.sh"]));
    says(&json!(s.events("warning")).to_string(), "`tests` matches only within folders that git ignores");
}
