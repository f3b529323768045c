//! The merge queue of `--into`.

use super::*;
use crate::scenario::{says, until};

const INTO: [&str; 2] = ["--into", "night"];

#[test]
fn each_change_lands_on_the_last_and_a_conflict_goes_back_to_its_author() {
    let adds = |name: &str| {
        format!(
            "- [ ] Log {name}\n  $ echo {name} >>log\n  mend $ {KEEP_BOTH} log\n  check: grep -x {name} log\n"
        )
    };
    let s = backlog(&["x", "y", "z", "w"].map(adds).concat());
    s.work(&INTO).exits(0);
    assert_eq!(
        (s.branches(), s.sh("git show night:log | sort | xargs")),
        ("main night".into(), "first w x y z\n".into())
    );
    assert_eq!(s.sh("git rev-list --count main..night; git rev-list --count --merges night"), "4\n0\n");
    says(&s.sh("git log -1 --format=%B night"), "this commit passed 4 checks");
    let returned =
        s.requests().into_iter().find(|request| request.prompt().contains("conflicts with it in log"));
    assert_eq!(returned.unwrap().results().len(), 1);
}

#[test]
fn a_change_that_breaks_the_check_of_a_landed_item_goes_back_with_the_output() {
    let s = backlog(
        "- [ ] Make a\n  $ echo a >a\n  check: cat a\n- [ ] Make b\n  $ mv a b\n  mend $ cp b a\n  after: Make a\n",
    );
    s.work(&INTO).exits(0);
    assert_eq!((s.files_on("night"), s.files_on("night~")), ("a b log".into(), "a log".into()));
    says(s.last().prompt(), "fails the check of \"Make a\": cat a");
    says(s.last().prompt(), "No such file");
}

#[test]
fn a_check_that_a_later_item_makes_obsolete_can_be_retired() {
    let renames = "- [ ] Rename\n  $ mv a b\n  mend ? The old check is obsolete.\n  after: Make a\n";
    let s = backlog(&(making("a") + renames));
    s.work(&INTO).exits(3).tells("The old check is obsolete.").tells("retires: Make a");
    assert_eq!((s.files_on("night"), s.files_on("bogie-failed/rename")), ("a log".into(), "b log".into()));
    s.put(LIST, making("a") + renames + "  retires: Make a\n" + &making("c") + "  after: Rename\n");
    s.work(&INTO).exits(0);
    assert_eq!((s.files_on("night"), s.branches()), ("b c log".into(), "main night".into()));
}

/// Lands the items `a` to `f` with a slow check. The `first` lands alone, and the last four arrive while the queue tests
/// the `second`. `e` and `f` pass alone and fail together.
fn land_with_slow_check(first: &str, second: &str) -> Scenario {
    let s = backlog("").file("../meet/tries", "");
    let place = s.path("../meet").display().to_string();
    let wait_for = |file: &str| format!("until test -e {place}/{file}; do sleep 0.01; done");
    let item = |name: &str| {
        let turn = wait_for(if [first, second].contains(&name) { name } else { "rest" });
        format!("{}  $ {turn}\n  check: test -e log\n  mend ? No.\n", making(name))
    };
    s.put(LIST, ["a", "b", "c", "d", "e", "f"].map(item).concat());
    // Only the queue's checks see more than one item's file.
    let check = format!(
        "if [ $(ls | wc -l) -gt 2 ]; then ls | xargs >>{place}/tries; sleep 1; {}; fi; ! ls e f",
        wait_for("go")
    );
    let checks = ["--check", &check, "--check", "test -e log"];
    let bogie = s.start_work(&[&[LIST, "-j", "6", "--allow-write", &place], &INTO[..], &checks].concat());
    until(|| s.requests().len() == 12);
    s.put(&format!("../meet/{first}"), "");
    until(|| s.of_items("status").contains("complete"));
    s.put(&format!("../meet/{second}"), "");
    until(|| !s.text("../meet/tries").is_empty());
    s.put("../meet/rest", "");
    until(|| s.of_items("status").matches("queued").count() == 5);
    s.put("../meet/go", "");
    s.wait(bogie).exits(3);
    assert_eq!(s.of_items("status").matches("complete").count(), 5);
    says(&s.sh("git log -1 --format=%B night"), "this commit passed 7 checks");
    s
}

#[test]
fn slow_checks_run_once_for_a_batch_and_a_failing_batch_is_halved() {
    let s = land_with_slow_check("a", "b");
    assert_eq!(s.text("../meet/tries").lines().nth(1), Some("a b c d e f log"));
    s.sh("for commit in $(git rev-list night); do test $(git ls-tree $commit e f | wc -l) -lt 2; done");
    assert_eq!(s.sh("git rev-list --count main..night"), "4\n");
}

#[test]
fn a_check_that_fails_slowly_also_starts_batches() {
    let s = land_with_slow_check("e", "f");
    assert_eq!((s.files_on("night"), s.files_on("night~")), ("a b c d e log".into(), "e log".into()));
}

#[test]
fn a_report_that_the_check_writes_is_in_no_commit_and_is_no_change() {
    let s = backlog(&(making("a") + &making("b") + "- [ ] Idle\n"));
    s.work(&["--into", "night", "--check", "ls >report.xml"]).exits(3).tells("it changed nothing");
    assert_eq!(
        (s.of_items("status"), s.files_on("night")),
        ("complete complete parked".into(), "a b log".into())
    );
}

#[test]
fn a_report_of_a_check_that_failed_is_not_taken_for_the_next_agents_work() {
    let item = |command: &str| format!("- [ ] Make\n  $ {command}\n  check: ls >report.xml; test -e b\n");
    let s = backlog(&item("touch a"));
    s.work(&["--max-attempts", "1"]).exits(3);
    s.put(LIST, item("touch b"));
    s.work(&[]).exits(0);
    assert_eq!(s.files_on("bogie/make"), "a b log");
}

#[test]
fn the_users_own_commit_on_the_branch_is_kept_and_a_check_that_it_broke_costs_no_round() {
    let s = backlog(&making("a"));
    s.work(&INTO).exits(0);
    s.sh("git switch -q night; git mv a own; git commit -qm own; git switch -q main");
    s.put(LIST, making("a") + &making("b"));
    s.work(&INTO).exits(3).tells("the check of \"Make a\" fails without this change too");
    s.sh("git switch -q night; cp own a; git add a; git commit -qm mend; git switch -q main");
    s.work(&INTO).exits(0);
    assert_eq!((s.files_on("night"), s.requests_of("Make b")), ("a b log own".into(), 2));
}

#[test]
fn an_author_that_leaves_the_markers_of_a_conflict_is_parked_and_lands_nothing() {
    let s = backlog("- [ ] Log x\n  $ echo x >>é\n- [ ] Log y\n  $ echo y >>é\n");
    s.work(&INTO).exits(3).tells("conflict markers");
    assert_eq!(s.sh("git show night:é | wc -l"), "1\n");
}

#[test]
fn a_change_that_could_not_land_passes_the_checks_of_the_day_on_which_it_does() {
    let s = backlog("").file("../meet/.keep", "");
    let place = s.path("../meet").display().to_string();
    s.put(LIST, format!("- [ ] Make a\n  $ touch a {place}/held; until test -e {place}/go; do sleep 0.01; done\n  mend ? No.\n"));
    let bogie = s.start_work(&[LIST, "--into", "night", "--allow-write", &place]);
    until(|| s.has("../meet/held"));
    s.sh("git switch -q night; touch ../meet/go");
    s.wait(bogie).exits(3).tells("night is checked out");
    s.sh("git switch -q main");
    s.work(&["--into", "night", "--check", "test ! -e a"]).exits(3);
    assert_eq!(s.files_on("night"), "log");
}

#[test]
fn an_item_whose_commit_the_user_has_removed_says_so_and_holds_up_nothing() {
    let s = backlog(&making("a"));
    s.work(&INTO).exits(0);
    s.sh("git branch -qD night");
    s.put(LIST, making("a") + &making("b"));
    s.work(&INTO).exits(0).tells("night no longer has its commit");
    assert_eq!((s.of_items("branch"), s.files_on("night")), ("- night".into(), "b log".into()));
}

#[test]
fn late_items_start_from_the_tip_with_its_submodules_filters_and_the_users_own_configuration() {
    let item = |number: usize| {
        format!(
            "- [ ] Item {number}\n  $ cat sub/inner big.bin .claude/note deps/lib | xargs >seen; echo {number} >>log\n  after: Item {}\n",
            number - 1
        )
    };
    let s = backlog(&("- [x] Item 0\n".to_owned() + &String::from_iter((1..=18).map(item))));
    s.sh("git init -q ../sub; echo inner >../sub/inner; git -C ../sub add .; git -C ../sub commit -qm inner
        git -c protocol.file.allow=always submodule -q add ../sub; git lfs install --local; git lfs track '*.bin'; echo big >big.bin
        mkdir .claude deps; echo committed >.claude/note; echo deps >.gitignore; echo lib >deps/lib; git add .; git commit -qm all
        echo own >.claude/note");
    s.work(&["--into", "night", "--check", "grep -x big big.bin", "--without", "proof"]).exits(0);
    assert_eq!(
        s.sh("git show night:seen; git show night:log | wc -l; git diff --name-only main night | xargs"),
        "inner big own lib\n19\nlog seen\n"
    );
    assert_eq!(s.sh("ls -A ../bogie/worktrees"), "");
}
