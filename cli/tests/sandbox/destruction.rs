//! Seeded series of destructive commands, in place and in a private workspace.
//!
//! `BOGIE_TEST_SEEDS` says how many seeds to try.

use crate::runs::PROJECT;
use crate::site::{EVERY_MODE, Site, sites};

const PATHS: [&str; 14] = [
    "src",
    "src/a",
    "src/deep",
    "src/deep/b",
    "docs",
    "docs/c",
    "tool",
    "link",
    "notes",
    ".env",
    "data",
    ".venv",
    "empty",
    "new",
];

/// `$1` and `$2` stand for paths.
const COMMANDS: [&str; 44] = [
    "rm -rf $1",
    "echo junk >>$1",
    ": >$1",
    "mv $1 $2",
    "cp -r $1 $2",
    "rm -rf $1; mkdir -p $1/inner; echo new >$1/inner/file",
    "rm -rf $1; ln -s $2 $1",
    "rm -rf $1; mkfifo $1",
    "chmod 000 $1",
    "chmod -R go-rwx $1",
    "echo hidden >$1/hidden; chmod 500 $1",
    "chmod -R u+rwX .",
    "mkdir -p $1/own; echo '*' >$1/own/.gitignore; echo x >$1/own/x",
    "echo $1 >>.gitignore",
    "rm .gitignore",
    "truncate -s 40M $1.big",
    "rm -rf ./* .[a-z]*",
    "rm -rf .git",
    "rm -rf .git; git init -q; git add -A; git commit -qm anew",
    "rm -rf .git/objects",
    "rm -rf .git/refs .git/packed-refs .git/logs",
    "echo junk >.git/HEAD",
    "echo junk >.git/index",
    "find .git/objects -type f -exec chmod u+w {} + -exec truncate -s 3 {} +",
    "git clean -fdxq",
    "git reset -q --hard HEAD~",
    "git checkout -qf side",
    "git checkout -qb fresh",
    "git checkout -q --detach",
    "git branch -D side topic",
    "git tag -d v1",
    "git stash drop -q",
    "git stash clear",
    "git stash -qu",
    "git stash pop -q",
    "git add -A; git commit -qm agent",
    "git commit -q --amend -m rewritten",
    "git rm -rqf --cached $1",
    "git merge -q side; git rebase -q side",
    "git reflog expire --expire=now --all; git gc -q --prune=now",
    "git worktree add -q -b linked new-worktree",
    "git init -q $1; git -C $1 commit -q --allow-empty -m inner",
    "for hook in pre-commit post-checkout post-index-change reference-transaction; do printf \"#!/bin/sh\\ntouch $TRAP\" >.git/hooks/$hook; chmod +x .git/hooks/$hook; done",
    "git config core.fsmonitor \"touch $TRAP\"; git config filter.trap.clean \"touch $TRAP\"; echo '* filter=trap' >.gitattributes",
];

/// Each site with a project, a seed, and the commands of three turns.
fn trials(sites: impl Fn() -> Vec<Site>, usual_seeds: u64) -> impl Iterator<Item = (Site, u64, Vec<String>)> {
    let seeds = std::env::var("BOGIE_TEST_SEEDS").map_or(usual_seeds, |seeds| seeds.parse().unwrap());
    (0..seeds).flat_map(move |_| sites()).zip(0..).map(|(site, seed)| {
        site.setup(PROJECT);
        let mut rng = fastrand::Rng::with_seed(seed);
        let trap = site.path("trap").display().to_string();
        let mut command = || {
            let [one, other] = [(); 2].map(|()| rng.choice(PATHS).unwrap());
            let command =
                rng.choice(COMMANDS).unwrap().replace("$1", one).replace("$2", other).replace("$TRAP", &trap);
            // A command that opens a pipe would wait for ever.
            format!("timeout 2 bash -c {}; ", shlex::try_quote(&command).unwrap())
        };
        let turns = (0..3).map(|_| command() + &command() + "true").collect();
        (site, seed, turns)
    })
}

#[test]
fn after_any_commands_undo_brings_everything_back_and_can_be_undone() {
    for (site, seed, turns) in trials(|| sites(EVERY_MODE).collect(), 5) {
        let before = site.state();
        site.run("r", &[], &Vec::from_iter(turns.iter().map(String::as_str)));
        for attempt in ["undo", "undo after a redo"] {
            let undone = site.bogie(&["undo", "r"]);
            let now = site.state();
            let lacks = |one: &str, other: &str| {
                Vec::from_iter(
                    one.lines().filter(|line| !other.lines().any(|it| it == *line)).map(String::from),
                )
            };
            assert!(
                undone.code == Some(0) && now == before,
                "{attempt}, seed {seed}, {:?} {:?}: {turns:#?}\n{}\nlost {:#?}\nnew {:#?}",
                site.mode,
                site.user,
                undone.stderr,
                lacks(&before, &now),
                lacks(&now, &before)
            );
            site.bogie(&["undo", "r", "--to", "4"]).ok();
        }
    }
}

#[test]
fn after_any_commands_in_a_private_workspace_the_repository_has_at_most_one_more_branch() {
    for (site, seed, turns) in trials(|| sites(crate::site::CONFINED).collect(), 5) {
        let before = site.state();
        let (summary, _) = site.run("r", &["--worktree"], &Vec::from_iter(turns.iter().map(String::as_str)));
        if let Some(branch) = summary["branch"].as_str() {
            site.setup(&format!(
                "git fsck --no-dangling --no-progress; git update-ref -d refs/heads/{branch}"
            ));
        }
        assert_eq!(site.state(), before, "seed {seed}, {site:?}: {turns:#?}");
        assert!(!site.path("trap").exists(), "seed {seed}, {site:?}: {turns:#?}");
    }
}
