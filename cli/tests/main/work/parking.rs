//! Items that need a person.

use super::*;
use crate::scenario::{says, until};

const ASKS: &str = "- [ ] Paint\n  $ echo half >half\n  ? Which colour?\n  check: test -s colour\n";

#[test]
fn a_question_parks_its_item_and_those_after_it_and_the_answer_goes_to_the_same_agent() {
    let s = backlog(&format!("{}{ASKS}{}  after: Paint\n", making("a"), making("b")));
    let ran = s.work(&[]).exits(3).tells("bogie answer r --item 2");
    assert_eq!(s.of_items("status"), "complete parked pending");
    assert_eq!(s.branches(), "bogie-failed/paint bogie/make-a main");
    says(&s.sh("git log -1 --format=%B bogie-failed/paint"), "Not finished: Paint");
    says(&s.of_items("reason"), "it comes after \"Paint\", which is parked");
    for report in [ran.stderr.rsplit_once("Needs you").unwrap().1, &s.text("../bogie/runs/r/report.md")] {
        assert!(report.find("Which colour?").unwrap() < report.find("bogie/make-a").unwrap(), "{report}");
    }
    says(&s.bogie(&["runs", "--status", "attention"]).exits(0).stdout, "Paint: Which colour?");

    let asked = s.requests().len();
    s.work(&[]).exits(3);
    assert_eq!(s.requests().len(), asked);
    s.bogie(&["answer", "r", "--item", "1", "no"]).exits(2).tells("not parked");
    s.bogie(&["answer", "r", "$ echo red >colour"]).exits(0).tells("bogie resume r");
    says(&s.of_items("reason"), "it has your reply");
    s.bogie(&["resume", "r"]).exits(0);
    assert!(s.requests()[asked].mentions("Which colour?"));
    assert_eq!(s.branches(), "bogie/make-a bogie/make-b bogie/paint main");
    assert_eq!(s.files_on("bogie/make-b"), "b colour half log");
    assert_eq!(s.bogie(&["runs", "--status", "attention"]).exits(0).stdout, "");
}

#[test]
fn an_item_that_fails_its_check_or_changes_nothing_is_never_complete() {
    let s = backlog("- [ ] Lie\n  $ touch x\n  check: echo no luck; false\n- [ ] Idle\n");
    s.work(&["--max-attempts", "2"]).exits(3).tells("no luck").tells("it changed nothing");
    assert_eq!(
        (s.of_items("status"), s.branches()),
        ("parked parked".into(), "bogie-failed/lie main".into())
    );
}

#[test]
fn a_retry_starts_afresh_beside_the_first_try_and_an_edit_goes_on_with_the_work() {
    let s = backlog(ASKS);
    s.work(&[]).exits(3);
    let first_try = s.of_items("commit");
    s.bogie(&["retry", "r"]).exits(0);
    s.work(&[]).exits(3);
    assert_eq!(Vec::from_iter(s.requests().iter().map(|request| request.results().len())), [0, 1, 0, 1]);
    assert_eq!(s.branches(), "bogie-failed/paint bogie-failed/paint.2 main");

    s.put(LIST, "- [ ] Paint\n  $ echo blue >colour\n  check: test -s colour\n");
    s.work(&[]).exits(0);
    assert_eq!(
        (s.branches(), s.files_on("bogie/paint")),
        ("bogie-failed/paint bogie/paint main".into(), "colour half log".into())
    );
    assert_eq!(s.sh("git rev-parse bogie-failed/paint").trim(), first_try);
}

#[test]
fn an_approval_parks_only_its_item_and_can_be_given_while_the_others_work() {
    let s = backlog("")
        .file("../meet/.keep", "")
        .config("[[policy.rules]]\ndecision = 'ask'\ncommand = 'sync'\n");
    let place = s.path("../meet").display().to_string();
    s.put(LIST, format!("- [ ] Sync\n  $ sync; touch synced\n- [ ] Wait\n  $ touch w; until test -e {place}/go; do sleep 0.01; done\n"));
    let bogie = s.start_work(&[LIST, "--allow-write", &place]);
    until(|| s.of_items("status") == "parked running");
    says(&s.of_items("reason"), "sync; touch synced");
    s.bogie(&["answer", "r", "--item", "sync", "perhaps"]).exits(2);
    s.bogie(&["answer", "r", "--item", "sync", "allow"]).exits(0).tells("has taken that up");
    until(|| s.of_items("status") == "complete running");
    s.put("../meet/go", "");
    s.wait(bogie).exits(0);
    assert_eq!((s.files_on("bogie/sync"), s.requests_of("Sync")), ("log synced".into(), 2));
}

#[test]
fn a_gate_in_an_items_flow_parks_the_item_until_it_is_answered() {
    let graph =
        "nodes:\n  approve: { gate: 'May I?' }\n  build: { agent: '${input.task}', needs: approve }\n";
    let s = backlog(&making("a")).file("../gated.yaml", graph);
    s.work(&["--flow", "../gated.yaml"]).exits(3).tells("May I?");
    s.bogie(&["answer", "r", "accept"]).exits(0);
    s.bogie(&["resume", "r"]).exits(0);
    assert_eq!(s.files_on("bogie/make-a"), "a log");
}

#[test]
fn a_refused_key_stops_the_run_and_parks_nothing() {
    let mut refusals = 1;
    let s = backlog(&(making("a") + &making("b"))).model_by(move |request| {
        if std::mem::take(&mut refusals) > 0 { http(401, "who?") } else { obey(request) }
    });
    s.work(&["-j", "1"]).exits(3).tells("who?");
    assert_eq!(s.of_items("status"), "pending pending");
    s.work(&[]).exits(0);
}

#[test]
fn a_commit_that_fails_is_made_by_the_same_command_at_no_cost() {
    let s = backlog(&making("a"));
    s.sh("git branch bogie/make-a/in-the-way");
    s.work(&[]).exits(3).tells("at no cost");
    // The lock is what a process leaves that is killed while it moves the branch.
    s.sh("git branch -qD bogie/make-a/in-the-way; mkdir -p .git/refs/heads/bogie; touch -d -1min .git/refs/heads/bogie/make-a.lock");
    s.work(&[]).exits(0);
    assert_eq!((s.requests().len(), s.files_on("bogie/make-a")), (2, "a log".into()));
}

#[test]
fn work_that_is_only_in_ignored_files_is_kept() {
    let s = backlog("- [ ] Report\n  $ mkdir out; echo found >out/report\n").file(".gitignore", "out\n");
    s.sh("git add .; git commit -qm ignore");
    s.work(&[]).exits(3).tells("only files that git ignores");
    s.bogie(&["answer", "r", "$ cp out/report report"]).exits(0);
    s.work(&[]).exits(0);
    assert_eq!(s.sh("git show bogie/report:report"), "found\n");
}

#[test]
fn the_command_as_typed_is_what_runs_and_a_check_that_is_taken_back_wakes_its_items() {
    let s = backlog("- [ ] Make a\n  $ touch a\n");
    s.work(&["--check", "false", "--max-attempts", "1", "--sandbox", "off"]).exits(3);
    s.put(
        LIST,
        format!("- [ ] Make a\n  $ touch a\n- [ ] Stray\n  $ touch b {}\n", s.path("../outside").display()),
    );
    s.work(&[]).exits(0).tells("model's word");
    assert!(!s.has("../outside"));
    s.bogie(&["work", LIST, "--id", "r", "--model", &s.model, "--base-url", &s.url()])
        .exits(2)
        .tells("needs a limit");
}

#[test]
fn a_forgotten_setup_can_be_given_later_and_never_runs_on_what_agents_landed() {
    let s = backlog(
        &(making("a") + "- [ ] Use\n  $ cp deps/seen seen || true\n  check: test -s seen\n  after: Make a\n"),
    );
    s.sh("echo deps >.gitignore; git add .; git commit -qm ignore");
    s.work(&["--into", "night", "--max-attempts", "1"]).exits(3);
    s.bogie(&["retry", "r"]).exits(0);
    s.work(&["--into", "night", "--setup", "mkdir deps; ls >deps/seen"]).exits(0);
    assert_eq!((s.sh("git show night:seen"), s.requests_of("Make a")), ("deps\nlog\n".into(), 2));
}

#[test]
fn a_check_of_the_run_that_cannot_pass_stops_the_night_after_three_items() {
    let s = backlog(&["a", "b", "c", "d", "e"].map(making).concat());
    let flags = ["-j", "1", "--max-attempts", "1", "--check"];
    s.work(&[&flags[..], &["test -e missing"]].concat())
        .exits(3)
        .tells("fails without them too: test -e missing");
    assert_eq!(
        (s.of_items("status"), s.requests_of("Make d")),
        ("parked parked parked pending pending".into(), 0)
    );
    s.work(&[]).exits(0);

    let s = backlog(&["a", "b", "c", "d"].map(making).concat());
    s.work(&[&flags[..], &["! ls | grep -x [abc]"]].concat()).exits(3);
    assert_eq!(s.of_items("status"), "parked parked parked complete");
}

#[test]
fn an_item_whose_earlier_items_break_a_check_together_is_paid_for_once() {
    let s = backlog(&(making("a") + &making("b") + &making("c") + "  after: Make a; Make b\n"));
    for _ in 0..2 {
        s.work(&["--max-attempts", "1", "--check", "! ls a b"]).exits(3);
        assert_eq!((s.of_items("status"), s.requests_of("Make c")), ("complete complete parked".into(), 2));
    }
}

#[test]
fn items_that_a_broken_check_has_parked_go_on_with_their_work_once_it_is_mended() {
    let s = backlog(&(making("a") + "- [ ] Bad\n  $ touch bad\n"));
    let flags = ["--max-attempts", "1", "--check", "test -e mended && ! test -e bad"];
    s.work(&flags).exits(3).tells("That check fails without this item too");
    let paid = s.requests().len();
    s.work(&flags).exits(3);
    assert_eq!(s.requests().len(), paid);

    s.sh("touch mended; git add .; git commit -qm mend");
    s.work(&flags).exits(3);
    assert_eq!(
        (s.of_items("status"), s.files_on("bogie/make-a")),
        ("complete parked".into(), "a log mended".into())
    );
    // The item that is itself at fault is not paid for again.
    let paid = s.requests().len();
    s.work(&flags).exits(3);
    assert_eq!(s.requests().len(), paid);
}
