//! A branch for each item.

use super::*;
use crate::scenario::{says, until};

#[test]
fn each_item_gets_one_commit_on_its_own_branch_and_the_users_checkout_is_untouched() {
    let s = backlog(&(making("a") + &making("b")));
    s.sh("echo stashed >>log; git stash -q; echo staged >>log; git add log; echo loose >loose");
    let look =
        "git status --porcelain; git stash list; git rev-parse HEAD; git branch --show-current; cat log";
    let before = s.sh(look);
    let ran = s.work(&["--check", "test -e log"]).exits(0);

    assert_eq!((s.sh(look), s.branches()), (before, "bogie/make-a bogie/make-b main".into()));
    assert_eq!(
        s.sh("git diff --name-only main bogie/make-a; git rev-list --count main..bogie/make-a"),
        "a\n1\n"
    );
    let message = s.sh("git log -1 --format=%B bogie/make-a");
    assert!(message.starts_with("Make a\n\nIt is made.\n\n"), "{message}");
    says(&message, "The check passed: test -s a (proven");
    says(&message, "The check passed: test -e log");
    assert_eq!(
        (s.of_items("status"), s.of_items("finding")),
        ("complete complete".into(), "proven proven".into())
    );
    says(&ran.stderr, "bogie/make-b");
    says(&s.text("../bogie/runs/r/report.md"), "bogie/make-b");
    says(&s.bogie(&["diff", "r", "--item", "make b"]).exits(0).stdout, "+++ b/b\n");
    assert!(s.requests().iter().all(|request| !(request.mentions("Make a") && request.mentions("Make b"))));
    assert_eq!(
        s.sh("git fsck --strict --no-dangling 2>&1; git worktree list | wc -l; ls .git/objects/pack"),
        "1\n"
    );
}

#[test]
fn the_same_command_pays_for_nothing_twice_and_takes_up_new_items() {
    let s = backlog(&making("a"));
    let url = s.url();
    let command = ["work", LIST, "--model", &s.model, "--base-url", &url, "--timeout", "1h", "--json"];
    let id = s.bogie(&command).exits(0).json()["id"].take();
    let (asked, commit) = (s.requests().len(), s.sh("git rev-parse bogie/make-a"));
    assert_eq!(s.bogie(&command).exits(0).json()["id"], id);
    assert_eq!(s.requests().len(), asked);

    // The user merges the branch, deletes it, and goes on with the list.
    s.sh("git merge -q bogie/make-a; git branch -qd bogie/make-a; echo later >later; git add .; git commit -qm later");
    s.put(LIST, making("a") + &making("b"));
    assert_eq!(s.bogie(&command).exits(0).json()["id"], id);
    assert_eq!((s.requests_of("Make a"), s.branches()), (asked, "bogie/make-b main".into()));
    assert_eq!((s.files_on("bogie/make-b"), s.sh("git rev-parse main~")), ("a b later log".into(), commit));
}

#[test]
fn an_item_sees_the_work_that_it_comes_after_and_merges_what_conflicts_there() {
    let adds = |name: &str| format!("- [ ] Log {name}\n  $ echo {name} >>log\n");
    let s = backlog(&format!(
        "{}  after: make B\n{}{}{}{}  after: Log x, Log y\n  mend $ {KEEP_BOTH} log; echo d >d\n",
        making("c"),
        making("b"),
        adds("x"),
        adds("y"),
        making("d")
    ));
    s.work(&[]).exits(0);
    assert_eq!(s.files_on("bogie/make-c"), "b c log");
    assert_eq!(s.sh("git rev-parse bogie/make-c~"), s.sh("git rev-parse bogie/make-b"));
    assert_eq!(s.sh("git show bogie/make-d:log | sort | xargs"), "first x y\n");
}

#[test]
fn items_run_side_by_side_and_no_more_than_jobs() {
    let meets = |own: &str, other: &str| {
        format!(
            "- [ ] Meet {own}\n  $ touch {own} $MEET/{own}; until test -e $MEET/{other}; do sleep 0.01; done\n"
        )
    };
    let s = backlog("").file("../meet/.keep", "");
    let place = s.path("../meet").display().to_string();
    s.put(LIST, (meets("a", "b") + &meets("b", "a") + &making("c")).replace("$MEET", &place));
    s.work(&["-j", "2", "--allow-write", &place]).exits(0);
    let requests = s.requests();
    let third = requests.iter().position(|request| task(request).starts_with("Make c")).unwrap();
    assert!(requests[..third].iter().any(|request| request.turn() == 1));
}

#[test]
fn a_branch_of_the_user_is_never_moved_and_a_title_stays_text() {
    let s = backlog(&format!(
        "{}- [ ] --force $(touch ran) ../..lock @{{x}} Größe\u{1b}[2J\n  $ echo b >b\n",
        making("a")
    ));
    s.sh("git branch bogie/make-a");
    let ran = s.work(&[]).exits(0);
    assert_eq!(s.branches(), "bogie/force-touch-ran-lock-x-größe-2j bogie/make-a bogie/make-a.2 main");
    assert_eq!(s.files_on("bogie/make-a"), "log");
    assert!(!s.has("ran") && !ran.stderr.contains('\u{1b}'));
}

#[test]
fn a_kill_in_the_middle_of_an_item_repeats_no_turn() {
    let s = backlog("- [ ] Count\n  $ echo one >>log\n  $ echo two >>log\n");
    let mut is_first = true;
    let s = s.model_by(move |request| match request.turn() == 1 && std::mem::take(&mut is_first) {
        true => obey(request).failing(Fault::Stall),
        false => obey(request),
    });
    let mut bogie = s.start_work(&[LIST]);
    until(|| s.requests().len() == 2);
    s.work(&[]).exits(2).tells("still running");
    bogie.kill().unwrap();
    s.wait(bogie);
    assert_eq!(s.of_items("status"), "pending");
    s.work(&[]).exits(0);
    assert_eq!(Vec::from_iter(s.requests().iter().map(Request::turn)), [0, 1, 1, 2]);
    assert_eq!(s.sh("git show bogie/count:log"), "first\none\ntwo\n");
}

#[test]
fn any_flow_can_do_each_item_and_a_copy_of_the_scheduler_can_be_changed() {
    let flow = "await wf.agent(args.task); await wf.agent('$ echo second >second'); return 'Two made it.';";
    let s = backlog(&making("a")).file("../two.ts", crate::flows::script(flow));
    s.bogie(&["flow", "new", "mine", "--from", "work"]).exits(0);
    s.put("../mine.ts", s.text(".bogie/flows/mine.ts").replace("`bogie/${", "`bogie/mine/${"));
    s.sh("rm -r .bogie");
    s.work(&["--flow", "../two.ts", "--scheduler", "../mine.ts"]).exits(0);
    assert_eq!(
        (s.files_on("bogie/mine/make-a"), s.of_items("finding")),
        ("a log second".into(), "proven".into())
    );
    says(&s.sh("git log -1 --format=%B bogie/mine/make-a"), "Two made it.");
    s.bogie(&["flow", "test", "../mine.ts", LIST]).exits(0);
}

#[test]
fn the_setup_runs_once_and_its_ignored_files_reach_every_item_and_no_commit() {
    let s = backlog(&(making("a") + &making("b"))).file(".gitignore", "deps\n").file("../count/runs", "");
    s.sh("git add .; git commit -qm ignore");
    let count = s.path("../count").display().to_string();
    let setup = format!("echo ran >>{count}/runs; mkdir deps; echo x >deps/x");
    s.work(&["--setup", &setup, "--check", "test -s deps/x", "--allow-write", &count, "--into", "night"])
        .exits(0);
    assert_eq!((s.text("../count/runs"), s.files_on("night")), ("ran\n".into(), ".gitignore a b log".into()));
}
