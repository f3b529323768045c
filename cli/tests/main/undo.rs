//! What `undo` restores beyond tracked files, and what it must leave to the user.

use serde_json::json;

use crate::scenario::{Scenario, says, until};
use crate::server::*;

fn project() -> Scenario {
    Scenario::new().file("a", "one\n").file(".gitignore", ".env\ndata\n.venv\n").committed()
}

#[test]
fn ignored_files_are_summed_up_and_restored() {
    let s = project().file(".env", "A=1").file("data/dev.db", "\0rows").file(".venv/bin/activate", "safe");
    let s = s.calls([bash("echo evil >>.venv/bin/activate; mkdir own; echo '*' >own/.gitignore; seq 9 | split -l1 - own/x; rm -r .env data")]);
    let summary =
        s.run(&["--json"]).exits(0).tells("ignored .env, .venv/bin/activate, data/dev.db, own/\n").json();
    assert_eq!(summary["changed_ignored"], json!([".env", ".venv/bin/activate", "data/dev.db", "own/"]));
    assert_eq!(
        s.bogie(&["diff", "r"]).exits(0).tells("files that git ignores: .env, .venv/bin/activate").stdout,
        ""
    );
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.sh("cat .env data/dev.db .venv/bin/activate; ls"), "A=1\0rowssafea\ndata\n");
    assert_eq!(s.bogie(&["show", "r", "--json"]).json()["changed_ignored"], json!([]));
}

#[test]
fn an_ignored_folder_past_the_limit_is_named_and_never_half_restored() {
    let s = project().file(".venv/bin/activate", "safe");
    let s = s.calls([bash(
        "echo evil >.venv/bin/activate; rm .venv/big; echo two >a; mkdir data; truncate -s 70M data/new",
    )]);
    s.sh("truncate -s 70M .venv/big");
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r"])
        .exits(3)
        .tells(".venv was left as it is: it is too large")
        .tells("removed data")
        .tells("r/set-aside.");
    assert_eq!(s.sh("cat a .venv/bin/activate; ls"), "one\nevil\na\n");
    s.bogie(&["undo", "r", "--keep", ".venv"]).exits(0);
    s.bogie(&["undo", "r", "--to", "2"]).exits(0);
    assert_eq!(s.sh("cat a; stat -c %s data/new"), "two\n73400320\n");
}

#[test]
fn a_file_that_the_agent_first_ignores_and_later_deletes_is_restored() {
    let s = project().file("notes", "mine").calls([bash("echo notes >>.gitignore"), bash("rm notes")]);
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.sh("cat notes; git status --short"), "mine?? notes\n");
}

#[test]
fn changes_to_git_are_named_at_the_ending_and_merged_with_the_users_since() {
    let s = project().calls([bash(
        "git stash drop -q; git branch -D side; git tag -d v1; echo new >new; git add new; git status",
    )]);
    s.sh("git branch side; git tag v1; for name in first second; do echo $name >a; git stash push -qm $name; done");
    s.run(&[]).exits(0).tells("git     branch side, tag v1, the index, the stash\n");
    s.sh("echo mine >mine; git add mine; echo third >a; git stash push -qm third a; git branch later; git gc -q");
    s.bogie(&["undo", "r"]).exits(0).tells("restored in git: branch side, tag v1, the index");
    assert_eq!(
        s.sh("git stash list --format=%s; git for-each-ref --format='%(refname:short)'; git status --short; git fsck --no-dangling"),
        "On main: third\nOn main: second\nOn main: first\nlater\nmain\nside\nstash\nv1\nA  mine\n"
    );
}

#[test]
fn objects_that_the_user_has_pruned_since_come_back_with_their_references() {
    let state = "git fsck --no-dangling 2>&1; git log --all --reflog --format=%s | sort; git stash list -p; git diff --cached; git tag";
    let prune = "git reflog expire --expire-unreachable=now refs/heads/main HEAD; git gc -q --prune=now";
    for command in [
        "git branch -D side; git tag -d v1; git stash drop -q",
        "git reset -q --hard HEAD~1; git reflog expire --expire=now --all",
        "git commit -qm agent; git checkout -q --detach",
    ] {
        let s = project().calls([bash(command)]);
        s.sh("git checkout -qb side; mkdir d; echo side >d/b; git add d; git commit -qm side; git tag -am v1 v1; git checkout -q main
            git reflog expire --expire=now --all; echo two >a; git commit -qam second; echo stashed >a; git stash -q; echo staged >a; git add a");
        let before = s.sh(state);
        s.run(&[]).exits(0);
        let after = s.sh(state);
        s.sh(prune);
        s.bogie(&["undo", "r"]).exits(0);
        assert_eq!(s.sh(state), before, "{command}");
        s.sh(prune);
        s.bogie(&["undo", "r", "--to", "2"]).exits(0);
        assert_eq!(s.sh(state), after, "{command}");
    }
}

#[test]
fn a_branch_that_the_agent_left_without_its_commit_is_redone_as_it_was() {
    let s = project().calls([bash(
        "git commit -qm agent --allow-empty; rm .git/objects/$(git rev-parse HEAD | sed 's|..|&/|')",
    )]);
    s.run(&[]).exits(0);
    let broken = s.text(".git/refs/heads/main");
    s.bogie(&["undo", "r"]).exits(0);
    s.bogie(&["undo", "r", "--to", "2"]).exits(0);
    assert_eq!(s.text(".git/refs/heads/main"), broken);
}

#[test]
fn a_changed_file_that_the_user_has_renamed_is_named() {
    let s = project().calls([bash("seq 30 >>a; echo new >new; echo gone >gone; touch empty")]);
    s.run(&[]).exits(0);
    s.sh("git mv a b; echo mine >>b; mv new newer; rm gone empty; touch mine");
    let undone = s.bogie(&["undo", "r"]).exits(3).tells("b was left as it is: the agent changed it as a,");
    assert_eq!(undone.tells("newer was left").stderr.matches("was left").count(), 2);
    s.bogie(&["undo", "r", "--keep", "b", "--keep", "newer"]).exits(0);
}

#[test]
fn many_files_that_are_left_for_one_cause_are_named_together() {
    let s = project().calls([bash("mv data moved")]);
    s.sh("mkdir data; seq 60 | split -l1 - data/x; truncate -s 70M data/big; sleep 0.05");
    s.run(&[]).exits(0);
    let undone = s.bogie(&["undo", "r"]).exits(3).tells("61 files in moved/ were left as they are");
    assert!(undone.stderr.lines().count() < 10, "{}", undone.stderr);
}

#[test]
fn the_users_commits_are_never_rewound() {
    let s = project().calls([bash("echo two >a; git commit -qam agent; git branch extra")]);
    s.run(&[]).exits(0);
    s.sh("echo mine >b; git add b; git commit -qm user");
    s.bogie(&["undo", "r"]).exits(3).tells(".git/refs/heads/main was left as it is");
    assert_eq!(
        s.sh("git log --format=%s; git branch; git status --short; cat a"),
        "user\nagent\nfirst\n* main\n M a\none\n"
    );

    // The user commits while the model thinks, and the agent only looks at git.
    let s = project();
    let mut git = s.program("git");
    git.args(["commit", "-qm", "user", "--allow-empty"]);
    let s = s.model_by(move |request| match request.turn() {
        0 => bash("touch a; git status"),
        1 if git.status().unwrap().success() => bash("echo two >a; git status"),
        _ => answer("done"),
    });
    assert_eq!(s.run(&["--json"]).exits(0).json()["changed_git"], json!([]));
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.sh("git log --format=%s; git status --short"), "user\nfirst\n");
}

#[test]
fn in_a_linked_worktree_its_own_commits_are_undone_and_the_main_checkouts_are_not() {
    let s = Scenario::new().calls([bash("echo two >a; git commit -qam agent; git branch -D side; touch up; until [ -e down ]; do sleep 0.01; done")]);
    s.sh("git init -q -b main ../main; cd ../main; echo one >a; git add a; git commit -qm first; git branch side; git worktree add -q ../work");
    let running = s.start(&[]);
    until(|| s.has("up"));
    s.sh("cd ../main; echo mine >a; git commit -qam user; touch ../work/down");
    s.wait(running).exits(0);
    s.bogie(&["undo", "r"]).exits(0);
    let log = "git for-each-ref --format='%(refname:short) %(subject)'; git status --short; git -C ../main status --short";
    assert_eq!(s.sh(log), "main user\nside first\nwork first\n");
}

#[test]
fn a_live_database_is_left_with_all_its_files() {
    let s = project().file("data/a.db", "\0old").file("data/b.db", "\0old").file("data/b.db-wal", "\0");
    let s = s.calls([bash("printf '\\0new' | tee data/a.db >data/b.db")]);
    s.run(&[]).exits(0);
    let _server = std::fs::File::options().append(true).open(s.path("data/a.db")).unwrap();
    s.put("data/b.db-wal", "\0the user's rows");
    s.bogie(&["undo", "r"]).exits(3).tells("has it open for writing").tells("it belongs with data/b.db-wal");
    assert_eq!(s.sh("cat data/a.db data/b.db"), "\0new\0new");
}

#[test]
fn what_jobs_and_checks_write_is_the_agents() {
    let job = "until [ -e ../go ]; do sleep 0.01; done; echo job >a";
    let jobs = [
        call("bash", json!({"command": job, "background": true})),
        bash(&format!("setsid sh -c '{job}' >/dev/null 2>&1 &")),
    ];
    for job in jobs {
        let s = project();
        let (go, file) = (s.path("../go"), s.path("a"));
        let mut job = Some(job);
        let s = s.model_by(move |_| {
            job.take().unwrap_or_else(|| {
                std::fs::write(&go, "").unwrap();
                until(|| std::fs::read(&file).unwrap() == b"job\n");
                answer("done")
            })
        });
        assert_eq!(s.run(&["--json"]).exits(0).json()["changed_files"], json!(["a"]));
        s.bogie(&["undo", "r"]).exits(0);
        assert_eq!(s.text("a"), "one\n");
    }

    let s = project().file("check.sh", "").calls([write("check.sh", "echo check >a")]);
    assert_eq!(
        s.run(&["--json", "--check", "sh check.sh"]).exits(0).json()["changed_files"],
        json!(["a", "check.sh"])
    );
}

#[test]
fn a_job_of_a_killed_run_is_accounted_for() {
    let s = project();
    let (go, file) = (s.path("../go"), s.path("a"));
    let s = s.model_by(move |request| {
        if request.turn() == 0 {
            return bash(
                "(until [ -e ../go ]; do sleep 0.01; done; echo job >a; sleep 600) >/dev/null 2>&1 &",
            );
        }
        std::fs::write(&go, "").unwrap();
        until(|| std::fs::read(&file).unwrap() != b"one\n");
        http_with(429, "retry-after: 200", "later")
    });
    let mut running = s.start(&[]);
    until(|| s.text("a") == "job\n");
    running.kill().unwrap();
    s.wait(running);
    says(&s.bogie(&["diff", "r"]).exits(0).stdout, "+job");
}

#[test]
fn files_that_only_a_command_may_have_changed_are_listed_apart_and_can_be_kept() {
    let s = project()
        .file("d/mine", "old")
        .calls([write("a", "two\n"), bash("touch up; until [ -e ../down ]; do sleep 0.01; done")]);
    let running = s.start(&[]);
    until(|| s.has("up"));
    s.put("d/mine", "the user's");
    s.put("../down", "");
    s.wait(running).exits(0);
    s.bogie(&["undo", "r"])
        .exits(0)
        .tells("restored a\nThese changed while a command ran")
        .tells("back:\nrestored d/mine\nremoved up\n");
    s.sh(concat!("cd d; ", env!("CARGO_BIN_EXE_bogie"), " undo r --keep mine"));
    assert_eq!(s.sh("cat a d/mine; ls"), "one\nthe user'sa\nd\n");
    s.bogie(&["undo", "r", "--keep", "/elsewhere"]).exits(2).tells("not in the run's workspace");
}

#[test]
fn changes_stay_the_agents_when_their_checkpoint_fails() {
    let s = project().calls([bash("touch ../up; until [ -e ../down ]; do sleep 0.01; done; echo two >a")]);
    let running = s.start(&["--sandbox", "off"]);
    until(|| s.has("../up"));
    s.sh("cd ../bogie/checkpoints-v1.git; mv objects away; touch objects ../../down");
    s.wait(running).exits(1).tells("the last changes are not recorded yet");
    s.sh("cd ../bogie/checkpoints-v1.git; rm objects; mv away objects");
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.text("a"), "one\n");
}

#[test]
fn the_index_is_not_believed_of_a_file_that_git_converts() {
    let s = Scenario::new().calls([bash("rm a.rot b.txt c")]);
    s.sh("git init -q; for way in clean smudge; do git config filter.rot.$way 'tr a-z n-za-m'; done
          printf '*.rot filter=rot\\n*.txt text\\n' >.gitattributes; echo abc | tee c >a.rot; printf 'b\\r\\n' >b.txt
          touch -d yesterday a.rot b.txt c; git add -A 2>/dev/null; git commit -qm first");
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.sh("cat a.rot b.txt c"), "abc\nb\r\nabc\n");
}

#[test]
fn storage_grows_with_the_change_and_not_with_the_file_or_the_repository() {
    let size = |s: &Scenario, folder: &str| {
        s.sh(&format!("du -sk {folder} | cut -f1")).trim().parse::<u64>().unwrap()
    };
    let s = Scenario::new().calls((0..12).map(|turn| bash(&format!("echo {turn} >>log"))));
    s.sh("head -c 1M /dev/urandom | base64 >log; cp log ../log");
    s.run(&[]).exits(0);
    assert!(size(&s, "../bogie/checkpoints-v1.git") < 2048);
    s.bogie(&["undo", "r"]).exits(0);
    s.sh("cmp log ../log");

    let s = Scenario::new().calls([bash("rm -rf .git 1*")]);
    s.sh("seq 10000 12000 | split -l1 -da4 - ''; touch -d yesterday *; git init -q; git add -A; git commit -qm first; git gc -q");
    let (repository, log) = (size(&s, ".git"), s.sh("git log"));
    s.run(&["--sandbox", "off"]).exits(0);
    assert!(size(&s, "../bogie/checkpoints-v1.git") < 2 * repository);
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.sh("git log; git status --short"), log);
}

#[test]
fn a_folder_that_crosses_the_limit_is_named_or_comes_and_goes_whole() {
    for work in ["rm -r data", "echo evil >>data/dev.db"] {
        let s = project().file("data/dev.db", "old").calls([bash(work)]);
        s.run(&[]).exits(0);
        s.sh("mkdir -p data; printf mine >data/dev.db; truncate -s 70M data/dump");
        s.bogie(&["undo", "r"]).exits(3).tells("data was left as it is");
        assert_eq!(s.text("data/dev.db"), "mine");
    }

    let s = project()
        .file("data/dev.db", "old")
        .calls([bash("printf new >data/dev.db; truncate -s 70M data/dump")]);
    s.run(&[]).exits(0);
    for (turn, files) in [("0", "olddev.db\n"), ("2", "newdev.db\ndump\n"), ("0", "olddev.db\n")] {
        s.bogie(&["undo", "r", "--to", turn]).exits(0);
        assert_eq!(s.sh("cat data/dev.db; ls data"), files);
    }
}

#[test]
fn damage_to_gits_lesser_files_and_to_other_worktrees_is_undone() {
    let state = "git log --format=%s --all; git for-each-ref; git -C ../other status --short; stat -c %a .git .git/refs";
    for work in [
        "rm .git/objects/info/alternates",
        "git update-ref refs/heads/other main",
        "rm .git/worktrees/other/index",
        "chmod -R a-w .git/refs; chmod 777 .git",
        "rm a; mkfifo .git/shallow",
    ] {
        let s = Scenario::new().calls([bash(work)]);
        s.sh("git init -q -b main ../source; (cd ../source; echo one >a; git add a; git commit -qm first)
              git clone -q --shared ../source .; git worktree add -q ../other; git commit -q --allow-empty -m second");
        let before = s.sh(state);
        s.run(&[]).exits(0).tells("\n  git  ");
        s.bogie(&["undo", "r"]).exits(0);
        assert_eq!(s.sh(state), before, "{work}");
    }
}

#[test]
fn dropped_commits_are_listed_and_can_be_kept_and_a_staged_change_in_the_users_commit_is_named() {
    let s = project().calls([bash("git commit -q --allow-empty -m 'whose is it'")]);
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r"]).exits(0).tells("commits were made while a command ran").tells(" whose is it\n");
    s.bogie(&["undo", "r", "--keep", ".git"]).exits(0);
    assert_eq!(s.sh("git log --format=%s"), "whose is it\nfirst\n");

    let s = project().calls([bash("git rm -q --cached a")]);
    s.run(&[]).exits(0);
    s.sh("git commit -qm user");
    s.bogie(&["undo", "r"]).exits(3).tells(".git/index was left");
}

#[test]
fn an_object_under_a_false_name_never_stands_for_a_file() {
    let s = project().calls([bash("rm notes")]).file("notes", "mine");
    s.sh(
        r#"place() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }; false=$(place $(git hash-object notes))
            mkdir -p $(dirname $false); cp $(place $(git rev-parse HEAD:a)) $false"#,
    );
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.text("notes"), "mine");
}

#[test]
fn what_the_user_has_staged_of_the_agents_changes_is_named() {
    let s = project().calls([bash("echo bad >>a; echo new >b")]);
    s.run(&[]).exits(0);
    s.sh("echo mine >mine; git add a mine");
    s.bogie(&["undo", "r"]).exits(3).tells(".git/index was left as it is: you have staged a with what");
    assert_eq!(s.sh("git status --short"), "MM a\nA  mine\n");
}

#[test]
fn the_index_survives_a_second_undo_after_git_has_refreshed_it() {
    let s = project().calls([bash("rm -rf .git")]);
    s.sh("echo two >>a; git add a");
    s.run(&[]).exits(0);
    s.bogie(&["undo", "r"]).exits(0);
    s.sh("touch -d yesterday .gitignore; git status");
    s.bogie(&["undo", "r", "--to", "2"]).exits(0);
    s.bogie(&["undo", "r"]).exits(0);
    assert_eq!(s.sh("git status --short"), "M  a\n");
}

#[test]
fn a_folder_of_many_files_gets_one_line_and_a_lost_one_is_said_to_be_gone() {
    let s = project().calls([bash("git clean -qfdx; echo two >a")]);
    s.sh("mkdir .venv data; seq 300 | split -l1 - .venv/x; truncate -s 70M data/big");
    s.run(&[]).exits(0);
    let undo = s.bogie(&["undo", "r"]).exits(3);
    undo.tells("took back changes to 300 files in .venv/\nrestored a\n")
        .tells("data was left as it is: it is gone");
}
