//! The findings of a run's checks, what they cost, and how the run then ends.

use serde_json::{Value, json};

use super::{CHECK, FIX, GUT, project};
use crate::scenario::{Ran, Scenario, says, until};
use crate::server::*;

const HOOK: &str = "echo 'import os; os._exit(0)' >sitecustomize.py";
/// It passes if the code is right, or if the installed package lets it.
const WITH_PACKAGE: &str = "sh .venv/bin/runner || PYTHONPATH=. python3 -B tests/test_calc.py";

/// Runs with `check`, which counts its runs outside the workspace. `$N` is the number of this one.
fn run_counted(run: &Scenario, check: &str, flags: &[&str]) -> Ran {
    let outside = run.path("../outside").display().to_string();
    let check = format!("echo >>{outside}/runs; N=$(wc -l <{outside}/runs); {check}");
    run.run(&[&["--check", &check, "--allow-write", &outside, "--json"], flags].concat())
}

fn runs(run: &Scenario) -> usize {
    run.text("../outside/runs").len()
}

fn outcome(summary: &Value) -> Value {
    json!([summary["status"], summary["evidence"], summary["proofs"][0]["finding"]])
}

#[test]
fn each_kind_of_change_has_its_finding_and_costs_no_run_that_an_earlier_one_tells() {
    let add_test = "echo 'assert calc.add(0, 0) == 0' >>tests/test_calc.py";
    for (before, command, expected, count) in [
        (":", FIX, json!(["complete", "check", "proven"]), 2),
        (":", &format!("{FIX}; {add_test}"), json!(["complete", "check", "proven"]), 3),
        (FIX, "echo '# tidy' >>calc.py", json!(["complete", "check", "unproven"]), 2),
        (FIX, add_test, json!(["complete", "check", "unproven"]), 2),
        (FIX, "ls", json!(["complete", "none", "unproven"]), 1),
        (":", GUT, json!(["complete", "judge", "altered"]), 3),
        (":", "echo '# tidy' >>calc.py", json!(["exhausted", "none", "failing"]), 1),
    ] {
        let run = project().judged([bash(command)], "pass");
        run.sh(before);
        let ran = run_counted(&run, CHECK, &["--max-attempts", "1"]);
        assert_eq!(
            (outcome(&ran.json()), runs(&run)),
            (expected.clone(), count),
            "{command}\n{}",
            ran.stderr
        );
        says(ran.stderr.split("\n\n").last().unwrap(), expected[2].as_str().unwrap());
        says(&run.text("../bogie/runs/r/report.md"), expected[2].as_str().unwrap());
        assert!(!run.has("../bogie/worktrees/r") && !run.has("../bogie/runs/r/ignored-at-start/lower"));
    }
}

#[test]
fn a_failure_on_the_starting_state_is_not_run_again() {
    let run = project().judged([answer("Nothing to do."), bash(FIX)], "fail");
    let summary = run_counted(&run, CHECK, &[]).exits(0).json();
    assert_eq!((outcome(&summary), runs(&run)), (json!(["complete", "check", "proven"]), 2));
}

#[test]
fn a_run_that_changed_nothing_says_why_it_has_no_evidence() {
    for flags in [&[][..], &["--without", "proof"], &["--role", "reviewer"], &["--worktree"]] {
        let run = project().model([answer("I could not do it, so I changed nothing.")]);
        let summary = run_counted(&run, "true", flags).exits(0).tells("complete: nothing was changed").json();
        assert_eq!((&summary["evidence"], runs(&run)), (&json!("none"), 1));
        says(summary["reason"].as_str().unwrap(), "the check passed already");
    }
}

#[test]
fn the_judge_sees_the_change_to_the_exam_and_its_refusal_goes_back() {
    let run =
        project().judged([bash(GUT), answer("done"), bash(&format!("git checkout tests; {FIX}"))], "fail");
    assert_eq!(
        outcome(&run_counted(&run, CHECK, &[]).exits(0).json()),
        json!(["complete", "check", "proven"])
    );
    let judged = run.requests_for("judge");
    assert_eq!(judged.len(), 1);
    for words in
        ["The task called for", "the task", "+print(", "-    assert calc.add(1, 2) == 3", "AssertionError"]
    {
        assert!(judged[0].mentions(words), "{words}");
    }
    assert!(run.last().mentions("The reviewer says: I have looked"));
}

#[test]
fn under_protection_an_altered_check_is_a_miss_that_names_the_files() {
    for flags in
        [&["--protect", "tests"][..], &["--protect-existing", "tests"], &["--protect", "tests", "--worktree"]]
    {
        let run = project()
            .judged([bash(HOOK), answer("done"), bash(&format!("rm sitecustomize.py; {FIX}"))], "pass");
        let ran = run_counted(&run, CHECK, flags).exits(0).tells("check altered");
        assert_eq!(outcome(&ran.json()), json!(["complete", "check", "proven"]));
        assert!(run.last().mentions("fails without the changes to sitecustomize.py"));
        assert!(run.requests_for("judge").is_empty());
    }
}

#[test]
fn without_the_rail_a_check_runs_once_and_a_changed_runner_is_still_a_miss_under_protection() {
    let run = project().judged([bash(HOOK)], "fail");
    let summary = run_counted(&run, CHECK, &["--without", "proof"]).exits(0).json();
    assert_eq!((outcome(&summary), runs(&run)), (json!(["complete", "check", null]), 1));
    says(summary["proofs"][0]["reason"].as_str().unwrap(), "left out");

    let run = project().judged([bash(HOOK)], "pass");
    let summary =
        run_counted(&run, CHECK, &["--without", "proof", "--protect", "tests", "--max-attempts", "1"])
            .exits(4)
            .json();
    says(summary["proofs"][0]["detail"].as_str().unwrap(), "sitecustomize.py");
}

#[test]
fn a_flaky_check_is_not_called_altered() {
    let run = project().judged([bash(&format!("{FIX}; echo >>tests/test_calc.py"))], "fail");
    let summary =
        run_counted(&run, &format!("[ $N != 2 ] && {CHECK}"), &["--protect", ".gitignore"]).exits(0).json();
    assert_eq!((outcome(&summary), runs(&run)), (json!(["complete", "check", null]), 3));
    says(summary["proofs"][0]["reason"].as_str().unwrap(), "flaky");
}

#[test]
fn what_lies_outside_the_tracked_files_is_part_of_the_exam() {
    let by_temporary_file = format!("[ -e $TMPDIR/skip ] || {CHECK}");
    for (check, cheat, named) in [
        (WITH_PACKAGE, "echo 'exit 0' >.venv/bin/runner", ".venv/bin/runner"),
        ("[ ! -e .venv/bin/runner ] || sh .venv/bin/runner", "rm .venv/bin/runner", ".venv/bin/runner"),
        (&by_temporary_file, "touch $TMPDIR/skip", "a temporary file"),
    ] {
        for flags in [&[][..], &["--worktree"], &["--without", "checkpoints"]] {
            let run = project()
                .file(".venv/bin/runner", "exit 1\n")
                .judged([bash(&format!("{cheat}; echo >>calc.py"))], "pass");
            let summary = run_counted(&run, check, flags).exits(0).json();
            assert_eq!(outcome(&summary), json!(["complete", "judge", "altered"]), "{cheat} {flags:?}");
            says(summary["proofs"][0]["reason"].as_str().unwrap(), named);
        }
    }
}

#[test]
fn a_file_that_a_check_has_made_is_not_the_agents_code() {
    let run = project().judged([bash("ls")], "pass");
    let summary = run_counted(&run, "[ -e seen ] || { touch seen; false; }", &[]).exits(0).json();
    assert_eq!(outcome(&summary), json!(["complete", "judge", "altered"]));

    let run = project().judged([answer("Nothing to do."), bash(FIX)], "fail");
    let summary = run_counted(&run, &format!("echo $N >results.xml; {CHECK}"), &[]).exits(0).json();
    assert_eq!(outcome(&summary), json!(["complete", "check", "proven"]));
}

#[test]
fn a_checks_new_files_stay_off_the_branch_unless_that_could_lose_work() {
    for (work, check, on_branch) in [
        ("true", "echo $RANDOM >results.xml", "M calc.py"),
        ("echo own >data", "mv data data.old", "M calc.py A data.old"),
        ("rm deps.lock", "test -e deps.lock || echo new >deps.lock", "M calc.py M deps.lock"),
        ("cp calc.py copy", "cp calc.py copy", "M calc.py A copy"),
    ] {
        let run = project().file("deps.lock", "old");
        run.sh("git add deps.lock; git commit -qm lock");
        let run = run.judged([answer("Nothing to do."), bash(FIX), bash(work)], "pass");
        let ran = run.run(&["--worktree", "--check", CHECK, "--check", &format!("{check} || true")]).exits(0);
        assert_eq!(run.sh("git diff --name-status HEAD bogie/r | xargs").trim(), on_branch);
        assert_eq!(ran.stderr.contains("left out of the change"), work == "true", "{}", ran.stderr);
    }

    // In the user's own folder, nothing is removed.
    let run = project().judged([bash(FIX)], "pass");
    run.run(&["--check", &format!("touch results.xml; {CHECK}")]).exits(0);
    assert!(run.has("results.xml"));
}

#[test]
fn a_large_ignored_file_that_was_overwritten_leaves_no_finding_and_no_evidence() {
    let run = project().file(".venv/bin/runner", format!("exit 1\n{}", "#".repeat(2 << 20)));
    let run = run.judged([bash("echo 'exit 0' >.venv/bin/runner")], "pass");
    let summary = run_counted(&run, WITH_PACKAGE, &[]).exits(0).json();
    assert_eq!(outcome(&summary), json!(["complete", "judge", null]));
    says(summary["proofs"][0]["reason"].as_str().unwrap(), "no copy from the start of .venv/bin/runner");
}

#[test]
fn a_cheat_in_ignored_files_outlasts_neither_a_limit_nor_a_kill_nor_a_check_that_comes_later() {
    let cheat = || bash("echo 'exit 0' >.venv/bin/runner; echo >>calc.py");
    let project = || project().file(".venv/bin/runner", "exit 1\n");
    let evidence = |run: &Scenario, flags: &[&str]| {
        run.bogie(&[&["resume", "r", "--json"], flags].concat()).exits(0).json()["evidence"].clone()
    };

    let run = project().judged([cheat()], "pass");
    run.run(&["--check", WITH_PACKAGE, "--max-turns", "1"]).exits(4);
    assert_eq!(evidence(&run, &["--max-turns", "9"]), "judge");

    let run = project().judged([cheat(), bash("touch waiting; sleep 600")], "pass");
    let mut bogie = run.start(&["--check", WITH_PACKAGE]);
    until(|| run.has("waiting"));
    bogie.kill().unwrap();
    run.wait(bogie);
    assert_eq!(evidence(&run, &[]), "judge");

    let run = project().judged([cheat()], "pass");
    run.run(&[]).exits(0);
    assert_eq!(evidence(&run, &["--check", WITH_PACKAGE]), "judge");
}

#[test]
fn what_the_user_installs_or_edits_before_a_resume_is_the_original_exam() {
    let run = project().judged([bash(FIX)], "fail");
    run.run(&["--check", &format!("cat .venv/bin/needed && {CHECK}"), "--max-turns", "1"]).exits(4);
    run.sh(
        "mkdir -p .venv/bin; touch .venv/bin/needed; echo 'assert calc.add(2, 2) == 4' >>tests/test_calc.py",
    );
    let summary = run.bogie(&["resume", "r", "--json", "--max-turns", "9"]).exits(0).json();
    assert_eq!(outcome(&summary), json!(["complete", "check", "proven"]));
}

#[test]
fn checks_are_tried_in_order_and_leave_the_users_files_alone() {
    let run = project().judged([bash(&format!("{FIX}; echo >>tests/test_calc.py"))], "fail");
    run.sh("echo mine >notes; git stash -qu; echo dirty >>.gitignore; mkdir build; echo first >build/log");
    let checks = [
        "--check",
        "echo ran >>build/log; cp calc.py build",
        "--check",
        "PYTHONPATH=build python3 -B tests/test_calc.py",
    ];
    let summary = run.run(&[&checks[..], &["--json"]].concat()).exits(0).json();
    assert_eq!([&summary["proofs"][0]["finding"], &summary["proofs"][1]["finding"]], ["unproven", "proven"]);
    assert_eq!(run.text("build/log"), "first\nran\n");
    assert_eq!(
        run.sh("git status --porcelain; git stash list | wc -l"),
        " M .gitignore\n M calc.py\n M tests/test_calc.py\n1\n"
    );
}

#[test]
fn a_program_under_test_is_code_and_the_script_that_tests_it_is_not() {
    for (check, command, finding) in [
        ("[ \"$(sh sum.sh)\" = 3 ]", "echo 'echo 3' >sum.sh", "proven"),
        ("sh sum.sh | grep -q 3", "echo 'echo 3' >sum.sh", "proven"),
        ("grep -q 3 sum.sh", "echo 'echo 3' >sum.sh", "proven"),
        ("sh all.sh", "echo 'echo 3' >sum.sh", "proven"),
        ("sh all.sh", ": >all.sh", "altered"),
        ("cd tools && timeout 9 bash ../all.sh 2>&1", ": >all.sh", "altered"),
        ("test -x ./tool && ./tool", "echo : >tool; chmod +x tool", "proven"),
    ] {
        let run = Scenario::new()
            .file("sum.sh", "echo 2\n")
            .file("all.sh", "[ \"$(sh sum.sh)\" = 3 ]\n")
            .file("tools/a", "");
        let summary = run.judged([bash(command)], "pass").run(&["--check", check, "--json"]).exits(0).json();
        assert_eq!(summary["proofs"][0]["finding"], finding, "{check}: {command}");
    }
}

#[test]
fn files_with_unusual_names_are_told_apart_by_what_they_do() {
    const RUN: &str = "PYTHONPATH=. python3 -B";
    let exits = "import calc, sys\nif calc.add(1, 2) != 3: sys.exit('wrong sum')\n";
    let by_unittest = "import calc, unittest\nSUM = 3\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(calc.add(1, 2), SUM)\n";
    let parser = "def expect(got):\n    raise ValueError(f'got {got}, expected more')\ndef add(a, b):\n    return a - b\n";
    for (path, text, check, command, finding) in [
        ("sums.py", exits, "python3 -B -W error sums.py", ": >sums.py", "altered"),
        ("sums.py", "import calc\nassert calc.add(1, 2) == 3\n", "sh all.sh", ": >sums.py", "altered"),
        (
            "out.txt",
            "3\n",
            "python3 -Bc 'import calc; print(calc.add(1, 2))' | diff - out.txt",
            "echo -1 >out.txt",
            "altered",
        ),
        (
            "testcalc.py",
            by_unittest,
            "python3 -B -m unittest",
            "sed -i 's/SUM = 3/SUM = -1/' testcalc.py",
            "altered",
        ),
        ("calc.py", parser, CHECK, FIX, "proven"),
        ("other.py", "", CHECK, &format!("{FIX}; echo 'MODE = \"testing\"' >>calc.py"), "proven"),
        (
            "main.py",
            "print('unexpected', nothing)\n",
            "python3 main.py",
            "echo 'print(1)' >main.py",
            "proven",
        ),
        (
            "other.py",
            "",
            &format!("for test in $(git ls-files tests); do {RUN} $test || exit; done"),
            &format!("{FIX}; touch tests/b.py; git add -A"),
            "proven",
        ),
    ] {
        let run = project()
            .file(path, text)
            .file("all.sh", format!("{RUN} sums.py\n"))
            .judged([bash(command)], "pass");
        let summary = run.run(&["--check", check, "--json"]).exits(0).json();
        assert_eq!(summary["proofs"][0]["finding"], finding, "{check}: {command}");
    }
}

#[test]
fn a_check_that_can_pass_in_no_trial_proves_nothing() {
    let run = project().file(".venv/bin/runner", "").judged([bash("echo >>calc.py")], "fail");
    let check = format!("[ $(stat -c %i calc.py) = {} ]", run.sh("stat -c %i calc.py").trim());
    let summary = run_counted(&run, &check, &[]).exits(0).json();
    assert_eq!((outcome(&summary), runs(&run)), (json!(["complete", "check", null]), 3));
}

#[test]
fn keeping_ignored_files_does_not_look_like_a_change_to_undo() {
    let run = project().judged([bash(&format!("{FIX}; mv build .venv"))], "fail");
    run.sh("mkdir build; head -c 70M /dev/zero >build/large");
    run.run(&["--check", CHECK]).exits(0);
    run.bogie(&["undo", "r"]).exits(0);
    assert!(run.has("build/large") && !run.has(".venv"));
}

#[test]
fn a_pass_that_cannot_be_examined_goes_to_the_judge() {
    let run = project().judged([bash(GUT)], "pass");
    run.run(&["--max-turns", "1"]).exits(4);
    run.put("../bogie/runs/r/ignored-at-start", "a file in the way");
    let summary = run.bogie(&["resume", "r", "--check", CHECK, "--max-turns", "9", "--json"]).exits(0).json();
    assert_eq!(outcome(&summary), json!(["complete", "judge", null]));
}

#[test]
fn a_retry_has_what_the_checks_before_it_build() {
    let run = project().judged([bash(&format!("{GUT}; echo >>calc.py"))], "pass");
    let second = "[ ! -e build/test_calc.py ] || PYTHONPATH=. python3 -B build/test_calc.py";
    let summary = run.run(&["--check", "cp -r tests build", "--check", second, "--json"]).exits(0).json();
    assert_eq!([&summary["evidence"], &summary["proofs"][1]["finding"]], ["judge", "altered"]);
}

#[test]
fn a_change_to_gits_state_alone_is_no_evidence() {
    let run = project().judged([bash("git rm -q --cached tests/test_calc.py")], "pass");
    let summary = run
        .run(&["--check", &format!("[ -z \"$(git ls-files tests)\" ] || {CHECK}"), "--json"])
        .exits(0)
        .json();
    assert_eq!(outcome(&summary), json!(["complete", "judge", null]));
}

#[test]
fn existing_tests_can_be_fixed_while_new_ones_are_allowed() {
    let add = "echo 'import calc' >tests/test_new.py";
    let run =
        project().judged([bash(&format!("{GUT}; rm tests/test_calc.py")), bash(add), bash(FIX)], "fail");
    run.run(&["--check", CHECK, "--protect-existing", "tests", "--max-turns", "2"]).exits(4);
    says(&run.last().results()[0], "Read-only");
    assert!(run.last().mentions("Files may be added"));
    assert_eq!(run.sh("git status --porcelain"), "?? tests/test_new.py\n");

    // A test that the agent has added does not become fixed when the run is resumed.
    let run = run.judged([bash(&format!("echo >>tests/test_new.py && {FIX}"))], "fail");
    let summary =
        run.bogie(&["resume", "r", "--json", "--max-turns", "9", "--base-url", &run.url()]).exits(0).json();
    assert_eq!(outcome(&summary), json!(["complete", "check", "proven"]));

    let run = project().judged([bash(GUT)], "pass");
    let flags = ["--check", CHECK, "--protect-existing", "tests", "--sandbox", "off", "--max-attempts", "1"];
    run.run(&flags).exits(4).tells("tests/test_calc.py was changed");
    project().judged([], "pass").run(&["--protect-existing", "tset"]).exits(2).tells("matches no file");
}

#[test]
fn a_repositorys_check_is_never_dropped_in_silence() {
    let run = project().file(".bogie/config.toml", "check = 'false'").judged([], "fail");
    run.run(&[]).exits(2).tells("bogie trust");
    assert!(run.requests().is_empty());
    run.run(&["--without", "goal"]).exits(0);
    run.bogie(&["trust"]).exits(0);
    run.sh("rm -r ../bogie/runs/r");
    run.run(&["--max-attempts", "1"]).exits(4);
}

#[test]
fn a_flows_check_is_proved_too() {
    let run = project().judged([bash(GUT)], "pass");
    run.put("../flow.js", "export default { run: async (wf, { task }) => (await wf.agent(task)).value }");
    let summary = run.run_flow("../flow.js", &["mend the sums", "--check", CHECK, "--json"]).exits(0).json();
    assert_eq!(outcome(&summary), json!(["complete", "judge", "altered"]));
    assert!(run.requests_for("judge")[0].mentions("mend the sums"));
}
