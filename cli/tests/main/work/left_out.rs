//! The files of an item's workspace that its commit does not get.

use super::*;
use crate::scenario::{says, until};

const WRITES_IGNORED: &str = "- [ ] Use\n  $ mkdir lib; echo value >lib/part; echo lib/part >uses\n";

/// A backlog in a repository that ignores `lib`. Told so, the model runs `mend`.
fn ignoring_lib(list: &str, mend: Option<&'static str>) -> Scenario {
    let s = Scenario::new().file(".gitignore", "lib\n__pycache__\n").committed().file(LIST, list);
    s.model_by(move |request| match mend {
        Some(mend) if request.prompt().contains("lacks them: lib") && request.turn() == 0 => bash(mend),
        _ => obey(request),
    })
}

#[test]
fn a_change_that_needs_an_ignored_file_goes_back_to_its_agent_who_still_has_the_file() {
    for (into, branch) in [(&[][..], "bogie/use"), (&["--into", "night"], "night")] {
        let s = ignoring_lib(WRITES_IGNORED, Some("rm .gitignore"));
        s.work(&[into, &["--check", "cat $(cat uses)", "--without", "proof"]].concat()).exits(0);
        assert_eq!(s.sh(&format!("git show {branch}:lib/part")), "value\n");
        assert_eq!(s.of_items("reason"), "-");
    }
}

#[test]
fn ignored_files_that_a_commit_lacks_are_named_and_kept_unless_they_are_large() {
    let large = "  $ mkdir -p out/lib __pycache__; truncate -s 11M out/lib/big __pycache__/x\n";
    let s = ignoring_lib(&format!("{WRITES_IGNORED}{large}"), None);
    s.work(&[]).exits(0);
    let reason = s.of_items("reason");
    let folder = reason.strip_prefix("its commit lacks the ignored lib, out/lib; see ").unwrap();
    assert_eq!(s.sh(&format!("cd {folder}; grep -r ''")), "lib/part:value\n");
    assert_eq!(s.sh("ls ../bogie/worktrees/r"), "");
    says(&s.text("../bogie/runs/r/report.md"), &reason);
    s.bogie(&["rm", "r"]).exits(0);
    assert!(!s.has("../bogie/worktrees/r"));
}

#[test]
fn an_agent_is_told_once_and_the_checkout_that_a_check_needs_stays() {
    let s = ignoring_lib(WRITES_IGNORED, None);
    s.work(&["--check", "cat $(cat uses)", "--without", "proof"]).exits(0);
    let reason = s.of_items("reason");
    let (said, folder) = reason.split_once("; see ").unwrap();
    assert_eq!(said, "`cat $(cat uses)` fails in a clean checkout, and its commit lacks the ignored lib");
    assert_eq!((s.sh(&format!("cd {folder}; cat $(cat uses)")), s.requests().len()), ("value\n".into(), 3));
}

#[test]
fn a_parked_item_goes_on_with_its_ignored_files() {
    let s = ignoring_lib(&format!("{WRITES_IGNORED}  ? Now what?\n"), None);
    s.work(&[]).exits(3);
    s.bogie(&["answer", "r", "$ cp lib/part part"]).exits(0);
    s.work(&[]).exits(0);
    assert_eq!(s.sh("git show bogie/use:part"), "value\n");
}

#[test]
fn the_report_of_a_check_that_a_kill_cut_off_stays_out_of_the_commit() {
    let s = backlog(&making("a")).file("../signals/.keep", "");
    let signals = s.path("../signals").display().to_string();
    let check = format!(
        "date +%N >report.xml; touch {signals}/began; until test -e {signals}/go; do sleep 0.05; done"
    );
    let flags = ["--check", &check, "--allow-write", &signals];
    let mut bogie = s.start_work(&[&[LIST], &flags[..]].concat());
    until(|| s.has("../signals/began"));
    bogie.kill().unwrap();
    s.wait(bogie);
    s.sh(
        "touch ../signals/go; for checkout in ../bogie/worktrees/r/*/a; do touch ${checkout%a}by-hand; done",
    );
    s.work(&flags).exits(0);
    assert_eq!(s.files_on("bogie/make-a"), "a by-hand log");
}
