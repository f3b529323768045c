//! What the user, or another step, does to the repository while a sandbox starts or runs.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::site::{CONFINED, await_output, finish, sites};

#[test]
fn a_worktree_that_was_half_made_when_the_sandbox_started_is_left_whole() {
    for site in sites(CONFINED) {
        site.setup("git init -q; mkdir -p .git/worktrees/w; mkfifo pipe");
        let mut bogie = site.start("sandbox", &["--", "sh", "-c", "echo up; cat pipe"]);
        await_output(&mut bogie);
        site.setup("echo ../.. >.git/worktrees/w/commondir; echo >pipe");
        finish(bogie).ok();
        assert_eq!(site.setup("cat .git/worktrees/w/commondir"), "../..\n", "{site:?}");
    }
}

#[test]
fn worktrees_that_come_and_go_stop_no_sandbox_and_are_not_brought_back() {
    for site in sites(CONFINED) {
        site.setup("git init -q; mkdir .git/worktrees");
        let done = AtomicBool::new(false);
        let runs: Vec<_> = std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
                    let folder = site.path(&format!("work/.git/worktrees/{number}"));
                    fs::create_dir(&folder).unwrap();
                    fs::write(folder.join("commondir"), "../..").unwrap();
                    std::thread::sleep(std::time::Duration::from_millis(number % 5));
                    fs::remove_dir_all(folder).unwrap();
                }
            });
            let runs = (0..10).map(|_| site.sh(&[], "true")).collect();
            done.store(true, Ordering::Relaxed);
            runs
        });
        assert!(runs.iter().all(|ran| ran.code == Some(0)), "{runs:?}");
        assert_eq!(site.setup("ls .git/worktrees"), "", "{site:?}");
    }
}
